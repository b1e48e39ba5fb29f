//! The launch of a kernel that copies operands.

use super::Argument::{U32, U64};
use super::job::{count, push};
use super::{Argument, Batches, Grid, Launches, Matrix, PackedMatrix, Problem};
use crate::plan::{CopyKernel, CopyParam, CopyPlan, HELPER_THREADS, Lines, ModulePlan, Plan};
use crate::ptx::ParamKind;
use crate::spec::signature::Role;
use crate::spec::{Side, Spec};
use crate::target::WARP_THREADS;

/// A lane repacks whole words, which have at most so many elements.
const WORD_BYTES: u32 = 4;

/// A copy into the workspace. Its source is, or stands for, one operand of the problem.
#[derive(Clone, Copy)]
pub(super) struct OperandCopy {
    pub side: Side,
    pub plan: CopyPlan,
    pub source: Matrix,
    pub target: Matrix,
}

/// How a copy is shared among warps.
#[derive(Clone, Copy)]
struct Shares {
    segments: u32,
    spans: u32,
    span_bits: u32,
    ctas_per_batch: u32,
}

impl OperandCopy {
    /// Fills a matrix of 16-bit elements with zeros.
    pub fn clear(target: Matrix) -> Self {
        Self {
            side: Side::A,
            plan: CopyPlan::CLEAR,
            source: Matrix {
                line_length: 0,
                ..target
            },
            target,
        }
    }

    pub fn bytes(copy: Option<Self>) -> u64 {
        copy.map_or(0, |copy| copy.target.bytes())
    }

    fn shares(&self) -> Option<Shares> {
        let [lines, elements] = self.plan.segment();
        // Only a repacked line may be longer than its source.
        let covered = match self.plan {
            CopyPlan::Repack(_) => self.target,
            _ => self.source,
        };
        let segments = covered.line_length.div_ceil(elements);
        // Lines that would leave most of a warp idle share one.
        let (spans, span_bits) = match self.plan {
            CopyPlan::Repack(_) if segments == 1 => {
                let span = covered.line_length.max(WORD_BYTES).next_power_of_two();
                (elements / span, span.ilog2())
            }
            _ => (1, u32::BITS),
        };
        let all_lines = match self.plan {
            CopyPlan::Split(pieces, Lines::AcrossK) => self.target.lines / pieces.count(),
            _ => self.source.lines,
        };
        let warps = count(segments.into(), all_lines.div_ceil(lines * spans))?;
        Some(Shares {
            segments,
            spans,
            span_bits,
            ctas_per_batch: warps.div_ceil(HELPER_THREADS / WARP_THREADS),
        })
    }

    fn value(&self, param: CopyParam, shares: Shares, spec: &Spec, problem: &Problem) -> Argument {
        let (side, source, target) = (self.side, &self.source, &self.target);
        let order = || {
            problem
                .packed()
                .map_or((0, Batches::ONE), PackedMatrix::order)
        };
        match param {
            CopyParam::Source => U64(source.address),
            CopyParam::SourcePitch => U64(source.pitch_bytes),
            CopyParam::SourceStride => U64(source.batches.stride_bytes),
            CopyParam::Target => U64(target.address),
            CopyParam::TargetPitch => U64(target.pitch_bytes),
            CopyParam::TargetStride => U64(target.batches.stride_bytes),
            CopyParam::Scale(field) => U64(problem.scale(side, spec.operand(side), field)),
            CopyParam::FirstCta => unreachable!("it depends on the other copy"),
            CopyParam::CtasPerBatch => U32(shares.ctas_per_batch),
            CopyParam::Lines => U32(source.lines),
            CopyParam::SourceLength => U32(source.line_length),
            CopyParam::TargetLength => U32(target.line_length),
            CopyParam::Spans => U32(shares.spans),
            CopyParam::SpanBits => U32(shares.span_bits),
            CopyParam::VectorLength => {
                let elements = self.plan.segment()[1] / WARP_THREADS;
                U32(source.aligned_length(elements * source.dtype.bytes()))
            }
            CopyParam::Notes => U64(problem.notes.of(side).address),
            CopyParam::Segments => U32(shares.segments),
            CopyParam::Order => U64(order().0),
            CopyParam::OrderStride => U64(order().1.stride_bytes),
            CopyParam::LastOrder => U32(order().1.count.saturating_sub(1)),
            CopyParam::Gather => U64(problem.gather()[0]),
            CopyParam::GatherStride => U64(problem.gather()[1]),
            CopyParam::GatherBatchStride => U64(problem.gather()[2]),
            CopyParam::SourceRows => U32(problem.source_rows()),
            CopyParam::GroupEnds => {
                U64(problem.strided(Role::GroupEnds).map_or(0, |it| it.address))
            }
        }
    }
}

impl Plan {
    /// Appends one launch for a copy of `a` and one of `b`, unless a count is too large. Another goes before it
    /// if they must be measured.
    pub(super) fn push_copies(
        &self,
        copies: [Option<OperandCopy>; 2],
        problem: &Problem,
        launches: &mut Launches,
    ) -> Option<()> {
        let copies = copies.map(|copy| copy.filter(|it| !it.target.is_empty()));
        let needed = CopyKernel(copies.map(|copy| Some(copy?.plan)));
        if needed.is_empty() {
            return Some(());
        }
        let measure = |copy: OperandCopy| {
            let plan = copy.plan.measure()?;
            Some(OperandCopy { plan, ..copy })
        };
        self.push_copies(copies.map(|it| measure(it?)), problem, launches)?;

        // The CTAs of each copy start at one of these, and end at the next.
        let (mut ends, mut shared) = ([0; 3], [None; 2]);
        for (index, copy) in copies.iter().enumerate() {
            let mut end = u64::from(ends[index]);
            if let Some(copy) = copy {
                let shares = copy.shares()?;
                end += u64::from(shares.ctas_per_batch) * u64::from(copy.target.batches.count);
                shared[index] = Some((copy, shares));
            }
            ends[index + 1] = count(end, 1)?;
        }
        let serving = |(index, module): (usize, &ModulePlan)| match *module {
            ModulePlan::Copy(kernel) if kernel.serves(needed) => Some((index, kernel)),
            _ => None,
        };
        let (index, kernel) = (self.kernels.iter().enumerate().rev().find_map(serving))
            .expect("a plan has the copy kernels that it needs");
        let arguments = kernel.copies().flat_map(|(side, plan)| {
            let value = move |param: CopyParam| match (side.of(shared), param.declaration().1) {
                _ if param == CopyParam::FirstCta => U32(ends[side as usize]),
                (Some((copy, shares)), _) => copy.value(param, shares, &self.spec, problem),
                (None, ParamKind::U32) => U32(0),
                (None, _) => U64(0),
            };
            plan.params(self.spec.batch).into_iter().map(value)
        });
        push(launches, (index, Grid::Exactly(ends[2]), 1), arguments, &[]);
        Some(())
    }
}
