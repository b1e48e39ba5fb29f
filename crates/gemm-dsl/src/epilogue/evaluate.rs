//! What each operation means, on the host. Nothing here knows how it is lowered.
//!
//! The functions come from `libm`, which gives the same bits on every host: folded constants need that.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_PI};

use super::expression::Leaf;
use super::{Expression, Operation};

impl Expression {
    /// The results in f32. If every operation is exact they are the GPU's, but for which NaN is which.
    ///
    /// # Panics
    /// If an operand that it uses is missing.
    pub fn evaluate(&self, operands: &[f32]) -> Vec<f32> {
        let leaf = |leaf, _| match leaf {
            Leaf::Operand(index) => operands[index],
            Leaf::Constant(value) => value,
        };
        self.fold(leaf, Operation::evaluate).collect()
    }
}

impl Operation {
    /// The f32 nearest to the true value. Operands past its arity are ignored, and a truth is 0 or 1.
    pub fn evaluate(self, [a, b, c]: [f32; 3]) -> f32 {
        match self {
            Self::FromU32 => a.to_bits() as f32,
            // Of the exact operations, only this one can come out differently when rounded twice.
            Self::Fma => a.mul_add(b, c),
            _ => self.true_value([a.into(), b.into(), c.into()]) as f32,
        }
    }

    /// The value in f64. Operands past its arity are ignored, and a truth is 0 or 1.
    pub fn true_value(self, [a, b, c]: [f64; 3]) -> f64 {
        match self {
            Self::Add => a + b,
            Self::Sub => a - b,
            Self::Mul => a * b,
            Self::Div => a / b,
            Self::Rem => a % b,
            Self::Neg => -a,
            Self::Fma => a.mul_add(b, c),
            Self::Rcp => 1.0 / a,
            Self::Abs => a.abs(),
            Self::Min => lesser(a, b),
            Self::Max => greater(a, b),
            Self::Clamp if a.is_nan() || b.is_nan() || c.is_nan() => f64::NAN,
            Self::Clamp => lesser(greater(a, b), c),
            Self::Sqrt => a.sqrt(),
            Self::Rsqrt => 1.0 / a.sqrt(),
            Self::Exp => libm::exp(a),
            Self::Exp2 => libm::exp2(a),
            Self::Ln => libm::log(a),
            Self::Sin => libm::sin(a),
            Self::Cos => libm::cos(a),
            Self::Tanh => libm::tanh(a),
            Self::Copysign if b.is_nan() => a.abs(),
            Self::Copysign => a.copysign(b),
            Self::Relu if a <= 0.0 => 0.0,
            Self::Relu | Self::FromU32 => a,
            Self::Gelu | Self::GeluTanh | Self::Silu if a == f64::NEG_INFINITY => -0.0,
            Self::Gelu => a * libm::erfc(-a * FRAC_1_SQRT_2) / 2.0,
            // (1 + tanh(z)) / 2 is sigmoid(2z), which does not cancel where z is negative.
            Self::GeluTanh => a * sigmoid(2.0 * FRAC_2_PI.sqrt() * (a + 0.044715 * a * a * a)),
            Self::Silu => a * sigmoid(a),
            Self::Sigmoid => sigmoid(a),
            Self::Scaled if a == 0.0 => 0.0,
            Self::Scaled => a * b,
            Self::Less => (a < b).into(),
            Self::LessOrEqual => (a <= b).into(),
            Self::Equal => (a == b).into(),
            Self::NotEqual => (a != b).into(),
            Self::And => (a != 0.0 && b != 0.0).into(),
            Self::Or => (a != 0.0 || b != 0.0).into(),
            Self::Not => (a == 0.0).into(),
            Self::Select if a == 0.0 => c,
            Self::Select => b,
        }
    }
}

fn sigmoid(x: f64) -> f64 {
    1.0 / (1.0 + libm::exp(-x))
}

/// Unlike `f64::min`, this says which zero.
pub(super) fn lesser(a: f64, b: f64) -> f64 {
    if b.is_nan() || a < b || (a == b && a.is_sign_negative()) {
        a
    } else {
        b
    }
}

pub(super) fn greater(a: f64, b: f64) -> f64 {
    -lesser(-a, -b)
}
