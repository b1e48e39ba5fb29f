//! `mma.sync` on packed weights, which give it its rows. `a` gives it eight columns at a time.

use super::{WarpMath, WarpPosition};
use crate::codegen::mainloop::accumulators::{Accumulators, Piece};
use crate::codegen::mainloop::cp_async::CpAsyncPipeline;
use crate::codegen::mainloop::packed::TileReader;
use crate::codegen::mainloop::scales::ScaleFactors;
use crate::codegen::mainloop::swizzle::Cursor;
use crate::format::PackedFormat;
use crate::plan::{MainloopPlan, SUBTILE_COLUMNS, ScaleRole};
use crate::ptx::{Ptx, Reg, WarpMma};
use crate::spec::Side;
use crate::target::PIECE_SIDE;

/// One `ldmatrix` takes this much of K from eight rows of `a`, which serves two `mma.sync`s.
const LOADED_DEPTH: u32 = 32;

pub struct PackedMmaSync<'a> {
    plan: &'a MainloopPlan,
    reader: TileReader<'a>,
    a: Cursor,
    /// Where the warp's slice of `a` starts in a stage.
    slice: Option<Reg<u32>>,
    factors: ScaleFactors<'a>,
    /// What a step accumulates into, if accumulators are promoted.
    partials: Option<Accumulators>,
}

impl<'a> WarpMath<'a> for PackedMmaSync<'a> {
    type Accumulator = f32;

    fn new(ptx: &'a Ptx, position: WarpPosition<'a>) -> Self {
        let (plan, thread, warp_row) = (position.plan, position.thread, position.warp.column);
        let (a, slice) = (*plan.operand(Side::A), thread.slice(ptx, &plan.warps));
        let place = match a.is_mn_major {
            true => [ptx.copy(0), thread.lane],
            false => [ptx.and(thread.lane, 7), ptx.and(thread.lane, 24)],
        };
        let reader = TileReader::new(ptx, plan, thread, warp_row, slice);
        Self {
            plan,
            reader: reader.expect("`b` is packed"),
            a: Cursor::new(ptx, a, thread.shared, place),
            slice,
            factors: ScaleFactors::new(ptx, plan, thread, warp_row, None),
            partials: plan
                .step()
                .map(|_| Accumulators::named(ptx, "partial", plan.warps)),
        }
    }

    fn add_stage(&self, ptx: &'a Ptx, stage: Reg<u32>, accumulators: &Accumulators) {
        let plan = self.plan;
        let (depth, inputs) = (plan.arithmetic.mma_depth(), plan.arithmetic.inputs);
        let mma = WarpMma {
            m: PIECE_SIDE,
            k: depth,
            inputs,
        };
        let mut a = self.a.in_stage(ptx.mul(stage, plan.stage.bytes));
        if let Some(slice) = self.slice {
            a = a.along_k(ptx, ptx.mul(slice, plan.slice_depth()));
        }
        let (pieces, partials) = (accumulators.pieces(), self.partials.as_ref());
        let targets: Vec<Piece> = partials.map_or_else(|| pieces.clone(), Accumulators::pieces);
        let zeros = [ptx.copy(0.0); 4];
        let (mut tiles, mut columns) = (Vec::new(), Vec::new());
        for k in (0..plan.slice_depth()).step_by(depth as usize) {
            let in_tile = k % PackedFormat::DEPTH;
            if in_tile == 0 {
                tiles = (0..pieces.len())
                    .map(|slab| self.reader.load(ptx, stage, slab, k))
                    .collect();
            }
            if k.is_multiple_of(LOADED_DEPTH) {
                let load = |row| ptx.ldmatrix(a.at(ptx, [row, k]), a.is_mn_major());
                columns = (0..plan.tile.m)
                    .step_by(SUBTILE_COLUMNS as usize)
                    .map(load)
                    .collect();
            }
            let is_new = plan.step().is_some_and(|step| k.is_multiple_of(step));
            for (tile, target) in tiles.iter_mut().zip(&targets) {
                let rows = tile.fragment(ptx, in_tile);
                for (four, both) in target.registers.chunks(4).zip(&columns) {
                    let half = &both[(k % LOADED_DEPTH / 8) as usize..][..2];
                    ptx.warp_mma(mma, four, [&rows, half], if is_new { &zeros } else { four });
                }
            }
            let Some(step) = plan.step().filter(|&step| (k + depth).is_multiple_of(step)) else {
                continue;
            };
            for ((tile, piece), partial) in tiles.iter().zip(&pieces).zip(&targets) {
                let factors = self
                    .factors
                    .factors(ptx, ScaleRole::Step, stage, k + depth - step);
                factors
                    .with_rows(tile.factors(ptx, in_tile))
                    .promote(piece, partial.registers);
            }
            // Or else ptxas starts on the later steps too, and spills.
            ptx.sync_warp();
        }
    }

    fn add_stages(&self, ptx: &'a Ptx, pipeline: &CpAsyncPipeline, accumulators: &Accumulators) {
        pipeline.for_each_stage(ptx, |stage| self.add_stage(ptx, stage, accumulators));
        pipeline.apply_final(ptx, &self.factors, accumulators);
    }
}
