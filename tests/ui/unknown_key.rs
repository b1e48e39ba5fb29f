gemm_runtime::gemm_kernel! {
    struct Linear {
        precision: bf16,
        tile_shape: 128x256x64,
    }
}

fn main() {}
