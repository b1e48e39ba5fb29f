//! The launch of a small kernel.

use super::Argument::{self, U32, U64};
use super::job::{count, push};
use super::{Grid, Launches, Problem};
use crate::plan::{Count, SmallParam, SmallPlan, SmallTile};
use crate::ptx::reciprocal;
use crate::spec::Side;
use crate::target::VECTOR_BYTES;

/// An operand is *popular* if each part of it is copied by this many CTAs.
const POPULAR_READERS: u64 = 64;

/// All that the values of its parameters depend on.
#[derive(Clone, Copy)]
pub(super) struct SmallLaunch<'a> {
    pub plan: &'a SmallPlan,
    pub tile: SmallTile,
    pub problem: &'a Problem<'a>,
}

impl SmallLaunch<'_> {
    /// `index` is the kernel's in its build. `None` means that a count is too large.
    pub fn push<'w>(
        &self,
        index: usize,
        inputs: &'w [u64],
        launches: &mut Launches<'w>,
    ) -> Option<()> {
        let grid = Grid::Exactly(count(self.tile.ctas(self.problem.size()), 1)?);
        let shared = self
            .plan
            .shared_params
            .iter()
            .map(|&it| self.problem.value(it, 0));
        let own = self.plan.own_params.iter().map(|&it| self.own(it));
        push(launches, (index, grid, 1), shared.chain(own), inputs);
        Some(())
    }

    fn own(&self, param: SmallParam) -> Argument {
        let Self {
            plan,
            tile,
            problem,
        } = *self;
        let staged = |side| plan.staged(tile, problem.shape.k, side);
        let count = |count| match count {
            Count::Tiles(side) => side.rows(problem.shape).div_ceil(tile.extent(side)),
            Count::Jobs(side) => plan.jobs_along(tile, side),
            Count::Lines(side) => staged(side).lines,
            Count::Vectors(side) => staged(side).vectors,
        };
        let matrices = |side| tile.matrices.min(problem.operand(side).batches.count);
        U32(match param {
            SmallParam::Over(it) => return U64(reciprocal(count(it))),
            SmallParam::Count(it) => count(it),
            SmallParam::Matrices => tile.matrices,
            SmallParam::Jobs => plan.jobs(tile),
            SmallParam::Copied(side) => matrices(side) * staged(side).lines * staged(side).vectors,
            SmallParam::Alignment(side) => self.alignment(side),
            SmallParam::IsPopular(side) => (self.readers(side) >= POPULAR_READERS).into(),
            SmallParam::StagedPitch(side) => staged(side).pitch,
            SmallParam::StagedStride(side) => u32::from(matrices(side) > 1) * staged(side).bytes,
            SmallParam::StagedB => matrices(Side::A) * staged(Side::A).bytes,
        })
    }

    /// The CTAs that copy each part of an operand.
    fn readers(&self, side: Side) -> u64 {
        let (Self { tile, problem, .. }, other) = (*self, side.other());
        let batches = match problem.operand(side).batches.count {
            1 => problem.batches.div_ceil(tile.matrices),
            _ => 1,
        };
        u64::from(other.rows(problem.shape).div_ceil(tile.extent(other))) * u64::from(batches)
    }

    /// Tiles start at whole vectors of a line, so only the lines' own starts count.
    fn alignment(&self, side: Side) -> u32 {
        let matrix = self.problem.operand(side);
        let sizes = (0..=VECTOR_BYTES.ilog2()).map(|power| 1 << power);
        sizes.filter(|&it| matrix.is_aligned(it)).fold(1, u32::max)
    }
}
