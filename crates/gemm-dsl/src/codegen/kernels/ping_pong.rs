//! The wide kernel in ping-pong: two consumers take the CTA's tiles in turn, each a whole tile.
//!
//! While one multiplies, the other runs its epilogue. Whatever a consumer does between its own wgmmas leaves
//! the tensor cores idle, so it starts its loads before its turn, and defers no stores.

use crate::codegen::epilogue::Epilogue;
use crate::codegen::mainloop::{Turns, Warpgroup, WgmmaMainloop, specialise_warps};
use crate::plan::{KernelPlan, MatrixLoads};
use crate::ptx::Ptx;

pub fn emit(ptx: &Ptx, plan: &KernelPlan) {
    let (thread, scheduler) = specialise_warps(ptx, &plan.mainloop, plan.scheduler, &plan.params);
    let (warpgroup, rank) = (Warpgroup::new(ptx, &plan.mainloop, thread), scheduler.rank);
    let mut epilogue = Epilogue::new(ptx, &plan.epilogue, thread, rank, warpgroup.position());
    let turns = Turns::new(ptx, thread);
    let next_consumer = ptx.variable("next_consumer", 0);
    let mainloop = WgmmaMainloop::new(ptx, &plan.mainloop, warpgroup, rank);
    let loads = plan.epilogue.store().map(|it| it.matrix_loads);
    let has_halves = loads == Some(MatrixLoads::StagedByHalves);

    scheduler.for_each_tile(ptx, |work| {
        let own_tile = || {
            let place = work.place(ptx);
            epilogue.load_inputs(ptx, place);
            let midway = has_halves.then_some(|| epilogue.midway(ptx, place));
            mainloop.run_in_turn(ptx, work, place, turns, midway);
            epilogue.visit(ptx, work, place, &mainloop.accumulators);
            epilogue.end_tile(ptx);
        };
        let is_own = turns.is_of(ptx, next_consumer);
        ptx.if_else("others_tile", is_own, own_tile, || mainloop.skip(ptx, work));
        ptx.toggle(next_consumer, 1);
    });
    epilogue.finish(ptx);
}
