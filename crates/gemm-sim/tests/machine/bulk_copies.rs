//! `cp.async.bulk` of a plain run of bytes.

use gemm_sim::ReportKind::{Deadlock, Misaligned, OutOfBounds, ReadBeforeReady};

use crate::harness::{CLUSTER_SYNC, Kernel, kernel, wait};

const COPY: &str = "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes";
const OPERANDS: &str = " [%s+16], [%in+32], 96, [%s+2048]";

/// The first CTA copies words 8 to 31 of the input, and a thread of each CTA stores each of them.
fn copy() -> Kernel {
    let body = format!(
        "@%first mbarrier.init.shared::cta.b64 [%s+2048], 1;
        @%first mbarrier.arrive.expect_tx.shared::cta.b64 _, [%s+2048], 96; {CLUSTER_SYNC}
        setp.eq.u32 %p0, %rank, 0; and.pred %p0, %p0, %first;
        @%p0 {COPY}{OPERANDS};
        {}
        setp.lt.u32 %p1, %t, 24; mad.lo.u32 %r0, %t, 4, %s; mov.u32 %r1, 0;
        @%p1 ld.shared.u32 %r1, [%r0+16]; st.global.u32 [%mine], %r1; {CLUSTER_SYNC}",
        wait("landed", "%s+2048", 0)
    );
    Kernel {
        input: (0..64_u32).flat_map(u32::to_le_bytes).collect(),
        ..kernel(32, body)
    }
}

fn copied(thread: u32) -> u32 {
    if thread % 32 < 24 { 8 + thread % 32 } else { 0 }
}

#[test]
fn a_run_lands_in_order_at_any_multiple_of_sixteen_bytes() {
    copy().assert_each_thread(copied);
    let in_register = copy().edited("setp.eq", "mov.u32 %r2, 96; setp.eq");
    in_register
        .edited("32], 96", "32], %r2")
        .assert_each_thread(copied);
}

#[test]
fn a_run_may_be_multicast_with_a_cache_hint() {
    let hinted = format!(".multicast::cluster.L2::cache_hint{OPERANDS}, %h0, %d0");
    let policy = "mov.b16 %h0, 3; createpolicy.fractional.L2::evict_first.b64 %d0, 1.0; setp.eq";
    let kernel = copy().edited(OPERANDS, &hinted).edited("setp.eq", policy);
    kernel.in_cluster_of(2).assert_each_thread(copied);
}

#[test]
fn a_run_must_be_aligned_and_in_bounds() {
    for (from, to, kind) in [
        ("[%in+32]", "[%in+40]", Misaligned),
        ("[%s+16], [", "[%s+24], [", Misaligned),
        ("32], 96", "32], 88", Misaligned),
        ("[%in+32]", "[%in+176]", OutOfBounds),
        ("[%s+16], [", "[%s+4016], [", OutOfBounds),
    ] {
        copy().edited(from, to).assert_reports(kind, COPY);
    }
}

#[test]
fn a_run_must_be_waited_for_and_counts_its_own_bytes() {
    let unawaited = copy().without(&wait("landed", "%s+2048", 0));
    unawaited.assert_reports(ReadBeforeReady, "ld.shared");
    let short = copy().edited("32], 96", "32], 80");
    assert_eq!(short.run(0).unwrap_err().kind(), Deadlock);
}
