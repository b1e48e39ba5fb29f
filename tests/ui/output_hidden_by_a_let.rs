gemm_runtime::gemm_kernel! {
    struct Linear {
        precision: bf16,
        epilogue: |acc, h: &mut matrix<bf16>| { let h = relu(acc); *h = h; },
    }
}

fn main() {}
