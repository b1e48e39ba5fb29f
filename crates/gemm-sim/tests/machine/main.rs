//! Small hand-written kernels: what each instruction computes, and what each fault reports.

mod arithmetic;
mod clusters;
mod harness;
mod launches;
mod memory;
mod parsing;
mod stalls;
mod tensor_copies;
mod warps;
mod wgmma;
