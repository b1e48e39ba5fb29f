//! What the tests and benchmarks share.

#![expect(missing_docs, reason = "only the project's own tests use it")]

#[cfg(feature = "kernels")]
pub mod assembler;
#[cfg(feature = "kernels")]
pub mod builds;
#[cfg(feature = "kernels")]
pub mod declarations;
#[cfg(feature = "kernels")]
pub mod devices;
pub mod gguf;
pub mod integers;
#[cfg(feature = "kernels")]
pub mod sample;
pub mod stored;
pub mod writers;
