use gemm_sim::ReportKind::{Misaligned, OutOfBounds, OverwrittenInUse, UnwrittenShared};
use gemm_sim::{Memory, MemoryError};

use crate::harness::{Kernel, assert_says, kernel};

#[test]
fn allocations_are_aligned_zeroed_and_apart() {
    let mut memory = Memory::new();
    let [first, second] = [100, 1 << 32].map(|bytes| memory.alloc(bytes).unwrap());
    assert!(first > 1 << 32 && first % 256 == 0 && second % 256 == 0 && second > first + 256);
    memory.bytes_mut(second + (1 << 32) - 1, 1).unwrap()[0] = 5;
    assert_eq!(memory.bytes(second + (1 << 32) - 2, 2).unwrap(), [0, 5]);
    assert_eq!(
        memory.bytes(first, 101),
        Err(MemoryError::Unmapped {
            address: first,
            len: 101
        })
    );
    assert!(memory.bytes(u64::MAX, usize::MAX).is_err());
    memory.free(first);
    assert!(memory.bytes(first, 1).is_err());
    assert_eq!(
        memory.alloc(usize::MAX),
        Err(MemoryError::OutOfMemory { bytes: usize::MAX })
    );
}

#[test]
fn vectors_and_narrow_types_move_the_right_bytes() {
    let body = "ld.global.nc.v4.u32 {%r0, %r1, %r2, %r3}, [%in+16];
        st.shared.v4.b32 [%s], {%r3, %r2, %r1, %r0};
        ld.shared.v2.b64 {%d0, %d1}, [%s];
        st.global.v2.b64 [%out], {%d1, %d0};
        ld.global.s8 %r0, [%in+128]; ld.global.u16 %r1, [%in+254];
        add.s64 %d0, %out, 32; st.global.v2.u32 [%d0+-16], {%r0, %r1};";
    let expected = [
        0x1716_1514,
        0x1312_1110,
        0x1f1e_1d1c,
        0x1b1a_1918,
        0xffff_ff80,
        0xfffe,
    ];
    assert_eq!(kernel(1, body).words()[..6], expected);
}

#[test]
fn atomics_from_every_thread_all_count() {
    let body = "@%first st.shared.u32 [%s], 0; bar.sync 0;
        atom.shared.add.u32 %r0, [%s], 2;
        red.global.add.f32 [%out], 0.5;
        sub.s32 %r1, 9, %t; red.global.min.s32 [%out+4], %r1;
        atom.global.inc.u32 %r0, [%out+8], 9;
        atom.global.cas.b32 %r0, [%out+12], 0, 6;
        setp.eq.u32 %p0, %r0, 0; @%p0 red.relaxed.gpu.global.add.u32 [%out+16], 1;
        bar.sync 0; ld.shared.u32 %r0, [%s]; st.global.u32 [%out+20], %r0;";
    let words = Kernel {
        ctas: 3,
        ..kernel(64, body)
    }
    .words();
    assert_eq!(words[..6], [96f32.to_bits(), -54i32 as u32, 2, 6, 1, 128]);
}

#[test]
fn stmatrix_stores_rows_or_columns() {
    for (count, registers) in [(1, "%r0"), (2, "%r0, %r1"), (4, "%r0, %r1, %r2, %r3")] {
        for transpose in ["", ".trans"] {
            // Element j of row i of matrix m is 64m + 8i + j.
            let body = format!(
                "mad.lo.u32 %r0, %t, 0x20002, 0x10000; add.u32 %r1, %r0, 0x400040;
                add.u32 %r2, %r1, 0x400040; add.u32 %r3, %r2, 0x400040;
                mad.lo.u32 %r4, %t, 16, %s;
                stmatrix.sync.aligned.m8n8.x{count}{transpose}.shared.b16 [%r4], {{{registers}}};
                bar.warp.sync -1; setp.ge.u32 %p0, %t, {}; @%p0 ret;
                ld.shared.v2.b64 {{%d0, %d1}}, [%r4];
                mad.wide.u32 %d2, %t, 16, %out; st.global.v2.b64 [%d2], {{%d0, %d1}};",
                8 * count
            );
            let source = |i: u16| {
                if transpose.is_empty() {
                    i
                } else {
                    i / 64 * 64 + i % 8 * 8 + i / 8 % 8
                }
            };
            let expected: Vec<_> = (0..64 * count).map(source).collect();
            assert_eq!(kernel(32, body).halves()[..expected.len()], expected);
        }
    }
}

#[test]
fn ldmatrix_loads_rows_or_columns() {
    for (count, registers) in [(1, "%r0"), (2, "%r1, %r0"), (4, "%r3, %r2, %r1, %r0")] {
        for transpose in ["", ".trans"] {
            // Half h of shared memory holds h, and the rows are given in reverse.
            let body = format!(
                "mad.lo.u32 %r0, %t, 0x20002, 0x10000; mad.lo.u32 %r1, %t, 4, %s; st.shared.u32 [%r1], %r0;
                bar.sync 0; not.b32 %r4, %t; and.b32 %r4, %r4, 31; mad.lo.u32 %r4, %r4, 16, %s;
                ldmatrix.sync.aligned.m8n8.x{count}{transpose}.shared.b16 {{{registers}}}, [%r4];
                st.global.u32 [%mine], %r0;"
            );
            let element = |i: u32, j: u32| {
                let (row, column) = if transpose.is_empty() { (i, j) } else { (j, i) };
                8 * (31 - 8 * (count - 1) - row) + column
            };
            kernel(128, body).assert_each_thread(|t| {
                let (i, j) = (t % 32 / 4, t % 4 * 2);
                element(i, j + 1) << 16 | element(i, j)
            });
        }
    }
    kernel(32, "ldmatrix.sync.aligned.m8n8.x1.shared.b16 {%r0}, [%s];")
        .assert_reports(UnwrittenShared, "ldmatrix");
}

#[test]
fn hints_change_nothing_and_bytes_fit_any_register() {
    let body = "prefetch.global.L2 [%d0]; prefetch.global.L2::evict_last [%in+4096];
        ld.global.nc.L1::evict_last.L2::256B.u8 %h0, [%in+200]; ld.global.L1::evict_unchanged.b16 %h1, [%in+2];
        st.shared.b8 [%s], %h1; st.shared.u8 [%s+1], %t; st.shared.b16 [%s+2], %h0;
        ld.shared.u16 %r0, [%s]; ld.shared.b8 %h2, [%s+2];
        st.global.u16 [%out], %r0; st.global.b8 [%out+3], %h2;";
    assert_eq!(kernel(1, body).bytes()[..5], [2, 0, 0, 200, 0]);
}

#[test]
fn an_unsigned_maximum_gathers_in_shared_and_global_memory() {
    let body = "@%first st.shared.u32 [%s], 0; bar.sync 0;
        shl.b32 %r0, %t, 26; red.shared.max.u32 [%s], %r0; bar.sync 0;
        ld.shared.u32 %r0, [%s]; add.u32 %r0, %r0, %t; atom.global.max.u32 %r1, [%out], %r0;";
    assert_eq!(kernel(64, body).words()[0], (63 << 26) + 63);
}

#[test]
fn the_padding_between_rows_is_out_of_bounds() {
    let store = |offset: u32| Kernel {
        output: [3, 12, 32],
        ..kernel(1, format!("st.global.u64 [%out+{offset}], 1;"))
    };
    assert_eq!(store(64).bytes()[64], 1);
    let report = store(40).assert_reports(OutOfBounds, "st.global");
    assert_says(
        report,
        "row 1, byte 8 of `output`, which has 3 rows of 12 bytes",
    );
    store(96).assert_reports(OutOfBounds, "st.global");
}

#[test]
fn stray_accesses_are_reported() {
    for (body, kind, says) in [
        (
            "ld.global.u8 %r0, [%in+256];",
            OutOfBounds,
            "byte 256 of `input`",
        ),
        (
            "ld.global.u8 %r0, [%in+-1];",
            OutOfBounds,
            "1 bytes before `input`",
        ),
        (
            "st.global.u32 [%in], 0;",
            OutOfBounds,
            "`input`, which is read-only",
        ),
        ("st.shared.u32 [%s+4096], 0;", OutOfBounds, "0x400..0x1400"),
        (
            "st.shared.u32 [%s+-4], 0;",
            OutOfBounds,
            "outside shared memory",
        ),
        ("ld.param.u32 %r0, [map+128];", OutOfBounds, "parameters"),
        (
            "ld.global.v2.u32 {%r0, %r1}, [%in+4];",
            Misaligned,
            "multiple of 8",
        ),
        ("st.shared.u16 [%s+1], 0;", Misaligned, "multiple of 2"),
        (
            "stmatrix.sync.aligned.m8n8.x1.shared.b16 [%s+8], {%t};",
            Misaligned,
            "multiple of 16",
        ),
        (
            "ldmatrix.sync.aligned.m8n8.x1.shared.b16 {%r0}, [%s+8];",
            Misaligned,
            "multiple of 16",
        ),
        (
            "mbarrier.init.shared::cta.b64 [%s+4], 1;",
            Misaligned,
            "multiple of 8",
        ),
    ] {
        assert_says(kernel(32, body).assert_reports(kind, body), says);
    }
}

#[test]
fn shared_memory_is_tracked_byte_by_byte() {
    let neighbours = "add.u32 %r0, %s, %warp; st.shared.u8 [%r0], %warp;
        bar.sync 0; ld.shared.u32 %r0, [%s]; st.global.u32 [%mine], %r0;";
    kernel(128, neighbours).assert_each_thread(|_| 0x0302_0100);
    kernel(96, neighbours).assert_reports(UnwrittenShared, "ld.shared");
    kernel(64, "st.shared.u8 [%s], %warp;").assert_reports(OverwrittenInUse, "st.shared");
}

#[test]
fn a_flag_in_shared_memory_orders_the_data_behind_it() {
    let body = "@%first st.shared.u32 [%s], 0; bar.sync 0;
        @%first st.shared.u32 [%s+4], 11; @%first st.release.cta.shared.u32 [%s], 1;
        $spin: ld.acquire.cta.shared.u32 %r0, [%s]; setp.eq.u32 %p0, %r0, 0; @%p0 bra $spin;
        ld.shared.u32 %r0, [%s+4]; st.global.u32 [%mine], %r0;";
    kernel(96, body).assert_each_thread(|_| 11);
}

#[test]
fn a_batched_region_holds_its_rows_and_nothing_between_them() {
    let padded = ([3, 2, 3], [2, 11]);
    let interleaved = ([3, 2, 10], [3, 3]);
    let overlapping = ([4, 2, 7], [3, 10]);
    let (broadcast, empty) = (([2, 2, 4], [3, 0]), ([2, 2, 4], [0, 8]));
    for (output, batches) in [padded, interleaved, overlapping, broadcast, empty] {
        let ([rows, row_bytes, pitch], [count, stride]) = (output, batches);
        let starts = (0..count * rows).map(|index| index / rows * stride + index % rows * pitch);
        let inside: Vec<_> = starts.flat_map(|start| start..start + row_bytes).collect();
        for offset in 0..rows * pitch + count * stride {
            let body = format!("st.global.u8 [%out+{offset}], 1;");
            let outcome = Kernel {
                output,
                batches,
                ..kernel(1, body)
            }
            .run(0);
            assert_eq!(
                outcome.is_ok(),
                inside.contains(&offset),
                "{offset} of {output:?}, {batches:?}"
            );
        }
    }
    for ((output, batches), offset) in [(padded, 16), (interleaved, 15)] {
        let body = format!("st.global.u8 [%out+{offset}], 1;");
        let report = Kernel {
            output,
            batches,
            ..kernel(1, body)
        }
        .run(0);
        assert_says(report.unwrap_err(), "batch 1, row 1, byte 2 of `output`");
    }
}
