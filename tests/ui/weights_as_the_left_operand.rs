gemm_runtime::gemm_kernel! {
    struct Linear {
        precision: u4 * bf16,
    }
}

fn main() {}
