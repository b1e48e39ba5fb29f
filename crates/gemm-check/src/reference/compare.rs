//! Compares every element of an output with the reference, a band of rows at a time.

use std::ops::Range;

use gemm_dsl::{DType, Major};
use rayon::prelude::*;

use super::expect::{BLOCK, Source, Target};
use super::position::{Position, Product};
use super::rule::Rule;
use super::tally::{Outcome, Tally};
use super::tolerance::{ErrorModel, Sum, Tolerance};
use super::total::Total;
use super::{Cpu, Factor, Multiplier, Reference};
use crate::error::CheckError;
use crate::memory::filled;
use crate::memory::format::Format;
use crate::memory::grid::Grid;
use crate::memory::matrix::Matrix;
use crate::memory::scalar::read;

/// A band holds about this many f64 values, so that a huge product needs little memory.
const BAND_LEN: usize = 1 << 22;

/// Compares every element of the row-major `out` with `a · b`, computed in f64 on the host.
///
/// ```
/// use gemm_check::{Matrix, Tolerance, compare};
///
/// let x = Matrix::new(&[1.0f32, 2.0], 1, 2)?;
/// let w = Matrix::new(&[3.0f32, 4.0, 5.0, 6.0], 2, 2)?;
/// assert!(compare(x, w.t(), Matrix::new(&[11.0f32, 17.0], 1, 2)?, Tolerance::Exact).is_ok());
/// assert!(compare(x, w.t(), Matrix::new(&[13.0f32, 16.0], 1, 2)?, Tolerance::Bound).is_err());
/// # Ok::<(), gemm_check::CheckError>(())
/// ```
pub fn compare(
    a: Matrix<'_>,
    b: Matrix<'_>,
    out: Matrix<'_>,
    tolerance: Tolerance,
) -> Result<Outcome, CheckError> {
    if out.frame.major == Major::Col {
        return Err(CheckError::ColumnMajorOutput);
    }
    if matches!(out.dtype, DType::E2m1 | DType::E8m0) {
        return Err(CheckError::OutputType(out.dtype));
    }
    let (m, n, k) = (a.frame.rows, b.frame.cols, a.frame.cols);
    if (b.frame.rows, out.frame.rows, out.frame.cols) != (k, m, n) {
        let [a, b, out] = [a, b, out].map(|matrix| [matrix.frame.rows, matrix.frame.cols]);
        return Err(CheckError::Shapes { a, b, out });
    }
    let rule = Rule {
        model: ErrorModel::new(Format::of(out.dtype), k, tolerance),
        epilogue: None,
    };
    let product = Product {
        batch: 0,
        rows: 0..m,
        a,
        b,
    };
    let written = vec![Written {
        dtype: out.dtype,
        bytes: out.bytes,
        grid: out.frame.grid(),
    }];
    tally_each(&product, &[written], &[rule.target(out.dtype)], rule, &Cpu)?
        .remove(0)
        .verdict("out", false, out.hash())
}

/// One batch of an output.
pub(crate) struct Written<'a> {
    pub dtype: DType,
    pub bytes: &'a [u8],
    pub grid: Grid,
}

impl Written<'_> {
    /// An element's value, and whether it is poison.
    #[inline]
    fn read(&self, row: usize, col: usize) -> (f64, bool) {
        read(self.dtype, self.bytes, self.grid.index(row, col))
    }
}

/// What some rows of a product have shown.
#[derive(Clone)]
struct Findings {
    /// For each output of each launch.
    tallies: Vec<Tally>,
    /// For each element of each output that has no rows, unless there was no row.
    totals: Vec<Vec<Total>>,
}

impl Findings {
    fn then(mut self, later: Self) -> Self {
        for (totals, later) in self.totals.iter_mut().zip(later.totals) {
            if totals.is_empty() {
                *totals = later;
            } else {
                (totals.iter_mut().zip(later)).for_each(|(total, later)| *total = total.and(later));
            }
        }
        self.tallies = Tally::each_then(self.tallies, later.tallies);
        self
    }
}

/// Judges what one product wrote to each output of several launches, for the price of one reference.
pub(crate) fn tally_each(
    product: &Product<'_>,
    launches: &[Vec<Written<'_>>],
    targets: &[Target],
    rule: Rule<'_>,
    reference: &dyn Reference,
) -> Result<Vec<Tally>, CheckError> {
    let Findings {
        mut tallies,
        totals,
    } = judge_rows(product, launches, targets, rule, reference)?;
    let each = launches
        .iter()
        .flat_map(|it| it.iter().zip(targets).zip(&totals));
    for (tally, ((written, target), totals)) in tallies.iter_mut().zip(each) {
        let total = |col| totals.get(col).copied().unwrap_or_default();
        let intervals = (0..written.grid.cols).map_while(|col| target.of_total(total(col)));
        for (col, interval) in intervals.enumerate() {
            let (batch, row, (got, unwritten)) = (product.batch, 0, written.read(0, col));
            tally.add(
                target.model,
                Position { batch, row, col },
                interval,
                got,
                unwritten,
            );
        }
    }
    Ok(tallies)
}

fn judge_rows(
    product: &Product<'_>,
    launches: &[Vec<Written<'_>>],
    targets: &[Target],
    rule: Rule<'_>,
    reference: &dyn Reference,
) -> Result<Findings, CheckError> {
    let Product {
        batch,
        a,
        b,
        ref rows,
    } = *product;
    let (n, k) = (b.frame.cols, a.frame.cols);
    let nothing = || Findings {
        tallies: vec![Tally::default(); launches.len() * targets.len()],
        totals: vec![Vec::new(); targets.len()],
    };
    if rows.is_empty() || launches.iter().flatten().all(|it| it.grid.cols == 0) {
        return Ok(nothing());
    }
    let band_rows = (BAND_LEN / n.max(k).max(1)).max(64).min(rows.len());
    let band = |magnitudes, needed: bool| {
        let multiplier = needed.then(|| {
            reference.multiplier(Factor {
                matrix: b,
                magnitudes,
            })
        });
        let multiplier = multiplier.transpose().map_err(CheckError::Reference)?;
        Ok::<_, CheckError>(Band {
            multiplier,
            magnitudes,
            values: filled(0.0, band_rows * n)?,
        })
    };
    let mut exact = band(false, n * k > 0)?;
    let mut magnitude = band(true, n * k > 0 && !rule.model.sums_are_exact)?;
    let largest = (rule.model.of_largest)
        .map(|_| [a.select_rows(rows.clone()), b.t()].map(|it| it.largest_of_rows()));

    let judge_row = |row: usize, exact: &[f64], magnitude: &[f64]| {
        let results = rule.results([batch, row], 0..n / rule.pairing().len(), |col| Sum {
            exact: exact[col],
            magnitude: magnitude[col],
            largest: largest
                .as_ref()
                .map_or(0.0, |[a, b]| a[row - rows.start] * b[col]),
        });
        let mut findings = nothing();
        for (output, target) in targets.iter().enumerate() {
            findings.totals[output] = target.totals(&results);
            let columns = 0..launches[0][output].grid.cols;
            let expects = columns.map_while(|col| target.in_row(&results, col));
            for (col, expect) in expects.enumerate() {
                let tallies = findings.tallies[output..].iter_mut().step_by(targets.len());
                for (tally, written) in tallies.zip(launches) {
                    let (got, unwritten) = written[output].read(row, col);
                    let interval = target.interval(&expect, got, || match target.source {
                        Source::Quantised { scales } => written[scales].read(row, col / BLOCK).0,
                        _ => 1.0,
                    });
                    tally.add(
                        target.model,
                        Position { batch, row, col },
                        interval,
                        got,
                        unwritten,
                    );
                }
            }
        }
        findings
    };
    let mut findings = nothing();
    for first_row in rows.clone().step_by(band_rows) {
        let rows = first_row..rows.end.min(first_row + band_rows);
        let exact = exact.compute(a, rows.clone(), n)?;
        let magnitude = magnitude.compute(a, rows.clone(), n)?;
        let band = (rows.into_par_iter().enumerate())
            .with_min_len(crate::lines_per_task(n))
            .map(|(line, row)| judge_row(row, &exact[line * n..], &magnitude[line * n..]))
            .reduce(nothing, Findings::then);
        findings = findings.then(band);
    }
    Ok(findings)
}

/// Some rows of `a · b` or of `|a| · |b|`. With no multiplier they are zeros.
struct Band<'a> {
    multiplier: Option<Box<dyn Multiplier + 'a>>,
    magnitudes: bool,
    values: Vec<f64>,
}

impl Band<'_> {
    fn compute(
        &mut self,
        a: Matrix<'_>,
        rows: Range<usize>,
        n: usize,
    ) -> Result<&[f64], CheckError> {
        let values = &mut self.values[..rows.len() * n];
        if let Some(multiplier) = &mut self.multiplier {
            let matrix = a.select_rows(rows);
            let a = Factor {
                matrix,
                magnitudes: self.magnitudes,
            };
            multiplier
                .multiply(a, values)
                .map_err(CheckError::Reference)?;
        }
        Ok(values)
    }
}
