//! Scales: where they lie in global memory, how they get to a stage, and how they multiply
//! accumulators.

mod factors;
mod load;

pub use factors::{Factors, Loaded, ScaleFactors};
pub use load::{Fetched, ScaleIterator, ScaleLoader};
