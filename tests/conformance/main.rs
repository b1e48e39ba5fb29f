//! One suite for every device and every build. `GEMM_DEVICE` is `auto` (the default), `cuda`, `cuda:N`
//! or `sim`, and `GEMM_ARCH` may be `sm_80` or `sm_89`. Tests with `hopper` in their names load the
//! sm_90a build whatever it says.
//!
//! Tests of what only a GPU has are ignored unless `--include-ignored` is given. `--skip heavy`
//! leaves out those that would take too long under compute-sanitizer.

mod arguments;
mod batches;
mod choices;
mod declarations;
mod determinism;
mod epilogues;
mod flexible;
mod gpu;
mod harness;
mod integers;
mod long;
mod matmul;
mod numerics;
mod outputs;
mod packed;
mod portable;
mod reductions;
mod routes;
mod scaled;
mod shapes;
mod small;
mod views;
mod workspace;
