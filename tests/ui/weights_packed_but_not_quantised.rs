gemm_runtime::gemm_kernel! {
    struct Linear {
        precision: bf16,
        layout: row * packed,
    }
}

fn main() {}
