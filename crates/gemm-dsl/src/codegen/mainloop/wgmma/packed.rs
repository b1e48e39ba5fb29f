//! The K loop over packed weights: each group of wgmmas runs while the fragments of the next are decoded.

use std::ops::Range;

use super::WgmmaMainloop;
use crate::codegen::formats::Fragment;
use crate::codegen::formats::packed::Tile;
use crate::codegen::mainloop::accumulators::Piece;
use crate::codegen::mainloop::packed::TileReader;
use crate::codegen::scheduler::WorkTile;
use crate::format::PackedFormat;
use crate::plan::{MainloopPlan, ScaleRole};
use crate::ptx::{Ptx, Reg};

/// The wgmmas that are committed together.
struct Group {
    depths: Range<u32>,
    slabs: Range<usize>,
}

/// Decodes the groups of a stage in turn.
struct Decoder<'a> {
    plan: &'a MainloopPlan,
    reader: &'a TileReader<'a>,
    stage: Reg<u32>,
    /// Where the tiles that it holds start along K, and that of each slab.
    loaded: Option<(u32, Vec<Tile>)>,
}

impl Decoder<'_> {
    fn tiles(&mut self, ptx: &Ptx, k: u32) -> &mut [Tile] {
        let start = k - k % PackedFormat::DEPTH;
        self.loaded.take_if(|(held, _)| *held != start);
        let load = || (start, self.reader.load(ptx, self.stage, start));
        &mut self.loaded.get_or_insert_with(load).1
    }

    /// For each of a group's slabs, the fragment of each wgmma.
    fn fragments(&mut self, ptx: &Ptx, group: &Group) -> Vec<Vec<Fragment>> {
        let depth = self.plan.arithmetic.mma_depth() as usize;
        let of_slab = |tile: &mut Tile| {
            let depths = group.depths.clone().step_by(depth);
            Vec::from_iter(depths.map(|k| tile.fragment(ptx, k % PackedFormat::DEPTH)))
        };
        let tiles = &mut self.tiles(ptx, group.depths.start)[group.slabs.clone()];
        tiles.iter_mut().map(of_slab).collect()
    }
}

impl<'a> WgmmaMainloop<'a> {
    /// One K block, with wgmmas of so many columns.
    pub(super) fn add_packed(
        &self,
        ptx: &'a Ptx,
        reader: &TileReader,
        work: &WorkTile,
        width: u32,
    ) {
        let (plan, stage) = (self.plan, self.pipeline.stage());
        self.pipeline.wait_until_full(ptx);
        let decoder = Decoder {
            plan,
            reader,
            stage,
            loaded: None,
        };
        match plan.step() {
            None => self.add_packed_in_place(ptx, decoder, work, width),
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
    fn add_packed_in_place(&self, ptx: &Ptx, mut decoder: Decoder, work: &WorkTile, width: u32) {
        let pieces = self.accumulators.pieces().into_iter();
        let pieces = Vec::from_iter(pieces.filter_map(|piece| piece.within(width)));
        let has_begun = work.has_begun(ptx);
        for group in self.groups(0..self.plan.slice_depth(), 0..pieces.len()) {
            let (fragments, is_first) = (decoder.fragments(ptx, &group), group.depths.start == 0);
            let keep = if is_first { has_begun } else { ptx.copy(true) };
            self.issuer.start_from(
                ptx,
                decoder.stage,
                group.depths,
                (&pieces, &fragments),
                keep,
            );
            ptx.wgmma_wait(1);
            if is_first {
                ptx.when(has_begun, || self.release_previous(ptx));
            }
        }
    }

    /// Each slab of each step is accumulated apart, and then promoted.
    fn add_packed_by_steps(&self, ptx: &'a Ptx, mut decoder: Decoder, step: u32) {
        let (pieces, stage) = (self.accumulators.pieces(), decoder.stage);
        let of_step =
            |k| (0..pieces.len()).flat_map(move |slab| self.groups(k..k + step, slab..slab + 1));
        let starts = (0..self.plan.slice_depth()).step_by(step as usize);
        let groups = Vec::from_iter(starts.flat_map(of_step));
        let mut decoded = None;
        for (index, group) in groups.iter().enumerate() {
            let fragments = decoded
                .take()
                .unwrap_or_else(|| decoder.fragments(ptx, group));
            let (Range { start, end }, slab) = (group.depths.clone(), group.slabs.start);
            let partial = Piece {
                registers: &self.partials[0],
                ..pieces[slab]
            };
            let keep = ptx.copy(!start.is_multiple_of(step));
            self.issuer
                .start_from(ptx, stage, start..end, (&[partial], &fragments), keep);
            if !end.is_multiple_of(step) {
                ptx.wgmma_wait(1);
                continue;
            }
            let of_rows = decoder.tiles(ptx, start)[slab].factors(ptx, start % PackedFormat::DEPTH);
            let factors = self
                .factors
                .factors(ptx, ScaleRole::Step, stage, end - step);
            decoded = groups
                .get(index + 1)
                .map(|next| decoder.fragments(ptx, next));
            ptx.wgmma_wait(0);
            factors
                .with_rows(of_rows)
                .promote(&pieces[slab], partial.registers);
        }
    }

    fn groups(
        &self,
        depths: Range<u32>,
        slabs: Range<usize>,
    ) -> impl Iterator<Item = Group> + use<> {
        let (depth, end) = (self.wgmma.group_depth, depths.end);
        depths.step_by(depth as usize).map(move |k| Group {
            depths: k..end.min(k + depth),
            slabs: slabs.clone(),
        })
    }
}
