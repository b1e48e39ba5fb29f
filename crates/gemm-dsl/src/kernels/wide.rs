//! The wide kernel: persistent, with one thread that loads and warpgroups that multiply.

use super::accumulate::Accumulators;
use super::load::{Loader, Sharers};
use super::ring::Ring;
use super::schedule::Schedule;
use super::store::Output;
use super::thread::{Rank, Thread};
use crate::hardware::{MMA_ROWS, WARP_THREADS, WARPGROUP_THREADS};
use crate::plan::{Chunk, Param, WidePlan};
use crate::ptx::{Branch, Cmp, ParamKind, Ptx};

const GROUP_WARPS: u32 = WARPGROUP_THREADS / WARP_THREADS;

pub fn emit(ptx: &Ptx, plan: &WidePlan) {
    ptx.comment("Set up. None of this depends on the kernel before, so it may overlap it.");
    let thread = Thread::new(ptx);
    let rank = Rank::new(ptx, plan.cluster_m, plan.cluster_size());
    let schedule = Schedule { plan, rank };
    let ring = Ring {
        thread,
        map: plan.shared,
        stages: plan.stages,
        cluster_size: plan.cluster_size(),
    };
    ptx.when(ptx.test(thread.index, Cmp::Eq, WARP_THREADS), || {
        for (name, kind) in plan.params().map(Param::declaration) {
            if kind == ParamKind::TensorMap {
                ptx.prefetch_tensor_map(ptx.tensor_map(name));
            }
        }
    });
    ring.initialise(ptx, plan.consumer_warps());
    ptx.launch_dependents();

    let move_registers = |budget| {
        if budget != plan.registers.at_entry {
            ptx.set_register_budget(plan.registers.at_entry, budget);
        }
    };
    let is_producer = ptx.test(thread.warp, Cmp::Lt, GROUP_WARPS);
    ptx.if_then("consumer", Branch::Uniform, is_producer, || {
        ptx.comment("Producer: the warpgroup gives up its registers, and one thread of it loads.");
        move_registers(plan.registers.producer);
        let is_first_warp = ptx.test(thread.warp, Cmp::Eq, 0);
        ptx.if_then("idle", Branch::Uniform, is_first_warp, || {
            ptx.if_then("idle", Branch::Divergent, ptx.elect(), || {
                produce(ptx, schedule, ring)
            });
        });
        ptx.exit();
    });
    ptx.comment("Consumers: each warpgroup sums its own rows of the tile.");
    move_registers(plan.registers.consumer);
    consume(ptx, schedule, ring);
}

fn produce(ptx: &Ptx, schedule: Schedule, ring: Ring) {
    let Schedule { plan, rank } = schedule;
    let same_rows = Sharers {
        index: rank.n,
        first_rank: rank.m,
        rank_step: plan.cluster_m,
    };
    let same_columns = Sharers {
        index: rank.m,
        first_rank: ptx.mul(rank.n, plan.cluster_m),
        rank_step: 1,
    };
    let a = Loader::new(ptx, &ring, plan.a, Param::MapA, &same_rows);
    let b = Loader::new(ptx, &ring, plan.b, Param::MapB, &same_columns);
    let ring = ring.producer(ptx);
    schedule.for_each_tile(ptx, Branch::Divergent, |work| {
        let origin = work.origin(ptx);
        ptx.wait_for_prerequisites();
        work.for_each_k_block(ptx, Branch::Divergent, None, || {
            ring.fill(ptx, plan.a.bytes() + plan.b.bytes(), |vacancy| {
                let k = ptx.mul(work.block, plan.tile.k);
                a.load(ptx, vacancy, origin.row, k);
                b.load(ptx, vacancy, origin.column, k);
            });
        });
    });
    ring.drain(ptx);
}

fn consume(ptx: &Ptx, schedule: Schedule, ring: Ring) {
    let (plan, thread) = (schedule.plan, ring.thread);
    let warp = ptx.sub(thread.warp, GROUP_WARPS);
    let group = ptx.named("group", ptx.div_by(warp, GROUP_WARPS));
    let group_row = ptx.mul(group, plan.slabs * MMA_ROWS);
    let warp_row = ptx.mad(ptx.rem_by(warp, GROUP_WARPS), Chunk::ROWS, group_row);
    let staging = ptx.offset(thread.shared, plan.shared.staging);
    let buffers = ptx.mad(warp, plan.store.buffers * Chunk::BUFFER_BYTES, staging);
    let output = Output::new(ptx, &plan.store, thread, buffers, warp_row);
    let accumulators = Accumulators::new(ptx, plan, thread, group);
    let ring = ring.consumer(ptx);
    ptx.wait_for_prerequisites();

    schedule.for_each_tile(ptx, Branch::Uniform, |work| {
        let multiply = |at_most| {
            work.for_each_k_block(ptx, Branch::Uniform, at_most, || {
                let stage = ring.wait_until_full(ptx);
                let has_begun = work.has_begun(ptx);
                accumulators.multiply(ptx, stage, has_begun);
                ptx.mma_wait(1);
                ptx.when(has_begun, || ring.release_previous(ptx));
                ring.advance(ptx);
            });
        };
        for chunk in &output.deferred {
            ptx.comment("Multiply a few K blocks, then store a chunk of the tile before.");
            multiply(Some(ptx.param(Param::StoreSpacing.name())));
            output.store(ptx, chunk);
        }
        ptx.comment("Multiply the remaining K blocks.");
        multiply(None);
        ptx.comment("Find the tile's place while its last wgmmas run.");
        output.aim(ptx, work.origin(ptx));
        ptx.mma_wait(0);
        ptx.when(work.has_begun(ptx), || ring.release_previous(ptx));
        ptx.comment("Round the sums, and store the chunks that no registers are spare to hold.");
        output.take(ptx, &accumulators);
    });
    ptx.comment("Store what is held of the last tile.");
    output.finish(ptx);
}
