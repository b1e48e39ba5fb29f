use gemm_runtime::{Buffer, bf16};

gemm_runtime::gemm_kernel! {
    struct Linear {
        precision: bf16 * i8,
    }
}

fn arguments(x: &Buffer<bf16>, w: &Buffer<i8>, y: &mut Buffer<bf16>) {
    drop(LinearArgs { a: x.view(), b: w.view().t(), out: y.view_mut() });
}

fn main() {}
