gemm_runtime::gemm_kernel! {
    struct Linear {
        precision: bf16,
        epilogue: |acc, bias| acc + bias,
    }
}

fn main() {}
