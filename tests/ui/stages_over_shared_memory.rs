gemm_runtime::gemm_kernel! {
    struct Linear {
        precision: f16,
        tile: 128x256x128,
        stages: 4,
    }
}

fn main() {}
