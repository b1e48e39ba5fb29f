//! The op that rounds the results into `out`: by TMA from a whole tile, or else directly.

use super::argument::Argument;
use super::direct::Destination;
use super::quantise::Quantiser;
use super::{Element, EpilogueOp, EpilogueTile, Owner, WgmmaTile};
use crate::codegen::util::words::round;
use crate::plan::{Chunk, OutputPlan, SUBTILE_COLUMNS};
use crate::ptx::{Number, Ptx, Reg};

pub struct StoreOutput<'a, S> {
    output: &'a OutputPlan,
    destination: Destination,
    quantiser: Option<Quantiser<'a, S>>,
    /// Each element so far, with its results in place of its accumulators.
    finished: Vec<Element<S>>,
}

impl<S: Number> EpilogueOp<S> for StoreOutput<'_, S> {
    fn misalignment(&self, ptx: &Ptx) -> Option<Reg<u64>> {
        Some(self.destination.misalignment(ptx))
    }

    fn receive(
        &mut self,
        ptx: &Ptx,
        tile: &EpilogueTile,
        element: &Element<S>,
        results: &[Reg<S>],
    ) {
        if let (EpilogueTile::Wgmma(tile), 0, 0) = (tile, element.row, element.index) {
            self.store_early(ptx, tile, element.subtile);
        }
        if let Some(quantiser) = &mut self.quantiser {
            quantiser.measure(ptx, tile, element, results);
        }
        let mut kept = results.to_vec();
        // The next tile's wgmmas keep the accumulators' registers in use, and a launch with narrower ones
        // skips subtiles. So results replace their accumulators.
        if matches!(tile, EpilogueTile::Wgmma(_)) && self.output.computes() {
            kept = element.accumulators[..results.len()].to_vec();
            kept.iter()
                .zip(results)
                .for_each(|(&to, &from)| ptx.set(to, from));
        }
        self.finished.push(Element {
            accumulators: kept,
            ..*element
        });
    }

    fn end_tile(&mut self, ptx: &Ptx, tile: &EpilogueTile) {
        if let Some(quantiser) = &mut self.quantiser {
            quantiser.choose_scales(ptx, tile);
        }
        match *tile {
            EpilogueTile::Wgmma(tile) => tile.store.store_tile(ptx, tile.place, &self.words(ptx)),
            EpilogueTile::Unit(unit, _) => {
                let results = self.finished.iter().map(|it| self.results(ptx, it));
                self.destination
                    .store_unit(ptx, unit, &Vec::from_iter(results));
            }
        }
    }
}

impl<'a, S: Number> StoreOutput<'a, S> {
    pub fn new(output: &'a OutputPlan, owner: Owner) -> Self {
        let scales = output.scale_out().zip(output.scale_block);
        Self {
            output,
            destination: Destination::new(output, None, owner, output.dtype, output.out_results()),
            quantiser: scales
                .map(|(plan, block)| Quantiser::new(output, Argument { plan, owner }, block)),
            finished: Vec::new(),
        }
    }

    /// What `out` has of an element, before it is rounded.
    fn results(&self, ptx: &Ptx, element: &Element<S>) -> Vec<Reg<S>> {
        let result = |(index, &result)| match &self.quantiser {
            Some(quantiser) => quantiser.scaled(ptx, element, index, result),
            None => result,
        };
        element
            .accumulators
            .iter()
            .enumerate()
            .map(result)
            .collect()
    }

    /// Stores the chunks whose turn comes at a subtile.
    fn store_early(&self, ptx: &Ptx, tile: &WgmmaTile, subtile: u32) {
        for (_, chunk) in tile.store.plan.early.iter().filter(|it| it.0 == subtile) {
            tile.store
                .store_early(ptx, tile.place, chunk, &self.words(ptx)(chunk));
        }
    }

    /// Gives the thread's part of any chunk that is finished, in the output's type.
    fn words(&self, ptx: &Ptx) -> impl Fn(&Chunk) -> Vec<Reg<u32>> {
        // Each result after its subtile of the wgmmas, and its row of the thread's.
        let mut placed = Vec::new();
        for element in &self.finished {
            let columns = self.destination.pairs.offsets(element.offset[1]);
            for (column, result) in columns.into_iter().zip(self.results(ptx, element)) {
                let subtile = match self.output.pair_distance {
                    1 => element.subtile,
                    _ => column * self.destination.pairing / SUBTILE_COLUMNS,
                };
                placed.push((subtile, element.row, result));
            }
        }
        placed.sort_by_key(|&(subtile, row, _)| (subtile, row));
        move |chunk| {
            let is_inside = |&&(subtile, row, _): &&(u32, usize, Reg<S>)| {
                row as u32 / 2 == chunk.slab && chunk.subtiles().contains(&subtile)
            };
            let inside = placed.iter().filter(is_inside).map(|it| it.2);
            round(ptx, self.output.dtype, &Vec::from_iter(inside))
        }
    }
}
