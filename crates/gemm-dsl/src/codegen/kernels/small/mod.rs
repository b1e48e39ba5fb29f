//! The small kernels: a CTA copies all of its tile's operands, and its workers then take its jobs.

mod copy;
mod fma;
mod jobs;
mod mma;

use self::copy::OperandCopy;
use self::jobs::{Job, TilePlace};
use crate::codegen::util::divide::{Divisor, divide};
use crate::codegen::util::thread::Thread;
use crate::format::DType;
use crate::plan::{Count, SmallMath, SmallParam, SmallPlan};
use crate::ptx::{Number, Ptx, Reg};
use crate::spec::Side;
use crate::target::VECTOR_BYTES;

pub fn emit(ptx: &Ptx, plan: &SmallPlan) {
    match plan.output.accumulator {
        DType::F64 => emit_in::<f64>(ptx, plan),
        _ => emit_in::<f32>(ptx, plan),
    }
}

fn emit_in<S: Number>(ptx: &Ptx, plan: &SmallPlan) {
    ptx.share_sm(plan.least_ctas_per_sm());
    let thread = Thread::new(ptx);
    let place = TilePlace::new(ptx, plan);
    let copies = Side::BOTH.map(|side| OperandCopy::new(ptx, plan, side, thread, place));
    copies.iter().for_each(|it| it.prefetch(ptx, place));
    ptx.wait_and_launch_dependents();

    copies.iter().for_each(|it| it.start(ptx));
    ptx.cp_async_wait_all();
    ptx.sync_threads(0, SmallPlan::THREADS);

    Job::for_each(ptx, plan, thread, place, |job| {
        let rows = match plan.math {
            SmallMath::Fma => fma::multiply::<S>(ptx, plan, job),
            SmallMath::Mma => mma::multiply::<S>(ptx, plan, job, thread.lane),
        };
        job.finish(ptx, plan, rows);
    });
}

fn own(ptx: &Ptx, param: SmallParam) -> Reg<u32> {
    ptx.param(param.name())
}

/// The quotient and the remainder.
fn divide_by(ptx: &Ptx, value: Reg<u32>, count: Count) -> (Reg<u32>, Reg<u32>) {
    let (divisor, reciprocal) = (SmallParam::Count(count), SmallParam::Over(count));
    let divisor = Divisor::with_named_reciprocal(ptx, own(ptx, divisor), reciprocal.name());
    divide(ptx, value, divisor)
}

/// Where one of the tile's matrices of an operand starts in shared memory.
fn staged_matrix(ptx: &Ptx, side: Side, matrix: Option<Reg<u32>>) -> Reg<u32> {
    let first = match side {
        Side::A => ptx.shared_base(),
        Side::B => ptx.add(ptx.shared_base(), own(ptx, SmallParam::StagedB)),
    };
    let stride = || own(ptx, SmallParam::StagedStride(side));
    matrix.map_or(first, |matrix| ptx.mad(matrix, stride(), first))
}

/// Where a line of such a matrix starts.
fn staged_line(
    ptx: &Ptx,
    plan: &SmallPlan,
    side: Side,
    matrix: Reg<u32>,
    line: Reg<u32>,
) -> Reg<u32> {
    let address = ptx.mad(line, own(ptx, SmallParam::StagedPitch(side)), matrix);
    match plan.pads_jobs(side) {
        true => ptx.mad(ptx.div_by(line, plan.job.n), VECTOR_BYTES, address),
        false => address,
    }
}
