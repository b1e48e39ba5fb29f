//! The start of a kernel that runs only on some data: it ends all of its threads, or none.

use crate::plan::{GuardParam, Range};
use crate::ptx::{Branch, Cmp, Global, Ptx};

pub fn emit(ptx: &Ptx) {
    let ranges = ptx.param::<u64>(GuardParam::Ranges.name());
    let [low, high] = ptx.split(ranges);
    let is_guarded = ptx.test(ptx.or(low, high), Cmp::Ne, 0);
    ptx.if_then("runs", Branch::Uniform, is_guarded, || {
        ptx.comment("End here unless the ranges of the operands call for this kernel.");
        ptx.wait_for_prerequisites();
        let words = ptx.load::<_, u32, 4>(Global(ranges, 0));
        let [has_room_above, has_room_below] = [0, 1].map(|end| {
            let [a, b] = [end, end + 2].map(|word| ptx.max(words[word], Range::USUAL[end]));
            ptx.test(ptx.add(a, b), Cmp::Lt, Range::LIMITS[end] + 1)
        });
        let is_carried = ptx.select(ptx.and(has_room_above, has_room_below), 1, 0);
        // ptxas must know that all lanes go on, or it keeps nothing after this in uniform registers.
        let is_carried = ptx.broadcast(is_carried);
        let wanted = ptx.param::<u32>(GuardParam::ForPieces.name());
        let ends = ptx.test(is_carried, Cmp::Ne, wanted);
        ptx.if_then("is_wanted", Branch::Uniform, ends, || ptx.exit());
    });
}
