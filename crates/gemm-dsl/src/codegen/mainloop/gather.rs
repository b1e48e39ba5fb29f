//! Copies the rows of `a` that a list picks to a stage, with `cp.async`.
//!
//! Adjacent lanes take the vectors of one line of a panel, and a *pass* is the lines that a warp takes at
//! once. Warps take two passes each in turn, which is a period of any swizzle. A spare warp has no registers
//! for the row of each pass. So the lanes of a line hold one row each, and hand them round by shuffles.

use super::swizzle::Cursor;
use crate::codegen::param;
use crate::codegen::scheduler::TileCoord;
use crate::codegen::util::address::in_batch;
use crate::plan::{MainloopPlan, OperandTile, Param};
use crate::ptx::{Cmp, Global, Ptx, Reg, Shared};
use crate::spec::Side;
use crate::target::{VECTOR_BYTES, WARP_THREADS};

/// Stands for a row of zeros.
const ABSENT: u32 = u32::MAX;

/// A thread's share of every tile.
#[derive(Clone, Copy)]
pub struct Gatherer {
    tile: OperandTile,
    may_be_sorted: bool,
    /// The lanes of a line, and the lines of a pass.
    line_vectors: u32,
    pass_lines: u32,
    warps: u32,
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
    /// `index` counts among the threads of the `warps` that copy. There is none unless `a` is gathered.
    pub fn new(
        ptx: &Ptx,
        plan: &MainloopPlan,
        (index, warps): (Reg<u32>, u32),
        shared: Reg<u32>,
    ) -> Option<Self> {
        let (gather, tile) = (plan.stage.gather?, *plan.operand(Side::A));
        let line_vectors = tile.swizzle_bytes / VECTOR_BYTES;
        let pass_lines = WARP_THREADS / line_vectors;
        let in_pass = ptx.div_by(ptx.rem_by(index, WARP_THREADS), line_vectors);
        let line = ptx.mad(ptx.div_by(index, WARP_THREADS), 2 * pass_lines, in_pass);
        let vector = ptx.rem_by(index, line_vectors);
        let element = ptx.mul(vector, VECTOR_BYTES / tile.dtype.bytes());
        Some(Self {
            tile,
            may_be_sorted: gather.may_be_sorted,
            line_vectors,
            pass_lines,
            warps,
            line,
            vector,
            destination: Cursor::in_line(ptx, tile, shared, [line, element]),
        })
    }

    /// The lines from its first to that of a pass.
    fn top(self, pass: u32) -> u32 {
        (pass / 2 * 2 * self.warps + pass % 2) * self.pass_lines
    }

    /// Those of the first warp, which has the most.
    fn passes(self) -> impl Iterator<Item = u32> {
        (0..).take_while(move |&pass| self.top(pass) < self.tile.lines)
    }

    /// Reads the list, which the kernel before may have written.
    pub fn tile(self, ptx: &Ptx, place: TileCoord) -> GatheredTile {
        // As `top`, for the pass that has this lane's place in its line.
        let in_passes = ptx.mad(
            ptx.div_by(self.vector, 2),
            2 * self.warps,
            ptx.rem_by(self.vector, 2),
        );
        let own = ptx.mad(in_passes, self.pass_lines, self.line);
        let row_of_run = |pass| {
            let row = ptx.add(place.origin.row, ptx.offset(own, self.top(pass)));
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
        let runs = self.passes().step_by(self.line_vectors as usize);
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
        for pass in self.gatherer.passes() {
            let held = self.rows[(pass / line_vectors) as usize];
            let row = ptx.shuffle_within(held, pass % line_vectors, line_vectors);
            let is_absent = ptx.test(row, Cmp::Eq, ABSENT);
            let (from, top) = (ptx.mad_wide(row, pitch, source), self.gatherer.top(pass));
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
                left if left >= (2 * self.gatherer.warps - 1) * pass_lines => copy_line(),
                left => ptx.when(ptx.test(line, Cmp::Lt, left), copy_line),
            }
        }
    }
}
