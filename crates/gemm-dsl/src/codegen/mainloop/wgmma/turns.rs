//! Makes two warpgroups take turns at the tensor cores: a step each, or in ping-pong a tile each.
//!
//! Left alone they fall into step: their wgmmas interleave and end together, and then both decode and
//! promote while the tensor cores wait. In ping-pong, turns also keep a consumer from waiting for a stage
//! whose last use is still to come, which the parity of its barrier could not tell from the next.

use crate::codegen::util::thread::Thread;
use crate::ptx::{Branch, Cmp, Ptx, Reg};
use crate::target::{GROUP_WARPS, WARPGROUP_THREADS};

/// Each warpgroup waits at a barrier of its own, from this one on. Those before are the whole CTA's and
/// all consumers'.
const FIRST_BARRIER: u32 = 2;

#[derive(Clone, Copy)]
pub struct Turns {
    own: Reg<u32>,
}

impl Turns {
    /// The first warpgroup has the first turn.
    pub fn new(ptx: &Ptx, thread: Thread) -> Self {
        let own = ptx.add(ptx.div_by(thread.warp, GROUP_WARPS), FIRST_BARRIER);
        let (this, is_second) = (Self { own }, ptx.test(own, Cmp::Ne, FIRST_BARRIER));
        ptx.if_then("first_turn", Branch::Uniform, is_second, || this.pass(ptx));
        this
    }

    /// Whether this is the warpgroup with that index.
    pub fn is_of(self, ptx: &Ptx, index: Reg<u32>) -> Reg<bool> {
        ptx.test(self.own, Cmp::Eq, ptx.add(index, FIRST_BARRIER))
    }

    /// Waits until the other has started its wgmmas.
    pub fn take(self, ptx: &Ptx) {
        ptx.meet(self.own, 2 * WARPGROUP_THREADS, true);
    }

    /// Lets the other start its own.
    pub fn pass(self, ptx: &Ptx) {
        ptx.meet(ptx.xor(self.own, 1), 2 * WARPGROUP_THREADS, false);
    }
}
