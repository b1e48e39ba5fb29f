gemm_runtime::gemm_kernel! {
    struct Linear {
        precision: bf16,
        #[allow(unused)]
        stages: 3,
    }
}

fn main() {}
