//! The router of a mixture of experts. It chooses each token's experts, and sorts the choices by
//! expert. As for a multiplication, one [`Plan`] feeds both the emitter and the launcher.

mod kernels;
mod launch;
mod params;
mod plan;

pub use launch::Problem;
pub use plan::{GroupLimit, GroupScore, Plan, Scoring};
