use crate::cases::{self, random_cases};
use crate::harness::kernel;

/// Each case leaves its answer in `result`.
#[track_caller]
fn check(result: &str, ty: &str, cases: &[(&str, u64)]) {
    for (code, expected) in cases {
        let bytes = kernel(1, format!("{code}; st.global.{ty} [%out], {result};"))
            .run(0)
            .unwrap();
        let found = u64::from_le_bytes(*bytes.first_chunk().unwrap());
        assert_eq!(
            found, *expected,
            "`{code}` gives {found:#x}, not {expected:#x}"
        );
    }
}

#[test]
fn integers_wrap_and_respect_their_sign() {
    check(
        "%r0",
        "b32",
        &[
            ("add.u32 %r0, 0xffffffff, 3", 2),
            ("sub.s32 %r0, 3, 5", 0xffff_fffe),
            ("mul.lo.u32 %r0, 0x10001, 0x10001", 0x2_0001),
            ("mul.hi.u32 %r0, 0xffffffff, 16", 15),
            ("mul.hi.s32 %r0, -1, 16", 0xffff_ffff),
            ("mad.lo.s32 %r0, -3, 4, 20", 8),
            ("mad.hi.u32 %r0, 0x80000000, 6, 1", 4),
            ("div.s32 %r0, -7, 2", 0xffff_fffd),
            ("div.u32 %r0, -7, 2", 0x7fff_fffc),
            ("rem.s32 %r0, -7, 2", 0xffff_ffff),
            ("rem.u32 %r0, 17, 5", 2),
            ("min.s32 %r0, -1, 1", 0xffff_ffff),
            ("min.u32 %r0, -1, 1", 1),
            ("max.s32 %r0, -1, 1", 1),
            ("neg.s32 %r0, 1", 0xffff_ffff),
            ("abs.s32 %r0, -9", 9),
            ("add.u32 %r1, 0xffffffff, 3; shr.u32 %r0, %r1, 1", 1),
        ],
    );
    check(
        "%d0",
        "b64",
        &[
            ("mul.wide.u32 %d0, 0xffffffff, 2", 0x1_ffff_fffe),
            ("mul.wide.s32 %d0, -1, 2", u64::MAX - 1),
            (
                "mad.wide.u32 %d0, 0x80000000, 4, 0x100000001",
                0x3_0000_0001,
            ),
            ("mul.hi.u64 %d0, -1, -1", u64::MAX - 1),
            ("div.u64 %d0, 0x500000000, 5", 1 << 32),
        ],
    );
}

#[test]
fn each_byte_has_its_own_distance() {
    let code = "vabsdiff4.u32.u32.u32 %r0, %r1, %r2, %r3";
    cases::check(code, &[[0x00ff_1080, 0xff00_1181, 7]], |_| 0xffff_0101);
    cases::check(code, &random_cases(), |[a, b, _]| {
        let byte = |word: u32, index: u32| (word >> (8 * index) & 0xff) as i32;
        let distance = |index| (byte(a, index) - byte(b, index)).unsigned_abs() << (8 * index);
        (0..4).map(distance).sum()
    });
}

#[test]
fn bit_operations() {
    check(
        "%r0",
        "b32",
        &[
            ("and.b32 %r0, 12, 10", 8),
            ("or.b32 %r0, 12, 10", 14),
            ("xor.b32 %r0, 12, 10", 6),
            ("not.b32 %r0, 1", 0xffff_fffe),
            ("shl.b32 %r0, 3, 31", 0x8000_0000),
            ("shl.b32 %r0, 3, 64", 0),
            ("shr.u32 %r0, 0x80000000, 32", 0),
            ("shr.s32 %r0, 0x80000000, 100", 0xffff_ffff),
            ("bfe.u32 %r0, 0xabcd, 4, 8", 0xbc),
            ("bfe.s32 %r0, 0xabcd, 4, 8", 0xffff_ffbc),
            ("bfe.u32 %r0, 0xf0000000, 28, 8", 0xf),
            ("bfi.b32 %r0, 0x1f, 0xabcd, 4, 4", 0xabfd),
            ("prmt.b32 %r0, 0x33221100, 0x77665588, 0xc751", 0xff77_5511),
            ("shf.l.wrap.b32 %r0, 0xa0000000, 1, 36", 0x1a),
            ("shf.r.clamp.b32 %r0, 5, 7, 36", 7),
            ("popc.b32 %r0, 0xf0f", 8),
            ("clz.b32 %r0, 0x100", 23),
            (
                "mov.b16 %h0, 1; mov.b16 %h1, 2; mov.b32 %r0, {%h0, %h1}",
                0x2_0001,
            ),
            ("mov.b64 %d0, 0x500000006; mov.b64 {%r1, %r0}, %d0", 5),
        ],
    );
    check(
        "%d0",
        "b64",
        &[("mov.b32 %r0, -1; mov.b64 %d0, {%r0, 7}", 0x7_ffff_ffff)],
    );
}

#[test]
fn comparisons_and_predicates() {
    let cases = [
        ("setp.lt.s32 %p0, -1, 0", 1),
        ("setp.lt.u32 %p0, -1, 0", 0),
        ("setp.ge.u64 %p0, 0x100000000, 1", 1),
        ("setp.ne.f32 %p0, 0f7FC00000, 0f3F800000", 0),
        ("setp.neu.f32 %p0, 0f7FC00000, 0f3F800000", 1),
        ("setp.eq.f32 %p0, 0f80000000, 0f00000000", 1),
        ("setp.nan.f32 %p0, 0f7FC00000, 0f3F800000", 1),
        ("setp.eq.and.u32 %p0, 1, 1, !%first", 0),
        ("setp.eq.or.u32 %p0, 1, 2, %first", 1),
        ("not.pred %p1, %first; xor.pred %p0, %p1, %first", 1),
        ("mov.pred %p0, 0; @!%first mov.pred %p0, 1", 0),
    ];
    for (code, expected) in cases {
        check(
            "%r0",
            "b32",
            &[(&format!("{code}; selp.u32 %r0, 1, 0, %p0"), expected)],
        );
    }
}

#[test]
fn floats_round_once() {
    let bits = |value: f32| u64::from(value.to_bits());
    check(
        "%f0",
        "f32",
        &[
            ("add.f32 %f0, 1.5, -0.25", bits(1.25)),
            ("mul.rn.f32 %f0, 0f40400000, 0f3F000000", bits(1.5)),
            (
                "fma.rn.f32 %f0, 0f3F800001, 0f3F800001, 0fBF800002",
                bits(2f32.powi(-46)),
            ),
            ("div.rn.f32 %f0, 1.0, 3.0", bits(1.0 / 3.0)),
            ("sqrt.rn.f32 %f0, 2.25", bits(1.5)),
            ("sub.f32 %f0, 0f7F800000, 0f7F800000", 0x7fff_ffff),
            ("max.f32 %f0, 0f7FC00000, -2.0", bits(-2.0)),
            ("min.f32 %f0, 0f00000000, 0f80000000", bits(-0.0)),
            ("cvt.rn.f32.s32 %f0, -16777217", bits(-16_777_216.0)),
            ("cvt.rni.f32.f32 %f0, 2.5", bits(2.0)),
            ("mov.b16 %h0, 1; cvt.f32.f16 %f0, %h0", bits(2f32.powi(-24))),
            ("mov.b16 %h0, 0xc040; cvt.f32.bf16 %f0, %h0", bits(-3.0)),
        ],
    );
}

#[test]
fn conversions() {
    check(
        "%r0",
        "b32",
        &[
            ("cvt.rn.bf16x2.f32 %r0, 0f3F808000, 0f3F818000", 0x3f80_3f82),
            ("cvt.rn.f16x2.f32 %r0, 65520.0, -1.0", 0x7c00_bc00),
            ("cvt.rzi.s32.f32 %r0, -2.75", 0xffff_fffe),
            ("cvt.rzi.u32.f32 %r0, -2.75", 0),
            ("cvt.u32.u64 %r0, 0x100000002", 2),
            ("cvt.s32.s8 %r0, 0x80", 0xffff_ff80),
            ("cvt.sat.u8.s32 %r0, 300", 255),
        ],
    );
    check(
        "%h0",
        "b16",
        &[
            ("cvt.rn.f16.f32 %h0, 2049.0", 0x6800),
            ("cvt.rn.bf16.f32 %h0, 0fFFC00000", 0x7fff),
        ],
    );
    check(
        "%d0",
        "b64",
        &[
            ("cvt.s64.s32 %d0, -2", u64::MAX - 1),
            ("cvt.u64.u32 %d0, -2", 0xffff_fffe),
        ],
    );
}

#[test]
fn a_register_that_was_never_written_is_a_nan() {
    check("%f0", "f32", &[("add.f32 %f0, %f1, 1.0", 0x7fff_ffff)]);
}
