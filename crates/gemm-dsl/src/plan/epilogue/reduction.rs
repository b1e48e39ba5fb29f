//! An output that reduces many values to one. Whoever runs the epilogue reduces small *parts* into the
//! workspace, and the finish kernel reduces those.
//!
//! Parts are the same in every kernel, whatever its tile. They lie by batch, then by part, and then by
//! the result that they belong to.

use super::ArgPlan;
use crate::expr::Reducer;
use crate::format::DType;
use crate::spec::Batch;

#[derive(Clone, Copy, Debug)]
pub struct ReductionPlan {
    pub arg: ArgPlan,
    pub reducer: Reducer,
    /// The type of the results, and that of the parts.
    pub dtype: DType,
    pub accumulator: DType,
    pub batch: Batch,
}

/// The sizes of a reduction in one launch.
#[derive(Clone, Copy, Debug)]
pub struct ReductionSize {
    /// The batches or experts that have results of their own, and the results of each.
    pub owners: u32,
    pub results: u32,
    /// The most parts that a result has.
    pub parts: u64,
    /// The bytes of one batch's parts, and of all.
    pub batch_bytes: u64,
    pub bytes: u64,
}

impl Reducer {
    /// Whether each row has a result.
    pub(crate) fn is_of_rows(self) -> bool {
        !matches!(self, Self::ColSum | Self::MaxAbs)
    }

    /// Whether a part has several columns.
    pub(crate) fn joins_columns(self) -> bool {
        self != Self::ColSum
    }
}

impl ReductionPlan {
    /// The evaluations of a row that make a part, and the rows, in a reduction that joins those.
    pub const PART_COLUMNS: u32 = 64;
    pub const PART_ROWS: u32 = 8;
    /// A group's runs of rows start where it does, or a little before. So each expert's are numbered from
    /// this many more than those of the last, and no two then share a number.
    pub const GROUP_GAP: u32 = 3;
    /// The threads of the finish kernel, and the parts that each loads at once.
    pub const THREADS: u32 = 512;
    pub const LOADS: u32 = 16;

    /// A part has its largest value and one more number, or else only one.
    pub fn part_bytes(self) -> u32 {
        let has_two = matches!(self.reducer, Reducer::RowLogSumExp | Reducer::RowArgmax);
        self.accumulator.bytes() << u32::from(has_two)
    }

    /// For M rows of so many evaluations.
    pub fn size(self, [m, columns]: [u32; 2], batches: u32) -> ReductionSize {
        let mut runs = u64::from(m.div_ceil(Self::PART_ROWS));
        if self.batch == Batch::Grouped {
            runs += u64::from(Self::GROUP_GAP) * u64::from(batches);
        }
        let across = u64::from(columns.div_ceil(Self::PART_COLUMNS));
        let (results, parts) = match self.reducer {
            Reducer::ColSum => (columns, runs),
            Reducer::MaxAbs => (1, runs.saturating_mul(across)),
            _ => (m, across),
        };
        let batch_bytes = parts.saturating_mul(u64::from(results) * u64::from(self.part_bytes()));
        let copies = if self.has_batched_parts() { batches } else { 1 };
        ReductionSize {
            owners: if self.arg.has_batches { batches } else { 1 },
            results,
            parts,
            batch_bytes,
            bytes: batch_bytes.saturating_mul(copies.into()),
        }
    }

    /// Experts share out the rows, and with them the parts.
    pub fn has_batched_parts(self) -> bool {
        self.arg.has_batches && self.batch != Batch::Grouped
    }
}

impl ReductionSize {
    /// The threads that finish one result. They fix the order of its sum, so they depend on nothing but
    /// the count of its parts.
    pub fn sharers(self) -> u32 {
        let wanted = self.parts.div_ceil(ReductionPlan::LOADS.into());
        (wanted.min(ReductionPlan::THREADS.into()) as u32).next_power_of_two()
    }

    /// The CTAs of the finish kernel that it needs.
    pub fn ctas(self) -> u64 {
        let each = (self.results).div_ceil(ReductionPlan::THREADS / self.sharers());
        u64::from(self.owners) * u64::from(each)
    }
}
