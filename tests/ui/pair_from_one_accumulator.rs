gemm_runtime::gemm_kernel! {
    struct Linear {
        precision: bf16,
        epilogue: |acc| [acc, -acc],
    }
}

fn main() {}
