//! Which elements of its memory a view covers.

use std::fmt;
use std::ops::{Bound, Range, RangeBounds};

use gemm_dsl::{DType, Major, Matrix};

use super::Batches;
use crate::{Error, Result};

/// Contiguous lines (rows or columns), a pitch apart. All counts are in elements.
#[derive(Clone, Copy)]
pub struct Extent {
    pub dtype: DType,
    pub major: Major,
    pub rows: usize,
    pub cols: usize,
    pub batches: Batches,
    pub(super) offset: usize,
    pitch: usize,
}

impl Extent {
    pub fn dense(dtype: DType, rows: usize, cols: usize) -> Self {
        Self {
            dtype,
            major: Major::Row,
            rows,
            cols,
            batches: Batches::ONE,
            offset: 0,
            pitch: cols,
        }
    }

    /// Row-major matrices in memory of `len` elements.
    pub fn within(
        dtype: DType,
        len: usize,
        offset: usize,
        [count, rows, cols]: [usize; 3],
        [stride, pitch]: [usize; 2],
    ) -> Result<Self> {
        let batches = Batches { count, stride };
        let needed = batches
            .span([rows, cols], [pitch, 1])
            .saturating_add(offset as u128);
        if needed > len as u128 {
            return Err(Error::memory(format!(
                "a {rows}x{cols} view at offset {offset} with a pitch of {pitch}{batches} needs \
                 {needed} elements, and its memory has {len}"
            )));
        }
        Ok(Self {
            offset,
            pitch: if rows > 1 && cols > 0 && count > 0 {
                pitch
            } else {
                cols
            },
            batches,
            ..Self::dense(dtype, rows, cols)
        })
    }

    /// The rows of a row-major extent, as `count` matrices.
    pub fn batched(self, count: usize) -> Result<Self> {
        let (batches, rows) = self.batches.split(count, self.rows, self.pitch)?;
        let pitch = if rows > 1 { self.pitch } else { self.cols };
        Ok(Self {
            rows,
            pitch,
            batches,
            ..self
        })
    }

    /// Refuses a row-major extent in which two elements may share an address. Batches either follow
    /// one another, or lie side by side within the pitch.
    pub fn disjoint(self) -> Result<Self> {
        let Self {
            rows,
            cols,
            pitch,
            batches,
            ..
        } = self;
        if pitch < cols {
            return Err(Error::memory(format!(
                "the rows of a mutable {rows}x{cols} view overlap: its pitch is {pitch}, and needs \
                 to be at least {cols}"
            )));
        }
        let Batches { count, stride } = batches;
        let one = Batches::ONE.span([rows, cols], [pitch, 1]);
        let interleave = stride >= cols && batches.span([1, cols], [0, 1]) <= pitch as u128;
        if count > 1 && (stride as u128) < one && !interleave {
            return Err(Error::memory(format!(
                "the {count} batches of a mutable {rows}x{cols} view overlap: their stride is \
                 {stride}, and needs to be at least {one}, or else to set them side by side within \
                 the pitch of {pitch}"
            )));
        }
        Ok(self)
    }

    pub fn transposed(self) -> Self {
        let major = if self.major == Major::Row {
            Major::Col
        } else {
            Major::Row
        };
        Self {
            major,
            rows: self.cols,
            cols: self.rows,
            ..self
        }
    }

    /// The same elements in a layout, if they lie so. One row or one column of adjacent elements fits
    /// either, unless its bytes hold pairs.
    pub fn in_layout(self, major: Major) -> Option<Self> {
        if self.major == major {
            return Some(self);
        }
        let (lines, line_length) = self.by_line(self.rows, self.cols);
        let fits = lines <= 1 || line_length == 0 || (line_length == 1 && self.pitch == 1);
        (fits && self.dtype.packing() == 1).then_some(Self {
            major,
            pitch: lines,
            ..self
        })
    }

    pub fn slice(
        self,
        rows: impl RangeBounds<usize>,
        cols: impl RangeBounds<usize>,
    ) -> Result<Self> {
        let (rows, cols) = (
            range("rows", rows, self.rows)?,
            range("columns", cols, self.cols)?,
        );
        let (line, within) = self.by_line(rows.start, cols.start);
        // An empty slice may start past the end, where its offset could overflow.
        let is_empty = rows.is_empty() || cols.is_empty() || self.batches.count == 0;
        let offset = self.offset
            + if is_empty {
                0
            } else {
                line * self.pitch + within
            };
        Ok(Self {
            rows: rows.len(),
            cols: cols.len(),
            offset,
            ..self
        })
    }

    /// The matrix in memory that starts at `base`. Its sides must have been checked to fit 32 bits.
    pub fn at(self, base: u64) -> Matrix {
        let (lines, line_length) = self.by_line(self.rows, self.cols);
        let bytes = |elements: usize| (elements as u64).saturating_mul(self.dtype.bytes().into());
        Matrix {
            dtype: self.dtype,
            address: base.wrapping_add(bytes(self.offset)),
            lines: lines as u32,
            line_length: line_length as u32,
            pitch_bytes: bytes(self.pitch),
            batches: self.batches.of(self.dtype),
        }
    }

    /// The rows and columns in values, of which an element may hold two along its line.
    pub fn values(self) -> (usize, usize) {
        let (down, across) = self.by_line(1, self.dtype.packing() as usize);
        (
            self.rows.saturating_mul(down),
            self.cols.saturating_mul(across),
        )
    }

    /// The elements from one row to the next, and from one column to the next.
    pub fn strides(self) -> [usize; 2] {
        self.by_line(self.pitch, 1).into()
    }

    fn by_line(self, row: usize, col: usize) -> (usize, usize) {
        if self.major == Major::Row {
            (row, col)
        } else {
            (col, row)
        }
    }
}

fn range(what: &str, bounds: impl RangeBounds<usize>, len: usize) -> Result<Range<usize>> {
    let start = match bounds.start_bound() {
        Bound::Included(&start) => start,
        Bound::Excluded(&before) => before.saturating_add(1),
        Bound::Unbounded => 0,
    };
    let end = match bounds.end_bound() {
        Bound::Included(&last) => last.saturating_add(1),
        Bound::Excluded(&end) => end,
        Bound::Unbounded => len,
    };
    if start > end || end > len {
        return Err(Error::memory(format!(
            "{what} {start}..{end} are not among the view's {len}"
        )));
    }
    Ok(start..end)
}

impl fmt::Debug for Extent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            dtype,
            rows,
            cols,
            offset,
            pitch,
            ..
        } = self;
        let layout = super::describe(self.major);
        let batches = self.batches;
        write!(f, "{rows}x{cols} {dtype}{batches}")?;
        let comma = if batches.count == 1 { "," } else { "" };
        write!(f, "{comma} {layout}, offset {offset}, pitch {pitch}")
    }
}
