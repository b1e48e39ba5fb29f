//! Where a CTA's tile and each of its jobs lie, and how a job's accumulators reach the epilogue.

use super::{divide_by, own, staged_matrix};
use crate::codegen::epilogue::{Edges, Unit, UnitEpilogue, move_up};
use crate::codegen::param;
use crate::codegen::scheduler::{Coord, Owner};
use crate::codegen::util::thread::Thread;
use crate::plan::{Count, Param, SmallMath, SmallParam, SmallPlan, UNIT};
use crate::ptx::{Branch, Cmp, Number, Ptx, Reg, Special};
use crate::spec::{Batch, Side};
use crate::target::WARP_THREADS;

/// The first batch of a CTA's tile, if there are batches, and its corner in each.
#[derive(Clone, Copy)]
pub struct TilePlace {
    pub batch: Option<Reg<u32>>,
    pub origin: Coord,
}

/// One worker's job.
pub struct Job {
    /// Which of the tile's jobs it is along M and along N.
    pub index: Coord,
    /// Where its matrix of each operand starts in shared memory.
    pub staged: [Reg<u32>; 2],
    /// Its own batch, and the tile's corner.
    place: TilePlace,
    /// A worker with no job of its own repeats another, and writes nothing.
    is_wanted: Reg<bool>,
}

/// A thread's finished accumulators: those of a unit in each of some rows.
pub struct Rows<S> {
    /// Where the first lies in the tile, and the rows from each to the next.
    pub first: Coord,
    pub step: Reg<u32>,
    pub accumulators: Vec<Vec<Reg<S>>>,
}

impl TilePlace {
    pub fn new(ptx: &Ptx, plan: &SmallPlan) -> Self {
        let (matrix, index) = split(ptx, plan, ptx.special(Special::Cta), Count::Tiles);
        let start = |side| {
            let jobs = own(ptx, SmallParam::Count(Count::Jobs(side)));
            ptx.mul(index.of(side), ptx.mul(jobs, plan.job_extent(side)))
        };
        Self {
            batch: matrix.map(|it| ptx.mul(it, own(ptx, SmallParam::Matrices))),
            origin: Coord {
                row: ptx.named("tile_row", start(Side::A)),
                column: ptx.named("tile_column", start(Side::B)),
            },
        }
    }
}

/// The matrix, if there are batches, and the place of one of some things that are counted along rows.
fn split(
    ptx: &Ptx,
    plan: &SmallPlan,
    index: Reg<u32>,
    count: fn(Side) -> Count,
) -> (Option<Reg<u32>>, Coord) {
    let (row, column) = divide_by(ptx, index, count(Side::B));
    if plan.output.batch == Batch::Single {
        return (None, Coord { row, column });
    }
    let (matrix, row) = divide_by(ptx, row, count(Side::A));
    (Some(matrix), Coord { row, column })
}

impl Job {
    /// Runs `body` on each of the worker's jobs. The lanes of a warp stay together.
    pub fn for_each(
        ptx: &Ptx,
        plan: &SmallPlan,
        thread: Thread,
        tile: TilePlace,
        body: impl FnOnce(&Self),
    ) {
        ptx.comment("Take the tile's jobs in turn.");
        let (jobs, in_warp) = (
            own(ptx, SmallParam::Jobs),
            WARP_THREADS / plan.worker_threads(),
        );
        let first = ptx.variable("job", ptx.mul(thread.warp, in_warp));
        let remains = || ptx.test(first, Cmp::Lt, jobs);
        ptx.while_loop("next_job", Branch::Uniform, remains, || {
            ptx.keep_rolled();
            let job = match plan.math {
                SmallMath::Fma => ptx.add(first, thread.lane),
                SmallMath::Mma => first,
            };
            let mut is_wanted = ptx.test(job, Cmp::Lt, jobs);
            let (matrix, index) = split(ptx, plan, ptx.min(job, ptx.sub(jobs, 1)), Count::Jobs);
            let batch = tile.batch.zip(matrix).map(|(first, matrix)| {
                let (batch, batches) = (ptx.add(first, matrix), param(ptx, Param::Batches));
                is_wanted = ptx.and(is_wanted, ptx.test(batch, Cmp::Lt, batches));
                ptx.min(batch, ptx.sub(batches, 1))
            });
            body(&Self {
                index,
                staged: Side::BOTH.map(|side| staged_matrix(ptx, side, matrix)),
                place: TilePlace { batch, ..tile },
                is_wanted,
            });
            ptx.increase(first, plan.workers());
        });
    }

    /// Runs `body` for each step along K. After each it moves every address on by its amount.
    pub fn along_k(
        ptx: &Ptx,
        plan: &SmallPlan,
        addresses: [Reg<u32>; 2],
        body: impl FnOnce([Reg<u32>; 2]),
    ) {
        let (k, cursors) = (
            ptx.variable("depth", 0),
            addresses.map(|it| ptx.variable("cursor", it)),
        );
        ptx.repeat("next_step", Branch::Uniform, || {
            ptx.keep_rolled();
            body(cursors);
            for side in Side::BOTH {
                let each = match side.of(plan.is_mn_major) {
                    true => own(ptx, SmallParam::StagedPitch(side)),
                    false => ptx.copy(plan.input.bytes()),
                };
                ptx.increase(side.of(cursors), ptx.mul(each, plan.job.k));
            }
            ptx.increase(k, plan.job.k);
            ptx.test(k, Cmp::Lt, param(ptx, Param::K))
        });
    }

    /// Takes the rows through the epilogue. If it cannot take all at once, its code stands in a loop.
    pub fn finish<S: Number>(&self, ptx: &Ptx, plan: &SmallPlan, rows: Rows<S>) {
        let (output, TilePlace { batch, origin }) = (&plan.output, self.place);
        let epilogue = UnitEpilogue {
            output,
            owner: Owner {
                batch,
                ..Owner::default()
            },
            bottom: param(ptx, Param::M),
            finishes: None,
            edges: Edges::Checked,
        };
        let count = rows.accumulators.len() as u32;
        let most = match output.computes() {
            true => output.units_at_once(1),
            false => count,
        };
        let at_once = 1 << most.min(count).ilog2();
        let of_turn = |rows: &[Vec<Reg<S>>]| rows.concat();
        let turns = Vec::from_iter(rows.accumulators.chunks(at_once as usize).map(of_turn));
        let top = ptx.add(origin.row, rows.first.row);
        let column = ptx.div_by(ptx.add(origin.column, rows.first.column), output.pairing());
        let run = |first: Reg<u32>| {
            let unit = |index| Unit {
                at: Coord {
                    row: ptx.mad(ptx.offset(first, index), rows.step, top),
                    column,
                },
                is_wanted: self.is_wanted,
                edges: epilogue.edges,
            };
            let runs = turns[0].as_chunks::<{ UNIT as usize }>().0;
            epilogue.run(ptx, &Vec::from_iter((0..at_once).map(unit)), |_| {
                runs.to_vec()
            });
        };
        if at_once == count {
            return run(ptx.copy(0));
        }
        ptx.for_each("next_rows", 0..count, at_once, |first| {
            run(first);
            move_up(ptx, &turns, &[]);
        });
    }
}
