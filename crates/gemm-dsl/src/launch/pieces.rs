//! The launches that split f32 operands into pieces, and what they note of the values.

use super::Argument::{U32, U64};
use super::copy::OperandCopy;
use super::{Batches, Launch, Launches, Matrix, Problem, StridedMatrix};
use crate::format::{DType, Pieces};
use crate::plan::{GuardParam, KernelPlan, Plan, Range};
use crate::spec::{Side, Spec};

/// A part of the workspace that is cleared before the operands are split. It has the range of `a` and
/// that of `b`, or else a scale for each of their rows.
#[derive(Clone, Copy, Debug, Default)]
pub struct Notes {
    address: u64,
    /// Those of each operand: its scales in each matrix, and its matrices.
    sizes: [[u32; 2]; 2],
}

impl Notes {
    const WORD_BYTES: u64 = DType::F32.bytes() as u64;

    /// For a problem whose operands have not been copied yet. There are none unless the kernel splits them.
    pub(super) fn new(spec: &Spec, kernel: &KernelPlan, problem: &Problem, address: u64) -> Self {
        let size = |side| match (kernel.mainloop.arithmetic.pieces, problem.operand(side)) {
            (None, _) => [0; 2],
            (Some(Pieces::ThreeBf16), _) => [Range::BYTES / Self::WORD_BYTES as u32, 1],
            (_, it) if spec.operand(side).is_mn_major => [it.line_length, it.batches.count],
            (_, it) => [it.lines, it.batches.count],
        };
        Self {
            address,
            sizes: Side::BOTH.map(size),
        }
    }

    fn bytes_of(self, side: Side) -> u64 {
        let [words, matrices] = side.of(self.sizes).map(u64::from);
        (Self::WORD_BYTES * words).saturating_mul(matrices)
    }

    pub(super) fn bytes(self) -> u64 {
        self.bytes_of(Side::A)
            .saturating_add(self.bytes_of(Side::B))
    }

    /// Those of one operand, as a column.
    pub(super) fn of(self, side: Side) -> StridedMatrix {
        let [words, matrices] = side.of(self.sizes);
        StridedMatrix {
            dtype: DType::F32,
            address: (self.address).wrapping_add(side.of([0, self.bytes_of(Side::A)])),
            size: [words.into(), 1],
            stride_bytes: [Self::WORD_BYTES, 0],
            batches: Batches::new(matrices, Self::WORD_BYTES * u64::from(words)),
        }
    }
}

/// The data that some launches run on.
#[derive(Clone, Copy)]
pub(super) enum RunsOn {
    Any,
    /// Those whose ranges, which lie at this address, the pieces can carry...
    Carried(u64),
    /// ...and all others.
    Others(u64),
}

impl Plan {
    /// Appends the launch that clears a problem's notes, unless a count is too large.
    pub(super) fn push_clear_notes(
        &self,
        problem: &Problem,
        launches: &mut Launches,
    ) -> Option<()> {
        let halves = (problem.notes.bytes() / 2).try_into().ok()?;
        let notes = Matrix::dense(DType::F16, problem.notes.address, 1, halves);
        self.push_copies([Some(OperandCopy::clear(notes)), None], problem, launches)
    }

    /// Completes the arguments of those launches whose kernels have a guard.
    pub(super) fn guard(&self, launches: &mut [Launch], data: RunsOn) {
        let value = |param| match (param, data) {
            (GuardParam::Ranges, RunsOn::Any) => U64(0),
            (GuardParam::Ranges, RunsOn::Carried(ranges) | RunsOn::Others(ranges)) => U64(ranges),
            (GuardParam::ForPieces, _) => U32(matches!(data, RunsOn::Carried(_)).into()),
        };
        for launch in launches {
            if self.guards(&self.kernels[launch.kernel]) {
                launch.arguments.extend(GuardParam::ALL.map(value));
            }
        }
    }
}
