//! Converts the input's words to f32, and f32 to the output's words.

use super::Context;
use super::rule::BlockScale;
use crate::format::DType;
use crate::ptx::{Branch, Reg};
use crate::quantise::NEAR_OVERFLOW;

/// 2²³. Adding it rounds a small number to an integer, which lands in the low bits of the sum.
const ROUNDER: f32 = 8_388_608.0;

impl Context<'_> {
    /// The values in a word of the input.
    pub fn widen(&self, word: Reg<u32>) -> Vec<Reg<f32>> {
        let ptx = self.ptx;
        match self.plan.input {
            DType::F32 => vec![ptx.reinterpret(word)],
            DType::Bf16 => {
                let halves = [ptx.shl(word, 16), ptx.and(word, 0xffff_0000)];
                halves.map(|bits| ptx.reinterpret(bits)).into()
            }
            dtype => ptx.halves(word).map(|half| ptx.widen(dtype, half)).into(),
        }
    }

    /// Limits scaled values to the largest element that dequantises to a finite f32.
    pub fn keep_finite(&self, values: &[Reg<f32>], chosen: BlockScale) {
        let (ptx, Some(overflows)) = (self.ptx, chosen.overflows) else {
            return;
        };
        ptx.if_then("finite", Branch::Divergent, overflows, || {
            let bound = ptx.real(chosen.factor) * NEAR_OVERFLOW;
            let limit = ptx.real(match self.plan.output {
                DType::I8 => ptx.floor(bound.register()),
                dtype => ptx
                    .reinterpret::<f32, u32>(ptx.and(bound.bits(), dtype.minifloat().kept_bits())),
            });
            let least = -limit;
            for &value in values {
                ptx.set(value, ptx.real(value).max_or_nan(least).min_or_nan(limit));
            }
        });
    }

    /// Rounds to nearest even, saturates and packs.
    pub fn narrow(&self, values: &[Reg<f32>]) -> Vec<Reg<u32>> {
        let (ptx, dtype) = (self.ptx, self.plan.output);
        let word = |values: &[Reg<f32>]| match dtype {
            DType::E2m1 => ptx.or(self.e2m1_magnitudes(values), self.e2m1_signs(values)),
            DType::I8 => self.integers(values),
            _ => ptx.join_halves(
                [0, 2].map(|at| ptx.round_fp8_pair(dtype, values[at], values[at + 1])),
            ),
        };
        values
            .chunks(4 * dtype.packing() as usize)
            .map(word)
            .collect()
    }

    /// Four values as bytes from −127 to 127. NaN becomes 0.
    fn integers(&self, values: &[Reg<f32>]) -> Reg<u32> {
        let (ptx, most) = (self.ptx, DType::I8.largest_element());
        let [low, high] = [0, 2].map(|first| {
            let [even, odd] = [first, first + 1].map(|at| {
                ptx.round_to_signed(
                    ptx.real(values[at])
                        .max_or_nan(-most)
                        .min_or_nan(most)
                        .register(),
                )
            });
            ptx.permute(even, odd, 0x40)
        });
        ptx.permute(low, high, 0x5410)
    }

    /// No target has a conversion to e2m1. But the code of a magnitude m is the least of 2m, m + 2,
    /// m/2 + 4 and 7, each rounded to nearest even. NaN loses to the 7.
    fn e2m1_magnitudes(&self, values: &[Reg<f32>]) -> Reg<u32> {
        let ptx = self.ptx;
        // The bits of the rounder are added in with the first two codes, and shifted out of the rest.
        let start = ptx.copy(ROUNDER.to_bits().wrapping_mul(0x11).wrapping_neg());
        values
            .iter()
            .zip(0..)
            .fold(start, |word, (&value, nibble)| {
                let magnitude = ptx.abs(value);
                let line = |slope: f32, code: f32| ptx.fma(magnitude, slope, ROUNDER + code);
                let below = ptx.min(line(2.0, 0.0), line(1.0, 2.0));
                let code = ptx.min(below, ptx.min(line(0.5, 4.0), ROUNDER + 7.0));
                ptx.mad(ptx.reinterpret(code), 1 << (4 * nibble), word)
            })
    }

    /// The signs of eight values, each in the top bit of its nibble.
    fn e2m1_signs(&self, values: &[Reg<f32>]) -> Reg<u32> {
        let ptx = self.ptx;
        let bits = |index: usize| ptx.reinterpret::<u32, f32>(values[index]);
        let [even, odd] = [0, 1].map(|first| {
            let [low, high] =
                [first, first + 4].map(|at| ptx.permute(bits(at), bits(at + 2), 0xfb));
            ptx.and(ptx.permute(low, high, 0x5410), 0x0808_0808 << (4 * first))
        });
        ptx.or(even, odd)
    }
}
