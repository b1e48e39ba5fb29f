gemm_runtime::gemm_kernel! {
    struct Linear {
        precision: bf16,
        epilogue: |acc| { let y = relu(acc); },
    }
}

fn main() {}
