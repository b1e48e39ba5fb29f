gemm_runtime::gemm_kernel! {
    struct Linear {
        precision: bf16,
        epilogue: |acc, top: &mut row_max| injected(4),
    }
}

fn main() {}
