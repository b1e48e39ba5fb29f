//! The spare warps that gather the rows of `a` beside a TMA producer.

use super::pipeline::ProducerState;
use crate::codegen::mainloop::gather::Gatherer;
use crate::codegen::scheduler::TileScheduler;
use crate::codegen::util::thread::Thread;
use crate::plan::MainloopPlan;
use crate::ptx::Ptx;
use crate::target::WARP_THREADS;

/// They follow the producer's warp, and those that bring scales.
pub fn first_warp(plan: &MainloopPlan) -> u32 {
    plan.warps.consumer_warps + 1 + plan.stage.scales.warps
}

pub fn gather_rows(ptx: &Ptx, plan: &MainloopPlan, scheduler: TileScheduler, thread: Thread) {
    let index = ptx.sub(thread.index, first_warp(plan) * WARP_THREADS);
    let gatherer = Gatherer::new(ptx, plan, (index, plan.stage.gather_warps()), thread.shared);
    let gatherer = gatherer.expect("only a kernel that gathers has warps for it");
    let pipeline = ProducerState::new(ptx, plan, thread);

    ptx.wait_for_prerequisites();
    scheduler.for_each_tile(ptx, |work| {
        let tile = gatherer.tile(ptx, work.place(ptx));
        work.for_each_k_block(ptx, || {
            ptx.keep_rolled();
            pipeline.fill(ptx, |empty| {
                tile.copy(ptx, work.block, ptx.mul(empty.stage, plan.stage.bytes));
                ptx.cp_async_arrive(empty.barrier);
            });
        });
    });
    ptx.cp_async_wait_all();
}
