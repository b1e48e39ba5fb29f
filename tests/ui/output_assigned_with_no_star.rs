gemm_runtime::gemm_kernel! {
    struct Linear {
        precision: bf16,
        epilogue: |acc, token: &mut row_argmax| { token = acc; },
    }
}

fn main() {}
