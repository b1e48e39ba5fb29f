//! The kernels in which a CTA takes one tile: all but that of `row` for a row-major input.

use super::units::{Place, Unit};
use super::{Context, transpose};
use crate::format::Scale;
use crate::ptx::{Cmp, Global, Reg, Special};
use crate::quantise::plan::{BAND, LANES_ACROSS, THREADS, TILE, UNIT, UNITS};
use crate::spec::Major;

/// One thread's part of a tile: a unit in each band.
struct Part {
    tile_row: Reg<u32>,
    /// Where the tile starts.
    corner: Place,
    row_in_band: Reg<u32>,
    places: [Place; UNITS as usize],
}

pub fn quantise(cx: &Context, major: Major) {
    let (ptx, plan) = (cx.ptx, cx.plan);
    let part = Part::new(cx, ptx.special(Special::Cta));
    let units = cx.new_units();
    ptx.wait_and_launch_dependents();
    let tensor_scale = plan.has_tensor_scale().then(|| cx.load_tensor_scale());
    match major {
        Major::Row => cx.load(&units, &part.places),
        Major::Col => transpose::load(cx, &units, part.corner),
    }

    let store_all = |chosen| {
        for (unit, &place) in units.iter().zip(&part.places) {
            cx.store(unit, place, chosen);
        }
    };
    match (plan.scale, tensor_scale) {
        (Scale::TENSOR, Some(scale)) => store_all(cx.given(scale)),
        (Scale::ROW, _) => {
            let scales = part.places.map(|place| {
                let (address, exists) = row_scale(cx, place);
                ptx.load_if(exists, address, 1.0)
            });
            for ((unit, place), [scale]) in units.iter().zip(part.places).zip(scales) {
                cx.store(unit, place, cx.given(scale));
            }
        }
        (Scale::BLOCK_128X128, _) => {
            let chosen = cx.choose(amax_of_tile(cx, &units), None);
            let (address, _) = part.first_scale(cx);
            ptx.when(ptx.test(cx.thread, Cmp::Eq, 0), || {
                ptx.store(Global(address, 0), &[chosen.bits]);
            });
            store_all(chosen);
        }
        _ => quantise_within_rows(cx, &part, &units, tensor_scale),
    }
}

/// Scales rise with the amax, and so do their bits. So the largest of the tiles' scales is the
/// tensor's, and it needs no memory but its own.
pub fn tensor_amax(cx: &Context) {
    let (ptx, part, units) = (cx.ptx, Part::backwards(cx), cx.new_units());
    ptx.wait_and_launch_dependents();
    cx.load(&units, &part.places);

    let (amax, to) = (amax_of_tile(cx, &units), Global(cx.params.tensor_scale, 0));
    raise_scale(cx, to, amax, ptx.test(cx.thread, Cmp::Eq, 0));
}

/// The same for each row of a column-major input, whose rows lie across many tiles.
pub fn row_amax(cx: &Context) {
    let (ptx, part, units) = (cx.ptx, Part::backwards(cx), cx.new_units());
    ptx.wait_and_launch_dependents();
    transpose::load(cx, &units, part.corner);

    let is_leader = ptx.test(ptx.rem_by(cx.thread, LANES_ACROSS), Cmp::Eq, 0);
    for (unit, place) in units.iter().zip(part.places) {
        let (to, exists) = row_scale(cx, place);
        let amax = amax_of_block(cx, unit, LANES_ACROSS);
        raise_scale(cx, to, amax, ptx.and(is_leader, exists));
    }
}

/// Where `writes`, raises a scale to what `amax` needs.
fn raise_scale(cx: &Context, to: Global, amax: Reg<f32>, writes: Reg<bool>) {
    let ptx = cx.ptx;
    let bits = ptx.reinterpret(cx.f32_scale(amax));
    let is_first = ptx.test(cx.params.is_first, Cmp::Ne, 0);
    let is_later = ptx.not(is_first);
    ptx.when(writes, || {
        ptx.when(is_first, || ptx.store(to, &[bits]));
        ptx.when(is_later, || ptx.atomic_max(to, bits));
    });
}

/// The address of a row's scale, and whether there is such a row.
fn row_scale(cx: &Context, Place { row, .. }: Place) -> (Global, Reg<bool>) {
    let address = cx.step(cx.params.scales, row, cx.params.row_stride);
    (
        Global(address, 0),
        cx.ptx.test(row, Cmp::Lt, cx.params.rows),
    )
}

/// Of the units of so many adjacent lanes.
fn amax_of_block(cx: &Context, unit: &Unit, lanes: u32) -> Reg<f32> {
    let bits = (0..lanes.ilog2()).map(|bit| cx.ptx.copy(1 << bit));
    cx.amax_of_lanes(cx.amax_of_units([unit]), bits)
}

fn amax_of_tile(cx: &Context, units: &[Unit]) -> Reg<f32> {
    cx.ptx.comment("Find the tile's amax.");
    cx.amax_of_threads(cx.amax_of_units(units), cx.ptx.copy(THREADS))
}

/// For blocks of one row, each of which a few adjacent lanes hold.
fn quantise_within_rows(cx: &Context, part: &Part, units: &[Unit], global: Option<Reg<f32>>) {
    let (ptx, params) = (cx.ptx, &cx.params);
    let lanes = block_depth(cx) / UNIT;
    let scale_bytes = cx.plan.scale.dtype().map_or(0, |dtype| dtype.bytes());
    let global = global.map(|scale| cx.global_scale(scale));
    let (mut address, scale_column) = part.first_scale(cx);
    let is_leader = ptx.test(ptx.rem_by(cx.thread, lanes), Cmp::Eq, 0);
    let writes = ptx.and(
        is_leader,
        ptx.test(scale_column, Cmp::Lt, params.scale_columns),
    );
    for (unit, &place) in units.iter().zip(&part.places) {
        ptx.comment("Choose and store a block's scale. The swizzle's padding gets zeros.");
        let chosen = cx.choose(amax_of_block(cx, unit, lanes), global);
        let stored = ptx.select(cx.exists(place), chosen.bits, 0);
        ptx.when(
            ptx.and(writes, ptx.test(place.row, Cmp::Lt, params.scale_rows)),
            || {
                ptx.store_bytes(Global(address, 0), stored, scale_bytes);
            },
        );
        address = ptx.add(address, params.band_stride);
        cx.store(unit, place, chosen);
    }
}

fn block_depth(cx: &Context) -> u32 {
    cx.plan.scale.block_depth().unwrap_or(TILE)
}

impl Part {
    /// Tiles are numbered along K first.
    fn new(cx: &Context, tile: Reg<u32>) -> Self {
        let (ptx, across) = (cx.ptx, cx.params.tiles_across);
        let tile_row = ptx.named("tile_row", ptx.div(tile, across));
        let tile_column = ptx.sub(tile, ptx.mul(tile_row, across));
        let in_tile = ptx.mul(ptx.rem_by(cx.thread, LANES_ACROSS), UNIT);
        let corner = Place {
            row: ptx.mul(tile_row, TILE),
            column: ptx.mul(tile_column, TILE),
        };
        let column = ptx.named("column", ptx.add(corner.column, in_tile));
        let row_in_band = ptx.div_by(cx.thread, LANES_ACROSS);
        let first_row = ptx.named("first_row", ptx.add(corner.row, row_in_band));
        let place = |band| Place {
            row: ptx.offset(first_row, band as u32 * BAND),
            column,
        };
        Self {
            tile_row,
            corner,
            row_in_band,
            places: std::array::from_fn(place),
        }
    }

    fn backwards(cx: &Context) -> Self {
        let ptx = cx.ptx;
        ptx.comment("Go backwards, so that the pass after this one starts on what is still in L2.");
        let last = ptx.sub(ptx.special(Special::CtaCount), 1);
        Self::new(cx, ptx.sub(last, ptx.special(Special::Cta)))
    }

    /// The address and the column of the first unit's scale.
    fn first_scale(&self, cx: &Context) -> (Reg<u64>, Reg<u32>) {
        let (ptx, params) = (cx.ptx, &cx.params);
        let column = ptx.div_by(self.places[0].column, block_depth(cx));
        let steps = [
            (self.tile_row, params.tile_stride),
            (self.row_in_band, params.row_stride),
            (ptx.div_by(column, 4), params.quad_stride),
            (ptx.rem_by(column, 4), params.column_stride),
        ];
        let step = |address, (index, stride)| cx.step(address, index, stride);
        (steps.into_iter().fold(params.scales, step), column)
    }
}
