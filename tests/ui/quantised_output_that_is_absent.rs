gemm_runtime::gemm_kernel! {
    struct Linear {
        precision: bf16 -> e4m3,
        scaling: none -> block_1x128,
        epilogue: |acc, top: &mut row_max| { *top = acc; },
    }
}

fn main() {}
