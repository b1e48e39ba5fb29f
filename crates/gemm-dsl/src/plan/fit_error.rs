//! Why a tile whose sides are legal does not fit in an SM.

use super::Arithmetic;
use crate::spec::{Spec, Tile};
use crate::target::{Feature, PIECE_SIDE};
use crate::text::thousands;

/// What a tile has too little of.
#[derive(Clone, Copy, Debug)]
pub enum FitError {
    Registers {
        tile: Tile,
        needed: u32,
        limit: u32,
        /// The warps that its sides allow, if other sides would allow more.
        few_warps: Option<u32>,
    },
    Shared {
        tile: Tile,
        stages: u32,
        stage_bytes: u32,
        total_bytes: u32,
    },
    /// Registers for an epilogue that has no other place to run.
    Epilogue(Tile),
}

impl FitError {
    pub fn message(self, spec: &Spec) -> String {
        match self {
            Self::Epilogue(tile) => format!("a {tile} tile leaves no registers for the epilogue"),
            Self::Registers {
                tile,
                needed,
                limit,
                few_warps,
            } => {
                let why = few_warps.map_or(String::new(), |warps| {
                    let pieces = format!("pieces of {PIECE_SIDE} by {PIECE_SIDE}");
                    format!(": its M and N share out among only {warps} of 8 warps, in {pieces}")
                });
                format!(
                    "a {tile} tile needs {} registers a thread for its accumulators, and there is room for {limit}{why}",
                    thousands(needed)
                )
            }
            Self::Shared {
                tile,
                stages,
                stage_bytes,
                total_bytes,
            } => {
                let input = Arithmetic::of(spec).inputs[0];
                let arch = spec.target();
                let decoded = if input.stored() == spec.precision.a {
                    ""
                } else {
                    ", which is what the inputs are decoded to,"
                };
                let (bytes, with) = match stage_bytes > arch.shared_bytes() {
                    true => (stage_bytes, ""),
                    false if !arch.has(Feature::Tma) => {
                        (total_bytes, ", counting scales and tables")
                    }
                    false => (total_bytes, ", counting barriers and the output's staging"),
                };
                format!(
                    "{stages} stages of a {tile} {input} tile{decoded} need {} bytes of shared memory{with}, and {arch} has {}",
                    thousands(bytes),
                    thousands(arch.shared_bytes()),
                )
            }
        }
    }
}
