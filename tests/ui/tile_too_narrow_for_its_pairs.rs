gemm_runtime::gemm_kernel! {
    struct Linear {
        precision: bf16,
        tile: 128x64x64,
        pair_distance: 64,
        epilogue: |[x, y]| [y, x],
    }
}

fn main() {}
