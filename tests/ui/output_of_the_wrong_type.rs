gemm_runtime::gemm_kernel! {
    struct Linear {
        precision: bf16,
        epilogue: |acc, squares: &mut row_sum<bf16>| { *squares = acc * acc; },
    }
}

fn main() {}
