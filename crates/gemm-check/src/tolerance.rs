//! How far one output element may be from the exact sum.

use crate::scalar::Format;

/// How far an output may be from the exact product. +0 equals −0, and NaN must stay NaN.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tolerance {
    /// The output is one rounding of a value within (K+16)·2⁻²⁴·Σ|aᵢbᵢ| of the exact sum.
    Bound,
    /// The output is one rounding of the exact sum. For inputs whose sums are exact in f32.
    Exact,
}

/// The rule for the elements of one output.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Judge {
    pub format: Format,
    pub k: usize,
}

/// What the reference knows about one element.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Sum {
    pub exact: f64,
    /// Σ|aᵢbᵢ|, or 0 where the accumulator must be exact.
    pub magnitude: f64,
}

impl Judge {
    /// The error of `got` as a fraction of its bound, or `None` if the element is wrong.
    #[inline]
    pub fn error(&self, got: f64, sum: Sum) -> Option<f64> {
        if !sum.exact.is_finite() {
            return (got == sum.exact || got.is_nan() && sum.exact.is_nan()).then_some(0.0);
        }
        if sum.magnitude == 0.0 {
            return (got == self.format.round(sum.exact)).then_some(0.0);
        }
        // Rounding is monotonic, so this also decides overflow and subnormals.
        let slack = self.slack(sum);
        let allowed = self.format.round(sum.exact - slack)..=self.format.round(sum.exact + slack);
        if got.is_finite() {
            allowed
                .contains(&got)
                .then(|| (got - sum.exact).abs() / self.bound(sum))
        } else {
            let accumulator_may_overflow = sum.magnitude > f32::MAX.into();
            (allowed.contains(&got) || accumulator_may_overflow).then_some(0.0)
        }
    }

    /// The accumulator's slack plus the output's rounding, or 0 where only one value is right.
    #[inline]
    pub fn bound(&self, sum: Sum) -> f64 {
        if sum.magnitude == 0.0 || !sum.exact.is_finite() {
            return 0.0;
        }
        let slack = self.slack(sum);
        slack + self.format.spacing(sum.exact.abs() + slack) / 2.0
    }

    #[inline]
    fn slack(&self, sum: Sum) -> f64 {
        let unit_roundoff = f64::from(f32::EPSILON) / 2.0;
        // Where the accumulator underflows, each step can lose its smallest subnormal.
        let underflow = f64::from(f32::from_bits(1));
        (self.k + 16) as f64 * (unit_roundoff * sum.magnitude + underflow)
    }
}

#[cfg(test)]
mod tests {
    use gemm_dsl::DType;

    use super::*;

    fn accepts(out: DType, got: f64, exact: f64, magnitude: f64) -> bool {
        Judge {
            format: Format::of(out),
            k: 48,
        }
        .error(got, Sum { exact, magnitude })
        .is_some()
    }

    #[test]
    fn the_bound_is_tight() {
        let slack = 64.0 * 1024.0 / f64::from(1 << 24);
        assert!(accepts(DType::F32, 1.0 + slack, 1.0, 1024.0));
        assert!(!accepts(
            DType::F32,
            1.0 + slack + f64::from(f32::EPSILON),
            1.0,
            1024.0
        ));
    }

    #[test]
    fn truncation_is_not_rounding() {
        assert!(accepts(DType::Bf16, 258.0, 257.5, 300.0));
        assert!(!accepts(DType::Bf16, 256.0, 257.5, 300.0));
    }

    #[test]
    fn overflow_goes_to_infinity() {
        assert!(accepts(DType::F16, f64::INFINITY, 70000.0, 70000.0));
        assert!(!accepts(DType::F16, 65504.0, 70000.0, 70000.0));
        assert!(!accepts(DType::F16, f64::NEG_INFINITY, 70000.0, 70000.0));
        assert!(!accepts(DType::F16, f64::INFINITY, 65504.0, 65504.0));
        for on_the_edge in [65504.0, f64::INFINITY] {
            assert!(accepts(DType::F16, on_the_edge, 65520.0, 65520.0));
        }
    }

    #[test]
    fn subnormals_are_not_flushed() {
        let smallest = 1.0 / f64::from(1 << 24);
        assert!(accepts(
            DType::F16,
            smallest,
            1.2 * smallest,
            1.2 * smallest
        ));
        assert!(!accepts(DType::F16, 0.0, 1.2 * smallest, 1.2 * smallest));
    }

    #[test]
    fn nan_is_right_only_where_the_sum_is_nan() {
        assert!(accepts(DType::Bf16, f64::NAN, f64::NAN, f64::NAN));
        assert!(!accepts(DType::Bf16, 0.0, f64::NAN, f64::NAN));
        assert!(!accepts(DType::Bf16, f64::NAN, 1.0, 1.0));
        assert!(!accepts(
            DType::Bf16,
            f64::NAN,
            f64::INFINITY,
            f64::INFINITY
        ));
    }

    #[test]
    fn zeros_of_either_sign_are_equal() {
        assert!(accepts(DType::Bf16, -0.0, 0.0, 0.0));
    }
}
