//! What is chosen for a kernel, before any of its numbers are worked out.

use super::{Arithmetic, CtaTile, Flex, GroupFit, MainloopPlan, MmaKind, Schedule};
use crate::spec::{Side, Spec, Tile};
use crate::target::{Feature, MMA_ROWS};

/// Against packed weights, a tile with more rows gains from TMA stores.
const PACKED_SKINNY_ROWS: u32 = 16;

/// The choices from which the rest of a kernel's numbers follow.
#[derive(Clone, Copy, Debug)]
pub struct Config {
    pub tile: Tile,
    /// The cluster's M and N.
    pub sharing: (u32, u32),
    pub schedule: Schedule,
    pub stages: Option<u32>,
    pub flex: Option<Flex>,
    pub teamwork: Teamwork,
}

/// How the consumers of a CTA divide its work.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Teamwork {
    /// Each takes a part of every tile.
    Cooperative,
    /// Two warpgroups take whole tiles in turn, so that one's epilogue runs beside the other's wgmmas. The
    /// kernel is persistent and not flexible, and its wgmmas accumulate in place.
    PingPong,
}

impl Config {
    pub fn cta_tile(self, spec: &Spec) -> CtaTile {
        let (Tile { m, n, k }, (cluster_m, cluster_n)) = (self.tile, self.sharing);
        // Columns can be left out only where they are whole lines, and a launch may set their boxes.
        let has_free_boxes = self.schedule.takes_one_tile() && cluster_m * cluster_n == 1;
        let narrows = (Self::is_skinny(spec, self.tile)
            || self.flex.is_some_and(|flex| flex.side == Side::A))
            && has_free_boxes
            && !Arithmetic::of(spec).is_mn_major(Side::B)
            && spec.tile.is_none();
        CtaTile {
            m,
            n,
            k,
            cluster_m,
            cluster_n,
            flex: self.flex,
            narrows,
            group_fit: GroupFit::None,
        }
    }

    /// A wgmma has 64 rows but as few as 8 columns, so a lower tile is computed transposed. So is
    /// one of 64 rows, if that lets `b` be decoded in registers.
    pub fn is_skinny(spec: &Spec, tile: Tile) -> bool {
        if spec.layout.is_packed {
            return spec.target().has(Feature::Wgmma) && tile.m <= PACKED_SKINNY_ROWS;
        }
        let could_swap =
            tile.n.is_multiple_of(MMA_ROWS) && tile.k.is_multiple_of(MainloopPlan::DECODED_DEPTH);
        let arithmetic = Arithmetic::of(spec);
        arithmetic.mma == MmaKind::Wgmma
            && (tile.m < MMA_ROWS || (tile.m == MMA_ROWS && could_swap && arithmetic.can_decode()))
    }

    /// Whether `b` gives the wgmmas their rows, which come in 64s, and `a` their columns.
    pub fn is_swapped(self, spec: &Spec) -> bool {
        let (arithmetic, tile) = (Arithmetic::of(spec), self.tile);
        match self.flex {
            _ if spec.layout.is_packed => true,
            Some(flex) => flex.side == Side::A,
            None => {
                Self::is_skinny(spec, tile)
                    || (arithmetic.mma == MmaKind::Wgmma && !tile.m.is_multiple_of(MMA_ROWS))
                    || (arithmetic.prefers_swapping() && tile.n.is_multiple_of(MMA_ROWS))
            }
        }
    }

    /// Whether a narrow `b` had better be decoded in registers than expanded.
    pub fn has_few_rows(spec: &Spec, tile: Tile) -> bool {
        match spec.target().has(Feature::Wgmma) {
            true => Self::is_skinny(spec, tile),
            false => tile.m <= MMA_ROWS && tile.k.is_multiple_of(MainloopPlan::DECODED_DEPTH),
        }
    }
}
