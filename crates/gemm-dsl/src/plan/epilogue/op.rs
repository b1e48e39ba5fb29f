//! The ops of an epilogue, and the registers and shared memory that each needs. Their instructions
//! are in `codegen/epilogue/ops`.

use super::{Chunk, OutputPlan};
use crate::expr::{Input, InputKind};
use crate::format::DType;
use crate::plan::Warps;
use crate::spec::{Batch, Side};

#[derive(Clone, Copy, Debug)]
pub enum OpPlan<'a> {
    Scalar(InputPlan<'a>),
    Vector(InputPlan<'a>),
    Matrix(InputPlan<'a>),
    Store(&'a OutputPlan),
}

#[derive(Clone, Copy, Debug)]
pub struct InputPlan<'a> {
    pub input: &'a Input,
    /// Its place among the inputs.
    pub index: usize,
    /// The columns of the product that make one of its own.
    pub pairing: u32,
    batch: Batch,
}

/// A parameter that one input of the epilogue has. Strides are in bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum InputParam {
    /// A scalar's bits, or else an address.
    Value,
    /// From one value of a vector to the next, or one row of a matrix.
    Stride,
    BatchStride,
}

/// What an op takes of a thread's registers, beside the accumulators of its wgmmas.
pub struct OpRegisters {
    /// Those that it holds all through a tile.
    pub held: u32,
    /// Those for each of the subtiles that are loaded together.
    pub per_subtile: u32,
}

impl OutputPlan {
    /// The ops, in the order in which they run. That of the inputs is the order of the closure's operands.
    pub fn ops<'a>(&'a self) -> impl Iterator<Item = OpPlan<'a>> {
        let of_input = |(index, input): (usize, &'a Input)| {
            let plan = InputPlan {
                input,
                index,
                pairing: match input.kind.has_columns() {
                    true => self.pairing() / input.operands(),
                    false => 1,
                },
                batch: self.batch,
            };
            match input.kind {
                InputKind::Scalar | InputKind::DeviceScalar => OpPlan::Scalar(plan),
                InputKind::PerRow
                | InputKind::PerCol
                | InputKind::RowIndex
                | InputKind::ColIndex => OpPlan::Vector(plan),
                InputKind::Matrix | InputKind::Out => OpPlan::Matrix(plan),
            }
        };
        let inputs = self.inputs().enumerate().map(of_input);
        inputs.chain([OpPlan::Store(self)])
    }
}

impl OpPlan<'_> {
    pub fn registers(self, warps: &Warps) -> OpRegisters {
        let (slabs, is_swapped) = (warps.slabs, warps.is_swapped);
        let (held, per_subtile) = match self {
            Self::Scalar(plan) => (u32::from(plan.input.kind == InputKind::DeviceScalar), 0),
            Self::Vector(plan) if plan.runs_down(is_swapped) => {
                (2 * slabs * plan.input.operands(), 0)
            }
            // The eight lanes that have the same columns share out its values.
            Self::Vector(_) => (2 * warps.subtiles().div_ceil(8), 0),
            Self::Matrix(_) if is_swapped => (6, 4 * slabs + 4),
            Self::Matrix(plan) => {
                // A word holds a thread's two adjacent values, unless they are f32.
                let is_wide = plan.pairing == 1 && plan.input.dtype == DType::F32;
                (4 * slabs + 2, 2 * slabs * if is_wide { 2 } else { 1 })
            }
            // Its results replace the accumulators.
            Self::Store(_) => (0, 0),
        };
        OpRegisters { held, per_subtile }
    }

    /// The most staging buffers in shared memory that it could fill at once, for each warp.
    pub fn staging_buffers(self, warps: &Warps) -> u32 {
        match self {
            Self::Scalar(_) | Self::Vector(_) | Self::Matrix(_) => 0,
            Self::Store(output) => {
                let row_bytes = warps.width / output.mma_pairing(warps)[1] * output.dtype.bytes();
                warps.slabs * row_bytes.div_ceil(Chunk::FULL_ROW_BYTES)
            }
        }
    }
}

impl InputPlan<'_> {
    pub fn has_batches(self) -> bool {
        InputParam::of(self.input.kind, self.batch).any(|it| it == InputParam::BatchStride)
    }

    /// Whether a vector has a value for each row of the wgmmas, and not for each column.
    pub fn runs_down(self, is_swapped: bool) -> bool {
        self.input.kind.has_rows() != is_swapped
    }
}

impl InputParam {
    pub const MOST_OF_ONE: usize = 3;

    pub fn of(kind: InputKind, batch: Batch) -> impl Iterator<Item = Self> {
        let has_batches = match kind {
            InputKind::Scalar | InputKind::RowIndex | InputKind::ColIndex => false,
            InputKind::DeviceScalar | InputKind::PerCol => batch.repeats(Side::B),
            InputKind::PerRow | InputKind::Matrix | InputKind::Out => batch.repeats(Side::A),
        };
        [
            (Self::Value, true),
            (Self::Stride, kind.varies()),
            (Self::BatchStride, has_batches),
        ]
        .into_iter()
        .filter_map(|(param, is_needed)| is_needed.then_some(param))
    }

    pub fn name(self, input: usize) -> String {
        format!(
            "input_{input}{}",
            ["", "_stride", "_batch_stride"][self as usize]
        )
    }
}
