//! Division by numbers that only a launch knows.

use crate::plan::Param;
use crate::ptx::{Ptx, Reg};

/// The GPU has no integer division, and is slow to stand in for one. So wherever a short launch would
/// wait for that, the host sends a reciprocal.
#[derive(Clone, Copy)]
pub struct Divisor {
    value: Reg<u32>,
    reciprocal: Option<Reg<u64>>,
}

impl Divisor {
    /// One whose dividends are all under 2^31.
    pub fn with_reciprocal(ptx: &Ptx, value: Reg<u32>, reciprocal: Param) -> Self {
        Self::with_named_reciprocal(ptx, value, reciprocal.name())
    }

    /// The same, by the name of a parameter.
    pub fn with_named_reciprocal(ptx: &Ptx, value: Reg<u32>, name: &str) -> Self {
        Self {
            value,
            reciprocal: Some(ptx.param(name)),
        }
    }

    pub fn select(ptx: &Ptx, condition: Reg<bool>, yes: Self, no: Self) -> Self {
        let reciprocals = yes.reciprocal.zip(no.reciprocal);
        Self {
            value: ptx.select(condition, yes.value, no.value),
            reciprocal: reciprocals.map(|(yes, no)| ptx.select(condition, yes, no)),
        }
    }
}

impl From<Reg<u32>> for Divisor {
    fn from(value: Reg<u32>) -> Self {
        Self {
            value,
            reciprocal: None,
        }
    }
}

/// The quotient and the remainder.
pub fn divide(ptx: &Ptx, value: Reg<u32>, divisor: impl Into<Divisor>) -> (Reg<u32>, Reg<u32>) {
    let divisor = divisor.into();
    let quotient = match divisor.reciprocal {
        Some(reciprocal) => ptx.div_with(value, reciprocal),
        None => ptx.div(value, divisor.value),
    };
    (quotient, ptx.sub(value, ptx.mul(quotient, divisor.value)))
}
