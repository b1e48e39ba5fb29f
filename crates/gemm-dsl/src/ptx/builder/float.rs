//! Floating-point arithmetic that reads as a formula. Each operator and method is one instruction.

use std::ops::{Add, Div, Mul, Neg, Sub};

use super::{Ptx, operand};
use crate::ptx::ir::{Number, Reg, Value};
use crate::ptx::op::{FloatCmp, Op};

/// A register or immediate, with the kernel that its operations go into.
#[derive(Clone, Copy)]
pub struct Real<'a, S> {
    pub ptx: &'a Ptx,
    value: Value<S>,
}

impl Ptx {
    pub fn real<S: Number>(&self, value: impl Into<Value<S>>) -> Real<'_, S> {
        let value = value.into();
        Real { ptx: self, value }
    }

    /// Rounds an unsigned integer to the nearest f32.
    pub fn to_real(&self, integer: Reg<u32>) -> Real<'_, f32> {
        self.real(self.compute::<f32>(Op::U32ToF32, vec![operand(integer)]))
    }
}

impl<S> From<Real<'_, S>> for Value<S> {
    fn from(real: Real<S>) -> Self {
        real.value
    }
}

macro_rules! unary {
    ($($name:ident => $op:expr,)*) => {$(
        pub fn $name(self) -> Self {
            self.apply($op, &[self.value])
        }
    )*};
}

macro_rules! binary {
    ($number:ty; $($name:ident => $op:expr,)*) => {$(
        pub fn $name(self, other: impl Into<Value<$number>>) -> Self {
            self.apply($op, &[self.value, other.into()])
        }
    )*};
}

macro_rules! operators {
    ($($operator:ident, $name:ident => $op:expr,)*) => {$(
        impl<S: Number, T: Into<Value<S>>> $operator<T> for Real<'_, S> {
            type Output = Self;

            fn $name(self, other: T) -> Self {
                self.apply($op, &[self.value, other.into()])
            }
        }
    )*};
}

operators! {
    Add, add => Op::FloatAdd(S::TYPE),
    Sub, sub => Op::FloatSub(S::TYPE),
    Mul, mul => Op::Mul(S::TYPE),
    Div, div => Op::Div(S::TYPE),
}

impl<S: Number> Neg for Real<'_, S> {
    type Output = Self;

    fn neg(self) -> Self {
        self.apply(Op::Neg(S::TYPE), &[self.value])
    }
}

impl<S: Number> Real<'_, S> {
    unary! {
        abs => Op::Abs(S::TYPE),
        sqrt => Op::Sqrt(S::TYPE),
        reciprocal => Op::Reciprocal(S::TYPE),
    }

    binary! {
        S;
        min => Op::Min(S::TYPE),
        max => Op::Max(S::TYPE),
    }

    /// `self * factor + addend`, rounded once.
    pub fn fma(self, factor: impl Into<Value<S>>, addend: impl Into<Value<S>>) -> Self {
        self.apply(
            Op::Fma(S::TYPE),
            &[self.value, factor.into(), addend.into()],
        )
    }

    pub fn with_sign_of(self, sign: Self) -> Self {
        self.apply(Op::Copysign(S::TYPE), &[sign.value, self.value])
    }

    pub fn test(self, cmp: FloatCmp, other: impl Into<Value<S>>) -> Reg<bool> {
        let operands = vec![self.value.into(), operand(other)];
        self.ptx.compute(Op::CompareFloats(cmp, S::TYPE), operands)
    }

    /// This where `condition` holds, and `otherwise` elsewhere.
    pub fn only_if(self, condition: Reg<bool>, otherwise: impl Into<Value<S>>) -> Self {
        self.ptx
            .real(self.ptx.select::<S>(condition, self, otherwise))
    }

    /// Copies an immediate to a register.
    pub fn register(self) -> Reg<S> {
        match self.value {
            Value::Reg(register) => register,
            immediate => self.ptx.copy(immediate),
        }
    }

    fn apply(self, op: Op, operands: &[Value<S>]) -> Self {
        let operands = operands.iter().map(|&value| value.into()).collect();
        self.ptx.real(self.ptx.compute::<S>(op, operands))
    }
}

impl Real<'_, f32> {
    unary! {
        approx_exp2 => Op::ApproxExp2,
        approx_log2 => Op::ApproxLog2,
        approx_reciprocal => Op::ApproxReciprocal,
        approx_rsqrt => Op::ApproxRsqrt,
    }

    binary! {
        f32;
        min_or_nan => Op::MinOrNan,
        max_or_nan => Op::MaxOrNan,
        saturated_product => Op::SaturatedProduct,
    }

    pub fn bits(self) -> Reg<u32> {
        self.ptx.reinterpret(self.register())
    }
}

impl<'a> Real<'a, f64> {
    /// The low and the high word of its bits.
    pub fn words(self) -> [Reg<u32>; 2] {
        self.ptx.split(self.ptx.reinterpret(self.register()))
    }

    pub fn from_words(ptx: &'a Ptx, [low, high]: [Reg<u32>; 2]) -> Self {
        ptx.real(ptx.reinterpret::<f64, u64>(ptx.join(low, high)))
    }
}
