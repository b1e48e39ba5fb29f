gemm_runtime::gemm_kernel! {
    struct Linear {
        precision: bf16,
        epilogue: |acc, squares: &mut per_row<f32>| { *squares = acc * acc; },
    }
}

fn main() {}
