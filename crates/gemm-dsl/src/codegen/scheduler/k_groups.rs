//! An expert's run of K, under `batch: grouped_k`.
//!
//! It goes from the end before to its own. Both count as no less than 0 and no more than K, so whatever
//! the ends are, it lies within the operands.

use super::groups::end_of;
use crate::plan::Param;
use crate::ptx::{Ptx, Reg};

#[derive(Clone, Copy)]
pub struct KGroup {
    pub start: Reg<u32>,
    pub depth: Reg<u32>,
}

impl KGroup {
    pub fn of(ptx: &Ptx, expert: Reg<u32>) -> Self {
        // The expert before the first does not exist, and so ends at 0.
        let [start, end] = [ptx.sub(expert, 1), expert].map(|it| end_of(ptx, it, Param::K));
        let depth = ptx.sub(ptx.max(start, end), start);
        Self { start, depth }
    }

    /// Its K blocks, of which the last may be partial.
    pub fn blocks(self, ptx: &Ptx, block_depth: u32) -> Reg<u32> {
        ptx.div_by(ptx.add(self.depth, block_depth - 1), block_depth)
    }
}
