gemm_runtime::gemm_kernel! {
    struct Linear {
        precision: e4m3 * q4_k,
    }
}

fn main() {}
