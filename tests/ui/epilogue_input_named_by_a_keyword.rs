gemm_runtime::gemm_kernel! {
    struct Linear {
        precision: bf16,
        epilogue: |acc, type: scalar| acc * r#type,
    }
}

fn main() {}
