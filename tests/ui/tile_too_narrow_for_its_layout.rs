gemm_runtime::gemm_kernel! {
    struct Linear {
        precision: bf16,
        tile: 128x72x64,
        layout: row * row,
    }
}

fn main() {}
