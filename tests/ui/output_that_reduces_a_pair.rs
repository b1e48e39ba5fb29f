gemm_runtime::gemm_kernel! {
    struct Linear {
        precision: bf16,
        epilogue: |[x, y], total: &mut row_sum| { *total = [x, y]; },
    }
}

fn main() {}
