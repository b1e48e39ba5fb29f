//! Checks gemm_kernel! kernels element by element against an f64 reference.
