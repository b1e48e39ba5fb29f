gemm_runtime::gemm_kernel! {
    struct Linear {
        precision: bf16,
        epilogue: |acc| injected(5000),
    }
}

fn main() {}
