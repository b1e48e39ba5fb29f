//! The parts of an epilogue that touch memory: one op for each input, and one that stores the output.
//!
//! To add a kind of op, give it a variant of [`OpPlan`], which says what registers and shared memory
//! it needs, a file here, and a line in [`OpList::new`].

mod input;
mod matrix;
mod scalar;
mod store;
mod vector;

use std::ops::Range;

use self::input::Source;
use self::matrix::MatrixInput;
use self::scalar::ScalarInput;
use self::store::StoreOutput;
use self::vector::VectorInput;
use super::evaluate::{dequantise, evaluate, evaluations_at_once};
use super::tma_store::TmaStore;
use super::{Context, Unit};
use crate::codegen::scheduler::{Coord, Owner, TileCoord};
use crate::plan::{OpPlan, OutputPlan};
use crate::ptx::{Number, Ptx, Reg};

/// One op, for one [`EpilogueTile`] of accumulators of the type `S`. Its methods run in this order.
#[expect(unused_variables, reason = "by default an op does nothing")]
pub(super) trait EpilogueOp<S> {
    /// Brings this thread's share of what it will read for a CTA's tile into L2.
    fn prefetch(&self, ptx: &Ptx, context: &Context, origin: Coord) {}

    /// Starts its loads. The accumulators are not finished yet, so it should not wait for them.
    fn begin_tile(&mut self, ptx: &Ptx, tile: &EpilogueTile) {}

    /// Prepares for some subtiles of a [`WgmmaTile`], outside the branches that may skip them.
    fn begin_subtiles(&mut self, ptx: &Ptx, tile: &WgmmaTile, subtiles: Range<u32>) {}

    /// Gives its operands for an element. Elements come by subtile, then by row, then by index.
    fn visit(&mut self, ptx: &Ptx, tile: &EpilogueTile, element: &Element<S>) -> Vec<Reg<S>> {
        Vec::new()
    }

    /// Takes what the closure made of an element.
    fn receive(&mut self, ptx: &Ptx, tile: &EpilogueTile, element: &Element<S>, result: Reg<S>) {}

    /// Writes what it has gathered.
    fn end_tile(&mut self, ptx: &Ptx, tile: &EpilogueTile) {}
}

/// The accumulators that one thread takes through the ops together.
#[derive(Clone, Copy)]
pub(super) enum EpilogueTile<'a> {
    /// All that it has of a CTA's tile, where the wgmmas left them.
    Wgmma(WgmmaTile<'a>),
    /// The first so many of a unit, which it has read from shared memory or from the workspace.
    Unit(Unit, u32),
}

/// Its rows and columns are the wgmmas', and a *subtile* is 8 of those columns. A thread has two
/// adjacent accumulators in each subtile of each of its rows.
#[derive(Clone, Copy)]
pub(super) struct WgmmaTile<'a> {
    pub context: &'a Context<'a>,
    pub store: &'a TmaStore<'a>,
    /// Where the CTA's tile lies in the product.
    pub place: TileCoord,
    /// Where the thread's first accumulator does. Only an epilogue that computes works that out.
    pub first: Option<Coord>,
}

/// One element of the output. In a unit, `subtile` and `row` are 0.
pub(super) struct Element<'a, S> {
    pub subtile: u32,
    /// Which of the thread's rows it lies in.
    pub row: usize,
    /// How many of the thread's elements come before it there.
    pub index: usize,
    /// One, or a gated pair.
    pub accumulators: &'a [Reg<S>],
}

/// All the ops of an epilogue, with the closure between those that visit and those that receive.
pub(super) struct OpList<'a, S> {
    output: &'a OutputPlan,
    owner: Owner,
    ops: Vec<Box<dyn EpilogueOp<S> + 'a>>,
}

impl WgmmaTile<'_> {
    fn first(&self) -> Coord {
        self.first
            .expect("only an epilogue that computes has inputs")
    }
}

impl<'a, S: Number> OpList<'a, S> {
    pub fn new(output: &'a OutputPlan, owner: Owner) -> Self {
        let source = |input| Source::new(input, owner);
        let op = |plan| -> Box<dyn EpilogueOp<S>> {
            match plan {
                OpPlan::Scalar(input) => Box::new(ScalarInput::new(source(input))),
                OpPlan::Vector(input) => Box::new(VectorInput::new(source(input))),
                OpPlan::Matrix(input) => Box::new(MatrixInput::new(source(input))),
                OpPlan::Store(output) => Box::new(StoreOutput::new(output, owner)),
            }
        };
        let ops = output.ops().map(op).collect();
        Self { output, owner, ops }
    }

    pub fn prefetch(&self, ptx: &Ptx, context: &Context, origin: Coord) {
        for op in &self.ops {
            op.prefetch(ptx, context, origin);
        }
    }

    pub fn begin_tile(&mut self, ptx: &Ptx, tile: &EpilogueTile) {
        for op in &mut self.ops {
            op.begin_tile(ptx, tile);
        }
    }

    pub fn begin_subtiles(&mut self, ptx: &Ptx, tile: &WgmmaTile, subtiles: Range<u32>) {
        for op in &mut self.ops {
            op.begin_subtiles(ptx, tile, subtiles.clone());
        }
    }

    /// Takes each element's operands from the ops, evaluates the closure, and hands them the result.
    pub fn visit(&mut self, ptx: &Ptx, tile: &EpilogueTile, elements: &[Element<S>]) {
        let free_registers = match tile {
            EpilogueTile::Wgmma(tile) => tile.store.plan.free_registers,
            EpilogueTile::Unit(..) => 0,
        };
        for elements in elements.chunks(evaluations_at_once(self.output, free_registers)) {
            let operands = |element: &Element<S>| {
                let of_ops = self.ops.iter_mut().map(|op| op.visit(ptx, tile, element));
                let accumulators = element.accumulators.iter().copied();
                dequantise(
                    ptx,
                    self.output,
                    accumulators.chain(of_ops.flatten()).collect(),
                )
            };
            let operands: Vec<_> = elements.iter().map(operands).collect();
            let results = evaluate(ptx, self.output, self.owner, &operands);
            for (element, result) in elements.iter().zip(results) {
                for op in &mut self.ops {
                    op.receive(ptx, tile, element, result);
                }
            }
        }
    }

    pub fn end_tile(mut self, ptx: &Ptx, tile: &EpilogueTile) {
        for op in &mut self.ops {
            op.end_tile(ptx, tile);
        }
    }
}
