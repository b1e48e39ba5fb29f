gemm_runtime::gemm_kernel! {
    struct Linear {
        precision: bf16,
        reduction: two_phase(0),
    }
}

fn main() {}
