//! From a block's amax to its scale, by the same exactly rounded operations as the kernels.

use gemm_dsl::DType;
use gemm_dsl::quantise::{LEAST_NVFP4_SCALE, LEAST_SCALE, NAN, NEAR_OVERFLOW, Rule};

use crate::{E8M0, F8E4M3, Fp8};

/// A block's scale as it is stored, and what it does to the block's values.
pub struct Choice {
    pub bits: u32,
    factor: f32,
    /// The largest element that dequantises to a finite f32, if a larger one does not.
    limit: Option<f32>,
}

impl Choice {
    fn new(bits: u32, output: DType, [scale, global]: [f32; 2]) -> Self {
        let factor = (scale * global).recip();
        let overflows = (output.largest_element() * scale * global).is_infinite();
        let bound = factor * NEAR_OVERFLOW;
        let limit = match output {
            DType::I8 => bound.floor(),
            _ => f32::from_bits(bound.to_bits() & output.minifloat().kept_bits()),
        };
        Self {
            bits,
            factor,
            limit: overflows.then_some(limit),
        }
    }

    /// What is rounded to give a value's element.
    pub fn scaled(&self, value: f32) -> f32 {
        let scaled = value * self.factor;
        self.limit
            .map_or(scaled, |limit| scaled.clamp(-limit, limit))
    }
}

pub fn choose(rule: Rule, output: DType, amax: f32, global: Option<f32>) -> Choice {
    let global = global.map_or(1.0, usable);
    let (bits, scale) = match rule {
        Rule::Amax | Rule::PowerOfTwo => return given(output, f32_scale(rule, output, amax)),
        Rule::MxOcp | Rule::MxRoundUp => {
            let scale = mx(output.largest_element(), amax, rule == Rule::MxRoundUp);
            (scale.to_bits(), scale.to_f32())
        }
        Rule::Nvfp4 => {
            let scale = nvfp4(amax, global);
            (scale.to_bits(), scale.value())
        }
    };
    Choice::new(bits.into(), output, [scale, global])
}

pub fn given(output: DType, scale: f32) -> Choice {
    Choice::new(scale.to_bits(), output, [usable(scale), 1.0])
}

/// The scale of a block of FP8 or i8, or the global scale of NVFP4.
pub fn f32_scale(rule: Rule, output: DType, amax: f32) -> f32 {
    let scale = match rule {
        Rule::Amax | Rule::PowerOfTwo => amax / output.largest_element(),
        _ => amax / (output.largest_element() * DType::E4m3.minifloat().largest),
    };
    match rule {
        _ if !amax.is_finite() => NAN,
        _ if scale <= LEAST_SCALE => LEAST_SCALE,
        Rule::PowerOfTwo => f32::from_bits(scale.to_bits().next_multiple_of(1 << 23)),
        _ => scale,
    }
}

fn mx(largest: f32, amax: f32, rounds_up: bool) -> E8M0 {
    if !amax.is_finite() {
        return E8M0::from_bits(0xff);
    }
    let exponent = |value: f32| value.to_bits() >> 23;
    let byte = (exponent(amax) + 127).saturating_sub(exponent(largest)) as u8;
    let saturates = amax > largest * E8M0::from_bits(byte).to_f32();
    E8M0::from_bits(byte + u8::from(rounds_up && saturates))
}

fn nvfp4(amax: f32, global: f32) -> F8E4M3 {
    F8E4M3::nearest(if !amax.is_finite() || global.is_nan() {
        NAN
    } else if amax == 0.0 {
        1.0
    } else {
        let least = (global.recip() * LEAST_SCALE).max(LEAST_NVFP4_SCALE);
        (amax / (DType::E2m1.minifloat().largest * global)).max(least)
    })
}

/// The scale of a whole tensor, or NaN if it is infinite, negative or too small.
fn usable(scale: f32) -> f32 {
    if (LEAST_SCALE..f32::INFINITY).contains(&scale) {
        scale
    } else {
        NAN
    }
}
