gemm_runtime::gemm_kernel! {
    struct Linear {
        precision: bf16,
        cluster: (8, 4, 1),
    }
}

fn main() {}
