//! How the matrices of one argument lie in its memory, and which rows each expert takes.

use std::ops::Range;

use rand::RngExt;

use super::random::generator;
use crate::memory::frame::Frame;
use crate::memory::grid::{Grid, Order};

/// The matrices of one argument. A single one serves every batch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Batches {
    /// How many there are.
    pub count: usize,
    /// The distance between them, in elements.
    pub stride: usize,
}

impl Batches {
    /// A plain matrix.
    pub const ONE: Self = Self {
        count: 1,
        stride: 0,
    };

    /// The distance from the first matrix to the one that `batch` uses.
    pub fn offset(self, batch: usize) -> usize {
        if self.count == 1 {
            0
        } else {
            batch * self.stride
        }
    }

    /// The batches that have elements of their own.
    pub(crate) fn distinct(self) -> Range<usize> {
        0..if self.stride == 0 {
            self.count.min(1)
        } else {
            self.count
        }
    }

    /// The elements that they cover, if each covers `len`.
    pub(crate) fn span(self, len: usize) -> usize {
        let last = self.count.checked_sub(1);
        last.map_or(0, |last| {
            last.saturating_mul(self.stride).saturating_add(len)
        })
    }
}

/// The arguments whose batches a [`Case`](crate::Case) places together.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Argument {
    /// `a`.
    A,
    /// `b`.
    B,
    /// The outputs.
    Out,
    /// The scales of `a`, with its global scale.
    ScaleA,
    /// The scales of `b`, with its global scale and its zero points.
    ScaleB,
    /// The inputs of the epilogue.
    Inputs,
}

impl Argument {
    /// All of them.
    pub const ALL: [Self; 6] = [
        Self::A,
        Self::B,
        Self::Out,
        Self::ScaleA,
        Self::ScaleB,
        Self::Inputs,
    ];
}

/// How the batches of an argument share its memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stacking {
    /// One after another.
    Apart {
        /// The unused elements after each.
        gap: usize,
    },
    /// Side by side in each line, as attention heads lie. Swizzled scales stay apart.
    Interleaved,
    /// One matrix, which broadcasts. An output stays apart.
    Shared,
    /// The same matrix for each batch, at a stride of 0. An output stays apart.
    Repeated,
}

impl Default for Stacking {
    fn default() -> Self {
        Self::Apart { gap: 0 }
    }
}

/// The batches that one argument is to have.
#[derive(Clone, Copy)]
pub(crate) struct Stack {
    pub count: usize,
    pub stacking: Stacking,
}

impl Stack {
    pub const ONE: Self = Self {
        count: 1,
        stacking: Stacking::Shared,
    };

    pub fn apart(count: usize) -> Self {
        let stacking = Stacking::default();
        Self { count, stacking }
    }

    /// For matrices that cover `len` elements each, and do not interleave.
    fn batches(self, len: usize) -> Batches {
        let stride = match self.stacking {
            Stacking::Shared => return Batches::ONE,
            Stacking::Repeated => 0,
            Stacking::Apart { gap } => len.saturating_add(gap),
            Stacking::Interleaved => len,
        };
        Batches {
            count: self.count,
            stride,
        }
    }

    pub fn of_frames(self, frame: Frame) -> Frame {
        match self.stacking {
            Stacking::Interleaved => Frame {
                batches: self.batches(frame.pitch),
                pitch: frame.pitch.saturating_mul(self.count.max(1)),
                ..frame
            },
            _ => Frame {
                batches: self.batches(frame.end() - frame.start),
                ..frame
            },
        }
    }

    pub fn of_grids(self, grid: Grid) -> Grid {
        match (self.stacking, grid.order) {
            (Stacking::Interleaved, Order::Strided(strides)) => Grid {
                batches: self.batches(1),
                order: Order::Strided(strides.map(|it| it.saturating_mul(self.count))),
                ..grid
            },
            _ => Grid {
                batches: self.batches(grid.batch_len()),
                ..grid
            },
        }
    }
}

/// The seed of one batch's values.
pub(crate) fn batch_seed(seed: u64, batch: usize) -> u64 {
    seed ^ (batch as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15)
}

/// Ends that share out all `rows`, from about half the mean to one and a half times it.
pub fn uneven_ends(rows: u32, experts: usize, seed: u64) -> Vec<i32> {
    let (mut rng, mut total) = (generator(seed, [u64::MAX, 0]), 0.0_f64);
    let mut add_share = |_| {
        total += rng.random_range(0.5..1.5);
        total
    };
    let sums: Vec<_> = (0..experts).map(&mut add_share).collect();
    let end = |sum: &f64| (sum / total * f64::from(rows)).round() as i32;
    sums.iter().map(end).collect()
}

/// The rows of each group: an end counts as no more than `rows`, and no less than the one before.
pub(crate) fn groups(ends: &[i32], rows: usize) -> Vec<Range<usize>> {
    let mut start = 0;
    let group = |&end: &i32| {
        let group = start..usize::try_from(end).unwrap_or(0).clamp(start, rows);
        start = group.end;
        group
    };
    ends.iter().map(group).collect()
}

/// An expert's run of K: from the end before to its own, each of which counts as within `0..=k`.
pub(crate) fn run_of_k(ends: &[i32], expert: usize, k: usize) -> Range<usize> {
    let end = |expert: usize| usize::try_from(ends[expert]).unwrap_or(0).min(k);
    let start = expert.checked_sub(1).map_or(0, end);
    start..end(expert).max(start)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bad_ends_give_empty_or_shortened_groups() {
        let expected = [0..0, 0..4, 4..4, 4..6, 6..9, 9..9];
        assert_eq!(groups(&[-3, 4, 2, 6, 50, 7], 9), expected);
    }

    #[test]
    fn uneven_groups_take_every_row() {
        let groups = groups(&uneven_ends(3200, 32, 1), 3200);
        assert_eq!(groups[31].end, 3200);
        let sizes = || groups.iter().map(Range::len);
        assert!(sizes().min() < Some(80) && sizes().max() > Some(120));
    }
}
