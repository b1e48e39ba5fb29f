//! The epilogue of *units*: four adjacent evaluations, whose accumulators a thread reads from shared
//! memory or from the workspace.
//!
//! An epilogue with an [alignment](OutputPlan::alignment) trades values along a row. All lanes of a warp
//! must then come here together, with adjacent units of aligned blocks.

use super::Coord;
use super::evaluate::Pass;
use super::ops::{Edges, Element, EpilogueTile, OpList, is_clear};
use super::pairs::Pairs;
use crate::codegen::param;
use crate::codegen::scheduler::Owner;
use crate::plan::{OutputPlan, Param, UNIT};
use crate::ptx::{Cmp, Number, Ptx, Reg};

/// Where a unit lies, with its column counted in evaluations, and whether its thread takes it.
#[derive(Clone, Copy)]
pub struct Unit {
    pub at: Coord,
    pub is_wanted: Reg<bool>,
    pub edges: Edges,
}

/// Four adjacent accumulators: where they lie in the product, and whether to load them. A unit has one
/// such run, or two if it has pairs.
#[derive(Clone, Copy)]
pub struct Run {
    pub at: Coord,
    pub is_wanted: Reg<bool>,
}

pub type RunValues<S> = [Reg<S>; UNIT as usize];

/// Takes a thread's units through the ops.
#[derive(Clone, Copy)]
pub struct UnitEpilogue<'a> {
    pub output: &'a OutputPlan,
    pub owner: Owner,
    /// The row before which the units end. It is no later than the owner's.
    pub bottom: Reg<u32>,
    /// Whether the thread finishes the units that it loads, if several load each.
    pub finishes: Option<Reg<bool>>,
    pub edges: Edges,
}

impl UnitEpilogue<'_> {
    /// Has `body` emit the code for a tile that ends before this column of the product. An epilogue that is
    /// unrolled gets a second copy with no branches, for the tiles that are clear of all edges.
    pub fn by_edges<S: Number>(self, ptx: &Ptx, end: Reg<u32>, body: impl Fn(Self)) {
        if !self.output.computes() || self.output.rolls_units() {
            return body(self);
        }
        let clear = || {
            body(Self {
                edges: Edges::Clear,
                ..self
            })
        };
        let is_clear = is_clear::<S>(ptx, self.output, self.owner, end);
        ptx.if_else("near_edge", is_clear, clear, || body(self));
    }

    /// A unit of the tile that starts at `origin` in the product, by its row and its place in that row. Rows
    /// are counted in runs of [`OutputPlan::unit_rows`].
    pub fn unit(
        &self,
        ptx: &Ptx,
        origin: Coord,
        [row, in_row]: [Reg<u32>; 2],
        is_wanted: Reg<bool>,
    ) -> Unit {
        let at = Coord {
            row: ptx.mad(row, self.output.unit_rows(), origin.row),
            column: ptx.mad(
                in_row,
                UNIT,
                ptx.div_by(origin.column, self.output.pairing()),
            ),
        };
        Unit {
            at,
            is_wanted,
            edges: self.edges,
        }
    }

    /// Finishes those of the wanted units that the output has. `load` gives the accumulators of runs, while
    /// the inputs arrive. Where [`OutputPlan::unit_rows`] is more than 1, each unit stands for itself and
    /// those below it, and there may only be one.
    pub fn run<S: Number>(
        &self,
        ptx: &Ptx,
        units: &[Unit],
        load: impl FnOnce(&[Run]) -> Vec<RunValues<S>>,
    ) {
        let columns = param(ptx, Param::columns(self.output.pairing()));
        let inside = |&Unit {
                          at,
                          is_wanted,
                          edges,
                      }: &Unit| {
            let has_column = ptx.and(is_wanted, ptx.test(at.column, Cmp::Lt, columns));
            Unit {
                at,
                is_wanted: ptx.and(has_column, ptx.test(at.row, Cmp::Lt, self.bottom)),
                edges,
            }
        };
        let mut lists = Vec::from_iter(units.iter().map(|_| OpList::new(self.output, self.owner)));
        let (rows @ 2.., &[top]) = (self.output.unit_rows(), units) else {
            return self.run_row(ptx, &mut lists, units.iter().map(inside), load);
        };
        lists[0].each(|op| op.begin_rows(ptx));
        ptx.for_each("row_of_run", 0..rows, 1, |below| {
            let at = Coord {
                row: ptx.add(top.at.row, below),
                ..top.at
            };
            self.run_row(ptx, &mut lists, [inside(&Unit { at, ..top })], load);
        });
        let top = inside(&top);
        lists[0].each(|op| op.end_rows(ptx, top));
    }

    fn run_row<S: Number>(
        &self,
        ptx: &Ptx,
        lists: &mut [OpList<S>],
        units: impl IntoIterator<Item = Unit>,
        load: impl FnOnce(&[Run]) -> Vec<RunValues<S>>,
    ) {
        let (pairs, is_unrolled) = (Pairs::of_product(self.output), !self.output.rolls_units());
        let (mut runs, mut finished) = (Vec::new(), Vec::new());
        for (
            Unit {
                at,
                mut is_wanted,
                edges,
            },
            ops,
        ) in units.into_iter().zip(&mut *lists)
        {
            if let Some(start) = self.owner.start {
                is_wanted = ptx.and(is_wanted, ptx.test(at.row, Cmp::Ge, start));
            }
            let first = pairs.column(ptx, at.column);
            runs.extend(pairs.runs(UNIT).into_iter().map(|start| Run {
                at: Coord {
                    column: ptx.offset(first, start),
                    ..at
                },
                is_wanted,
            }));
            let is_wanted = self.finishes.map_or(is_wanted, |it| ptx.and(is_wanted, it));
            let unit = Unit {
                at,
                is_wanted,
                edges,
            };
            if is_unrolled {
                ops.each(|op| op.begin_tile(ptx, &EpilogueTile::Unit(unit, UNIT)));
            }
            finished.push(unit);
        }
        let totals = load(&runs);
        let of_units = totals.chunks(self.output.pairing() as usize);
        for ((ops, unit), totals) in lists.iter_mut().zip(finished.iter().copied()).zip(of_units) {
            let accumulators = |index| {
                let places = pairs.in_runs(UNIT, index).into_iter();
                places.map(|(run, at)| totals[run][at as usize]).collect()
            };
            let elements = Vec::from_iter((0..UNIT).map(|it| element(it, accumulators(it))));
            let tile = EpilogueTile::Unit(unit, UNIT);
            for pass in Pass::all(self.output) {
                match is_unrolled {
                    true => ops.visit(ptx, &tile, pass, &elements),
                    false => visit_one_by_one(ptx, ops, unit, pass, &elements),
                }
            }
        }
        // The stores branch, and would keep ptxas from overlapping the evaluations.
        for (ops, unit) in lists.iter_mut().zip(finished) {
            ops.each(|op| op.end_tile(ptx, &EpilogueTile::Unit(unit, UNIT)));
        }
    }
}

pub(super) fn element<S>(index: u32, accumulators: Vec<Reg<S>>) -> Element<S> {
    Element {
        subtile: 0,
        row: 0,
        index: index as usize,
        offset: [0, index],
        accumulators,
    }
}

/// The code of the inputs and of the closure stands once, in a loop that moves the elements' accumulators
/// and results up after each.
fn visit_one_by_one<S: Number>(
    ptx: &Ptx,
    ops: &mut OpList<S>,
    unit: Unit,
    pass: Pass,
    elements: &[Element<S>],
) {
    let copy = |values: &[Reg<S>]| Vec::from_iter(values.iter().map(|&it| ptx.copy::<S>(it)));
    let waiting = Vec::from_iter(elements.iter().map(|it| copy(&it.accumulators)));
    let zeros = vec![ptx.copy(S::from(0.0)); pass.results(ops.output())];
    let finished = Vec::from_iter(elements.iter().map(|_| copy(&zeros)));
    ptx.for_each("next_element", 0..UNIT, 1, |index| {
        let at = Coord {
            column: ptx.add(unit.at.column, index),
            ..unit.at
        };
        let tile = EpilogueTile::Unit(Unit { at, ..unit }, 1);
        ops.each(|op| op.begin_tile(ptx, &tile));
        let results = ops.evaluate(ptx, &tile, pass, &[element(0, waiting[0].clone())]);
        move_up(ptx, &finished, &results);
        move_up(ptx, &waiting, &[]);
    });
    for (element, results) in elements.iter().zip(&finished) {
        ops.deliver(ptx, &EpilogueTile::Unit(unit, UNIT), pass, element, results);
    }
}

/// Drops the first of some sets of variables, and has any `last` follow the others.
pub fn move_up<S: Number>(ptx: &Ptx, queue: &[Vec<Reg<S>>], last: &[Vec<Reg<S>>]) {
    for (&to, &from) in queue
        .iter()
        .flatten()
        .zip(queue[1..].iter().chain(last).flatten())
    {
        ptx.set(to, from);
    }
}
