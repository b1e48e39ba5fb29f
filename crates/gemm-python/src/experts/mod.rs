//! Mixtures of experts. The `launch` of each class takes the same arguments, which `given` describes.

mod checkpoint;
mod combine;
mod given;
mod layer;
mod router;
mod settings;

pub use checkpoint::ExpertLayers;
pub use combine::Combine;
pub use layer::Experts;
pub use router::Router;
