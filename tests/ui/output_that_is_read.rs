gemm_runtime::gemm_kernel! {
    struct Linear {
        precision: bf16,
        epilogue: |acc, h: &mut matrix<bf16>| { *h = 2.0 * acc; relu(*h) },
    }
}

fn main() {}
