//! The repack kernel: copies lines of 16-bit elements from any address and pitch to aligned ones.

use super::{divide, line_address, param};
use crate::hardware::WARP_THREADS;
use crate::plan::{HELPER_THREADS, Param, RepackPlan};
use crate::ptx::{Cmp, Global, Ptx, Reg, Special};

const ELEMENT_BYTES: u32 = 2;
/// The elements that a warp copies with one store.
const STEP: u32 = 2 * WARP_THREADS;

pub fn emit(ptx: &Ptx) {
    ptx.launch_dependents();
    ptx.comment("Each warp takes one segment of a line, and each lane pairs of its elements.");
    let thread = ptx.special(Special::Thread);
    let in_cta = ptx.div_by(thread, WARP_THREADS);
    let warp = ptx.mad(
        ptx.special(Special::Cta),
        HELPER_THREADS / WARP_THREADS,
        in_cta,
    );
    let segments = param(ptx, Param::Segments);
    let (line, segment) = divide(ptx, warp, segments);
    let in_segment = ptx.mul(ptx.rem_by(thread, WARP_THREADS), 2);
    let first = ptx.mad(segment, RepackPlan::SEGMENT, in_segment);
    let line_exists = ptx.test(line, Cmp::Lt, param(ptx, Param::Lines));
    let side = |matrix, length| {
        let address = ptx.mad_wide(first, ELEMENT_BYTES, line_address(ptx, matrix, line));
        let length = ptx.select(line_exists, param(ptx, length), 0);
        move |offset| {
            (
                ptx.test(ptx.offset(first, offset), Cmp::Lt, length),
                Global(address, offset * ELEMENT_BYTES),
            )
        }
    };
    let source = side([Param::Source, Param::SourcePitch], Param::SourceLength);
    let target = side([Param::Target, Param::TargetPitch], Param::TargetLength);
    ptx.wait_for_prerequisites();

    ptx.comment("Load everything before storing anything, to keep the loads in flight together.");
    let load = |offset| -> Reg<u32> {
        let (exists, address) = source(offset);
        let [element] = ptx.load_if(exists, address, 0_u16);
        ptx.resize(element)
    };
    let pair = |step| (step * STEP, [load(step * STEP), load(step * STEP + 1)]);
    for (offset, [low, high]) in (0..RepackPlan::PAIRS).map(pair).collect::<Vec<_>>() {
        let (exists, address) = target(offset);
        ptx.when(exists, || {
            ptx.store(address, &[ptx.mad(high, 1 << 16, low)])
        });
    }
}
