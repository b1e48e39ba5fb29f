use gemm_sim::ReportKind::{
    IllegalInstruction, OverwrittenInUse, ReadBeforeReady, Trap, UnwrittenShared,
};

use crate::harness::{kernel, wait};

#[test]
fn lanes_loop_for_different_lengths_and_meet_again() {
    let body = "mov.u32 %r0, 0; mov.u32 %r1, 0;
        $sum: add.u32 %r0, %r0, %r1; add.u32 %r1, %r1, 1;
        setp.le.u32 %p0, %r1, %t; @%p0 bra $sum;
        shfl.sync.bfly.b32 %r0, %r0, 1, 31, -1;
        st.global.u32 [%mine], %r0;";
    kernel(40, body).assert_each_thread(|t| (0..=t ^ 1).sum());
}

#[test]
fn shuffles() {
    let shuffle = |operation: &str| {
        kernel(
            32,
            format!("{operation}, -1; @!%p0 add.u32 %r0, %r0, 100; st.global.u32 [%mine], %r0;"),
        )
    };
    shuffle("shfl.sync.idx.b32 %r0|%p0, %t, 5, 31").assert_each_thread(|_| 5);
    shuffle("shfl.sync.idx.b32 %r0|%p0, %t, 1, 0x181f").assert_each_thread(|t| t / 8 * 8 + 1);
    shuffle("not.b32 %r1, %t; shfl.sync.idx.b32 %r0|%p0, %t, %r1, 31")
        .assert_each_thread(|t| 31 - t);
    shuffle("shfl.sync.bfly.b32 %r0|%p0, %t, 20, 31").assert_each_thread(|t| t ^ 20);
    shuffle("shfl.sync.up.b32 %r0|%p0, %t, 3, 0")
        .assert_each_thread(|t| if t < 3 { t + 100 } else { t - 3 });
    shuffle("shfl.sync.down.b32 %r0|%p0, %t, 3, 0x101f")
        .assert_each_thread(|t| if t % 16 < 13 { t + 3 } else { t + 100 });
}

#[test]
fn reductions_and_votes_span_their_members() {
    let run = |code: &str| kernel(64, format!("{code}; st.global.u32 [%mine], %r0;"));
    run("sub.u32 %r1, %t, 40; redux.sync.max.u32 %r0, %r1, -1")
        .assert_each_thread(|t| if t < 32 { -9i32 as u32 } else { u32::MAX });
    run("sub.u32 %r1, %t, 40; redux.sync.max.s32 %r0, %r1, -1")
        .assert_each_thread(|t| (t | 31).wrapping_sub(40));
    run("and.b32 %r1, %t, 16; shl.b32 %r1, 0xffff, %r1; redux.sync.add.u32 %r0, %t, %r1")
        .assert_each_thread(|t| (t & !15..=t | 15).sum());
    let vote = |vote: &str| {
        run(&format!(
            "setp.eq.u32 %p0, %t, 37; vote.sync.{vote}, -1; selp.u32 %r0, 1, 0, %p1"
        ))
    };
    vote("any.pred %p1, %p0").assert_each_thread(|t| t / 32);
    vote("all.pred %p1, !%p0").assert_each_thread(|t| 1 - t / 32);
}

#[test]
fn one_lane_is_elected_among_those_left() {
    let body = "setp.lt.u32 %p0, %t, 4; @%p0 ret;
        elect.sync %r0|%p1, 0xfffffff0;
        @%p1 st.global.u32 [%mine], %r0;";
    kernel(32, body).assert_each_thread(|t| if t == 4 { 4 } else { 0 });
}

#[test]
fn a_lane_that_spins_lets_its_own_warp_signal_it() {
    let body = format!(
        "@%first mbarrier.init.shared::cta.b64 [%s], 31; bar.warp.sync -1;
        @!%first bra $signal;
        {}
        st.global.u32 [%mine], 7; ret;
        $signal: mbarrier.arrive.shared::cta.b64 _, [%s];",
        wait("spin", "%s", 0)
    );
    kernel(32, body).assert_each_thread(|t| if t == 0 { 7 } else { 0 });
}

#[test]
fn lanes_meet_at_barriers_in_different_branches() {
    for barrier in ["bar.warp.sync -1;", "barrier.sync 0;"] {
        let body = format!(
            "and.b32 %r0, %t, 31; setp.eq.u32 %p0, %r0, 31; mad.lo.u32 %r1, %warp, 4, %s;
            @%p0 bra $writer;
            {barrier} bra $read;
            $writer: st.shared.u32 [%r1], %t; {barrier}
            $read: ld.shared.u32 %r0, [%r1]; st.global.u32 [%mine], %r0;"
        );
        kernel(64, body).assert_each_thread(|t| t | 31);
    }
}

const EXCHANGE: &str = "mad.lo.u32 %r0, %t, 4, %s; xor.b32 %r1, %r0, 128;
    st.shared.u32 [%r0], %t;
    bar.sync 0;
    ld.shared.u32 %r2, [%r1];
    bar.sync 1, 64;
    st.shared.b32 [%r0], 0;
    st.global.u32 [%mine], %r2;";

#[test]
fn a_barrier_orders_shared_memory() {
    let exchange = kernel(64, EXCHANGE);
    exchange.assert_each_thread(|t| t ^ 32);
    exchange.without("bar.sync 0;").assert_reports_one_of(&[
        (UnwrittenShared, "ld.shared"),
        (ReadBeforeReady, "ld.shared"),
    ]);
    let report = exchange.without("bar.sync 1, 64;").assert_reports_one_of(&[
        (OverwrittenInUse, "st.shared.b32"),
        (ReadBeforeReady, "ld.shared"),
    ]);
    assert_ne!(
        report.related().next().unwrap().warp,
        report.location().unwrap().warp
    );
}

#[test]
fn arriving_does_not_wait_and_exited_warps_are_not_waited_for() {
    let body = "setp.eq.u32 %p0, %warp, 2; @%p0 ret;
        bar.sync 0;
        setp.eq.u32 %p0, %warp, 1; @%p0 bra $consume;
        st.shared.u32 [%s], 9; bar.arrive 3, 64; ret;
        $consume: bar.sync 3, 64; ld.shared.u32 %r0, [%s]; st.global.u32 [%mine], %r0;";
    kernel(96, body).assert_each_thread(|t| if t / 32 == 1 { 9 } else { 0 });
}

#[test]
fn undefined_uses_are_reported() {
    for body in [
        "bar.warp.sync 0xffff;",
        "mov.u32 %r0, 16; bar.sync %r0;",
        "mov.u32 %r0, 48; bar.sync 0, %r0;",
        "mad.lo.u32 %r0, %warp, 32, 64; bar.sync 0, %r0;",
    ] {
        kernel(64, body).assert_reports(IllegalInstruction, "bar.");
    }
    kernel(32, "@%first ret; wgmma.fence.sync.aligned;")
        .assert_reports(IllegalInstruction, "wgmma");
}

#[test]
fn a_report_names_its_cta_and_warp() {
    let body = "setp.eq.u32 %p0, %warp, 2; setp.eq.and.u32 %p0, %cta, 1, %p0;\n@%p0 trap;";
    let report = kernel(128, body)
        .in_cluster_of(2)
        .assert_reports(Trap, "trap");
    assert_eq!(
        report.to_string(),
        "trap: the kernel aborted\n  at line 31, CTA (1, 0, 0), warp 2: @%p0 trap;"
    );
}

#[test]
fn the_seed_alone_decides_the_schedule() {
    let tickets = kernel(
        256,
        "atom.global.add.u32 %r0, [%out+2044], 1; st.global.u32 [%mine], %r0;",
    );
    let runs: Vec<_> = (0..8).map(|seed| tickets.run(seed).unwrap()).collect();
    assert_eq!(tickets.run(3).unwrap(), runs[3]);
    assert!(runs.iter().any(|run| *run != runs[0]));
}
