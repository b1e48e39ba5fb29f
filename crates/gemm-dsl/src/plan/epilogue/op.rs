//! The ops of an epilogue, and the parameters, registers and shared memory that each needs. Their
//! instructions are in `codegen/epilogue/ops`.

use super::{Chunk, OutputPlan, ReductionPlan};
use crate::expr::{Input, InputKind, Output, OutputKind, Reducer};
use crate::format::DType;
use crate::plan::Warps;
use crate::spec::Side;
use crate::spec::signature::Role;

#[derive(Clone, Copy, Debug)]
pub enum OpPlan<'a> {
    Scalar(InputPlan<'a>),
    Vector(InputPlan<'a>),
    Matrix(InputPlan<'a>),
    Index(InputPlan<'a>),
    /// The store of `out`, which it may quantise first.
    Store(&'a OutputPlan),
    MatrixOutput(ArgPlan, &'a Output),
    Reduction(ReductionPlan),
}

/// An argument whose parameters follow all others.
#[derive(Clone, Copy, Debug)]
pub struct ArgPlan {
    pub role: Role,
    pub has_batches: bool,
}

#[derive(Clone, Copy, Debug)]
pub struct InputPlan<'a> {
    pub input: &'a Input,
    pub arg: ArgPlan,
    /// The columns of the product that make one of its own.
    pub pairing: u32,
    /// How many of its own columns a thread has side by side, in a row of the wgmmas.
    pub adjacent: u32,
    /// Whether it has a value for each row of a gathered `a`, and not of the product.
    pub is_gathered: bool,
}

/// A parameter of such an argument. Strides are in bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ArgParam {
    /// A scalar's bits, or else an address.
    Value,
    /// From one value of a vector to the next, or one row of a matrix.
    Stride,
    ColumnStride,
    BatchStride,
    /// Where a reduction's parts start among those of all, and from one batch's to the next.
    Parts,
    PartsBatchStride,
    /// The threads that finish one of its results, as an exponent of two.
    LogSharers,
}

/// What an op takes of a thread's registers, beside the accumulators of its wgmmas.
pub struct OpRegisters {
    /// Those that it holds all through a tile.
    pub held: u32,
    /// Those for each of the subtiles that are loaded together.
    pub per_subtile: u32,
}

impl OutputPlan {
    /// The ops of the inputs, in the order of the closure's operands.
    pub fn input_ops(&self) -> impl Iterator<Item = OpPlan<'_>> {
        self.inputs_with_roles().iter().map(|(role, input)| {
            let kind = input.kind;
            let pairing = match kind.has_columns() {
                true => self.pairing() / input.operands(),
                false => 1,
            };
            let side = if kind.has_rows() { Side::A } else { Side::B };
            let plan = InputPlan {
                input,
                arg: ArgPlan {
                    role: *role,
                    has_batches: kind != InputKind::Scalar && self.batch.repeats(side),
                },
                pairing,
                adjacent: self.adjacent(pairing),
                is_gathered: self.gathers_scales && *role == Role::Scale(Side::A),
            };
            match kind {
                InputKind::Scalar | InputKind::DeviceScalar => OpPlan::Scalar(plan),
                InputKind::PerRow | InputKind::PerCol => OpPlan::Vector(plan),
                InputKind::Matrix | InputKind::Out => OpPlan::Matrix(plan),
                InputKind::RowIndex | InputKind::ColIndex => OpPlan::Index(plan),
            }
        })
    }

    /// The ops of the outputs, in the order of the closure's results.
    pub fn output_ops(&self) -> impl Iterator<Item = OpPlan<'_>> {
        let further = (0..).zip(self.further()).map(|(index, output)| {
            let arg = |side| self.arg(Role::Output(index), side);
            let OutputKind::Reduced(reducer) = output.kind else {
                return OpPlan::MatrixOutput(arg(Side::A), output);
            };
            OpPlan::Reduction(ReductionPlan {
                arg: arg(if reducer.is_of_rows() {
                    Side::A
                } else {
                    Side::B
                }),
                reducer,
                dtype: output.dtype,
                accumulator: self.accumulator,
                batch: self.batch,
            })
        });
        let store = self.has_out().then_some(OpPlan::Store(self));
        store.into_iter().chain(further)
    }

    pub fn ops(&self) -> impl Iterator<Item = OpPlan<'_>> {
        self.input_ops().chain(self.output_ops())
    }

    pub fn reductions(&self) -> impl Iterator<Item = ReductionPlan> {
        self.output_ops().filter_map(|op| match op {
            OpPlan::Reduction(plan) => Some(plan),
            _ => None,
        })
    }

    /// `scale_out`, if `out` is quantised.
    pub fn scale_out(&self) -> Option<ArgPlan> {
        (self.scale_block).map(|_| self.arg(Role::ScaleOut, Side::A))
    }

    /// The argument in a role, which has batches if that operand does.
    fn arg(&self, role: Role, like: Side) -> ArgPlan {
        let has_batches = self.batch.repeats(like);
        ArgPlan { role, has_batches }
    }
}

impl OpPlan<'_> {
    /// How many of an evaluation's results it takes.
    pub fn results(self) -> u32 {
        match self {
            Self::Scalar(_) | Self::Vector(_) | Self::Matrix(_) | Self::Index(_) => 0,
            Self::Store(output) => output.out_results(),
            Self::MatrixOutput(_, output) => output.results,
            Self::Reduction(_) => 1,
        }
    }

    /// Its parameters, but for those of `out`.
    pub fn params(self) -> impl Iterator<Item = (Role, ArgParam)> + use<> {
        use ArgParam::*;
        let (arg, params): (_, &[_]) = match self {
            Self::Index(_) => (None, &[]),
            Self::Scalar(plan) => (Some(plan.arg), &[Value]),
            Self::Vector(plan) | Self::Matrix(plan) => (Some(plan.arg), &[Value, Stride]),
            Self::Store(output) => (output.scale_out(), &[Value, Stride, ColumnStride]),
            Self::MatrixOutput(arg, _) => (Some(arg), &[Value, Stride]),
            Self::Reduction(plan) => (
                Some(plan.arg),
                &[Value, Stride, Parts, PartsBatchStride, LogSharers],
            ),
        };
        arg.into_iter().flat_map(move |arg| {
            let params = params.iter().copied();
            let all = params.chain(arg.has_batches.then_some(BatchStride));
            all.map(move |param| (arg.role, param))
        })
    }

    pub fn registers(self, warps: &Warps) -> OpRegisters {
        let (rows, is_swapped) = (2 * warps.slabs, warps.is_swapped);
        let (held, per_subtile) = match self {
            Self::Scalar(plan) => (u32::from(plan.input.kind == InputKind::DeviceScalar), 0),
            Self::Vector(plan) if plan.runs_down(is_swapped) => (rows * plan.input.operands(), 0),
            // The eight lanes that have the same columns share out its values.
            Self::Vector(_) => (2 * warps.subtiles().div_ceil(8), 0),
            Self::Matrix(_) if is_swapped => (6, 2 * rows + 4),
            Self::Matrix(plan) => {
                // A word holds a thread's two adjacent values, unless they are f32.
                let is_wide = plan.pairing == 1 && plan.input.dtype == DType::F32;
                (2 * rows + 2, rows * if is_wide { 2 } else { 1 })
            }
            Self::Index(_) => (1, 0),
            // Its results replace the accumulators.
            Self::Store(_) => (0, 0),
            // It has each row's address, and the results of four subtiles.
            Self::MatrixOutput(_, output) if output.dtype.bytes() == 2 => (6 * rows, 0),
            Self::MatrixOutput(..) => (10 * rows, 0),
            // These two need all of a part's values again, once they know the largest.
            Self::Reduction(plan) => match plan.reducer {
                Reducer::RowLogSumExp | Reducer::RowArgmax => (18 * rows, 0),
                // ptxas overlaps the shuffles of many columns.
                Reducer::ColSum => (4 * rows + warps.subtiles(), 0),
                _ => (4 * rows, 0),
            },
        };
        OpRegisters { held, per_subtile }
    }

    /// The most staging buffers in shared memory that it could fill at once, for each warp.
    pub fn staging_buffers(self, warps: &Warps) -> u32 {
        let Self::Store(output) = self else {
            return 0;
        };
        let row_bytes = warps.width / output.mma_pairing(warps)[1] * output.dtype.bytes();
        warps.slabs * row_bytes.div_ceil(Chunk::FULL_ROW_BYTES)
    }
}

impl InputPlan<'_> {
    /// Whether a vector has a value for each row of the wgmmas, and not for each column.
    pub fn runs_down(self, is_swapped: bool) -> bool {
        self.input.kind.has_rows() != is_swapped
    }
}

impl ArgParam {
    pub const MOST_OF_AN_INPUT: usize = 3;
    pub const MOST_OF_AN_OUTPUT: usize = 6;

    pub fn name(self, role: Role) -> String {
        let suffix = match self {
            Self::Value => "",
            Self::Stride => "_stride",
            Self::ColumnStride => "_column_stride",
            Self::BatchStride => "_batch_stride",
            Self::Parts => "_parts",
            Self::PartsBatchStride => "_parts_batch_stride",
            Self::LogSharers => "_log_sharers",
        };
        match role {
            Role::Input(index) => format!("input_{index}{suffix}"),
            Role::Output(index) => format!("output_{index}{suffix}"),
            _ => format!("epilogue_{}{suffix}", role.name().unwrap_or_default()),
        }
    }
}
