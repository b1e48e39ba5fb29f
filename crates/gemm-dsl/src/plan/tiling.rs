//! How a shape is cut into work for clusters.

use super::WidePlan;
use crate::Shape;

/// The rows of the output that one band of the raster spans. A wave of 128x256 tiles then covers
/// a square, which needs the least of `a` and `b` from memory.
const BAND_ROWS: u32 = 2048;

/// Counts of *cluster tiles*: the tiles of one cluster's CTAs, side by side.
#[derive(Clone, Copy, Debug)]
pub struct Tiling {
    pub tiles_m: u32,
    pub tiles_n: u32,
    /// The raster runs down this many cluster tiles before it moves across.
    pub band: u32,
    /// The steps along K.
    pub blocks: u32,
}

impl Tiling {
    pub fn new(plan: &WidePlan, shape: Shape) -> Self {
        let rows = plan.tile.m * plan.cluster_m;
        let tiles_m = shape.m.div_ceil(rows);
        Self {
            tiles_m,
            tiles_n: shape.n.div_ceil(plan.tile.n * plan.cluster_n),
            band: (BAND_ROWS / rows).min(tiles_m).max(1),
            blocks: shape.k.div_ceil(plan.tile.k),
        }
    }

    pub fn tiles(&self) -> u64 {
        u64::from(self.tiles_m) * u64::from(self.tiles_n)
    }
}
