gemm_runtime::gemm_kernel! {
    struct Linear {
        precision: bf16,
        epilogue: |acc, top: &mut row_max| { if col_index < 100.0 { *top = acc; } },
    }
}

fn main() {}
