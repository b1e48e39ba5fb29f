use gemm_sim::ReportKind::{
    ExitedCta, IllegalInstruction, OutOfBounds, OverwrittenInUse, ReadBeforeReady,
    UninitialisedBarrier, UnwrittenShared,
};

use crate::harness::{CLUSTER_SYNC, Kernel, kernel, wait};

/// Each CTA hands its index to the next in its cluster, and signals it.
fn ring() -> Kernel {
    let body = format!(
        "@%first mbarrier.init.shared::cta.b64 [%s], 1;
        fence.mbarrier_init.release.cluster;
        {CLUSTER_SYNC}
        add.u32 %r0, %rank, 1; rem.u32 %r0, %r0, 4; mapa.shared::cluster.u32 %r1, %s, %r0;
        @%first st.shared::cluster.u32 [%r1+8], %cta;
        @%first mbarrier.arrive.release.cluster.shared::cluster.b64 _, [%r1];
        {}
        ld.shared::cluster.u32 %r2, [%s+8]; st.global.u32 [%mine], %r2;",
        wait("signal", "%s", 0)
    );
    Kernel {
        ctas: 8,
        cluster: 4,
        ..kernel(64, body)
    }
}

#[test]
fn ctas_signal_and_write_to_their_peers() {
    ring().assert_each_thread(|t| t / 256 * 4 + (t / 64 + 3) % 4);
}

#[test]
fn an_mbarrier_must_be_known_to_be_initialised() {
    ring()
        .without(CLUSTER_SYNC)
        .assert_reports(UninitialisedBarrier, "mbarrier");
    ring()
        .edited(CLUSTER_SYNC, "bar.sync 0;")
        .assert_reports(UninitialisedBarrier, "mbarrier.arrive");
    let invalidated = "mbarrier.init.shared::cta.b64 [%s], 1; mbarrier.inval.shared::cta.b64 [%s];
        st.shared.u32 [%s], 0; mbarrier.arrive.shared::cta.b64 _, [%s];";
    kernel(1, invalidated).assert_reports(UninitialisedBarrier, "mbarrier.arrive");
    kernel(1, invalidated)
        .without("mbarrier.inval.shared::cta.b64 [%s];")
        .assert_reports(OverwrittenInUse, "st.shared");
}

#[test]
fn a_peers_store_must_be_waited_for() {
    let faults = [
        (UnwrittenShared, "ld.shared"),
        (ReadBeforeReady, "ld.shared"),
    ];
    ring()
        .without("@!%p7 bra $signal;")
        .assert_reports_one_of(&faults);
}

#[test]
fn a_cta_must_outlive_the_signals_to_it() {
    let body = format!(
        "@%first mbarrier.init.shared::cta.b64 [%s], 1; {CLUSTER_SYNC}
        xor.b32 %r0, %rank, 1; mapa.shared::cluster.u32 %r1, %s, %r0;
        @%first mbarrier.arrive.shared::cluster.b64 _, [%r1];
        barrier.cluster.arrive; barrier.cluster.wait;
        st.global.u32 [%mine], %r0;"
    );
    let signal = kernel(32, body).in_cluster_of(2);
    signal.assert_each_thread(|t| (t / 32) ^ 1);
    signal
        .without("barrier.cluster.wait;")
        .assert_reports(ExitedCta, "mbarrier.arrive");
}

#[test]
fn exited_threads_count_as_arrived_at_the_cluster_barrier() {
    let body = "mov.u32 %r0, %laneid; setp.gt.u32 %p0, %r0, %cta; @%p0 ret;
        setp.eq.u32 %p0, %rank, 2; @%p0 ret;
        barrier.cluster.arrive.relaxed; barrier.cluster.wait.acquire;
        barrier.cluster.arrive.release; barrier.cluster.wait;
        st.global.u32 [%mine], 1;";
    kernel(32, body)
        .in_cluster_of(3)
        .assert_each_thread(|t| [0, 32, 33].contains(&t).into());
}

#[test]
fn phases_alternate_and_wait_for_arrivals_and_bytes() {
    let test = |word: u32, parity: u32| {
        format!(
            "mbarrier.test_wait.parity.shared::cta.b64 %p0, [%s], {parity};
            selp.u32 %r0, 1, 0, %p0; st.global.u32 [%out+{}], %r0;",
            4 * word
        )
    };
    let arrive = "mbarrier.arrive.shared::cta.b64 _, [%s];";
    let body = [
        "mbarrier.init.shared::cta.b64 [%s], 2;",
        &test(0, 1),
        arrive,
        &test(1, 0),
        arrive,
        &test(2, 0),
        arrive,
        "mbarrier.arrive.expect_tx.shared::cta.b64 _, [%s], 16;",
        &test(3, 1),
    ];
    assert_eq!(kernel(1, body.concat()).words()[..4], [1, 0, 1, 0]);
}

#[test]
fn misuse_of_a_cluster_is_reported() {
    let peer = "xor.b32 %r0, %rank, 1; mapa.shared::cluster.u32 %r0, %s, %r0;";
    kernel(1, format!("{peer} st.shared::cluster.u32 [%r0], 0;"))
        .assert_reports(OutOfBounds, "st.shared");
    kernel(1, format!("{peer} st.shared.u32 [%r0], 0;"))
        .in_cluster_of(2)
        .assert_reports(OutOfBounds, "st.shared");
    kernel(
        32,
        "barrier.cluster.arrive; barrier.cluster.arrive.relaxed;",
    )
    .assert_reports(IllegalInstruction, "relaxed");
}
