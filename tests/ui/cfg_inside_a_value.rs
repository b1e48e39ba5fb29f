gemm_runtime::gemm_kernel! {
    struct Linear {
        precision: bf16,
        arch: [sm_80, #[cfg(test)] sm_90a],
        epilogue: |acc, #[cfg(test)] bias: per_col<bf16>| acc + bias,
    }
}

fn main() {}
