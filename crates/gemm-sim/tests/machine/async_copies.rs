use gemm_sim::ReportKind::{
    Deadlock, ExitWithWorkInFlight, IllegalInstruction, Misaligned, OutOfBounds, OverwrittenInUse,
    ReadBeforeReady, UnwrittenShared,
};

use crate::harness::{CLUSTER_SYNC, Kernel, kernel, wait};

/// Word `index` of the default input.
fn input_word(index: u32) -> u32 {
    0x0302_0100 + index * 0x0404_0404
}

/// Each thread copies a word of the input, from `%d0` to `%r0`.
fn copy_words(code: &str) -> Kernel {
    let body = format!(
        "mad.lo.u32 %r0, %t, 4, %s; mad.wide.u32 %d0, %t, 4, %in; {code}
        ld.shared.u32 %r1, [%r0]; st.global.u32 [%mine], %r1;"
    );
    kernel(64, body)
}

const COPY: &str = "cp.async.ca.shared.global [%r0], [%d0], 4;";

#[test]
fn what_is_not_read_is_zero() {
    for (modifiers, operands, read, written) in [
        ("ca.shared.global", "[%in+16], 4", 4, 4),
        ("ca.shared::cta.global.L2::128B", "[%in+16], 8, 3", 3, 8),
        ("cg.shared.global", "[%in+16], 16, %r1", 9, 16),
        ("cg.shared.global", "[%d1], 16, 0", 0, 16),
        ("ca.shared.global", "[%d1], 8, %first", 0, 8),
        ("ca.shared.global", "[%in+16], 8, !%first", 8, 8),
        (
            "cg.shared.global.L2::cache_hint",
            "[%in+16], 16, %d0",
            16,
            16,
        ),
        (
            "cg.shared.global.L2::cache_hint",
            "[%in+16], 16, %r1, %d0",
            9,
            16,
        ),
    ] {
        let body = format!(
            "mov.u32 %r1, 9; mov.u64 %d1, 1; createpolicy.fractional.L2::evict_first.b64 %d0, 1.0;
            st.shared.v2.b64 [%s], {{-1, -1}};
            cp.async.{modifiers} [%s], {operands}; cp.async.wait_all;
            ld.shared.v2.b64 {{%d0, %d1}}, [%s]; st.global.v2.b64 [%out], {{%d0, %d1}};"
        );
        let mut expected: Vec<u8> = (16..16 + read).collect();
        expected.resize(written, 0);
        expected.resize(16, 0xff);
        assert_eq!(kernel(1, body).bytes()[..16], expected, "{operands}");
    }
}

#[test]
fn bad_copies_are_reported() {
    for (operands, kind) in [
        ("[%s], [%in+256], 4, 1", OutOfBounds),
        ("[%s+4096], [%in], 4, 0", OutOfBounds),
        ("[%s+4], [%in], 8", Misaligned),
        ("[%s], [%in+8], 16", Misaligned),
        ("[%s], [%in], 4, %s", IllegalInstruction),
    ] {
        kernel(
            1,
            format!("cp.async.ca.shared.global {operands}; cp.async.wait_all;"),
        )
        .assert_reports(kind, operands);
    }
    kernel(1, "cp.async.ca.shared.global [%s], [%in], 4;")
        .assert_reports(ExitWithWorkInFlight, "ret");
}

#[test]
fn a_wait_covers_only_its_own_older_groups() {
    let two_groups = copy_words(&format!(
        "{COPY} cp.async.commit_group;
        cp.async.ca.shared.global [%r0+256], [%d0], 4; cp.async.commit_group;
        cp.async.wait_group 1; ld.shared.b32 %r1, [%r0]; cp.async.wait_all;"
    ));
    two_groups.assert_each_thread(input_word);
    for (from, to) in [
        ("wait_group 1", "wait_group 2"),
        ("b32 %r1, [%r0]", "b32 %r1, [%r0+256]"),
        ("cp.async.commit_group;", ""),
        ("cp.async.wait_group", "@%first cp.async.wait_group"),
    ] {
        two_groups
            .edited(from, to)
            .assert_reports(ReadBeforeReady, "ld.shared.b32");
    }
}

#[test]
fn a_barrier_passes_on_a_wait_and_does_not_replace_it() {
    let exchange = copy_words(&format!(
        "{COPY} cp.async.wait_all; bar.sync 0; xor.b32 %r0, %r0, 128;"
    ));
    exchange.assert_each_thread(|t| input_word(t ^ 32));
    exchange
        .without("cp.async.wait_all;")
        .assert_reports(ReadBeforeReady, "ld.shared");
}

#[test]
fn an_arrival_passes_on_only_its_own_threads_wait() {
    let exchange = copy_words(&format!(
        "setp.eq.u32 %p0, %t, 0; @%p0 mbarrier.init.shared.b64 [%s+512], 64; bar.sync 0;
        {COPY} cp.async.wait_all; mbarrier.arrive.shared.b64 _, [%s+512];
        {} xor.b32 %r0, %r0, 128;",
        wait("spin", "%s+512", 0)
    ));
    exchange.assert_each_thread(|t| input_word(t ^ 32));
    exchange
        .edited("[%s+512], 64", "[%s+512], 2")
        .edited(
            "mbarrier.arrive",
            "and.b32 %r1, %t, 31; setp.eq.u32 %p0, %r1, 0; @%p0 mbarrier.arrive",
        )
        .assert_reports(ReadBeforeReady, "ld.shared");
}

#[test]
fn a_wait_tells_the_lanes_beside_it_nothing() {
    let barrier = "bar.warp.sync -1;";
    let exchange = copy_words(&format!(
        "{COPY} cp.async.wait_all; {barrier} xor.b32 %r0, %r0, 4;"
    ));
    exchange.assert_each_thread(|t| input_word(t ^ 1));
    let unordered = exchange.without(barrier);
    unordered.assert_reports(ReadBeforeReady, "ld.shared");
    // The lane that copied the word reads it first.
    unordered
        .edited("xor.b32 %r0, %r0, 4;", "and.b32 %r0, %r0, -8;")
        .assert_reports(ReadBeforeReady, "ld.shared");
    unordered
        .edited("%r0, 4;", &format!("%r0, 4; {COPY}"))
        .assert_reports(OverwrittenInUse, COPY);
}

#[test]
fn each_lane_has_its_own_source_size() {
    let body = "mad.lo.u32 %r0, %t, 16, %s; setp.eq.u32 %p0, %t, 0; selp.b64 %d0, 3, %in, %p0;
        cp.async.cg.shared.global [%r0], [%d0], 16, %t; cp.async.wait_all;
        ld.shared.v2.b64 {%d0, %d1}, [%r0]; mad.wide.u32 %d2, %t, 16, %out; st.global.v2.b64 [%d2], {%d0, %d1};";
    let copies = Kernel {
        input: (1..=16).collect(),
        ..kernel(17, body)
    };
    let unit = |size: u8| (1..=16).map(move |byte| if byte <= size { byte } else { 0 });
    assert_eq!(
        copies.bytes()[..17 * 16],
        (0..=16).flat_map(unit).collect::<Vec<_>>()
    );
}

#[test]
fn an_arrival_that_increments_only_delays_the_phase() {
    let arrival = "cp.async.mbarrier.arrive.shared.b64 [%s+2048];";
    let copies = copy_words(&format!(
        "@%first mbarrier.init.shared.b64 [%s+2048], 64; bar.sync 0;
        {COPY} {arrival} mbarrier.arrive.shared.b64 _, [%s+2048]; {} xor.b32 %r0, %r0, 128;",
        wait("landed", "%s+2048", 0)
    ));
    copies.assert_each_thread(|t| input_word(t ^ 32));
    copies
        .without(arrival)
        .assert_reports(ReadBeforeReady, "ld.shared");
}

const ROUNDS: u32 = 5;
const AWAIT_EMPTY: &str = "@!%p1 bra $fill;";
const COPY_WORDS: &str = "@%p2 cp.async.ca.shared.global [%r2], [%d0], 4;";
const ARRIVE: &str = "cp.async.mbarrier.arrive.noinc.shared::cta.b64 [%s+2048];";

/// In each of two CTAs, three warps refill 48 words, in turn, beside a box that TMA loads. Two more
/// warps add up what they find there, and release the stage to both CTAs.
fn ring() -> Kernel {
    let body = format!(
        "@%first mbarrier.init.shared.b64 [%s+2048], 97; @%first mbarrier.init.shared.b64 [%s+2056], 4;
        {CLUSTER_SYNC}
        and.b32 %r3, %t, 31; mov.u32 %r0, 0; mov.u32 %r9, 0;
        setp.ge.u32 %p0, %warp, 3; @%p0 bra $use;

        mad.lo.u32 %r4, %r3, 3, %warp; setp.lt.u32 %p2, %r4, 48;
        mad.lo.u32 %r2, %r4, 4, %s; mad.wide.u32 %d0, %r4, 4, %in;
        $fill: not.b32 %r1, %r0; and.b32 %r1, %r1, 1;
        mbarrier.try_wait.parity.shared.b64 %p1, [%s+2056], %r1; {AWAIT_EMPTY}
        {COPY_WORDS} {ARRIVE}
        @%first mbarrier.arrive.expect_tx.shared.b64 _, [%s+2048], 256;
        @%first cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes [%s+1024], [%map, {{0, 0}}], [%s+2048];
        add.s64 %d0, %d0, 4; add.u32 %r0, %r0, 1; setp.lt.u32 %p0, %r0, {ROUNDS}; @%p0 bra $fill;
        bra $end;

        $use: and.b32 %r1, %r0, 1;
        mbarrier.try_wait.parity.shared.b64 %p1, [%s+2048], %r1; @!%p1 bra $use;
        rem.u32 %r2, %t, 48; mad.lo.u32 %r2, %r2, 4, %s; ld.shared.u32 %r4, [%r2];
        ld.shared.v4.u32 {{%r5, %r6, %r7, %r8}}, [%s+1040];
        add.u32 %r9, %r9, %r4; add.u32 %r9, %r9, %r8;
        fence.proxy.async; bar.warp.sync -1; setp.lt.u32 %p0, %r3, 2; @%p0 mapa.shared::cluster.u32 %r2, %s, %r3;
        @%p0 mbarrier.arrive.release.cluster.shared::cluster.b64 _, [%r2+2056];
        add.u32 %r0, %r0, 1; setp.lt.u32 %p0, %r0, {ROUNDS}; @%p0 bra $use;
        $end: st.global.u32 [%mine], %r9; {CLUSTER_SYNC}"
    );
    kernel(160, body).in_cluster_of(2)
}

fn ring_sum(thread: u32) -> u32 {
    let t = thread % 160;
    let terms = (0..ROUNDS).flat_map(|round| [input_word(t % 48 + round), input_word(7)]);
    if t < 96 {
        0
    } else {
        terms.fold(0, u32::wrapping_add)
    }
}

#[test]
fn copies_or_stores_share_a_stage_with_tma() {
    ring().assert_each_thread(ring_sum);
    ring()
        .edited(
            COPY_WORDS,
            "@%p2 ld.global.u32 %r5, [%d0]; @%p2 st.shared.u32 [%r2], %r5;",
        )
        .edited(ARRIVE, "mbarrier.arrive.shared.b64 _, [%s+2048];")
        .assert_each_thread(ring_sum);
}

#[test]
fn an_arrival_tells_only_of_its_own_threads_earlier_copies() {
    let early = [
        (ReadBeforeReady, "ld.shared.u32"),
        (UnwrittenShared, "ld.shared.u32"),
        (OverwrittenInUse, "cp.async.ca"),
    ];
    ring()
        .edited(ARRIVE, "mbarrier.arrive.shared.b64 _, [%s+2048];")
        .assert_reports_one_of(&early);
    ring()
        .edited(
            &format!("{COPY_WORDS} {ARRIVE}"),
            &format!("{ARRIVE} {COPY_WORDS}"),
        )
        .assert_reports_one_of(&early);
    ring()
        .edited("], 97;", "], 4;")
        .edited(ARRIVE, &format!("setp.eq.u32 %p3, %r3, 0; @%p3 {ARRIVE}"))
        .assert_reports_one_of(&early);
    ring()
        .edited(ARRIVE, &format!("@%p2 {ARRIVE}"))
        .assert_reports(Deadlock, "try_wait");
}

#[test]
fn a_copy_waits_for_the_readers_of_its_bytes() {
    ring()
        .without(AWAIT_EMPTY)
        .assert_reports(OverwrittenInUse, "cp.async.ca");
    let release = "_, [%r2+2056];";
    ring()
        .edited(release, &format!("{release} ld.shared.b32 %r4, [%s];"))
        .assert_reports_one_of(&[
            (OverwrittenInUse, "cp.async.ca"),
            (ReadBeforeReady, "ld.shared.b32"),
        ]);
}
