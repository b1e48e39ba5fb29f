gemm_runtime::gemm_kernel! {
    struct Linear {
        precision: bf16,
        stages: 1,
    }
}

fn main() {}
