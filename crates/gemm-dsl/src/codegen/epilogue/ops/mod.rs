//! The parts of an epilogue around its closure: one op for each input, and one for each output.
//!
//! To add a kind of op, give it a variant of [`OpPlan`], which says what parameters, registers and shared
//! memory it needs, a file here, and a line in [`OpList::new`].

mod argument;
mod blocks;
mod direct;
mod index;
mod input;
mod matrix;
mod matrix_output;
mod quantise;
mod reduction;
mod scalar;
mod staged_matrix;
mod store;
mod tile;
mod vector;

use std::collections::BTreeMap;
use std::ops::Range;

pub use reduction::Parts;
pub use tile::Edges;
pub(super) use tile::{Element, EpilogueTile, WgmmaTile};

use self::argument::Argument;
use self::blocks::{BlockOffset, Blocks};
use self::direct::Destination;
use self::index::IndexInput;
use self::input::Source;
use self::matrix::MatrixInput;
use self::matrix_output::MatrixOutput;
use self::reduction::{ColumnReduction, RowReduction};
use self::scalar::ScalarInput;
use self::store::StoreOutput;
use self::vector::VectorInput;
use super::evaluate::{Pass, dequantise};
use super::tma_store::TmaStore;
use super::{Context, Unit};
use crate::codegen::param;
use crate::codegen::scheduler::{Coord, Owner};
use crate::plan::{OpPlan, OutputPlan, Param};
use crate::ptx::{Cmp, Number, Ptx, Reg, Scalar};

/// One op, for one [`EpilogueTile`] of accumulators of the type `S`. Its methods run in this order.
#[expect(unused_variables, reason = "by default an op does nothing")]
pub(super) trait EpilogueOp<S> {
    /// Brings this thread's share of what it will read for a CTA's tile into L2.
    fn prefetch(&self, ptx: &Ptx, context: &Context, origin: Coord) {}

    /// Bits that are all 0 if it can move any aligned run of its values as one vector.
    fn misalignment(&self, ptx: &Ptx) -> Option<Reg<u64>> {
        None
    }

    /// Comes before a loop that takes a unit from each row of a run.
    fn begin_rows(&mut self, ptx: &Ptx) {}

    /// Starts its loads. The accumulators are not finished yet, so it should not wait for them.
    fn begin_tile(&mut self, ptx: &Ptx, tile: &EpilogueTile) {}

    /// Comes amid the tile's K blocks, if a matrix is staged by halves. It is emitted in several branches, of
    /// which one runs.
    fn midway(&mut self, ptx: &Ptx, tile: &WgmmaTile) {}

    /// Prepares for some subtiles of a [`WgmmaTile`], outside the branches that may skip them.
    fn begin_subtiles(&mut self, ptx: &Ptx, tile: &WgmmaTile, subtiles: Range<u32>) {}

    /// Gives its operands for an element. Elements come by subtile, then by row, then by index, and all
    /// of them come once more for each of the closure's folds.
    fn visit(&mut self, ptx: &Ptx, tile: &EpilogueTile, element: &Element<S>) -> Vec<Reg<S>> {
        Vec::new()
    }

    /// Takes its share of what the closure made of an element.
    fn receive(
        &mut self,
        ptx: &Ptx,
        tile: &EpilogueTile,
        element: &Element<S>,
        results: &[Reg<S>],
    ) {
    }

    /// Writes what it has gathered.
    fn end_tile(&mut self, ptx: &Ptx, tile: &EpilogueTile) {}

    /// Comes after that loop, which started at the unit `top`.
    fn end_rows(&mut self, ptx: &Ptx, top: Unit) {}
}

/// All the ops of an epilogue, with the closure between those that visit and those that receive.
pub(super) struct OpList<'a, S> {
    output: &'a OutputPlan,
    owner: Owner,
    /// Each with the count of results that it takes.
    ops: Vec<(usize, Box<dyn EpilogueOp<S> + 'a>)>,
    folds: Vec<Folded<S>>,
}

/// One of the closure's folds, and the totals of the blocks that it has finished.
struct Folded<S> {
    blocks: Blocks<S>,
    totals: BTreeMap<BlockOffset, Reg<S>>,
}

/// Whether a tile that ends before this column of the product may take the code for [`Edges::Clear`].
pub fn is_clear<S: Number>(
    ptx: &Ptx,
    output: &OutputPlan,
    owner: Owner,
    end: Reg<u32>,
) -> Reg<bool> {
    let mut bits = ptx.copy(0);
    OpList::<S>::new(output, owner).each(|op| {
        bits = op.misalignment(ptx).map_or(bits, |its| ptx.or(bits, its));
    });
    let [low, high] = ptx.split(bits);
    let is_aligned = ptx.test(ptx.or(low, high), Cmp::Eq, 0);
    ptx.and(is_aligned, ptx.test(param(ptx, Param::N), Cmp::Ge, end))
}

impl<'a, S: Number> OpList<'a, S> {
    pub fn new(output: &'a OutputPlan, owner: Owner) -> Self {
        let source = |input| Source::new(output, input, owner);
        let parts = |plan| Parts {
            output,
            plan,
            owner,
        };
        let op = |plan| -> Box<dyn EpilogueOp<S>> {
            match plan {
                OpPlan::Scalar(input) => Box::new(ScalarInput::new(source(input))),
                OpPlan::Vector(input) => Box::new(VectorInput::new(source(input))),
                OpPlan::Matrix(input) => Box::new(MatrixInput::new(source(input))),
                OpPlan::Index(plan) => Box::new(IndexInput::new(plan.input.kind)),
                OpPlan::Store(output) => Box::new(StoreOutput::new(output, owner)),
                OpPlan::MatrixOutput(plan, it) => {
                    let argument = Some(Argument { plan, owner });
                    let to = Destination::new(output, argument, owner, it.dtype, it.results);
                    Box::new(MatrixOutput::new(output, to))
                }
                OpPlan::Reduction(plan) if plan.reducer.is_of_rows() => {
                    Box::new(RowReduction::new(parts(plan)))
                }
                OpPlan::Reduction(plan) => Box::new(ColumnReduction::new(parts(plan))),
            }
        };
        let folds = output.folds().iter().map(|it| Folded {
            blocks: Blocks::new(it.fold, it.width, 1),
            totals: BTreeMap::new(),
        });
        Self {
            output,
            owner,
            ops: output
                .ops()
                .map(|it| (it.results() as usize, op(it)))
                .collect(),
            folds: folds.collect(),
        }
    }

    pub fn output(&self) -> &'a OutputPlan {
        self.output
    }

    /// Runs one step of every op.
    pub fn each(&mut self, mut step: impl FnMut(&mut dyn EpilogueOp<S>)) {
        self.ops.iter_mut().for_each(|(_, op)| step(op.as_mut()));
    }

    /// Takes elements through one pass: from the operands that the ops give, to those that take its results.
    pub fn visit(&mut self, ptx: &Ptx, tile: &EpilogueTile, pass: Pass, elements: &[Element<S>]) {
        let free_registers = match tile {
            EpilogueTile::Wgmma(tile) => tile.store.plan.free_registers,
            EpilogueTile::Unit(..) => 0,
        };
        for elements in elements.chunks(pass.at_once(self.output, free_registers)) {
            let results = self.evaluate(ptx, tile, pass, elements);
            for (element, results) in elements.iter().zip(results) {
                self.deliver(ptx, tile, pass, element, &results);
            }
        }
    }

    /// The results of a pass for each of a few elements.
    pub fn evaluate(
        &mut self,
        ptx: &Ptx,
        tile: &EpilogueTile,
        pass: Pass,
        elements: &[Element<S>],
    ) -> Vec<Vec<Reg<S>>> {
        let operands = |element: &Element<S>| {
            let of_ops = self
                .ops
                .iter_mut()
                .flat_map(|(_, op)| op.visit(ptx, tile, element));
            let loaded = element.accumulators.iter().copied().chain(of_ops).collect();
            let mut operands = dequantise(ptx, self.output, loaded);
            let folded = self
                .folds
                .iter()
                .map_while(|it| it.totals.get(&it.blocks.offset_of(element)));
            operands.extend(folded);
            if let (Pass::Fold(index), EpilogueTile::Wgmma(_)) = (pass, tile) {
                disguise(ptx, &mut operands, index as u32 + 1);
            }
            operands
        };
        let operands: Vec<_> = elements.iter().map(operands).collect();
        pass.evaluate(ptx, self.output, self.owner, &operands)
    }

    /// Hands an element's results to the fold of the pass, or else to the outputs.
    pub fn deliver(
        &mut self,
        ptx: &Ptx,
        tile: &EpilogueTile,
        pass: Pass,
        element: &Element<S>,
        results: &[Reg<S>],
    ) {
        if let Pass::Fold(index) = pass {
            let Folded { blocks, totals } = &mut self.folds[index];
            let value = tile.unless_padding(
                ptx,
                self.output,
                element,
                results[0],
                blocks.fold.identity(),
            );
            let block = blocks.offset_of(element);
            return totals.extend(blocks.push(ptx, tile, block, value).map(|it| (block, it)));
        }
        // A result may be an accumulator as it is, whose register another result will take.
        let is_alone = results.len() == 1;
        let mut results = results
            .iter()
            .map(|&it| if is_alone { it } else { ptx.copy(it) });
        let own = |(count, _): &(usize, _)| Vec::from_iter(results.by_ref().take(*count));
        let shares = Vec::from_iter(self.ops.iter().map(own));
        for ((_, op), own) in self
            .ops
            .iter_mut()
            .zip(shares)
            .filter(|it| !it.1.is_empty())
        {
            op.receive(ptx, tile, element, &own);
        }
    }
}

/// Adds to each value's bits a multiple of a zero that ptxas cannot see. It would otherwise keep what two
/// passes both compute, for every accumulator, and spill.
fn disguise<T: Scalar>(ptx: &Ptx, values: &mut [Reg<T>], multiple: u32) {
    let zero = ptx.mul(ptx.shr(param(ptx, Param::N), 31), multiple);
    for value in values {
        *value = ptx.reinterpret(ptx.add(ptx.reinterpret::<u32, T>(*value), zero));
    }
}
