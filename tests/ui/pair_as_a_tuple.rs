gemm_runtime::gemm_kernel! {
    struct Linear {
        precision: bf16,
        epilogue: |[x, y]| (y, x),
    }
}

fn main() {}
