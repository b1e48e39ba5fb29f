gemm_runtime::gemm_kernel! {
    struct Linear {
        precision: bf16,
        tile: 16x32x64,
    }
}

fn main() {}
