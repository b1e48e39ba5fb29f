//! The K loop over packed weights: each group of wgmmas runs while the next is loaded and, against 16 bits, decoded.

use std::iter::zip;
use std::ops::Range;

use super::{KLoop, WgmmaMainloop};
use crate::codegen::formats::Fragment;
use crate::codegen::formats::packed::{OfRows, Tile};
use crate::codegen::mainloop::accumulators::Piece;
use crate::codegen::mainloop::packed::TileReader;
use crate::codegen::mainloop::scales::Factors;
use crate::codegen::scheduler::WorkTile;
use crate::format::PackedFormat;
use crate::plan::{MainloopPlan, ScaleRole};
use crate::ptx::{Branch, Ptx, Reg};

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
    /// The fragment of each of a group's wgmmas, and what is to multiply their result. `meanwhile` runs
    /// once its codes have been requested.
    fn decode(
        &mut self,
        ptx: &Ptx,
        group: &Group,
        meanwhile: impl FnOnce(),
    ) -> (Vec<Fragment>, Option<OfRows<f32>>) {
        let Range { start, end } = group.depths;
        let first = start % PackedFormat::DEPTH;
        self.tile.take_if(|_| first == 0);
        let load = || self.reader.load(ptx, self.stage, group.slab, start);
        let tile = self.tile.get_or_insert_with(load);
        meanwhile();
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
    /// One K block. Its last group is still running at the end, so its stage is released during the next.
    pub(super) fn add_packed(
        &self,
        ptx: &'a Ptx,
        reader: &TileReader,
        k_loop: &KLoop,
        pieces: &[Piece],
    ) {
        let (plan, stage) = (self.plan, self.pipeline.stage());
        self.pipeline.wait_until_full(ptx);
        let decoder = Decoder {
            plan,
            reader,
            stage,
            tile: None,
        };
        match plan.step() {
            None => self.add_packed_in_place(ptx, decoder, k_loop.work, pieces),
            Some(step) => self.add_packed_by_steps(ptx, decoder, k_loop, step),
        }
        self.pipeline.await_loads(ptx);
        self.pipeline.advance(ptx);
    }

    /// Waits for the last step of the K block before, if there was one, and promotes it.
    pub(super) fn promote_previous(&self, ptx: &'a Ptx, k_loop: &KLoop, step: u32) {
        let has_begun = k_loop.work.has_begun(ptx);
        ptx.if_then("first_block", Branch::Uniform, has_begun, || {
            let last = self.groups().pop().expect("a K block has a group");
            let stage = self.pipeline.previous_stage();
            let k = last.depths.end - step;
            let factors = self.factors.factors(ptx, ScaleRole::Step, stage, k);
            self.promote_slab(ptx, last.slab, factors.with_rows(k_loop.of_rows));
        });
    }

    fn promote_slab(&self, ptx: &Ptx, slab: usize, mut factors: Factors) {
        ptx.wgmma_wait(0);
        factors.promote(&self.accumulators.pieces()[slab], &self.partials[0]);
    }

    fn add_packed_in_place(
        &self,
        ptx: &Ptx,
        mut decoder: Decoder,
        work: &WorkTile,
        pieces: &[Piece],
    ) {
        let has_begun = work.has_begun(ptx);
        for (index, group) in self.groups().into_iter().enumerate() {
            let (fragments, _) = decoder.decode(ptx, &group, || {});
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

    /// Each slab of each step is accumulated apart, and promoted as the next group is decoded.
    fn add_packed_by_steps(&self, ptx: &'a Ptx, mut decoder: Decoder, k_loop: &KLoop, step: u32) {
        let (pieces, groups, stage) = (self.accumulators.pieces(), self.groups(), decoder.stage);
        if groups.len() == 1 {
            // The running group reads the registers into which this one is decoded.
            ptx.wgmma_wait(0);
        }
        let mut decode_and_promote = |group, promote: &dyn Fn()| {
            // FP8's wgmmas have all but ended once they are issued. So there is nothing to decode behind, and it is
            // better that the promotion hides the loads, and shares its cycles with the decoding.
            if self.plan.arithmetic.is_fp8() {
                return decoder.decode(ptx, group, promote);
            }
            let decoded = decoder.decode(ptx, group, || {});
            promote();
            decoded
        };
        let mut decoded =
            decode_and_promote(&groups[0], &|| self.promote_previous(ptx, k_loop, step));
        for (index, group) in groups.iter().enumerate() {
            let (Range { start, end }, (fragments, of_rows)) = (group.depths.clone(), decoded);
            let partial = Piece {
                registers: &self.partials[0],
                ..pieces[group.slab]
            };
            let (begins, ends) = (start.is_multiple_of(step), end.is_multiple_of(step));
            let keep = ptx.copy(!begins);
            if let Some(turns) = self.turns.filter(|_| begins) {
                turns.take(ptx);
            }
            self.issuer
                .start_from(ptx, stage, start..end, (&[partial], &fragments), keep);
            if let Some(turns) = self.turns.filter(|_| ends) {
                turns.pass(ptx);
            }
            if index == 0 {
                ptx.when(k_loop.work.has_begun(ptx), || self.release_previous(ptx));
            }
            if !begins {
                ptx.wgmma_wait(1);
            }
            let Some(next) = groups.get(index + 1) else {
                let kept = k_loop.of_rows.into_iter().flatten();
                return zip(kept, of_rows.into_iter().flatten())
                    .for_each(|(variable, scale)| ptx.set(variable, scale));
            };
            decoded = decode_and_promote(next, &|| {
                if ends {
                    let factors = (self.factors).factors(ptx, ScaleRole::Step, stage, end - step);
                    self.promote_slab(ptx, group.slab, factors.with_rows(of_rows));
                }
            });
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
