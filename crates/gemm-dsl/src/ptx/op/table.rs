//! Every instruction that the compiler emits, a row each. [`operations`] says what a row holds.
//!
//! In a spelling, a register type `{ty}` prints as in `u32`, and `{ty:b}` as in `b32`.

use std::fmt;

use super::Slot::{self, *};
use super::mma::{accumulator_name, input_name};
use super::{Cmp, FloatCmp, IntegerFold, Space, WarpMma, Wgmma, operations};
use crate::format::DType;
use crate::ptx::ir::Type::{self, F32, F64, Pred, U16, U32, U64};
use crate::target::{Feature, Isa, MMA_DEPTH_BYTES};

operations! {
    // Moves.
    Mov(ty: Type) => ("mov.{ty:b}"), unary(ty);
    Reinterpret { to: Type, from: Type } => ("mov.b{}", 8 * to.bytes()), [Write(to), Read(from)],
        exists: to.bytes() == from.bytes() && to.bytes() >= 4;
    Join => ("mov.b64"), [Write(U64), ReadVector(U32, 2)];
    Split => ("mov.b64"), [WriteVector(U32, 2), Read(U64)];
    JoinHalves => ("mov.b32"), [Write(U32), ReadVector(U16, 2)];
    SplitHalves => ("mov.b32"), [WriteVector(U16, 2), Read(U32)];
    Permute => ("prmt.b32"), ternary(U32);
    Select(ty: Type) => ("selp.{ty:b}"), [Write(ty), Read(ty), Read(ty), Read(Pred)],
        exists: ty != Pred;

    // Arithmetic on integers or floats.
    Add(ty: Type) => ("add.{ty}"), binary(ty), exists: ty != Pred;
    Sub(ty: Type) => ("sub.{ty}"), binary(ty), exists: ty != Pred;
    /// With a rounding mode, ptxas does not fuse a product into a sum.
    Mul(ty: Type) => ("mul.{}.{ty}", if ty.is_float() { "rn" } else { "lo" }), binary(ty),
        exists: ty != Pred;
    Div(ty: Type) => ("div{}.{ty}", flag(ty.is_float(), ".rn")), binary(ty), exists: ty != Pred;
    Min(ty: Type) => ("min.{ty}"), binary(ty), exists: ty != Pred;
    Max(ty: Type) => ("max.{ty}"), binary(ty), exists: ty != Pred;

    // Integers and predicates.
    Mad => ("mad.lo.u32"), ternary(U32);
    MadWide => ("mad.wide.u32"), [Write(U64), Read(U32), Read(U32), Read(U64)];
    And(ty: Type) => ("and.{ty:b}"), binary(ty), exists: !ty.is_float();
    Or(ty: Type) => ("or.{ty:b}"), binary(ty), exists: !ty.is_float();
    Xor(ty: Type) => ("xor.{ty:b}"), binary(ty), exists: !ty.is_float();
    Logic => ("lop3.b32"), [Write(U32), Read(U32), Read(U32), Read(U32), Constant];
    FunnelLeft => ("shf.l.wrap.b32"), ternary(U32);
    ByteDistances => ("vabsdiff4.u32.u32.u32"), ternary(U32);
    CountOnes => ("popc.b32"), unary(U32);
    Not => ("not.pred"), unary(Pred);
    Shl(ty: Type) => ("shl.{ty:b}"), [Write(ty), Read(ty), Read(U32)], exists: ty.is_integer();
    Shr(ty: Type) => ("shr.{ty}"), [Write(ty), Read(ty), Read(U32)], exists: ty.is_integer();
    Compare(cmp: Cmp) => ("setp.{cmp}.u32"), [Write(Pred), Read(U32), Read(U32)];

    // Floats. ptxas neither fuses nor reorders these. Subnormals are kept, except as noted.
    FloatAdd(ty: Type) => ("add.rn.{ty}"), binary(ty), exists: ty.is_float();
    FloatSub(ty: Type) => ("sub.rn.{ty}"), binary(ty), exists: ty.is_float();
    Fma(ty: Type) => ("fma.rn.{ty}"), ternary(ty), exists: ty.is_float();
    Neg(ty: Type) => ("neg.{ty}"), unary(ty), exists: ty.is_float();
    Abs(ty: Type) => ("abs.{ty}"), unary(ty), exists: ty.is_float();
    Sqrt(ty: Type) => ("sqrt.rn.{ty}"), unary(ty), exists: ty.is_float();
    Reciprocal(ty: Type) => ("rcp.rn.{ty}"), unary(ty), exists: ty.is_float();
    /// The sign of the first operand, on the second.
    Copysign(ty: Type) => ("copysign.{ty}"), binary(ty), exists: ty.is_float();
    CompareFloats(cmp: FloatCmp, ty: Type) => ("setp.{cmp}.{ty}"), [Write(Pred), Read(ty), Read(ty)];
    MinOrNan => ("min.NaN.f32"), binary(F32);
    MaxOrNan => ("max.NaN.f32"), binary(F32);
    /// It is clamped to [0, 1], and NaN becomes 0.
    SaturatedProduct => ("mul.rn.sat.f32"), binary(F32);
    MaxMagnitude(dtype: DType) => ("max.NaN.xorsign.abs.{dtype}{}", flag(dtype.is_16_bit(), "x2")),
        binary(if dtype == DType::F32 { F32 } else { U32 }),
        exists: dtype.is_16_bit() || dtype == DType::F32,
        needs: Feature::MaxMagnitude;
    /// Within 2 ulps. A subnormal result is 0.
    ApproxExp2 => ("ex2.approx.ftz.f32"), unary(F32);
    /// Within 1 ulp. A subnormal operand or result is 0.
    ApproxReciprocal => ("rcp.approx.ftz.f32"), unary(F32);
    /// Within 2^-22, which is absolute from 0.5 to 2 and relative elsewhere.
    ApproxLog2 => ("lg2.approx.f32"), unary(F32);
    /// Within a relative 2^-22.9.
    ApproxRsqrt => ("rsqrt.approx.f32"), unary(F32);

    // Pairs of 16-bit floats.
    MulPairs(dtype: DType) => ("mul.rn.{dtype}x2"), binary(U32),
        exists: dtype.is_16_bit(),
        needs: (dtype == DType::Bf16).then_some(Feature::Bf16Multiply);
    FmaPairs(dtype: DType) => ("fma.rn.{dtype}x2"), ternary(U32), exists: dtype.is_16_bit();
    MaxPairs(dtype: DType) => ("max.{dtype}x2"), binary(U32), exists: dtype.is_16_bit();
    MaxOrNanPairs(dtype: DType) => ("max.NaN.{dtype}x2"), binary(U32), exists: dtype.is_16_bit();
    AbsPairs(dtype: DType) => ("abs.{dtype}x2"), unary(U32), exists: dtype.is_16_bit();

    // Conversions.
    Resize { to: Type, from: Type } => ("cvt.{to}.{from}"), [Write(to), Read(from)],
        exists: to.is_integer() && from.is_integer();
    U32ToF32 => ("cvt.rn.f32.u32"), [Write(F32), Read(U32)];
    S32ToF32 => ("cvt.rn.f32.s32"), [Write(F32), Read(U32)];
    /// It saturates, and NaN becomes 0.
    F32ToS32 => ("cvt.rni.s32.f32"), [Write(U32), Read(F32)];
    Floor => ("cvt.rmi.f32.f32"), unary(F32);
    F32ToF64 => ("cvt.f64.f32"), [Write(F64), Read(F32)];
    F64ToF32 => ("cvt.rn.f32.f64"), [Write(F32), Read(F64)];
    F64ToF32TowardZero => ("cvt.rz.f32.f64"), [Write(F32), Read(F64)];
    Widen(dtype: DType) => ("cvt.f32.{dtype}"), [Write(F32), Read(U16)],
        exists: dtype.is_16_bit(),
        since: (dtype == DType::Bf16).then_some(Isa(7, 1));
    RoundPair(dtype: DType) => ("cvt.rn.{dtype}x2.f32"), [Write(U32), Read(F32), Read(F32)],
        exists: dtype.is_16_bit();
    WidenFp8Pair(dtype: DType) => ("cvt.rn.f16x2.{dtype}x2"), [Write(U32), Read(U16)],
        exists: dtype.is_fp8(),
        needs: Feature::Fp8Conversions;
    RoundFp8Pair(dtype: DType) => ("cvt.rn.satfinite.{dtype}x2.f32"), [Write(U16), Read(F32), Read(F32)],
        exists: dtype.is_fp8(),
        needs: Feature::Fp8Conversions;

    // Loads and stores.
    LoadParam(ty: Type) => ("ld.param.{ty}"), [Write(ty), Param(ty)];
    ParamToGeneric => ("cvta.param.u64"), unary(U64), since: Isa(7, 7);
    Load(space: Space, ty: Type, count: usize) => ("ld.{space}{}.{ty:b}", vector(count)),
        [if count == 1 { Write(ty) } else { WriteVector(ty, count) }, space.address()],
        exists: matches!(count, 1 | 2 | 4),
        needs: space.feature();
    Store(space: Space, ty: Type, count: usize) => ("st.{space}{}.{ty:b}", vector(count)),
        [space.address(), if count == 1 { Read(ty) } else { ReadVector(ty, count) }],
        exists: matches!(count, 1 | 2 | 4),
        needs: space.feature();
    LoadNarrow { space: Space, bytes: u32, reads_ahead: bool } =>
        ("ld.{space}{}.u{}", flag(reads_ahead, ".L2::128B"), 8 * bytes),
        [Write(U32), space.address()],
        exists: matches!(bytes, 1 | 2 | 4),
        needs: space.feature(),
        since: reads_ahead.then_some(Isa(7, 4));
    StoreNarrow(space: Space, bytes: u32) => ("st.{space}.b{}", 8 * bytes), [space.address(), Read(U32)],
        exists: matches!(bytes, 1 | 2 | 4),
        needs: space.feature();
    AtomicAdd(ty: Type) => ("red.global.add.{ty}"), [Address(U64), Read(ty)],
        exists: ty.is_float() || ty == U32;
    AtomicMax => ("red.global.max.u32"), [Address(U64), Read(U32)];
    SharedAtomic(fold: IntegerFold) => ("red.shared.{fold}"), [Address(U32), Read(U32)];
    Prefetch => ("prefetch.global.L2"), [Address(U64)];
    EvictFirst => ("createpolicy.fractional.L2::evict_first.b64"), [Write(U64), Read(F32)],
        since: Isa(7, 4);

    // Asynchronous copies by each thread.
    CpAsyncCached => ("cp.async.ca.shared.global.L2::128B"),
        [Address(U32), Address(U64), Constant, Read(U32)],
        since: Isa(7, 4);
    CpAsyncVector { is_partial: bool } => ("cp.async.cg.shared.global.L2::128B"),
        with_optional([Address(U32), Address(U64), Constant], [(is_partial, Read(U32))]),
        since: Isa(7, 4);
    CpAsyncVectorOrZeros => ("cp.async.cg.shared.global.L2::128B"),
        [Address(U32), Address(U64), Constant, Read(Pred)],
        since: Isa(7, 5);
    CpAsyncCommit => ("cp.async.commit_group"), [];
    CpAsyncWaitGroup => ("cp.async.wait_group"), [Constant];
    CpAsyncWaitAll => ("cp.async.wait_all"), [];
    CpAsyncArrive => ("cp.async.mbarrier.arrive.noinc.shared.b64"), [Address(U32)];

    // The tensor memory accelerator.
    TmaLoad { rank: usize, multicast: bool, hint: bool } =>
        (
            "cp.async.bulk.tensor.{rank}d.shared::cluster.global.mbarrier::complete_tx::bytes{}{}",
            flag(multicast, ".multicast::cluster"),
            flag(hint, ".L2::cache_hint"),
        ),
        with_optional(
            [Address(U32), Tensor(rank), Address(U32)],
            [(multicast, Read(U16)), (hint, Read(U64))],
        ),
        needs: Feature::Tma;
    /// Only packed weights are copied so. They never change, so it need not wait for the kernel before.
    BulkLoad { multicast: bool, hint: bool } =>
        (
            "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes{}{}",
            flag(multicast, ".multicast::cluster"),
            flag(hint, ".L2::cache_hint"),
        ),
        with_optional(
            [Address(U32), Address(U64), Read(U32), Address(U32)],
            [(multicast, Read(U16)), (hint, Read(U64))],
        ),
        needs: Feature::Tma;
    TmaStore { rank: usize } => ("cp.async.bulk.tensor.{rank}d.global.shared::cta.bulk_group"),
        [Tensor(rank), Address(U32)],
        needs: Feature::Tma;
    TmaPrefetch { rank: usize } => ("cp.async.bulk.prefetch.tensor.{rank}d.L2.global"), [Tensor(rank)],
        needs: Feature::Tma;
    PrefetchTensorMap => ("prefetch.tensormap"), [Address(U64)], needs: Feature::Tma;
    BulkCommit => ("cp.async.bulk.commit_group"), [], needs: Feature::Tma;
    BulkWaitRead => ("cp.async.bulk.wait_group.read"), [Constant], needs: Feature::Tma;
    AsyncProxyFence => ("fence.proxy.async.shared::cta"), [], needs: Feature::Tma;

    // mbarriers.
    MbarrierInit => ("mbarrier.init.shared::cta.b64"), [Address(U32), Read(U32)], needs: Feature::Tma;
    MbarrierInitFence => ("fence.mbarrier_init.release.cluster"), [], needs: Feature::Tma;
    MbarrierArrive { remote: bool } =>
        ("mbarrier.arrive.shared::{}.b64", if remote { "cluster" } else { "cta" }),
        [Sink, Address(U32)],
        needs: Feature::Tma;
    MbarrierExpectBytes => ("mbarrier.arrive.expect_tx.shared::cta.b64"), [Sink, Address(U32), Read(U32)],
        needs: Feature::Tma;
    MbarrierTryWait => ("mbarrier.try_wait.parity.shared::cta.b64"), [Write(Pred), Address(U32), Read(U32)],
        needs: Feature::Tma;

    // The tensor cores.
    Ldmatrix { transpose: bool } =>
        ("ldmatrix.sync.aligned.m8n8.x4{}.shared.b16", flag(transpose, ".trans")),
        [WriteVector(U32, 4), Address(U32)];
    Stmatrix { count: usize, transpose: bool } =>
        ("stmatrix.sync.aligned.m8n8.x{count}{}.shared.b16", flag(transpose, ".trans")),
        [Address(U32), ReadVector(U32, count)],
        exists: matches!(count, 1 | 2 | 4),
        needs: Feature::Stmatrix;
    WarpMma(mma: WarpMma) =>
        (
            "mma.sync.aligned.m{}n8k{}.row.col.{accumulator}.{}.{}.{accumulator}",
            mma.m, mma.k, input_name(&mma.inputs[0]), input_name(&mma.inputs[1]),
            accumulator = accumulator_name(mma.inputs),
        ),
        mma.slots(),
        exists: mma.exists(),
        needs: mma.feature(),
        since: mma.inputs[0].is_fp8().then_some(Isa(8, 4));
    Wgmma { mma: Wgmma, a_in_registers: bool } =>
        (
            "wgmma.mma_async.sync.aligned.m64n{}k{}.{}.{}.{}",
            mma.n, MMA_DEPTH_BYTES / mma.inputs[0].bytes(), accumulator_name(mma.inputs),
            input_name(&mma.inputs[0]), input_name(&mma.inputs[1]),
        ),
        mma.slots(a_in_registers),
        exists: mma.exists(a_in_registers),
        needs: Feature::Wgmma;
    WgmmaFence => ("wgmma.fence.sync.aligned"), [], needs: Feature::Wgmma;
    WgmmaCommit => ("wgmma.commit_group.sync.aligned"), [], needs: Feature::Wgmma;
    WgmmaWait => ("wgmma.wait_group.sync.aligned"), [Constant], needs: Feature::Wgmma;

    // Warps and CTAs.
    Shuffle => ("shfl.sync.idx.b32"), [Write(U32), Read(U32), Read(U32), Constant, Constant];
    ShuffleXor(ty: Type) => ("shfl.sync.bfly.b32"), [Write(ty), Read(ty), Read(U32), Constant, Constant],
        exists: ty.bytes() == 4;
    FoldLanes(fold: IntegerFold) => ("redux.sync.{fold}"), [Write(U32), Read(U32), Constant];
    Elect => ("elect.sync"), [Write(Pred), Constant], needs: Feature::Tma;
    SyncWarp => ("bar.warp.sync"), [Constant];
    SyncThreads => ("bar.sync"), [Constant, Constant];
    /// With a barrier whose number is in a register.
    Turn { waits: bool } => ("bar.{}", if waits { "sync" } else { "arrive" }), [Read(U32), Constant];
    Sleep => ("nanosleep.u32"), [Read(U32)];
    Setmaxnreg { increase: bool } =>
        ("setmaxnreg.{}.sync.aligned.u32", if increase { "inc" } else { "dec" }),
        [Constant],
        needs: Feature::Setmaxnreg;

    // Clusters.
    MapToPeer => ("mapa.shared::cluster.u32"), binary(U32), needs: Feature::Clusters;
    ClusterArrive { releases: bool } =>
        ("barrier.cluster.arrive.{}.aligned", if releases { "release" } else { "relaxed" }),
        [],
        needs: Feature::Clusters;
    ClusterWait => ("barrier.cluster.wait.aligned"), [], needs: Feature::Clusters;
    SharedReleaseFence => ("fence.release.sync_restrict::shared::cta.cluster"), [],
        needs: Feature::Clusters,
        since: Isa(8, 6);
    SharedAcquireFence => ("fence.acquire.sync_restrict::shared::cluster.cluster"), [],
        needs: Feature::Clusters,
        since: Isa(8, 6);

    // Control flow.
    Branch { uniform: bool } => ("bra{}", flag(uniform, ".uni")), [Label];
    Return => ("ret"), [];
    /// Not an instruction: it keeps ptxas from unrolling the loop that it opens.
    NoUnroll => (".pragma \"nounroll\""), [];
    WaitForPrerequisites => ("griddepcontrol.wait"), [], needs: Feature::DependentLaunch;
    LaunchDependents => ("griddepcontrol.launch_dependents"), [], needs: Feature::DependentLaunch;
}

fn unary(ty: Type) -> [Slot; 2] {
    [Write(ty), Read(ty)]
}

fn binary(ty: Type) -> [Slot; 3] {
    [Write(ty), Read(ty), Read(ty)]
}

fn ternary(ty: Type) -> [Slot; 4] {
    [Write(ty), Read(ty), Read(ty), Read(ty)]
}

fn with_optional<const M: usize, const N: usize>(
    always: [Slot; M],
    optional: [(bool, Slot); N],
) -> Vec<Slot> {
    let present = optional.into_iter().filter(|it| it.0).map(|it| it.1);
    always.into_iter().chain(present).collect()
}

fn flag(is_present: bool, modifier: &str) -> &str {
    if is_present { modifier } else { "" }
}

fn vector(count: usize) -> &'static str {
    match count {
        2 => ".v2",
        4 => ".v4",
        _ => "",
    }
}
