//! The skinny kernel, for few rows of `a`: one thread loads by TMA, and warpgroups multiply with wgmma.
//!
//! The operands of its wgmmas are swapped, so that few rows waste little of the tensor cores, and each
//! CTA streams its own columns of `b`. The accumulators are then transposed, and leave through shared
//! memory or as split-K partials.

use crate::codegen::epilogue::Epilogue;
use crate::codegen::mainloop::{Warpgroup, WgmmaMainloop, specialise_warps};
use crate::plan::KernelPlan;
use crate::ptx::Ptx;

pub fn emit(ptx: &Ptx, plan: &KernelPlan) {
    let (thread, scheduler) = specialise_warps(ptx, &plan.mainloop, plan.scheduler, &plan.params);
    let (warpgroup, rank) = (Warpgroup::new(ptx, &plan.mainloop, thread), scheduler.rank);
    let mut epilogue = Epilogue::new(ptx, &plan.epilogue, thread, rank, warpgroup.position());
    let mainloop = WgmmaMainloop::new(ptx, &plan.mainloop, warpgroup, rank);

    scheduler.for_each_tile(ptx, |work| {
        epilogue.begin_tile(ptx, work);
        let place = mainloop.run(ptx, work);
        epilogue.visit(ptx, work, place, &mainloop.accumulators);
        epilogue.end_tile(ptx);
    });
}
