//! The position of an operand's scales in a flat run of elements.

use std::ops::Range;

use gemm_dsl::Major;

use crate::inputs::batches::Batches;
use crate::inputs::case::ScalePlacement;

/// The position of an operand's scales in a flat run of elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Grid {
    /// The number of blocks along M or N.
    pub rows: usize,
    /// The number of blocks along K.
    pub cols: usize,
    /// The index of the first scale.
    pub start: usize,
    /// Where the others are.
    pub order: Order,
    /// The grids of this form. All else describes the first.
    pub batches: Batches,
}

/// How the scales of a [`Grid`] follow each other.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Order {
    /// The elements from one row to the next, and from one column to the next.
    Strided([usize; 2]),
    /// SWIZZLE_32_4_4.
    Swizzled,
}

impl Order {
    pub(crate) fn strided([rows, cols]: [usize; 2], at: ScalePlacement) -> Self {
        let step = at.gap.saturating_add(1);
        let pitch = |len: usize| len.saturating_mul(step).saturating_add(at.padding);
        Self::Strided(match at.major {
            Major::Row => [pitch(cols), step],
            Major::Col => [step, pitch(rows)],
        })
    }
}

impl Grid {
    /// The index of a scale.
    #[inline]
    pub fn index(&self, row: usize, col: usize) -> usize {
        self.start
            + match self.order {
                Order::Strided([down, across]) => row * down + col * across,
                Order::Swizzled => {
                    let atom = row / 128 * self.cols.div_ceil(4) + col / 4;
                    atom * 512 + row % 32 * 16 + row % 128 / 32 * 4 + col % 4
                }
            }
    }

    /// The index after the last scale of the last batch, and its padding.
    pub fn end(&self) -> usize {
        self.start
            .saturating_add(self.batches.span(self.batch_len()))
    }

    /// The grid that one batch uses.
    #[must_use]
    pub fn batch(self, batch: usize) -> Self {
        Self {
            start: self.start + self.batches.offset(batch),
            batches: Batches::ONE,
            ..self
        }
    }

    /// Its batches, rows and columns as a launch takes them, and the distances between those.
    pub(crate) fn stored(&self) -> ([usize; 3], [usize; 3]) {
        let (rows, cols, [down, across]) = match self.order {
            Order::Strided(strides) => (self.rows, self.cols, strides),
            Order::Swizzled => (1, self.batch_len(), [0, 1]),
        };
        let Batches { count, stride } = self.batches;
        ([count, rows, cols], [stride, down, across])
    }

    /// The indices of some rows' elements, in order: a run for each row if that is contiguous, and else
    /// for each element. Rows with nothing between them make one run.
    pub(crate) fn runs(self, rows: Range<usize>) -> impl Iterator<Item = Range<usize>> {
        let len = match self.order {
            Order::Strided([down, 1]) if down == self.cols => rows.len() * self.cols,
            Order::Strided([_, 1]) => self.cols,
            _ => 1,
        };
        let firsts = (rows.start * self.cols..rows.end * self.cols).step_by(len.max(1));
        let starts = firsts.map(move |first| self.index(first / self.cols, first % self.cols));
        starts.map(move |start| start..start + len)
    }

    pub(crate) fn batch_len(&self) -> usize {
        match self.order {
            Order::Strided([down, across]) => {
                (self.rows.saturating_mul(down)).max(self.cols.saturating_mul(across))
            }
            Order::Swizzled => self.rows.div_ceil(128) * self.cols.div_ceil(4) * 512,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_swizzle_matches_its_published_examples() {
        let grid = Grid {
            rows: 130,
            cols: 5,
            start: 0,
            order: Order::Swizzled,
            batches: Batches::ONE,
        };
        let places = [(1, 0), (32, 0), (127, 3), (0, 4), (129, 4)];
        let indices = places.map(|(row, col)| grid.index(row, col));
        assert_eq!((indices, grid.end()), ([16, 4, 511, 512, 1552], 2048));
    }
}
