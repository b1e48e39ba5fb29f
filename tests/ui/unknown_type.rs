gemm_runtime::gemm_kernel! {
    struct Linear {
        precision: bflaot16,
    }
}

fn main() {}
