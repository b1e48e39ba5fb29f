gemm_runtime::gemm_kernel! {
    struct Linear {
        precision: bf16,
        scaling: none -> block_1x128,
    }
}

fn main() {}
