gemm_runtime::gemm_kernel! {
    struct Linear {
        precision: bf16,
        epilogue: |acc, bias: per_cols<bf16>| acc + bias,
    }
}

fn main() {}
