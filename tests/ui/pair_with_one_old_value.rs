gemm_runtime::gemm_kernel! {
    struct Linear {
        precision: bf16,
        epilogue: |[x, y], out| [x + out, y + out],
    }
}

fn main() {}
