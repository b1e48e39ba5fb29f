gemm_runtime::gemm_kernel! {
    struct Linear {
        precision: bf16,
        epilogue: |acc| acc.clamp(6.0),
    }
}

fn main() {}
