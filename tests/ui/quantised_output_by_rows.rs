gemm_runtime::gemm_kernel! {
    struct Linear {
        precision: bf16 -> e4m3,
        scaling: none -> row,
    }
}

fn main() {}
