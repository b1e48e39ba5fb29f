gemm_runtime::gemm_kernel! {
    struct Linear {
        precision: bf16,
        arch: [sm_80, sm_90a],
    }
}

fn main() {}
