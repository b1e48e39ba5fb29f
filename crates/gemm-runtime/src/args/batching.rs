//! How many matrices each argument may have.

use gemm_dsl::{Batch, Side};

use crate::Result;
use crate::error::mismatch;
use crate::view::Batches;

/// What a launch's batch mode asks of some of its arguments.
#[derive(Clone, Copy)]
pub struct Batching {
    mode: Batch,
    count: usize,
    /// Whether the arguments follow the rows of `a`, which experts share out and do not repeat.
    follows_rows: bool,
}

impl Batching {
    /// For arguments that go with one side, in a launch of `count` batches or experts.
    pub fn new(mode: Batch, count: u32, side: Side) -> Self {
        Self {
            mode,
            count: count as usize,
            follows_rows: side == Side::A,
        }
    }

    /// The batches, if such an argument may differ between them.
    pub fn count(self) -> Option<usize> {
        match self.mode {
            Batch::Single => None,
            Batch::Strided => Some(self.count),
            Batch::Grouped => (!self.follows_rows).then_some(self.count),
        }
    }

    /// Words to follow the size that a batch needs.
    pub fn each(self) -> String {
        let noun = if self.mode == Batch::Grouped {
            "experts"
        } else {
            "batches"
        };
        self.count()
            .map_or_else(String::new, |count| format!(" for each of {count} {noun}"))
    }

    /// What an argument has and what it needs, if they differ.
    pub fn fault(self, Batches { count, .. }: Batches) -> Option<(String, String)> {
        if count == 1 || Some(count) == self.count() {
            return None;
        }
        let needed = match (self.mode, self.count()) {
            (Batch::Strided, Some(count)) => format!("{count}, as `out` is, or 1 to broadcast"),
            (_, Some(count)) => format!("{count}, one for each of `group_ends`, or 1 to broadcast"),
            (Batch::Grouped, None) => "one matrix, with the rows of every group".to_owned(),
            (_, None) => "one matrix, since the declaration has no `batch`".to_owned(),
        };
        Some((format!("{count} batches"), needed))
    }

    pub fn check(self, name: &'static str, batches: Batches) -> Result<()> {
        self.fault(batches)
            .map_or(Ok(()), |(got, needed)| Err(mismatch(name, got, needed)))
    }
}
