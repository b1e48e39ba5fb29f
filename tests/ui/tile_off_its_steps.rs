gemm_runtime::gemm_kernel! {
    struct Linear {
        precision: bf16,
        tile: 100 x 250 x 64,
    }
}

fn main() {}
