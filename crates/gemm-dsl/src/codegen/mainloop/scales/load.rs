//! Brings each stage's scales. A scale of rows or of K that the operand does not have is never read,
//! and another value stands in for it.

use std::ops::Range;

use crate::codegen::scheduler::{Owner, SourceRow, TileCoord, WorkTile};
use crate::codegen::util::scale_grid::ScaleGrid;
use crate::codegen::util::words::pack;
use crate::codegen::{formats, param};
use crate::format::ScaleLayout;
use crate::plan::{MainloopPlan, Param, ScaleRole, StagedScales};
use crate::ptx::{Cmp, Global, Ptx, Reg, Shared};
use crate::target::WARP_THREADS;

/// What the warps need for counters. Half of their other registers may hold loads in flight.
const SCRATCH: u32 = 24;
/// The most addresses of one operand that a lane keeps from one K block to the next.
const MOST_CARRIED: u32 = 5;

/// A lane's share of one operand's words: those of one column, a row in each *pass*.
pub struct ScaleLoader<'a> {
    plan: &'a MainloopPlan,
    scales: &'a StagedScales,
    grid: ScaleGrid,
    rows_a_pass: u32,
    column: Reg<u32>,
    /// Its first row of words. A lane that has no column lies past them all.
    row: Reg<u32>,
    /// Where that word goes in the first stage, but for the offset of the operand's words.
    destination: Reg<u32>,
}

impl<'a> ScaleLoader<'a> {
    /// One for each operand that has scales. `lane` counts the threads that bring them.
    pub fn all(ptx: &Ptx, plan: &'a MainloopPlan, lane: Reg<u32>, shared: Reg<u32>) -> Vec<Self> {
        let staged = plan.stage.scales.staged.iter();
        staged
            .map(|scales| Self::new(ptx, plan, scales, lane, shared))
            .collect()
    }

    fn new(
        ptx: &Ptx,
        plan: &'a MainloopPlan,
        scales: &'a StagedScales,
        lane: Reg<u32>,
        shared: Reg<u32>,
    ) -> Self {
        let lanes = plan.stage.scales.warps * WARP_THREADS;
        let rows_a_pass = lanes / scales.columns;
        let mut row = ptx.div_by(lane, scales.columns);
        let column = ptx.rem_by(lane, scales.columns);
        if !lanes.is_multiple_of(scales.columns) {
            row = ptx.select(ptx.test(row, Cmp::Lt, rows_a_pass), row, scales.rows);
        }
        // As `StagedScales::word_of`.
        let word = if scales.is_interleaved {
            let (run, within) = (scales.run(), ptx.rem_by(row, 8));
            let (in_half, half) = (ptx.div_by(within, run), ptx.rem_by(ptx.div_by(row, 8), 2));
            let runs = ptx.mad(in_half, 2, half);
            let first = ptx.mad(ptx.div_by(row, 16), 16, ptx.rem_by(within, run));
            ptx.mad(runs, run, first)
        } else {
            row
        };
        let in_column = ptx.mad(word, StagedScales::WORD_BYTES, shared);
        Self {
            plan,
            scales,
            grid: ScaleGrid::new(scales.operand, Some(scales.side)),
            rows_a_pass,
            column,
            row,
            destination: ptx.mad(column, scales.pitch(), in_column),
        }
    }

    fn passes(&self) -> Range<u32> {
        0..self.scales.rows.div_ceil(self.rows_a_pass)
    }

    /// The operand's rows from one pass to the next.
    fn row_step(&self) -> u32 {
        self.rows_a_pass * self.scales.granule
    }

    /// Where along K this lane's word of the coming block starts.
    fn k(&self, ptx: &Ptx, work: &WorkTile, depth: u32) -> Reg<u32> {
        let block = ptx.mul(work.block, self.plan.tile.k);
        ptx.mad(self.column, depth * self.scales.scales_per_word(), block)
    }

    /// Does `write` in the lanes whose word of a pass is one of the tile's.
    fn in_tile(&self, ptx: &Ptx, pass: u32, write: impl FnOnce()) {
        let lanes = self.plan.stage.scales.warps * WARP_THREADS;
        match self.scales.rows - pass * self.rows_a_pass {
            left if left >= self.rows_a_pass && lanes.is_multiple_of(self.scales.columns) => {
                write()
            }
            left => ptx.when(ptx.test(self.row, Cmp::Lt, left), write),
        }
    }
}

/// A lane's way along K through one tile's scales.
pub struct ScaleIterator<'a> {
    loader: &'a ScaleLoader<'a>,
    /// In the tile's batch.
    grid: ScaleGrid,
    addresses: Addresses,
    /// Whose rows the tile has, if a list says where their scales are.
    gathering: Option<Owner>,
}

enum Addresses {
    /// One for each pass, which moves on with each block of K that has a scale, of this depth. Rows
    /// past the operand's last have that one's. One that is gathered comes with whether it exists.
    Carried(Vec<(Reg<u64>, Option<Reg<bool>>)>, u32),
    /// Found anew for each K block, from the operand's row of the first pass, and how many rows the
    /// tile has from there on.
    Computed { first: Reg<u32>, rows: Reg<u32> },
}

/// For each load of a word, whether its scales exist, and its address.
type Sources = Vec<(Reg<bool>, Global)>;

/// For some passes, the loads that will give each one's word.
pub struct Fetched(Vec<(u32, Vec<Reg<u32>>)>);

impl<'a> ScaleIterator<'a> {
    pub fn all(
        ptx: &Ptx,
        loaders: &'a [ScaleLoader],
        work: &WorkTile,
        place: TileCoord,
    ) -> Vec<Self> {
        let new = |loader| Self::new(ptx, loader, work, place);
        loaders.iter().map(new).collect()
    }

    fn new(ptx: &Ptx, loader: &'a ScaleLoader, work: &WorkTile, place: TileCoord) -> Self {
        let (plan, scales, side) = (loader.plan, loader.scales, loader.scales.side);
        let grid = loader.grid.in_batch(place.owner.batch_of(side));
        let (top, total) = (place.origin.of(side), param(ptx, Param::rows(side)));
        let first = ptx.mad(loader.row, scales.granule, top);
        let gathering = plan.gathers(side).then_some(place.owner);
        let is_linear =
            scales.role == ScaleRole::Step && scales.operand.scale_layout == ScaleLayout::Strided;
        let addresses = match scales.operand.scale.block_depth() {
            Some(depth) if is_linear && loader.passes().end <= MOST_CARRIED => {
                let column =
                    grid.column_address(ptx, ptx.div_by(loader.k(ptx, work, depth), depth));
                let address = |pass| {
                    let row = ptx.offset(first, pass * loader.row_step());
                    let source = gathering.map(|owner| owner.source_row(ptx, row));
                    let row = source.map_or_else(|| ptx.min(row, ptx.sub(total, 1)), |it| it.index);
                    let address = ptx.variable("scale_address", grid.address(ptx, column, row));
                    (address, source.map(|it| it.exists))
                };
                Addresses::Carried(loader.passes().map(address).collect(), depth)
            }
            _ => {
                let height = plan.tile.extent(side).value(ptx);
                let end = ptx.min(ptx.add(top, height), total);
                Addresses::Computed {
                    first,
                    rows: ptx.sub(end, ptx.min(first, end)),
                }
            }
        };
        Self {
            loader,
            grid,
            addresses,
            gathering,
        }
    }

    /// Starts to bring the scales of the coming K block into L2.
    pub fn prefetch(&self, ptx: &Ptx, work: &WorkTile) {
        let mut sources = self.sources(ptx, work, 1);
        for (exists, from) in self.loader.passes().map(|pass| sources(pass)[0]) {
            ptx.when(exists, || ptx.prefetch(from));
        }
    }

    pub fn scales(&self) -> &StagedScales {
        self.loader.scales
    }

    /// Brings the words of the coming K block to a stage.
    pub fn bring(&self, ptx: &Ptx, work: &WorkTile, stage: Reg<u32>) {
        let (loader, scales) = (self.loader, self.loader.scales);
        let to = self.destinations(ptx, stage);
        if scales.is_copied() {
            let mut sources = self.sources(ptx, work, 1);
            for pass in loader.passes() {
                let (exists, from) = sources(pass)[0];
                loader.in_tile(ptx, pass, || ptx.cp_async_word_if(exists, to(pass), from));
            }
        } else if scales.role == ScaleRole::Folded {
            let are_paired = ptx.test(param(ptx, Param::PairedScales), Cmp::Ne, 0);
            let convert = |loads| self.convert(ptx, work, loads, &to);
            ptx.if_else("unpaired", are_paired, || convert(1), || convert(2));
        } else {
            self.convert(ptx, work, 1, &to);
        }
        self.advance(ptx, work);
    }

    /// The first half of `bring`, for words that are not copied: starts to load them.
    pub fn fetch(&self, ptx: &Ptx, work: &WorkTile) -> Fetched {
        let mut sources = self.sources(ptx, work, self.scales().scales_per_word());
        let fetched = self.load(ptx, self.loader.passes(), &mut sources);
        self.advance(ptx, work);
        fetched
    }

    /// The second half.
    pub fn put(&self, ptx: &Ptx, fetched: Fetched, stage: Reg<u32>) {
        self.store(ptx, fetched, &self.destinations(ptx, stage));
    }

    /// Where the word of each pass goes.
    fn destinations(&self, ptx: &Ptx, stage: Reg<u32>) -> impl Fn(u32) -> Shared + use<'a> {
        let (loader, plan) = (self.loader, self.loader.plan);
        let destination = ptx.mad(stage, plan.stage.scales.bytes, loader.destination);
        let first = plan.shared.scales + loader.scales.offset;
        move |pass| {
            let in_column = pass * loader.rows_a_pass * StagedScales::WORD_BYTES;
            Shared(destination, first + in_column)
        }
    }

    /// Takes each word through registers, in so many `loads`.
    fn convert(&self, ptx: &Ptx, work: &WorkTile, loads: u32, to: &dyn Fn(u32) -> Shared) {
        let at_once = (self.loader.plan.warps.registers.producer - SCRATCH) / 2 / loads;
        let (mut sources, passes) = (self.sources(ptx, work, loads), self.loader.passes());
        for first in passes.clone().step_by(at_once as usize) {
            let fetched = self.load(ptx, first..passes.end.min(first + at_once), &mut sources);
            self.store(ptx, fetched, to);
        }
    }

    /// The bytes of each of the loads that make a word.
    fn load_bytes(&self, loads: usize) -> u32 {
        self.scales().dtype.bytes() * self.scales().scales_per_word() / loads as u32
    }

    fn load(
        &self,
        ptx: &Ptx,
        passes: Range<u32>,
        sources: &mut dyn FnMut(u32) -> Sources,
    ) -> Fetched {
        let of_pass = |pass| {
            let sources = sources(pass);
            let bytes = self.load_bytes(sources.len());
            let load = |(exists, from)| ptx.load_ahead_if(exists, from, bytes);
            (pass, sources.into_iter().map(load).collect())
        };
        Fetched(passes.map(of_pass).collect())
    }

    fn store(&self, ptx: &Ptx, Fetched(passes): Fetched, to: &dyn Fn(u32) -> Shared) {
        let (loader, scales) = (self.loader, self.scales());
        for (pass, parts) in passes {
            let bits = pack(ptx, &parts, self.load_bytes(parts.len()));
            let word = match scales.role {
                ScaleRole::Folded => {
                    formats::scale_pair(ptx, scales.dtype, bits, loader.plan.arithmetic.inputs[1])
                }
                _ => ptx.reinterpret(formats::to_f32(ptx, scales.dtype, bits)),
            };
            loader.in_tile(ptx, pass, || ptx.store(to(pass), &[word]));
        }
    }

    /// Gives the sources of each pass, which must be asked for in turn.
    fn sources<'p>(
        &'p self,
        ptx: &'p Ptx,
        work: &WorkTile,
        loads: u32,
    ) -> Box<dyn FnMut(u32) -> Sources + 'p> {
        let (loader, scales) = (self.loader, self.loader.scales);
        let depth = scales.operand.scale.block_depth();
        let start = depth.map(|depth| (loader.k(ptx, work, depth), depth));
        // A K block's first scale exists, or the block would not.
        let in_k = |index| match start {
            Some((k, depth)) if scales.columns > 1 || index > 0 => {
                ptx.test(ptx.offset(k, index * depth), Cmp::Lt, param(ptx, Param::K))
            }
            _ => ptx.copy(true),
        };
        let in_k: Vec<_> = (0..loads).map(in_k).collect();
        let (first, rows) = match &self.addresses {
            Addresses::Carried(addresses, _) => {
                return Box::new(move |pass| {
                    let (address, has_row) = addresses[pass as usize];
                    let exists = has_row.map_or(in_k[0], |it| ptx.and(it, in_k[0]));
                    vec![(exists, Global(address, 0))]
                });
            }
            &Addresses::Computed { first, rows } => (first, rows),
        };
        let rows: Vec<_> = in_k
            .into_iter()
            .map(|exists| ptx.select(exists, rows, 0))
            .collect();
        let column = start.map_or_else(|| ptx.copy(0), |(k, depth)| ptx.div_by(k, depth));
        let column = self.grid.column_address(ptx, column);
        if let Some(owner) = self.gathering {
            // No scale of `a` is folded in a stage, so each word takes one load.
            return Box::new(move |pass| {
                let offset = pass * loader.row_step();
                let (row, is_wanted) = (
                    ptx.offset(first, offset),
                    ptx.test(rows[0], Cmp::Ge, offset + 1),
                );
                let source = SourceRow::load(ptx, owner.batch_of_rows(), row, is_wanted);
                vec![(
                    source.exists,
                    Global(self.grid.address(ptx, column, source.index), 0),
                )]
            });
        }
        let mut addresses = self.grid.rows(ptx, column, first, loader.row_step());
        Box::new(move |pass| {
            let address = addresses();
            let source = |(index, &rows)| {
                let from = if index == 0 {
                    Global(address, 0)
                } else {
                    self.grid.next_column(ptx, address)
                };
                (ptx.test(rows, Cmp::Ge, pass * loader.row_step() + 1), from)
            };
            rows.iter().enumerate().map(source).collect()
        })
    }

    fn advance(&self, ptx: &Ptx, work: &WorkTile) {
        let Addresses::Carried(ref addresses, depth) = self.addresses else {
            return;
        };
        let (tile_depth, stride) = (self.loader.plan.tile.k, self.grid.column_stride(ptx));
        let step = match depth / tile_depth {
            0 => ptx.mul(stride, u64::from(tile_depth / depth)),
            1 => stride,
            blocks => ptx.select(
                ptx.test(ptx.rem_by(work.block, blocks), Cmp::Eq, blocks - 1),
                stride,
                0,
            ),
        };
        addresses
            .iter()
            .for_each(|&(address, _)| ptx.increase(address, step));
    }
}
