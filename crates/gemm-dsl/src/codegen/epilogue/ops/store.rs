//! The op that rounds the results into the output: by TMA from a whole tile, or else directly, at
//! any alignment.

use super::{Coord, Element, EpilogueOp, EpilogueTile, Owner, Unit};
use crate::codegen::param;
use crate::codegen::util::words::{round, store_element};
use crate::plan::{Chunk, OutputPlan, Param};
use crate::ptx::{Branch, Cmp, Global, Number, Ptx, Reg};

pub struct StoreOutput<'a, S> {
    output: &'a OutputPlan,
    owner: Owner,
    /// Each result so far, after its element's subtile and row.
    results: Vec<(u32, usize, Reg<S>)>,
}

impl<S: Number> EpilogueOp<S> for StoreOutput<'_, S> {
    fn receive(&mut self, ptx: &Ptx, tile: &EpilogueTile, element: &Element<S>, result: Reg<S>) {
        let mut kept = result;
        // A launch with narrower wgmmas skips subtiles, so results replace their accumulators.
        if matches!(tile, EpilogueTile::Wgmma(_)) && self.output.computes() {
            kept = element.accumulators[0];
            ptx.set(kept, result);
        }
        self.results.push((element.subtile, element.row, kept));
    }

    fn end_tile(&mut self, ptx: &Ptx, tile: &EpilogueTile) {
        match (*tile, &self.results[..]) {
            (EpilogueTile::Wgmma(tile), _) => {
                let words = |chunk: &Chunk| round(ptx, self.output.dtype, &self.of_chunk(chunk));
                tile.store.store_tile(ptx, tile.place, &words);
            }
            (EpilogueTile::Unit(unit, _), &[(.., result)]) => self.store_one(ptx, unit, result),
            (EpilogueTile::Unit(unit, _), results) => {
                self.store_unit(ptx, unit, &Vec::from_iter(results.iter().map(|it| it.2)));
            }
        }
    }
}

impl<'a, S: Number> StoreOutput<'a, S> {
    pub fn new(output: &'a OutputPlan, owner: Owner) -> Self {
        Self {
            output,
            owner,
            results: Vec::new(),
        }
    }

    fn of_chunk(&self, chunk: &Chunk) -> Vec<Reg<S>> {
        let is_inside = |&&(subtile, row, _): &&(u32, usize, Reg<S>)| {
            row as u32 / 2 == chunk.slab && chunk.subtiles().contains(&subtile)
        };
        let inside = self.results.iter().filter(is_inside);
        inside.map(|it| it.2).collect()
    }

    /// Stores those of a unit's columns that the output has: as one vector, if it can.
    fn store_unit(&self, ptx: &Ptx, Unit { at, is_wanted }: Unit, results: &[Reg<S>]) {
        let (size, count) = (self.output.dtype.bytes(), results.len() as u32);
        let (column, target) = self.target(ptx, at);
        let words = round(ptx, self.output.dtype, results);
        let vector_columns = param(ptx, Param::VectorColumns);
        let is_vector = ptx.test(vector_columns, Cmp::Ge, ptx.add(column, count));
        ptx.when(ptx.and(is_wanted, is_vector), || match size * count {
            bytes @ ..4 => ptx.store_bytes(Global(target, 0), words[0], bytes),
            _ => ptx.store(Global(target, 0), &words),
        });
        let is_at_edge = ptx.and(is_wanted, ptx.not(is_vector));
        ptx.if_then("stored", Branch::Divergent, is_at_edge, || {
            for index in 0..count {
                ptx.when(self.has_column(ptx, ptx.offset(column, index)), || {
                    store_element(ptx, Global(target, index * size), &words, index, size)
                });
            }
        });
    }

    fn store_one(&self, ptx: &Ptx, Unit { at, is_wanted }: Unit, result: Reg<S>) {
        let (column, target) = self.target(ptx, at);
        let words = round(ptx, self.output.dtype, &[result; 2]);
        ptx.when(ptx.and(is_wanted, self.has_column(ptx, column)), || {
            store_element(ptx, Global(target, 0), &words, 0, self.output.dtype.bytes());
        });
    }

    /// The column of the output for a place in the product, and its address.
    fn target(&self, ptx: &Ptx, at: Coord) -> (Reg<u32>, Reg<u64>) {
        let column = ptx.div_by(at.column, self.output.pairing());
        let row = self.owner.out_row(ptx, at.row);
        (column, ptx.mad_wide(column, self.output.dtype.bytes(), row))
    }

    fn has_column(&self, ptx: &Ptx, column: Reg<u32>) -> Reg<bool> {
        ptx.test(column, Cmp::Lt, param(ptx, self.output.columns()))
    }
}
