gemm_runtime::gemm_kernel! {
    struct Linear {
        precision: bf16,
        layout: row,
    }
}

fn main() {}
