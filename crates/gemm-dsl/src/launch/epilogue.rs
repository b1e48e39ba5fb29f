//! The epilogue's part of a launch: the parameters of its own arguments, and the kernels that run it
//! with no product or finish its reductions.

use arrayvec::ArrayVec;

use super::Argument::{self, U32, U64};
use super::job::{count, push};
use super::{ArgValue, Grid, Launch, Launches, Problem};
use crate::format::DType;
use crate::plan::{
    ArgParam, ElementwisePlan, EpilogueKernel, ModulePlan, OpPlan, OutputPlan, Param, Plan, Size,
};
use crate::spec::signature::Role;
use crate::target::VECTOR_BYTES;

/// What [`Launch::inputs`] borrows.
pub type InputWords = ArrayVec<u64, { Launch::MAX_INPUT_WORDS }>;

impl Plan {
    /// Appends the parameters for each of the epilogue's own arguments.
    pub fn input_words(&self, problem: &Problem, words: &mut InputWords) {
        self.output().arg_words(problem, words);
    }

    /// The kernel that runs the epilogue alone, and its index, if it serves the problem.
    pub(super) fn elementwise(&self, problem: &Problem) -> Option<(usize, &EpilogueKernel)> {
        let find = || self.epilogue_kernel(|it| matches!(it, ModulePlan::Elementwise(_)));
        (problem.shape.k == 0).then(find)?
    }
}

impl OutputPlan {
    pub(crate) fn arg_words(&self, problem: &Problem, words: &mut InputWords) {
        let (size, mut parts) = (problem.size(), 0u64);
        for op in self.ops() {
            let reduced = match op {
                OpPlan::Reduction(plan) => Some(plan.size(self.evaluations(size), size.batches)),
                _ => None,
            };
            for (role, param) in op.params() {
                // The one input that is no argument of its own is the output's old value.
                let out = ArgValue::Matrix(problem.out);
                let value = problem.arg(role).unwrap_or(&out);
                words.push(match (param, reduced) {
                    (ArgParam::Parts, _) => parts,
                    (ArgParam::PartsBatchStride, Some(it)) => it.batch_bytes,
                    (ArgParam::LogSharers, Some(it)) => it.sharers().ilog2().into(),
                    _ => word(value, param, self.accumulator),
                });
            }
            parts = parts.saturating_add(reduced.map_or(0, |it| padded(it.bytes)));
        }
    }

    /// The workspace that the parts of its reductions take.
    pub(crate) fn part_bytes(&self, size: Size) -> u64 {
        let sizes = self
            .reductions()
            .map(|it| it.size(self.evaluations(size), size.batches));
        sizes.fold(0, |total, it| total.saturating_add(padded(it.bytes)))
    }

    /// The rows of one batch, and the evaluations along each.
    fn evaluations(&self, Size { shape, .. }: Size) -> [u32; 2] {
        [shape.m, shape.n / self.pairing()]
    }
}

/// The next reduction's parts start at a whole vector.
fn padded(bytes: u64) -> u64 {
    (bytes.checked_next_multiple_of(VECTOR_BYTES.into())).unwrap_or(u64::MAX)
}

/// One of the numbers that locate an argument, or a scalar's bits in this type.
fn word(value: &ArgValue, param: ArgParam, scalars: DType) -> u64 {
    let (address, strides, batches) = match *value {
        ArgValue::Scalar(value) if scalars == DType::F64 => return value.to_bits(),
        ArgValue::Scalar(value) => return (value as f32).to_bits().into(),
        ArgValue::Matrix(it) => (it.address, [it.pitch_bytes, 0], it.batches),
        ArgValue::Strided(it) => (it.address, it.stride_bytes, it.batches),
        ArgValue::Packed(_) => unreachable!("only `b` is packed"),
    };
    match param {
        ArgParam::Stride => strides[0],
        ArgParam::ColumnStride => strides[1],
        ArgParam::BatchStride => batches.stride_bytes,
        _ => address,
    }
}

impl Problem<'_> {
    /// A parameter that is the same whichever kernel multiplies. `parts` is where those of reductions lie.
    #[inline]
    pub(super) fn value(&self, param: Param, parts: u64) -> Argument {
        match param {
            Param::M => U32(self.shape.m),
            Param::N => U32(self.shape.n),
            Param::K => U32(self.shape.k),
            Param::Operand(side) => U64(self.operand(side).address),
            Param::Pitch(side) => U64(self.operand(side).pitch_bytes),
            Param::BatchStride(side) => U64(self.operand(side).batches.stride_bytes),
            Param::Pairs => U32(self.shape.n / 2),
            Param::Batches => U32(self.batches),
            Param::GroupEnds => U64(self.strided(Role::GroupEnds).map_or(0, |it| it.address)),
            Param::Out => U64(self.out.address),
            Param::OutPitch => U64(self.out.pitch_bytes),
            Param::OutStride => U64(self.out.batches.stride_bytes),
            Param::Parts => U64(parts),
            Param::Summand(_) | Param::SummandPitch(_) | Param::ResultRows | Param::WholeRuns => {
                (self.summands.expect("a combination has summands")).value(param)
            }
            _ => unreachable!("`{}` belongs to a kernel that multiplies", param.name()),
        }
    }
}

/// `index` is the kernel's in its build. `None` means that a count is too large.
impl EpilogueKernel {
    pub(super) fn push_elementwise<'w>(
        &self,
        index: usize,
        problem: &Problem,
        parts: u64,
        inputs: &'w [u64],
        launches: &mut Launches<'w>,
    ) -> Option<()> {
        let [m, columns] = self.output.evaluations(problem.size());
        let down = m.div_ceil(ElementwisePlan::rows(&self.output));
        let across = columns.div_ceil(ElementwisePlan::COLUMNS);
        let ctas = count(u64::from(down) * u64::from(across), problem.batches)?;
        self.push((index, ctas), problem, parts, inputs, launches);
        Some(())
    }

    /// It runs even if the product is empty, since a reduction of nothing has a result. With no experts there
    /// are no results, and the kernel would not know that it came first.
    pub(super) fn push_finish<'w>(
        &self,
        index: usize,
        problem: &Problem,
        parts: u64,
        inputs: &'w [u64],
        launches: &mut Launches<'w>,
    ) -> Option<()> {
        let mut ctas = 0;
        for plan in self.output.reductions() {
            let size = plan.size(self.output.evaluations(problem.size()), problem.batches);
            count(size.parts, 1)?;
            ctas = ctas.max(count(size.ctas(), 1)?);
        }
        if ctas > 0 && problem.batches > 0 {
            self.push((index, ctas), problem, parts, inputs, launches);
        }
        Some(())
    }

    fn push<'w>(
        &self,
        (index, ctas): (usize, u32),
        problem: &Problem,
        parts: u64,
        inputs: &'w [u64],
        launches: &mut Launches<'w>,
    ) {
        let arguments = self.params.iter().map(|&it| problem.value(it, parts));
        push(launches, (index, Grid::Exactly(ctas), 1), arguments, inputs);
    }
}
