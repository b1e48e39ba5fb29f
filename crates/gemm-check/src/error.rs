//! The ways in which a check fails.

use std::fmt;

use gemm_dsl::DType;
use gemm_dsl::signature::Dim;

use crate::memory::frame::Frame;
use crate::memory::grid::{Grid, Order};
use crate::reference::ReferenceError;

/// How many bad elements a failure lists.
pub(crate) const EXAMPLES: usize = 8;

/// Why a check failed, or could not be made.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum CheckError {
    /// The runtime refused the launch, and nothing was written.
    #[error(transparent)]
    Launch(gemm_runtime::Error),
    /// The launch failed, and the output had changed all the same.
    #[error("the launch failed after writing to the output: {0}")]
    FailedAfterWriting(gemm_runtime::Error),
    /// The device could not hold or copy the matrices, or the kernel faulted on it.
    #[error(transparent)]
    Device(#[from] gemm_runtime::Error),
    /// Elements of one output are wrong.
    #[error("{count} of {total} elements{} are wrong:{}", named(output, "", " of "), List(first, *count))]
    Wrong {
        /// Its name.
        output: String,
        /// How many are wrong.
        count: usize,
        /// How many there are.
        total: usize,
        /// The first few, in row order.
        first: Vec<Mismatch>,
    },
    /// Several outputs are [`Wrong`](Self::Wrong).
    #[error("{}", Vec::from_iter(.0.iter().map(Self::to_string)).join("\n"))]
    WrongOutputs(Vec<Self>),
    /// The kernel wrote to the padding or the guards around an output.
    #[error("{count} elements outside {} were overwritten:{}", named(output, "the output", ""), List(first, *count))]
    StrayWrites {
        /// Its name.
        output: String,
        /// How many elements changed.
        count: usize,
        /// The first few, in address order.
        first: Vec<StrayWrite>,
    },
    /// The kernel wrote to the guards around its workspace.
    #[error(
        "{before} bytes before the workspace of {bytes} bytes, and {after} after it, were overwritten"
    )]
    WorkspaceOverrun {
        /// The size that the kernel asked for.
        bytes: usize,
        /// How many bytes changed before its start.
        before: usize,
        /// How many bytes changed after its end.
        after: usize,
    },
    /// The matrices do not make a product.
    #[error(
        "a is {a:?}, b is {b:?} and out is {out:?}, but they must be [M, K], [K, N] and [M, N]"
    )]
    Shapes {
        /// The rows and columns of `a`.
        a: [usize; 2],
        /// The rows and columns of `b`.
        b: [usize; 2],
        /// The rows and columns of the output.
        out: [usize; 2],
    },
    /// The output to compare is column-major.
    #[error(
        "the output must be row-major: compare `out.t()` with the product of `b.t()` and `a.t()`"
    )]
    ColumnMajorOutput,
    /// No kernel has an output of this type.
    #[error("an output cannot be {0}")]
    OutputType(DType),
    /// An operand would end in half a byte, or in part of a block.
    #[error("`{operand}` {}, and it is {len}", whole_runs(*dtype, *dimension))]
    PartialRun {
        /// `a` or `b`.
        operand: &'static str,
        /// Its type.
        dtype: DType,
        /// Its contiguous dimension.
        dimension: Dim,
        /// The size of that dimension.
        len: usize,
    },
    /// A matrix does not fit the elements given for it.
    #[error(
        "a {}x{} matrix with offset {} and pitch {} does not fit in {len} elements",
        frame.rows, frame.cols, frame.start, frame.pitch
    )]
    DoesNotFit {
        /// The matrix.
        frame: Frame,
        /// The number of elements.
        len: usize,
    },
    /// The host has too little memory.
    #[error("cannot allocate {bytes} bytes of host memory")]
    OutOfMemory {
        /// The size asked for.
        bytes: usize,
    },
    /// The f64 product could not be computed.
    #[error("the f64 reference failed")]
    Reference(#[source] ReferenceError),
}

/// The words for `out`, or else another output's name after some words.
fn named(output: &str, for_out: &str, before: &str) -> String {
    match output {
        "out" => for_out.to_owned(),
        _ => format!("{before}`{output}`"),
    }
}

fn whole_runs(dtype: DType, side: Dim) -> String {
    match dtype.run()[0] {
        2 => format!("packs two {dtype} values in a byte along {side}, so {side} must be even"),
        len => format!("has blocks of {len} {dtype} values, so {side} must be a multiple of that"),
    }
}

/// A wrong element of the output.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Mismatch {
    /// Its batch or expert, if there are several.
    pub batch: Option<usize>,
    /// Its row.
    pub row: usize,
    /// Its column.
    pub col: usize,
    /// Its value.
    pub got: f64,
    /// The exact result, rounded to the output's type if `bound` is 0.
    pub expected: f64,
    /// The largest error allowed.
    pub bound: f64,
    /// Whether it still holds the poison from before the launch.
    pub unwritten: bool,
}

impl fmt::Display for Mismatch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(batch) = self.batch {
            write!(f, "batch {batch}, ")?;
        }
        write!(f, "row {}, column {}: ", self.row, self.col)?;
        if self.unwritten {
            write!(f, "never written")?;
        } else {
            write!(f, "got {:?}", self.got)?;
        }
        if self.bound.is_infinite() {
            Ok(())
        } else if self.bound == 0.0 {
            write!(f, ", expected exactly {:?}", self.expected)
        } else {
            write!(f, ", expected {:?} ± {:.2e}", self.expected, self.bound)
        }
    }
}

/// An overwritten element outside the output.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StrayWrite {
    /// It lies before the output's first element.
    Before {
        /// By how many elements.
        distance: usize,
    },
    /// It lies past the end of a row, or past the last row that is to be written. Rows count on
    /// from one batch to the next.
    Beyond {
        /// The row that it would be in.
        row: usize,
        /// The column that it would be in.
        col: usize,
    },
}

impl StrayWrite {
    pub(crate) fn at(index: usize, out: Grid) -> Self {
        let [down, across] = match out.order {
            Order::Strided(strides) => strides.map(|it| it.max(1)),
            Order::Swizzled => [1, 1],
        };
        match index.checked_sub(out.start) {
            Some(offset) if down < across => Self::Beyond {
                row: offset % across / down,
                col: offset / across,
            },
            Some(offset) => Self::Beyond {
                row: offset / down,
                col: offset % down / across,
            },
            None => Self::Before {
                distance: out.start - index,
            },
        }
    }
}

impl fmt::Display for StrayWrite {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Before { distance } => write!(f, "{distance} before the first element"),
            Self::Beyond { row, col } => write!(f, "row {row}, column {col}"),
        }
    }
}

/// The first items of a longer list, one to a line.
struct List<'a, T>(&'a [T], usize);

impl<T: fmt::Display> fmt::Display for List<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self(first, count) = *self;
        first.iter().try_for_each(|item| write!(f, "\n  {item}"))?;
        if count > first.len() {
            write!(f, "\n  and {} more", count - first.len())?;
        }
        Ok(())
    }
}
