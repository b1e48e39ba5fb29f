gemm_runtime::gemm_kernel! {
    struct Linear {
        precision: bf16,
        epilogue: |acc, b: per_col<bf16>| acc + b,
    }
}

fn main() {}
