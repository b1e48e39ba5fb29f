//! Declare a GEMM in Rust, and get checked PTX and a typed launcher.
