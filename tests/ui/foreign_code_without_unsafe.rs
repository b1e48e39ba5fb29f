#![forbid(unsafe_code)]

use gemm_runtime::__private;

__private::declare! { gemm_runtime; struct Forged { precision: bf16 } }

fn main() {
    let _ = __private::Embedded::new("precision: f32", &[b"any bytes"]);
    let _ = gemm_runtime::tools::open_library(&["any.so"], "");
}
