//! A consumer warpgroup's K loop: wait for each stage, multiply with wgmma, scale, and release the
//! stage.

mod issue;
mod packed;
mod ping_pong;
mod promotion;
mod turns;

pub use turns::Turns;

use self::issue::WgmmaIssuer;
use super::accumulators::{Accumulators, Piece, Position};
use super::packed::TileReader;
use super::scales::{Loaded, ScaleFactors};
use super::tma::ConsumerState;
use crate::codegen::formats::packed::OfRows;
use crate::codegen::scheduler::{TileCoord, WorkTile};
use crate::codegen::util::thread::{Rank, Thread, sync_consumers};
use crate::plan::{MainloopPlan, ScaleRole, WgmmaPlan};
use crate::ptx::{Branch, Cmp, Ptx, Reg, Shared};
use crate::spec::Side;
use crate::target::{GROUP_WARPS, MMA_ROWS, VECTOR_BYTES};

/// A consumer thread's place among the warpgroups.
#[derive(Clone, Copy)]
pub struct Warpgroup {
    thread: Thread,
    index: Reg<u32>,
    /// Its warp's first row of the wgmmas.
    warp_row: Reg<u32>,
    slice: Option<Reg<u32>>,
}

/// The mainloop of the wide and skinny kernels.
pub struct WgmmaMainloop<'a> {
    plan: &'a MainloopPlan,
    wgmma: WgmmaPlan,
    pipeline: ConsumerState<'a>,
    issuer: WgmmaIssuer<'a>,
    /// If `b` is packed.
    reader: Option<TileReader<'a>>,
    turns: Option<Turns>,
    factors: ScaleFactors<'a>,
    pub accumulators: Accumulators,
    /// What the wgmmas of each step that runs at once accumulate into, if there is promotion.
    partials: Vec<Vec<Reg<f32>>>,
}

/// What a run of K blocks carries from one to the next.
pub struct KLoop<'a> {
    work: &'a WorkTile,
    /// The scales of the coming block's first steps.
    scales: Vec<Loaded>,
    /// The scales that packed weights brought for the step that is still running.
    of_rows: Option<OfRows<f32>>,
    /// Where the tile lies, by the time that its last block has begun.
    place: Option<TileCoord>,
    /// The rows that its group has from the tile's first on, if they decide the width of the wgmmas.
    group_rows: Option<Reg<u32>>,
}

impl Warpgroup {
    pub fn new(ptx: &Ptx, plan: &MainloopPlan, thread: Thread) -> Self {
        let slice = thread.slice(ptx, &plan.warps);
        let mut index = ptx.named("group", ptx.div_by(thread.warp, GROUP_WARPS));
        if slice.is_some() || plan.warps.is_ping_pong() {
            let of_slice = plan.warps.tile_warps() / plan.warps.slices;
            index = ptx.rem_by(index, of_slice / GROUP_WARPS);
        }
        let first_row = ptx.mul(index, plan.warps.slabs * MMA_ROWS);
        let in_group = ptx.rem_by(thread.warp, GROUP_WARPS);
        let warp_row = ptx.mad(in_group, MMA_ROWS / GROUP_WARPS, first_row);
        Self {
            thread,
            index,
            warp_row,
            slice,
        }
    }

    pub fn position(self) -> Position {
        Position::Wgmma {
            warp_row: self.warp_row,
        }
    }
}

impl<'a> WgmmaMainloop<'a> {
    /// This waits for the kernel before, so all other set-up should come first.
    pub fn new(ptx: &Ptx, plan: &'a MainloopPlan, warpgroup: Warpgroup, rank: Rank) -> Self {
        let thread = warpgroup.thread;
        let wgmma = plan.wgmma().expect("only a wgmma mainloop has warpgroups");
        let issuer = WgmmaIssuer::new(ptx, plan, warpgroup);
        let pipeline = ConsumerState::new(ptx, plan, thread, rank);
        let reader = TileReader::new(ptx, plan, thread, warpgroup.warp_row, warpgroup.slice);
        if plan.tile.narrows && plan.decodes() {
            clear_unloaded_rows(ptx, plan, thread);
        }
        ptx.wait_and_launch_dependents();
        let factors = ScaleFactors::new(ptx, plan, thread, warpgroup.warp_row, None);
        let accumulators = Accumulators::new(ptx, plan.warps);
        let count = plan.step().map_or(0, |_| wgmma.steps_at_once);
        let partial = |_| ptx.array("partial", plan.warps.mma_width as usize / 2);
        let partials = (0..count).map(partial).collect();
        // A tile's first wgmma overwrites these, so the zeros last only where there is no K block.
        if plan.step().is_none() {
            accumulators.clear(ptx);
        }
        Self {
            plan,
            wgmma,
            pipeline,
            issuer,
            reader,
            turns: wgmma.takes_turns.then(|| Turns::new(ptx, thread)),
            factors,
            accumulators,
            partials,
        }
    }

    /// Completes a tile's accumulators, and gives where it lies. A kernel that has work to hide behind
    /// the wgmmas takes the three steps itself.
    pub fn run(&self, ptx: &'a Ptx, work: &WorkTile) -> TileCoord {
        let k_loop = self.begin(ptx, work);
        self.multiply(ptx, &k_loop, None);
        self.finish(ptx, k_loop, false, |_| {})
    }

    /// Prepares for a tile's first K block.
    pub fn begin<'w>(&self, ptx: &'a Ptx, work: &'w WorkTile) -> KLoop<'w> {
        let promoted = self.plan.arithmetic.packed.filter(|it| it.promotes);
        let mut k_loop = KLoop {
            work,
            scales: Vec::new(),
            of_rows: promoted.map(|_| [(); 2].map(|()| ptx.variable("row_scale", 0.0))),
            place: None,
            group_rows: (self.plan.tile.fits_groups()).then(|| work.place(ptx).rows_left(ptx)),
        };
        if self.plan.step().is_some() {
            self.accumulators.clear(ptx);
        }
        if self.plan.step().is_some() && self.reader.is_none() {
            self.begin_by_steps(ptx, &mut k_loop);
        } else if work.is_only() {
            // The CTA has no other tile, so there is time for this until its first stage is full.
            k_loop.place = Some(work.place(ptx));
        }
        k_loop
    }

    /// Multiplies the K blocks that are left, or `at_most` of them.
    pub fn multiply(&self, ptx: &'a Ptx, k_loop: &KLoop, at_most: Option<Reg<u32>>) {
        let work = k_loop.work;
        let blocks = |body: &dyn Fn()| work.for_k_blocks(ptx, Branch::Uniform, at_most, body);
        let (tile, warps) = (self.plan.tile, self.plan.warps);
        let widths = match k_loop.group_rows {
            Some(_) => tile.group_widths(),
            None => warps.widths(tile).collect(),
        };
        let of_launch = || tile.extent(warps.column_side()).register(ptx);
        let needed = || k_loop.group_rows.unwrap_or_else(of_launch);
        at_width(ptx, &widths, &needed, &|width| {
            let pieces = self.accumulators.pieces().into_iter();
            let pieces = Vec::from_iter(pieces.filter_map(|piece| piece.within(width)));
            if k_loop.group_rows.is_some() {
                // ptxas serialises the wgmmas unless it sees that no accumulator passes from one width
                // to another. So each width sets them all, and takes all of a tile's blocks at once.
                assert!(at_most.is_none());
                self.accumulators.clear_columns(ptx, 0..width);
            }
            blocks(&|| match (&self.reader, self.plan.step()) {
                (Some(reader), _) => self.add_packed(ptx, reader, k_loop, &pieces),
                (None, Some(step)) => self.add_by_steps(ptx, k_loop, &pieces, step),
                (None, None) => self.add_in_place(ptx, || work.has_begun(ptx), &pieces),
            });
            if k_loop.group_rows.is_some() {
                ptx.wgmma_wait(0);
                self.accumulators.clear_columns(ptx, width..warps.width);
            }
        });
    }

    /// Waits for the last wgmmas, applies the final scales, and releases the last stage.
    /// `meanwhile` runs before that wait, and gets where the tile lies, as does the caller.
    /// `is_stale` says that the epilogue leaves its results in the accumulators.
    pub fn finish(
        &self,
        ptx: &'a Ptx,
        k_loop: KLoop,
        is_stale: bool,
        meanwhile: impl FnOnce(TileCoord),
    ) -> TileCoord {
        let work = k_loop.work;
        let place = k_loop.place.unwrap_or_else(|| {
            ptx.comment("Find the tile's place while its last wgmmas run.");
            work.place(ptx)
        });
        let of_batch = self.factors.of_batch(ptx, place.owner);
        if let Some(step) = self.plan.step().filter(|_| self.plan.is_packed()) {
            ptx.wgmma_wait(0);
            self.promote_previous(ptx, &k_loop, step);
        }
        meanwhile(place);
        let is_in_place = self.plan.step().is_none();
        if is_in_place {
            ptx.wgmma_wait(0);
        }
        if is_in_place && (is_stale || self.plan.arithmetic.groups_k) {
            ptx.comment("With no K block, nothing has replaced the last tile's results.");
            let is_empty = ptx.not(work.has_begun(ptx));
            let clear = || self.accumulators.clear(ptx);
            ptx.if_then("accumulated", Branch::Uniform, is_empty, clear);
        }
        let release = || ptx.when(work.has_begun(ptx), || self.release_previous(ptx));
        // The last stage holds the final scales, if any differ between rows or columns.
        let needs_stage = self.has_final_scales();
        ((is_in_place || self.plan.is_packed()) && !needs_stage).then(release);
        let stage = self.pipeline.previous_stage();
        self.factors
            .apply_final(ptx, work, stage, of_batch, &self.accumulators);
        needs_stage.then(release);
        place
    }

    /// The tensor cores add to the accumulators themselves, and one group of wgmmas is always running.
    fn add_in_place(&self, ptx: &Ptx, has_begun: impl Fn() -> Reg<bool>, pieces: &[Piece]) {
        let depth = self.wgmma.group_depth;
        // A running group reads its fragments, which the same code would overwrite in the next block.
        let running = u32::from(!self.plan.decodes() || depth < self.plan.tile.k);
        self.pipeline.wait_until_full(ptx);
        let has_begun = has_begun();
        for k in (0..self.plan.tile.k).step_by(depth as usize) {
            let keep = if k == 0 { has_begun } else { ptx.copy(true) };
            self.issuer
                .start(ptx, self.pipeline.stage(), k..k + depth, pieces, keep);
            ptx.wgmma_wait(running);
            if k == 0 {
                ptx.when(has_begun, || self.release_previous(ptx));
            }
        }
        if self.plan.decodes() {
            // At the release, this would wait for the next stage's loads too.
            self.pipeline.await_loads(ptx);
        }
        self.pipeline.advance(ptx);
    }

    fn has_final_scales(&self) -> bool {
        self.plan.stage.scales.has(ScaleRole::Final)
    }

    fn release_previous(&self, ptx: &Ptx) {
        if self.plan.decodes() && self.plan.step().is_some() {
            self.pipeline.await_loads(ptx);
        }
        // One lane signals for all that have loaded from the stage.
        if self.plan.decodes() || self.plan.is_packed() || self.plan.stage.scales.warps > 0 {
            ptx.sync_warp();
        }
        self.pipeline.release_previous(ptx);
    }
}

/// Runs `body` for the least of these widths that has the `needed` columns, or else for the greatest.
fn at_width(ptx: &Ptx, widths: &[u32], needed: &dyn Fn() -> Reg<u32>, body: &dyn Fn(u32)) {
    let (narrow, wide) = widths.split_at(widths.len() / 2);
    let Some(most) = narrow.last() else {
        return body(wide[0]);
    };
    let is_wide = ptx.test(needed(), Cmp::Ge, most + 1);
    let among = |widths| at_width(ptx, widths, needed, body);
    ptx.if_else("narrower", is_wide, || among(wide), || among(narrow));
}

/// A narrowed tile leaves rows of each stage that no load writes and the decoders read.
fn clear_unloaded_rows(ptx: &Ptx, plan: &MainloopPlan, thread: Thread) {
    let b = plan.operand(Side::B);
    ptx.comment("Clear the rows of b that this launch's narrower tile leaves out.");
    let loaded_bytes = ptx.mul(plan.tile.extent(Side::B).register(ptx), b.swizzle_bytes);
    let next = ptx.variable("cleared", ptx.mad(thread.index, VECTOR_BYTES, loaded_bytes));
    let zeros = [ptx.copy(0_u32); 4];
    let remains = || ptx.test(next, Cmp::Lt, b.panel_bytes());
    ptx.while_loop("clear", Branch::Divergent, remains, || {
        let address = ptx.add(thread.shared, next);
        for stage in 0..plan.stages {
            for panel in 0..b.panels {
                let offset = stage * plan.stage.bytes + b.offset + panel * b.panel_bytes();
                ptx.store(Shared(address, offset), &zeros);
            }
        }
        ptx.increase(next, plan.warps.consumer_threads() * VECTOR_BYTES);
    });
    ptx.async_proxy_fence();
    ptx.sync_warp();
    sync_consumers(ptx, &plan.warps);
}
