//! Which configs a declaration embeds, which one a launch takes, and which fix an error suggests.

mod builds;
mod coefficients;
pub mod cost;
mod epilogue_cost;
mod estimate;
mod family;
mod fix;
mod grouped_tables;
mod outline;
mod packed_coefficients;
mod packed_cost;
pub(crate) mod pieces;
mod refusal;
mod select;
mod shortlist;
mod small;
mod small_coefficients;
mod small_cost;
mod tables;

pub use builds::Builds;
pub use outline::Outline;
