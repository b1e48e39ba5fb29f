//! The spare warps that bring scales beside a TMA producer.
//!
//! They share schedulers with the consumers, whose promotions they delay. So they do all that they
//! can once a tile, and not once a K block.

use super::pipeline::{EmptyStage, ProducerState};
use crate::codegen::mainloop::scales::{ScaleIterator, ScaleLoader};
use crate::codegen::scheduler::TileScheduler;
use crate::codegen::util::thread::Thread;
use crate::plan::{MainloopPlan, ScaleRole};
use crate::ptx::{Branch, Ptx};
use crate::spec::Side;
use crate::target::WARP_THREADS;

pub fn load_scales(ptx: &Ptx, plan: &MainloopPlan, scheduler: TileScheduler, thread: Thread) {
    let scales = &plan.stage.scales;
    let lane = ptx.sub(thread.index, plan.warps.consumer_threads() + WARP_THREADS);
    let loaders = ScaleLoader::all(ptx, plan, lane, thread.shared);
    let pipeline = ProducerState::new(ptx, plan, thread);

    if plan.gathers(Side::A) {
        ptx.wait_for_prerequisites();
    }
    scheduler.for_each_tile(ptx, |work| {
        let place = work.place(ptx);
        let iterators = ScaleIterator::all(ptx, &loaders, work, place);
        ptx.when(work.has_block(ptx), || {
            iterators.iter().for_each(|it| it.prefetch(ptx, work))
        });
        ptx.wait_for_prerequisites();
        let bring_all = |empty: &EmptyStage| {
            for iterator in &iterators {
                let bring = || iterator.bring(ptx, work, empty.stage);
                if iterator.scales().role == ScaleRole::Final {
                    let is_last = ptx.not(work.has_next(ptx));
                    ptx.if_then("not_last", Branch::Uniform, is_last, bring);
                } else {
                    bring();
                }
            }
            if scales.any_copied() {
                ptx.cp_async_arrive(empty.barrier);
            }
            if scales.any_converted() {
                ptx.mbarrier_arrive(empty.barrier, false);
            }
        };
        work.for_each_k_block(ptx, || pipeline.fill(ptx, bring_all));
    });
    if scales.any_copied() {
        ptx.cp_async_wait_all();
    }
}
