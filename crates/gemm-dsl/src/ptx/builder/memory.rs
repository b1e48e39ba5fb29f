//! Parameters, loads, stores and `cp.async`.

use super::{Ptx, constant, operand, plain, vector};
use crate::ptx::ir::{Operand, Reg, Scalar, Special, Type};
use crate::ptx::op::{Op, Space};
use crate::target::VECTOR_BYTES;

/// An address in shared memory: a register and a constant offset.
#[derive(Clone, Copy, Debug)]
pub struct Shared(pub Reg<u32>, pub u32);

/// An address in global memory: a register and a constant offset.
#[derive(Clone, Copy, Debug)]
pub struct Global(pub Reg<u64>, pub u32);

/// An address from [`Ptx::map_to_peer`], and a constant offset.
#[derive(Clone, Copy, Debug)]
pub struct Peer(pub Reg<u32>, pub u32);

/// An address that loads and stores take.
pub trait Address: Copy + Into<Operand> {
    const SPACE: Space;

    /// So many bytes further on.
    fn plus(self, bytes: u32) -> Self;
}

macro_rules! addresses {
    ($($address:ident => $space:ident,)*) => {$(
        impl Address for $address {
            const SPACE: Space = Space::$space;

            fn plus(self, bytes: u32) -> Self {
                Self(self.0, self.1 + bytes)
            }
        }

        impl From<$address> for Operand {
            fn from($address(base, offset): $address) -> Self {
                Self::Address(base.0, offset)
            }
        }
    )*};
}

addresses! { Shared => Shared, Global => Global, Peer => Cluster, }

fn one_or_vector<T: Scalar>(registers: &[Reg<T>]) -> Operand {
    match registers {
        [register] => operand(*register),
        _ => vector(registers),
    }
}

/// Adjacent values as the vectors that one instruction can move, and the address of each.
fn vectors<A: Address, T: Scalar>(
    first: A,
    values: &[Reg<T>],
) -> impl Iterator<Item = (A, &[Reg<T>])> {
    let addresses = (0..).map(move |index| first.plus(index * VECTOR_BYTES));
    addresses.zip(values.chunks((VECTOR_BYTES / T::TYPE.bytes()) as usize))
}

impl Ptx {
    pub fn special(&self, which: Special) -> Reg<u32> {
        self.compute(Op::Mov(Type::U32), vec![Operand::Special(which)])
    }

    pub fn param<T: Scalar>(&self, name: &str) -> Reg<T> {
        let param = Operand::Param(self.param_index(name));
        self.compute(Op::LoadParam(T::TYPE), vec![param])
    }

    /// The start of dynamic shared memory, which is aligned to 1,024 bytes.
    pub fn shared_base(&self) -> Reg<u32> {
        self.compute(Op::Mov(Type::U32), vec![Operand::SharedBase])
    }

    /// Loads 1, 2 or 4 adjacent values.
    pub fn load<A: Address, T: Scalar, const COUNT: usize>(&self, from: A) -> [Reg<T>; COUNT] {
        let values = std::array::from_fn(|_| self.temporary());
        self.load_into(&values, from);
        values
    }

    /// The same for a count of words that is not known to Rust.
    pub fn load_words<A: Address>(&self, from: A, count: usize) -> Vec<Reg<u32>> {
        let words = Vec::from_iter((0..count).map(|_| self.temporary()));
        self.load_into(&words, from);
        words
    }

    /// The same where `wanted`, and gives 0 elsewhere.
    pub fn load_words_if(&self, wanted: Reg<bool>, from: Global, count: usize) -> Vec<Reg<u32>> {
        let words = Vec::from_iter((0..count).map(|_| self.copy(0)));
        self.when(wanted, || self.load_into(&words, from));
        words
    }

    fn load_into<A: Address, T: Scalar>(&self, values: &[Reg<T>], from: A) {
        for (from, values) in vectors(from, values) {
            let op = Op::Load(A::SPACE, T::TYPE, values.len());
            self.emit(op, vec![one_or_vector(values), from.into()]);
        }
    }

    /// Loads 1, 2 or 4 bytes, zero-extended.
    pub fn load_bytes<A: Address>(&self, from: A, bytes: u32) -> Reg<u32> {
        let value = self.temporary();
        let op = Op::LoadNarrow {
            space: A::SPACE,
            bytes,
            reads_ahead: false,
        };
        self.emit(op, vec![operand(value), from.into()]);
        value
    }

    /// The same where `wanted`, and gives 0 elsewhere.
    pub fn load_bytes_if<A: Address>(&self, wanted: Reg<bool>, from: A, bytes: u32) -> Reg<u32> {
        self.load_narrow(wanted, from, bytes, false)
    }

    /// The same, and has L2 fetch the rest of the cache line, which a later load will want.
    pub fn load_ahead_if(&self, wanted: Reg<bool>, from: Global, bytes: u32) -> Reg<u32> {
        self.load_narrow(wanted, from, bytes, true)
    }

    fn load_narrow<A: Address>(
        &self,
        wanted: Reg<bool>,
        from: A,
        bytes: u32,
        reads_ahead: bool,
    ) -> Reg<u32> {
        let (value, space) = (self.copy(0), A::SPACE);
        let op = Op::LoadNarrow {
            space,
            bytes,
            reads_ahead,
        };
        self.when(wanted, || self.emit(op, vec![operand(value), from.into()]));
        value
    }

    /// Stores the low 1, 2 or 4 bytes of a register.
    pub fn store_bytes<A: Address>(&self, to: A, value: Reg<u32>, bytes: u32) {
        let op = Op::StoreNarrow(A::SPACE, bytes);
        self.emit(op, vec![to.into(), operand(value)]);
    }

    /// Starts to bring an address into L2.
    pub fn prefetch(&self, from: Global) {
        self.emit(Op::Prefetch, vec![from.into()]);
    }

    /// Loads 1, 2 or 4 adjacent values where `wanted`, and gives `otherwise` elsewhere.
    pub fn load_if<A: Address, T: Scalar, const COUNT: usize>(
        &self,
        wanted: Reg<bool>,
        from: A,
        otherwise: T,
    ) -> [Reg<T>; COUNT] {
        let values = [otherwise; COUNT].map(|value| self.copy(value));
        self.when(wanted, || self.load_into(&values, from));
        values
    }

    /// Stores a power of two of adjacent values.
    pub fn store<A: Address, T: Scalar>(&self, to: A, values: &[Reg<T>]) {
        for (to, values) in vectors(to, values) {
            let op = Op::Store(A::SPACE, T::TYPE, values.len());
            self.emit(op, vec![to.into(), one_or_vector(values)]);
        }
    }

    pub fn atomic_add<S: Scalar>(&self, to: Global, value: Reg<S>) {
        self.emit(Op::AtomicAdd(S::TYPE), vec![to.into(), operand(value)]);
    }

    pub fn atomic_max(&self, to: Global, value: Reg<u32>) {
        self.emit(Op::AtomicMax, vec![to.into(), operand(value)]);
    }
}

/// Asynchronous copies from global to shared memory.
impl Ptx {
    /// Starts to copy an aligned vector, or only its first `bytes` and then zeros.
    pub fn cp_async_vector(&self, to: Shared, from: Global, bytes: Option<Reg<u32>>) {
        let is_partial = bytes.is_some();
        let mut operands = vec![to.into(), from.into(), constant(VECTOR_BYTES)];
        operands.extend(bytes.map(operand));
        self.emit(Op::CpAsyncVector { is_partial }, operands);
    }

    /// Starts to copy an aligned vector, or to write zeros where `is_absent`.
    pub fn cp_async_vector_unless(&self, is_absent: Reg<bool>, to: Shared, from: Global) {
        let operands = vec![
            to.into(),
            from.into(),
            constant(VECTOR_BYTES),
            operand(is_absent),
        ];
        self.emit(Op::CpAsyncVectorOrZeros, operands);
    }

    /// The same by way of L1, where other CTAs may then find it.
    pub fn cp_async_cached_vector(&self, to: Shared, from: Global, bytes: Reg<u32>) {
        let operands = vec![
            to.into(),
            from.into(),
            constant(VECTOR_BYTES),
            operand(bytes),
        ];
        self.emit(Op::CpAsyncCached, operands);
    }

    /// Starts to copy four bytes where `wanted`, and to write zeros elsewhere.
    pub fn cp_async_word_if(&self, wanted: Reg<bool>, to: Shared, from: Global) {
        self.cp_async_word(to, from, self.select(wanted, 4_u32, 0));
    }

    /// Starts to copy the first `bytes` of an aligned word, and then zeros.
    pub fn cp_async_word(&self, to: Shared, from: Global, bytes: Reg<u32>) {
        self.emit(
            Op::CpAsyncCached,
            vec![to.into(), from.into(), constant(4), operand(bytes)],
        );
    }

    /// Arrives on a barrier once this thread's copies so far have landed.
    pub fn cp_async_arrive(&self, barrier: Shared) {
        self.emit(Op::CpAsyncArrive, vec![barrier.into()]);
    }

    /// Waits until all of this thread's groups have landed but the last `pending`.
    pub fn cp_async_wait_group(&self, pending: u32) {
        self.emit(Op::CpAsyncWaitGroup, vec![constant(pending)]);
    }

    plain! {
        /// Closes a group of this thread's copies, which may be empty.
        cp_async_commit => CpAsyncCommit,
        cp_async_wait_all => CpAsyncWaitAll,
    }
}
