//! What becomes of an accumulator before it is rounded: one form of expression, for closures and for
//! stack programs, which the emitter lowers and the reference evaluates.

mod builder;
mod definition;
mod estimate;
mod evaluate;
mod expression;
pub(crate) mod host;
mod operations;
mod outputs;
pub mod stack;
mod width;

use std::fmt;

pub use builder::Builder;
pub use definition::{Accuracy, Growth, Kind};
pub use estimate::Estimate;
pub use expression::{Expression, Value};
pub(crate) use expression::{Leaf, single_constant};
pub use operations::Operation;
pub use outputs::{BlockFold, Fold, Output, OutputKind, Reducer};
pub use width::Width;

use crate::format::DType;

/// The value of `epilogue`.
///
/// Its *operands* are the accumulator, or the two of a gated pair, and then the value of each input
/// in turn, or its two if it is split, and then the value of each of its folds. Its *results* are
/// those for `out`, and then those for each further output in turn.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Epilogue {
    /// Whether one evaluation takes a pair of the product's columns.
    pub is_gated: bool,
    /// The parameters after the first that it reads, and then the indices that it reads.
    pub inputs: Vec<Input>,
    /// The parameters that it assigns.
    pub outputs: Vec<Output>,
    /// Its calls of `block_sum` and `block_max`.
    pub folds: Vec<BlockFold>,
    /// How many results go to `out`: 1, 2 for a pair, or 0 if there is no `out`.
    pub out_results: u32,
    /// The name of each operand. No two are alike, and all are ASCII words.
    pub operand_names: Vec<String>,
    /// What it computes.
    pub body: Body,
    /// The closure in canonical form, on one line.
    pub(crate) text: String,
}

/// What an epilogue computes from its operands.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Body {
    /// An expression with all of the results.
    Expression(Expression),
    /// One of this many programs, which are supplied at run time.
    Injected(u32),
}

/// A parameter of an epilogue, other than the accumulator.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Input {
    /// Its field of the arguments, with no `r#`.
    pub name: String,
    /// Which of its values an element of the output takes.
    pub kind: InputKind,
    /// The type in memory: f64, f32, bf16, f16, e4m3, e5m2, or i32 for a vector or an index. A
    /// `scalar` has the accumulators' type.
    pub dtype: DType,
    /// Whether it has the product's columns, and gives a gated pair, or has the output's. Only
    /// `per_col`, `matrix` and an `out` that takes a pair can be split.
    pub is_split: bool,
}

/// Which of an input's values an element of the output takes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum InputKind {
    /// The only one, which is passed by value.
    Scalar,
    /// The only one, which is in device memory.
    DeviceScalar,
    /// That of its row.
    PerRow,
    /// That of its column.
    PerCol,
    /// That of its row and column.
    Matrix,
    /// The element's own old value.
    Out,
    /// The row's own number, which is no argument.
    RowIndex,
    /// Likewise the column's, or the pair's.
    ColIndex,
}

impl Input {
    /// How many of its values one evaluation takes.
    pub(crate) fn operands(&self) -> u32 {
        1 + u32::from(self.is_split)
    }
}

impl InputKind {
    /// Whether two rows of one output can have different values of it.
    pub(crate) fn has_rows(self) -> bool {
        self == Self::PerRow || self.is_matrix()
    }

    /// Whether two columns can.
    pub(crate) fn has_columns(self) -> bool {
        self == Self::PerCol || self.is_matrix()
    }

    pub(crate) fn varies(self) -> bool {
        self.has_rows() || self.has_columns()
    }

    /// Whether it is `row_index` or `col_index`.
    pub fn is_index(self) -> bool {
        matches!(self, Self::RowIndex | Self::ColIndex)
    }

    pub(crate) fn is_matrix(self) -> bool {
        matches!(self, Self::Matrix | Self::Out)
    }
}

impl Epilogue {
    /// The most inputs.
    pub const MAX_INPUTS: usize = 32;
    /// The most further outputs.
    pub const MAX_OUTPUTS: usize = 8;
    /// The most folds.
    pub const MAX_FOLDS: usize = 8;
    /// The most programs that `injected` can ask for.
    pub const MAX_SITES: u32 = 4096;

    /// The name of each parameter that is an argument of a launch, or is `out`.
    pub(crate) fn names(&self) -> impl Iterator<Item = &str> {
        let inputs = self.inputs.iter().filter(|it| !it.kind.is_index());
        let outputs = self.outputs.iter().map(|it| &*it.name);
        inputs.map(|it| &*it.name).chain(outputs)
    }

    /// What the PTX calls the site of an injected program.
    pub fn site_name(index: usize) -> String {
        format!("epilogue_{index}")
    }
}

impl fmt::Display for Epilogue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}
