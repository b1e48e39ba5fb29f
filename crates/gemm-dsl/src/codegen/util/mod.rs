//! What every part uses.

pub mod address;
mod const_or_param;
pub mod divide;
pub mod scale_grid;
pub mod thread;
pub mod words;
