gemm_runtime::gemm_kernel! {
    struct Linear {
        precision: bf16,
        pair_distance: 48,
        epilogue: |[x, y]| [y, x],
    }
}

fn main() {}
