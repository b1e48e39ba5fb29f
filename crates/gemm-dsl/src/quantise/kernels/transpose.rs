//! Turns a tile of a column-major input into the units of its rows, through shared memory.

use super::Context;
use super::units::{Place, Unit};
use crate::ptx::{Reg, Shared};
use crate::quantise::params::Params;
use crate::quantise::plan::{AMAX_BYTES, BAND, LANES_ACROSS, SKEW, THREADS, TILE, UNIT, UNITS};

/// Gives each thread the `units` that it would have loaded from a row-major input. The tile starts
/// at `corner`.
pub fn load(cx: &Context, units: &[Unit], corner: Place) {
    let (ptx, bytes) = (cx.ptx, cx.plan.input.bytes());
    let (line, lane) = (
        ptx.div_by(cx.thread, LANES_ACROSS),
        ptx.rem_by(cx.thread, LANES_ACROSS),
    );
    ptx.comment("Load the tile as it lies, with its columns for rows.");
    let params = Params {
        rows: cx.params.k,
        k: cx.params.rows,
        ..cx.params
    };
    let (first, column) = (
        ptx.add(corner.column, line),
        ptx.mad(lane, UNIT, corner.row),
    );
    let places: [_; UNITS as usize] = std::array::from_fn(|band| Place {
        row: ptx.offset(first, band as u32 * BAND),
        column,
    });
    Context { params, ..*cx }.load(units, &places);

    let (base, pitch) = (ptx.shared_base(), TILE * bytes);
    let address = |column: Reg<u32>, row: Reg<u32>| {
        let skewed = ptx.mad(ptx.div_by(column, UNIT), SKEW, base);
        Shared(
            ptx.mad(column, pitch, ptx.mad(row, bytes, skewed)),
            AMAX_BYTES,
        )
    };
    let Shared(to, start) = address(line, ptx.mul(lane, UNIT));
    for (Unit(words), column) in units.iter().zip((0..).step_by(BAND as usize)) {
        ptx.store(
            Shared(to, start + column * pitch + column / UNIT * SKEW),
            words,
        );
    }
    ptx.sync_threads(0, THREADS);

    ptx.comment("Gather each unit from as many columns.");
    let Shared(from, start) = address(ptx.mul(lane, UNIT), line);
    for (unit, row) in units.iter().zip((0..).step_by(BAND as usize)) {
        cx.fill(unit, |column| {
            ptx.load_bytes(Shared(from, start + column * pitch + row * bytes), bytes)
        });
    }
}
