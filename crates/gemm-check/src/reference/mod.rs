//! The f64 matrix product, and how outputs are compared with it.

pub mod compare;
pub mod expect;
pub mod position;
pub mod rule;
pub mod sample;
pub mod tally;
pub mod tolerance;
pub mod total;

use std::ops::Range;

use gemm_dsl::Major;
use ndarray::linalg::general_mat_mul;
use ndarray::{ArrayView2, ArrayViewMut2, Axis, ShapeBuilder, ShapeError};
use rayon::prelude::*;

use crate::memory::filled;
use crate::memory::frame::Frame;
use crate::memory::matrix::Matrix;

/// Why a [`Reference`] could not compute a product.
pub type ReferenceError = Box<dyn std::error::Error + Send + Sync>;

/// Something that multiplies matrices in f64. No dimension that it is given is 0.
pub trait Reference {
    /// Prepares to multiply bands of rows by `b`.
    fn multiplier(&self, b: Factor<'_>) -> Result<Box<dyn Multiplier + '_>, ReferenceError>;
}

/// A [`Reference`] that holds its right-hand factor.
pub trait Multiplier {
    /// Writes the product of `a` and that factor to `product`, row-major and with no padding.
    fn multiply(&mut self, a: Factor<'_>, product: &mut [f64]) -> Result<(), ReferenceError>;
}

/// A matrix, or the magnitudes of its elements, to be read as f64.
#[derive(Clone, Copy, Debug)]
pub struct Factor<'a> {
    pub(crate) matrix: Matrix<'a>,
    pub(crate) magnitudes: bool,
}

impl<'a> Factor<'a> {
    /// The values of `matrix`.
    pub fn of(matrix: Matrix<'a>) -> Self {
        Self {
            matrix,
            magnitudes: false,
        }
    }

    /// The arrangement in which [`widen_into`](Self::widen_into) writes: dense, in storage order.
    pub fn frame(&self) -> Frame {
        let stored = self.matrix.frame;
        Frame::dense(stored.rows, stored.cols, stored.major)
    }

    /// Some of the lines, for converting a large factor a piece at a time.
    #[must_use]
    pub fn select_lines(self, lines: Range<usize>) -> Self {
        let matrix = match self.matrix.frame.major {
            Major::Row => self.matrix.select_rows(lines),
            Major::Col => self.matrix.t().select_rows(lines).t(),
        };
        Self { matrix, ..self }
    }

    /// Replaces the contents of `values` with the elements, times their scales.
    pub fn widen_into(&self, values: &mut Vec<f64>) -> Result<(), ReferenceError> {
        let frame = self.frame();
        if values.len() < frame.end() {
            *values = filled(0.0, frame.end())?;
        }
        values.truncate(frame.end());
        values
            .par_chunks_mut(frame.pitch.max(1))
            .with_min_len(crate::lines_per_task(frame.pitch))
            .enumerate()
            .for_each(|(line, values)| match self.magnitudes {
                true => self.matrix.line_magnitudes(line, values),
                false => self.matrix.widen_line(line, values),
            });
        Ok(())
    }
}

/// The reference that runs on all of the host's cores.
#[derive(Clone, Copy, Debug)]
pub struct Cpu;

impl Reference for Cpu {
    fn multiplier(&self, b: Factor<'_>) -> Result<Box<dyn Multiplier + '_>, ReferenceError> {
        let mut multiplier = CpuMultiplier {
            a: Vec::new(),
            b: Vec::new(),
            b_frame: b.frame(),
        };
        b.widen_into(&mut multiplier.b)?;
        Ok(Box::new(multiplier))
    }
}

struct CpuMultiplier {
    a: Vec<f64>,
    b: Vec<f64>,
    b_frame: Frame,
}

impl Multiplier for CpuMultiplier {
    fn multiply(&mut self, a: Factor<'_>, product: &mut [f64]) -> Result<(), ReferenceError> {
        a.widen_into(&mut self.a)?;
        let product = ArrayViewMut2::from_shape((a.frame().rows, self.b_frame.cols), product)?;
        multiply_in_parallel(
            array(&self.a, a.frame())?,
            array(&self.b, self.b_frame)?,
            product,
        );
        Ok(())
    }
}

fn array(values: &[f64], dense: Frame) -> Result<ArrayView2<'_, f64>, ShapeError> {
    ArrayView2::from_shape(
        (dense.rows, dense.cols).set_f(dense.major == Major::Col),
        values,
    )
}

/// Halves the product along its longer side until a piece is one thread's worth.
fn multiply_in_parallel(a: ArrayView2<f64>, b: ArrayView2<f64>, mut product: ArrayViewMut2<f64>) {
    const PIECE_SIDE: usize = 256;
    let (rows, cols) = product.dim();
    if rows.max(cols) <= PIECE_SIDE {
        general_mat_mul(1.0, &a, &b, 0.0, &mut product);
    } else if rows < cols {
        multiply_in_parallel(b.t(), a.t(), product.reversed_axes());
    } else {
        let (a_top, a_bottom) = a.split_at(Axis(0), rows / 2);
        let (top, bottom) = product.split_at(Axis(0), rows / 2);
        rayon::join(
            || multiply_in_parallel(a_top, b, top),
            || multiply_in_parallel(a_bottom, b, bottom),
        );
    }
}
