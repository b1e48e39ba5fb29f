//! The compiler behind gemm_kernel!: from a declaration to a plan, PTX and launches.
