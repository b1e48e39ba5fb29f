//! Decoded instructions.

use super::matrix::{Mma, Wgmma};

/// One value for each thread of a warp. Bits above a register's width mean nothing.
pub(crate) type Lanes = [u64; 32];

/// Maps source operands, as their registers hold them, to a result.
pub(crate) type Function = Box<dyn Fn(&[&Lanes], &mut Lanes) + Send + Sync>;

pub(crate) struct Instruction {
    pub op: Op,
    pub guard: Option<Operand>,
    /// The accumulators of the entry's `wgmma`s that it uses, and their fragments that it writes.
    pub wgmma_registers: Mentions,
    pub line: u32,
    pub text: Box<str>,
}

/// Registers that an instruction names.
#[derive(Default)]
pub(crate) struct Mentions {
    /// Read or written.
    pub used: Vec<Register>,
    pub written: Vec<Register>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Register(pub usize);

impl Register {
    /// Where a result written to `_` goes.
    pub const SINK: Self = Self(0);
}

#[derive(Clone, Copy)]
pub(crate) struct Label(pub usize);

#[derive(Clone, Copy)]
pub(crate) enum Operand {
    Register(Register),
    /// A negated predicate.
    Not(Register),
    Immediate(u64),
    Special(Special),
}

/// A read-only register. The index is the axis.
#[derive(Clone, Copy)]
pub(crate) enum Special {
    Thread(usize),
    BlockSize(usize),
    Cta(usize),
    GridSize(usize),
    Cluster(usize),
    ClusterCount(usize),
    CtaInCluster(usize),
    ClusterSize(usize),
    Rank,
    RankCount,
    Lane,
    /// The address of the CTA's dynamic shared memory.
    SharedBase,
}

impl Special {
    pub fn is_of_cluster(self) -> bool {
        matches!(
            self,
            Self::Cluster(_)
                | Self::ClusterCount(_)
                | Self::CtaInCluster(_)
                | Self::ClusterSize(_)
                | Self::Rank
                | Self::RankCount
        )
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Class {
    Predicate,
    Bits,
    Unsigned,
    Signed,
    Float,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Type {
    pub class: Class,
    pub bits: u32,
}

impl Type {
    pub const PRED: Self = Self::new(Class::Predicate, 1);
    pub const U16: Self = Self::new(Class::Unsigned, 16);
    pub const U32: Self = Self::new(Class::Unsigned, 32);
    pub const U64: Self = Self::new(Class::Unsigned, 64);
    pub const F32: Self = Self::new(Class::Float, 32);
    pub const F64: Self = Self::new(Class::Float, 64);

    pub const fn new(class: Class, bits: u32) -> Self {
        Self { class, bits }
    }

    pub fn named(name: &str) -> Option<Self> {
        let (class, bits) = match (name, name.split_at_checked(1)?) {
            ("pred", _) => return Some(Self::PRED),
            ("f32", _) => return Some(Self::F32),
            ("f64", _) => return Some(Self::F64),
            (_, ("b", bits)) => (Class::Bits, bits),
            (_, ("u", bits)) => (Class::Unsigned, bits),
            (_, ("s", bits)) => (Class::Signed, bits),
            _ => return None,
        };
        let bits = bits
            .parse()
            .ok()
            .filter(|bits| [8, 16, 32, 64].contains(bits))?;
        Some(Self::new(class, bits))
    }

    pub fn bytes(self) -> usize {
        self.bits.div_ceil(8) as usize
    }

    pub fn is_signed(self) -> bool {
        self.class == Class::Signed
    }

    /// The low bits of `value`, sign- or zero-extended.
    pub fn extend(self, value: u64) -> u64 {
        let sign = u64::from(self.is_signed()) << (self.bits - 1);
        ((value & (u64::MAX >> (64 - self.bits))) ^ sign).wrapping_sub(sign)
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Address {
    pub base: Operand,
    pub offset: u64,
}

/// Which CTAs a shared address may point into.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Window {
    Cta,
    Cluster,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Space {
    Param,
    Global,
    Shared(Window),
}

/// The memory operand of a load, store or atomic.
#[derive(Clone, Copy)]
pub(crate) struct Place {
    pub space: Space,
    pub address: Address,
    pub ty: Type,
    /// Volatile, relaxed, acquire, release or atomic: threads may communicate through it.
    pub strong: bool,
}

/// Maps the old value and the operands to the new value.
pub(crate) type Update = fn(u64, [u64; 2]) -> u64;

#[derive(Clone, Copy)]
pub(crate) enum ShuffleMode {
    Up,
    Down,
    Butterfly,
    Index,
}

pub(crate) struct Shuffle {
    pub mode: ShuffleMode,
    pub to: Register,
    pub in_range: Register,
    pub value: Operand,
    pub lane: Operand,
    pub clamp: Operand,
    pub members: Operand,
}

/// A `redux` or a `vote`.
pub(crate) struct Reduction {
    pub to: Register,
    pub value: Operand,
    pub ty: Type,
    pub members: Operand,
    pub update: Update,
}

pub(crate) struct NamedBarrier {
    pub id: Operand,
    pub threads: Option<Operand>,
    pub waits: bool,
    pub aligned: bool,
}

pub(crate) enum MbarrierAction {
    Init {
        count: Operand,
    },
    Invalidate,
    /// Expects `bytes` more, then arrives `count` times. Either may be zero.
    Arrive {
        count: Operand,
        bytes: Operand,
    },
    Test {
        to: Register,
        parity: Operand,
    },
}

/// A tensor map and the coordinates of a box's first element.
pub(crate) struct TensorBox {
    pub map: Address,
    pub coordinates: Vec<Operand>,
}

/// What a bulk copy reads from global memory.
pub(crate) enum BulkSource {
    Box(TensorBox),
    Run { from: Address, bytes: Operand },
}

pub(crate) struct BulkLoad {
    pub to: Address,
    pub from: BulkSource,
    pub barrier: Address,
    pub multicast: Option<Operand>,
}

/// How much of a `cp.async` is read. The rest is zeros.
#[derive(Clone, Copy)]
pub(crate) enum SourceSize {
    Bytes(Operand),
    NoneIf(Operand),
}

pub(crate) struct AsyncCopy {
    pub to: Address,
    pub from: Address,
    pub bytes: usize,
    pub source_size: SourceSize,
}

pub(crate) enum Op {
    Compute {
        to: Register,
        sources: Vec<Operand>,
        function: Function,
    },
    Unpack {
        to: Vec<Register>,
        from: Operand,
        part_bits: u32,
    },
    /// The start of a scope, whose registers have yet to be written.
    Forget(Vec<Register>),
    Branch(Label),
    Exit,
    Trap,
    /// A hint, or a fence that the machine's one memory order makes redundant.
    Nothing,
    Load {
        to: Vec<Register>,
        from: Place,
    },
    Store {
        to: Place,
        values: Vec<Operand>,
    },
    Atomic {
        old: Register,
        at: Place,
        operands: [Operand; 2],
        update: Update,
    },
    LoadMatrix {
        to: Vec<Register>,
        from: Address,
        transposed: bool,
    },
    StoreMatrix {
        to: Address,
        values: Vec<Operand>,
        transposed: bool,
    },
    MapAddress {
        to: Register,
        address: Operand,
        rank: Operand,
    },
    Shuffle(Shuffle),
    Reduction(Reduction),
    Elect {
        lane: Register,
        elected: Register,
        members: Operand,
    },
    WarpBarrier {
        members: Operand,
    },
    NamedBarrier(NamedBarrier),
    ClusterArrive {
        aligned: bool,
    },
    ClusterWait {
        aligned: bool,
    },
    SetMaxRegisters {
        count: u32,
        raises: bool,
    },
    Mbarrier {
        at: Address,
        window: Window,
        action: MbarrierAction,
    },
    ProxyFence,
    AsyncCopy(AsyncCopy),
    ArriveAfterCopies {
        barrier: Address,
        increments: bool,
    },
    CopyCommit,
    CopyWait {
        pending: u32,
    },
    CopyWaitAll,
    BulkLoad(BulkLoad),
    TensorStore {
        to: TensorBox,
        from: Address,
    },
    TensorPrefetch(TensorBox),
    BulkCommit,
    BulkWait {
        pending: u32,
        reads_only: bool,
    },
    Mma(Mma),
    Wgmma(Wgmma),
    WgmmaFence,
    WgmmaCommit,
    WgmmaWait {
        pending: u32,
    },
}

impl Op {
    /// The lanes that must execute this together, if it is a collective instruction.
    pub fn members(&self) -> Option<Operand> {
        match self {
            Self::Shuffle(Shuffle { members, .. })
            | Self::Reduction(Reduction { members, .. })
            | Self::Elect { members, .. }
            | Self::WarpBarrier { members } => Some(*members),
            Self::NamedBarrier(_)
            | Self::ClusterArrive { aligned: true }
            | Self::ClusterWait { aligned: true }
            | Self::SetMaxRegisters { .. }
            | Self::LoadMatrix { .. }
            | Self::StoreMatrix { .. }
            | Self::Mma(_)
            | Self::Wgmma(_)
            | Self::WgmmaFence
            | Self::WgmmaCommit
            | Self::WgmmaWait { .. } => Some(Operand::Immediate(u32::MAX.into())),
            _ => None,
        }
    }

    /// Whether lanes at `self` and at `other`, two places in the code, meet at the same barrier.
    pub fn meets(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::WarpBarrier { .. }, Self::WarpBarrier { .. }) => true,
            (Self::NamedBarrier(a), Self::NamedBarrier(b)) => !a.aligned && !b.aligned,
            _ => false,
        }
    }

    /// Whether the lanes that execute this may part from those whose guard is false.
    pub fn may_diverge(&self) -> bool {
        self.members().is_some()
            || matches!(
                self,
                Self::Branch(_) | Self::Exit | Self::ClusterWait { .. }
            )
    }
}
