//! From an epilogue's results to the values that pass for each element of each output.

use gemm_dsl::DType;
use gemm_dsl::expr::{Reducer, Width};
use gemm_dsl::signature::Role;

use super::rule::{Results, Rule};
use super::tolerance::{ErrorModel, Interval};
use super::total::{Total, argmax, log_sum_exp};
use crate::inputs::epilogue::Pairing;
use crate::inputs::outputs::Output;
use crate::memory::format::{Format, power_of_two};

/// The columns of a quantised `out` that share a scale. No fold's block is wider.
pub(crate) const BLOCK: usize = 128;

/// The rule for the elements of one output.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Target {
    /// With the output's own type.
    pub model: ErrorModel,
    pub source: Source,
    /// The first of the results that it takes from each evaluation.
    result: usize,
    /// The columns that those go to.
    pub pairing: Pairing,
    width: Width,
}

/// What makes an output's elements from its results.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Source {
    Rounded,
    /// Each is scaled by the output with this index, and then rounded.
    Quantised {
        scales: usize,
    },
    /// A scale for each block of an `out` of this type, which has this many columns.
    Scales {
        of: Format,
        columns: usize,
    },
    Reduced(Reducer),
}

/// The values that pass for one element.
#[derive(Clone, Debug)]
pub(crate) enum Expect {
    Within(Interval),
    /// This, times the reciprocal of the scale that the launch wrote.
    Scaled(Interval),
    OneOf(Vec<usize>),
}

impl Rule<'_> {
    /// The rule for a matrix that takes the first results.
    pub fn target(&self, dtype: DType) -> Target {
        let results = self.epilogue.map_or(1, |it| it.declared.out_results);
        Target {
            model: self.model.with_format(Format::of(dtype)),
            source: Source::Rounded,
            result: 0,
            pairing: self.pairing().if_split(results == 2),
            width: self.width(),
        }
    }

    /// That for each of a launch's outputs.
    pub fn targets(&self, outputs: &[Output]) -> Vec<Target> {
        let scales = outputs.iter().position(|it| it.arg.role == Role::ScaleOut);
        let target = |output: &Output| {
            let mut target = self.target(output.arg.dtype);
            match (output.arg.role, self.epilogue, scales) {
                (Role::Output(index), Some(epilogue), _) => {
                    let (earlier, later) = epilogue.declared.outputs.split_at(index.into());
                    let earlier = earlier.iter().map(|it| it.results).sum::<u32>();
                    target.result = (epilogue.declared.out_results + earlier) as usize;
                    target.pairing = self.pairing().if_split(later[0].results == 2);
                    target.source = output.reducer.map_or(Source::Rounded, Source::Reduced);
                }
                (Role::ScaleOut, ..) => {
                    let (of, columns) = (Format::of(outputs[0].arg.dtype), outputs[0].grid.cols);
                    target.source = Source::Scales { of, columns };
                }
                (.., Some(scales)) => target.source = Source::Quantised { scales },
                _ => {}
            }
            target
        };
        outputs.iter().map(target).collect()
    }
}

impl Target {
    /// The rule for one of a row's elements, unless the output has no rows. `results` must reach over
    /// all that it depends on.
    #[inline]
    pub fn in_row(&self, results: &Results, col: usize) -> Option<Expect> {
        let element = |col| {
            let (evaluation, half) = self.pairing.evaluation(col);
            results.get(evaluation, self.result + half)
        };
        let all = || results.all(self.result);
        Some(Expect::Within(match self.source {
            Source::Rounded => element(col),
            Source::Quantised { .. } => return Some(Expect::Scaled(single(element(col)))),
            Source::Scales { of, columns } => {
                let block = col * BLOCK..columns.min((col + 1) * BLOCK);
                scale(block.map(|col| single(element(col)).abs()).collect(), of)
            }
            Source::Reduced(Reducer::RowSum) => Total::from_iter(all()).sum(self.width),
            Source::Reduced(Reducer::RowMax) => Total::from_iter(all()).max(f64::NEG_INFINITY),
            Source::Reduced(Reducer::RowLogSumExp) => log_sum_exp(all(), self.width),
            Source::Reduced(Reducer::RowArgmax) => return Some(Expect::OneOf(argmax(all()))),
            Source::Reduced(Reducer::ColSum | Reducer::MaxAbs) => return None,
        }))
    }

    /// What one whole row adds to each element of an output that has no rows.
    pub fn totals(&self, results: &Results) -> Vec<Total> {
        let all = results.all(self.result);
        match self.source {
            Source::Reduced(Reducer::ColSum) => all.map(Total::from).collect(),
            Source::Reduced(Reducer::MaxAbs) => vec![all.map(Interval::abs).collect()],
            _ => Vec::new(),
        }
    }

    /// The rule for such an element, from the total of all rows, unless the output has rows.
    pub fn of_total(&self, total: Total) -> Option<Interval> {
        match self.source {
            Source::Reduced(Reducer::ColSum) => Some(total.sum(self.width)),
            Source::Reduced(Reducer::MaxAbs) => Some(total.max(0.0)),
            _ => None,
        }
    }

    /// What an element that holds `got` is held to. `scale` reads the scale of its block.
    #[inline]
    pub fn interval(&self, expect: &Expect, got: f64, scale: impl FnOnce() -> f64) -> Interval {
        match expect {
            Expect::Within(interval) => *interval,
            Expect::Scaled(value) => quantised(*value, scale() as f32, self.model.format),
            Expect::OneOf(indices) => match indices.iter().any(|&index| index as f64 == got) {
                // The slack admits no other integer, and tells that there was a choice.
                true if indices.len() > 1 => Interval::within(got, 0.25),
                true => Interval::within(got, 0.0),
                false => Interval::within(indices[0] as f64, 0.0),
            },
        }
    }
}

/// A value after it has been rounded to f32, which is what a quantiser takes.
fn single(value: Interval) -> Interval {
    value.map(|end| f64::from(end as f32))
}

/// amax / L, and at least 2⁻¹²⁷. It is NaN for a block with a value that is not finite.
fn scale(magnitudes: Total, of: Format) -> Interval {
    magnitudes.max(0.0).map(|amax| match amax.is_finite() {
        true => f64::from(amax as f32 / of.max as f32).max(power_of_two(-127)),
        false => f64::NAN,
    })
}

/// A value times the reciprocal of its scale, within the largest that dequantises to a finite f32.
fn quantised(value: Interval, scale: f32, format: Format) -> Interval {
    if scale.is_nan() {
        return Interval::within(f64::NAN, 0.0);
    }
    let largest = match (format.max as f32 * scale).is_finite() {
        true => format.max,
        false => format.max - format.spacing(format.max),
    };
    value.map(|end| f64::from(end as f32 * scale.recip()).clamp(-largest, largest))
}
