gemm_runtime::gemm_kernel! {
    struct Linear {
        precision: bf16,
        epilogue: |acc| acc * rsqrt(block_sum(acc * acc, 96)),
    }
}

fn main() {}
