gemm_runtime::gemm_kernel! {
    struct Linear {
        precision: i8 -> i32,
        scaling: rowwise,
    }
}

fn main() {}
