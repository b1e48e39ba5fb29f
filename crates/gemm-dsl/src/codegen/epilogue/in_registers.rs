//! The epilogue in registers: unrolled over a thread's accumulators, between two tiles. Its loads
//! start among the tile's last K blocks, and its stores end among the next tile's first.

use std::ops::Range;

use super::evaluate::Pass;
use super::ops::{Edges, Element, EpilogueTile, OpList, WgmmaTile, is_clear};
use super::pairs::Pairs;
use super::tma_store::TmaStore;
use super::{Accumulators, Context, Coord, TileCoord, WorkTile, partials};
use crate::codegen::param;
use crate::plan::{MatrixLoads, OutputPath, Param, SUBTILE_COLUMNS};
use crate::ptx::{Branch, Cmp, Number, Ptx, Reg, Special};
use crate::spec::Shape;

/// How many K blocks before a tile's end its matrix inputs are brought into L2: in time to arrive, and
/// too late to be evicted. Clusters differ in it, since all at once they would hold up the operands.
const PREFETCH_LEAD: Range<u32> = 4..28;
/// Likewise, when they are loaded, if there are registers for them.
const LOAD_LEAD: Range<u32> = 1..4;
/// The subtiles that a narrower launch skips together.
const SUBTILES_A_BRANCH: u32 = 4;

/// Emits a loop over the K blocks that are left, or over at most so many.
type Multiply<'a> = &'a dyn Fn(Option<Reg<u32>>);

pub struct InRegisters<'a, S> {
    context: Context<'a>,
    pub store: TmaStore<'a>,
    begun: Option<Begun<'a, S>>,
}

/// The ops of a tile whose loads have started.
struct Begun<'a, S> {
    ops: OpList<'a, S>,
    /// See [`WgmmaTile::first`].
    first: Option<Coord>,
}

impl<'a, S: Number> InRegisters<'a, S> {
    pub fn new(store: TmaStore<'a>) -> Self {
        Self {
            context: store.context,
            store,
            begun: None,
        }
    }

    pub fn interleave(&mut self, ptx: &Ptx, work: &WorkTile, multiply: Multiply) {
        let Context { output, tile, .. } = self.context;
        if !output.has_matrices() {
            return self.store_deferred(ptx, work, multiply, true);
        }
        // This leaves one of these numbers of K blocks, or all if there are fewer.
        let multiply_all_but = |counts: Range<u32>| {
            let cluster = tile.sharing().quotient(ptx, ptx.special(Special::Cta));
            let left = ptx.add(ptx.rem_by(cluster, counts.len() as u32), counts.start);
            multiply(Some(work.blocks_before_last(ptx, left)));
        };
        self.store_deferred(ptx, work, multiply, false);
        multiply_all_but(PREFETCH_LEAD);
        self.context.prefetch_inputs::<S>(ptx, work);
        if self.store.plan.matrix_loads == MatrixLoads::Ahead {
            multiply_all_but(LOAD_LEAD);
            self.load_inputs(ptx, work.place(ptx));
        }
        multiply(None);
    }

    /// Starts to load the tile's inputs, unless that has been done.
    pub fn load_inputs(&mut self, ptx: &Ptx, place: TileCoord) {
        if self.begun.is_some() {
            return;
        }
        let output = self.context.output;
        let first = output.computes().then(|| {
            let mut corner = self.context.corner(ptx);
            if let Some(trader) = self.context.trader(ptx) {
                corner.row = ptx.add(corner.row, trader);
            }
            let pairing = output.pairing();
            let in_tile = ptx.div_by(corner.column, 2 / output.adjacent(pairing));
            Coord {
                row: ptx.add(place.origin.row, corner.row),
                column: ptx.add(ptx.div_by(place.origin.column, pairing), in_tile),
            }
        });
        let mut ops = OpList::new(output, place.owner);
        let tile = EpilogueTile::Wgmma(self.tile(place, first));
        ops.each(|op| op.begin_tile(ptx, &tile));
        self.begun = Some(Begun { ops, first });
    }

    pub fn midway(&mut self, ptx: &Ptx, place: TileCoord) {
        let mut begun = self.begun.take().expect("the loads have started");
        let tile = self.tile(place, begun.first);
        begun.ops.each(|op| op.midway(ptx, &tile));
        self.begun = Some(begun);
    }

    pub fn visit(
        &mut self,
        ptx: &Ptx,
        work: &WorkTile,
        place: TileCoord,
        accumulators: &Accumulators<S>,
    ) {
        self.load_inputs(ptx, place);
        let Begun { ops, first } = self.begun.take().expect("the loads have started");
        let whole = || self.by_edges(ptx, ops, self.tile(place, first), accumulators);
        if let OutputPath::Tma(_) = self.context.path {
            return whole();
        }
        let is_whole = ptx.test(work.item, Cmp::Lt, param(ptx, Param::WholeTiles));
        ptx.if_else("portion", is_whole, whole, || {
            self.store.skip_tile(ptx);
            partials::write(ptx, self.context, work, place, accumulators);
        });
    }

    /// An epilogue that must keep padding out of its folds, or whose lanes store a matrix, gets a second copy
    /// for the tiles that are clear of all edges. The others load their inputs again.
    fn by_edges(&self, ptx: &Ptx, ops: OpList<S>, tile: WgmmaTile, accumulators: &Accumulators<S>) {
        let (output, TileCoord { origin, owner, .. }) = (self.context.output, tile.place);
        if output.further().is_empty() && output.folds().is_empty() && output.scale_block.is_none()
        {
            return self.run(ptx, ops, tile, accumulators);
        }
        let is_clear = is_clear::<S>(
            ptx,
            output,
            owner,
            ptx.add(origin.column, self.context.tile.n),
        );
        let clear = || {
            self.run(
                ptx,
                ops,
                WgmmaTile {
                    edges: Edges::Clear,
                    ..tile
                },
                accumulators,
            )
        };
        ptx.if_else("near_edge", is_clear, clear, || {
            let mut ops = OpList::new(output, owner);
            ops.each(|op| op.begin_tile(ptx, &EpilogueTile::Wgmma(tile)));
            self.run(ptx, ops, tile, accumulators);
        });
    }

    fn run(&self, ptx: &Ptx, mut ops: OpList<S>, tile: WgmmaTile, accumulators: &Accumulators<S>) {
        let Context { output, warps, .. } = self.context;
        let pairing = output.pairing();
        let all = 0..warps.subtiles() * 2 / pairing / output.adjacent(pairing);
        for pass in Pass::all(output) {
            for loaded in runs(all.clone(), self.store.plan.subtiles_at_once) {
                ops.each(|op| op.begin_subtiles(ptx, &tile, loaded.clone()));
                for subtiles in runs(loaded, SUBTILES_A_BRANCH) {
                    let elements = self.elements(accumulators, subtiles.clone());
                    self.if_made(ptx, tile.place, subtiles.start, || {
                        self.trade(ptx, &elements);
                        ops.visit(ptx, &EpilogueTile::Wgmma(tile), pass, &elements);
                    });
                }
            }
        }
        ops.each(|op| op.end_tile(ptx, &EpilogueTile::Wgmma(tile)));
    }

    /// Brings gated pairs together, if they lie in two lanes.
    fn trade(&self, ptx: &Ptx, elements: &[Element<S>]) {
        let Some(trader) = self.context.trader(ptx) else {
            return;
        };
        let (is_second, partner) = (ptx.test(trader, Cmp::Ne, 0), ptx.copy(4));
        for element in elements {
            let [gate, up] = [0, 1].map(|index| element.accumulators[index]);
            let received = ptx.shuffle_xor(ptx.select::<S>(is_second, gate, up), partner);
            ptx.set(gate, ptx.select::<S>(is_second, received, gate));
            ptx.set(up, ptx.select::<S>(is_second, up, received));
        }
    }

    fn tile(&self, place: TileCoord, first: Option<Coord>) -> WgmmaTile<'_> {
        WgmmaTile {
            context: &self.context,
            store: &self.store,
            place,
            first,
            edges: Edges::Checked,
        }
    }

    fn elements(&self, accumulators: &Accumulators<S>, subtiles: Range<u32>) -> Vec<Element<S>> {
        let Context { output, warps, .. } = self.context;
        let (pairs, adjacent) = (Pairs::of_product(output), output.adjacent(output.pairing()));
        let mut elements = Vec::new();
        for subtile in subtiles {
            for (row, down) in warps.thread_rows().enumerate() {
                let accumulator = |column: u32| {
                    let start = column - column % SUBTILE_COLUMNS;
                    let four = accumulators.columns(row as u32 / 2, start, SUBTILE_COLUMNS);
                    four[row % 2 * 2 + column as usize % 2]
                };
                elements.extend((0..adjacent).map(|index| {
                    let across = subtile * SUBTILE_COLUMNS / 2 * adjacent + index;
                    Element {
                        subtile,
                        row,
                        index: index as usize,
                        offset: match warps.is_swapped {
                            true => [subtile * SUBTILE_COLUMNS + index, down / output.pairing()],
                            false => [down, across],
                        },
                        accumulators: pairs.offsets(across).into_iter().map(accumulator).collect(),
                    }
                }));
            }
        }
        elements
    }

    /// Runs the closure's code for a subtile only if the tile's wgmmas make that subtile.
    fn if_made(&self, ptx: &Ptx, place: TileCoord, subtile: u32, body: impl FnOnce()) {
        let (context, start) = (self.context, subtile * SUBTILE_COLUMNS);
        let end = start + SUBTILE_COLUMNS;
        let is_made = match context.output.computes() {
            true if context.tile.fits_groups() && subtile > 0 => {
                ptx.test(place.rows_left(ptx), Cmp::Ge, start + 1)
            }
            true if context.may_be_narrower(end) => {
                ptx.test(context.width().register(ptx), Cmp::Ge, end)
            }
            _ => return body(),
        };
        ptx.if_then("narrower", Branch::Uniform, is_made, body);
    }

    /// Stores the last tile's deferred chunks amid the first K blocks, and goes on `to_the_end` of them
    /// or not. ptxas takes most of its time over wgmmas, so all of those blocks share one loop.
    fn store_deferred(&self, ptx: &Ptx, work: &WorkTile, multiply: Multiply, to_the_end: bool) {
        let chunks = self.store.plan.deferred.len() as u32;
        let take_turn = |turn| {
            ptx.comment("Multiply a few K blocks, or all once no chunk of the last tile is held.");
            let has_chunk = ptx.test(turn, Cmp::Lt, chunks);
            let few = param(ptx, Param::StoreSpacing);
            multiply(Some(ptx.select(has_chunk, few, Shape::MAX_DIMENSION)));
            ptx.comment("Store one of those chunks.");
            ptx.if_then("no_chunk", Branch::Uniform, has_chunk, || {
                self.store.store_deferred(ptx, turn)
            });
        };
        match (chunks, to_the_end) {
            (0, false) => {}
            (0, true) => multiply(None),
            (_, false) => ptx.for_each("next_chunk", 0..chunks, 1, take_turn),
            (_, true) => {
                // Nothing is held before the first tile, and each turn's branches would hold a small one up.
                let first = ptx.select(work.is_first(ptx), chunks, 0);
                ptx.for_each_from("next_chunk", first, chunks + 1, 1, take_turn);
            }
        }
    }
}

/// A range in parts of `length`, of which the last may be shorter.
fn runs(range: Range<u32>, length: u32) -> impl Iterator<Item = Range<u32>> {
    let end = range.end;
    let starts = range.step_by(length as usize);
    starts.map(move |start| start..end.min(start + length))
}
