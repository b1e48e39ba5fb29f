gemm_runtime::gemm_kernel! {
    struct Linear {
        precision: bf16,
        reduction: stream_k,
        determinism: batch_invariant,
    }
}

fn main() {}
