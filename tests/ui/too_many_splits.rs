gemm_runtime::gemm_kernel! {
    struct Linear {
        precision: bf16,
        reduction: atomic(5000),
    }
}

fn main() {}
