//! How an operand is stored: the type of its elements, and its scales.

mod dtype;
mod gguf;
mod minifloat;
mod operand;
mod packed;
mod pieces;
mod scale;

pub use dtype::DType;
pub use gguf::Block;
pub use minifloat::Minifloat;
pub use operand::{Elements, OperandFormat, ScaleLayout};
pub(crate) use packed::Field;
pub use packed::PackedFormat;
pub use pieces::Pieces;
pub use scale::{LEAST_SCALE, NAN, Scale};
pub(crate) use scale::{SCALE_TYPES, ScaleType};
