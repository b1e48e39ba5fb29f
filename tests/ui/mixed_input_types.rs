gemm_runtime::gemm_kernel! {
    struct Linear {
        precision: f16 * bf16 -> f32,
    }
}

fn main() {}
