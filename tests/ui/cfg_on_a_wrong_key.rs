gemm_runtime::gemm_kernel! {
    struct Linear {
        precision: bf16,
        #[cfg(test)]
        tile: 1x1x1,
        #[cfg(not(test))]
        stages: 100,
    }
}

fn main() {
    let _ = Linear::summary();
}
