gemm_runtime::gemm_kernel! {
    struct Linear {
        precision: bf16,
        tile: 12x64x64,
    }
}

fn main() {}
