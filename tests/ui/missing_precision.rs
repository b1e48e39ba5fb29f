gemm_runtime::gemm_kernel! {
    struct Linear {
        tile: 128x256x64,
    }
}

fn main() {}
