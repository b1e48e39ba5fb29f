gemm_runtime::gemm_kernel! {
    struct Linear {
        precision: bf16,
        epilogue: |acc| acc / row_sum(acc),
    }
}

fn main() {}
