//! Evaluates an expression on the host, rounding as a kernel does.

use super::expression::{Leaf, single_constant};
use super::{Expression, Kind, Operation, Width};

impl Expression {
    /// The results in f32. If every operation is exact they are the GPU's, but for which NaN is which.
    ///
    /// # Panics
    /// If an operand that it uses is missing, or it is an f64 expression.
    pub fn evaluate(&self, operands: &[f32]) -> Vec<f32> {
        assert_eq!(self.width, Width::F32, "this needs `evaluate_f64`");
        let leaf = |leaf, kind| match leaf {
            Leaf::Operand(index) => operands[index],
            Leaf::Constant(value) => single_constant(value, kind),
        };
        self.fold(leaf, Operation::evaluate).collect()
    }

    /// As [`evaluate`](Self::evaluate), for either width. An f32 expression rounds its operands
    /// first, as a kernel does when it loads them. A u32 is the integer itself.
    ///
    /// # Panics
    /// If an operand that it uses is missing.
    pub fn evaluate_f64(&self, operands: &[f64]) -> Vec<f64> {
        let leaf = |leaf, kind| match (leaf, kind) {
            (Leaf::Operand(index), Kind::Integer) => operands[index],
            (Leaf::Operand(index), _) => self.width.round(operands[index]),
            (Leaf::Constant(value), _) => value,
        };
        let apply = |operation: Operation, operands| operation.rounded(self.width, operands);
        self.fold(leaf, apply).collect()
    }

    /// Whether each result is the GPU's to the bit, given which operands are.
    pub fn exact_results(&self, is_exact: impl Fn(usize) -> bool) -> Vec<bool> {
        let leaf = |leaf, _| match leaf {
            Leaf::Operand(index) => is_exact(index),
            Leaf::Constant(_) => true,
        };
        let apply = |operation: Operation, operands: [bool; 3]| {
            operation.is_exact() && !operands[..operation.arity()].contains(&false)
        };
        self.fold(leaf, apply).collect()
    }
}

impl Operation {
    fn evaluate(self, operands: [f32; 3]) -> f32 {
        match self {
            Self::FromU32 => operands[0].to_bits() as f32,
            _ => self.rounded(Width::F32, operands.map(f64::from)) as f32,
        }
    }

    /// [`true_value`](Self::true_value) as a number of this width, which its operands are too.
    pub(super) fn rounded(self, width: Width, [a, b, c]: [f64; 3]) -> f64 {
        match (self, width) {
            // Of the exact operations, only this one can come out differently when rounded twice.
            (Self::Fma, Width::F32) => (a as f32).mul_add(b as f32, c as f32).into(),
            _ => width.round(self.true_value([a, b, c])),
        }
    }
}
