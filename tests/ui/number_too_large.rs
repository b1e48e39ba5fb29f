gemm_runtime::gemm_kernel! {
    struct Linear {
        precision: bf16,
        stages: 4294967296,
    }
}

fn main() {}
