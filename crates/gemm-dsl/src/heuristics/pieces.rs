//! When f32 operands are split for the tensor cores: which declarations have such kernels, which launches
//! may take them, and what that costs beside the multiplication.

use super::coefficients;
use super::cost::{Terms, terms};
use crate::format::{DType, Pieces};
use crate::plan::{Choice, KernelPlan, Plan, Size};
use crate::spec::{Batch, F32As, Shape, Side, Spec};
use crate::target::Machine;

/// With no more rows or columns than this, splitting the other operand takes longer than all the FMAs.
/// Such launches then need no workspace for it.
const ALWAYS_FMA_SIDE: u32 = 64;
/// In a shorter sum, the truncations of the tensor cores would outweigh the roundings that they save.
const LEAST_K: u32 = 32;

/// The declaration as each of its sets of kernels is planned, if it has two: with FMAs, and then split.
pub fn both_ways(spec: &Spec) -> Option<[Spec; 2]> {
    let pieces = match spec.precision.f32_as {
        F32As::Stored if spec.precision.a == DType::F32 => Pieces::ThreeBf16,
        F32As::Pieces(pieces) => pieces,
        F32As::Stored | F32As::Tf32 => return None,
    };
    // A group along K may start amid a run of pieces.
    let is_free = spec.tile.is_none() && !spec.fixes_order() && spec.batch != Batch::GroupedK;
    let planned = |f32_as| {
        let mut spec = spec.clone();
        spec.precision.f32_as = f32_as;
        spec
    };
    is_free.then(|| [F32As::Stored, F32As::Pieces(pieces)].map(planned))
}

impl Plan {
    /// Whether a choice splits f32 operands into pieces.
    pub fn splits_operands(&self, choice: Choice) -> bool {
        !self.is_small(choice) && self.chosen(choice).mainloop.arithmetic.pieces.is_some()
    }

    /// Whether it has kernels that multiply f32 with FMAs. They come first.
    pub(crate) fn has_fmas(&self) -> bool {
        self.family().next().is_some_and(KernelPlan::takes_f32)
    }

    /// Whether a kernel splits the operands where FMAs are always better, at this M or a lower one.
    pub(super) fn splits_needlessly(
        &self,
        kernel: &KernelPlan,
        shape: Shape,
        machine: Machine,
    ) -> bool {
        let Some(pieces) = kernel.mainloop.arithmetic.pieces else {
            return false;
        };
        let may_pay = machine.splits_f32 && shape.m.min(shape.n) > ALWAYS_FMA_SIDE;
        let suits_k = shape.k >= LEAST_K && pieces.depth(shape.k) <= Shape::MAX_DIMENSION;
        self.has_fmas() && !(may_pay && suits_k)
    }
}

/// What the split of one operand does. Every expert's is split, whether it has rows or not.
#[derive(Default)]
struct Split {
    /// Each serves both operands, and so counts half.
    kernels: f64,
    /// What the kernel that finds the scales reads, and what the one that splits reads and writes.
    measured_bytes: f64,
    bytes: f64,
}

impl Split {
    fn of(pieces: Pieces, size: Size, batch: Batch, side: Side) -> Self {
        let matrices = if batch.repeats(side) { size.batches } else { 1 };
        let sides = [matrices, side.rows(size.shape), size.shape.k];
        let values: f64 = sides.map(f64::from).iter().product();
        let stored = values * f64::from(DType::F32.bytes());
        let measures = f64::from(pieces == Pieces::TwoF16);
        Self {
            kernels: (1.0 + measures) / 2.0,
            measured_bytes: measures * stored,
            bytes: stored + values * f64::from(pieces.count() * pieces.dtype().bytes()),
        }
    }

    fn terms(&self) -> Terms {
        terms! {
            Serial {
                PIECES_KERNEL * self.kernels,
                MEASURED_BYTE * self.measured_bytes,
                PIECES_BYTE * self.bytes,
            }
        }
    }
}

/// The time to split one operand.
pub fn split_us(pieces: Pieces, size: Size, batch: Batch, side: Side) -> f64 {
    let terms = Split::of(pieces, size, batch, side).terms();
    terms.iter().map(|it| it.us_each * it.count).sum()
}

/// The terms for all the kernels that a launch has only because it splits its operands.
pub fn further_terms(kernel: &KernelPlan, size: Size) -> Terms {
    let mut all = Split::default();
    if let Some(pieces) = kernel.mainloop.arithmetic.pieces {
        // One kernel clears the notes, and one may stand by.
        all.kernels = 1.0 + f64::from(kernel.needs_standby());
        for side in Side::BOTH {
            let split = Split::of(pieces, size, kernel.scheduler.batch, side);
            all.kernels += split.kernels;
            all.measured_bytes += split.measured_bytes;
            all.bytes += split.bytes;
        }
    }
    all.terms()
}
