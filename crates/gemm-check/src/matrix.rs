//! A borrowed matrix on the host.

use gemm_dsl::{DType, Major};
use rayon::prelude::*;
use twox_hash::XxHash64;

use crate::error::CheckError;
use crate::frame::Frame;
use crate::scalar::{Scalar, with_scalar};

/// A borrowed matrix on the host, of any element type and layout.
#[derive(Clone, Copy, Debug)]
pub struct Matrix<'a> {
    pub(crate) dtype: DType,
    pub(crate) frame: Frame,
    bytes: &'a [u8],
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
            frame,
            bytes: bytemuck::cast_slice(elements),
        })
    }

    /// The transpose.
    #[must_use]
    pub fn t(self) -> Self {
        self.reframed(self.frame.t())
    }

    /// The value of an element.
    ///
    /// # Panics
    /// If there is no such element.
    pub fn get(&self, row: usize, col: usize) -> f64 {
        assert!(
            row < self.frame.rows && col < self.frame.cols,
            "no element ({row}, {col})"
        );
        with_scalar!(self.dtype, T => self.elements::<T>()[self.frame.index(row, col)].widen())
    }

    pub(crate) fn reframed(self, frame: Frame) -> Self {
        Self { frame, ..self }
    }

    pub(crate) fn line<T: Scalar>(&self, line: usize) -> &'a [T] {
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
        let hashes: Vec<u64> = (0..lines).into_par_iter().map(hash_line).collect();
        XxHash64::oneshot(0, bytemuck::cast_slice(&hashes))
    }

    fn elements<T: Scalar>(&self) -> &'a [T] {
        bytemuck::cast_slice(self.bytes)
    }
}
