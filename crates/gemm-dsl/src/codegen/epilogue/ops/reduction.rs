//! The ops that reduce: each leaves its parts in the workspace, for the finish kernel.

use std::collections::BTreeMap;

use super::argument::Argument;
use super::blocks::{BlockOffset, Blocks, leads};
use super::tile::QUAD;
use super::{Element, EpilogueOp, EpilogueTile, Owner, Unit};
use crate::codegen::epilogue::fold::{
    across_lanes, first_largest, index_bits, is_largest, shift_of, shifted_exp,
};
use crate::codegen::param;
use crate::codegen::util::address::in_batch;
use crate::expr::{Fold, Reducer};
use crate::plan::{ArgParam, OutputPlan, Param, ReductionPlan, UNIT};
use crate::ptx::{Address, Cmp, Global, Number, Ptx, Reg};
use crate::spec::Batch;
use crate::target::WARP_THREADS;

const PART_COLUMNS: u32 = ReductionPlan::PART_COLUMNS;

/// The parts of one reduction, in one batch.
#[derive(Clone, Copy)]
pub struct Parts<'a> {
    pub output: &'a OutputPlan,
    pub plan: ReductionPlan,
    pub owner: Owner,
}

impl Parts<'_> {
    pub fn argument(&self) -> Argument {
        Argument {
            plan: self.plan.arg,
            owner: self.owner,
        }
    }

    /// The evaluations of a row.
    fn columns(&self, ptx: &Ptx) -> Reg<u32> {
        param(ptx, Param::columns(self.output.pairing()))
    }

    /// How many parts they make.
    pub fn across(&self, ptx: &Ptx) -> Reg<u32> {
        ptx.shr(
            ptx.add(self.columns(ptx), PART_COLUMNS - 1),
            PART_COLUMNS.ilog2(),
        )
    }

    pub fn results(&self, ptx: &Ptx) -> Reg<u32> {
        match self.plan.reducer {
            Reducer::ColSum => self.columns(ptx),
            Reducer::MaxAbs => ptx.copy(1),
            _ => param(ptx, Param::M),
        }
    }

    /// The number of the run that starts at a row.
    pub fn run(&self, ptx: &Ptx, row: Reg<u32>) -> Reg<u32> {
        let run = ptx.div_by(row, ReductionPlan::PART_ROWS);
        match self
            .owner
            .batch
            .filter(|_| self.plan.batch == Batch::Grouped)
        {
            Some(expert) => ptx.mad(expert, ReductionPlan::GROUP_GAP, run),
            None => run,
        }
    }

    pub fn address(&self, ptx: &Ptx, part: Reg<u32>, result: Reg<u32>) -> Global {
        let argument = self.argument();
        let first = ptx.add(
            argument.word(ptx, ArgParam::Parts),
            ptx.param::<u64>(Param::Parts.name()),
        );
        let batch = self.owner.batch.filter(|_| self.plan.has_batched_parts());
        let first = in_batch(
            ptx,
            first,
            batch,
            &argument.name(ArgParam::PartsBatchStride),
        );
        let index = ptx.mad_wide(part, self.results(ptx), ptx.resize(result));
        Global(
            ptx.add(ptx.mul(index, u64::from(self.plan.part_bytes())), first),
            0,
        )
    }
}

/// A reduction of each row.
pub struct RowReduction<'a, S> {
    parts: Parts<'a>,
    blocks: Blocks<S>,
    /// The values of each open part and their columns, if they are needed again.
    held: BTreeMap<BlockOffset, Vec<(u32, Reg<S>)>>,
}

impl<'a, S: Number> RowReduction<'a, S> {
    pub fn new(parts: Parts<'a>) -> Self {
        let fold = match parts.plan.reducer {
            Reducer::RowSum => Fold::Sum,
            _ => Fold::Max,
        };
        Self {
            parts,
            blocks: Blocks::new(fold, PART_COLUMNS, 1),
            held: BTreeMap::new(),
        }
    }

    /// What a part has beside its largest value, if anything.
    fn second(
        &self,
        ptx: &Ptx,
        tile: &EpilogueTile,
        block: BlockOffset,
        values: &[(u32, Reg<S>)],
        largest: Reg<S>,
    ) -> Option<Reg<S>> {
        match self.parts.plan.reducer {
            Reducer::RowLogSumExp => {
                let (shift, mut sums) = (
                    shift_of(ptx, largest),
                    Blocks::new(Fold::Sum, PART_COLUMNS, 1),
                );
                let add = |&(_, value)| sums.push(ptx, tile, block, shifted_exp(ptx, value, shift));
                values.iter().find_map(add)
            }
            Reducer::RowArgmax => {
                let (own_largest, offset) = first_largest(ptx, values);
                let column = ptx.add(tile.first().column, offset);
                let own = ptx.select(is_largest(ptx, own_largest, largest), column, u32::MAX);
                let lanes = tile.lanes_of(PART_COLUMNS);
                Some(index_bits(
                    ptx,
                    across_lanes(ptx, own, [1, lanes], |x, y| ptx.min(x, y)),
                ))
            }
            _ => None,
        }
    }
}

impl<S: Number> EpilogueOp<S> for RowReduction<'_, S> {
    fn receive(
        &mut self,
        ptx: &Ptx,
        tile: &EpilogueTile,
        element: &Element<S>,
        results: &[Reg<S>],
    ) {
        let (Parts { output, owner, .. }, nothing) = (self.parts, self.blocks.fold.identity());
        let value = tile.unless_padding(ptx, output, element, results[0], nothing);
        let block @ [below, across] = self.blocks.offset_of(element);
        self.held
            .entry(block)
            .or_default()
            .push((element.offset[1], value));
        let Some(total) = self.blocks.push(ptx, tile, block, value) else {
            return;
        };
        let values = self.held.remove(&block).unwrap_or_default();
        let second = self.second(ptx, tile, block, &values, total);

        let is_inside = ptx.and(
            tile.has_row(ptx, owner, below),
            tile.has_column(ptx, output, across),
        );
        let part = ptx.div_by(ptx.offset(tile.first().column, across), PART_COLUMNS);
        let to = self
            .parts
            .address(ptx, part, ptx.offset(tile.first().row, below));
        ptx.when(
            ptx.and(is_inside, leads(ptx, tile.lanes_of(PART_COLUMNS))),
            || ptx.store(to, &Vec::from_iter([total].into_iter().chain(second))),
        );
    }
}

/// A reduction over rows: `col_sum`, or `max_abs`. The rows of a run lie in the eight quads of a warp, or
/// else one thread takes a unit of each in turn.
pub struct ColumnReduction<'a, S> {
    parts: Parts<'a>,
    /// The magnitudes of `max_abs`, which first join their columns.
    blocks: Option<Blocks<S>>,
    /// What the units of a run have given so far.
    totals: Vec<Reg<S>>,
}

impl<'a, S: Number> ColumnReduction<'a, S> {
    pub fn new(parts: Parts<'a>) -> Self {
        let blocks = (parts.plan.reducer == Reducer::MaxAbs)
            .then(|| Blocks::new(Fold::Max, PART_COLUMNS, 1));
        Self {
            parts,
            blocks,
            totals: Vec::new(),
        }
    }

    /// Stores the part that a run has at an offset from the thread's first evaluation.
    fn store(
        &self,
        ptx: &Ptx,
        tile: &EpilogueTile,
        [below, across]: [u32; 2],
        is_writer: Reg<bool>,
        total: Reg<S>,
    ) {
        let (parts, first) = (self.parts, tile.first());
        let (run, column) = (
            parts.run(ptx, ptx.offset(first.row, below)),
            ptx.offset(first.column, across),
        );
        let mut is_writer = ptx.and(is_writer, tile.has_column(ptx, parts.output, across));
        let to = match self.blocks {
            Some(_) => {
                is_writer = ptx.and(is_writer, leads(ptx, tile.lanes_of(PART_COLUMNS)));
                let part = ptx.mad(run, parts.across(ptx), ptx.div_by(column, PART_COLUMNS));
                parts.address(ptx, part, ptx.copy(0))
            }
            // One address serves all of a thread's columns, which would otherwise each hold their own.
            None => (parts.address(ptx, run, first.column)).plus(across * parts.plan.part_bytes()),
        };
        ptx.when(is_writer, || ptx.store(to, &[total]));
    }
}

impl<S: Number> EpilogueOp<S> for ColumnReduction<'_, S> {
    fn begin_rows(&mut self, ptx: &Ptx) {
        let count = if self.blocks.is_some() { 1 } else { UNIT };
        self.totals = (0..count)
            .map(|_| ptx.variable("of_rows", S::from(0.0)))
            .collect();
    }

    fn receive(
        &mut self,
        ptx: &Ptx,
        tile: &EpilogueTile,
        element: &Element<S>,
        results: &[Reg<S>],
    ) {
        let (Parts { output, owner, .. }, zero) = (self.parts, S::from(0.0));
        let (fold, offset, value) = match &mut self.blocks {
            None => (Fold::Sum, element.offset, results[0]),
            Some(blocks) => {
                let magnitude = ptx.real::<S>(results[0]).abs().register();
                let value = tile.unless_padding(ptx, output, element, magnitude, zero);
                let block = blocks.offset_of(element);
                let Some(largest) = blocks.push(ptx, tile, block, value) else {
                    return;
                };
                (Fold::Max, block, largest)
            }
        };
        let value = ptx.select(tile.has_row(ptx, owner, offset[0]), value, zero);
        let EpilogueTile::Wgmma(wgmma) = tile else {
            let total = self.totals[offset[1] as usize];
            return ptx.set(total, fold.combine(ptx, total, value));
        };
        let total = across_lanes(ptx, value, [QUAD, WARP_THREADS], |x, y| {
            fold.combine(ptx, x, y)
        });
        let has_top_row = ptx.test(wgmma.context.thread.lane, Cmp::Lt, QUAD);
        let is_writer = ptx.and(has_top_row, tile.has_row(ptx, owner, offset[0]));
        self.store(ptx, tile, offset, is_writer, total);
    }

    fn end_rows(&mut self, ptx: &Ptx, top: Unit) {
        let tile = EpilogueTile::Unit(top, UNIT);
        for (across, &total) in (0..).zip(&self.totals) {
            self.store(ptx, &tile, [0, across], top.is_wanted, total);
        }
    }
}
