gemm_runtime::gemm_kernel! {
    struct Linear {
        precision: float8_e4m3fn,
    }
}

fn main() {}
