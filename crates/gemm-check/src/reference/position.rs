//! The products that make up a launch, and single elements of its output.

use std::ops::Range;

use rayon::prelude::*;

use gemm_dsl::Major;

use super::rule::Rule;
use super::tolerance::{ErrorModel, Sum, Tolerance};
use crate::error::CheckError;
use crate::inputs::Inputs;
use crate::inputs::batches::{groups, run_of_k};
use crate::inputs::outputs::Output;
use crate::memory::HostMemory;
use crate::memory::format::Format;
use crate::memory::matrix::Matrix;

/// An element of an output, or an evaluation of the epilogue.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Position {
    /// Its batch, or the expert whose group has its row.
    pub batch: usize,
    /// Its row. Those of a grouped GEMM count from the start of the output.
    pub row: usize,
    /// Its column. That of an evaluation counts pairs, if the epilogue takes those.
    pub col: usize,
}

/// What one batch or one expert multiplies.
#[derive(Clone, Debug)]
pub struct Product<'a> {
    /// The batch or the expert.
    pub batch: usize,
    /// The rows of `a` that it takes, and of the output that it writes.
    pub rows: Range<usize>,
    /// All rows of its `a`.
    pub a: Matrix<'a>,
    /// Its `b`.
    pub b: Matrix<'a>,
}

impl Product<'_> {
    /// The sums in some columns of a row.
    pub(crate) fn sums(&self, row: usize, columns: &[usize]) -> Vec<Sum> {
        let k = self.a.frame.cols;
        let a = Vec::from_iter((0..k).map(|k| self.a.get(row, k)));
        let largest_of_a = a.iter().fold(0.0, |most, it| it.abs().max(most));
        let sum = |[values, magnitudes]: &mut [Vec<f64>; 2], &col: &usize| {
            if self.b.frame.major == Major::Col {
                self.b.widen_line(col, values);
                self.b.line_magnitudes(col, magnitudes);
            } else {
                for k in 0..k {
                    (values[k], magnitudes[k]) = (self.b.get(k, col), self.b.magnitude(k, col));
                }
            }
            let add = |sum: Sum, k: usize| Sum {
                exact: sum.exact + a[k] * values[k],
                magnitude: sum.magnitude + a[k].abs() * magnitudes[k],
                largest: sum.largest.max(largest_of_a * magnitudes[k]),
            };
            (0..k).fold(Sum::default(), add)
        };
        let scratch = || [vec![0.0; k], vec![0.0; k]];
        columns
            .par_iter()
            .with_min_len(crate::lines_per_task(k))
            .map_init(scratch, sum)
            .collect()
    }

    /// The first of its elements in an output that is still poison, if there is one.
    pub(crate) fn first_poison(&self, output: &Output, memory: &HostMemory) -> Option<Position> {
        let (batch, grid) = (self.batch, output.grid.batch(self.batch));
        let rows = if grid.cols > 0 {
            output.rows_of(self)
        } else {
            0..0
        };
        let rows = rows
            .into_par_iter()
            .with_min_len(crate::lines_per_task(grid.cols));
        rows.find_map_first(|row| {
            let mut runs = grid.runs(row..row + 1).enumerate();
            let col = runs.find_map(|(first, run)| Some(first + memory.first_poison(run)?))?;
            Some(Position { batch, row, col })
        })
    }
}

impl Inputs {
    /// The product of each batch or expert, in order.
    pub fn products(&self) -> Result<Vec<Product<'_>>, CheckError> {
        let rows = match self.group_ends.as_ref().filter(|_| !self.groups_k) {
            Some(ends) => groups(ends, self.out.rows),
            None => vec![0..self.out.rows; self.out.batches.count],
        };
        let product = |(batch, rows)| self.product(batch, rows);
        rows.into_iter().enumerate().map(product).collect()
    }

    pub(crate) fn product(
        &self,
        batch: usize,
        rows: Range<usize>,
    ) -> Result<Product<'_>, CheckError> {
        let (mut a, mut b) = (self.a.batch(batch)?, self.b.batch(batch)?);
        if let Some(list) = &self.gather {
            a = a.gathered(&list.memory, list.grid.batch(batch));
        }
        if let Some(ends) = self.group_ends.as_ref().filter(|_| self.groups_k) {
            let run = run_of_k(ends, batch, b.frame.rows);
            (a, b) = (a.t().select_rows(run.clone()).t(), b.select_rows(run));
        }
        Ok(Product { batch, rows, a, b })
    }

    /// Where an element lies in the output's memory.
    pub fn out_index(&self, at: Position) -> usize {
        self.out.batch(at.batch).index(at.row, at.col)
    }

    /// The exact operands of one evaluation, but for its folds: its sum or two, then each input's values.
    pub fn operands(&self, at: Position) -> Result<Vec<f64>, CheckError> {
        let columns = Vec::from_iter(self.rule(self.tolerance).pairing().columns(at.col));
        let product = self.product(at.batch, at.row..at.row + 1)?;
        let sums = product.sums(at.row, &columns).into_iter();
        let inputs = self.epilogue.iter().flat_map(|it| it.values(at));
        Ok(sums.map(|sum| sum.exact).chain(inputs).collect())
    }

    /// How often the epilogue runs in a row: N times, or once for each pair.
    pub(crate) fn evaluations(&self) -> Result<usize, CheckError> {
        let n = match self.b.frame.batches.count {
            0 => 0,
            _ => self.b.matrix()?.frame.cols,
        };
        Ok(n / self.rule(self.tolerance).pairing().len())
    }

    pub(crate) fn rule(&self, tolerance: Tolerance) -> Rule<'_> {
        let packing = self.a.memory.dtype().packing() as usize;
        let mut k = self.a.frame.unpacked(packing).cols;
        if let Some(ends) = self.group_ends.as_ref().filter(|_| self.groups_k) {
            let depths = (0..ends.len()).map(|expert| run_of_k(ends, expert, k).len());
            k = depths.max().unwrap_or(0);
        }
        Rule {
            model: ErrorModel::new(Format::of(self.out_type), k, tolerance),
            epilogue: self.epilogue.as_ref(),
        }
    }

    pub(crate) fn has_batches(&self) -> bool {
        self.group_ends.is_some() || self.out.batches.count != 1
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Case, Shape};

    #[test]
    fn one_unwritten_element_is_found_and_padding_is_not() {
        let spec = "precision: bf16, batch: strided".parse().unwrap();
        let case = Case::new(Shape { m: 3, n: 5, k: 2 }).batches(2);
        let inputs = Inputs::of(&spec, &case).unwrap();
        let mut out = inputs.blank_output().unwrap();
        let at = |index: usize| Position {
            batch: index / 15,
            row: index / 5 % 3,
            col: index % 5,
        };
        for index in (0..30).filter(|&index| index != 23) {
            out.set(inputs.out_index(at(index)), 1.0);
        }
        let (products, output) = (inputs.products().unwrap(), &inputs.outputs()[0]);
        let found = [0, 1].map(|batch| products[batch].first_poison(output, &out));
        assert_eq!(found, [None, Some(at(23))]);
    }
}
