//! The `gemm` command.

fn main() {}
