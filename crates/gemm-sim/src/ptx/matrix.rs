//! Decoded tensor-core instructions.

use super::element::Element;
use super::instruction::{Class, Operand, Register, Type};

/// A type that the tensor cores multiply into f32 sums, or into s32 ones.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Factor {
    Narrow(Element),
    Tf32,
    S8,
}

impl Factor {
    pub(super) fn named(name: &str) -> Option<Self> {
        match name {
            "tf32" => Some(Self::Tf32),
            "s8" => Some(Self::S8),
            _ => Element::named(name).map(Self::Narrow),
        }
    }

    pub fn bits(self) -> u32 {
        match self {
            Self::Narrow(element) => element.bits(),
            Self::Tf32 => 32,
            Self::S8 => 8,
        }
    }

    /// The type of its sums, and the modifier for that.
    pub(super) fn sum(self) -> (Type, &'static str) {
        match self {
            Self::S8 => (Type::new(Class::Signed, 32), "s32"),
            _ => (Type::F32, "f32"),
        }
    }

    /// Whether an instruction multiplies these types, `k` at a time. That is always 32 bytes.
    pub(super) fn multiplies(self, other: Self, k: &str) -> bool {
        let both_fp8 = [self, other]
            .iter()
            .all(|&it| it.bits() == 8 && it != Self::S8);
        (self == other || both_fp8) && k == (256 / self.bits()).to_string()
    }
}

pub(crate) enum MatrixSource {
    Descriptor(Operand),
    Fragments(Vec<Register>),
}

pub(crate) struct MatrixOperand {
    pub source: MatrixSource,
    pub factor: Factor,
    pub negated: bool,
    pub mn_major: bool,
}

impl MatrixOperand {
    pub fn fragments(&self) -> &[Register] {
        match &self.source {
            MatrixSource::Descriptor(_) => &[],
            MatrixSource::Fragments(registers) => registers,
        }
    }
}

pub(crate) struct Wgmma {
    /// N/2 registers.
    pub accumulators: Vec<Register>,
    pub a: MatrixOperand,
    pub b: MatrixOperand,
    pub accumulate: Operand,
}

/// D = A × B + C, with 8 columns. C and D have two registers for each 8 rows.
pub(crate) struct Mma {
    pub d: Vec<Register>,
    pub a: Vec<Operand>,
    pub b: Vec<Operand>,
    pub c: Vec<Operand>,
    /// The types of A and B, unless everything is f64.
    pub factors: Option<[Factor; 2]>,
}
