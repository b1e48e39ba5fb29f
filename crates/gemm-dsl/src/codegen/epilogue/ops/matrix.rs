//! An input with a value for each element: `matrix`, or the old value of `out`.

use std::cell::OnceCell;
use std::collections::{BTreeMap, VecDeque};
use std::iter::zip;
use std::ops::Range;

use super::input::{Source, Words};
use super::staged_matrix::StagedMatrix;
use super::tile::transpose_quad;
use super::{Context, Coord, Edges, Element, EpilogueOp, EpilogueTile, WgmmaTile};
use crate::plan::{MatrixLoads, SUBTILE_COLUMNS};
use crate::ptx::{Branch, Cmp, Global, Number, Ptx, Reg};

const QUAD: usize = super::tile::QUAD as usize;

pub struct MatrixInput<'a, S> {
    source: Source<'a>,
    /// What the thread has loaded for a unit.
    of_unit: Vec<Words>,
    /// The loads that have started before they are needed, in order.
    ahead: VecDeque<Pending>,
    /// The first half of a matrix that is staged by halves.
    first_half: Loaded,
    /// The first of the subtiles that are loaded now, and their bits.
    first_subtile: u32,
    loaded: Loaded,
    /// The values for the thread's present row and subtile.
    values: Vec<Reg<S>>,
}

/// By the thread's row of the wgmmas, and then by subtile.
type Loaded = Vec<Vec<Words>>;

/// Loads that may be in flight.
struct Pending {
    loaded: Loaded,
    /// Whether the quads have yet to trade their words, if they ever may.
    is_untraded: Option<Reg<bool>>,
}

impl<'a, S> MatrixInput<'a, S> {
    pub fn new(source: Source<'a>) -> Self {
        Self {
            source,
            of_unit: Vec::new(),
            ahead: VecDeque::new(),
            first_half: Loaded::new(),
            first_subtile: 0,
            loaded: Loaded::new(),
            values: Vec::new(),
        }
    }

    fn address(&self, ptx: &Ptx, Coord { row, column }: Coord) -> Reg<u64> {
        let column = ptx.min(column, ptx.sub(self.source.columns(ptx), 1));
        ptx.mad_wide(column, self.source.bytes(), self.source.line(ptx, row))
    }
}

impl<S: Number> EpilogueOp<S> for MatrixInput<'_, S> {
    fn prefetch(&self, ptx: &Ptx, context: &Context, origin: Coord) {
        self.source
            .prefetch(ptx, context, origin, |at| self.address(ptx, at));
    }

    fn misalignment(&self, ptx: &Ptx) -> Option<Reg<u64>> {
        self.source.misalignment(ptx)
    }

    fn begin_tile(&mut self, ptx: &Ptx, tile: &EpilogueTile) {
        let source = &self.source;
        match *tile {
            EpilogueTile::Unit(unit, count) => {
                self.of_unit = source.load_unit(ptx, unit, count, |at| self.address(ptx, at));
            }
            EpilogueTile::Wgmma(ref tile) => match tile.store.plan.matrix_loads {
                MatrixLoads::Late => {}
                MatrixLoads::Ahead => {
                    let all = 0..tile.context.warps.subtiles();
                    self.ahead
                        .push_back(Loader { source, tile }.start(ptx, all));
                }
                MatrixLoads::Rolling(rounds) => {
                    let loader = Loader { source, tile };
                    self.ahead
                        .extend((0..rounds).map_while(|it| loader.start_round(ptx, it)));
                }
                MatrixLoads::Staged | MatrixLoads::StagedByHalves => {
                    if !tile.context.output.is_simple() {
                        // At an edge, this is the tile's second copy.
                        ptx.cp_async_wait_all();
                    }
                    tile.store.await_all_reads(ptx);
                    StagedMatrix { source, tile }.copy(ptx, 0);
                }
            },
        }
    }

    fn midway(&mut self, ptx: &Ptx, tile: &WgmmaTile) {
        let (source, warps) = (&self.source, tile.context.warps);
        let staged = StagedMatrix { source, tile };
        let read = staged.read(ptx, 0..warps.subtiles() / 2);
        match self.first_half.is_empty() {
            true => self.first_half = read,
            false => assign(ptx, &self.first_half, &read),
        }
        ptx.sync_warp();
        staged.copy(ptx, warps.width / 2);
    }

    fn begin_subtiles(&mut self, ptx: &Ptx, tile: &WgmmaTile, subtiles: Range<u32>) {
        let source = &self.source;
        let loader = Loader { source, tile };
        self.first_subtile = subtiles.start;
        if let MatrixLoads::Rolling(rounds) = tile.store.plan.matrix_loads {
            let present = subtiles.start / MatrixLoads::READ_TOGETHER;
            self.ahead.extend(loader.start_round(ptx, present + rounds));
        }
        self.loaded = match (tile.store.plan.matrix_loads, self.ahead.pop_front()) {
            (MatrixLoads::StagedByHalves, _)
                if subtiles.end <= tile.context.warps.subtiles() / 2 =>
            {
                let own =
                    |row: &Vec<_>| row[subtiles.start as usize..subtiles.end as usize].to_vec();
                self.first_half.iter().map(own).collect()
            }
            (MatrixLoads::Staged | MatrixLoads::StagedByHalves, _) => {
                StagedMatrix { source, tile }.read(ptx, subtiles)
            }
            (_, Some(ahead)) => loader.finish(ptx, ahead),
            (_, None) => loader.finish(ptx, loader.start(ptx, subtiles)),
        };
    }

    fn visit(&mut self, ptx: &Ptx, tile: &EpilogueTile, element: &Element<S>) -> Vec<Reg<S>> {
        if let EpilogueTile::Unit(_, count) = *tile {
            return self
                .source
                .unit_operands(ptx, &self.of_unit, count, element);
        }
        if element.index == 0 {
            let words = &self.loaded[element.row][(element.subtile - self.first_subtile) as usize];
            self.values = self.source.unpack(ptx, words);
        }
        self.source.of_element(&self.values, element).to_vec()
    }
}

/// Puts what one branch has loaded into the registers that another loads into.
fn assign(ptx: &Ptx, variables: &Loaded, words: &Loaded) {
    for (variable, word) in zip(variables.concat().concat(), words.concat().concat()) {
        ptx.set(variable, word);
    }
}

/// Loads the values that lie where a thread has the accumulators of its wgmmas.
struct Loader<'a> {
    source: &'a Source<'a>,
    tile: &'a WgmmaTile<'a>,
}

impl Loader<'_> {
    /// Starts a round of loads that roll, if the tile has it.
    fn start_round(&self, ptx: &Ptx, round: u32) -> Option<Pending> {
        let first = round * MatrixLoads::READ_TOGETHER;
        let subtiles = first..first + MatrixLoads::READ_TOGETHER;
        (first < self.tile.context.warps.subtiles()).then(|| self.start(ptx, subtiles))
    }

    fn start(&self, ptx: &Ptx, subtiles: Range<u32>) -> Pending {
        if self.tile.context.warps.is_swapped || self.source.plan.pairing > 1 {
            return Pending {
                loaded: self.one_by_one(ptx, subtiles),
                is_untraded: None,
            };
        }
        let (size, origin) = (self.source.bytes(), self.tile.place.origin);
        if self.tile.edges == Edges::Clear {
            return Pending {
                loaded: self.in_vectors(ptx, subtiles),
                is_untraded: (size == 2).then(|| ptx.truth()),
            };
        }
        let end = ptx.add(origin.column, SUBTILE_COLUMNS * subtiles.end);
        let alignment = if size == 2 { 16 } else { 2 * size };
        let is_aligned = self.source.is_aligned(ptx, alignment);
        let is_clear = ptx.and(is_aligned, ptx.test(self.source.columns(ptx), Cmp::Ge, end));
        let loaded = OnceCell::new();
        let in_vectors = || drop(loaded.set(self.in_vectors(ptx, subtiles.clone())));
        ptx.if_else("near_edge", is_clear, in_vectors, || {
            let variables = loaded.get().expect("the other branch comes first");
            assign(ptx, variables, &self.one_by_one(ptx, subtiles.clone()));
        });
        Pending {
            loaded: loaded.into_inner().unwrap_or_default(),
            is_untraded: (size == 2).then_some(is_clear),
        }
    }

    fn finish(&self, ptx: &Ptx, pending: Pending) -> Loaded {
        if let Some(is_untraded) = pending.is_untraded {
            ptx.if_then("traded", Branch::Uniform, is_untraded, || {
                for four in pending.loaded.iter().flat_map(|row| row.chunks_exact(QUAD)) {
                    let (words, lane) = (four.concat(), self.tile.context.thread.lane);
                    for (&word, traded) in words.iter().zip(transpose_quad(ptx, lane, &words)) {
                        ptx.set(word, traded);
                    }
                }
            });
        }
        pending.loaded
    }

    /// A load takes a turn in L1 for each of its warp's 8 rows, however little it reads of them. So of
    /// 16-bit values each lane loads a whole row of a subtile, and the four that share a row then
    /// trade pairs.
    fn in_vectors(&self, ptx: &Ptx, subtiles: Range<u32>) -> Loaded {
        let size = self.source.bytes();
        let quads = if size == 2 { subtiles.len() / QUAD } else { 0 };
        let traded = subtiles.start..subtiles.start + (quads * QUAD) as u32;
        let of_row = |row| {
            let own = self.line(ptx, row);
            // From this lane's pair of the first subtile, to the start of the subtile that it loads.
            let whole = ptx.mad_wide(ptx.and(self.tile.context.thread.lane, 3), 16 - 4, own);
            let load_whole = |subtile| ptx.load::<_, u32, QUAD>(Global(whole, 16 * subtile));
            let vectors = traded.clone().step_by(QUAD).flat_map(load_whole);
            let pairs = (traded.end..subtiles.end).map(|subtile| match size {
                4 => ptx.load::<_, u32, 2>(Global(own, 32 * subtile)).to_vec(),
                _ => vec![ptx.load_bytes(Global(own, 8 * size * subtile), 2 * size)],
            });
            vectors.map(|word| vec![word]).chain(pairs).collect()
        };
        self.tile.context.warps.thread_rows().map(of_row).collect()
    }

    fn one_by_one(&self, ptx: &Ptx, subtiles: Range<u32>) -> Loaded {
        let (source, warps) = (self.source, self.tile.context.warps);
        let (size, pairing, column) = (source.bytes(), source.plan.pairing, self.column(ptx));
        let columns = ptx.sub(ptx.max(source.columns(ptx), column), column);
        let has_traded = self.tile.context.mma_pairing()[0] > 1;
        let mut lines = BTreeMap::new();
        let mut load = |mma_row, mma_column| {
            let [row, column] = warps.in_product([mma_row, mma_column]);
            let line = *lines.entry(row).or_insert_with(|| self.line(ptx, row));
            let is_inside = ptx.test(columns, Cmp::Ge, column + 1);
            ptx.load_bytes_if(is_inside, Global(line, column * size), size)
        };
        let mut words = |row, subtile| {
            let first = SUBTILE_COLUMNS * subtile;
            let own = (0..2 / pairing).map(|index| match has_traded {
                true => load(row / pairing + index, first),
                false => load(row, first / pairing + index),
            });
            source.pack(ptx, own.collect())
        };
        let of_row = |row| subtiles.clone().map(|it| words(row, it)).collect();
        warps.thread_rows().map(of_row).collect()
    }

    /// The thread's first column of the matrix.
    fn column(&self, ptx: &Ptx) -> Reg<u32> {
        self.source.pairs.column(ptx, self.tile.first().column)
    }

    /// The address of that column in a row, counted from the thread's first.
    fn line(&self, ptx: &Ptx, row: u32) -> Reg<u64> {
        let row = ptx.offset(self.tile.first().row, row);
        let row = self.source.line(ptx, row);
        ptx.mad_wide(self.column(ptx), self.source.bytes(), row)
    }
}
