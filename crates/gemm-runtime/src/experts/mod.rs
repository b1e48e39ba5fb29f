//! Mixtures of experts. A [`Router`] chooses each token's experts and sorts the choices into the
//! groups of a `batch: grouped` product.

mod router;
mod router_args;
mod routing;

pub use router::Router;
pub use router_args::RouterArgs;
pub use routing::{GroupScore, Routing, Scoring};
