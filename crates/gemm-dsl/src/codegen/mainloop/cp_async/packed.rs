//! Copies packed weights to a stage with `cp.async`. Each panel is one run of bytes.

use crate::codegen::mainloop::packed::PackedSource;
use crate::codegen::scheduler::TileCoord;
use crate::codegen::util::thread::Thread;
use crate::plan::MainloopPlan;
use crate::ptx::{Cmp, Global, Ptx, Reg, Shared};
use crate::spec::Side;
use crate::target::VECTOR_BYTES;

pub struct PackedCopier<'a> {
    plan: &'a MainloopPlan,
    thread: Thread,
    source: PackedSource,
}

impl<'a> PackedCopier<'a> {
    pub fn new(ptx: &Ptx, plan: &'a MainloopPlan, thread: Thread, place: TileCoord) -> Self {
        let batch = place.owner.batch_of(Side::B);
        Self {
            plan,
            thread,
            source: PackedSource::new(ptx, plan, place.origin.column, batch),
        }
    }

    /// Copies a K block to the stage that starts so many bytes after the first.
    pub fn copy(&self, ptx: &Ptx, block: Reg<u32>, stage: Reg<u32>) {
        let (b, own) = (
            self.plan.operand(Side::B),
            ptx.mul(self.thread.index, VECTOR_BYTES),
        );
        let to = ptx.add(ptx.add(self.thread.shared, own), stage);
        let pass_bytes = self.plan.warps.threads * VECTOR_BYTES;
        for panel in 0..b.panels {
            let Global(first, offset) = self.source.panel(ptx, block, panel);
            let (from, start) = (
                ptx.mad_wide(own, 1, first),
                b.offset + panel * b.panel_bytes(),
            );
            for done in (0..b.panel_bytes()).step_by(pass_bytes as usize) {
                let copy = || {
                    ptx.cp_async_vector(Shared(to, start + done), Global(from, offset + done), None)
                };
                match b.panel_bytes() - done {
                    left if left >= pass_bytes => copy(),
                    left => ptx.when(ptx.test(own, Cmp::Lt, left), copy),
                }
            }
        }
    }
}
