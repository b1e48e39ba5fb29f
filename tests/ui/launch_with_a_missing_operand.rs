use gemm_runtime::{Buffer, bf16};

gemm_runtime::gemm_kernel! {
    struct Linear {
        precision: bf16,
    }
}

fn arguments(x: &Buffer<bf16>, y: &mut Buffer<bf16>) {
    drop(LinearArgs { a: x.view(), out: y.view_mut() });
}

fn main() {}
