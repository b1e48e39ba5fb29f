gemm_runtime::gemm_kernel! {
    struct Linear {
        precision: bf16,
        epilogue: |acc| acc >= 0.5,
    }
}

fn main() {}
