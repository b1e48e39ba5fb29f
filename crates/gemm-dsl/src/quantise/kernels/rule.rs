//! From a block's amax to its scale. Every operation is exactly rounded, so the host can repeat it.

use super::Context;
use crate::codegen::amax_scale;
use crate::format::DType;
use crate::ptx::{Cmp, FloatCmp, Global, Reg, Value};
use crate::quantise::{LEAST_NVFP4_SCALE, LEAST_SCALE, NAN, Rule};

const FRACTION_BITS: u32 = 23;
const FRACTION: u32 = (1 << FRACTION_BITS) - 1;
const INFINITY: u32 = f32::INFINITY.to_bits();

/// A block's scale as it is stored, and what its elements are multiplied by.
#[derive(Clone, Copy)]
pub struct BlockScale {
    pub bits: Reg<u32>,
    pub factor: Reg<f32>,
    /// Whether the largest element would dequantise to infinity, if any scale of the rule can do that.
    pub overflows: Option<Reg<bool>>,
}

/// The global scale of NVFP4.
#[derive(Clone, Copy)]
pub struct GlobalScale {
    scale: Reg<f32>,
    /// The least scale of a block. Once rounded, its product with `scale` has a finite reciprocal.
    least: Reg<f32>,
}

impl Context<'_> {
    /// `amax` has either sign. `global` is the scale of the whole tensor, if there is one.
    pub fn choose(&self, amax: Reg<f32>, global: Option<GlobalScale>) -> BlockScale {
        match self.plan.rule {
            // The largest f32 is an exact multiple of the largest FP8.
            Rule::Amax if self.plan.output.is_fp8() => BlockScale {
                overflows: None,
                ..self.given(self.f32_scale(amax))
            },
            Rule::Amax | Rule::PowerOfTwo => self.given(self.f32_scale(amax)),
            Rule::MxOcp => self.mx(amax, false),
            Rule::MxRoundUp => self.mx(amax, true),
            Rule::Nvfp4 => self.nvfp4(amax, global),
        }
    }

    pub fn given(&self, scale: Reg<f32>) -> BlockScale {
        BlockScale {
            bits: self.ptx.reinterpret(scale),
            factor: self.ptx.reciprocal(scale),
            overflows: Some(self.overflows(scale, self.plan.output.largest_element())),
        }
    }

    pub fn global_scale(&self, scale: Reg<f32>) -> GlobalScale {
        let ptx = self.ptx;
        let least = ptx.max(
            ptx.mul(ptx.reciprocal(scale), LEAST_SCALE),
            LEAST_NVFP4_SCALE,
        );
        GlobalScale { scale, least }
    }

    /// The scale of a block of FP8 or i8, or the global scale of NVFP4. It never falls as `amax` rises.
    pub fn f32_scale(&self, amax: Reg<f32>) -> Reg<f32> {
        let (ptx, top) = (self.ptx, self.plan.output.largest_element());
        let top = match self.plan.rule {
            Rule::Nvfp4 => top * DType::E4m3.minifloat().largest,
            _ => top,
        };
        let scale = amax_scale(ptx, amax, top);
        if self.plan.rule != Rule::PowerOfTwo {
            return scale;
        }
        // The least scale is a power of two too, but a subnormal one. NaN stays as it is.
        let bits = ptx.reinterpret(scale);
        let rounded = ptx.and(ptx.add(bits, FRACTION), !FRACTION);
        let is_kept = ptx.or(
            ptx.test(bits, Cmp::Eq, LEAST_SCALE.to_bits()),
            ptx.test(bits, Cmp::Ge, INFINITY),
        );
        ptx.reinterpret(ptx.select::<u32>(is_kept, bits, rounded))
    }

    /// The scale of the whole tensor, or NaN if it is infinite, negative or too small.
    pub fn load_tensor_scale(&self) -> Reg<f32> {
        let (ptx, least) = (self.ptx, LEAST_SCALE.to_bits());
        let [bits]: [Reg<u32>; 1] = ptx.load(Global(self.params.tensor_scale, 0));
        let is_usable = ptx.test(ptx.sub(bits, least), Cmp::Lt, INFINITY - least);
        ptx.select(is_usable, ptx.reinterpret::<f32, u32>(bits), NAN)
    }

    fn mx(&self, amax: Reg<f32>, rounds_up: bool) -> BlockScale {
        let (ptx, top) = (self.ptx, self.plan.output.largest_element().to_bits());
        let (amax, is_finite) = self.magnitude(amax);
        // This carries into the exponent if the fraction is above that of the largest element.
        let carry = if rounds_up {
            FRACTION - (top & FRACTION)
        } else {
            0
        };
        let exponent = ptx.shr(ptx.offset(ptx.reinterpret(amax), carry), FRACTION_BITS);
        let emax = (top >> FRACTION_BITS) - 127;
        let byte = ptx.sub(ptx.max(exponent, emax), emax);
        let inverse = ptx.shl(ptx.sub(ptx.copy(254), byte), FRACTION_BITS);
        BlockScale {
            bits: ptx.select(is_finite, byte, 0xff),
            factor: ptx.select(is_finite, ptx.reinterpret::<f32, u32>(inverse), NAN),
            overflows: rounds_up.then(|| ptx.test(byte, Cmp::Ge, 255 - emax)),
        }
    }

    fn nvfp4(&self, amax: Reg<f32>, global: Option<GlobalScale>) -> BlockScale {
        let (ptx, has_global) = (self.ptx, global.is_some());
        let (global, least) = match global {
            Some(GlobalScale { scale, least }) => (scale, least),
            None => (ptx.copy(1.0), ptx.copy(LEAST_NVFP4_SCALE)),
        };
        let (amax, is_finite) = self.magnitude(amax);
        let is_zero = ptx.test(ptx.reinterpret(amax), Cmp::Eq, 0);
        let ratio = ptx.div(amax, ptx.mul(global, DType::E2m1.minifloat().largest));
        let wanted = ptx.select(is_zero, 1.0, ptx.max(ratio, least));
        let is_number = ptx.and(is_finite, self.magnitude(global).1);
        let wanted = ptx.select(is_number, wanted, NAN);
        let pair = ptx.round_fp8_pair(DType::E4m3, wanted, wanted);
        let [half, _] = ptx.halves(ptx.widen_fp8_pair(DType::E4m3, pair));
        let scale = ptx.widen(DType::F16, half);
        let overflows = || self.overflows(global, ptx.mul(scale, DType::E2m1.minifloat().largest));
        BlockScale {
            bits: ptx.resize(pair),
            factor: ptx.reciprocal(ptx.mul(scale, global)),
            overflows: has_global.then(overflows),
        }
    }

    fn overflows(&self, scale: Reg<f32>, value: impl Into<Value<f32>>) -> Reg<bool> {
        (self.ptx.real(scale) * value).test(FloatCmp::Eq, f32::INFINITY)
    }

    /// The magnitude, and whether it is finite.
    fn magnitude(&self, value: Reg<f32>) -> (Reg<f32>, Reg<bool>) {
        let ptx = self.ptx;
        let bits = ptx.and(ptx.reinterpret(value), u32::MAX >> 1);
        (ptx.reinterpret(bits), ptx.test(bits, Cmp::Lt, INFINITY))
    }
}
