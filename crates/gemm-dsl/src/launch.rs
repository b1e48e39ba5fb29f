//! A launch as plain data, which the driver or the simulator runs.

use std::fmt;

use arrayvec::ArrayVec;

use crate::hardware::{TMA_ALIGNMENT, TMA_PITCH_LIMIT};
use crate::plan::{Chunk, OperandTile, Param, Tiling, WidePlan};
use crate::{DType, KernelPlan, Plan, Shape};

/// One of a launch's matrices.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "the variants are named for the operands")]
pub enum Operand {
    A,
    B,
    Out,
}

impl Operand {
    /// The name of its field in the arguments.
    pub fn name(self) -> &'static str {
        ["a", "b", "out"][self as usize]
    }
}

/// A matrix as it is stored: contiguous lines, a pitch apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Matrix {
    /// The type of an element.
    pub dtype: DType,
    /// The address of the first element.
    pub address: u64,
    /// The rows of a row-major matrix, or the columns of a column-major one.
    pub lines: u32,
    /// The elements of a line.
    pub line_length: u32,
    /// The bytes from one line to the next. It means nothing unless there are two.
    pub pitch_bytes: u64,
}

impl Matrix {
    /// The bytes of a line.
    pub fn line_bytes(&self) -> u64 {
        u64::from(self.line_length) * u64::from(self.dtype.bytes())
    }

    /// Whether it has no elements.
    pub fn is_empty(&self) -> bool {
        self.lines == 0 || self.line_length == 0
    }

    fn check_alignment(&self, operand: Operand) -> Result<(), Unaligned> {
        let unit = u64::from(TMA_ALIGNMENT);
        let fault = if self.is_empty() {
            return Ok(());
        } else if !self.address.is_multiple_of(unit) {
            Fault::Address(self.address % unit)
        } else if operand == Operand::Out && !self.line_bytes().is_multiple_of(unit) {
            Fault::RowEnd(self.line_bytes())
        } else if self.lines > 1
            && (!self.pitch_bytes.is_multiple_of(unit) || self.pitch_bytes >= TMA_PITCH_LIMIT)
        {
            Fault::Pitch(self.pitch_bytes)
        } else {
            return Ok(());
        };
        let elements = TMA_ALIGNMENT / self.dtype.bytes();
        Err(Unaligned {
            operand,
            fault,
            elements,
        })
    }

    fn tensor_map(mut self, box_size: [u32; 2], swizzle_bytes: u32) -> Argument {
        if self.lines == 1 {
            self.pitch_bytes = self.line_bytes().next_multiple_of(TMA_ALIGNMENT.into());
        }
        Argument::TensorMap(TensorMap {
            matrix: self,
            box_size,
            swizzle_bytes,
        })
    }
}

/// A matrix that TMA cannot address.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Unaligned {
    /// Which one.
    pub operand: Operand,
    fault: Fault,
    elements: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Fault {
    Address(u64),
    Pitch(u64),
    RowEnd(u64),
}

impl fmt::Display for Unaligned {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.fault {
            Fault::Address(past) => write!(
                f,
                "starts {past} bytes past a boundary, and needs an offset"
            ),
            Fault::Pitch(pitch) => {
                write!(f, "has a pitch of {pitch} bytes, and needs one under 2^40")
            }
            Fault::RowEnd(bytes) => write!(f, "has rows of {bytes} bytes, and needs a row length"),
        }?;
        write!(
            f,
            " that is a multiple of {TMA_ALIGNMENT} bytes ({} elements)",
            self.elements
        )
    }
}

/// The matrices of one multiplication, whose shapes and types have been checked against the plan.
#[derive(Clone, Copy, Debug)]
#[expect(missing_docs, reason = "the fields are named for the operands")]
pub struct Problem {
    pub shape: Shape,
    pub a: Matrix,
    pub b: Matrix,
    pub out: Matrix,
}

/// What TMA needs to copy boxes of a matrix.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TensorMap {
    /// The matrix, which TMA can address.
    pub matrix: Matrix,
    /// A box in elements, the contiguous side first.
    pub box_size: [u32; 2],
    /// The span of the swizzle in shared memory, or 0 for none.
    pub swizzle_bytes: u32,
}

/// The value of one kernel parameter.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "the variants are named for their types")]
pub enum Argument {
    U32(u32),
    U64(u64),
    TensorMap(TensorMap),
}

/// What every launch of a kernel takes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Resources {
    /// The threads of a CTA.
    pub threads: u32,
    /// The CTAs of a cluster.
    pub cluster_size: u32,
    /// The dynamic shared memory of a CTA.
    pub shared_bytes: u32,
}

/// One launch of one kernel.
#[derive(Clone, Debug)]
pub struct Launch {
    /// An index into [`Plan::kernels`].
    pub kernel: usize,
    /// The pieces of work. A cluster takes one after another, so any grid of whole clusters will do.
    pub work: u64,
    /// The values of the kernel's parameters, in order.
    pub arguments: ArrayVec<Argument, { Launch::MAX_ARGUMENTS }>,
}

impl Launch {
    /// The most parameters that a kernel has.
    pub const MAX_ARGUMENTS: usize = 24;

    /// The clusters to launch, when `resident` of them can run at once.
    pub fn clusters(&self, resident: u32) -> u32 {
        self.work.min(resident.into()) as u32
    }
}

impl Plan {
    /// The launches that compute a problem, in order. An empty output needs none.
    pub fn launches(&self, problem: &Problem) -> Result<ArrayVec<Launch, 1>, Unaligned> {
        if problem.out.is_empty() {
            return Ok(ArrayVec::new());
        }
        problem.a.check_alignment(Operand::A)?;
        problem.b.check_alignment(Operand::B)?;
        problem.out.check_alignment(Operand::Out)?;
        let KernelPlan::Wide(wide) = &self.kernels[0];
        Ok([wide_launch(0, wide, problem)].into())
    }
}

fn wide_launch(kernel: usize, plan: &WidePlan, problem: &Problem) -> Launch {
    let tiling = Tiling::new(plan, problem.shape);
    // With K = 0 nothing is loaded, but no tensor map can be empty, so the output stands in.
    let input = |matrix: Matrix, tile: &OperandTile| {
        let stand_in = Matrix {
            dtype: matrix.dtype,
            ..problem.out
        };
        let matrix = if matrix.is_empty() { stand_in } else { matrix };
        matrix.tensor_map(tile.box_size(), tile.swizzle_bytes)
    };
    let output = |is_full| {
        let columns = plan.store.chunk(is_full).map_or(0, |chunk| chunk.columns);
        let swizzle_bytes = if is_full { Chunk::FULL_ROW_BYTES } else { 0 };
        problem
            .out
            .tensor_map([columns, Chunk::ROWS], swizzle_bytes)
    };
    let argument = |param| match param {
        Param::MapA => input(problem.a, &plan.a),
        Param::MapB => input(problem.b, &plan.b),
        Param::MapOut => output(true),
        Param::MapOutTail => output(false),
        Param::M => Argument::U32(problem.shape.m),
        Param::N => Argument::U32(problem.shape.n),
        Param::TilesM => Argument::U32(tiling.tiles_m),
        Param::TilesN => Argument::U32(tiling.tiles_n),
        Param::Band => Argument::U32(tiling.band),
        Param::Blocks => Argument::U32(tiling.blocks),
        Param::StoreSpacing => {
            let even = tiling.blocks / (plan.store.deferred.len() as u32 + 1);
            Argument::U32(even.clamp(1, 4))
        }
    };
    Launch {
        kernel,
        work: tiling.tiles(),
        arguments: plan.params().map(argument).collect(),
    }
}
