gemm_runtime::gemm_kernel! {
    struct Linear {
        precision: bf16,
        epilogue: |acc, bias @ [bg, bu]: per_col<bf16>| acc + bg + bu,
    }
}

fn main() {}
