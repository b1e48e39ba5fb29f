//! An input with a value for each row, or for each column: `per_row` and `per_col`.
//!
//! A thread has few rows of the wgmmas, and loads a vector that runs down them itself. It has many
//! columns, which it shares with seven other lanes: so each lane loads an eighth of a vector that
//! runs across them, and shuffles hand that round.

use std::ops::Range;

use super::input::{Source, Words};
use super::{Context, Coord, Element, EpilogueOp, EpilogueTile, WgmmaTile, disguise};
use crate::codegen::epilogue::pairs::Pairs;
use crate::expr::InputKind;
use crate::plan::SUBTILE_COLUMNS;
use crate::ptx::{Cmp, Number, Ptx, Reg};
use crate::target::WARP_THREADS;

/// The subtiles whose values one register holds, across a warp.
const SUBTILES_A_REGISTER: u32 = WARP_THREADS / 4;

pub struct VectorInput<'a, S> {
    source: Source<'a>,
    /// What the thread has loaded: for a unit, for each of its rows, or as its lane's share.
    bits: Vec<Words>,
    /// The values for each of its rows, or for its columns of the present subtile.
    values: Vec<Reg<S>>,
}

impl<'a, S> VectorInput<'a, S> {
    pub fn new(source: Source<'a>) -> Self {
        Self {
            source,
            bits: Vec::new(),
            values: Vec::new(),
        }
    }

    fn runs_down(&self, tile: &WgmmaTile) -> bool {
        self.source.plan.runs_down(tile.context.warps.is_swapped)
    }

    /// The coordinate that indexes it.
    fn along(&self, Coord { row, column }: Coord) -> Reg<u32> {
        match self.source.input.kind {
            InputKind::PerRow => row,
            _ => column,
        }
    }

    fn address(&self, ptx: &Ptx, at: Coord) -> Reg<u64> {
        self.source.line(ptx, self.along(at))
    }

    fn load(&self, ptx: &Ptx, first: Reg<u32>, offset: u32) -> Words {
        let address = self.source.line(ptx, ptx.offset(first, offset));
        self.source.load(ptx, address)
    }

    fn load_rows(&self, ptx: &Ptx, tile: &WgmmaTile) -> Vec<Words> {
        let (pairing, operands) = (self.source.plan.pairing, self.source.input.operands());
        let first = self.source.pairs.column(ptx, self.along(tile.first()));
        let rows = tile.context.warps.thread_rows();
        let offsets = rows.flat_map(|row| row / pairing..row / pairing + operands);
        offsets.map(|at| self.load(ptx, first, at)).collect()
    }

    fn load_share(&self, ptx: &Ptx, tile: &WgmmaTile) -> Vec<Words> {
        let Context { warps, thread, .. } = tile.context;
        let pairing = self.source.plan.pairing;
        let (start, count) = (self.along(tile.place.origin), self.source.plan.adjacent);
        let first = ptx.mad(thread.lane, count, ptx.div_by(start, pairing));
        let share = |register| {
            let load = |index| self.load(ptx, first, register * WARP_THREADS * count + index)[0];
            self.source.pack(ptx, (0..count).map(load).collect())
        };
        let registers = (2 * warps.subtiles() / (pairing * count)).div_ceil(SUBTILES_A_REGISTER);
        (0..registers).map(share).collect()
    }

    /// The values for this thread's elements in a subtile, in order.
    fn of_subtile(&self, ptx: &Ptx, lane: Reg<u32>, subtile: u32) -> Vec<Reg<S>>
    where
        S: Number,
    {
        let own = |subtile| self.source.unpack(ptx, &self.fetch(ptx, lane, subtile));
        let Pairs::Apart(2..) = self.source.pairs else {
            return own(subtile);
        };
        let columns = self.source.pairs.offsets(subtile * SUBTILE_COLUMNS);
        let [firsts, seconds] = [0, 1].map(|half| own(columns[half] / SUBTILE_COLUMNS));
        firsts
            .into_iter()
            .zip(seconds)
            .flat_map(<[_; 2]>::from)
            .collect()
    }

    /// This thread's bits in one of the vector's own subtiles, from the lane that loaded them.
    fn fetch(&self, ptx: &Ptx, lane: Reg<u32>, subtile: u32) -> Words {
        let lane = ptx.offset(ptx.and(lane, 3), subtile % SUBTILES_A_REGISTER * 4);
        let words = &self.bits[(subtile / SUBTILES_A_REGISTER) as usize];
        words.iter().map(|&word| ptx.shuffle(word, lane)).collect()
    }
}

impl<S: Number> EpilogueOp<S> for VectorInput<'_, S> {
    fn prefetch(&self, ptx: &Ptx, context: &Context, origin: Coord) {
        self.source
            .prefetch(ptx, context, origin, |at| self.address(ptx, at));
    }

    fn misalignment(&self, ptx: &Ptx) -> Option<Reg<u64>> {
        self.source.misalignment(ptx)
    }

    fn begin_tile(&mut self, ptx: &Ptx, tile: &EpilogueTile) {
        self.bits = match *tile {
            EpilogueTile::Unit(unit, count) => {
                let address = |at| self.address(ptx, at);
                self.source.load_unit(ptx, unit, count, address)
            }
            EpilogueTile::Wgmma(tile) if self.runs_down(&tile) => self.load_rows(ptx, &tile),
            EpilogueTile::Wgmma(tile) => self.load_share(ptx, &tile),
        };
    }

    fn begin_subtiles(&mut self, ptx: &Ptx, tile: &WgmmaTile, subtiles: Range<u32>) {
        if self.runs_down(tile) && subtiles.start == 0 {
            let value = |bits: &Words| self.source.value(ptx, bits);
            self.values = self.bits.iter().map(value).collect();
        } else if subtiles.start == 0 && !self.values.is_empty() {
            // A later pass shuffles them again.
            self.bits
                .iter_mut()
                .for_each(|words| disguise(ptx, words, 1));
        }
    }

    fn visit(&mut self, ptx: &Ptx, tile: &EpilogueTile, element: &Element<S>) -> Vec<Reg<S>> {
        match tile {
            &EpilogueTile::Unit(_, count) => {
                self.source.unit_operands(ptx, &self.bits, count, element)
            }
            EpilogueTile::Wgmma(tile) if self.runs_down(tile) => {
                let count = self.source.input.operands() as usize;
                self.values[element.row * count..][..count].to_vec()
            }
            EpilogueTile::Wgmma(tile) => {
                if (element.row, element.index) == (0, 0) {
                    self.values = self.of_subtile(ptx, tile.context.thread.lane, element.subtile);
                    if let Some(trader) = tile.context.trader(ptx) {
                        let is_second = ptx.test(trader, Cmp::Ne, 0);
                        self.values = vec![ptx.select(is_second, self.values[1], self.values[0])];
                    }
                }
                self.source.of_element(&self.values, element).to_vec()
            }
        }
    }
}
