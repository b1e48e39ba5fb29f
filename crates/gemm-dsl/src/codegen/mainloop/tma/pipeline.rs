//! The TMA pipeline: the mbarriers by which a producer and its consumers hand stages to each other.
//!
//! Each stage has two barriers. *Full* completes when the producer has armed it and all of its bytes
//! and scales have landed. *Empty* completes when every warp that reads the stage has released it,
//! in all the CTAs that share loads, since a multicast overwrites it in several of them at once.

use crate::codegen::util::thread::{Rank, Thread};
use crate::plan::{CtaCount, MainloopPlan, SharedLayout};
use crate::ptx::{Branch, Cmp, Ptx, Reg, Shared};
use crate::spec::Side;
use crate::target::WARP_THREADS;

/// A role's position in the pipeline.
struct State<'a> {
    plan: &'a MainloopPlan,
    shared: Reg<u32>,
    stage: Reg<u32>,
    parity: Reg<u32>,
}

pub struct ProducerState<'a>(State<'a>);

pub struct ConsumerState<'a> {
    state: State<'a>,
    previous: Reg<u32>,
    /// Lane `i` signals the `i`th of the CTAs that share loads.
    signals: Reg<bool>,
    signalled_cta: Reg<u32>,
}

/// A stage that is being filled, and its full barrier.
pub struct EmptyStage {
    pub stage: Reg<u32>,
    pub barrier: Shared,
}

/// Sets the barriers up, and waits until every CTA of the cluster has.
pub fn initialise(ptx: &Ptx, plan: &MainloopPlan, thread: Thread) {
    let of_spares = plan.stage.scales.arrivals() + plan.stage.gather_warps() * WARP_THREADS;
    let (sharers, arrivals) = (plan.tile.sharing(), 1 + of_spares);
    let at = |offset, stage| Shared(thread.shared, offset + stage * SharedLayout::BARRIER_BYTES);
    let is_first = ptx.test(thread.index, Cmp::Eq, 0);
    ptx.if_then("initialised", Branch::Divergent, is_first, || {
        let releases = sharers.times(ptx, plan.warps.tile_warps());
        for stage in 0..plan.stages {
            ptx.mbarrier_init(at(plan.shared.full_barriers, stage), arrivals);
            ptx.mbarrier_init(at(plan.shared.empty_barriers, stage), releases);
        }
        ptx.mbarrier_init_fence();
    });
    sharers.branch(ptx, |are_several| match are_several {
        true => ptx.sync_cluster(),
        false => ptx.sync_threads(0, plan.warps.threads),
    });
}

impl<'a> State<'a> {
    fn new(ptx: &Ptx, plan: &'a MainloopPlan, thread: Thread, parity: u32) -> Self {
        Self {
            plan,
            shared: thread.shared,
            stage: ptx.variable("stage", 0),
            parity: ptx.variable("parity", parity),
        }
    }

    /// Waits for this stage's barrier among those at an offset. Gives the address that such offsets
    /// count from.
    fn wait(&self, ptx: &Ptx, label: &'static str, offset: u32) -> Reg<u32> {
        let barriers = ptx.mad(self.stage, SharedLayout::BARRIER_BYTES, self.shared);
        ptx.mbarrier_wait(label, Shared(barriers, offset), self.parity);
        barriers
    }

    fn advance(&self, ptx: &Ptx) {
        ptx.increase(self.stage, 1);
        let wraps = ptx.test(self.stage, Cmp::Eq, self.plan.stage_count().value(ptx));
        ptx.when(wraps, || {
            ptx.set(self.stage, 0);
            ptx.toggle(self.parity, 1);
        });
    }
}

impl<'a> ProducerState<'a> {
    pub fn new(ptx: &Ptx, plan: &'a MainloopPlan, thread: Thread) -> Self {
        // A new barrier counts as having completed a phase of parity 1, so every stage starts empty.
        Self(State::new(ptx, plan, thread, 1))
    }

    /// Waits for the next stage to be empty. `write` must arrive on its barrier.
    pub fn fill(&self, ptx: &Ptx, write: impl FnOnce(&EmptyStage)) {
        let State { plan, stage, .. } = self.0;
        let barriers = self.0.wait(ptx, "wait_empty", plan.shared.empty_barriers);
        let barrier = Shared(barriers, plan.shared.full_barriers);
        write(&EmptyStage { stage, barrier });
        self.0.advance(ptx);
    }

    /// Keeps the CTA alive until no peer can signal it any more.
    pub fn drain(&self, ptx: &Ptx) {
        let plan = self.0.plan;
        plan.tile.sharing().if_several(ptx, || {
            ptx.comment("Outlive the peers' last signals.");
            let drained = ptx.variable("drained", 0);
            ptx.repeat("drain", Branch::Divergent, || {
                self.fill(ptx, |_| {});
                ptx.increase(drained, 1);
                ptx.test(drained, Cmp::Lt, plan.stage_count().value(ptx))
            });
        });
    }
}

impl<'a> ConsumerState<'a> {
    pub fn new(ptx: &Ptx, plan: &'a MainloopPlan, thread: Thread, rank: Rank) -> Self {
        let (Thread { lane, shared, .. }, sharers) = (thread, plan.tile.sharing());
        let signalled_cta = match sharers {
            CtaCount::Const(1) => shared,
            _ => ptx.map_to_peer(
                shared,
                ptx.add(rank.first_sharer, sharers.remainder(ptx, lane)),
            ),
        };
        Self {
            state: State::new(ptx, plan, thread, 0),
            previous: ptx.variable("previous_stage", 0),
            signals: ptx.named("signals", ptx.test(lane, Cmp::Lt, sharers.value(ptx))),
            signalled_cta,
        }
    }

    pub fn stage(&self) -> Reg<u32> {
        self.state.stage
    }

    pub fn previous_stage(&self) -> Reg<u32> {
        self.previous
    }

    pub fn wait_until_full(&self, ptx: &Ptx) {
        let state = &self.state;
        state.wait(ptx, "wait_full", state.plan.shared.full_barriers);
        if state.plan.gathers(Side::A) && state.plan.wgmma().is_some() {
            // `cp.async` does not write through the proxy that wgmmas read through.
            ptx.async_proxy_fence();
        }
    }

    pub fn advance(&self, ptx: &Ptx) {
        ptx.set(self.previous, self.state.stage);
        self.state.advance(ptx);
    }

    /// Moves on by so many stages, which it neither reads nor releases. The kernel must not be flexible.
    pub fn skip(&self, ptx: &Ptx, count: Reg<u32>) {
        let State { stage, parity, .. } = self.state;
        let (stages, reached) = (self.state.plan.stages, ptx.add(stage, count));
        let laps = ptx.div_by(reached, stages);
        ptx.set(stage, ptx.sub(reached, ptx.mul(laps, stages)));
        ptx.set(parity, ptx.xor(parity, ptx.and(laps, 1)));
    }

    /// Must precede the release of a stage that the lanes have loaded operands from themselves. A
    /// release can overtake loads that are still queued, and TMA would then overwrite what they read.
    pub fn await_loads(&self, ptx: &Ptx) {
        ptx.async_proxy_fence();
    }

    /// Releases the stage before the current one, which this warp has finished reading.
    pub fn release_previous(&self, ptx: &Ptx) {
        let plan = self.state.plan;
        let barriers = ptx.mad(
            self.previous,
            SharedLayout::BARRIER_BYTES,
            self.signalled_cta,
        );
        let empty = Shared(barriers, plan.shared.empty_barriers);
        let is_remote = plan.tile.sharing() != CtaCount::Const(1);
        ptx.when(self.signals, || ptx.mbarrier_arrive(empty, is_remote));
    }
}
