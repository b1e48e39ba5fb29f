//! Shuffles, barriers and fences.

use super::{Branch, Ptx, Shared, constant, operand, plain};
use crate::ptx::ir::{Operand, Reg, Scalar, Value};
use crate::ptx::op::{IntegerFold, Op};

const ALL_LANES: Operand = Operand::Integer(u32::MAX as u64);

impl Ptx {
    plain! {
        mbarrier_init_fence => MbarrierInitFence,
        async_proxy_fence => AsyncProxyFence,
    }

    /// Lane 0's `value`. This also tells ptxas that the result is the same in every lane.
    pub fn broadcast(&self, value: Reg<u32>) -> Reg<u32> {
        self.shuffle(value, 0)
    }

    /// The `value` of another lane, whose number counts modulo 32.
    pub fn shuffle(&self, value: Reg<u32>, lane: impl Into<Value<u32>>) -> Reg<u32> {
        let operands = vec![operand(value), operand(lane), constant(31), ALL_LANES];
        self.compute(Op::Shuffle, operands)
    }

    /// The fold of every lane's `value`, in every lane.
    pub fn fold_lanes(&self, fold: IntegerFold, value: Reg<u32>) -> Reg<u32> {
        self.compute(Op::FoldLanes(fold), vec![operand(value), ALL_LANES])
    }

    /// Folds `value` into a word of shared memory, atomically.
    pub fn fold_into(&self, fold: IntegerFold, to: Shared, value: Reg<u32>) {
        self.emit(Op::SharedAtomic(fold), vec![to.into(), operand(value)]);
    }

    /// The same for a lane of this one's aligned run of `width`, which is a power of two.
    pub fn shuffle_within(&self, value: Reg<u32>, lane: u32, width: u32) -> Reg<u32> {
        let clamp = constant((32 - width) << 8 | 31);
        self.compute(
            Op::Shuffle,
            vec![operand(value), constant(lane), clamp, ALL_LANES],
        )
    }

    /// True in one lane of the warp, the same one each time.
    pub fn elect(&self) -> Reg<bool> {
        self.compute(Op::Elect, vec![ALL_LANES])
    }

    pub fn sync_warp(&self) {
        self.emit(Op::SyncWarp, vec![ALL_LANES]);
    }

    /// Pauses for up to twice as long.
    pub fn sleep(&self, nanoseconds: Reg<u32>) {
        self.emit(Op::Sleep, vec![operand(nanoseconds)]);
    }

    /// Waits until `threads` of the CTA have come to the barrier of this number.
    pub fn sync_threads(&self, barrier: u32, threads: u32) {
        self.emit(Op::SyncThreads, vec![constant(barrier), constant(threads)]);
    }

    /// Comes to such a barrier, and either waits there or goes on.
    pub fn meet(&self, barrier: Reg<u32>, threads: u32, waits: bool) {
        self.emit(
            Op::Turn { waits },
            vec![operand(barrier), constant(threads)],
        );
    }

    /// Waits for the cluster's threads that have not exited. It orders no memory except what a fence before
    /// it names: to order all, it would take a slow flush to the whole GPU.
    pub fn sync_cluster(&self) {
        self.emit(Op::ClusterArrive { releases: false }, vec![]);
        self.emit(Op::ClusterWait, vec![]);
    }

    /// The `value` of the lane whose number differs from this one's by `bits`.
    pub fn shuffle_xor<T: Scalar>(&self, value: Reg<T>, bits: Reg<u32>) -> Reg<T> {
        if T::TYPE.bytes() == 8 {
            let [low, high] = self
                .split(self.reinterpret(value))
                .map(|word| self.shuffle_xor(word, bits));
            return self.reinterpret(self.join(low, high));
        }
        self.compute(
            Op::ShuffleXor(T::TYPE),
            vec![operand(value), operand(bits), constant(31), ALL_LANES],
        )
    }

    /// The same shared address in the CTA of the given rank.
    pub fn map_to_peer(&self, address: Reg<u32>, rank: Reg<u32>) -> Reg<u32> {
        self.compute(Op::MapToPeer, vec![operand(address), operand(rank)])
    }

    pub fn mbarrier_init(&self, barrier: Shared, arrivals: impl Into<Value<u32>>) {
        self.emit(Op::MbarrierInit, vec![barrier.into(), operand(arrivals)]);
    }

    /// `remote` is for an address from [`Ptx::map_to_peer`].
    pub fn mbarrier_arrive(&self, barrier: Shared, remote: bool) {
        let operands = vec![Operand::Sink, barrier.into()];
        self.emit(Op::MbarrierArrive { remote }, operands);
    }

    /// Arrives, and keeps the phase open until copies have delivered `bytes`.
    pub fn mbarrier_expect_bytes(&self, barrier: Shared, bytes: Reg<u32>) {
        let operands = vec![Operand::Sink, barrier.into(), operand(bytes)];
        self.emit(Op::MbarrierExpectBytes, operands);
    }

    /// Spins until the barrier's phase of the given parity is complete.
    pub fn mbarrier_wait(&self, label: &'static str, barrier: Shared, parity: Reg<u32>) {
        self.repeat_while(label, Branch::Divergent, false, || {
            self.compute(Op::MbarrierTryWait, vec![barrier.into(), operand(parity)])
        });
    }

    pub fn set_register_budget(&self, from: u32, to: u32) {
        let increase = to > from;
        self.emit(Op::Setmaxnreg { increase }, vec![constant(to)]);
    }
}
