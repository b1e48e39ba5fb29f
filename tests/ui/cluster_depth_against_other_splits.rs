gemm_runtime::gemm_kernel! {
    struct Linear {
        precision: bf16,
        cluster: 1x1x4,
        reduction: cluster(2),
    }
}

fn main() {}
