//! The repack kernel: copies lines of elements from any address and pitch to aligned ones.

use super::{SOURCE, Segment, TARGET, load_element, param};
use crate::codegen::util::words::pack;
use crate::plan::{CopyParam, CopyPlan};
use crate::ptx::{Cmp, Global, Ptx};
use crate::target::WARP_THREADS;

pub(super) fn emit(ptx: &Ptx, element_bytes: u32, is_batched: bool) {
    ptx.comment("Each warp takes one segment of a line, and each lane words of it.");
    let per_word = (4 / element_bytes).max(1);
    let segment = Segment::new(ptx, CopyPlan::Repack(element_bytes), per_word, is_batched);
    let line_exists = segment.has_line(ptx, 0);
    let side = |matrix, length| {
        let address = segment.addresses(ptx, matrix, element_bytes)(ptx);
        let length = ptx.select(line_exists, param(ptx, length), 0);
        move |offset| {
            let exists = ptx.test(ptx.offset(segment.first, offset), Cmp::Lt, length);
            (exists, Global(address, offset * element_bytes))
        }
    };
    let source = side(SOURCE, CopyParam::SourceLength);
    let target = side(TARGET, CopyParam::TargetLength);
    ptx.wait_and_launch_dependents();

    ptx.comment("Load everything before storing anything, to keep the loads in flight together.");
    let load = |offset| {
        let (exists, address) = source(offset);
        load_element(ptx, exists, address, element_bytes)
    };
    let offsets = (0..CopyPlan::WORDS).map(|step| step * WARP_THREADS * per_word);
    let words =
        offsets.map(|offset| (offset, (offset..offset + per_word).flat_map(load).collect()));
    for (offset, parts) in words.collect::<Vec<(_, Vec<_>)>>() {
        let (exists, address) = target(offset);
        let words: Vec<_> = parts
            .chunks(per_word as usize)
            .map(|word| pack(ptx, word, element_bytes))
            .collect();
        ptx.when(exists, || ptx.store(address, &words));
    }
}
