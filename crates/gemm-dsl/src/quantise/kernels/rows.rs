//! The kernel of `row` scales for a row-major input. A run of threads shares a row, and holds a *stretch* of it in
//! registers. Only a row that is longer than a whole CTA's stretch is read twice.

use super::Context;
use super::units::Place;
use crate::ptx::{Branch, Cmp, Global, Reg, Special};
use crate::quantise::plan::{THREADS, UNIT, UNITS};

pub fn quantise(cx: &Context) {
    let (ptx, params) = (cx.ptx, &cx.params);
    let sharers = params.sharers;
    let rows_in_cta = ptx.div(ptx.copy(THREADS), sharers);
    let in_cta = ptx.div(cx.thread, sharers);
    let row = ptx.named(
        "row",
        ptx.mad(ptx.special(Special::Cta), rows_in_cta, in_cta),
    );
    let first_column = ptx.mul(ptx.and(cx.thread, ptx.sub(sharers, 1)), UNIT);
    let places = |start: Reg<u32>| -> [Place; UNITS as usize] {
        let first = ptx.add(start, first_column);
        std::array::from_fn(|unit| Place {
            row,
            column: ptx.mad(sharers, unit as u32 * UNIT, first),
        })
    };
    let stretch = ptx.mul(sharers, UNITS * UNIT);
    let units = cx.new_units();
    let (start, amax) = (ptx.variable("start", 0), ptx.variable("amax", 0.0));
    ptx.wait_and_launch_dependents();

    ptx.repeat("amax", Branch::Uniform, || {
        cx.load(&units, &places(start));
        ptx.set(amax, cx.amax([amax, cx.amax_of_units(&units)]));
        ptx.increase(start, stretch);
        ptx.test(start, Cmp::Lt, params.k)
    });

    ptx.comment("Choose and store the row's scale.");
    let chosen = cx.choose(cx.amax_of_threads(amax, sharers), None);
    let is_leader = ptx.test(first_column, Cmp::Eq, 0);
    let address = cx.step(params.scales, row, params.row_stride);
    ptx.when(
        ptx.and(is_leader, ptx.test(row, Cmp::Lt, params.rows)),
        || {
            ptx.store(Global(address, 0), &[chosen.bits]);
        },
    );

    ptx.comment("Go back along the row, from the stretch that is still in registers.");
    ptx.repeat("quantise", Branch::Uniform, || {
        ptx.set(start, ptx.sub(start, stretch));
        for (unit, place) in units.iter().zip(places(start)) {
            cx.store(unit, place, chosen);
        }
        let has_more = ptx.test(start, Cmp::Ne, 0);
        ptx.if_then("reloaded", Branch::Uniform, has_more, || {
            cx.load(&units, &places(ptx.sub(start, stretch)));
        });
        has_more
    });
}
