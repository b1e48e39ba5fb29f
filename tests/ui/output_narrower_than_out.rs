gemm_runtime::gemm_kernel! {
    struct Linear {
        precision: bf16,
        epilogue: |[x, y], h: &mut matrix<bf16>| { *h = x; [y, x] },
    }
}

fn main() {}
