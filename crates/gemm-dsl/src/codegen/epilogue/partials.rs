//! Split-K partials: the accumulators of part of K. They lie by row and column of the product, so that
//! whoever adds them need not know how the warps held them. They are always added in a fixed order.
//! Those of `i8 * i8` are integers, and are added as such.

use super::units::RunValues;
use super::{Accumulators, Context, Coord, TileCoord, WorkTile};
use crate::codegen::param;
use crate::codegen::scheduler::Owner;
use crate::plan::{ConstOrParam, OutputPath, OutputPlan, Param, ReducePlan};
use crate::ptx::{Address, Branch, Cmp, Global, Number, Ptx, Reg, Value};
use crate::spec::Side;

const SIDE: u32 = ReducePlan::BLOCK_SIDE;

/// Writes, or adds, the rows that the output has into the work's slot of the workspace.
pub(super) fn write<S: Number>(
    ptx: &Ptx,
    context: Context,
    work: &WorkTile,
    place: TileCoord,
    accumulators: &Accumulators<S>,
) {
    ptx.comment("Leave the accumulators in the workspace, for the reduce kernel.");
    let corner = context.corner(ptx);
    let first = corner_in_slot::<S>(ptx, context, corner, work.slot(ptx));
    let owner = rows_from_corner(ptx, context, place, corner);
    accumulators.for_each_row(|row, runs| {
        let (above, in_block) = (row - row % SIDE, row % SIDE * SIDE);
        let (base, before) = match context.tile.slot_columns() {
            ConstOrParam::Const(columns) => (first, above * columns + in_block),
            columns => (
                ptx.mad_wide(columns.register(ptx), above * S::BYTES, first),
                in_block,
            ),
        };
        let at = |column: u32| {
            let in_row = column / SIDE * SIDE * SIDE + column % SIDE;
            Global(base, (before + in_row) * S::BYTES)
        };
        ptx.when(owner.has_row(ptx, ptx.copy(row)), || {
            for &(column, values) in runs {
                match context.path {
                    OutputPath::AtomicPartials => {
                        (column..).zip(values).for_each(|(column, &value)| {
                            match context.output.sums_integers {
                                true => ptx.atomic_add::<u32>(at(column), ptx.reinterpret(value)),
                                false => ptx.atomic_add(at(column), value),
                            }
                        })
                    }
                    _ => ptx.store(at(column), values),
                }
            }
        });
    });
}

/// How many accumulators come before one in a slot of so many columns. A slot is rows of square blocks.
pub fn in_slot(
    ptx: &Ptx,
    Coord { row, column }: Coord,
    columns: impl Into<Value<u32>>,
) -> Reg<u32> {
    let block_column = ptx.sub(column, ptx.rem_by(column, SIDE));
    let blocks = ptx.mad(ptx.div_by(row, SIDE), columns, block_column);
    let line = ptx.add(blocks, ptx.rem_by(row, SIDE));
    ptx.mad(line, SIDE, ptx.rem_by(column, SIDE))
}

/// The address of the thread's first accumulator.
fn corner_in_slot<S: Number>(
    ptx: &Ptx,
    context: Context,
    corner: Coord,
    slot: Reg<u32>,
) -> Reg<u64> {
    let Context { tile, rank, .. } = context;
    let columns = tile.slot_columns().value(ptx);
    let row = ptx.mad(rank.m, tile.extent(Side::A).value(ptx), corner.row);
    let column = ptx.mad(rank.n, tile.n, corner.column);
    let in_slot = in_slot(ptx, Coord { row, column }, columns);
    let slot_bytes = ptx.mul(ptx.mul(param(ptx, Param::SlotRows), columns), S::BYTES);
    let slot = ptx.mad_wide(slot, slot_bytes, ptx.param(Param::Partials.name()));
    ptx.mad_wide(in_slot, S::BYTES, slot)
}

/// The rows that both the output and the launch's tile have, counted from the thread's first.
/// Each row then takes one test against a constant.
fn rows_from_corner(ptx: &Ptx, context: Context, place: TileCoord, corner: Coord) -> Owner {
    let TileCoord { origin, owner, .. } = place;
    let end = match context.tile.extent(Side::A) {
        ConstOrParam::Const(_) => owner.end(ptx),
        rows => ptx.min(owner.end(ptx), ptx.add(origin.row, rows.value(ptx))),
    };
    let first = ptx.add(origin.row, corner.row);
    let from_first = |row| ptx.sub(ptx.max(row, first), first);
    Owner {
        start: owner.start.map(from_first),
        end: Some(from_first(end)),
        ..owner
    }
}

/// Adds the accumulator of one part of K to that of others.
pub fn add_partial<S: Number>(ptx: &Ptx, output: &OutputPlan, total: Reg<S>, partial: Reg<S>) {
    if !output.sums_integers {
        return ptx.increase(total, partial);
    }
    let sum = ptx.add::<u32>(ptx.reinterpret(total), ptx.reinterpret::<u32, S>(partial));
    ptx.set(total, ptx.reinterpret::<S, u32>(sum));
}

/// The partial that changes no total. Among floats that is -0, since +0 would change -0.
pub(super) fn empty_partial<S: Number>(output: &OutputPlan) -> S {
    S::from(if output.sums_integers { 0.0 } else { -0.0 })
}

/// The portions `first`, `first + step` and so on, below `end`.
pub struct Portions {
    pub first: Reg<u32>,
    pub step: Reg<u32>,
    pub end: Reg<u32>,
    /// How many to load before adding any.
    pub at_once: u32,
}

/// Sums each wanted run over the portions. `locate` gives the address of a run, by its index, in a portion.
pub fn add_portions<A: Address, S: Number>(
    ptx: &Ptx,
    output: &OutputPlan,
    wanted: &[Reg<bool>],
    portions: &Portions,
    locate: impl Fn(usize, Reg<u32>) -> A,
) -> Vec<RunValues<S>> {
    let nothing = empty_partial::<S>(output);
    let empty = |_| [nothing; 4].map(|it| ptx.copy(it));
    let totals: Vec<RunValues<S>> = wanted.iter().map(empty).collect();
    let portion = ptx.variable("portion", portions.first);
    ptx.repeat("next_portions", Branch::Divergent, || {
        let mut loaded: Vec<RunValues<S>> = Vec::new();
        for _ in 0..portions.at_once {
            let exists = ptx.test(portion, Cmp::Lt, portions.end);
            for (index, &is_wanted) in wanted.iter().enumerate() {
                let is_loaded = ptx.and(exists, is_wanted);
                loaded.push(ptx.load_if(is_loaded, locate(index, portion), nothing));
            }
            ptx.increase(portion, portions.step);
        }
        let of_each_portion = totals.as_flattened().iter().cycle();
        for (&total, &value) in of_each_portion.zip(loaded.as_flattened()) {
            add_partial(ptx, output, total, value);
        }
        ptx.test(portion, Cmp::Lt, portions.end)
    });
    totals
}
