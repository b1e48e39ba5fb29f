//! The hardware's own meeting points: named barriers, the cluster barrier and the register pool.

use super::cluster::Cluster;
use super::execute::{Flow, Step};
use super::fault::{Outcome, fault};
use super::order::Clock;
use super::warp::Wait;
use crate::ptx::instruction::{NamedBarrier, Type};
use crate::ptx::{Bounds, volume};

const REGISTERS_PER_SM: u64 = 65_536;

#[derive(Default)]
pub(super) struct NamedBarrierState {
    pub arrived_warps: usize,
    /// `None` stands for all the CTA's warps that have not exited.
    pub expected_warps: Option<usize>,
    arrivals: Clock,
}

#[derive(Default)]
pub(super) struct ClusterBarrier {
    arrivals: Clock,
    last_phase: Clock,
}

/// The registers that a thread starts with, as `setmaxnreg` counts them: all that its bounds allow.
pub(super) fn initial_register_budget(bounds: &Bounds) -> u32 {
    let threads = bounds.max_threads.or(bounds.block.map(volume)).unwrap_or(1);
    let resident_threads = threads.saturating_mul(bounds.min_ctas_per_sm.unwrap_or(1).into());
    let share = (REGISTERS_PER_SM / resident_threads.max(1)).min(256) as u32 / 8 * 8;
    bounds.max_registers.map_or(share, |limit| limit.min(share))
}

impl Cluster<'_> {
    pub fn try_open_named_barrier(&mut self, rank: usize, id: usize) {
        let cta = &mut self.ctas[rank];
        let (warps, barrier) = (&mut self.warps[cta.warps.clone()], &mut cta.barriers[id]);
        let live_warps = || warps.iter().filter(|warp| warp.live != 0).count();
        if barrier.arrived_warps < barrier.expected_warps.unwrap_or_else(live_warps).max(1) {
            return;
        }
        let arrivals = std::mem::take(barrier).arrivals;
        for warp in warps {
            for path in &mut warp.paths {
                if path
                    .wait
                    .take_if(|wait| *wait == Wait::NamedBarrier(id))
                    .is_some()
                {
                    path.pc += 1;
                    warp.clock.join(&arrivals);
                }
            }
        }
    }

    fn try_open_cluster_barrier(&mut self) {
        if self
            .warps
            .iter()
            .any(|warp| warp.live & !warp.cluster_arrived != 0)
        {
            return;
        }
        self.barrier.last_phase.join(&self.barrier.arrivals);
        for warp in &mut self.warps {
            warp.cluster_released |= std::mem::take(&mut warp.cluster_arrived);
            warp.retry(|wait| wait == Wait::ClusterBarrier);
        }
    }

    /// Threads that exit count as arrived at the barriers that wait for every thread.
    pub fn leave_barriers(&mut self, warp: usize) {
        let warp = &mut self.warps[warp];
        let rank = warp.rank;
        warp.release(&mut self.barrier.arrivals);
        self.try_open_cluster_barrier();
        for id in 0..self.ctas[rank].barriers.len() {
            self.try_open_named_barrier(rank, id);
        }
    }
}

impl Step<'_, '_> {
    pub fn named_barrier(&mut self, op: &NamedBarrier) -> Outcome<Flow> {
        let id = self.read_uniform(op.id, Type::U32)? as usize;
        let threads = op
            .threads
            .map(|threads| self.read_uniform(threads, Type::U32))
            .transpose()?;
        if let Some(threads) = threads.filter(|&threads| threads == 0 || threads % 32 != 0) {
            return Err(fault!(
                IllegalInstruction,
                "{threads} threads are not a number of warps"
            ));
        }
        let warp = &mut self.cluster.warps[usize::from(self.site.warp)];
        let rank = warp.rank;
        let cta = &mut self.cluster.ctas[rank];
        let Some(barrier) = cta.barriers.get_mut(id) else {
            return Err(fault!(
                IllegalInstruction,
                "there is no barrier {id}, only 0 to 15"
            ));
        };
        let expected = threads.map(|threads| threads as usize / 32);
        let [mine, theirs] =
            [expected, barrier.expected_warps].map(|n| 32 * n.unwrap_or(cta.warps.len()));
        if barrier.arrived_warps > 0 && mine != theirs {
            return Err(fault!(
                IllegalInstruction,
                "barrier {id} is gathering {theirs} threads, not {mine}"
            ));
        }
        barrier.expected_warps = expected;
        barrier.arrived_warps += 1;
        warp.release(&mut barrier.arrivals);
        if op.waits {
            return Ok(Flow::Block(Wait::NamedBarrier(id)));
        }
        self.cluster.try_open_named_barrier(rank, id);
        Ok(Flow::Next)
    }

    pub fn cluster_arrive(&mut self) -> Outcome {
        let warp = &mut self.cluster.warps[usize::from(self.site.warp)];
        if self.lanes & (warp.cluster_arrived | warp.cluster_released) != 0 {
            return Err(fault!(
                IllegalInstruction,
                "a thread arrives twice with no wait in between"
            ));
        }
        warp.cluster_arrived |= self.lanes;
        warp.release(&mut self.cluster.barrier.arrivals);
        self.cluster.try_open_cluster_barrier();
        Ok(())
    }

    pub fn cluster_wait(&mut self) -> Flow {
        let warp = &mut self.cluster.warps[usize::from(self.site.warp)];
        if self.lanes & !warp.cluster_released != 0 {
            return Flow::Block(Wait::ClusterBarrier);
        }
        warp.cluster_released &= !self.lanes;
        warp.clock.join(&self.cluster.barrier.last_phase);
        Flow::Next
    }

    pub fn set_max_registers(&mut self, count: u32, raises: bool) -> Outcome<Flow> {
        self.require_whole_warp()?;
        let warp = &mut self.cluster.warps[usize::from(self.site.warp)];
        let present = warp.register_budget;
        if count != present && raises != (count > present) {
            let verb = if raises { "raise" } else { "lower" };
            return Err(fault!(
                IllegalInstruction,
                "it cannot {verb} a budget of {present} registers to {count}"
            ));
        }
        let cta = &mut self.cluster.ctas[warp.rank];
        let Some(free) = (cta.free_registers + present).checked_sub(count) else {
            return Ok(Flow::Block(Wait::Registers));
        };
        (cta.free_registers, warp.register_budget) = (free, count);
        for warp in &mut self.cluster.warps[cta.warps.clone()] {
            warp.retry(|wait| wait == Wait::Registers);
        }
        Ok(Flow::Next)
    }
}
