gemm_runtime::gemm_kernel! {
    struct Linear {
        precision: bf16,
        pair_distance: 64,
        epilogue: |acc| relu(acc),
    }
}

fn main() {}
