//! Reductions of values that are each known only within an interval.

use gemm_dsl::expr::Width;

use super::tolerance::Interval;

/// What is known of some values, which is enough to bound their sum and their maximum.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Total {
    count: usize,
    /// The sum of the finite values, and what its own roundings have lost.
    sum: [f64; 2],
    /// The sum of the infinite ones.
    infinite: f64,
    slack: f64,
    magnitude: f64,
    /// The largest power of two that divides every value.
    grain: f64,
    /// The least and the most that the maximum may be.
    largest: [f64; 2],
    has_nan: bool,
    has_unknown: bool,
}

impl Default for Total {
    fn default() -> Self {
        Self {
            count: 0,
            sum: [0.0; 2],
            infinite: 0.0,
            slack: 0.0,
            magnitude: 0.0,
            grain: f64::INFINITY,
            largest: [f64::NEG_INFINITY; 2],
            has_nan: false,
            has_unknown: false,
        }
    }
}

impl From<Interval> for Total {
    fn from(interval: Interval) -> Self {
        let (Interval { value, slack, .. }, mut total) = (interval, Self::default());
        total.count = 1;
        if interval.is_unknown() {
            total.has_unknown = true;
        } else if value.is_nan() {
            total.has_nan = true;
        } else if value.is_infinite() {
            (total.infinite, total.largest) = (value, [value; 2]);
        } else {
            (total.sum[0], total.slack, total.magnitude) = (value, slack, value.abs() + slack);
            (total.grain, total.largest) = (grain(value), interval.ends());
        }
        total
    }
}

impl FromIterator<Interval> for Total {
    fn from_iter<I: IntoIterator<Item = Interval>>(values: I) -> Self {
        (values.into_iter().map(Self::from)).fold(Self::default(), Self::and)
    }
}

impl Total {
    /// That of both sets of values.
    pub fn and(self, other: Self) -> Self {
        // Knuth's two-sum, so that the reference of an f64 kernel is better than the kernel.
        let (a, b) = (self.sum[0], other.sum[0]);
        let (sum, of_b) = (a + b, (a + b) - a);
        let lost = (a - (sum - of_b)) + (b - of_b);
        Self {
            count: self.count + other.count,
            sum: [sum, self.sum[1] + other.sum[1] + lost],
            infinite: self.infinite + other.infinite,
            slack: self.slack + other.slack,
            magnitude: self.magnitude + other.magnitude,
            grain: self.grain.min(other.grain),
            largest: [0, 1].map(|end| self.largest[end].max(other.largest[end])),
            has_nan: self.has_nan || other.has_nan,
            has_unknown: self.has_unknown || other.has_unknown,
        }
    }

    /// The sum in numbers of this width. It is exact if it would be so in any order.
    pub fn sum(&self, width: Width) -> Interval {
        // One more rounding is the reference's own.
        let growth = growth(depth(self.count) + 1.0, width);
        if self.has_nan || self.infinite.is_nan() {
            Interval::within(f64::NAN, 0.0)
        } else if self.has_unknown || width.round(self.magnitude * (1.0 + growth)).is_infinite() {
            Interval::UNKNOWN
        } else if self.infinite != 0.0 {
            Interval::within(self.infinite, 0.0)
        } else if self.slack == 0.0 && self.magnitude * width.unit() < self.grain {
            Interval::within(self.sum[0], 0.0)
        } else {
            let slack = self.slack + growth * self.magnitude;
            Interval::within(self.sum[0] + self.sum[1], slack)
        }
    }

    /// The maximum, or `least` if that is larger.
    pub fn max(&self, least: f64) -> Interval {
        if self.has_nan {
            Interval::within(f64::NAN, 0.0)
        } else if self.has_unknown {
            Interval::UNKNOWN
        } else {
            Interval::between(self.largest.map(|end| end.max(least)))
        }
    }
}

/// The largest power of two that divides a finite value.
fn grain(value: f64) -> f64 {
    let bits = value.abs().to_bits();
    match bits << 12 {
        _ if bits == 0 => f64::INFINITY,
        0 => value.abs(),
        _ => value.abs() - f64::from_bits(bits & (bits - 1)),
    }
}

/// The most additions that one of `count` values passes through: some in sequence, and a tree.
fn depth(count: usize) -> f64 {
    let tree = count.next_power_of_two().ilog2() as usize;
    count.saturating_sub(1).min(16 + tree) as f64
}

/// The most that this many roundings change a product by, as a fraction of it.
fn growth(roundings: f64, width: Width) -> f64 {
    let first_order = roundings * width.unit();
    first_order / (1.0 - first_order)
}

/// ln Σ exp, for a kernel that keeps a maximum and the sum of exp(x − maximum).
pub(crate) fn log_sum_exp(
    values: impl Iterator<Item = Interval> + Clone,
    width: Width,
) -> Interval {
    let total = Total::from_iter(values.clone());
    let max = total.max(f64::NEG_INFINITY);
    if max.is_unknown() || !max.value.is_finite() {
        return max;
    }
    let ends = [0, 1].map(|end| {
        let term =
            |it: Interval| Interval::within((it.ends()[end] - total.largest[end]).exp(), 0.0);
        let [sum, lost] = Total::from_iter(values.clone().map(term)).sum;
        total.largest[end] + (sum + lost).ln()
    });
    // At each merge a term meets an exp of 8 units, a product and a sum. The exps' arguments add up to
    // its distance from the maximum, which costs 3 units for each 1, and whose weighted mean is at most
    // ln n. The logarithm costs 16 units of a result that is at most ln n too.
    let units = 10.0 * (depth(total.count) + 1.0) + 19.0 * (total.count as f64).ln();
    // The last addition, and as much for the reference's.
    let result = Interval::between(ends);
    let error = growth(units, width) + 2.0 * width.unit() * (result.value.abs() + result.slack);
    Interval::within(result.value, result.slack + error)
}

/// The indices that may be the lowest among the largest, with NaN as the largest. Over nothing it is 0.
pub(crate) fn argmax(values: impl Iterator<Item = Interval> + Clone) -> Vec<usize> {
    let is_nan = |it: Interval| !it.is_unknown() && it.value.is_nan();
    if let Some(first) = values.clone().position(is_nan) {
        let unknown = values
            .take(first)
            .enumerate()
            .filter(|it| it.1.is_unknown());
        return unknown.map(|it| it.0).chain([first]).collect();
    }
    let at_least = Total::from_iter(values.clone()).largest[0];
    let (mut candidates, mut earlier) = (Vec::new(), f64::NEG_INFINITY);
    for (index, value) in values.enumerate() {
        let [low, high] = value.ends();
        if value.is_unknown() || (high >= at_least && (index == 0 || high > earlier)) {
            candidates.push(index);
        }
        earlier = earlier.max(low);
    }
    if candidates.is_empty() {
        candidates.push(0);
    }
    candidates
}

#[cfg(test)]
mod tests {
    use super::*;

    const INFINITY: f64 = f64::INFINITY;

    fn exact(values: &[f64]) -> impl Iterator<Item = Interval> + Clone {
        values.iter().copied().map(Interval::bits)
    }

    #[test]
    fn a_sum_is_exact_only_if_every_order_is() {
        let slack = |values: &[f64]| Total::from_iter(exact(values)).sum(Width::F32).slack;
        assert_eq!(slack(&[8_388_608.0, -8_388_606.0, 1.0, 0.0]), 0.0);
        assert_eq!(slack(&[0.75, 3e6, -0.25]), 0.0);
        assert!((3.0..3.01).contains(&slack(&[16_777_216.0, 1.0, -1.0])));
        assert_eq!(slack(&[3e38, 3e38, -3e38]), INFINITY);
    }

    #[test]
    fn infinities_and_nan_decide_a_reduction() {
        let all = |values: &[f64]| {
            let total = Total::from_iter(exact(values));
            let lse = log_sum_exp(exact(values), Width::F32);
            let results = [total.sum(Width::F32), total.max(-INFINITY), lse];
            format!(
                "{:?} {:?}",
                results.map(|it| it.value),
                argmax(exact(values))
            )
        };
        assert_eq!(all(&[]), "[0.0, -inf, -inf] [0]");
        assert_eq!(all(&[-INFINITY; 5]), "[-inf, -inf, -inf] [0]");
        assert_eq!(all(&[-INFINITY, 2.0]), "[-inf, 2.0, 2.0] [1]");
        assert_eq!(all(&[-INFINITY, INFINITY]), "[NaN, inf, inf] [1]");
        assert_eq!(all(&[INFINITY, f64::NAN, f64::NAN]), "[NaN, NaN, NaN] [1]");
    }

    #[test]
    fn an_argmax_may_be_any_index_that_no_other_surely_beats() {
        assert_eq!(argmax(exact(&[1.0, 3.0, 3.0])), [1]);
        assert_eq!(argmax(exact(&[-0.0, 0.0])), [0]);
        let close = [2.75, 3.0, 2.25, 2.5, 2.875].map(|it| Interval::within(it, 0.25));
        assert_eq!(argmax(close.into_iter()), [0, 1, 4]);
    }
}
