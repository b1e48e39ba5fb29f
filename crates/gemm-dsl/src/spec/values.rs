//! The values of a declaration, and their canonical spellings.

use std::fmt;

use super::names::REDUCTIONS;
use crate::format::{DType, Pieces};

/// The types of `a`, `b` and the output in memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[expect(missing_docs, reason = "the fields are named for the operands")]
pub struct Precision {
    pub a: DType,
    pub b: DType,
    pub out: DType,
    /// How `a` and `b` are multiplied, if they are stored as f32.
    pub f32_as: F32As,
}

/// A way to multiply operands that are stored as f32.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum F32As {
    /// As they are. Operands of every other type have this too.
    Stored,
    /// Rounded to tf32.
    Tf32,
    /// Split into pieces. No declaration states three of bf16: `f32` has some kernels that are planned so.
    Pieces(Pieces),
}

impl Precision {
    /// From the types as they are declared. The output has its usual type unless one is given.
    pub fn new([a, b]: [DType; 2], out: Option<DType>) -> Self {
        Self {
            a: a.stored(),
            b: b.stored(),
            out: out.unwrap_or(Self::wide_type(a, b)).stored(),
            f32_as: match a {
                DType::Tf32 => F32As::Tf32,
                DType::F16x3 => F32As::Pieces(Pieces::TwoF16),
                _ => F32As::Stored,
            },
        }
    }

    /// The types of `a` and `b` as they are declared.
    pub fn inputs(self) -> [DType; 2] {
        match self.f32_as {
            F32As::Tf32 => [DType::Tf32; 2],
            F32As::Pieces(Pieces::TwoF16) => [DType::F16x3; 2],
            F32As::Stored | F32As::Pieces(Pieces::ThreeBf16) => [self.a, self.b],
        }
    }

    /// Whether `a` and `b` are rounded to tf32.
    pub fn is_tf32(self) -> bool {
        self.f32_as == F32As::Tf32
    }

    /// The pieces that `a` and `b` are split into, if they are.
    pub fn pieces(self) -> Option<Pieces> {
        match self.f32_as {
            F32As::Pieces(pieces) => Some(pieces),
            F32As::Stored | F32As::Tf32 => None,
        }
    }

    /// The type of an input that has 16 bits or more, or else bf16. It is the output's type unless
    /// another is stated, and what narrow inputs are decoded to.
    pub fn wide_type(a: DType, b: DType) -> DType {
        [a, b]
            .into_iter()
            .find(|it| it.bytes() > 1)
            .unwrap_or(DType::Bf16)
    }

    /// Whether `b` has a type that is only ever multiplied packed.
    pub fn implies_packing(self) -> bool {
        self.b.has_integer_codes() && self.a != self.b
    }

    /// Whether it is `i8 * i8`, whose products are summed exactly in i32.
    pub fn sums_integers(self) -> bool {
        [self.a, self.b] == [DType::I8; 2]
    }

    /// The largest K. Past it, products of −128 by −128 would overflow an i32.
    pub fn max_k(self) -> u32 {
        match self.sums_integers() {
            true => i32::MAX as u32 / (128 * 128),
            false => Shape::MAX_DIMENSION,
        }
    }

    /// The type of the epilogue's arithmetic, and of the accumulators unless those are integers.
    pub fn accumulator_type(self) -> DType {
        if self.a == DType::F64 {
            DType::F64
        } else {
            DType::F32
        }
    }
}

/// Whether the rows or the columns of a matrix are contiguous.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Major {
    /// Rows are contiguous.
    Row,
    /// Columns are contiguous.
    Col,
}

/// How `a[M,K]` and `b[K,N]` are stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[expect(missing_docs, reason = "the fields are named for the operands")]
pub struct Layout {
    pub a: Major,
    pub b: Major,
    /// Whether a launch takes `b` packed. It is then packed from `[N,K]`, and `b` is [`Major::Col`].
    pub is_packed: bool,
}

impl Default for Layout {
    fn default() -> Self {
        Self {
            a: Major::Row,
            b: Major::Col,
            is_packed: false,
        }
    }
}

/// The size of a problem: `out[M,N] = a[M,K] · b[K,N]`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[expect(missing_docs, reason = "the fields are named for the dimensions")]
pub struct Shape {
    pub m: u32,
    pub n: u32,
    pub k: u32,
}

impl Shape {
    /// The largest M, N or K: TMA coordinates are signed 32-bit numbers.
    pub const MAX_DIMENSION: u32 = i32::MAX as u32;
}

/// The part of a problem that one CTA takes at a time.
pub type Tile = Shape;

/// The CTAs of a cluster along each dimension.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Cluster {
    /// CTAs with different rows, which share their loads of `b`.
    pub m: u32,
    /// CTAs with different columns, which share their loads of `a`.
    pub n: u32,
    /// CTAs that split the K of one tile. `None` leaves them to the reduction.
    pub k: Option<u32>,
}

/// How the sum over K is split among CTAs. A count of `None` is chosen by shape.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reduction {
    /// One CTA sums all of K.
    None,
    /// The CTAs of a cluster add their partials through each other's shared memory.
    Cluster(Option<u32>),
    /// CTAs write their partials to the workspace, and a second kernel adds them.
    TwoPhase(Option<u32>),
    /// CTAs add their partials into the workspace in any order, and a second kernel rounds them.
    Atomic(Option<u32>),
    /// The tiles of the last, partial wave are cut along K so that every CTA has an equal part.
    StreamK,
}

impl Reduction {
    /// The stated number of CTAs that split K.
    pub fn splits(self) -> Option<u32> {
        match self {
            Self::Cluster(splits) | Self::TwoPhase(splits) | Self::Atomic(splits) => splits,
            Self::None | Self::StreamK => None,
        }
    }

    /// The same strategy with another number of splits, if it takes one.
    pub fn with_splits(self, splits: Option<u32>) -> Self {
        match self {
            Self::Cluster(_) => Self::Cluster(splits),
            Self::TwoPhase(_) => Self::TwoPhase(splits),
            Self::Atomic(_) => Self::Atomic(splits),
            Self::None | Self::StreamK => self,
        }
    }
}

/// What the bits of a result may depend on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Determinism {
    /// The inputs, the shape and the model of GPU.
    Repeatable,
    /// The same, except M and a row's position.
    BatchInvariant,
    /// Anything.
    None,
}

/// How many products a launch computes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Batch {
    /// One.
    #[default]
    Single,
    /// Several of one shape, whose matrices lie a stride apart.
    Strided,
    /// One for each expert, which has a `b` of its own and a run of the rows of `a`.
    Grouped,
    /// One for each expert, which has an output of its own and a run of K.
    GroupedK,
}

/// How often the truncated accumulators of the FP8 tensor cores move to f32.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Accumulate {
    /// At least every 128 of K.
    #[default]
    Precise,
    /// Only where a block's scale calls for it.
    Fast,
}

/// One of the two inputs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[expect(missing_docs, reason = "the variants are named for the operands")]
pub enum Side {
    A,
    B,
}

impl Side {
    /// Both, in the order of every pair.
    pub const BOTH: [Self; 2] = [Self::A, Self::B];

    /// This side's one of a pair.
    pub fn of<T: Copy>(self, pair: [T; 2]) -> T {
        pair[self as usize]
    }

    /// The other operand.
    pub fn other(self) -> Self {
        self.of([Self::B, Self::A])
    }

    /// The name of the operand.
    pub fn name(self) -> &'static str {
        self.of(["a", "b"])
    }

    /// Its M or N.
    pub fn rows(self, shape: Shape) -> u32 {
        self.of([shape.m, shape.n])
    }
}

impl fmt::Display for Precision {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let ([a, b], out) = (self.inputs(), self.out);
        match (a == b, out == Self::wide_type(self.a, self.b)) {
            (true, true) => write!(f, "{a}"),
            (true, false) => write!(f, "{a} -> {out}"),
            (false, _) => write!(f, "{a} * {b} -> {out}"),
        }
    }
}

impl fmt::Display for Layout {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.is_packed {
            true => write!(f, "{} * packed", self.a),
            false => write!(f, "{} * {}", self.a, self.b),
        }
    }
}

impl fmt::Display for Shape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{}x{}x{}", self.m, self.n, self.k))
    }
}

impl fmt::Display for Cluster {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}x{}", self.m, self.n)?;
        self.k.map_or(Ok(()), |k| write!(f, "x{k}"))
    }
}

impl fmt::Display for Reduction {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(REDUCTIONS.name(Some(self.with_splits(None))))?;
        self.splits()
            .map_or(Ok(()), |splits| write!(f, "({splits})"))
    }
}
