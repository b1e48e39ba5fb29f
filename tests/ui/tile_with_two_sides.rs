gemm_runtime::gemm_kernel! {
    struct Linear {
        precision: bf16,
        tile: 128x256,
    }
}

fn main() {}
