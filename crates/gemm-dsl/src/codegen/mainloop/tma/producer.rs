//! The producer's way through its tiles: prefetch the first, and load each K block into the pipeline.

use super::load::TmaLoader;
use super::pipeline::ProducerState;
use crate::codegen::param;
use crate::codegen::scheduler::{TileScheduler, WorkTile};
use crate::codegen::util::thread::Thread;
use crate::plan::{MainloopPlan, Param};
use crate::ptx::{Branch, Ptx, Reg};
use crate::spec::Side;

/// One thread comes here, or else a whole warp, whose other lanes only help to find the tiles.
pub fn produce(ptx: &Ptx, plan: &MainloopPlan, scheduler: TileScheduler, thread: Thread) {
    let loader = |side| TmaLoader::new(ptx, plan, scheduler.rank, side, thread.shared);
    let (of_a, of_b) = (
        (!plan.gathers(Side::A)).then(|| loader(Side::A)),
        loader(Side::B),
    );
    let evict_first = ptx.evict_first();
    let prefetch = ptx.variable("prefetch", param(ptx, Param::Prefetch));
    let paused = plan
        .may_pause()
        .then(|| ptx.variable("paused", param(ptx, Param::PausedBlocks)));
    let pipeline = ProducerState::new(ptx, plan, thread);
    let alone = |body: &dyn Fn()| match scheduler.plan.locates_ahead() {
        true => {
            ptx.if_then("loaded", Branch::Divergent, ptx.elect(), body);
            ptx.sync_warp();
        }
        false => body(),
    };
    let load_tile = |work: &WorkTile, place| {
        let a = of_a.as_ref().map(|loader| loader.tile(ptx, place));
        let b = of_b.tile(ptx, place);
        let stage_bytes = a.as_ref().map_or(b.bytes, |a| ptx.add(a.bytes, b.bytes));
        let blocks = |at_most, body: &dyn Fn()| {
            work.for_k_blocks(ptx, Branch::Divergent, at_most, || {
                ptx.keep_rolled();
                body();
            });
        };
        // Neighbouring SMs' requests for one line merge on the way to L2, but not if they carry
        // a cache hint, even a neutral one.
        let with_policy = |body: &dyn Fn(Option<Reg<u64>>)| {
            ptx.if_else(
                "shared_b",
                b.is_streamed,
                || body(Some(evict_first)),
                || body(None),
            );
        };
        if plan.is_packed() {
            ptx.comment(
                "Packed weights never change, so they may load while the kernel before still runs.",
            );
            // The producer comes back to these stages only if it loads `a` too.
            let early = a.as_ref().map(|_| ProducerState::new(ptx, plan, thread));
            let early = early.as_ref().unwrap_or(&pipeline);
            let load_b = |[_, shares_b]: [bool; 2], policy| {
                early.fill(ptx, |empty| {
                    ptx.mbarrier_expect_bytes(empty.barrier, stage_bytes);
                    b.load(ptx, empty, work.block, shares_b, policy);
                });
            };
            with_policy(&|policy| {
                with_sharing(ptx, plan, |sharing| {
                    blocks(Some(prefetch), &|| load_b(sharing, policy))
                });
            });
        } else {
            // A box that several CTAs prefetch at once costs more time than it saves.
            ptx.comment("L2 stays coherent, so it may fill while the kernel before still writes.");
            blocks(Some(prefetch), &|| {
                for tile in [&b].into_iter().chain(&a) {
                    ptx.when(tile.is_first, || tile.prefetch(ptx, work.block));
                }
            });
        }
        if a.is_some() || !plan.is_packed() {
            work.rewind(ptx);
        }
        ptx.wait_for_prerequisites();
        if let Some(a) = a.as_ref().filter(|_| plan.is_packed()) {
            with_sharing(ptx, plan, |[shares_a, _]| {
                let load_a = |empty: &_| a.load(ptx, empty, work.block, shares_a, None);
                blocks(Some(prefetch), &|| pipeline.fill(ptx, load_a));
            });
        }
        ptx.set(prefetch, 0);
        let load_block = |[shares_a, shares_b]: [bool; 2], policy| {
            pipeline.fill(ptx, |empty| {
                ptx.mbarrier_expect_bytes(empty.barrier, stage_bytes);
                b.load(ptx, empty, work.block, shares_b, policy);
                if let Some(a) = &a {
                    a.load(ptx, empty, work.block, shares_a, None);
                }
            });
        };
        if let Some(count) = paused {
            ptx.comment("Leave the first stages time to arrive one by one.");
            blocks(Some(count), &|| {
                // Most of these have been prefetched, which carries no cache hint either.
                with_sharing(ptx, plan, |sharing| load_block(sharing, None));
                ptx.sleep(param(ptx, Param::Pause));
            });
            ptx.set(count, 0);
        }
        // A small tile's K block takes less time than a branch for each load would, so each kind
        // has a loop.
        with_policy(&|policy| {
            with_sharing(ptx, plan, |sharing| {
                blocks(None, &|| load_block(sharing, policy))
            });
        });
    };
    scheduler.for_each_tile(ptx, |work| {
        let place = work.place(ptx);
        alone(&|| load_tile(work, place));
    });
    alone(&|| pipeline.drain(ptx));
}

/// Runs `body` with whether the launch multicasts each operand. A flexible kernel's never does both.
fn with_sharing(ptx: &Ptx, plan: &MainloopPlan, body: impl Fn([bool; 2])) {
    let [of_a, of_b] = Side::BOTH.map(|side| plan.tile.sharers(side));
    of_b.branch(ptx, |shares_b| match shares_b && plan.tile.is_flexible() {
        true => body([false, true]),
        false => of_a.branch(ptx, |shares_a| body([shares_a, shares_b])),
    });
}
