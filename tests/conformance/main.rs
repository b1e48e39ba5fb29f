//! One suite for every device. `GEMM_DEVICE` is `auto` (the default), `cuda`, `cuda:N` or `sim`.
//!
//! Tests of what only a GPU has are ignored unless `--include-ignored` is given. `--skip heavy`
//! leaves out those that would take too long under compute-sanitizer.

mod arguments;
mod batches;
mod choices;
mod declarations;
mod determinism;
#[path = "../support/devices.rs"]
mod devices;
mod epilogues;
mod gpu;
mod harness;
mod numerics;
mod reductions;
mod routes;
#[path = "../support/sample.rs"]
mod sample;
mod scaled;
mod shapes;
#[path = "../support/mod.rs"]
mod support;
mod views;
mod workspace;
