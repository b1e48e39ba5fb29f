gemm_runtime::gemm_kernel! {
    struct Linear {
        precision: bf16,
        tile: 256x256x64,
    }
}

fn main() {}
