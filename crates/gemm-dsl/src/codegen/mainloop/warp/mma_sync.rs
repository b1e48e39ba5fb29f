//! `mma.sync` on inputs of up to 32 bits, and the scales of its accumulators.

use std::ops::Range;

use super::{WarpMath, WarpPosition};
use crate::codegen::formats::Fragment;
use crate::codegen::mainloop::accumulators::{Accumulators, Piece};
use crate::codegen::mainloop::cp_async::CpAsyncPipeline;
use crate::codegen::mainloop::fragments::Decoder;
use crate::codegen::mainloop::scales::ScaleFactors;
use crate::codegen::mainloop::swizzle::Cursor;
use crate::format::DType;
use crate::plan::ScaleRole;
use crate::ptx::{Branch, Ptx, Reg, WarpMma};
use crate::spec::Side;
use crate::target::{PIECE_SIDE, WARP_THREADS};

/// The K that is decoded at a time.
const DECODED_DEPTH: u32 = 32;
/// What a thread has of a piece.
const PIECE_REGISTERS: usize = (PIECE_SIDE * PIECE_SIDE / WARP_THREADS) as usize;

/// For one `mma.sync`'s K: a fragment for each of a warp's pieces along M, and along N.
type Fragments = [Vec<Fragment>; 2];

pub struct MmaSync<'a> {
    position: WarpPosition<'a>,
    cursors: [Cursor; 2],
    decoder: Option<Decoder<'a>>,
    factors: ScaleFactors<'a>,
    pieces_at_once: usize,
    /// What a step accumulates into, if accumulators are promoted.
    partials: Option<Vec<Reg<f32>>>,
}

/// A fragment is four *quarters*, each half of 16 rows by half of K. Gives which halves of those a
/// quarter has, from the low and the high bit of its index.
fn halves<T>(side: Side, [low, high]: [T; 2]) -> [T; 2] {
    if side == Side::A {
        [low, high]
    } else {
        [high, low]
    }
}

/// Where the pieces of some whole slabs start, along M or along N.
fn starts(side: Side, pieces: &[Piece]) -> impl Iterator<Item = u32> {
    let is_first = move |piece: &&Piece| side.of([piece.column == 0, piece.row == pieces[0].row]);
    pieces
        .iter()
        .filter(is_first)
        .map(move |piece| side.of([piece.row, piece.column]))
}

impl<'a> WarpMath<'a> for MmaSync<'a> {
    type Accumulator = f32;

    fn new(ptx: &'a Ptx, position: WarpPosition<'a>) -> Self {
        let (plan, thread, warp) = (position.plan, position.thread, position.warp);
        let place = |side| {
            let (tile, top, lane) = (plan.operand(side), warp.of(side), thread.lane);
            let (line, quarter) = (ptx.and(lane, 7), ptx.shr(lane, 3));
            let [lower, later] = halves(side, [ptx.and(quarter, 1), ptx.shr(quarter, 1)]);
            let row = ptx.mad(lower, 8, top);
            let k = ptx.mul(later, plan.arithmetic.mma_depth() / 2);
            match (tile.is_mn_major, tile.dtype) {
                (false, _) => [ptx.add(row, line), k],
                (true, DType::Tf32) => [ptx.add(top, ptx.shr(lane, 2)), ptx.and(lane, 3)],
                (true, _) => [row, ptx.add(k, line)],
            }
        };
        let pieces_at_once = plan.cp_async().map_or(1, |it| it.pieces_at_once) as usize;
        Self {
            position,
            pieces_at_once,
            cursors: position.cursors(ptx, place),
            decoder: plan
                .decodes()
                .then(|| Decoder::new(ptx, plan, thread, warp.column)),
            factors: ScaleFactors::new(ptx, plan, thread, warp.row, Some(warp.column)),
            partials: plan
                .step()
                .map(|_| ptx.array("partial", pieces_at_once * PIECE_REGISTERS)),
        }
    }

    fn add_stage(&self, ptx: &'a Ptx, stage: Reg<u32>, accumulators: &Accumulators) {
        let (plan, pieces) = (self.position.plan, accumulators.pieces());
        let step = plan.step().unwrap_or(plan.tile.k);
        for first in (0..plan.tile.k).step_by(step as usize) {
            for pieces in pieces.chunks(self.pieces_at_once) {
                let Some(partials) = &self.partials else {
                    self.add_depths(ptx, stage, first..first + step, pieces);
                    continue;
                };
                partials.iter().for_each(|&partial| ptx.set(partial, 0.0));
                let partials = pieces.iter().zip(partials.chunks(PIECE_REGISTERS));
                let partials: Vec<_> = partials
                    .map(|(&piece, registers)| Piece { registers, ..piece })
                    .collect();
                self.add_depths(ptx, stage, first..first + step, &partials);
                let mut factors = self.factors.factors(ptx, ScaleRole::Step, stage, first);
                for (piece, partial) in pieces.iter().zip(partials) {
                    factors.promote(piece, partial.registers);
                }
            }
        }
    }

    fn add_stages(&self, ptx: &'a Ptx, pipeline: &CpAsyncPipeline, accumulators: &Accumulators) {
        let work = pipeline.work;
        if self
            .position
            .plan
            .cp_async()
            .is_some_and(|it| it.loads_ahead)
        {
            let add = || self.add_stages_ahead(ptx, pipeline, &accumulators.pieces());
            ptx.if_then("no_blocks", Branch::Uniform, work.has_block(ptx), add);
        } else {
            pipeline.for_each_stage(ptx, |stage| self.add_stage(ptx, stage, accumulators));
        }
        pipeline.apply_final(ptx, &self.factors, accumulators);
    }
}

impl MmaSync<'_> {
    /// Each step's fragments are loaded during the step before, and the copies are spread among the
    /// steps. So the tensor cores still have a block's last step to do while its warps meet at the
    /// barrier.
    fn add_stages_ahead(&self, ptx: &Ptx, pipeline: &CpAsyncPipeline, pieces: &[Piece]) {
        let (plan, work, stage) = (self.position.plan, pipeline.work, pipeline.stage);
        let depth = plan.arithmetic.mma_depth();
        let steps = plan.tile.k / depth;
        pipeline.wait(ptx);
        let carried = self.load(ptx, stage, 0, pieces);
        work.for_each_k_block(ptx, || {
            let (filling, mut present) = (pipeline.fill(ptx), carried.clone());
            for step in 0..steps - 1 {
                let next = self.load(ptx, stage, (step + 1) * depth, pieces);
                filling.copy_part(ptx, (step, steps - 1));
                self.multiply(ptx, &present, pieces);
                present = next;
            }
            if steps == 1 {
                filling.copy_part(ptx, (0, 1));
            }
            filling.finish(ptx);
            pipeline.advance(ptx);
            pipeline.wait(ptx);
            // After the last block nothing uses these, and the next stage may never have been written.
            let stage = ptx.select(work.has_next(ptx), stage, pipeline.previous);
            let next = self.load(ptx, stage, 0, pieces);
            self.multiply(ptx, &present, pieces);
            let words = |fragments: &Fragments| fragments.concat().into_flattened();
            for (variable, word) in words(&carried).into_iter().zip(words(&next)) {
                ptx.set(variable, word);
            }
        });
    }

    /// The fragments of some whole slabs, for one `mma.sync`'s K of a stage.
    fn load(&self, ptx: &Ptx, stage: Reg<u32>, k: u32, pieces: &[Piece]) -> Fragments {
        let cursors = self.position.in_stage(ptx, self.cursors, stage);
        Side::BOTH.map(|side| self.fragments(ptx, side, (side.of(cursors), k), pieces))
    }

    fn multiply(&self, ptx: &Ptx, [rows, columns]: &Fragments, pieces: &[Piece]) {
        let arithmetic = &self.position.plan.arithmetic;
        let mma = WarpMma {
            m: PIECE_SIDE,
            k: arithmetic.mma_depth(),
            inputs: arithmetic.inputs,
        };
        for (index, (slab, a)) in pieces.chunks(columns.len()).zip(rows).enumerate() {
            let fours = slab.iter().flat_map(|piece| piece.registers.chunks(4));
            let mut eights: Vec<_> = fours.zip(columns.as_flattened().chunks(2)).collect();
            // Each instruction then shares an operand with the one before.
            if index % 2 == 1 {
                eights.reverse();
            }
            for (accumulators, b) in eights {
                ptx.warp_mma(mma, accumulators, [a, b], accumulators);
            }
        }
    }

    fn add_depths(&self, ptx: &Ptx, stage: Reg<u32>, depths: Range<u32>, pieces: &[Piece]) {
        let arithmetic = &self.position.plan.arithmetic;
        let cursors = self.position.in_stage(ptx, self.cursors, stage);
        let depth = arithmetic.mma_depth();
        if arithmetic.is_fp8() {
            // Where a GPU has no such instruction, ptxas adds the products itself, and in straight
            // code puts that off until it spills.
            return ptx.for_each("depth", depths, depth, |k| {
                let of_side = |side: Side| {
                    self.fragments(ptx, side, (side.of(cursors).along_k(ptx, k), 0), pieces)
                };
                self.multiply(ptx, &Side::BOTH.map(of_side), pieces);
            });
        }
        let Some(decoder) = &self.decoder else {
            // Products of pieces share fragments, which are kept for as long as the next one does.
            let mut loaded = [(); 2].map(|()| None::<(u32, Vec<Fragment>)>);
            for steps in (self.position.plan).mma_steps(depths.start / depth..depths.end / depth) {
                let fragments = Side::BOTH.map(|side| {
                    let (step, kept) = (side.of(steps), &mut loaded[side as usize]);
                    kept.take_if(|it| it.0 != step);
                    let load =
                        || self.fragments(ptx, side, (side.of(cursors), step * depth), pieces);
                    kept.get_or_insert_with(|| (step, load())).1.clone()
                });
                self.multiply(ptx, &fragments, pieces);
            }
            return;
        };
        for first in depths.step_by(DECODED_DEPTH as usize) {
            let run = first..first + DECODED_DEPTH;
            let decode = |column| decoder.fragments(ptx, stage, column, run.clone());
            let decoded: Vec<_> = starts(Side::B, pieces).map(decode).collect();
            for (index, k) in run.step_by(depth as usize).enumerate() {
                let rows = self.fragments(ptx, Side::A, (cursors[0], k), pieces);
                // The decoder's quarters are in the order of `a`'s.
                let columns = decoded
                    .iter()
                    .map(|it| [0, 2, 1, 3].map(|quarter| it[index][quarter]));
                self.multiply(ptx, &[rows, columns.collect()], pieces);
            }
        }
    }

    fn fragments(
        &self,
        ptx: &Ptx,
        side: Side,
        (cursor, k): (Cursor, u32),
        pieces: &[Piece],
    ) -> Vec<Fragment> {
        starts(side, pieces)
            .map(|row| self.fragment(ptx, side, cursor, [row, k]))
            .collect()
    }

    fn fragment(&self, ptx: &Ptx, side: Side, cursor: Cursor, [row, k]: [u32; 2]) -> Fragment {
        let tile = side.of([
            self.position.plan.stage.operands[0],
            self.position.plan.stage.operands[1],
        ]);
        if tile.dtype != DType::Tf32 {
            return ptx.ldmatrix(cursor.at(ptx, [row, k]), tile.is_mn_major);
        }
        // `ldmatrix` transposes only 16-bit elements.
        let quarter = |index: u32| {
            let [lower, later] = halves(side, [index % 2, index / 2]);
            ptx.load::<_, u32, 1>(cursor.at(ptx, [row + 8 * lower, k + 4 * later]))[0]
        };
        let words = match tile.is_mn_major {
            true => [0, 1, 2, 3].map(quarter),
            false => ptx.ldmatrix(cursor.at(ptx, [row, k]), false),
        };
        words.map(|word| ptx.round_to_tf32(word))
    }
}
