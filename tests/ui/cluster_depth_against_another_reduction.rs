gemm_runtime::gemm_kernel! {
    struct Linear {
        precision: bf16,
        cluster: 1x1x4,
        reduction: two_phase(4),
    }
}

fn main() {}
