gemm_runtime::gemm_kernel! {
    struct Linear {
        precision: f16 * u4,
        scaling: none * group_128<f16>,
        epilogue: |acc, zero_b: per_col<f16>| acc + zero_b,
    }
}

fn main() {}
