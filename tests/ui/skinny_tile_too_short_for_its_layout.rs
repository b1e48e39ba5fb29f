gemm_runtime::gemm_kernel! {
    struct Linear {
        precision: bf16,
        tile: 8x64x64,
        layout: col * col,
    }
}

fn main() {}
