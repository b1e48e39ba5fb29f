//! Copies the rows of `a` that a list picks to a stage, with `cp.async`.
//!
//! Adjacent threads take the vectors of one line of a panel, and a *pass* is the lines that all take at
//! once. A spare warp has no registers for the row of each pass. So the threads of a line hold one row
//! each, and hand them round by shuffles.

use super::swizzle::Cursor;
use crate::codegen::param;
use crate::codegen::scheduler::TileCoord;
use crate::codegen::util::address::in_batch;
use crate::plan::{MainloopPlan, OperandTile, Param};
use crate::ptx::{Cmp, Global, Ptx, Reg, Shared};
use crate::spec::Side;
use crate::target::VECTOR_BYTES;

/// Stands for a row of zeros.
const ABSENT: u32 = u32::MAX;

/// A thread's share of every tile.
#[derive(Clone, Copy)]
pub struct Gatherer {
    tile: OperandTile,
    may_be_sorted: bool,
    /// The threads of a line, and the lines of a pass.
    line_vectors: u32,
    pass_lines: u32,
    /// Its line in the first pass, and its vector of each.
    line: Reg<u32>,
    vector: Reg<u32>,
    destination: Cursor,
}

/// Its share of one tile's rows, all along K.
pub struct GatheredTile {
    gatherer: Gatherer,
    /// Its vector of the first K block, in the first row of `a`.
    first: Reg<u64>,
    /// For each run of passes, the row that it holds for the threads of its line.
    rows: Vec<Reg<u32>>,
}

impl Gatherer {
    /// `index` counts among the `threads` that copy. There is none unless `a` is gathered.
    pub fn new(
        ptx: &Ptx,
        plan: &MainloopPlan,
        (index, threads): (Reg<u32>, u32),
        shared: Reg<u32>,
    ) -> Option<Self> {
        let (gather, tile) = (plan.stage.gather?, *plan.operand(Side::A));
        let line_vectors = tile.swizzle_bytes / VECTOR_BYTES;
        let line = ptx.div_by(index, line_vectors);
        let vector = ptx.rem_by(index, line_vectors);
        let element = ptx.mul(vector, VECTOR_BYTES / tile.dtype.bytes());
        Some(Self {
            tile,
            may_be_sorted: gather.may_be_sorted,
            line_vectors,
            pass_lines: threads / line_vectors,
            line,
            vector,
            destination: Cursor::in_line(ptx, tile, shared, [line, element]),
        })
    }

    /// Reads the list, which the kernel before may have written.
    pub fn tile(self, ptx: &Ptx, place: TileCoord) -> GatheredTile {
        let own = ptx.mad(self.vector, self.pass_lines, self.line);
        let row_of_run = |first_line| {
            let row = ptx.add(place.origin.row, ptx.offset(own, first_line));
            let mut source = place.owner.source_row(ptx, row);
            if self.may_be_sorted {
                let is_sorted = ptx.test(param(ptx, Param::IsSorted), Cmp::Ne, 0);
                source.index = ptx.select(is_sorted, row, source.index);
            }
            ptx.named(
                "source_row",
                ptx.select(source.exists, source.index, ABSENT),
            )
        };
        let runs = (0..self.tile.lines).step_by((self.line_vectors * self.pass_lines) as usize);
        let (a, batch) = (Param::Operand(Side::A), place.owner.batch_of(Side::A));
        let a = in_batch(
            ptx,
            ptx.param(a.name()),
            batch,
            Param::BatchStride(Side::A).name(),
        );
        GatheredTile {
            gatherer: self,
            first: ptx.mad_wide(self.vector, VECTOR_BYTES, a),
            rows: runs.map(row_of_run).collect(),
        }
    }
}

impl GatheredTile {
    /// Copies a K block to the stage that starts so many bytes after the first. Whole warps come here.
    pub fn copy(&self, ptx: &Ptx, block: Reg<u32>, stage: Reg<u32>) {
        let Gatherer { tile, vector, .. } = self.gatherer;
        let (depth, bytes) = (tile.depth(), tile.dtype.bytes());
        let source = ptx.mad_wide(block, depth * bytes, self.first);
        let left = ptx.sub(param(ptx, Param::K), ptx.mul(block, depth));
        let whole = || {
            self.for_each_vector(ptx, source, stage, |is_absent, _, to, from| {
                ptx.cp_async_vector_unless(is_absent, to, from)
            })
        };
        let partial = || {
            let in_panel = |panel| {
                let start = ptx.mad(vector, VECTOR_BYTES, panel * tile.swizzle_bytes);
                let after = ptx.sub(ptx.max(ptx.mul(left, bytes), start), start);
                ptx.min(after, VECTOR_BYTES)
            };
            self.for_each_vector(ptx, source, stage, |is_absent, panel, to, from| {
                ptx.cp_async_vector(to, from, Some(ptx.select(is_absent, 0, in_panel(panel))))
            })
        };
        ptx.if_else("end_of_k", ptx.test(left, Cmp::Ge, depth), whole, partial);
    }

    /// Gives `copy` whether each vector's row is absent, its panel, and where it goes to and comes from.
    fn for_each_vector(
        &self,
        ptx: &Ptx,
        source: Reg<u64>,
        stage: Reg<u32>,
        copy: impl Fn(Reg<bool>, u32, Shared, Global),
    ) {
        let Gatherer {
            tile,
            line_vectors,
            pass_lines,
            line,
            ..
        } = self.gatherer;
        let destination = self.gatherer.destination.in_stage(stage);
        // A launch refuses a pitch that has more bits.
        let pitch = ptx.resize::<u32, u64>(ptx.param(Param::Pitch(Side::A).name()));
        for pass in 0..tile.lines.div_ceil(pass_lines) {
            let held = self.rows[(pass / line_vectors) as usize];
            let row = ptx.shuffle_within(held, pass % line_vectors, line_vectors);
            let is_absent = ptx.test(row, Cmp::Eq, ABSENT);
            let (from, top) = (ptx.mad_wide(row, pitch, source), pass * pass_lines);
            let copy_line = || {
                for panel in 0..tile.panels {
                    let to = destination.at_line(ptx, [top, panel * tile.box_size()[0]]);
                    copy(
                        is_absent,
                        panel,
                        to,
                        Global(from, panel * tile.swizzle_bytes),
                    );
                }
            };
            match tile.lines - top {
                left if left >= pass_lines => copy_line(),
                left => ptx.when(ptx.test(line, Cmp::Lt, left), copy_line),
            }
        }
    }
}
