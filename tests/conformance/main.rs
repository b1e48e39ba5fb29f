//! One suite for every device. `GEMM_DEVICE` is `auto` (the default), `cuda`, `cuda:N` or `sim`.
//!
//! Tests of what only a GPU has are ignored unless `--include-ignored` is given.

mod arguments;
mod choices;
mod declarations;
mod gpu;
mod harness;
mod numerics;
mod shapes;
#[path = "../support/mod.rs"]
mod support;
mod views;
