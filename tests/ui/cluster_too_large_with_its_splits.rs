gemm_runtime::gemm_kernel! {
    struct Linear {
        precision: bf16,
        cluster: 2x1,
        reduction: cluster(16),
    }
}

fn main() {}
