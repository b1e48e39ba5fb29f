//! The K loop over packed weights: each group of wgmmas runs while the fragments of the next are decoded.

use std::ops::Range;

use super::WgmmaMainloop;
use crate::codegen::formats::Fragment;
use crate::codegen::formats::packed::{OfRows, Tile};
use crate::codegen::mainloop::accumulators::Piece;
use crate::codegen::mainloop::packed::TileReader;
use crate::codegen::scheduler::WorkTile;
use crate::format::PackedFormat;
use crate::plan::{MainloopPlan, ScaleRole};
use crate::ptx::{Ptx, Reg};

/// The wgmmas that are committed together.
struct Group {
    slab: usize,
    depths: Range<u32>,
}

/// Decodes the groups of a stage in turn.
struct Decoder<'a> {
    plan: &'a MainloopPlan,
    reader: &'a TileReader<'a>,
    stage: Reg<u32>,
    /// The tile that the last group lay in.
    tile: Option<Tile>,
}

impl Decoder<'_> {
    /// The fragment of each of a group's wgmmas, and what is to multiply their result.
    fn decode(&mut self, ptx: &Ptx, group: &Group) -> (Vec<Fragment>, Option<OfRows<f32>>) {
        let Range { start, end } = group.depths;
        let first = start % PackedFormat::DEPTH;
        self.tile.take_if(|_| first == 0);
        let load = || self.reader.load(ptx, self.stage, group.slab, start);
        let tile = self.tile.get_or_insert_with(load);
        let depths =
            (first..first + end - start).step_by(self.plan.arithmetic.mma_depth() as usize);
        let fragments = depths.map(|k| tile.fragment(ptx, k)).collect();
        let is_promoted = self
            .plan
            .step()
            .is_some_and(|step| end.is_multiple_of(step));
        (
            fragments,
            is_promoted.then(|| tile.factors(ptx, first)).flatten(),
        )
    }
}

impl<'a> WgmmaMainloop<'a> {
    /// One K block.
    pub(super) fn add_packed(&self, ptx: &'a Ptx, reader: &TileReader, work: &WorkTile) {
        let (plan, stage) = (self.plan, self.pipeline.stage());
        self.pipeline.wait_until_full(ptx);
        let decoder = Decoder {
            plan,
            reader,
            stage,
            tile: None,
        };
        match plan.step() {
            None => self.add_packed_in_place(ptx, decoder, work),
            Some(step) => self.add_packed_by_steps(ptx, decoder, step),
        }
        self.pipeline.await_loads(ptx);
        self.pipeline.advance(ptx);
        match plan.step() {
            None => {}
            Some(_) if self.has_final_scales() => {
                ptx.when(work.has_next(ptx), || self.release_previous(ptx))
            }
            Some(_) => self.release_previous(ptx),
        }
    }

    /// The last group is still running at the end, so the stage is released during the next.
    fn add_packed_in_place(&self, ptx: &Ptx, mut decoder: Decoder, work: &WorkTile) {
        let pieces = self.accumulators.pieces();
        let has_begun = work.has_begun(ptx);
        for (index, group) in self.groups().into_iter().enumerate() {
            let (fragments, _) = decoder.decode(ptx, &group);
            let keep = if group.depths.start == 0 {
                has_begun
            } else {
                ptx.copy(true)
            };
            let rows = (&pieces[group.slab..=group.slab], &fragments[..]);
            self.issuer
                .start_from(ptx, decoder.stage, group.depths, rows, keep);
            ptx.wgmma_wait(1);
            if index == 0 {
                ptx.when(has_begun, || self.release_previous(ptx));
            }
        }
    }

    /// Each slab of each step is accumulated apart, and then promoted.
    fn add_packed_by_steps(&self, ptx: &'a Ptx, mut decoder: Decoder, step: u32) {
        let (pieces, groups, stage) = (self.accumulators.pieces(), self.groups(), decoder.stage);
        let mut decoded = None;
        for (index, group) in groups.iter().enumerate() {
            let (fragments, of_rows) = decoded.take().unwrap_or_else(|| decoder.decode(ptx, group));
            let (Range { start, end }, piece) = (group.depths.clone(), &pieces[group.slab]);
            let partial = Piece {
                registers: &self.partials[0],
                ..*piece
            };
            let keep = ptx.copy(!start.is_multiple_of(step));
            if let Some(turns) = self.turns.filter(|_| start.is_multiple_of(step)) {
                turns.take(ptx);
            }
            self.issuer
                .start_from(ptx, stage, start..end, (&[partial], &fragments), keep);
            if !end.is_multiple_of(step) {
                ptx.wgmma_wait(1);
                continue;
            }
            if let Some(turns) = self.turns {
                turns.pass(ptx);
            }
            let factors = self
                .factors
                .factors(ptx, ScaleRole::Step, stage, end - step);
            decoded = groups.get(index + 1).map(|next| decoder.decode(ptx, next));
            ptx.wgmma_wait(0);
            factors.with_rows(of_rows).promote(piece, partial.registers);
        }
    }

    /// Those of a warpgroup's slice of a K block: one packed tile after another.
    fn groups(&self) -> Vec<Group> {
        let (plan, depth) = (self.plan, self.wgmma.group_depth);
        let mut groups = Vec::new();
        for first in (0..plan.slice_depth()).step_by(PackedFormat::DEPTH as usize) {
            for slab in 0..plan.warps.slabs as usize {
                let starts = (first..first + PackedFormat::DEPTH).step_by(depth as usize);
                groups.extend(starts.map(|k| Group {
                    slab,
                    depths: k..k + depth,
                }));
            }
        }
        groups
    }
}
