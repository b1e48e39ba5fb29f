//! The arguments of a declaration, in one list.
//!
//! The macro's struct, the checks of a launch, the simulator's regions and the tools all read this
//! list. A new built-in argument is a [`Role`], its line in `BUILT_IN`, and its arm in `Arg::of`.

mod declared;

use std::fmt;
use std::ops::Deref;

use super::{Major, Shape, Side};
use crate::expr::Epilogue;
use crate::format::DType;

/// Every argument that a launch of a declaration takes, in the order of the macro's fields.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Signature(Vec<Arg>);

/// What one argument must be.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Arg {
    /// The name of its field, and of its tensor in `gemm run`, with no `r#`.
    pub name: String,
    /// What the kernel does with it.
    pub role: Role,
    /// The type of its elements in memory.
    pub dtype: DType,
    /// Its rows and columns in one batch, in values. A vector is a column.
    pub dims: [Dim; 2],
    /// How those lie in memory.
    pub storage: Storage,
    /// How many of it there are.
    pub batching: Batching,
    /// Whether it is an input or an output.
    pub access: Access,
}

/// What a kernel does with an argument. No two of a signature have the same role.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// `a` or `b`.
    Operand(Side),
    /// The scales of an operand.
    Scale(Side),
    /// One more scale, which multiplies all of an operand.
    GlobalScale(Side),
    /// The row, or the k, before which each expert's group ends.
    GroupEnds,
    /// The row of `a` that each row of the product takes.
    Gather,
    /// The input with this index in [`Epilogue::inputs`].
    Input(u8),
    /// The result.
    Out,
    /// The scales of a result that is quantised.
    ScaleOut,
    /// The further output with this index in [`Epilogue::outputs`].
    Output(u8),
    /// The zero points of weights that are being packed, one for each of their scales.
    ZeroPoints,
    /// The group of each k of such weights, where act-order has scattered those.
    GroupIndex,
}

/// The name and the description of each role that the declaration does not name.
const BUILT_IN: [(Role, &str, &str); 10] = [
    (Role::Operand(Side::A), "a", "The left operand"),
    (Role::Operand(Side::B), "b", "The right operand"),
    (Role::Scale(Side::A), "scale_a", "The scales of `a`"),
    (Role::Scale(Side::B), "scale_b", "The scales of `b`"),
    (
        Role::GlobalScale(Side::A),
        "global_scale_a",
        "A scale that multiplies all of `a`",
    ),
    (
        Role::GlobalScale(Side::B),
        "global_scale_b",
        "A scale that multiplies all of `b`",
    ),
    (
        Role::GroupEnds,
        "group_ends",
        "The index before which each group ends",
    ),
    (
        Role::Gather,
        "gather",
        "The row of `a` that each row of the product takes",
    ),
    (Role::Out, "out", "The result"),
    (
        Role::ScaleOut,
        "scale_out",
        "The scales that the launch gives `out`",
    ),
];

/// The same for the roles that only packing has, whose names a launch is free to use.
const OF_PACKING: [(Role, &str, &str); 2] = [
    (Role::ZeroPoints, "zero_b", "The zero points of `b`"),
    (Role::GroupIndex, "g_idx", "The group of each k of `b`"),
];

/// The length of one side of an argument.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Dim {
    /// Always 1.
    One,
    /// One for each run of this many along an axis, with the last run perhaps shorter.
    Blocks(Axis, u32),
    /// The bytes that hold all of K in this type.
    BytesOfK(DType),
    /// The number of experts.
    Experts,
}

/// A dimension of `out[M,N] = a[M,K] · b[K,N]`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "the variants are named for the dimensions")]
pub enum Axis {
    M,
    N,
    K,
    /// The rows of an `a` that is gathered from, which may be any number.
    R,
}

/// How an argument lies in memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Storage {
    /// It is not in memory, but is passed by value.
    ByValue,
    /// As contiguous rows or columns, a pitch apart.
    Matrix(Major),
    /// As a row or a column, at any stride.
    Vector,
    /// At any two strides.
    Strided,
    /// Densely, in the order of [`ScaleLayout::Swizzled`](crate::ScaleLayout::Swizzled).
    Swizzled,
    /// As packed weights, with their scales.
    Packed,
}

/// How an argument differs between a launch's batches or experts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Batching {
    /// There is only one.
    Single,
    /// There is one for each batch, or one that is broadcast.
    PerBatch,
    /// There is one for each expert, or one that is broadcast.
    PerExpert,
    /// There is only one, and each expert takes a group of its rows.
    GroupedRows,
    /// There is only one, from which every expert takes what it multiplies.
    Shared,
}

/// What a launch does to an argument's memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    /// It is an input.
    Read,
    /// It is an output, whose old values do not matter.
    Write,
    /// It is an output, whose old values the epilogue reads.
    ReadWrite,
}

impl Signature {
    /// The most arguments that are not the epilogue's.
    pub const MAX_BUILT_IN: usize = BUILT_IN.len();
    /// The most arguments.
    pub const MAX_ARGS: usize = Self::MAX_BUILT_IN + Epilogue::MAX_INPUTS + Epilogue::MAX_OUTPUTS;

    /// The argument with this role, if the declaration has one.
    pub fn with_role(&self, role: Role) -> Option<&Arg> {
        self.iter().find(|arg| arg.role == role)
    }

    /// The argument with this name, if the declaration has one.
    pub fn named(&self, name: &str) -> Option<&Arg> {
        self.iter().find(|arg| arg.name == name)
    }
}

impl Deref for Signature {
    type Target = [Arg];

    fn deref(&self) -> &[Arg] {
        &self.0
    }
}

impl Arg {
    /// Whether a launch writes it.
    pub fn is_output(&self) -> bool {
        self.access != Access::Read
    }

    /// Its rows and columns in a launch of this shape, with this many batches or experts, if `a` has M rows.
    pub fn size(&self, shape: Shape, batches: u32) -> [u32; 2] {
        self.size_with_rows(shape, batches, shape.m)
    }

    /// The same if `a` has this many, as only one that is gathered from can.
    pub fn size_with_rows(&self, shape: Shape, batches: u32, rows_of_a: u32) -> [u32; 2] {
        let axes = [shape.m, shape.n, shape.k, rows_of_a];
        self.dims.map(|dim| match dim {
            Dim::One => 1,
            Dim::Blocks(axis, len) => axes[axis as usize].div_ceil(len),
            Dim::BytesOfK(dtype) => (shape.k / dtype.run()[0]).saturating_mul(dtype.run()[1]),
            Dim::Experts => batches,
        })
    }
}

impl Role {
    /// The role of a built-in argument whose name no parameter of an epilogue may have. `scale_out`
    /// is taken only where a declaration has it.
    pub fn named(name: &str) -> Option<Self> {
        let entry = BUILT_IN.iter().find(|entry| entry.1 == name);
        entry
            .map(|entry| entry.0)
            .filter(|&it| !matches!(it, Self::ScaleOut | Self::Gather))
    }

    /// The name of its argument, unless the declaration chooses that.
    pub fn name(self) -> Option<&'static str> {
        self.built_in().map(|entry| entry.1)
    }

    fn built_in(self) -> Option<&'static (Self, &'static str, &'static str)> {
        BUILT_IN
            .iter()
            .chain(&OF_PACKING)
            .find(|entry| entry.0 == self)
    }
}

impl Batching {
    /// Whether each batch or expert may have one of its own.
    pub fn repeats(self) -> bool {
        matches!(self, Self::PerBatch | Self::PerExpert)
    }
}

/// A sentence that documents the argument.
impl fmt::Display for Arg {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let what = match self.role.built_in() {
            Some(entry) => entry.2,
            None if self.is_output() => "An output of the epilogue",
            None => "An input of the epilogue",
        };
        let size = match (self.dims, self.storage) {
            ([Dim::One, Dim::One], _) => "one value".to_owned(),
            ([Dim::Experts, _], _) => "one value for each expert".to_owned(),
            ([len, _], Storage::Vector) => format!("a vector of {len} values"),
            ([rows, columns], Storage::Packed) => format!("{rows} × {columns}, packed"),
            ([rows, columns], Storage::Swizzled) => format!("{rows} × {columns}, swizzled"),
            ([rows, columns], _) => format!("{rows} rows and {columns} columns"),
        };
        let each = match self.batching {
            Batching::Single | Batching::Shared => "",
            Batching::PerBatch => " in each batch",
            Batching::PerExpert => " for each expert",
            Batching::GroupedRows if self.dims[0] == Dim::One => "",
            Batching::GroupedRows => ", sorted by expert",
        };
        write!(f, "{what}: {size}{each}.")
    }
}

impl fmt::Display for Dim {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::One => write!(f, "1"),
            Self::Blocks(axis, 1) => write!(f, "{axis:?}"),
            Self::Blocks(axis, len) => write!(f, "⌈{axis:?} / {len}⌉"),
            Self::BytesOfK(dtype) => match dtype.run() {
                [values, 1] => write!(f, "K / {values}"),
                [values, bytes] => write!(f, "K / {values} · {bytes}"),
            },
            Self::Experts => write!(f, "E"),
        }
    }
}
