//! Packed weights on their way through a stage: where they come from, and which warp decodes which.
//!
//! They always give the MMAs their rows, so the tile's M can be as low as 8. Each panel of a stage is
//! one packed tile of every strip. A warp takes whole strips, and one *slice* of the panels.

mod source;

use std::ops::Range;

pub use source::PackedSource;

use crate::codegen::formats::packed::Tile;
use crate::codegen::scheduler::tile_columns;
use crate::codegen::util::thread::Thread;
use crate::format::PackedFormat;
use crate::plan::MainloopPlan;
use crate::ptx::{Cmp, Ptx, Reg, Shared, Value};
use crate::spec::Side;
use crate::target::{VECTOR_BYTES, WARP_THREADS};

const WORD_BYTES: u32 = 4;

/// The runs of a lane's code words that are one vector each, and where in a tile the first lane's lie.
pub fn code_vectors(format: PackedFormat) -> impl Iterator<Item = (Range<usize>, u32)> {
    let (words, most) = (format.code_words(), VECTOR_BYTES / WORD_BYTES);
    (0..words).step_by(most as usize).map(move |first| {
        let range = first as usize..words.min(first + most) as usize;
        (range, first * WORD_BYTES * WARP_THREADS)
    })
}

/// Where in a tile the first quad has one of its words of fields.
pub fn field_word(format: PackedFormat, index: u32) -> u32 {
    format.code_bytes() + index * WORD_BYTES * WARP_THREADS / 4
}

/// The columns of `b` that a launch loads for each tile.
pub fn columns(ptx: &Ptx, plan: &MainloopPlan, shared: Reg<u32>) -> Value<u32> {
    match plan.tile.balances() {
        true => tile_columns(ptx, Shared(shared, plan.shared.group_table)).into(),
        false => plan.tile.extent(Side::B).value(ptx),
    }
}

/// Loads a lane's parts of the packed tiles in a stage.
pub struct TileReader<'a> {
    plan: &'a MainloopPlan,
    format: PackedFormat,
    lane: Reg<u32>,
    /// For each slab, the warp's first tile in the first stage.
    tiles: Vec<Reg<u32>>,
}

impl<'a> TileReader<'a> {
    pub fn new(
        ptx: &Ptx,
        plan: &'a MainloopPlan,
        thread: Thread,
        warp_row: Reg<u32>,
        slice: Option<Reg<u32>>,
    ) -> Option<Self> {
        let (format, b) = (plan.arithmetic.packed?, plan.operand(Side::B));
        let slice_bytes = b.bytes() / plan.warps.slices;
        let first = slice.map_or(thread.shared, |it| ptx.mad(it, slice_bytes, thread.shared));
        let of_slab = |slab| {
            let mut row = ptx.offset(warp_row, slab * plan.warps.slab_step);
            if plan.tile.narrows || plan.tile.balances() {
                // Nothing is loaded for the strips past a launch's tile, and nothing is stored of them.
                let is_loaded = ptx.test(row, Cmp::Lt, columns(ptx, plan, thread.shared));
                row = ptx.select(is_loaded, row, 0);
            }
            ptx.mad(row, b.swizzle_bytes, first)
        };
        Some(Self {
            plan,
            format,
            lane: thread.lane,
            tiles: (0..plan.warps.slabs).map(of_slab).collect(),
        })
    }

    /// The tile of a slab that starts at a K of the warp's slice of a stage.
    pub fn load(&self, ptx: &Ptx, stage: Reg<u32>, slab: usize, k: u32) -> Tile {
        let (format, b) = (self.format, self.plan.operand(Side::B));
        let panel = b.offset + k / PackedFormat::DEPTH * b.panel_bytes();
        let at = |index, bytes| {
            let own = ptx.mad(index, bytes, self.tiles[slab]);
            ptx.mad(stage, self.plan.stage.bytes, own)
        };
        let codes = code_vectors(format).flat_map(|(range, offset)| {
            let own = at(self.lane, range.len() as u32 * WORD_BYTES);
            ptx.load_words(Shared(own, panel + offset), range.len())
        });
        let quad = at(ptx.shr(self.lane, 2), WORD_BYTES);
        let fields = (0..format.field_words())
            .flat_map(|index| ptx.load_words(Shared(quad, panel + field_word(format, index)), 1));
        Tile::new(format, codes.collect(), fields.collect())
    }
}
