//! The stages of a portable kernel. All threads fill them, and all multiply from them, in step.
//!
//! Each K block has one group of copies, which is empty past the last. One barrier a block says
//! both that its stage has landed, and that no warp still reads the stage before, which is then
//! filled again.

mod copy;
mod packed;

use self::copy::{Copier, TileIterator};
use self::packed::PackedCopier;
use super::accumulators::Accumulators;
use super::gather::{GatheredTile, Gatherer};
use super::scales::{Fetched, ScaleFactors, ScaleIterator, ScaleLoader};
use super::warp::{WarpMath, WarpTile};
use crate::codegen::scheduler::{TileCoord, WorkTile};
use crate::codegen::util::thread::{Thread, sync_consumers};
use crate::plan::{MainloopPlan, ScaleRole};
use crate::ptx::{Branch, Cmp, Ptx, Reg};
use crate::spec::Side;

/// The mainloop of the portable kernel.
pub struct CpAsyncMainloop<'a, M: WarpMath<'a>> {
    plan: &'a MainloopPlan,
    thread: Thread,
    /// For each operand that is neither packed nor gathered.
    copiers: Vec<Copier>,
    gatherer: Option<Gatherer>,
    loaders: Vec<ScaleLoader<'a>>,
    pub warp: WarpTile<'a, M>,
}

/// The stages on their way through one run of K blocks.
pub struct CpAsyncPipeline<'a> {
    plan: &'a MainloopPlan,
    tiles: Vec<TileIterator>,
    /// For each, the K block from which it is at an edge or past the end.
    whole_blocks: Vec<Reg<u32>>,
    packed: Option<PackedCopier<'a>>,
    gathered: Option<GatheredTile>,
    scales: Vec<ScaleIterator<'a>>,
    pub(super) work: &'a WorkTile,
    pub place: TileCoord,
    /// The same run, at the block that is copied next.
    coming: WorkTile,
    /// The stage to multiply from, and the one before it.
    pub(super) stage: Reg<u32>,
    pub(super) previous: Reg<u32>,
    /// Where the stage that was filled last starts.
    filled: Reg<u32>,
}

/// A stage that is being filled.
pub struct Filling<'a> {
    pipeline: &'a CpAsyncPipeline<'a>,
    exists: Reg<bool>,
    /// Whether each operand's block is whole, and so has yet to be copied.
    is_inside: Vec<Reg<bool>>,
    fetched: Vec<(&'a ScaleIterator<'a>, Fetched)>,
}

impl<'a, M: WarpMath<'a>> CpAsyncMainloop<'a, M> {
    pub fn new(ptx: &'a Ptx, plan: &'a MainloopPlan, thread: Thread) -> Self {
        let sides = Side::BOTH
            .into_iter()
            .filter(|&side| !plan.operand(side).is_packed && !plan.gathers(side));
        Self {
            plan,
            thread,
            copiers: sides
                .map(|side| Copier::new(ptx, plan, side, thread))
                .collect(),
            gatherer: Gatherer::new(
                ptx,
                plan,
                (thread.index, plan.warps.consumer_warps),
                thread.shared,
            ),
            loaders: ScaleLoader::all(ptx, plan, thread.index, thread.shared),
            warp: WarpTile::new(ptx, plan, thread),
        }
    }

    /// Starts to fill every stage but the last.
    pub fn prologue<'w>(&'w self, ptx: &Ptx, work: &'w WorkTile) -> CpAsyncPipeline<'w> {
        let (plan, place) = (self.plan, work.place(ptx));
        ptx.comment("Start to copy the first K blocks.");
        if !work.is_only() {
            sync_consumers(ptx, &plan.warps);
        }
        let coming = work.fork(ptx);
        let tiles = Vec::from_iter(
            self.copiers
                .iter()
                .map(|copier| copier.tile(ptx, work, place)),
        );
        let pipeline = CpAsyncPipeline {
            plan,
            whole_blocks: tiles
                .iter()
                .map(|tile| tile.whole_blocks(ptx, work))
                .collect(),
            packed: plan
                .is_packed()
                .then(|| PackedCopier::new(ptx, plan, self.thread, place)),
            gathered: self.gatherer.map(|it| it.tile(ptx, place)),
            tiles,
            scales: ScaleIterator::all(ptx, &self.loaders, work, place),
            work,
            place,
            coming,
            filled: ptx.variable("filled", 0),
            stage: ptx.variable("stage", 0),
            previous: ptx.variable("previous_stage", 0),
        };
        ptx.repeat("next_stage", Branch::Uniform, || {
            let filling = pipeline.fill(ptx);
            filling.copy_part(ptx, (0, 1));
            filling.finish(ptx);
            ptx.increase(pipeline.previous, 1);
            ptx.test(pipeline.previous, Cmp::Lt, plan.stages - 1)
        });
        pipeline
    }

    /// Completes the accumulators of the tile whose prologue gave `pipeline`.
    pub fn run(&self, ptx: &'a Ptx, pipeline: &CpAsyncPipeline) -> &Accumulators<M::Accumulator> {
        let (math, accumulators) = (&self.warp.math, &self.warp.accumulators);
        ptx.comment("Multiply the K blocks.");
        accumulators.clear(ptx);
        math.add_stages(ptx, pipeline, accumulators);
        accumulators
    }
}

impl CpAsyncPipeline<'_> {
    /// Has each K block's stage multiplied, while the one before it is filled again.
    pub fn for_each_stage(&self, ptx: &Ptx, multiply: impl FnOnce(Reg<u32>)) {
        self.work.for_each_k_block(ptx, || {
            self.wait(ptx);
            let filling = self.fill(ptx);
            filling.copy_part(ptx, (0, 1));
            multiply(self.stage);
            filling.finish(ptx);
            self.advance(ptx);
        });
    }

    /// Multiplies the finished accumulators by the scales that came with the last stage.
    pub fn apply_final<'f>(
        &self,
        ptx: &'f Ptx,
        factors: &ScaleFactors<'f>,
        accumulators: &Accumulators,
    ) {
        let of_batch = factors.of_batch(ptx, self.place.owner);
        factors.apply_final(ptx, self.work, self.previous, of_batch, accumulators);
    }

    /// Waits until every thread's copies to the stage have landed.
    pub fn wait(&self, ptx: &Ptx) {
        ptx.cp_async_wait_group(self.plan.stages - 2);
        sync_consumers(ptx, &self.plan.warps);
    }

    pub fn advance(&self, ptx: &Ptx) {
        ptx.set(self.previous, self.stage);
        let next = ptx.add(self.stage, 1);
        let wraps = ptx.test(next, Cmp::Eq, self.plan.stages);
        ptx.set(self.stage, ptx.select(wraps, 0, next));
    }

    /// Starts to fill the previous stage, with all that needs a branch.
    pub fn fill(&self, ptx: &Ptx) -> Filling<'_> {
        let (coming, exists) = (&self.coming, self.coming.has_block(ptx));
        let offset = ptx.mul(self.previous, self.plan.stage.bytes);
        let step = ptx.sub(offset, self.filled);
        ptx.set(self.filled, offset);
        self.tiles.iter().for_each(|tile| tile.advance(ptx, step));
        if let Some(packed) = &self.packed {
            ptx.when(exists, || packed.copy(ptx, coming.block, offset));
        }
        if let Some(gathered) = &self.gathered {
            let copy = || gathered.copy(ptx, coming.block, offset);
            ptx.if_then("no_rows", Branch::Uniform, exists, copy);
        }
        let ends = self.whole_blocks.iter();
        let is_inside = Vec::from_iter(ends.map(|&end| ptx.test(coming.block, Cmp::Lt, end)));
        let are_inside = is_inside
            .iter()
            .copied()
            .reduce(|all, one| ptx.and(all, one));
        let are_inside = are_inside.unwrap_or(exists);
        let has_edge = ptx.and(exists, ptx.not(are_inside));
        ptx.if_then("no_edge", Branch::Uniform, has_edge, || {
            for (tile, &is_inside) in self.tiles.iter().zip(&is_inside) {
                ptx.if_then("inside", Branch::Uniform, ptx.not(is_inside), || {
                    tile.copy_edge(ptx, coming, offset)
                });
            }
        });
        let mut fetched = Vec::new();
        for iterator in &self.scales {
            let bring = || iterator.bring(ptx, coming, self.previous);
            match iterator.scales() {
                scales if scales.role == ScaleRole::Final => {
                    let is_last = ptx.and(exists, ptx.not(coming.has_next(ptx)));
                    ptx.if_then("not_last", Branch::Uniform, is_last, bring);
                }
                scales if scales.is_copied() => ptx.when(exists, bring),
                _ => ptx.when(exists, || {
                    fetched.push((iterator, iterator.fetch(ptx, coming)))
                }),
            }
        }
        Filling {
            pipeline: self,
            exists,
            is_inside,
            fetched,
        }
    }
}

impl Filling<'_> {
    /// One of so many equal parts of the copies, all of which must come before `finish`.
    pub fn copy_part(&self, ptx: &Ptx, part: (u32, u32)) {
        for (tile, &is_inside) in self.pipeline.tiles.iter().zip(&self.is_inside) {
            ptx.when(is_inside, || tile.copy_part(ptx, part));
        }
    }

    /// Closes the group. This waits for the scales that come through registers, so it should come late.
    pub fn finish(self, ptx: &Ptx) {
        let pipeline = self.pipeline;
        ptx.cp_async_commit();
        for (iterator, fetched) in self.fetched {
            ptx.if_then("no_scales", Branch::Uniform, self.exists, || {
                iterator.put(ptx, fetched, pipeline.previous)
            });
        }
        ptx.increase(pipeline.coming.block, 1);
    }
}
