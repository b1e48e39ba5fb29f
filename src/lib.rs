//! The examples, benchmarks and end-to-end tests of `gemm_kernel!`.
