//! The position of a matrix in a flat run of elements.

use std::ops::Range;

use gemm_dsl::{DType, Major};

use super::grid::{Grid, Order};
use crate::inputs::batches::Batches;

/// TMA takes only pitches that are a multiple of this.
const PITCH_ALIGNMENT_BYTES: usize = 16;

/// The position of a matrix in a flat run of elements.
///
/// An element of e2m1 is a byte of two values, so the contiguous side counts half of them.
///
/// A *line* is what lies contiguously: a row of a row-major matrix, a column of a column-major one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Frame {
    /// The number of logical rows.
    pub rows: usize,
    /// The number of logical columns.
    pub cols: usize,
    /// Whether the lines are rows or columns.
    pub major: Major,
    /// The index of the first element.
    pub start: usize,
    /// The distance between lines, in elements.
    pub pitch: usize,
    /// The matrices of this form. All else describes the first.
    pub batches: Batches,
}

impl Frame {
    /// A matrix that starts at 0 and has no padding.
    pub fn dense(rows: usize, cols: usize, major: Major) -> Self {
        let frame = Self {
            rows,
            cols,
            major,
            start: 0,
            pitch: 0,
            batches: Batches::ONE,
        };
        Self {
            pitch: frame.line_len(),
            ..frame
        }
    }

    /// A matrix that starts at 0, with the least padding that gives a 16-byte pitch.
    pub fn aligned(rows: usize, cols: usize, major: Major, dtype: DType) -> Self {
        let dense = Self::dense(rows, cols, major);
        let step = PITCH_ALIGNMENT_BYTES / dtype.bytes() as usize;
        Self {
            pitch: dense.pitch.next_multiple_of(step),
            ..dense
        }
    }

    /// The number of lines.
    pub fn lines(&self) -> usize {
        match self.major {
            Major::Row => self.rows,
            Major::Col => self.cols,
        }
    }

    /// The number of elements in a line.
    pub fn line_len(&self) -> usize {
        match self.major {
            Major::Row => self.cols,
            Major::Col => self.rows,
        }
    }

    /// The index after the last line of the last batch, and its padding.
    pub fn end(&self) -> usize {
        let len = self.batches.span(self.lines().saturating_mul(self.pitch));
        len.saturating_add(self.start)
    }

    /// The matrix that one batch uses.
    #[must_use]
    pub fn batch(self, batch: usize) -> Self {
        Self {
            start: self.start + self.batches.offset(batch),
            batches: Batches::ONE,
            ..self
        }
    }

    /// The index of an element.
    pub fn index(&self, row: usize, col: usize) -> usize {
        match self.major {
            Major::Row => self.start + row * self.pitch + col,
            Major::Col => self.start + col * self.pitch + row,
        }
    }

    /// The transpose, over the same elements.
    #[must_use]
    pub fn t(self) -> Self {
        let major = match self.major {
            Major::Row => Major::Col,
            Major::Col => Major::Row,
        };
        Self {
            rows: self.cols,
            cols: self.rows,
            major,
            ..self
        }
    }

    /// The batches, lines and elements of a line, and the distances between the first two.
    pub(crate) fn stored(&self) -> ([usize; 3], [usize; 2]) {
        let Batches { count, stride } = self.batches;
        ([count, self.lines(), self.line_len()], [stride, self.pitch])
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.rows == 0 || self.cols == 0
    }

    /// The indices of a line's elements.
    pub(crate) fn line(&self, line: usize) -> Range<usize> {
        let start = self.start + line * self.pitch;
        start..start + self.line_len()
    }

    /// The same places, by their strides.
    pub(crate) fn grid(self) -> Grid {
        Grid {
            rows: self.rows,
            cols: self.cols,
            start: self.start,
            order: Order::Strided(match self.major {
                Major::Row => [self.pitch, 1],
                Major::Col => [1, self.pitch],
            }),
            batches: self.batches,
        }
    }

    pub(crate) fn select_rows(self, rows: Range<usize>) -> Self {
        Self {
            rows: rows.len(),
            start: self.index(rows.start, 0),
            ..self
        }
    }

    /// The same matrix, counted in values of which each element holds `packing`.
    pub(crate) fn unpacked(self, packing: usize) -> Self {
        match self.major {
            Major::Row => Self {
                cols: self.cols * packing,
                start: self.start * packing,
                pitch: self.pitch * packing,
                ..self
            },
            Major::Col => self.t().unpacked(packing).t(),
        }
    }
}
