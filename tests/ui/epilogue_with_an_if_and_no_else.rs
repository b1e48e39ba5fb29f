gemm_runtime::gemm_kernel! {
    struct Linear {
        precision: bf16,
        epilogue: |acc| if acc > 0.0 { acc },
    }
}

fn main() {}
