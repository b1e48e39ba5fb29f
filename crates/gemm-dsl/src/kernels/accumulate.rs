//! A warpgroup's sums, and the wgmmas that add a stage to them.

use super::thread::Thread;
use crate::hardware::{MMA_DEPTH_BYTES, MMA_ROWS};
use crate::plan::{Chunk, OperandTile, WidePlan};
use crate::ptx::{Mma, Ptx, Reg};

/// Descriptors count addresses in units of this many bytes, in their low 14 bits.
const DESCRIPTOR_UNIT: u32 = 16;
const DESCRIPTOR_ADDRESS_MASK: u32 = (1 << 14) - 1;

/// For each 8 columns of a slab, a thread holds two adjacent sums of row `lane / 4` of its warp's
/// 16 rows, and then the same two of the row 8 below.
pub struct Accumulators<'a> {
    plan: &'a WidePlan,
    sums: Vec<Reg<f32>>,
    /// The low words of the descriptors of this warpgroup's `a` and `b` in the first stage.
    descriptors: [Reg<u32>; 2],
}

impl<'a> Accumulators<'a> {
    /// `group` counts the consumer warpgroups.
    pub fn new(ptx: &Ptx, plan: &'a WidePlan, thread: Thread, group: Reg<u32>) -> Self {
        let sums = ptx.array("sum", (plan.slabs * plan.tile.n / 2) as usize);
        // A tile's first wgmma overwrites these, so they last only if K is 0.
        for &sum in &sums {
            ptx.set(sum, 0.0);
        }
        let low_word = |name, tile: &OperandTile, base| {
            let units = ptx.div_by(ptx.offset(base, tile.offset), DESCRIPTOR_UNIT);
            let address = ptx.and(units, DESCRIPTOR_ADDRESS_MASK);
            ptx.named(name, ptx.or(address, tile.descriptor_words()[0]))
        };
        let own_rows = ptx.mad(
            group,
            plan.a.row_offset(plan.slabs * MMA_ROWS),
            thread.shared,
        );
        let descriptors = [
            low_word("descriptor_a", &plan.a, own_rows),
            low_word("descriptor_b", &plan.b, thread.shared),
        ];
        Self {
            plan,
            sums,
            descriptors,
        }
    }

    /// Starts one group of wgmmas over a stage. They add to the sums if `keep`, and else replace them.
    pub fn multiply(&self, ptx: &Ptx, stage: Reg<u32>, keep: Reg<bool>) {
        let WidePlan {
            a, b, tile, shared, ..
        } = self.plan;
        let descriptor = |tile: &OperandTile, first| {
            let low = ptx.mad(stage, shared.stage_bytes / DESCRIPTOR_UNIT, first);
            (low, ptx.copy(tile.descriptor_words()[1]))
        };
        let (at_a, at_b) = (
            descriptor(a, self.descriptors[0]),
            descriptor(b, self.descriptors[1]),
        );
        let advanced =
            |(low, high), bytes| ptx.join(ptx.offset(low, bytes / DESCRIPTOR_UNIT), high);
        let always = ptx.copy(true);
        ptx.mma_fence();
        for step in 0..tile.k * a.dtype.bytes() / MMA_DEPTH_BYTES {
            let keep = if step == 0 { keep } else { always };
            for slab in 0..self.plan.slabs {
                let from_a = advanced(at_a, a.row_offset(slab * MMA_ROWS) + a.step_offset(step));
                for column in (0..tile.n).step_by(self.plan.mma_width as usize) {
                    let mma = Mma {
                        n: self.plan.mma_width.min(tile.n - column),
                        input: a.dtype,
                        a_is_mn_major: a.is_mn_major,
                        b_is_mn_major: b.is_mn_major,
                    };
                    let from_b = advanced(at_b, b.row_offset(column) + b.step_offset(step));
                    ptx.mma(mma, self.columns(slab, column, mma.n), from_a, from_b, keep);
                }
            }
        }
        ptx.mma_commit();
    }

    pub fn of_chunk(&self, chunk: &Chunk) -> &[Reg<f32>] {
        self.columns(chunk.slab, chunk.column, chunk.columns)
    }

    fn columns(&self, slab: u32, first: u32, count: u32) -> &[Reg<f32>] {
        let start = (slab * self.plan.tile.n + first) / 2;
        &self.sums[start as usize..][..count as usize / 2]
    }
}
