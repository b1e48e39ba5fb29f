//! TMA loads of one operand's tile, shared among the CTAs that need it.

use super::ring::{Ring, Vacancy};
use crate::plan::{OperandTile, Param};
use crate::ptx::{Cmp, Ptx, Reg, Shared, TensorBox, TensorMap};

/// The CTAs of a cluster that need the same tile.
pub struct Sharers {
    /// This CTA's index among them.
    pub index: Reg<u32>,
    /// The rank of the first, and the step from one to the next.
    pub first_rank: Reg<u32>,
    pub rank_step: u32,
}

/// The part of an operand that a tile takes.
#[derive(Clone, Copy)]
pub struct Strip {
    /// Where it starts along M or N.
    pub row: Reg<u32>,
    pub batch: Option<Reg<u32>>,
}

pub struct Loader {
    tile: OperandTile,
    map: TensorMap,
    stage_bytes: u32,
    /// Where this CTA's part starts in the first stage.
    destination: Reg<u32>,
    /// Where it starts in the tile, along the contiguous dimension and then the other.
    corner: [Reg<u32>; 2],
    multicast: Option<Reg<u16>>,
    takes_part: Option<Reg<bool>>,
}

impl Loader {
    pub fn new(ptx: &Ptx, ring: &Ring, tile: OperandTile, map: Param, sharers: &Sharers) -> Self {
        let [box_width, box_lines] = tile.box_size();
        let panel = ptx.mul(ptx.div_by(sharers.index, tile.line_parts), tile.boxes());
        let line = ptx.mul(ptx.rem_by(sharers.index, tile.line_parts), box_lines);
        let in_panel = ptx.mad(line, tile.swizzle_bytes, ring.thread.shared);
        let multicast = (tile.sharers > 1).then(|| {
            let ranks: u32 = (0..tile.sharers)
                .map(|index| 1 << (index * sharers.rank_step))
                .sum();
            ptx.resize(ptx.shl(ptx.copy(ranks), sharers.first_rank))
        });
        let is_partial = tile.loaders() < tile.sharers;
        Self {
            tile,
            map: ptx.tensor_map(map.name()),
            stage_bytes: ring.map.stage_bytes,
            destination: ptx.mad(panel, tile.panel_bytes(), in_panel),
            corner: [ptx.mul(panel, box_width), line],
            multicast,
            takes_part: is_partial.then(|| ptx.test(sharers.index, Cmp::Lt, tile.loaders())),
        }
    }

    /// Loads this CTA's part of one K block of a strip.
    pub fn load(
        &self,
        ptx: &Ptx,
        vacancy: &Vacancy,
        strip: Strip,
        block: Reg<u32>,
        policy: Option<Reg<u64>>,
    ) {
        let destination = ptx.mad(vacancy.stage, self.stage_bytes, self.destination);
        self.for_each_box(ptx, strip, block, |panel, from| {
            let to = Shared(
                destination,
                self.tile.offset + panel * self.tile.panel_bytes(),
            );
            ptx.tensor_load(to, from, vacancy.barrier, self.multicast, policy);
        });
    }

    /// Starts to bring the same part into L2.
    pub fn prefetch(&self, ptx: &Ptx, strip: Strip, block: Reg<u32>) {
        self.for_each_box(ptx, strip, block, |_, from| ptx.tensor_prefetch(from));
    }

    fn for_each_box(
        &self,
        ptx: &Ptx,
        Strip { row, batch }: Strip,
        block: Reg<u32>,
        body: impl Fn(u32, TensorBox),
    ) {
        let (tile, k) = (&self.tile, ptx.mul(block, self.tile.depth()));
        let (along, across) = if tile.is_mn_major { (row, k) } else { (k, row) };
        let (along, across) = (
            ptx.add(along, self.corner[0]),
            ptx.add(across, self.corner[1]),
        );
        let boxes = || {
            for panel in 0..tile.boxes() {
                let corner = [ptx.offset(along, panel * tile.box_size()[0]), across];
                body(
                    panel,
                    TensorBox {
                        map: self.map,
                        corner,
                        batch,
                    },
                );
            }
        };
        match self.takes_part {
            Some(takes_part) => ptx.when(takes_part, boxes),
            None => boxes(),
        }
    }
}
