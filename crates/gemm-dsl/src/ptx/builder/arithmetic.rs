//! One typed method for each instruction that computes.

use super::{Ptx, constant, operand, vector};
use crate::format::DType;
use crate::ptx::ir::{Number, Reg, Scalar, Type, Value};
use crate::ptx::op::{Cmp, Op};

macro_rules! binary {
    ($($name:ident => $op:ident,)*) => {$(
        pub fn $name<T: Scalar>(&self, a: Reg<T>, b: impl Into<Value<T>>) -> Reg<T> {
            self.compute(Op::$op(T::TYPE), vec![operand(a), operand(b)])
        }
    )*};
}

/// What [`Ptx::div_with`] takes for a divisor: a factor in the low word, and a shift in the high one.
/// The factor errs upwards by too little for any value under 2^31 to reach the next quotient.
pub fn reciprocal(divisor: u32) -> u64 {
    let divisor = u64::from(divisor.max(1));
    let shift = divisor.next_power_of_two().ilog2();
    (1_u64 << (31 + shift)).div_ceil(divisor) | u64::from(shift) << 32
}

/// A function of the bits of a value, a mask and another value, as the truth table that `lop3` takes.
#[derive(Clone, Copy)]
pub enum Logic {
    /// `value & mask ^ other`.
    AndXor = 0xf0 & 0xcc ^ 0xaa,
    /// The value where the mask is set, and the other elsewhere.
    Select = 0xf0 & 0xcc | 0xaa & 0x33,
}

/// Arithmetic. Integers are unsigned, and wrap.
impl Ptx {
    binary! {
        add => Add, sub => Sub, mul => Mul, div => Div, min => Min, max => Max,
        and => And, or => Or, xor => Xor,
    }

    pub fn shl(&self, value: Reg<u32>, bits: impl Into<Value<u32>>) -> Reg<u32> {
        let operands = vec![operand(value), operand(bits)];
        self.compute(Op::Shl(Type::U32), operands)
    }

    pub fn shr(&self, value: Reg<u32>, bits: impl Into<Value<u32>>) -> Reg<u32> {
        let operands = vec![operand(value), operand(bits)];
        self.compute(Op::Shr(Type::U32), operands)
    }

    pub fn count_ones(&self, value: Reg<u32>) -> Reg<u32> {
        self.compute(Op::CountOnes, vec![operand(value)])
    }

    pub fn rotate_left(&self, value: Reg<u32>, bits: u32) -> Reg<u32> {
        match bits {
            0 => value,
            _ => self.compute(
                Op::FunnelLeft,
                vec![operand(value), operand(value), constant(bits)],
            ),
        }
    }

    /// In one instruction. ptxas takes two for an `and` and an `or` that each have a constant.
    pub fn logic(&self, logic: Logic, value: Reg<u32>, mask: u32, other: Reg<u32>) -> Reg<u32> {
        let (mask, table) = (constant(mask), constant(logic as u32));
        self.compute(Op::Logic, vec![operand(value), mask, operand(other), table])
    }

    /// The magnitude of the difference of each two bytes.
    pub fn byte_distances(&self, a: Reg<u32>, b: Reg<u32>) -> Reg<u32> {
        let unused = operand(self.copy(0_u32));
        self.compute(Op::ByteDistances, vec![operand(a), operand(b), unused])
    }

    /// For a value under 2^31. ptxas emits a full division even for a constant power of two, and
    /// keeps its result out of the uniform registers. So this shifts, or multiplies by a reciprocal.
    pub fn div_by(&self, value: Reg<u32>, divisor: u32) -> Reg<u32> {
        let shift = divisor.ilog2();
        if divisor.is_power_of_two() {
            return self.shr(value, shift);
        }
        let reciprocal = (1_u64 << (32 + shift)).div_ceil(divisor.into()) as u32;
        let product = self.mad_wide(value, reciprocal, self.copy(0));
        let operands = vec![operand(product), constant(32 + shift)];
        self.resize::<u32, u64>(self.compute(Op::Shr(Type::U64), operands))
    }

    /// For a value under 2^31, and a divisor of which [`reciprocal`] made the other operand.
    pub fn div_with(&self, value: Reg<u32>, reciprocal: Reg<u64>) -> Reg<u32> {
        let [factor, shift] = self.split(reciprocal);
        let product = self.mad_wide(self.add(value, value), factor, self.copy(0));
        self.shr(self.split(product)[1], shift)
    }

    pub fn rem_by(&self, value: Reg<u32>, divisor: u32) -> Reg<u32> {
        match divisor.is_power_of_two() {
            true => self.and(value, divisor - 1),
            false => self.sub(value, self.mul(self.div_by(value, divisor), divisor)),
        }
    }

    /// `a * b + c`.
    pub fn mad(&self, a: Reg<u32>, b: impl Into<Value<u32>>, c: impl Into<Value<u32>>) -> Reg<u32> {
        self.compute(Op::Mad, vec![operand(a), operand(b), operand(c)])
    }

    /// `a * b + c`, in 64 bits.
    pub fn mad_wide(&self, a: Reg<u32>, b: impl Into<Value<u32>>, c: Reg<u64>) -> Reg<u64> {
        self.compute(Op::MadWide, vec![operand(a), operand(b), operand(c)])
    }

    /// A condition that always holds. ptxas drops the tests of it.
    pub fn truth(&self) -> Reg<bool> {
        self.test(self.copy(0), Cmp::Eq, 0)
    }

    pub fn not(&self, condition: Reg<bool>) -> Reg<bool> {
        self.compute(Op::Not, vec![operand(condition)])
    }

    /// `value + amount`, with no instruction for an amount of 0.
    pub fn offset<T: Scalar + From<u32>>(&self, value: Reg<T>, amount: u32) -> Reg<T> {
        match amount {
            0 => value,
            _ => self.add(value, T::from(amount)),
        }
    }

    pub fn test(&self, a: Reg<u32>, cmp: Cmp, b: impl Into<Value<u32>>) -> Reg<bool> {
        self.compute(Op::Compare(cmp), vec![operand(a), operand(b)])
    }

    pub fn select<T: Scalar>(
        &self,
        condition: Reg<bool>,
        yes: impl Into<Value<T>>,
        no: impl Into<Value<T>>,
    ) -> Reg<T> {
        let operands = vec![operand(yes), operand(no), operand(condition)];
        self.compute(Op::Select(T::TYPE), operands)
    }

    pub fn copy<T: Scalar>(&self, value: impl Into<Value<T>>) -> Reg<T> {
        self.compute(Op::Mov(T::TYPE), vec![operand(value)])
    }

    pub fn set<T: Scalar>(&self, variable: Reg<T>, value: impl Into<Value<T>>) {
        self.emit(Op::Mov(T::TYPE), vec![operand(variable), operand(value)]);
    }

    pub fn increase<T: Scalar>(&self, variable: Reg<T>, amount: impl Into<Value<T>>) {
        let operands = vec![operand(variable), operand(variable), operand(amount)];
        self.emit(Op::Add(T::TYPE), operands);
    }

    pub fn toggle(&self, variable: Reg<u32>, bits: u32) {
        let operands = vec![operand(variable), operand(variable), constant(bits)];
        self.emit(Op::Xor(Type::U32), operands);
    }

    /// Truncates or zero-extends an integer.
    pub fn resize<To: Scalar, From: Scalar>(&self, value: Reg<From>) -> Reg<To> {
        let (to, from) = (To::TYPE, From::TYPE);
        self.compute(Op::Resize { to, from }, vec![operand(value)])
    }

    pub fn join(&self, low: Reg<u32>, high: Reg<u32>) -> Reg<u64> {
        self.compute(Op::Join, vec![vector(&[low, high])])
    }

    /// The low and the high word.
    pub fn split(&self, value: Reg<u64>) -> [Reg<u32>; 2] {
        let words = [self.temporary(), self.temporary()];
        self.regardless(|| self.emit(Op::Split, vec![vector(&words), operand(value)]));
        words
    }

    /// The bytes of `low` and then `high` that the four low nibbles of `selector` name. A nibble
    /// with bit 3 set gives that byte's sign in all eight bits.
    pub fn permute(
        &self,
        low: Reg<u32>,
        high: impl Into<Value<u32>>,
        selector: impl Into<Value<u32>>,
    ) -> Reg<u32> {
        self.compute(
            Op::Permute,
            vec![operand(low), operand(high), operand(selector)],
        )
    }

    /// The low and the high half.
    pub fn halves(&self, word: Reg<u32>) -> [Reg<u16>; 2] {
        let halves = [self.temporary(), self.temporary()];
        self.emit(Op::SplitHalves, vec![vector(&halves), operand(word)]);
        halves
    }

    pub fn join_halves(&self, halves: [Reg<u16>; 2]) -> Reg<u32> {
        self.compute(Op::JoinHalves, vec![vector(&halves)])
    }

    /// The same 32 or 64 bits as another type.
    pub fn reinterpret<To: Scalar, From: Scalar>(&self, value: Reg<From>) -> Reg<To> {
        let (to, from) = (To::TYPE, From::TYPE);
        self.compute(Op::Reinterpret { to, from }, vec![operand(value)])
    }
}

/// Floating point. A *pair* is two values in memory order.
impl Ptx {
    /// `accumulator += a * b`, rounded once.
    pub fn add_product<S: Number>(&self, accumulator: Reg<S>, a: Reg<S>, b: Reg<S>) {
        self.emit(
            Op::Fma(S::TYPE),
            vec![
                operand(accumulator),
                operand(a),
                operand(b),
                operand(accumulator),
            ],
        );
    }

    /// `a * b + c`, rounded once.
    pub fn fma(&self, a: Reg<f32>, b: impl Into<Value<f32>>, c: impl Into<Value<f32>>) -> Reg<f32> {
        self.compute(Op::Fma(Type::F32), vec![operand(a), operand(b), operand(c)])
    }

    pub fn abs(&self, value: Reg<f32>) -> Reg<f32> {
        self.compute(Op::Abs(Type::F32), vec![operand(value)])
    }

    /// `1 / value`, exactly rounded.
    pub fn reciprocal(&self, value: Reg<f32>) -> Reg<f32> {
        self.compute(Op::Reciprocal(Type::F32), vec![operand(value)])
    }

    pub fn multiply_by(&self, variable: Reg<f32>, factor: Reg<f32>) {
        let operands = vec![operand(variable), operand(variable), operand(factor)];
        self.emit(Op::Mul(Type::F32), operands);
    }

    /// Rounds two values to a 16-bit type.
    pub fn round_pair(&self, dtype: DType, first: Reg<f32>, second: Reg<f32>) -> Reg<u32> {
        self.compute(Op::RoundPair(dtype), vec![operand(second), operand(first)])
    }

    /// A 16-bit value as an f32.
    pub fn widen(&self, dtype: DType, value: Reg<u16>) -> Reg<f32> {
        self.compute(Op::Widen(dtype), vec![operand(value)])
    }

    /// A number wins against NaN.
    pub fn max_pairs(&self, dtype: DType, a: Reg<u32>, b: Reg<u32>) -> Reg<u32> {
        self.compute(Op::MaxPairs(dtype), vec![operand(a), operand(b)])
    }

    /// `a * b + c`.
    pub fn fma_pairs(&self, dtype: DType, [a, b, c]: [Reg<u32>; 3]) -> Reg<u32> {
        self.compute(
            Op::FmaPairs(dtype),
            vec![operand(a), operand(b), operand(c)],
        )
    }
}

#[cfg(test)]
mod tests {
    use super::reciprocal;

    #[test]
    fn reciprocals_divide_exactly_where_their_error_is_greatest() {
        const MOST: u64 = (1 << 31) - 1;
        let near_powers = (1..=31).flat_map(|bits| [(1 << bits) - 1, 1 << bits, (1 << bits) + 1]);
        for divisor in (1..5000)
            .chain(near_powers)
            .chain((1..MOST).step_by(104_729))
        {
            let divisor = divisor.min(MOST);
            let words = reciprocal(divisor as u32);
            let (factor, shift) = (words & u64::from(u32::MAX), words >> 32);
            let last = MOST / divisor * divisor;
            for value in [0, divisor - 1, divisor, last - 1, last, MOST] {
                assert_eq!(
                    (2 * value * factor) >> 32 >> shift,
                    value / divisor,
                    "{value} by {divisor}"
                );
            }
        }
    }
}
