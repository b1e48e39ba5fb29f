use gemm_sim::Module;

use crate::harness::{assert_says, kernel};

const STORE: &str = "st.global.u32 [%mine], %r0;";

#[test]
fn a_thousand_scopes_reuse_the_names_of_their_registers_and_labels() {
    let scope = "{ .reg .b32 n; .reg .pred p; mov.u32 n, 0;
        again: add.u32 n, n, 1; setp.le.u32 p, n, %warp; @p bra again; add.u32 %r0, %r0, n; }\n";
    let body = format!("mov.u32 %r0, 0; {} {STORE}", scope.repeat(1000));
    kernel(64, body).assert_each_thread(|t| 1000 * (1 + t / 32));
}

#[test]
fn a_branch_finds_the_innermost_label_of_its_name() {
    let body = format!(
        "mov.u32 %r0, 0; bra done; trap; done:
        {{ {{ bra done; }} trap; done: add.u32 %r0, %r0, 1; {{ bra out; }} trap; }}
        trap; out: {STORE}"
    );
    kernel(1, body).assert_each_thread(|_| 1);
    let error = Module::parse(&kernel(1, "bra inner; { inner: }").ptx()).unwrap_err();
    assert_says(error, "`inner` is never defined");
}

#[test]
fn a_scope_sees_nothing_of_the_one_before() {
    let body = format!(
        "{{ .reg .f32 x; mov.f32 x, 1.0; }} {{ .reg .f32 x; add.f32 %r0, x, 1.0; }} {STORE}"
    );
    kernel(1, body).assert_each_thread(|_| 0x7fff_ffff);
}

#[test]
fn a_register_outlives_the_scopes_inside_its_own() {
    let body = format!(
        "{{ .reg .b32 n; bra start;
        again: {{ .reg .b32 x; mov.u32 x, 100; }} add.u32 %r0, n, 1; bra end;
        start: mov.u32 n, %t; bra again; }} end: {STORE}"
    );
    kernel(32, body).assert_each_thread(|t| t + 1);
}
