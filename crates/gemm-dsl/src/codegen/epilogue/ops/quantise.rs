//! Scales the results for `out` block by block, as the quantiser would, and stores the scales.

use std::collections::BTreeMap;

use super::argument::Argument;
use super::blocks::{BlockOffset, Blocks, leads};
use super::{Element, EpilogueTile};
use crate::codegen::epilogue::pairs::Pairs;
use crate::codegen::formats::amax_scale;
use crate::codegen::util::address::advanced;
use crate::expr::Fold;
use crate::plan::{ArgParam, OutputPlan};
use crate::ptx::{Global, Number, Ptx, Reg};

pub struct Quantiser<'a, S> {
    output: &'a OutputPlan,
    scales: Argument,
    /// The columns of `out` that make a block.
    block: u32,
    /// The magnitudes of each result of an evaluation, or of both if they fall into one block.
    blocks: Vec<Blocks<S>>,
    /// The largest magnitude of each block, by its index there, and later the reciprocal of its scale.
    factors: BTreeMap<(usize, BlockOffset), Reg<f32>>,
}

impl<'a, S: Number> Quantiser<'a, S> {
    pub fn new(output: &'a OutputPlan, scales: Argument, block: u32) -> Self {
        let results = output.out_results();
        let together = if output.pair_distance < block {
            results
        } else {
            1
        };
        let of_result = |_| Blocks::new(Fold::Max, block / together, together);
        let blocks = (0..results / together).map(of_result).collect();
        Self {
            output,
            scales,
            block,
            blocks,
            factors: BTreeMap::new(),
        }
    }

    /// Takes an element's results.
    pub fn measure(
        &mut self,
        ptx: &Ptx,
        tile: &EpilogueTile,
        element: &Element<S>,
        results: &[Reg<S>],
    ) {
        for (index, &result) in results.iter().enumerate() {
            let magnitude = ptx.real::<S>(result).abs().register();
            let value = tile.unless_padding(ptx, self.output, element, magnitude, S::from(0.0));
            let key @ (which, block) = self.key(element, index);
            if let Some(amax) = self.blocks[which].push(ptx, tile, block, value) {
                self.factors.insert(key, ptx.convert(amax));
            }
        }
    }

    /// Stores the scales, once all results have been measured. Divisions branch, so they wait until now.
    pub fn choose_scales(&mut self, ptx: &Ptx, tile: &EpilogueTile) {
        for (key, amax) in std::mem::take(&mut self.factors) {
            let scale = amax_scale(ptx, amax, self.output.dtype.largest_element());
            self.store_scale(ptx, tile, key, scale);
            self.factors.insert(key, ptx.reciprocal(scale));
        }
    }

    /// One of an element's results over its scale, once that is chosen.
    pub fn scaled(&self, ptx: &Ptx, element: &Element<S>, index: usize, result: Reg<S>) -> Reg<S> {
        let factor = self.factors[&self.key(element, index)];
        ptx.convert(ptx.mul(ptx.convert::<f32, S>(result), factor))
    }

    fn key(&self, element: &Element<S>, result: usize) -> (usize, BlockOffset) {
        let which = result % self.blocks.len();
        (which, self.blocks[which].offset_of(element))
    }

    fn store_scale(
        &self,
        ptx: &Ptx,
        tile: &EpilogueTile,
        (which, [below, across]): (usize, BlockOffset),
        scale: Reg<f32>,
    ) {
        let (output, first) = (self.output, tile.first());
        let column =
            Pairs::new(output, output.out_results()).column(ptx, ptx.offset(first.column, across));
        let block = ptx.offset(ptx.div_by(column, self.block), which as u32);
        let line = self.scales.line(ptx, ptx.offset(first.row, below));
        let to = advanced(ptx, line, block, &self.scales.name(ArgParam::ColumnStride));
        let has_row = tile.has_row(ptx, self.scales.owner, below);
        let is_inside = ptx.and(has_row, tile.has_column(ptx, output, across));
        let is_writer = leads(ptx, tile.lanes_of(self.blocks[which].width));
        ptx.when(ptx.and(is_inside, is_writer), || {
            ptx.store(Global(to, 0), &[scale])
        });
    }
}
