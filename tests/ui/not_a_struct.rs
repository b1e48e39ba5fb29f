gemm_runtime::gemm_kernel! {
    precision: bf16,
}

fn main() {}
