//! A borrowed matrix on the host.

use std::ops::Range;

use gemm_dsl::{DType, Major};
use rayon::prelude::*;
use twox_hash::XxHash64;

use super::HostMemory;
use super::block::Group;
use super::codes::Codes;
use super::frame::Frame;
use super::grid::Grid;
use super::scalar::{Scalar, with_scalar};
use crate::error::CheckError;

/// A borrowed matrix on the host, of any element type and layout.
#[derive(Clone, Copy, Debug)]
pub struct Matrix<'a> {
    pub(crate) dtype: DType,
    /// It counts values, not pairs of them.
    pub(crate) frame: Frame,
    pub(crate) bytes: &'a [u8],
    scaling: Option<Scaling<'a>>,
    /// Where the values come from instead, if they are integer or GGUF weights.
    codes: Option<Codes<'a>>,
    /// Which stored row each of its rows is, if they are gathered.
    list: Option<RowList<'a>>,
}

/// Indices of the rows of a row-major matrix. One outside them stands for a row of zeros.
#[derive(Clone, Copy, Debug)]
struct RowList<'a> {
    memory: &'a HostMemory,
    grid: Grid,
    /// The entry for the matrix's first row.
    first: usize,
    stored_rows: usize,
}

/// What multiplies the elements of a [`Matrix`].
#[derive(Clone, Copy, Debug)]
pub(crate) struct Scaling<'a> {
    pub memory: &'a HostMemory,
    pub grid: Grid,
    /// The values that share a scale, along the grid's rows and along its columns.
    pub block: [usize; 2],
    pub global: f64,
    /// Whether the matrix's rows run along the grid's columns.
    pub is_transposed: bool,
    /// Where the matrix starts within its operand, in the order of `block`.
    pub origin: [usize; 2],
}

impl Scaling<'_> {
    /// Turns a pair of the matrix's row and column into the grid's order, or back.
    fn orient(&self, [row, col]: [usize; 2]) -> [usize; 2] {
        if self.is_transposed {
            [col, row]
        } else {
            [row, col]
        }
    }

    /// The scale of a value, and how many rows and columns from there on share it.
    fn at(&self, position: [usize; 2]) -> (f64, [usize; 2]) {
        let position = self.orient(position);
        let [(row, down), (col, across)] = [0, 1].map(|axis| {
            let (index, block) = (self.origin[axis] + position[axis], self.block[axis]);
            (index / block, block - index % block)
        });
        let scale = self.memory.get(self.grid.index(row, col));
        (scale * self.global, self.orient([down, across]))
    }
}

impl<'a> Matrix<'a> {
    /// A row-major matrix with no padding. Use [`t`](Self::t) for a column-major one.
    pub fn new<T: Scalar>(elements: &'a [T], rows: usize, cols: usize) -> Result<Self, CheckError> {
        Self::framed(elements, Frame::dense(rows, cols, Major::Row))
    }

    /// The matrix at `frame` within `elements`.
    pub fn framed<T: Scalar>(elements: &'a [T], frame: Frame) -> Result<Self, CheckError> {
        let len = elements.len();
        if frame.end() > len || frame.pitch < frame.line_len() {
            return Err(CheckError::DoesNotFit { frame, len });
        }
        Ok(Self {
            dtype: T::KIND,
            frame: frame.unpacked(T::KIND.packing() as usize),
            bytes: bytemuck::cast_slice(elements),
            scaling: None,
            codes: None,
            list: None,
        })
    }

    /// The `[K, N]` matrix that stored weights stand for.
    pub(crate) fn decoding(dtype: DType, codes: Codes<'a>) -> Self {
        Self {
            dtype,
            frame: Frame::dense(codes.k(), codes.frame.lines(), Major::Col),
            bytes: &[],
            scaling: None,
            codes: Some(codes),
            list: None,
        }
    }

    /// The number of its columns.
    pub fn cols(&self) -> usize {
        self.frame.cols
    }

    /// The transpose.
    #[must_use]
    pub fn t(self) -> Self {
        let scaling = self.scaling.map(|scaling| Scaling {
            is_transposed: !scaling.is_transposed,
            ..scaling
        });
        Self {
            frame: self.frame.t(),
            scaling,
            ..self
        }
    }

    /// The value of an element, times its scales.
    ///
    /// # Panics
    /// If there is no such element.
    pub fn get(&self, row: usize, col: usize) -> f64 {
        assert!(
            row < self.frame.rows && col < self.frame.cols,
            "a {}x{} matrix has no element ({row}, {col})",
            self.frame.rows,
            self.frame.cols
        );
        let Some(row) = self.stored_row(row) else {
            return 0.0;
        };
        let index = self.frame.index(row, col);
        if let Some(codes) = &self.codes {
            return codes.get(index, Group::weight);
        }
        let scale = self.scaling.map_or(1.0, |it| it.at([row, col]).0);
        scale * with_scalar!(self.dtype, T => T::unpack(self.elements(), index))
    }

    /// What an element's errors are relative to: its magnitude, or the sum of those of a weight's parts.
    pub(crate) fn magnitude(&self, row: usize, col: usize) -> f64 {
        match &self.codes {
            Some(codes) => codes.get(self.frame.index(row, col), Group::magnitude),
            None => self.get(row, col).abs(),
        }
    }

    /// The largest magnitude in each row.
    pub(crate) fn largest_of_rows(&self) -> Vec<f64> {
        let of_row = |row| {
            let magnitudes = (0..self.frame.cols).map(|col| self.magnitude(row, col));
            magnitudes.fold(0.0, f64::max)
        };
        (0..self.frame.rows)
            .into_par_iter()
            .with_min_len(crate::lines_per_task(self.frame.cols))
            .map(of_row)
            .collect()
    }

    pub(crate) fn scaled(self, scaling: Scaling<'a>) -> Self {
        Self {
            scaling: Some(scaling),
            ..self
        }
    }

    /// The rows that a column of indices picks.
    pub(crate) fn gathered(mut self, memory: &'a HostMemory, grid: Grid) -> Self {
        let stored_rows = std::mem::replace(&mut self.frame.rows, grid.rows);
        self.list = Some(RowList {
            memory,
            grid,
            first: 0,
            stored_rows,
        });
        self
    }

    /// Where a row is stored, unless it is one of zeros.
    fn stored_row(&self, row: usize) -> Option<usize> {
        let Some(list) = self.list else {
            return Some(row);
        };
        let index = list.memory.get(list.grid.index(list.first + row, 0));
        (0.0..list.stored_rows as f64)
            .contains(&index)
            .then_some(index as usize)
    }

    pub(crate) fn select_rows(mut self, rows: Range<usize>) -> Self {
        if let Some(list) = &mut self.list {
            (list.first, self.frame.rows) = (list.first + rows.start, rows.len());
            return self;
        }
        if let Some(scaling) = &mut self.scaling {
            scaling.origin[usize::from(scaling.is_transposed)] += rows.start;
        }
        self.frame = self.frame.select_rows(rows);
        self
    }

    /// The matrix or its transpose, whichever has the lines as its rows.
    pub(crate) fn by_lines(self) -> Self {
        match self.frame.major {
            Major::Row => self,
            Major::Col => self.t(),
        }
    }

    /// Writes the [magnitudes](Self::magnitude) of a line.
    pub(crate) fn line_magnitudes(&self, line: usize, values: &mut [f64]) {
        if let Some(codes) = &self.codes {
            return codes.read(self.frame.line(line).start, values, Group::magnitude);
        }
        self.widen_line(line, values);
        values.iter_mut().for_each(|value| *value = value.abs());
    }

    /// Writes the values of a line, times their scales.
    pub(crate) fn widen_line(&self, line: usize, values: &mut [f64]) {
        if let Some(codes) = &self.codes {
            return codes.read(self.frame.line(line).start, values, Group::weight);
        }
        let Some(line) = self.stored_row(line) else {
            return values.fill(0.0);
        };
        with_scalar!(self.dtype, T => {
            let elements = self.elements();
            for (value, index) in values.iter_mut().zip(self.frame.line(line)) {
                *value = T::unpack(elements, index);
            }
        });
        let Some(scaling) = self.by_lines().scaling else {
            return;
        };
        let mut done = 0;
        while done < values.len() {
            let (scale, [_, run]) = scaling.at([line, done]);
            let run = run.min(values.len() - done);
            values[done..][..run]
                .iter_mut()
                .for_each(|value| *value *= scale);
            done += run;
        }
    }

    /// The elements of a line, for a type that has one value in each.
    fn line<T: Scalar>(&self, line: usize) -> &'a [T] {
        &self.elements()[self.frame.line(line)]
    }

    /// A hash of the elements' bits, which the padding and the offset do not change.
    pub(crate) fn hash(&self) -> u64 {
        let lines = if self.frame.is_empty() {
            0
        } else {
            self.frame.lines()
        };
        let hash_line = |line| {
            let bytes = with_scalar!(self.dtype, T => bytemuck::cast_slice(self.line::<T>(line)));
            XxHash64::oneshot(0, bytes)
        };
        let hashes: Vec<u64> = (0..lines)
            .into_par_iter()
            .with_min_len(crate::lines_per_task(self.frame.pitch))
            .map(hash_line)
            .collect();
        XxHash64::oneshot(0, bytemuck::cast_slice(&hashes))
    }

    fn elements<T: Scalar>(&self) -> &'a [T] {
        bytemuck::cast_slice(self.bytes)
    }
}
