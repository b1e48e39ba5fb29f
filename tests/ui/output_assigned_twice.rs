gemm_runtime::gemm_kernel! {
    struct Linear {
        precision: bf16,
        epilogue: |acc, top: &mut row_max| { *top = acc; *top = -acc; },
    }
}

fn main() {}
