gemm_runtime::gemm_kernel! {
    struct Linear {
        precision: bf16,
        epilogue: |acc, out, total: &mut row_sum| { *total = acc * out; },
    }
}

fn main() {}
