use gemm_sim::ReportKind::{Deadlock, IllegalInstruction, InstructionLimit};
use gemm_sim::Settings;

use crate::harness::{Kernel, assert_says, kernel, wait};

#[test]
fn a_deadlock_says_who_waits_on_what() {
    let body = format!(
        "@%first mbarrier.init.shared::cta.b64 [%s], 2; bar.sync 0;
        @%first mbarrier.arrive.expect_tx.shared::cta.b64 _, [%s], 64;
        setp.eq.u32 %p0, %warp, 2; @%p0 bar.sync 5, 96;
        {}",
        wait("spin", "%s", 0)
    );
    let report = kernel(96, body).assert_reports(Deadlock, "mbarrier.try_wait");
    assert_says(
        &report,
        "2 warps wait for the mbarrier at 0x400, whose phase 0 has 1 of 2 arrivals and lacks 64 bytes",
    );
    assert_says(
        &report,
        "a warp waits for barrier 5, which has 1 of 3 warps",
    );
    assert_eq!(
        report.related().map(|at| at.warp).collect::<Vec<_>>(),
        [0, 2]
    );
}

#[test]
fn lanes_that_never_meet_are_a_deadlock() {
    let body = "@%first bra $other; shfl.sync.idx.b32 %r0, %t, 0, 31, -1; ret;
        $other: bar.warp.sync -1;";
    let report =
        kernel(32, body).assert_reports_one_of(&[(Deadlock, "shfl"), (Deadlock, "bar.warp")]);
    assert_says(report, "lanes 0x00000001 of the same warp");
}

#[test]
fn clusters_that_wait_on_one_another_must_be_resident() {
    let body = "@%first red.release.gpu.global.add.u32 [%out+2044], 1;
        mov.u32 %r1, 0;
        $spin: nanosleep.u32 20; add.u32 %r1, %r1, 1;
        ld.acquire.gpu.global.u32 %r0, [%out+2044]; setp.lt.u32 %p0, %r0, 6; @%p0 bra $spin;
        st.global.u32 [%mine], %r0;";
    let on = |sm_count| Kernel {
        ctas: 6,
        cluster: 2,
        settings: Settings {
            sm_count,
            ..Settings::default()
        },
        ..kernel(32, body)
    };
    on(6).assert_each_thread(|_| 6);
    assert_says(
        on(5).assert_reports(Deadlock, "ld.acquire"),
        "1 of the grid's clusters cannot start",
    );
}

#[test]
fn a_lock_that_is_never_released_is_a_deadlock() {
    let body = "@!%first ret;
        $lock: atom.acquire.gpu.global.cas.b32 %r0, [%out], 0, 1; setp.ne.u32 %p0, %r0, 0; @%p0 bra $lock;
        ld.global.u32 %r0, [%out+4]; add.u32 %r0, %r0, 1; st.global.u32 [%out+4], %r0;
        st.release.gpu.global.u32 [%out], 0;";
    let counter = Kernel {
        ctas: 20,
        ..kernel(32, body)
    };
    assert_eq!(counter.words()[..2], [0, 20]);
    counter
        .without("st.release.gpu.global.u32 [%out], 0;")
        .assert_reports(Deadlock, "atom");
}

#[test]
fn a_long_computation_is_not_a_deadlock_for_those_who_wait() {
    let body = format!(
        "@%first mbarrier.init.shared::cta.b64 [%s], 1; bar.sync 0;
        @!%first bra $spin;
        mov.u32 %r0, 0;
        $count: add.u32 %r0, %r0, 1; setp.lt.u32 %p0, %r0, 200000; @%p0 bra $count;
        mbarrier.arrive.shared::cta.b64 _, [%s];
        {} st.global.u32 [%mine], 1;",
        wait("spin", "%s", 0)
    );
    assert_eq!(kernel(64, body).run(0).unwrap()[4 * 63], 1);
}

#[test]
fn registers_that_nobody_gives_up_are_waited_for_in_vain() {
    let body = "setp.lt.u32 %p0, %warp, 4;
        @%p0 setmaxnreg.dec.sync.aligned.u32 40;
        @!%p0 setmaxnreg.inc.sync.aligned.u32 232;
        st.global.u32 [%mine], 1;";
    kernel(384, body).assert_each_thread(|_| 1);
    kernel(384, body)
        .edited("232", "240")
        .assert_reports(Deadlock, "setmaxnreg.inc");
}

#[test]
fn a_register_budget_moves_only_the_way_that_it_says() {
    for wrong in ["inc.sync.aligned.u32 40", "dec.sync.aligned.u32 232"] {
        kernel(384, format!("setmaxnreg.{wrong};")).assert_reports(IllegalInstruction, wrong);
    }
}

#[test]
fn an_endless_loop_hits_the_limit_and_a_long_launch_does_not() {
    let limited = |body| Kernel {
        settings: Settings {
            instruction_limit: 1000,
            ..Settings::default()
        },
        ..kernel(1, body)
    };
    let report = limited("$again: bra $again;").assert_reports(InstructionLimit, "bra");
    assert_says(report, "`instruction_limit`");
    limited("$again: red.global.add.u32 [%out], 1; bra $again;")
        .assert_reports(InstructionLimit, "");
    let many_ctas = Kernel {
        ctas: 500,
        ..limited("red.global.add.u32 [%out], 1;")
    };
    assert_eq!(many_ctas.words()[0], 500);
    let fill = "mov.u32 %r0, 0;
        $fill: mad.wide.u32 %d0, %r0, 4, %out; st.global.u32 [%d0], %r0;
        add.u32 %r0, %r0, 1; setp.lt.u32 %p0, %r0, 512; @%p0 bra $fill;";
    assert_eq!(limited(fill).words()[511], 511);
}
