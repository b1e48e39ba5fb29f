//! From global memory to a tile's accumulators.
//!
//! How a stage is filled and how it is multiplied are separate parts. Stages have TMA's swizzled
//! layout, whoever fills them. Only `packed` weights lie as they do in memory.
//!
//! | Mainloop | Filled by | Multiplied by |
//! |---|---|---|
//! | [`WgmmaMainloop`] | `tma` | `wgmma` |
//! | [`TmaWarpMainloop`] | `tma` | `warp` |
//! | [`CpAsyncMainloop`] | `cp_async` | `warp` |

mod accumulators;
mod cp_async;
mod fragments;
mod gather;
mod packed;
mod scales;
mod swizzle;
mod tma;
mod warp;
mod wgmma;

pub use accumulators::{Accumulators, Position};
pub use cp_async::CpAsyncMainloop;
pub use packed::{code_vectors, field_word};
pub use tma::{TmaWarpMainloop, specialise_warps};
pub use warp::{Fma, MmaF64, MmaSync, PackedMmaSync, WarpMath};
pub use wgmma::{Turns, Warpgroup, WgmmaMainloop};
