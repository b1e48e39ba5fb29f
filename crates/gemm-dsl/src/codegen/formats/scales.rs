//! Stored scales -> the types that multiply by them, and the scale that values are quantised by.

use super::{BOTH, fp8};
use crate::format::{DType, LEAST_SCALE, NAN};
use crate::ptx::{Cmp, FloatCmp, Ptx, Reg};

/// The two scales in the low bytes of a word as a pair.
pub fn scale_pair(ptx: &Ptx, dtype: DType, bytes: Reg<u32>, to: DType) -> Reg<u32> {
    if dtype != DType::E8m0 {
        return fp8::pair(ptx, dtype, ptx.resize(bytes), to);
    }
    // As an exponent of bf16, byte 0 is zero and not the subnormal 2^-127, and 0xFF is infinity and
    // not NaN. Infinity times zero is.
    let shifted = ptx.shl(ptx.permute(bytes, 0, 0x4140), 7);
    let raised = ptx.max_pairs(to, shifted, ptx.copy(0x0040 * BOTH));
    ptx.fma_pairs(to, [raised, ptx.copy(0), raised])
}

/// A stored scale, or an input of the epilogue, as an f32. Bits above its own may be anything, unless
/// it is e8m0.
pub fn to_f32(ptx: &Ptx, dtype: DType, bits: Reg<u32>) -> Reg<f32> {
    match dtype {
        DType::F32 => ptx.reinterpret(bits),
        DType::E8m0 => {
            let power = ptx.max(ptx.shl(bits, 23), 1 << 22);
            ptx.reinterpret(ptx.select::<u32>(
                ptx.test(bits, Cmp::Eq, 0xff),
                f32::NAN.to_bits(),
                power,
            ))
        }
        DType::E4m3 | DType::E5m2 => ptx.widen(
            DType::F16,
            ptx.halves(ptx.widen_fp8_pair(dtype, ptx.resize(bits)))[0],
        ),
        _ => ptx.widen(dtype, ptx.resize(bits)),
    }
}

/// The f32 scale that takes a block's largest magnitude to `top`, or NaN unless that magnitude is finite.
/// It never falls as `amax` rises.
pub fn amax_scale(ptx: &Ptx, amax: Reg<f32>, top: f32) -> Reg<f32> {
    let amax = ptx.real::<f32>(amax).abs();
    let scale = (amax / top).max(LEAST_SCALE);
    scale
        .only_if(amax.test(FloatCmp::Lt, f32::INFINITY), NAN)
        .register()
}
