gemm_runtime::gemm_kernel! {
    struct Linear {
        precision: bf16,
        reduction: atomic(4),
        determinism: repeatable,
    }
}

fn main() {}
