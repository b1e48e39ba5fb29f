//! What to check: a shape, a kind of data, and where each matrix lies in its memory.

use std::fmt;

use gemm_dsl::signature::{Arg, Role};
use gemm_dsl::{Major, Scale, Shape, Size};
use gemm_runtime::Spec;
use gemm_runtime::tools::SpecExt;

use super::batches::{Argument, Stack, Stacking};
use super::gather::Gather;

/// The values that fill the inputs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Data {
    /// N(0,1), held to the accuracy bound. Scaled elements fill their type's range, and their scales
    /// vary by a few powers of two between rows and between blocks.
    #[default]
    Normal,
    /// Small integers other than zero with powers of two as scales, held to the exact sum. The bound
    /// alone can hide a lost term. For tf32, f32 and f64 some are too long for the next narrower type.
    /// Integer and GGUF weights take every code, zero point and multiplier.
    Integers,
    /// All ones, scales too, so that every output is K.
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

/// Where a matrix lies in its memory, in elements. Those of 4-bit and GGUF types are bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Placement {
    /// The distance from a well-aligned address to the first element.
    pub offset: usize,
    /// The pitch minus the length of a stored row.
    pub padding: usize,
}

/// Where an operand's scales lie in their memory, in elements. The default is dense, as on disk.
///
/// Only the offset applies to swizzled scales.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ScalePlacement {
    /// `Row` keeps the scales along K together, and `Col` those along M or N.
    pub major: Major,
    /// The distance from a well-aligned address to the first scale.
    pub offset: usize,
    /// The unused elements after each line of scales.
    pub padding: usize,
    /// The unused elements after each scale.
    pub gap: usize,
}

impl Default for ScalePlacement {
    fn default() -> Self {
        Self {
            major: Major::Row,
            offset: 0,
            padding: 0,
            gap: 0,
        }
    }
}

impl ScalePlacement {
    /// Where PyTorch and cuBLASLt have such scales.
    pub fn pytorch(scale: Scale, k: u32) -> Self {
        let (dense, blocks) = (Self::default(), scale.grid(1, k)[1] as usize);
        match scale.block_rows() {
            _ if scale.block_depth().is_none() || scale.is_micro() => dense,
            Some(1) => Self {
                major: Major::Col,
                ..dense
            },
            _ => Self {
                padding: blocks.next_multiple_of(4) - blocks,
                ..dense
            },
        }
    }
}

/// How an epilogue's `per_row`, `per_col` and `device_scalar` inputs lie, and its reductions.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Vectors {
    /// Each is one line.
    #[default]
    Contiguous,
    /// Each value is a line of its own, with that line's padding after it.
    Strided,
    /// The batches are the rows of a plain matrix.
    Table,
}

/// Whether act-order has scattered the groups of packed weights along K.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum ActOrder {
    /// It has not, and there is no `g_idx`.
    #[default]
    None,
    /// One `g_idx` serves every batch.
    Shared,
    /// Each batch or expert has its own.
    PerBatch,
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
    pub(crate) scales: [ScalePlacement; 2],
    pub(crate) scale_out: ScalePlacement,
    pub(crate) inputs: Option<Placement>,
    pub(crate) vectors: Vectors,
    pub(crate) batches: usize,
    pub(crate) group_ends: Option<&'static [i32]>,
    pub(crate) gather: Gather,
    pub(crate) act_order: ActOrder,
    stackings: [Stacking; Argument::ALL.len()],
}

impl Case {
    /// A case with normal data, seed 0 and one batch.
    pub fn new(shape: Shape) -> Self {
        Self {
            shape,
            data: Data::Normal,
            seed: 0,
            a: None,
            b: None,
            out: None,
            scales: Default::default(),
            scale_out: ScalePlacement::default(),
            inputs: None,
            vectors: Vectors::Contiguous,
            batches: 1,
            group_ends: None,
            gather: Gather::default(),
            act_order: ActOrder::None,
            stackings: Default::default(),
        }
    }

    /// Its shape, and its batches or experts.
    pub fn size(&self) -> Size {
        Size {
            shape: self.shape,
            batches: self.batches as u32,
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

    /// Places the matrices and the epilogue's inputs alike. [`Placement::default`] makes them dense.
    pub fn all(self, placement: Placement) -> Self {
        self.a(placement)
            .b(placement)
            .out(placement)
            .inputs(placement)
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

    /// Places `out` and the epilogue's further outputs.
    pub fn out(self, placement: Placement) -> Self {
        Self {
            out: Some(placement),
            ..self
        }
    }

    /// Places all scales alike.
    pub fn scales(self, placement: ScalePlacement) -> Self {
        self.scale_a(placement)
            .scale_b(placement)
            .scale_out(placement)
    }

    /// Places the scales of `a`.
    pub fn scale_a(mut self, placement: ScalePlacement) -> Self {
        self.scales[0] = placement;
        self
    }

    /// Places the scales of `b`, and its zero points.
    pub fn scale_b(mut self, placement: ScalePlacement) -> Self {
        self.scales[1] = placement;
        self
    }

    /// Places the scales of a quantised `out`.
    pub fn scale_out(self, scale_out: ScalePlacement) -> Self {
        Self { scale_out, ..self }
    }

    /// Places the epilogue's inputs.
    pub fn inputs(self, placement: Placement) -> Self {
        Self {
            inputs: Some(placement),
            ..self
        }
    }

    /// Sets the form of the epilogue's inputs and outputs that are vectors.
    pub fn vectors(self, vectors: Vectors) -> Self {
        Self { vectors, ..self }
    }

    /// Sets the number of batches, or of experts, who get seeded and uneven groups that cover all of
    /// M or K. It means nothing to `batch: single`.
    pub fn batches(self, count: u32) -> Self {
        Self {
            batches: count as usize,
            group_ends: None,
            ..self
        }
    }

    /// Sets the experts by their groups' ends.
    pub fn group_ends(self, ends: &'static [i32]) -> Self {
        Self {
            batches: ends.len(),
            group_ends: Some(ends),
            ..self
        }
    }

    /// Sets what `gather: a` picks from. The list lies as the scales of `a` do, and is stacked as an input is.
    pub fn gather(self, gather: Gather) -> Self {
        Self { gather, ..self }
    }

    /// The rows of an `a` that is gathered from.
    pub(crate) fn source_rows(&self) -> u32 {
        self.gather.source_rows.unwrap_or(self.shape.m)
    }

    /// Sets the act-order. It means nothing to a declaration that takes no `g_idx`.
    pub fn act_order(self, act_order: ActOrder) -> Self {
        Self { act_order, ..self }
    }

    /// Places the batches of one argument.
    pub fn stack(mut self, argument: Argument, stacking: Stacking) -> Self {
        self.stackings[argument as usize] = stacking;
        self
    }

    /// Places the batches of all arguments alike.
    pub fn stack_all(self, stacking: Stacking) -> Self {
        Self {
            stackings: [stacking; _],
            ..self
        }
    }

    /// The rows and columns of an argument.
    pub(crate) fn size_of(&self, arg: &Arg) -> [usize; 2] {
        arg.size_with_rows(self.shape, self.batches as u32, self.source_rows())
            .map(|len| len as usize)
    }

    /// The batches of an argument.
    pub(crate) fn stack_of(&self, arg: &Arg) -> Stack {
        if !arg.batching.repeats() {
            return Stack::ONE;
        }
        let argument = match arg.role {
            Role::Operand(side) => side.of([Argument::A, Argument::B]),
            Role::Scale(side) | Role::GlobalScale(side) => {
                side.of([Argument::ScaleA, Argument::ScaleB])
            }
            Role::ZeroPoints => Argument::ScaleB,
            Role::Out | Role::ScaleOut | Role::Output(_) => Argument::Out,
            _ => Argument::Inputs,
        };
        let stacking = match self.stackings[argument as usize] {
            Stacking::Shared | Stacking::Repeated if arg.is_output() => Stacking::default(),
            stacking => stacking,
        };
        let count = self.batches;
        Stack { count, stacking }
    }
}

/// What a declaration computes, without the keys that say how. Kernels for which this is equal can
/// share their inputs.
pub fn untuned(spec: &Spec) -> gemm_dsl::Spec {
    gemm_dsl::Spec {
        tile: None,
        cluster: None,
        stages: None,
        reduction: None,
        determinism: None,
        arch: None,
        ..spec.declared().clone()
    }
}
