//! A further output with a value for each element. Lanes store it, and TMA only `out`.

use std::collections::BTreeMap;

use super::direct::Destination;
use super::tile::{QUAD, transpose_quad};
use super::{Element, EpilogueOp, EpilogueTile, WgmmaTile};
use crate::codegen::util::words::round;
use crate::plan::OutputPlan;
use crate::ptx::{Number, Ptx, Reg};

pub struct MatrixOutput<'a, S> {
    output: &'a OutputPlan,
    destination: Destination,
    /// The results of each of a unit's evaluations so far.
    of_unit: Vec<Vec<Reg<S>>>,
    /// Those that wait for the rest of four subtiles, by the row and the column at which those start.
    open: BTreeMap<[u32; 2], Vec<Reg<S>>>,
}

impl<'a, S: Number> MatrixOutput<'a, S> {
    pub fn new(output: &'a OutputPlan, destination: Destination) -> Self {
        Self {
            output,
            destination,
            of_unit: Vec::new(),
            open: BTreeMap::new(),
        }
    }

    /// The lanes of a quad trade their results of four subtiles, so that each can store one whole.
    fn store_subtiles(
        &self,
        ptx: &Ptx,
        tile: &WgmmaTile,
        [below, across]: [u32; 2],
        values: &[Reg<S>],
    ) {
        let (to, lane) = (self.destination, tile.context.thread.lane);
        let adjacent = values.len() / QUAD as usize;
        let words = match (to.dtype.bytes(), adjacent) {
            (2, 2) => transpose_quad(ptx, lane, &round(ptx, to.dtype, values)),
            _ => {
                let trade = |index| {
                    let own = Vec::from_iter(values[index..].iter().step_by(adjacent).copied());
                    transpose_quad(ptx, lane, &own)
                };
                let traded = Vec::from_iter((0..adjacent).map(trade));
                let in_order = (0..values.len()).map(|at| traded[at % adjacent][at / adjacent]);
                round(ptx, to.dtype, &Vec::from_iter(in_order))
            }
        };
        let origin = ptx.offset(ptx.div_by(tile.place.origin.column, to.pairing), across);
        let column = ptx.mad(ptx.rem_by(lane, QUAD), values.len() as u32, origin);
        let row = ptx.offset(tile.first().row, below);
        to.store_run(
            ptx,
            (to.owner.has_row(ptx, row), tile.edges),
            to.line(ptx, row),
            column,
            &words,
        );
    }
}

impl<S: Number> EpilogueOp<S> for MatrixOutput<'_, S> {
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
        let EpilogueTile::Wgmma(tile) = tile else {
            return self.of_unit.push(results.to_vec());
        };
        let own = QUAD * self.output.adjacent(self.destination.pairing);
        let [below, across] = element.offset;
        for (column, &result) in self
            .destination
            .pairs
            .offsets(across)
            .into_iter()
            .zip(results)
        {
            let start = [below, column - column % (QUAD * own)];
            let values = self.open.entry(start).or_default();
            values.push(result);
            if values.len() == own as usize {
                let values = std::mem::take(values);
                self.store_subtiles(ptx, tile, start, &values);
            }
        }
    }

    fn end_tile(&mut self, ptx: &Ptx, tile: &EpilogueTile) {
        if let EpilogueTile::Unit(unit, _) = *tile {
            self.destination.store_unit(ptx, unit, &self.of_unit);
        }
    }
}
