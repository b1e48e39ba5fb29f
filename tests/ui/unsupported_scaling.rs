gemm_runtime::gemm_kernel! {
    struct Linear {
        precision: bf16,
        scaling: RowWise,
    }
}

fn main() {}
