//! The tensor memory accelerator.

use super::{Global, Ptx, Shared, constant, operand, plain};
use crate::ptx::ir::{Operand, Reg, Type};
use crate::ptx::op::Op;

/// The address of a tensor map.
#[derive(Clone, Copy, Debug)]
pub struct TensorMap(Reg<u64>);

/// Where a box starts in a tensor.
#[derive(Clone, Copy, Debug)]
pub struct TensorBox {
    pub map: TensorMap,
    /// Along the contiguous dimension, and then the other.
    pub corner: [Reg<u32>; 2],
    /// The third coordinate, if the map has one.
    pub batch: Option<Reg<u32>>,
}

impl TensorBox {
    fn rank(self) -> usize {
        2 + usize::from(self.batch.is_some())
    }
}

impl From<TensorBox> for Operand {
    fn from(TensorBox { map, corner, batch }: TensorBox) -> Self {
        let coordinates = corner.into_iter().chain(batch);
        Self::Tensor(map.0.0, coordinates.map(|it| it.0).collect())
    }
}

impl Ptx {
    plain! { bulk_commit => BulkCommit, }

    pub fn tensor_map(&self, name: &'static str) -> TensorMap {
        let param = Operand::ParamAddress(self.param_index(name));
        let address: Reg<u64> = self.compute(Op::Mov(Type::U64), vec![param]);
        TensorMap(self.compute(Op::ParamToGeneric, vec![operand(address)]))
    }

    pub fn select_map(&self, condition: Reg<bool>, yes: TensorMap, no: TensorMap) -> TensorMap {
        TensorMap(self.select(condition, yes.0, no.0))
    }

    /// A cache policy for data that will not be read again.
    pub fn evict_first(&self) -> Reg<u64> {
        self.compute(Op::EvictFirst, vec![Operand::Float(1.0)])
    }

    pub fn prefetch_tensor_map(&self, map: TensorMap) {
        self.emit(Op::PrefetchTensorMap, vec![Global(map.0, 0).into()]);
    }

    /// Copies a box to this CTA, or to the same place in each CTA whose bit is set in `multicast`.
    pub fn tma_load(
        &self,
        to: Shared,
        from: TensorBox,
        barrier: Shared,
        multicast: Option<Reg<u16>>,
        policy: Option<Reg<u64>>,
    ) {
        let op = Op::TmaLoad {
            rank: from.rank(),
            multicast: multicast.is_some(),
            hint: policy.is_some(),
        };
        let mut operands = vec![to.into(), from.into(), barrier.into()];
        operands.extend(multicast.map(operand));
        operands.extend(policy.map(operand));
        self.emit(op, operands);
    }

    /// The same for a run of bytes of packed weights.
    pub fn bulk_load(
        &self,
        to: Shared,
        (from, bytes): (Global, Reg<u32>),
        barrier: Shared,
        multicast: Option<Reg<u16>>,
        policy: Option<Reg<u64>>,
    ) {
        let op = Op::BulkLoad {
            multicast: multicast.is_some(),
            hint: policy.is_some(),
        };
        let mut operands = vec![to.into(), from.into(), operand(bytes), barrier.into()];
        operands.extend(multicast.map(operand));
        operands.extend(policy.map(operand));
        self.emit(op, operands);
    }

    /// Starts to bring a box into L2.
    pub fn tma_prefetch(&self, from: TensorBox) {
        self.emit(Op::TmaPrefetch { rank: from.rank() }, vec![from.into()]);
    }

    pub fn tma_store(&self, to: TensorBox, from: Shared) {
        self.emit(
            Op::TmaStore { rank: to.rank() },
            vec![to.into(), from.into()],
        );
    }

    /// Waits until at most `pending` of this thread's committed stores still read shared memory.
    pub fn bulk_wait_read(&self, pending: u32) {
        self.emit(Op::BulkWaitRead, vec![constant(pending)]);
    }
}
