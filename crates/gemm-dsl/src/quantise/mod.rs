//! The quantisers, which turn a wide matrix into narrow elements and their scales. As for a
//! multiplication, one [`Plan`] feeds both the emitter and the launcher.

mod kernels;
mod launch;
mod params;
mod plan;

pub use crate::format::{LEAST_SCALE, NAN};
pub use launch::{Problem, TooLarge};
pub use plan::{LEAST_NVFP4_SCALE, NEAR_OVERFLOW, Plan, Rule};
