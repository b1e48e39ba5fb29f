//! The wide and skinny kernels: one thread loads, and warpgroups multiply.
//!
//! The skinny kernel is the wide one with the operands of its wgmmas swapped, so that few rows of
//! `a` waste little of the tensor cores, and each CTA streams its own columns of `b`.

use super::apply::Applier;
use super::cooperate::Partial;
use super::factors::FactorSource;
use super::groups::Groups;
use super::inputs;
use super::load::{Loader, Sharers, Strip};
use super::multiply::Multiplier;
use super::param;
use super::place::{Place, Tiling};
use super::ring::Ring;
use super::scale_load::load_scales;
use super::schedule::Schedule;
use super::store::Output;
use super::sum::Summation;
use super::thread::{Rank, Thread, sync_consumers};
use crate::hardware::{MMA_ROWS, WARP_THREADS, WARPGROUP_THREADS};
use crate::plan::{Chunk, Param, Scheme, TiledPlan};
use crate::ptx::{Branch, Cmp, ParamKind, Ptx, Reg, Shared};
use crate::{Batch, Side};

const GROUP_WARPS: u32 = WARPGROUP_THREADS / WARP_THREADS;
/// A tile's matrix inputs are requested this many K blocks before its end: in time to arrive, and too
/// late to be evicted.
const INPUT_LEAD: u32 = 6;

pub fn emit(ptx: &Ptx, plan: &TiledPlan) {
    ptx.comment("Set up. None of this depends on the kernel before, so it may overlap it.");
    let thread = Thread::new(ptx);
    let groups = Groups {
        table: Shared(thread.shared, plan.shared.group_table),
        tile_rows: Some(plan.cluster_tile()[0]),
        alignment: plan.output.group_alignment,
    };
    // Each role finds its rank anew: ptxas spills what one role keeps for another.
    let schedule = || Schedule {
        plan,
        rank: Rank::new(ptx, plan),
        tiling: Tiling {
            batch: plan.output.batch,
            groups,
        },
    };
    let ring = Ring {
        thread,
        map: plan.shared,
        stages: plan.stages,
        sharers: plan.sharing_ctas(),
    };
    let consumer_warps = plan.warps.consumers * GROUP_WARPS;
    ptx.when(
        ptx.test(thread.index, Cmp::Eq, plan.consumer_threads()),
        || {
            for (name, kind) in plan.params.iter().map(|param| param.declaration()) {
                if kind == ParamKind::TensorMap {
                    ptx.prefetch_tensor_map(ptx.tensor_map(name));
                }
            }
        },
    );
    ring.initialise(
        ptx,
        plan.warps.threads,
        consumer_warps,
        plan.scales.arrivals(),
    );
    ptx.launch_dependents();
    if plan.output.batch == Batch::Grouped {
        groups.survey(ptx, thread.index, plan.warps.threads);
    }

    let move_registers = |budget| {
        if budget != plan.warps.registers.at_entry {
            ptx.set_register_budget(plan.warps.registers.at_entry, budget);
        }
    };
    let is_producer = ptx.test(thread.warp, Cmp::Ge, consumer_warps);
    ptx.if_then("consumer", Branch::Uniform, is_producer, || {
        move_registers(plan.warps.registers.producer);
        if plan.scales.warps > 0 {
            ptx.comment("Spare warps bring the scales.");
            let spare = ptx.sub(thread.warp, consumer_warps + 1);
            ptx.if_then(
                "not_spare",
                Branch::Uniform,
                ptx.test(spare, Cmp::Lt, plan.scales.warps),
                || {
                    load_scales(ptx, schedule(), ring);
                    ptx.exit();
                },
            );
        }
        ptx.comment("Producer: one thread loads.");
        let is_first_warp = ptx.test(thread.warp, Cmp::Eq, consumer_warps);
        ptx.if_then("idle", Branch::Uniform, is_first_warp, || {
            ptx.if_then("idle", Branch::Divergent, ptx.elect(), || {
                produce(ptx, schedule(), ring)
            });
        });
        ptx.exit();
    });
    ptx.comment("Consumers: each warpgroup sums its own part of the tile.");
    move_registers(plan.warps.registers.consumer);
    consume(ptx, schedule(), ring);
}

fn produce(ptx: &Ptx, schedule: Schedule, ring: Ring) {
    let Schedule { plan, rank, .. } = schedule;
    let same_rows = Sharers {
        index: rank.n,
        first_rank: ptx.add(rank.first_sharer, rank.m),
        rank_step: plan.cluster_m,
    };
    let same_columns = Sharers {
        index: rank.m,
        first_rank: ptx.mad(rank.n, plan.cluster_m, rank.first_sharer),
        rank_step: 1,
    };
    let a = Loader::new(ptx, &ring, plan.a, Param::MapA, &same_rows);
    let b = Loader::new(ptx, &ring, plan.b, Param::MapB, &same_columns);
    let evict_first = ptx.evict_first();
    let prefetch = ptx.variable("prefetch", param(ptx, Param::Prefetch));
    let stage_bytes = ptx.mad(
        schedule.tile_columns(ptx),
        plan.line_bytes()[1],
        plan.a.bytes(),
    );
    let ring = ring.producer(ptx);
    schedule.for_each_item(ptx, Branch::Divergent, |work| {
        let place = work.place(ptx);
        let [(of_a, a_is_streamed), (of_b, b_is_streamed)] =
            Side::BOTH.map(|side| strip(ptx, place, side));
        // A box that several CTAs prefetch at once costs more time than it saves.
        ptx.comment("L2 stays coherent, so it may fill while the kernel before still writes.");
        work.for_each_k_block(ptx, Branch::Divergent, Some(prefetch), || {
            ptx.when(b_is_streamed, || b.prefetch(ptx, of_b, work.block));
            ptx.when(a_is_streamed, || a.prefetch(ptx, of_a, work.block));
        });
        work.rewind(ptx);
        ptx.set(prefetch, 0);
        ptx.wait_for_prerequisites();
        work.for_each_k_block(ptx, Branch::Divergent, None, || {
            ring.fill(ptx, stage_bytes, |vacancy| {
                // Neighbouring SMs' requests for one line merge on the way to L2, but not if they carry
                // a cache hint, even a neutral one.
                let load_b = |policy| b.load(ptx, vacancy, of_b, work.block, policy);
                ptx.if_else(
                    "shared_b",
                    b_is_streamed,
                    || load_b(Some(evict_first)),
                    || load_b(None),
                );
                a.load(ptx, vacancy, of_a, work.block, None);
            });
        });
    });
    ring.drain(ptx);
}

/// What a tile takes of an operand, and whether no other tile does: if all of the other operand's rows
/// lie in one, and no other batch shares it.
fn strip(
    ptx: &Ptx,
    Place {
        origin,
        owner,
        tiles_m,
    }: Place,
    side: Side,
) -> (Strip, Reg<bool>) {
    let mut readers = side.of([param(ptx, Param::TilesN), tiles_m]);
    let batch = owner.batch_of(side).map(|batch| {
        let last = param(ptx, side.of([Param::LastBatchA, Param::LastBatchB]));
        readers = ptx.add(
            readers,
            ptx.sub(ptx.sub(param(ptx, Param::Batches), 1), last),
        );
        ptx.min(batch, last)
    });
    let row = side.of([origin.row, origin.column]);
    (Strip { row, batch }, ptx.test(readers, Cmp::Eq, 1))
}

fn consume(ptx: &Ptx, schedule: Schedule, ring: Ring) {
    let (plan, thread) = (schedule.plan, ring.thread);
    let group = ptx.named("group", ptx.div_by(thread.warp, GROUP_WARPS));
    let group_row = ptx.mul(group, plan.warps.slabs * MMA_ROWS);
    let warp_row = ptx.mad(ptx.rem_by(thread.warp, GROUP_WARPS), Chunk::ROWS, group_row);
    let output = plan.store.as_ref().map(|store| {
        let staging = ptx.offset(thread.shared, plan.shared.staging);
        let buffers = ptx.mad(thread.warp, store.buffers * Chunk::BUFFER_BYTES, staging);
        Output::new(ptx, (store, &plan.output), thread, buffers, warp_row)
    });
    let multiplier = Multiplier::new(ptx, plan, thread, group, warp_row);
    let ring = ring.consumer(ptx, schedule.rank.first_sharer);
    if plan.narrows {
        clear_unloaded_rows(ptx, schedule, thread);
    }
    ptx.wait_for_prerequisites();
    let factors = FactorSource::new(ptx, plan, thread, warp_row);
    let summation = Summation::new(ptx, plan, ring, multiplier, factors);
    let accumulators = &summation.accumulators;

    schedule.for_each_item(ptx, Branch::Uniform, |work| {
        let prefetch_inputs = || {
            ptx.comment("Bring the epilogue's inputs into L2.");
            inputs::prefetch(ptx, plan, work.place(ptx), thread.index);
        };
        if plan.scheme == Scheme::Cluster && !plan.output.inputs().is_empty() {
            prefetch_inputs();
        }
        let run = summation.begin(ptx, work);
        if let Some(output) = &output {
            for chunk in &output.deferred {
                ptx.comment("Multiply a few K blocks, then store a chunk of the tile before.");
                summation.add_blocks(ptx, &run, Some(param(ptx, Param::StoreSpacing)));
                output.store(ptx, chunk);
            }
            if plan.output.has_matrices() {
                summation.add_blocks(ptx, &run, Some(work.blocks_before_last(ptx, INPUT_LEAD)));
                prefetch_inputs();
            }
        }
        ptx.comment("Multiply the remaining K blocks.");
        summation.add_blocks(ptx, &run, None);
        let corner = || accumulators.corner(ptx, thread.lane, warp_row);
        let inline = plan
            .store
            .as_ref()
            .filter(|_| plan.output.epilogue.is_some());
        let (place, applier) = summation.finish(ptx, run, |place| {
            inline.map(|store| {
                (
                    Applier::new(ptx, plan, place, corner(), thread.lane),
                    store.eights_at_once,
                )
            })
        });

        let partial = || Partial {
            schedule,
            thread,
            accumulators,
            corner: corner(),
            place,
        };
        let store_whole = |output: &Output| {
            if let Some((applier, eights_at_once)) = &applier {
                ptx.comment("The epilogue.");
                applier.apply(ptx, accumulators, *eights_at_once);
            }
            ptx.comment(
                "Round the sums, and store the chunks that no registers are spare to hold.",
            );
            output.aim(ptx, place);
            output.take(ptx, accumulators);
        };
        let write_piece = || {
            ptx.comment("Leave the sums in the workspace, for the reduce kernel.");
            partial().write_to_slot(ptx, work.slot(ptx));
        };
        match (&output, plan.scheme) {
            (Some(output), Scheme::StreamK) => {
                let is_whole = ptx.test(work.item, Cmp::Lt, param(ptx, Param::WholeTiles));
                ptx.if_else(
                    "piece",
                    is_whole,
                    || store_whole(output),
                    || {
                        output.aim_nowhere(ptx);
                        write_piece();
                    },
                );
            }
            (Some(output), _) => store_whole(output),
            (None, Scheme::Cluster) => partial().reduce_in_cluster(ptx),
            (None, _) => write_piece(),
        }
    });
    if let Some(output) = &output {
        ptx.comment("Store what is held of the last tile.");
        output.finish(ptx);
    }
}

/// A narrowed tile leaves rows of each stage that no load writes and every wgmma reads.
fn clear_unloaded_rows(ptx: &Ptx, schedule: Schedule, thread: Thread) {
    const VECTOR_BYTES: u32 = 16;
    let TiledPlan {
        b, stages, shared, ..
    } = schedule.plan;
    ptx.comment("Clear the rows of b that this launch's narrower tile leaves out.");
    let loaded_bytes = ptx.mul(schedule.tile_columns(ptx), b.swizzle_bytes);
    let next = ptx.variable("cleared", ptx.mad(thread.index, VECTOR_BYTES, loaded_bytes));
    let zeros = [ptx.copy(0_u32); 4];
    ptx.while_loop(
        "clear",
        Branch::Divergent,
        || ptx.test(next, Cmp::Lt, b.panel_bytes()),
        || {
            let address = ptx.add(thread.shared, next);
            for stage in 0..*stages {
                for panel in 0..b.panels {
                    ptx.store(
                        Shared(
                            address,
                            stage * shared.stage_bytes + b.offset + panel * b.panel_bytes(),
                        ),
                        &zeros,
                    );
                }
            }
            ptx.increase(next, schedule.plan.consumer_threads() * VECTOR_BYTES);
        },
    );
    ptx.async_proxy_fence();
    ptx.sync_warp();
    sync_consumers(ptx, schedule.plan);
}
