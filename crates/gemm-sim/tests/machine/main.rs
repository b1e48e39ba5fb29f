//! Small hand-written kernels: what each instruction computes, and what each fault reports.

mod approximate;
mod arithmetic;
mod async_copies;
mod bulk_copies;
mod cases;
mod clusters;
mod doubles;
mod formats;
mod fp8_sums;
mod harness;
mod launches;
mod memory;
mod mma;
mod narrow;
mod parsing;
mod pipeline;
mod scopes;
mod singles;
mod stalls;
mod targets;
mod tensor_copies;
mod warps;
mod wgmma;
