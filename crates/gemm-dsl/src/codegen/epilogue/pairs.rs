//! Which columns of the product an evaluation takes.

use crate::plan::OutputPlan;
use crate::ptx::{Ptx, Reg};

/// How the columns of a matrix go with evaluations: one with each, or a pair at a distance.
#[derive(Clone, Copy)]
pub enum Pairs {
    None,
    Apart(u32),
}

impl Pairs {
    /// For a matrix that has so many columns for each evaluation.
    pub fn new(output: &OutputPlan, columns: u32) -> Self {
        match columns {
            2 => Self::Apart(output.pair_distance),
            _ => Self::None,
        }
    }

    pub fn of_product(output: &OutputPlan) -> Self {
        Self::new(output, output.pairing())
    }

    /// The first column of an evaluation.
    pub fn column(self, ptx: &Ptx, evaluation: Reg<u32>) -> Reg<u32> {
        match self {
            Self::None => evaluation,
            Self::Apart(distance) => ptx.add(evaluation, ptx.and(evaluation, !(distance - 1))),
        }
    }

    /// Each column of the evaluation at an offset from a thread's first, counted from the first column of
    /// that one.
    pub fn offsets(self, offset: u32) -> Vec<u32> {
        match self {
            Self::None => vec![offset],
            Self::Apart(distance) => {
                let first = offset + offset / distance * distance;
                vec![first, first + distance]
            }
        }
    }

    /// Where the runs of `count` columns start that so many adjacent evaluations take, from the first.
    pub fn runs(self, count: u32) -> Vec<u32> {
        match self {
            Self::None => vec![0],
            Self::Apart(distance) => vec![0, distance.max(count)],
        }
    }

    /// Which of those runs has each value of one of the evaluations, and where.
    pub fn in_runs(self, count: u32, index: u32) -> Vec<(usize, u32)> {
        let second = self.runs(count).get(1).copied().unwrap_or(count);
        let place = |offset: u32| ((offset / second) as usize, offset % second);
        self.offsets(index).into_iter().map(place).collect()
    }
}
