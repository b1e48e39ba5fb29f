gemm_runtime::gemm_kernel! {
    struct Linear {
        precision: bf16,
        epilogue: |acc, bias: per_col<bf16>| acc + bais,
    }
}

fn main() {}
