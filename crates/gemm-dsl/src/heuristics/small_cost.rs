//! The cost model's terms for the small kernels. Many short CTAs share each SM, so these have coefficients
//! and timings of their own.

use super::cost::{Terms, terms};
use super::epilogue_cost::of_each_accumulator;
use super::small::lines_of;
use super::small_coefficients as coefficients;
use crate::format::DType;
use crate::plan::{Size, SmallMath, SmallPlan, SmallTile, UNIT};
use crate::spec::{Shape, Side};
use crate::target::{Feature, Machine, VECTOR_BYTES, WARP_THREADS};

/// The FMAs of a step. No epilogue has been timed in these kernels, so as many of its instructions count as one.
const STEP_INSTRUCTIONS: f64 = 64.0;

/// The terms for dense matrices.
pub(super) fn of(plan: &SmallPlan, size: Size, tile: SmallTile, machine: Machine) -> Terms {
    let (Shape { m, n, k }, output) = (size.shape, &plan.output);
    let bytes = plan.input.bytes();

    // Each of these is 1 if it holds, and 0 if not.
    let overlaps = f64::from(plan.arch.has(Feature::DependentLaunch));
    let fma = f64::from(plan.math == SmallMath::Fma);
    let double = f64::from(plan.input == DType::F64);
    let ragged = f64::from(!n.is_multiple_of(UNIT));

    // Of a CTA.
    let steps = f64::from(k.div_ceil(plan.job.k));
    let turns = f64::from(plan.jobs(tile).div_ceil(plan.workers()));
    let warp_turns = f64::from((plan.jobs(tile) * plan.worker_threads()).div_ceil(WARP_THREADS));
    // The vectors that it copies of lines that are a multiple of so many bytes long, and no more.
    let vectors = |is_counted: fn(u32) -> bool| -> f64 {
        let of_side = |side: Side| {
            let (staged, is_mn_major) = (plan.staged(tile, k, side), side.of(plan.is_mn_major));
            let [_, length] = lines_of(is_mn_major, side.rows(size.shape), k);
            let alignment = 1 << (length.wrapping_mul(bytes) | VECTOR_BYTES).trailing_zeros();
            u32::from(is_counted(alignment)) * tile.matrices * staged.lines * staged.vectors
        };
        Side::BOTH.map(of_side).iter().sum::<u32>().into()
    };
    let (copied, by_words) = (vectors(|_| true), vectors(|it| matches!(it, 4 | 8)));
    let by_elements = vectors(|it| it < 4);

    // Of the busiest SM.
    let ctas = (tile.ctas(size) as f64 / f64::from(machine.sms)).ceil();
    let (jobs, job_steps) = (ctas * warp_turns, ctas * warp_turns * steps);
    let [instructions, matrix_bytes] = of_each_accumulator(output);
    let accumulators = f64::from(plan.job.m * plan.job.n / plan.worker_threads());
    let epilogue_steps = jobs * accumulators * instructions / STEP_INSTRUCTIONS;

    // Of the whole launch.
    let [m, n, k, batches] = [m, n, k, size.batches].map(f64::from);
    let operand_bytes = batches * ((m + n) * k * f64::from(bytes) + m * n * matrix_bytes);
    let out_bytes =
        batches * m * n * f64::from(output.dtype.bytes()) / f64::from(output.out_pairing());

    terms! {
        Serial {
            LAUNCH * overlaps,
            PORTABLE_LAUNCH * (1.0 - overlaps),
            // Nothing hides the first CTAs' copies, or the last ones' jobs.
            FIRST_VECTOR * copied,
            LAST_JOB * turns,
            LAST_STEP * turns * steps,
        }
        Math {
            // The instructions of a CTA's start, of a warp's jobs, of their steps along K, and of the copies.
            CTA * ctas,
            FMA_JOB * fma * jobs,
            FMA_STEP * (fma * job_steps + epilogue_steps),
            MMA_JOB * (1.0 - fma) * jobs,
            MMA_STEP * (1.0 - fma) * job_steps,
            F64_MMA_STEP * (1.0 - fma) * double * job_steps,
            RAGGED_JOB * ragged * jobs,
            VECTOR * ctas * copied,
            WORDS * ctas * by_words,
            ELEMENTS * ctas * by_elements,
        }
        Memory {
            OPERAND_BYTE * operand_bytes,
            OUT_BYTE * out_bytes,
        }
    }
}
