//! What an epilogue gives beside `out`, and the values that it shares along a row.

use super::Expression;
use crate::format::DType;

/// A parameter that the closure assigns.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Output {
    /// Its field of the arguments, with no `r#`.
    pub name: String,
    /// What becomes of the values.
    pub kind: OutputKind,
    /// The type in memory.
    pub dtype: DType,
    /// How many results of one evaluation it takes: 2 for a matrix that is assigned a pair, and else 1.
    pub results: u32,
}

/// What becomes of the values that are assigned to a further output.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OutputKind {
    /// Each is rounded and stored.
    Matrix,
    /// Many make one.
    Reduced(Reducer),
}

/// A reduction of the values under M and N. In each, NaN propagates.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reducer {
    /// The sum of each row.
    RowSum,
    /// The largest of each row.
    RowMax,
    /// ln Σ exp over each row.
    RowLogSumExp,
    /// The lowest index among the largest of each row, with NaN as the largest.
    RowArgmax,
    /// The sum of each column, in each batch or group.
    ColSum,
    /// The largest magnitude in each batch or group.
    MaxAbs,
}

/// A `block_sum` or a `block_max`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct BlockFold {
    /// Which of the two it is.
    pub fold: Fold,
    /// The evaluations along a row that make a block: 32, 64 or 128.
    pub width: u32,
    /// What each of them contributes. It has one result, and may read the folds before this one.
    pub argument: Expression,
}

/// How two values make one. NaN propagates.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fold {
    /// Their sum.
    Sum,
    /// The larger.
    Max,
}
