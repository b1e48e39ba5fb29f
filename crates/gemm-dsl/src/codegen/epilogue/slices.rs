//! Adds up the accumulators of a CTA's warps that each took a slice of K, in the order of the slices.

use super::{Accumulators, Context};
use crate::ptx::{Branch, Cmp, Number, Ptx, Reg, Shared};
use crate::target::VECTOR_BYTES;

/// They pass through shared memory from `offset` on, which no warp may still read. This gives whether
/// the thread has the sums, unless there is only one slice.
pub fn add<S: Number>(
    ptx: &Ptx,
    context: Context,
    offset: u32,
    accumulators: &Accumulators<S>,
) -> Option<Reg<bool>> {
    let Context { warps, thread, .. } = context;
    let is_first = ptx.test(thread.slice(ptx, &warps)?, Cmp::Eq, 0);
    let threads = warps.consumer_threads() / warps.slices;
    let own = ptx.mad(thread.index, VECTOR_BYTES, thread.shared);
    let pieces = accumulators.pieces();
    let vectors = || (0..).zip(pieces.iter().flat_map(|piece| piece.registers.chunks(4)));
    // Each vector has a run for the threads of every slice but the first.
    let run_bytes = (warps.slices - 1) * threads * VECTOR_BYTES;
    ptx.if_then("first_slice", Branch::Uniform, ptx.not(is_first), || {
        let own = ptx.sub(own, threads * VECTOR_BYTES);
        for (index, vector) in vectors() {
            ptx.store(Shared(own, offset + index * run_bytes), vector);
        }
    });
    context.sync(ptx);
    ptx.if_then("later_slice", Branch::Uniform, is_first, || {
        for (index, vector) in vectors() {
            for later in 0..warps.slices - 1 {
                let at = offset + index * run_bytes + later * threads * VECTOR_BYTES;
                let theirs: [Reg<S>; 4] = ptx.load(Shared(own, at));
                (vector.iter().zip(theirs)).for_each(|(&sum, part)| ptx.increase(sum, part));
            }
        }
    });
    Some(is_first)
}
