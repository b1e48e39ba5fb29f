gemm_runtime::gemm_kernel! {
    struct Linear {
        precision: bf16,
        epilogue: |acc, scale_a: &mut max_abs| { *scale_a = acc; },
    }
}

fn main() {}
