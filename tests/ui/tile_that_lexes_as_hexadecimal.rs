gemm_runtime::gemm_kernel! {
    struct Linear {
        precision: bf16,
        tile: 0x128x64,
    }
}

fn main() {}
