//! The procedural macro behind gemm_kernel!.
