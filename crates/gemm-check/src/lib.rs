//! Checks a GEMM kernel's output, element by element, against an f64 reference.
//!
//! [`check`] runs a kernel on seeded inputs that lie in NaN padding, over a poisoned output and a
//! workspace full of NaN. It finds wrong elements, unwritten elements, and writes outside the output
//! or the workspace. [`compare()`] judges matrices that you already have. Their sums share no
//! arithmetic with the compiler. An epilogue is evaluated on the host from its parsed expression: bit
//! for bit if the sums are exact and every operation is exactly rounded, and else with an error
//! bound that starts from the sum's. Its further outputs, its reductions and the scales of a quantised
//! `out` are judged alike, from those values and their bounds. [`Inputs`] gives the seeded arguments by themselves, and a
//! [`Sample`] judges some elements of an output that is too large to check in full. Packed weights
//! are generated as they are stored, and the reference decodes them from that form.
//!
//! This crate serves the `gemm` command and the tests, and its API changes with them.
//!
//! ```
//! use gemm_check::{Case, Data, Shape, check};
//! use gemm_runtime::{Device, Kernel, Spec};
//!
//! let device = Device::simulator();
//! let kernel = Kernel::load(&device, &"precision: bf16".parse::<Spec>()?)?;
//! let case = Case::new(Shape { m: 5, n: 24, k: 70 });
//! assert!(check(&device, &kernel, &case)?.worst_error <= 1.0);
//! assert_eq!(check(&device, &kernel, &case.data(Data::Integers))?.worst_error, 0.0);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod cuda;
mod error;
mod inputs;
mod memory;
mod reference;
mod trial;

pub use cuda::ForeignKernel;
pub use error::{CheckError, Mismatch, StrayWrite};
pub use gemm_dsl::{Accumulate, Batch, DType, Major, Scale, ScaleLayout, Shape, Side, Size};
pub use inputs::batches::{Argument, Batches, Stacking, uneven_ends};
pub use inputs::case::{ActOrder, Case, Data, Placement, ScalePlacement, Vectors, untuned};
pub use inputs::epilogue::{EpilogueInput, EpilogueInputs};
pub use inputs::gather::Gather;
pub use inputs::outputs::{Output, Outputs};
pub use inputs::random::Distribution;
pub use inputs::upload::{DeviceInput, DeviceInputs, Place};
pub use inputs::{Input, InputScales, Inputs};
pub use memory::frame::Frame;
pub use memory::grid::{Grid, Order};
pub use memory::matrix::Matrix;
pub use memory::scalar::Scalar;
pub use memory::{DeviceMemory, HostMemory};
pub use reference::compare::compare;
pub use reference::position::{Position, Product};
pub use reference::sample::{Expected, Sample};
pub use reference::tally::Outcome;
pub use reference::tolerance::Tolerance;
pub use reference::{Cpu, Factor, Multiplier, Reference, ReferenceError};
pub use trial::{Trial, check};

/// The fewest lines of `len` elements that are worth handing to another thread.
fn lines_per_task(len: usize) -> usize {
    4096_usize.div_ceil(len.max(1))
}
