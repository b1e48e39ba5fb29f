//! Conversions among f64, f32, tf32 and s32.

use super::{Ptx, operand};
use crate::ptx::ir::{Number, Reg};
use crate::ptx::op::{Cmp, FloatCmp, Op};

impl Ptx {
    /// The nearest value of another type. It is the same register if the types are.
    pub fn convert<To: Number, From: Number>(&self, value: Reg<From>) -> Reg<To> {
        let op = match To::BYTES > From::BYTES {
            true => Op::F32ToF64,
            false => Op::F64ToF32,
        };
        value
            .typed()
            .unwrap_or_else(|| self.compute(op, vec![operand(value)]))
    }

    /// The f32 nearest to a signed integer.
    pub fn signed_to_f32(&self, integer: Reg<u32>) -> Reg<f32> {
        self.compute(Op::S32ToF32, vec![operand(integer)])
    }

    /// The nearest signed integer, with ties to even. NaN gives 0.
    pub fn round_to_signed(&self, value: Reg<f32>) -> Reg<u32> {
        self.compute(Op::F32ToS32, vec![operand(value)])
    }

    /// The greatest whole number that is not above `value`.
    pub fn floor(&self, value: Reg<f32>) -> Reg<f32> {
        self.compute(Op::Floor, vec![operand(value)])
    }

    /// An f32 that rounds to any narrower type as `value` itself would. Where it is not exact its
    /// last bit is 1, so it never lands on a tie.
    pub fn round_to_odd<S: Number>(&self, value: Reg<S>) -> Reg<f32> {
        value.typed().unwrap_or_else(|| {
            let cut: Reg<f32> = self.compute(Op::F64ToF32TowardZero, vec![operand(value)]);
            let lost = self.xor(
                self.reinterpret::<u64, _>(value),
                self.reinterpret::<u64, _>(self.convert::<f64, _>(cut)),
            );
            let [low, high] = self.split(lost);
            let is_exact = self.test(self.or(low, high), Cmp::Eq, 0);
            self.reinterpret(self.or(
                self.reinterpret::<u32, _>(cut),
                self.select::<u32>(is_exact, 0, 1),
            ))
        })
    }

    /// The bits of an f32, rounded to the nearest tf32. Ties go away from zero. `cvt.rna` would make
    /// infinity of a NaN whose payload lies in the bits that are lost.
    pub fn round_to_tf32(&self, bits: Reg<u32>) -> Reg<u32> {
        const LAST_PLACE: u32 = 1 << 13;
        let value = self.real(self.reinterpret::<f32, _>(bits));
        let rounded = self.and(self.add(bits, LAST_PLACE / 2), !(LAST_PLACE - 1));
        self.select(value.test(FloatCmp::Eq, value), rounded, f32::NAN.to_bits())
    }
}
