gemm_runtime::gemm_kernel! {
    struct Linear {
        precision: bf16 * i4,
        layout: row * row,
    }
}

fn main() {}
