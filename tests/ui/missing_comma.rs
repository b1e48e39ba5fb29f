gemm_runtime::gemm_kernel! {
    struct Linear {
        precision: bf16
        stages: 3,
    }
}

fn main() {}
