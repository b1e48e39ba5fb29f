//! The products that make up a launch, and single elements of its output.

use std::ops::Range;

use rayon::prelude::*;

use super::tolerance::Sum;
use crate::error::CheckError;
use crate::inputs::Inputs;
use crate::inputs::batches::groups;
use crate::memory::HostMemory;
use crate::memory::matrix::Matrix;

/// An element of an output.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Position {
    /// Its batch, or the expert whose group has its row.
    pub batch: usize,
    /// Its row. Those of a grouped GEMM count from the start of the output.
    pub row: usize,
    /// Its column.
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
    pub(crate) fn sum(&self, row: usize, col: usize) -> Sum {
        let mut sum = Sum {
            exact: 0.0,
            magnitude: 0.0,
        };
        for k in 0..self.a.frame.cols {
            let a = self.a.get(row, k);
            sum.exact += a * self.b.get(k, col);
            sum.magnitude += a.abs() * self.b.magnitude(k, col);
        }
        sum
    }
}

impl Inputs {
    /// The product of each batch or expert, in order.
    pub fn products(&self) -> Result<Vec<Product<'_>>, CheckError> {
        let rows = match &self.group_ends {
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
        let (a, b) = (self.a.batch(batch)?, self.b.batch(batch)?);
        Ok(Product { batch, rows, a, b })
    }

    /// Where an element lies in the output's memory.
    pub fn out_index(&self, at: Position) -> usize {
        self.out.batch(at.batch).index(at.row, at.col)
    }

    /// The first element of each product that is still poison in `out`, if there is one.
    pub(crate) fn unwritten(&self, out: &HostMemory) -> Result<Vec<Position>, CheckError> {
        if self.out.is_empty() {
            return Ok(Vec::new());
        }
        let first = |Product { batch, rows, .. }| {
            rows.into_par_iter().find_map_first(|row| {
                let col = out.first_poison(self.out.batch(batch).line(row))?;
                Some(Position { batch, row, col })
            })
        };
        Ok(self.products()?.into_iter().filter_map(first).collect())
    }

    /// At least `count` elements that a launch writes, if it writes any. They run from edge to edge
    /// of every batch or group, and some may be the same.
    pub fn sample(&self, count: usize) -> Result<Vec<Position>, CheckError> {
        let mut products = self.products()?;
        products.retain(|it| !it.rows.is_empty() && self.out.cols > 0);
        // A power of two, so that an odd step visits every column of the sample.
        let each = count
            .div_ceil(products.len().max(1))
            .max(2)
            .next_power_of_two();
        let step = (each * 2 / 5) | 1;
        let along = |index: usize, len: usize| index % each * (len - 1) / (each - 1);
        let spots = |Product { batch, rows, .. }| {
            (0..each).map(move |index| Position {
                batch,
                row: rows.start + along(index, rows.len()),
                col: along(index * step + batch, self.out.cols),
            })
        };
        Ok(products.into_iter().flat_map(spots).collect())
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
        assert_eq!(inputs.unwritten(&out).unwrap(), [at(23)]);
    }
}
