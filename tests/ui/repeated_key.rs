gemm_runtime::gemm_kernel! {
    struct Linear {
        precision: bf16,
        stages: 3,
        stages: 4,
    }
}

fn main() {}
