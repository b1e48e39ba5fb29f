gemm_runtime::gemm_kernel! {
    struct Linear {
        precision: i8,
        layout: row * packed,
    }
}

fn main() {}
