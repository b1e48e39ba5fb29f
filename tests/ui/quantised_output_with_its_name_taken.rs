gemm_runtime::gemm_kernel! {
    struct Linear {
        precision: bf16 -> e4m3,
        scaling: none -> block_1x128,
        epilogue: |acc, scale_out: scalar| acc * scale_out,
    }
}

fn main() {}
