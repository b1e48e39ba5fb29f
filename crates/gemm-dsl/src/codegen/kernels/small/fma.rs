//! A thread's job: a few rows of one unit, by FMAs in the order of K.

use super::jobs::{Job, Rows};
use super::{own, staged_line};
use crate::codegen::scheduler::Coord;
use crate::format::DType;
use crate::plan::{Count, SmallParam, SmallPlan};
use crate::ptx::{Number, Ptx, Reg, Shared};
use crate::spec::Side;

pub fn multiply<S: Number>(ptx: &Ptx, plan: &SmallPlan, job: &Job) -> Rows<S> {
    // Where it can, a thread takes rows that lie apart. Those that a warp stores together are then adjacent.
    let (row, step) = match plan.is_mn_major[0] {
        true => (ptx.mul(job.index.row, plan.job.m), ptx.copy(1)),
        false => (
            job.index.row,
            own(ptx, SmallParam::Count(Count::Jobs(Side::A))),
        ),
    };
    let first = Coord {
        row,
        column: ptx.mul(job.index.column, plan.job.n),
    };
    let start = |side: Side| match side.of(plan.is_mn_major) {
        true => ptx.mad(first.of(side), plan.input.bytes(), side.of(job.staged)),
        false => staged_line(ptx, plan, side, side.of(job.staged), first.of(side)),
    };
    let zeros = |_| Vec::from_iter((0..plan.job.n).map(|_| ptx.copy(S::from(0.0))));
    let accumulators = Vec::from_iter((0..plan.job.m).map(zeros));
    Job::along_k(ptx, plan, Side::BOTH.map(start), |[a, b]| {
        let a = load::<S>(ptx, plan, Side::A, a, step);
        let b = load::<S>(ptx, plan, Side::B, b, ptx.copy(1));
        for (a, b) in a.iter().zip(&b) {
            for (row, &a) in accumulators.iter().zip(a) {
                for (&accumulator, &b) in row.iter().zip(b) {
                    ptx.add_product(accumulator, a, b);
                }
            }
        }
    });
    Rows {
        first,
        step,
        accumulators,
    }
}

/// For each K of a step, the values of the job's rows of an operand, whose lines are `apart` lines apart.
fn load<S: Number>(
    ptx: &Ptx,
    plan: &SmallPlan,
    side: Side,
    cursor: Reg<u32>,
    apart: Reg<u32>,
) -> Vec<Vec<Reg<S>>> {
    let pitch = ptx.mul(own(ptx, SmallParam::StagedPitch(side)), apart);
    let lines = |count: u32, length: u32| {
        let line = |index| {
            values(
                ptx,
                plan.input,
                Shared(ptx.mad(pitch, index, cursor), 0),
                length,
            )
        };
        Vec::from_iter((0..count).map(line))
    };
    let (rows, depth) = (plan.job_extent(side), plan.job.k);
    if side.of(plan.is_mn_major) {
        return lines(depth, rows);
    }
    let lines = lines(rows, depth);
    let of_k = |k| Vec::from_iter(lines.iter().map(|line: &Vec<_>| line[k]));
    (0..depth as usize).map(of_k).collect()
}

/// Some adjacent elements, as the tensor cores would see them.
fn values<S: Number>(ptx: &Ptx, dtype: DType, from: Shared, count: u32) -> Vec<Reg<S>> {
    let words = ptx.load_words(from, (count * dtype.bytes() / 4) as usize);
    if dtype == DType::F64 {
        let value = |it: &[Reg<u32>]| ptx.reinterpret(ptx.join(it[0], it[1]));
        return words.chunks(2).map(value).collect();
    }
    let of_word = |word| match dtype {
        DType::F16 => (ptx.halves(word).map(|it| ptx.convert(ptx.widen(dtype, it)))).to_vec(),
        DType::Bf16 => {
            let halves = [ptx.shl(word, 16), ptx.and(word, 0xffff_0000)];
            halves.map(|bits| ptx.reinterpret(bits)).to_vec()
        }
        DType::Tf32 => vec![ptx.reinterpret(ptx.round_to_tf32(word))],
        _ => vec![ptx.reinterpret(word)],
    };
    words.into_iter().flat_map(of_word).collect()
}
