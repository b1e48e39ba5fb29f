gemm_runtime::gemm_kernel! {
    struct Linear {
        precision: bf16,
        epilogue: |acc, x: scalar, x: per_row<f32>| acc * x,
    }
}

fn main() {}
