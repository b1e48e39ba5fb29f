//! The numbers of the small kernels that run before and after a multiplication.

use super::Param;
use crate::hardware::{TMA_ALIGNMENT, WARP_THREADS};
use crate::{DType, Resources};

pub const HELPER_THREADS: u32 = 256;

pub(super) const RESOURCES: Resources = Resources {
    threads: HELPER_THREADS,
    cluster_size: 1,
    shared_bytes: 0,
};

/// A *unit* is four adjacent sums. Several lanes share one when it has many pieces.
#[derive(Clone, Copy, Debug)]
pub struct ReducePlan {
    pub(crate) out: DType,
}

impl ReducePlan {
    pub(crate) const UNIT: u32 = 4;
    /// A slot is rows of square blocks, each of which is row-major. A warp holds a block in two
    /// registers, and so writes whole cache lines.
    pub(crate) const BLOCK_SIDE: u32 = 8;
    /// The loads that a thread has in flight.
    pub(crate) const LOADS: u32 = 8;
    pub(crate) const UNITS_A_THREAD: u32 = 2;
    pub(crate) const PIECES_AT_ONCE: u32 = Self::LOADS / Self::UNITS_A_THREAD;

    pub(super) const PARAMS: &[Param] = &[
        Param::Out,
        Param::OutPitch,
        Param::Partials,
        Param::M,
        Param::N,
        Param::VectorColumns,
        Param::TilesM,
        Param::TilesN,
        Param::RunsAlongRows,
        Param::Band,
        Param::WholeTiles,
        Param::TileRows,
        Param::TileColumns,
        Param::SlotRows,
        Param::TileLength,
        Param::SpanLength,
        Param::SlotSkew,
        Param::Sharers,
        Param::CtasPerTile,
    ];

    /// The lanes that share a unit. Two units side by side fill a sector, so at most half a warp.
    /// This fixes the order of the sum, and so it may depend on nothing but the count.
    pub(crate) fn sharers(pieces: u32) -> u32 {
        pieces
            .div_ceil(Self::PIECES_AT_ONCE)
            .next_power_of_two()
            .min(WARP_THREADS / 2)
    }
}

/// Each warp copies one *segment* of a line of 16-bit elements.
#[derive(Clone, Copy, Debug)]
pub struct RepackPlan;

impl RepackPlan {
    /// The pairs of elements that each lane copies.
    pub(crate) const PAIRS: u32 = 8;
    pub(crate) const SEGMENT: u32 = 2 * Self::PAIRS * WARP_THREADS;

    pub(super) const PARAMS: &[Param] = &[
        Param::Source,
        Param::SourcePitch,
        Param::Target,
        Param::TargetPitch,
        Param::Lines,
        Param::SourceLength,
        Param::TargetLength,
        Param::Segments,
    ];

    /// The pitch of a copy. Long lines start on cache lines, which TMA reads faster.
    pub(crate) fn pitch_bytes(line_bytes: u64) -> u64 {
        line_bytes.next_multiple_of(if line_bytes > 512 {
            128
        } else {
            TMA_ALIGNMENT.into()
        })
    }
}
