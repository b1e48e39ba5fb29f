//! Small hand-written kernels: what each instruction computes, and what each fault reports.

mod approximate;
mod arithmetic;
mod async_copies;
mod clusters;
mod formats;
mod fp8_sums;
mod harness;
mod launches;
mod memory;
mod narrow;
mod parsing;
mod scopes;
mod stalls;
mod tensor_copies;
mod warps;
mod wgmma;
