//! The K loop that promotes: the wgmmas of each step along K accumulate apart, and their results are
//! then scaled and added to the f32 accumulators.

use super::{KLoop, WgmmaMainloop};
use crate::codegen::mainloop::accumulators::Piece;
use crate::codegen::mainloop::scales::{Factors, Loaded};
use crate::codegen::scheduler::{TileCoord, WorkTile};
use crate::plan::ScaleRole;
use crate::ptx::{Ptx, Reg};

impl<'a> WgmmaMainloop<'a> {
    /// Loads the scales of the first steps.
    pub(super) fn begin_by_steps(&self, ptx: &'a Ptx, k_loop: &mut KLoop) {
        let work = k_loop.work;
        k_loop.place = work.place_variables(ptx);
        let first = || {
            self.pipeline.wait_until_full(ptx);
            let pieces = self.accumulators.pieces();
            let of_any_width = |k| self.step_factors(ptx, k).preload(&pieces);
            k_loop.scales = self.steps(0).map(of_any_width).collect();
        };
        let at_end = || locate(ptx, work, k_loop.place);
        ptx.if_else("no_blocks", work.has_block(ptx), first, at_end);
    }

    /// Each piece of each step is accumulated apart, and then promoted while another consumer's wgmmas
    /// run. That gap must stay short, so all else happens while this consumer's own run: even the
    /// wait for the next stage, and the loads of the next step's scales, which are slow beside wgmmas.
    pub(super) fn add_by_steps(&self, ptx: &'a Ptx, k_loop: &KLoop, pieces: &[Piece], step: u32) {
        let preloads = self.wgmma.preloads_scales;
        // ptxas would serialise the wgmmas if the loops of two widths shared these.
        let partial = |widest: &Vec<_>| ptx.in_place_of(widest, pieces[0].registers.len());
        let partials = Vec::from_iter(self.partials.iter().map(partial));
        let copy = |scales: &Loaded| {
            scales
                .iter()
                .map(|(&key, &scale)| (key, ptx.copy(scale)))
                .collect()
        };
        let mut scales: Vec<Loaded> = k_loop.scales.iter().map(copy).collect();
        let depth = step * self.wgmma.steps_at_once;
        for first in (0..self.plan.tile.k).step_by(depth as usize) {
            let with_scales =
                |(k, scales)| (k, self.piece_factors(ptx, pieces, k).with_loaded(scales));
            let mut steps: Vec<_> = self
                .steps(first)
                .zip(std::mem::take(&mut scales))
                .map(with_scales)
                .collect();
            for (index, piece) in pieces.iter().enumerate() {
                for ((k, factors), partial) in steps.iter_mut().zip(&partials) {
                    let partial = Piece {
                        registers: partial,
                        ..*piece
                    };
                    let (stage, keep) = (self.pipeline.stage(), ptx.copy(false));
                    self.turns.inspect(|turns| turns.take(ptx));
                    self.issuer
                        .start(ptx, stage, *k..*k + step, &[partial], keep);
                    self.turns.inspect(|turns| turns.pass(ptx));
                    factors.prepare(piece);
                }
                let mut has_next = None;
                match (index + 1 == pieces.len(), first + depth == self.plan.tile.k) {
                    (true, true) => has_next = Some(self.look_ahead(ptx, k_loop, pieces)),
                    (true, false) => scales = self.preload(ptx, pieces, first + depth),
                    (false, _) => {}
                }
                let release = || match has_next {
                    Some(has_next) if self.has_final_scales() => {
                        ptx.when(has_next, || self.release_previous(ptx))
                    }
                    Some(_) => self.release_previous(ptx),
                    None => {}
                };
                ptx.wgmma_wait(0);
                preloads.then(release);
                for ((_, factors), partial) in steps.iter_mut().zip(&partials) {
                    factors.promote(piece, partial);
                }
                (!preloads).then(release);
            }
        }
    }

    /// Moves to the next stage, and prepares for its block or else for the end. Gives which it was.
    fn look_ahead(&self, ptx: &'a Ptx, k_loop: &KLoop, pieces: &[Piece]) -> Reg<bool> {
        self.pipeline.advance(ptx);
        let has_next = k_loop.work.has_next(ptx);
        let next = || {
            self.pipeline.wait_until_full(ptx);
            for (carried, loaded) in k_loop.scales.iter().zip(self.preload(ptx, pieces, 0)) {
                for (key, scale) in loaded {
                    ptx.set(carried[&key], scale);
                }
            }
        };
        let at_end = || locate(ptx, k_loop.work, k_loop.place);
        ptx.if_else("last_block", has_next, next, at_end);
        has_next
    }

    /// Where in a stage each of the steps starts that run at once from `first`.
    fn steps(&self, first: u32) -> impl Iterator<Item = u32> + use<> {
        let step = self.plan.step().unwrap_or(0);
        (0..self.wgmma.steps_at_once).map(move |index| first + index * step)
    }

    fn step_factors(&self, ptx: &'a Ptx, k: u32) -> Factors<'a> {
        self.factors
            .factors(ptx, ScaleRole::Step, self.pipeline.stage(), k)
    }

    /// In a flexible kernel, a slab is one piece.
    fn piece_factors(&self, ptx: &'a Ptx, pieces: &[Piece], k: u32) -> Factors<'a> {
        self.step_factors(ptx, k).at_width(pieces[0].columns())
    }

    fn preload(&self, ptx: &'a Ptx, pieces: &[Piece], first: u32) -> Vec<Loaded> {
        let preload = |k| self.piece_factors(ptx, pieces, k).preload(pieces);
        self.steps(first).map(preload).collect()
    }
}

fn locate(ptx: &Ptx, work: &WorkTile, variables: Option<TileCoord>) {
    if let Some(variables) = variables {
        variables.set(ptx, &work.place(ptx));
    }
}
