//! The instruction set: each operation's mnemonic, its operands and where it exists.

use std::fmt;

use super::ir::Type;
use crate::{Arch, DType};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Binary {
    Add,
    Sub,
    Mul,
    Div,
    Rem,
    Min,
    And,
    Or,
    Xor,
    Shl,
    Shr,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cmp {
    Eq,
    Ne,
    Lt,
    Ge,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Space {
    Global,
    Shared,
    /// The shared memory of any CTA in the cluster.
    Cluster,
}

/// One wgmma: 64 rows by `n` columns by 32 bytes of K, summed in f32.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Mma {
    pub n: u32,
    pub input: DType,
    pub a_is_mn_major: bool,
    pub b_is_mn_major: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Op {
    Mov(Type),
    Join,
    Binary(Binary, Type),
    Mad,
    MadWide,
    Not,
    Compare(Cmp),
    Select(Type),
    Resize { to: Type, from: Type },
    RoundPair(DType),
    LoadParam(Type),
    ParamToGeneric,
    Load(Space, Type, usize),
    Store(Space, Type, usize),
    AtomicAdd,
    StoreMatrices(usize),
    Branch { uniform: bool },
    Return,
    Shuffle,
    ShuffleXor,
    Elect,
    SyncWarp,
    SyncThreads,
    ClusterArrive { relaxed: bool },
    ClusterWait,
    MapToPeer,
    BarrierInit,
    BarrierInitFence,
    BarrierArrive { remote: bool },
    BarrierExpectBytes,
    BarrierTryWait,
    EvictFirst,
    PrefetchTensorMap,
    TensorPrefetch,
    TensorLoad { multicast: bool, hint: bool },
    TensorStore,
    BulkCommit,
    BulkWaitRead,
    AsyncProxyFence,
    MmaFence,
    Mma(Mma),
    MmaCommit,
    MmaWait,
    SetRegisters { increase: bool },
    WaitForPrerequisites,
    LaunchDependents,
}

/// What one operand of an operation must be.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Slot {
    Write(Type),
    Read(Type),
    WriteVector(Type, usize),
    ReadVector(Type, usize),
    Accumulators(usize),
    Address(Type),
    Param(Type),
    Tensor,
    Constant,
    Label,
    Sink,
}

/// A PTX ISA version.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Isa(pub u8, pub u8);

impl Arch {
    /// The first ISA version that knows this target.
    pub(super) fn isa(self) -> Isa {
        match self {
            Self::Sm80 => Isa(7, 0),
            Self::Sm89 => Isa(7, 8),
            Self::Sm90a => Isa(8, 0),
        }
    }
}

impl Op {
    pub fn slots(self) -> Vec<Slot> {
        use Slot::{Accumulators, Address, Constant, Read, ReadVector, Sink, Tensor, Write};
        use Type::{F32, Pred, U16, U32, U64};
        let with = |mut slots: Vec<Slot>, present: bool, slot| {
            slots.extend(present.then_some(slot));
            slots
        };
        match self {
            Self::Mov(ty) => vec![Write(ty), Read(ty)],
            Self::Join => vec![Write(U64), ReadVector(U32, 2)],
            Self::Binary(Binary::Shl | Binary::Shr, ty) => vec![Write(ty), Read(ty), Read(U32)],
            Self::Binary(_, ty) => vec![Write(ty), Read(ty), Read(ty)],
            Self::Mad => vec![Write(U32), Read(U32), Read(U32), Read(U32)],
            Self::MadWide => vec![Write(U64), Read(U32), Read(U32), Read(U64)],
            Self::Not => vec![Write(Pred), Read(Pred)],
            Self::Compare(_) => vec![Write(Pred), Read(U32), Read(U32)],
            Self::Select(ty) => vec![Write(ty), Read(ty), Read(ty), Read(Pred)],
            Self::Resize { to, from } => vec![Write(to), Read(from)],
            Self::RoundPair(_) => vec![Write(U32), Read(F32), Read(F32)],
            Self::LoadParam(ty) => vec![Write(ty), Slot::Param(ty)],
            Self::ParamToGeneric => vec![Write(U64), Read(U64)],
            Self::Load(space, ty, 1) => vec![Write(ty), Address(space.pointer())],
            Self::Load(space, ty, count) => {
                vec![Slot::WriteVector(ty, count), Address(space.pointer())]
            }
            Self::AtomicAdd => vec![Address(U64), Read(F32)],
            Self::Store(space, ty, 1) => vec![Address(space.pointer()), Read(ty)],
            Self::Store(space, ty, count) => vec![Address(space.pointer()), ReadVector(ty, count)],
            Self::StoreMatrices(count) => vec![Address(U32), ReadVector(U32, count)],
            Self::Branch { .. } => vec![Slot::Label],
            Self::Shuffle => vec![Write(U32), Read(U32), Read(U32), Constant, Constant],
            Self::ShuffleXor => vec![Write(F32), Read(F32), Read(U32), Constant, Constant],
            Self::SyncThreads => vec![Constant, Constant],
            Self::TensorPrefetch => vec![Tensor],
            Self::Elect => vec![Write(Pred), Constant],
            Self::MapToPeer => vec![Write(U32), Read(U32), Read(U32)],
            Self::BarrierInit => vec![Address(U32), Read(U32)],
            Self::BarrierArrive { .. } => vec![Sink, Address(U32)],
            Self::BarrierExpectBytes => vec![Sink, Address(U32), Read(U32)],
            Self::BarrierTryWait => vec![Write(Pred), Address(U32), Read(U32)],
            Self::EvictFirst => vec![Write(U64), Read(F32)],
            Self::PrefetchTensorMap => vec![Address(U64)],
            Self::TensorLoad { multicast, hint } => {
                let slots = vec![Address(U32), Tensor, Address(U32)];
                with(with(slots, multicast, Read(U16)), hint, Read(U64))
            }
            Self::TensorStore => vec![Tensor, Address(U32)],
            Self::Mma(mma) => {
                let sums = Accumulators(mma.n as usize / 2);
                [
                    &[sums, Read(U64), Read(U64), Read(Pred)],
                    &[Constant; 4][..],
                ]
                .concat()
            }
            Self::SyncWarp | Self::BulkWaitRead | Self::MmaWait | Self::SetRegisters { .. } => {
                vec![Constant]
            }
            Self::Return
            | Self::ClusterArrive { .. }
            | Self::ClusterWait
            | Self::BarrierInitFence
            | Self::BulkCommit
            | Self::AsyncProxyFence
            | Self::MmaFence
            | Self::MmaCommit
            | Self::WaitForPrerequisites
            | Self::LaunchDependents => vec![],
        }
    }

    /// The oldest of our targets that has this operation, and an ISA version that has it there.
    pub fn requires(self) -> (Arch, Isa) {
        match self {
            Self::Mov(_)
            | Self::Join
            | Self::Binary(..)
            | Self::Mad
            | Self::Compare(_)
            | Self::Select(_)
            | Self::Resize { .. }
            | Self::RoundPair(_)
            | Self::LoadParam(_)
            | Self::MadWide
            | Self::Not
            | Self::Load(Space::Global | Space::Shared, ..)
            | Self::Store(Space::Global | Space::Shared, ..)
            | Self::AtomicAdd
            | Self::ShuffleXor
            | Self::Branch { .. }
            | Self::Return
            | Self::Shuffle
            | Self::SyncWarp
            | Self::SyncThreads => (Arch::Sm80, Isa(7, 0)),
            Self::EvictFirst => (Arch::Sm80, Isa(7, 4)),
            Self::ParamToGeneric => (Arch::Sm80, Isa(7, 7)),
            _ => (Arch::Sm90a, Isa(8, 0)),
        }
    }
}

impl Space {
    fn pointer(self) -> Type {
        match self {
            Self::Global => Type::U64,
            Self::Shared | Self::Cluster => Type::U32,
        }
    }

    fn name(self) -> &'static str {
        match self {
            Self::Global => "global",
            Self::Shared => "shared",
            Self::Cluster => "shared::cluster",
        }
    }
}

impl Type {
    /// The suffix of an arithmetic instruction.
    pub(super) fn number(self) -> &'static str {
        ["pred", "u16", "u32", "u64", "f32"][self as usize]
    }

    /// The suffix of an instruction that only moves or masks bits.
    pub(super) fn bits(self) -> &'static str {
        ["pred", "b16", "b32", "b64", "f32"][self as usize]
    }
}

impl Binary {
    fn mnemonic(self, ty: Type) -> (&'static str, &'static str) {
        match self {
            Self::Add => ("add", ty.number()),
            Self::Sub => ("sub", ty.number()),
            Self::Mul => ("mul.lo", ty.number()),
            Self::Div => ("div", ty.number()),
            Self::Rem => ("rem", ty.number()),
            Self::Min => ("min", ty.number()),
            Self::And => ("and", ty.bits()),
            Self::Or => ("or", ty.bits()),
            Self::Xor => ("xor", ty.bits()),
            Self::Shl => ("shl", ty.bits()),
            Self::Shr => ("shr", ty.number()),
        }
    }
}

impl fmt::Display for Op {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let flag = |present, text| if present { text } else { "" };
        let fixed = match *self {
            Self::Mov(ty) => return write!(f, "mov.{}", ty.bits()),
            Self::Binary(binary, ty) => {
                let (name, suffix) = binary.mnemonic(ty);
                return write!(f, "{name}.{suffix}");
            }
            Self::Compare(cmp) => {
                return write!(f, "setp.{}.u32", ["eq", "ne", "lt", "ge"][cmp as usize]);
            }
            Self::Select(ty) => return write!(f, "selp.{}", ty.bits()),
            Self::Resize { to, from } => return write!(f, "cvt.{}.{}", to.number(), from.number()),
            Self::RoundPair(dtype) => return write!(f, "cvt.rn.{dtype}x2.f32"),
            Self::LoadParam(ty) => return write!(f, "ld.param.{}", ty.number()),
            Self::Load(space, ty, count) => {
                return write!(f, "ld.{}{}.{}", space.name(), vector(count), ty.bits());
            }
            Self::Store(space, ty, count) => {
                return write!(f, "st.{}{}.{}", space.name(), vector(count), ty.bits());
            }
            Self::StoreMatrices(count) => {
                return write!(f, "stmatrix.sync.aligned.m8n8.x{count}.shared.b16");
            }
            Self::TensorLoad { multicast, hint } => {
                return write!(
                    f,
                    "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes{}{}",
                    flag(multicast, ".multicast::cluster"),
                    flag(hint, ".L2::cache_hint"),
                );
            }
            Self::Mma(Mma { n, input, .. }) => {
                let k = 32 / input.bytes();
                return write!(
                    f,
                    "wgmma.mma_async.sync.aligned.m64n{n}k{k}.f32.{input}.{input}"
                );
            }
            Self::Join => "mov.b64",
            Self::Mad => "mad.lo.u32",
            Self::MadWide => "mad.wide.u32",
            Self::Not => "not.pred",
            Self::AtomicAdd => "red.global.add.f32",
            Self::ShuffleXor => "shfl.sync.bfly.b32",
            Self::TensorPrefetch => "cp.async.bulk.prefetch.tensor.2d.L2.global",
            Self::TensorStore => "cp.async.bulk.tensor.2d.global.shared::cta.bulk_group",
            Self::ParamToGeneric => "cvta.param.u64",
            Self::Branch { uniform: true } => "bra.uni",
            Self::Branch { uniform: false } => "bra",
            Self::Return => "ret",
            Self::Shuffle => "shfl.sync.idx.b32",
            Self::Elect => "elect.sync",
            Self::SyncWarp => "bar.warp.sync",
            Self::SyncThreads => "bar.sync",
            Self::ClusterArrive { relaxed: true } => "barrier.cluster.arrive.relaxed.aligned",
            Self::ClusterArrive { relaxed: false } => "barrier.cluster.arrive.aligned",
            Self::ClusterWait => "barrier.cluster.wait.aligned",
            Self::MapToPeer => "mapa.shared::cluster.u32",
            Self::BarrierInit => "mbarrier.init.shared::cta.b64",
            Self::BarrierInitFence => "fence.mbarrier_init.release.cluster",
            Self::BarrierArrive { remote: true } => "mbarrier.arrive.shared::cluster.b64",
            Self::BarrierArrive { remote: false } => "mbarrier.arrive.shared::cta.b64",
            Self::BarrierExpectBytes => "mbarrier.arrive.expect_tx.shared::cta.b64",
            Self::BarrierTryWait => "mbarrier.try_wait.parity.shared::cta.b64",
            Self::EvictFirst => "createpolicy.fractional.L2::evict_first.b64",

            Self::PrefetchTensorMap => "prefetch.tensormap",
            Self::BulkCommit => "cp.async.bulk.commit_group",
            Self::BulkWaitRead => "cp.async.bulk.wait_group.read",
            Self::AsyncProxyFence => "fence.proxy.async.shared::cta",
            Self::MmaFence => "wgmma.fence.sync.aligned",
            Self::MmaCommit => "wgmma.commit_group.sync.aligned",
            Self::MmaWait => "wgmma.wait_group.sync.aligned",
            Self::SetRegisters { increase: true } => "setmaxnreg.inc.sync.aligned.u32",
            Self::SetRegisters { increase: false } => "setmaxnreg.dec.sync.aligned.u32",
            Self::WaitForPrerequisites => "griddepcontrol.wait",
            Self::LaunchDependents => "griddepcontrol.launch_dependents",
        };
        f.write_str(fixed)
    }
}

fn vector(count: usize) -> &'static str {
    match count {
        2 => ".v2",
        4 => ".v4",
        _ => "",
    }
}
