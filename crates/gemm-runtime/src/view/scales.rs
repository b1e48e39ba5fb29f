//! Views of an operand's scales.

use std::fmt;
use std::marker::PhantomData;

use gemm_dsl::{DType, StridedMatrix};

use super::{AnyView, Batches, Memory, Source, View};
use crate::{Buffer, Element, Error, Result};

/// The scales of one operand, borrowed from device memory at any two strides.
///
/// They have a row for each block along M or N, and a column for each block along K, as they do in a
/// checkpoint. [`Buffer::scales`] gives them, and any [`View`] converts: `view.t().into()`.
///
/// | Scaling | Shape |
/// |---|---|
/// | `tensor`, and a global scale | 1 × 1 |
/// | `row` | rows × 1, or 1 × rows |
/// | blocks of r × c | ⌈rows / r⌉ × ⌈K / c⌉ |
/// | swizzled | any dense one with the right number of scales |
pub struct Scales<'a, T>(AnyScales<'a>, PhantomData<T>);

/// [`Scales`] whose type is checked at launch, not by the compiler.
#[derive(Clone, Copy)]
pub struct AnyScales<'a> {
    pub(crate) source: Source<'a>,
    pub(crate) dtype: DType,
    pub(crate) size: [usize; 2],
    pub(crate) batches: Batches,
    offset: usize,
    strides: [usize; 2],
}

impl<'a, T: Element> Scales<'a, T> {
    /// Scales that start `offset` elements into `memory`. `strides` count the elements from one row
    /// to the next, and from one column to the next. A stride of 0 repeats a scale.
    pub fn strided(
        memory: &'a impl Memory<T>,
        offset: usize,
        rows: usize,
        cols: usize,
        strides: [usize; 2],
    ) -> Result<Self> {
        Self::strided_batches(memory, offset, [1, rows, cols], [0, strides[0], strides[1]])
    }

    /// The scales of several matrices. `size` is their number, rows and columns, and `strides` count
    /// the elements from one of each to the next.
    pub fn strided_batches(
        memory: &'a impl Memory<T>,
        offset: usize,
        size: [usize; 3],
        strides: [usize; 3],
    ) -> Result<Self> {
        let scales = AnyScales::within(
            memory.source(),
            T::DTYPE,
            memory.elements(),
            offset,
            size,
            strides,
        )?;
        Ok(Self(scales, PhantomData))
    }
}

impl<'a, T> Scales<'a, T> {
    pub(super) fn from_any(scales: AnyScales<'a>) -> Self {
        Self(scales, PhantomData)
    }

    /// The rows as the scales of `count` matrices, one after another.
    pub fn batched(mut self, count: usize) -> Result<Self> {
        let scales = &mut self.0;
        (scales.batches, scales.size[0]) =
            scales
                .batches
                .split(count, scales.size[0], scales.strides[0])?;
        Ok(self)
    }

    /// The number of matrices that they are for. The other methods are about the scales of each.
    pub fn batches(&self) -> usize {
        self.0.batches.count
    }

    /// The transpose, over the same memory.
    #[must_use]
    pub fn t(self) -> Self {
        Self(self.0.transposed(), PhantomData)
    }

    /// The number of rows.
    pub fn rows(&self) -> usize {
        self.0.size[0]
    }

    /// The number of columns.
    pub fn cols(&self) -> usize {
        self.0.size[1]
    }
}

impl<'a> AnyScales<'a> {
    /// Scales in memory of `len` elements.
    pub(super) fn within(
        source: Source<'a>,
        dtype: DType,
        len: usize,
        offset: usize,
        size: [usize; 3],
        strides: [usize; 3],
    ) -> Result<Self> {
        let this = Self::from_parts(source, dtype, offset, size, strides);
        let Self {
            size: [rows, cols],
            strides,
            batches,
            ..
        } = this;
        let needed = batches
            .span([rows, cols], strides)
            .saturating_add(offset as u128);
        if needed > len as u128 {
            return Err(Error::memory(format!(
                "{rows}x{cols} scales at offset {offset} with strides of {strides:?}{batches} need \
                 {needed} elements, and their memory has {len}"
            )));
        }
        Ok(this)
    }

    /// Scales that are known to lie within their memory.
    pub(super) fn from_parts(
        source: Source<'a>,
        dtype: DType,
        offset: usize,
        [count, size @ ..]: [usize; 3],
        [stride, strides @ ..]: [usize; 3],
    ) -> Self {
        let batches = Batches { count, stride };
        Self {
            source,
            dtype,
            size,
            batches,
            offset,
            strides,
        }
    }

    fn transposed(mut self) -> Self {
        self.size.reverse();
        self.strides.reverse();
        self
    }

    /// As a column of `len` in each batch, if that is what they are. A vector may lie either way, and
    /// a lone matrix may have a row for each of `batches`.
    pub(crate) fn as_vectors(self, len: usize, batches: Option<usize>) -> Option<Self> {
        let is_stack =
            |it: &Self| it.batches.count == 1 && Some(it.size) == batches.map(|count| [count, len]);
        let stack = || {
            // So may one value for each batch.
            let stack = [self, self.transposed()]
                .into_iter()
                .take(if len == 1 { 2 } else { 1 })
                .find(is_stack)?;
            let (count, stride) = (stack.size[0], stack.strides[0]);
            Some(Self {
                size: [len, 1],
                batches: Batches { count, stride },
                ..stack.transposed()
            })
        };
        [self, self.transposed()]
            .into_iter()
            .find(|it| it.size == [len, 1])
            .or_else(stack)
    }

    /// Its size and type, for messages.
    pub(crate) fn describe(&self) -> String {
        let [rows, cols] = self.size;
        match self.batches.count {
            1 => format!("{rows}x{cols} {}", self.dtype),
            count => format!("{count} batches of {rows}x{cols} {}", self.dtype),
        }
    }

    /// Whether one row follows another, with nothing between any two scales.
    pub(crate) fn is_dense(&self) -> bool {
        let [rows, cols] = self.size;
        rows.min(cols) == 0
            || ((rows == 1 || self.strides[0] == cols) && (cols == 1 || self.strides[1] == 1))
    }

    /// The scales in memory that starts at `base`.
    pub(crate) fn at(self, base: u64) -> StridedMatrix {
        let bytes = |elements: usize| (elements as u64).saturating_mul(self.dtype.bytes().into());
        // The stride of a side with one scale may be anything.
        let stride = |side: usize| {
            if self.size[side] > 1 {
                bytes(self.strides[side])
            } else {
                0
            }
        };
        StridedMatrix {
            dtype: self.dtype,
            address: base.wrapping_add(bytes(self.offset)),
            size: self.size.map(|count| count as u64),
            stride_bytes: [stride(0), stride(1)],
            batches: self.batches.of(self.dtype),
        }
    }
}

impl<T> Clone for Scales<'_, T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Scales<'_, T> {}

impl<'a> From<AnyView<'a>> for AnyScales<'a> {
    fn from(AnyView { source, extent, .. }: AnyView<'a>) -> Self {
        Self {
            source,
            dtype: extent.dtype,
            size: [extent.rows, extent.cols],
            batches: extent.batches,
            offset: extent.offset,
            strides: extent.strides(),
        }
    }
}

impl<'a, T, L> From<View<'a, T, L>> for AnyScales<'a> {
    fn from(view: View<'a, T, L>) -> Self {
        AnyView::from(view).into()
    }
}

impl<'a, T> From<Scales<'a, T>> for AnyScales<'a> {
    fn from(scales: Scales<'a, T>) -> Self {
        scales.0
    }
}

impl<'a, T, L> From<View<'a, T, L>> for Scales<'a, T> {
    fn from(view: View<'a, T, L>) -> Self {
        Self(view.into(), PhantomData)
    }
}

impl<T: Element> Buffer<T> {
    /// The whole matrix, as the scales of an operand.
    pub fn scales(&self) -> Scales<'_, T> {
        self.view().into()
    }
}

impl<T> fmt::Debug for Scales<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl fmt::Debug for AnyScales<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            dtype,
            size: [rows, cols],
            offset,
            strides,
            ..
        } = self;
        let batches = self.batches;
        let comma = if batches.count == 1 { "," } else { "" };
        write!(
            f,
            "Scales({rows}x{cols} {dtype}{batches}{comma} offset {offset}, strides {strides:?})"
        )
    }
}
