//! Mixtures of experts. [`Experts`] is a whole layer, from the router's logits to its output.
//!
//! Its parts also work alone. A [`Router`] chooses each token's experts, and sorts the choices into the
//! groups of a `batch: grouped` product. A [`Combine`] then adds up each token's results.

mod checks;
mod combine;
mod epilogue_args;
mod layer;
mod layer_args;
mod products;
pub(crate) mod projection;
mod router;
mod router_args;
mod routing;
mod spec;
mod steps;
mod workspace;

pub use combine::{Combine, CombineArgs};
pub use epilogue_args::EpilogueArgs;
pub use layer::Experts;
pub use layer_args::{Choices, ExpertsArgs};
pub use projection::{Projection, ProjectionView};
pub use router::Router;
pub use router_args::RouterArgs;
pub use routing::{GroupScore, Routing, Scoring};
pub use spec::{Activation, ExpertsSpec, TokenScale};
