//! What to check: a shape, a kind of data, and where each matrix lies in its memory.

use std::fmt;

use gemm_dsl::{DType, Major, Shape};
use gemm_runtime::Spec;

/// The values that fill the inputs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Data {
    /// N(0,1), held to the accuracy bound.
    #[default]
    Normal,
    /// Small integers other than zero, held to the exact sum. The bound alone can hide a lost term.
    Integers,
    /// All ones, so that every output is K.
    Ones,
}

impl fmt::Display for Data {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Normal => "normal",
            Self::Integers => "integer",
            Self::Ones => "all-ones",
        })
    }
}

/// Where a matrix lies in its memory, in elements.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Placement {
    /// The distance from a well-aligned address to the first element.
    pub offset: usize,
    /// The pitch minus the length of a stored row.
    pub padding: usize,
}

/// One seeded test of a kernel.
///
/// A matrix with no [`Placement`] has offset 0 and the least padding that gives a 16-byte pitch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub struct Case {
    pub(crate) shape: Shape,
    pub(crate) data: Data,
    pub(crate) seed: u64,
    pub(crate) a: Option<Placement>,
    pub(crate) b: Option<Placement>,
    pub(crate) out: Option<Placement>,
}

impl Case {
    /// A case with normal data and seed 0.
    pub fn new(shape: Shape) -> Self {
        Self {
            shape,
            data: Data::Normal,
            seed: 0,
            a: None,
            b: None,
            out: None,
        }
    }

    /// Sets the kind of data.
    pub fn data(self, data: Data) -> Self {
        Self { data, ..self }
    }

    /// Sets the seed. The values depend neither on the placements nor on the number of threads.
    pub fn seed(self, seed: u64) -> Self {
        Self { seed, ..self }
    }

    /// Places all three matrices alike. [`Placement::default`] makes them dense.
    pub fn all(self, placement: Placement) -> Self {
        self.a(placement).b(placement).out(placement)
    }

    /// Places `a`.
    pub fn a(self, placement: Placement) -> Self {
        Self {
            a: Some(placement),
            ..self
        }
    }

    /// Places `b`.
    pub fn b(self, placement: Placement) -> Self {
        Self {
            b: Some(placement),
            ..self
        }
    }

    /// Places the output.
    pub fn out(self, placement: Placement) -> Self {
        Self {
            out: Some(placement),
            ..self
        }
    }
}

/// The types and layouts of a kernel's arguments. Kernels with one signature can share inputs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Signature {
    /// The element type of `a`.
    pub a: DType,
    /// The element type of `b`.
    pub b: DType,
    /// The element type of the output, which is row-major.
    pub out: DType,
    /// How `a` is stored.
    pub a_major: Major,
    /// How `b` is stored.
    pub b_major: Major,
}

impl Signature {
    /// The signature of the kernel that `spec` declares.
    pub fn of(spec: &Spec) -> Self {
        let declared = &spec.plan().spec;
        Self {
            a: declared.precision.a,
            b: declared.precision.b,
            out: declared.precision.out,
            a_major: declared.layout.a,
            b_major: declared.layout.b,
        }
    }
}
