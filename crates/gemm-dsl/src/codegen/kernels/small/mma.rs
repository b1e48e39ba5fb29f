//! A warp's job: 16 rows by 16 columns, on the tensor cores.
//!
//! A lane has four registers of each operand for a step: of its upper row, of the row 8 below, and then of
//! both in the second half of the step's K.

use super::jobs::{Job, Rows};
use super::own;
use crate::codegen::scheduler::Coord;
use crate::codegen::util::words::trade;
use crate::format::DType;
use crate::plan::{SmallParam, SmallPlan};
use crate::ptx::{Cmp, Number, Ptx, Reg, Scalar, Shared, WarpMma};
use crate::spec::Side;
use crate::target::{Feature, PIECE_SIDE};

const HALF: u32 = PIECE_SIDE / 2;

/// A lane's accumulators. For each 8 columns it has two of its upper row, and two of its lower one.
type Piece<S> = [Reg<S>];

pub fn multiply<S: Number>(ptx: &Ptx, plan: &SmallPlan, job: &Job, lane: Reg<u32>) -> Rows<S> {
    let corner = Coord {
        row: ptx.mul(job.index.row, PIECE_SIDE),
        column: ptx.mul(job.index.column, PIECE_SIDE),
    };
    let start = |side: Side| {
        let [row, k] = lane_place(ptx, plan, side, lane);
        let [row_bytes, k_bytes] = strides(ptx, plan, side);
        let row = ptx.add(corner.of(side), row);
        ptx.mad(k, k_bytes, ptx.mad(row, row_bytes, side.of(job.staged)))
    };
    let piece = ptx.array::<S>("accumulator", 8);
    piece.iter().for_each(|&it| ptx.set(it, S::from(0.0)));
    Job::along_k(ptx, plan, Side::BOTH.map(start), |cursors| {
        let sides = Side::BOTH.map(|side| (side, side.of(cursors)));
        match plan.input {
            DType::F64 => add_step(
                ptx,
                plan,
                &piece,
                sides.map(|it| elements::<f64>(ptx, plan, it)),
            ),
            _ => add_step(ptx, plan, &piece, sides.map(|it| words(ptx, plan, it))),
        }
    });
    into_units(ptx, plan, &piece, corner, lane)
}

/// The bytes from one row of an operand to the next, and from one K to the next.
fn strides(ptx: &Ptx, plan: &SmallPlan, side: Side) -> [Reg<u32>; 2] {
    let (pitch, size) = (
        own(ptx, SmallParam::StagedPitch(side)),
        ptx.copy(plan.input.bytes()),
    );
    match side.of(plan.is_mn_major) {
        true => [size, pitch],
        false => [pitch, size],
    }
}

/// The row and the K of the first address that a lane gives.
fn lane_place(ptx: &Ptx, plan: &SmallPlan, side: Side, lane: Reg<u32>) -> [Reg<u32>; 2] {
    if !plan.loads_matrices(side) {
        return [ptx.shr(lane, 2), ptx.and(lane, 3)];
    }
    let k = ptx.mul(ptx.shr(lane, 4), plan.job.k / 2);
    match side.of(plan.is_mn_major) {
        true => [ptx.and(lane, HALF), ptx.add(k, ptx.rem_by(lane, HALF))],
        false => [ptx.rem_by(lane, PIECE_SIDE), k],
    }
}

/// A lane's registers, if each is one element.
fn elements<T: Scalar>(
    ptx: &Ptx,
    plan: &SmallPlan,
    (side, cursor): (Side, Reg<u32>),
) -> [Reg<T>; 4] {
    let ([row_bytes, k_bytes], later) = (strides(ptx, plan, side), plan.job.k / 2);
    [[0, 0], [HALF, 0], [0, later], [HALF, later]].map(|[row, k]| {
        let address = ptx.mad(k_bytes, k, ptx.mad(row_bytes, row, cursor));
        ptx.load::<_, T, 1>(Shared(address, 0))[0]
    })
}

/// A lane's registers of any type but f64.
fn words(ptx: &Ptx, plan: &SmallPlan, (side, cursor): (Side, Reg<u32>)) -> [Reg<u32>; 4] {
    let words = match plan.loads_matrices(side) {
        true => ptx.ldmatrix(Shared(cursor, 0), side.of(plan.is_mn_major)),
        false => elements(ptx, plan, (side, cursor)),
    };
    match plan.input {
        DType::Tf32 => words.map(|word| ptx.round_to_tf32(word)),
        _ => words,
    }
}

fn add_step<S: Number, T: Scalar>(
    ptx: &Ptx,
    plan: &SmallPlan,
    piece: &Piece<S>,
    [a, b]: [[Reg<T>; 4]; 2],
) {
    let (inputs, k) = ([plan.input; 2], plan.job.k);
    for (half, four) in piece.chunks(4).enumerate() {
        let b = [b[half], b[half + 2]];
        if plan.input != DType::F64 || plan.arch.has(Feature::LargeF64Mma) {
            let m = PIECE_SIDE;
            ptx.warp_mma(WarpMma { m, k, inputs }, four, [&a, &b], four);
            continue;
        }
        let (m, k) = (HALF, k / 2);
        for (index, a) in a.into_iter().enumerate() {
            let two = &four[index % 2 * 2..][..2];
            ptx.warp_mma(WarpMma { m, k, inputs }, two, [&[a], &[b[index / 2]]], two);
        }
    }
}

/// The lanes of a row trade accumulators, until each has a unit's side by side.
fn into_units<S: Number>(
    ptx: &Ptx,
    plan: &SmallPlan,
    piece: &Piece<S>,
    corner: Coord,
    lane: Reg<u32>,
) -> Rows<S> {
    // The lane without the bit gets both lanes' `low`, and the other both lanes' `high`.
    let join = |bit: u32, low: &[Reg<S>], high: &[Reg<S>]| {
        let is_upper = ptx.test(ptx.and(lane, bit), Cmp::Ne, 0);
        let pairs = low.iter().zip(high);
        let traded =
            Vec::from_iter(pairs.map(|(&low, &high)| trade(ptx, is_upper, bit, [low, high])));
        let of_lane = |index: usize| traded.iter().map(move |pair| pair[index]);
        Vec::from_iter(of_lane(0).chain(of_lane(1)))
    };
    let (left, right) = piece.split_at(4);
    let [upper, lower] = [0..2, 2..4].map(|it| join(1, &left[it.clone()], &right[it]));
    let row = ptx.add(corner.row, ptx.shr(lane, 2));
    let (column, second) = (
        ptx.mad(ptx.and(lane, 1), HALF, corner.column),
        ptx.and(lane, 2),
    );
    let (row, column, accumulators) = match plan.output.pairing() {
        1 => (row, ptx.mad(second, 2, column), vec![upper, lower]),
        _ => (
            ptx.mad(second, 4, row),
            column,
            vec![join(2, &upper, &lower)],
        ),
    };
    Rows {
        first: Coord { row, column },
        step: ptx.copy(HALF),
        accumulators,
    }
}
