//! Matrices in device memory, and what TMA can make of them.

use crate::format::DType;
use crate::plan::{CopyPlan, Lines};
use crate::target::{TMA_ALIGNMENT, TMA_PITCH_LIMIT};

/// A matrix as it is stored: contiguous lines, a pitch apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Matrix {
    /// The type of an element.
    pub dtype: DType,
    /// The address of the first element.
    pub address: u64,
    /// The rows of a row-major matrix, or the columns of a column-major one.
    pub lines: u32,
    /// The elements of a line.
    pub line_length: u32,
    /// The bytes from one line to the next. It means nothing unless there are two.
    pub pitch_bytes: u64,
    /// How many such matrices there are.
    pub batches: Batches,
}

/// Matrices of one size that lie a stride apart. One serves every batch of a launch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Batches {
    /// How many.
    pub count: u32,
    /// The bytes from one to the next, and 0 if there is only one.
    pub stride_bytes: u64,
}

impl Batches {
    /// A lone matrix.
    pub const ONE: Self = Self {
        count: 1,
        stride_bytes: 0,
    };

    /// Matrices that all lie in one place are one.
    pub fn new(count: u32, stride_bytes: u64) -> Self {
        if count <= 1 || stride_bytes == 0 {
            return Self {
                count: count.min(1),
                ..Self::ONE
            };
        }
        Self {
            count,
            stride_bytes,
        }
    }
}

/// What TMA needs to copy boxes of a matrix.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TensorMap {
    /// The matrix, which TMA can address.
    pub matrix: Matrix,
    /// A box in elements, the contiguous side first.
    pub box_size: [u32; 2],
    /// The span of the swizzle in shared memory, or 0 for none.
    pub swizzle_bytes: u32,
    /// Whether the batch is a third coordinate. A box lies within one.
    pub is_batched: bool,
}

impl TensorMap {
    /// The number of coordinates.
    pub fn rank(&self) -> u32 {
        2 + u32::from(self.is_batched)
    }

    /// The same memory as overlapping *windows* of so many lines, one from each line on. TMA clips a box
    /// to its window, and so fills it with zeros for the lines that a group lacks.
    pub(super) fn in_windows(self, lines: u32) -> Self {
        let batches = Batches {
            count: self.matrix.lines,
            stride_bytes: self.matrix.pitch_bytes,
        };
        let matrix = Matrix {
            lines,
            batches,
            ..self.matrix
        };
        Self {
            matrix,
            is_batched: true,
            ..self
        }
    }
}

impl Matrix {
    /// Lines with nothing between them.
    pub fn dense(dtype: DType, address: u64, lines: u32, line_length: u32) -> Self {
        let pitch_bytes = u64::from(line_length) * u64::from(dtype.bytes());
        Self {
            dtype,
            address,
            lines,
            line_length,
            pitch_bytes,
            batches: Batches::ONE,
        }
    }

    /// This many of it, one after another.
    pub fn repeated(self, count: u32) -> Self {
        let batches = Batches::new(count, self.pitch_bytes.saturating_mul(self.lines.into()));
        Self { batches, ..self }
    }

    /// The bytes of a line.
    pub fn line_bytes(&self) -> u64 {
        u64::from(self.line_length) * u64::from(self.dtype.bytes())
    }

    /// Whether it has no elements.
    pub fn is_empty(&self) -> bool {
        self.lines == 0 || self.line_length == 0 || self.batches.count == 0
    }

    /// Whether every line starts at a multiple of `bytes`.
    pub(super) fn is_aligned(&self, bytes: u32) -> bool {
        let pitch = if self.lines > 1 { self.pitch_bytes } else { 0 };
        (self.address | pitch | self.batches.stride_bytes).is_multiple_of(bytes.into())
    }

    /// The elements of a line that may be moved as vectors of `bytes`: all of them, or none.
    pub(super) fn aligned_length(&self, bytes: u32) -> u32 {
        if self.is_aligned(bytes) {
            self.line_length
        } else {
            0
        }
    }

    pub(super) fn suits_tma(&self) -> bool {
        self.is_aligned(TMA_ALIGNMENT)
            && (self.lines <= 1 || self.pitch_bytes < TMA_PITCH_LIMIT)
            && self.batches.stride_bytes < TMA_PITCH_LIMIT
    }

    /// The bytes of its lines and their padding, in every batch.
    pub(crate) fn bytes(&self) -> u64 {
        self.pitch_bytes
            .saturating_mul(u64::from(self.lines) * u64::from(self.batches.count))
    }

    /// The copy that a kernel makes of an input at `address`, unless TMA can read that in place.
    pub(crate) fn copy(self, kernel: CopyPlan, address: u64) -> Option<Self> {
        let is_needed = !matches!(kernel, CopyPlan::Repack(_)) || !self.suits_tma();
        is_needed.then(|| self.copied(kernel, address))
    }

    /// The copy, whether it is needed or not.
    pub(super) fn copied(self, kernel: CopyPlan, address: u64) -> Self {
        let Self {
            dtype,
            lines,
            line_length,
            ..
        } = self;
        let dense = match kernel {
            CopyPlan::Repack(_) | CopyPlan::Sort(..) | CopyPlan::GatherAndSort(_) => {
                Self::dense(dtype, address, lines, line_length)
            }
            CopyPlan::Transpose(_) => Self::dense(dtype, address, line_length, lines),
            CopyPlan::Split(pieces, Lines::AlongK) => {
                Self::dense(pieces.dtype(), address, lines, pieces.depth(line_length))
            }
            CopyPlan::Split(pieces, Lines::AcrossK) => {
                Self::dense(pieces.dtype(), address, pieces.depth(lines), line_length)
            }
            CopyPlan::Measure(_) => unreachable!("it copies nothing"),
            CopyPlan::Expand(_, to) => Self::dense(
                to,
                address,
                lines,
                line_length.saturating_mul(dtype.packing()),
            ),
        };
        Self {
            pitch_bytes: CopyPlan::pitch_bytes(dense.line_bytes()),
            ..dense
        }
        .repeated(self.batches.count)
    }

    /// A map of this matrix. One that is empty or does not suit TMA is never copied by it, and gets
    /// a legal map of nothing in particular, near the address `somewhere`.
    pub(super) fn tensor_map(
        self,
        box_size: [u32; 2],
        swizzle_bytes: u32,
        somewhere: u64,
        is_batched: bool,
    ) -> TensorMap {
        let unit = u64::from(TMA_ALIGNMENT);
        let mut matrix = match self.suits_tma() && !self.is_empty() {
            true => self,
            false => Self::dense(self.dtype, somewhere / unit * unit, 1, 1),
        };
        if matrix.lines == 1 {
            matrix.pitch_bytes = matrix.line_bytes().next_multiple_of(unit);
        }
        if matrix.batches.count == 1 {
            matrix.batches.stride_bytes = matrix.pitch_bytes;
        }
        TensorMap {
            is_batched,
            matrix,
            box_size,
            swizzle_bytes,
        }
    }
}
