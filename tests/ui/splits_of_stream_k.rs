gemm_runtime::gemm_kernel! {
    struct Linear {
        precision: bf16,
        reduction: stream_k(4),
    }
}

fn main() {}
