//! Views that a kernel writes.

use std::fmt;
use std::marker::PhantomData;
use std::ops::RangeBounds;

use super::{AnyView, Extent, Layout, MemoryMut, RowMajor, Sink, View};
use crate::{Device, Element, Result};

/// A matrix borrowed exclusively from device memory. No two of its elements share an address.
pub struct ViewMut<'a, T, L = RowMajor>(AnyViewMut<'a>, PhantomData<(T, L)>);

/// A [`ViewMut`] whose element type and layout are checked at launch, not by the compiler.
pub struct AnyViewMut<'a> {
    pub(crate) sink: Sink<'a>,
    pub(crate) extent: Extent,
}

impl AnyViewMut<'_> {
    /// The transpose, over the same memory.
    #[must_use]
    pub fn t(self) -> Self {
        let extent = self.extent.transposed();
        Self { extent, ..self }
    }

    /// A second handle to the same elements. The caller keeps their uses apart.
    pub(crate) fn duplicate(&self) -> Self {
        let (sink, extent) = (self.sink.duplicate(), self.extent);
        Self { sink, extent }
    }

    pub(crate) fn as_view(&self) -> AnyView<'_> {
        AnyView::new(self.sink.source(), self.extent)
    }
}

impl<'a, T: Element> ViewMut<'a, T> {
    /// The first `rows * cols` elements of `memory`, one row after another.
    pub fn new(memory: &'a mut impl MemoryMut<T>, rows: usize, cols: usize) -> Result<Self> {
        Self::strided(memory, 0, rows, cols, cols)
    }

    /// Rows that start `offset` elements into `memory`, and lie `pitch` elements apart.
    /// The elements between them are never written.
    pub fn strided(
        memory: &'a mut impl MemoryMut<T>,
        offset: usize,
        rows: usize,
        cols: usize,
        pitch: usize,
    ) -> Result<Self> {
        Self::strided_batches(memory, offset, [1, rows, cols], [0, pitch])
    }

    /// Several matrices. `size` is their number, rows and columns, and `strides` count the elements
    /// from one matrix to the next, and from one row to the next.
    /// They may follow one another, or lie side by side within the pitch, as attention heads do.
    pub fn strided_batches(
        memory: &'a mut impl MemoryMut<T>,
        offset: usize,
        size: [usize; 3],
        strides: [usize; 2],
    ) -> Result<Self> {
        let extent = Extent::within(T::DTYPE, memory.elements(), offset, size, strides)?;
        Ok(Self::from_parts(memory.sink(), extent.disjoint()?))
    }

    /// Rows that start at a device address, and lie `pitch` elements apart.
    ///
    /// # Safety
    ///
    /// The rows must be memory of `device`, aligned for `T`. They must stay allocated, and nothing
    /// else may read or write them, until every launch that takes the view has finished. Ordering
    /// them against other streams is up to you.
    #[allow(unsafe_code)]
    pub unsafe fn from_raw_parts(
        device: &Device,
        address: u64,
        rows: usize,
        cols: usize,
        pitch: usize,
    ) -> Result<Self> {
        // SAFETY: the caller promises the same of these rows.
        unsafe { Self::from_raw_batches(device, address, [1, rows, cols], [0, pitch]) }
    }

    /// As [`strided_batches`](Self::strided_batches), from a device address.
    ///
    /// # Safety
    ///
    /// As for [`from_raw_parts`](Self::from_raw_parts), for the rows of every matrix.
    #[allow(unsafe_code)]
    pub unsafe fn from_raw_batches(
        device: &Device,
        address: u64,
        size: [usize; 3],
        strides: [usize; 2],
    ) -> Result<Self> {
        let extent = Extent::within(T::DTYPE, isize::MAX as usize, 0, size, strides)?;
        Ok(Self::from_parts(
            Sink::Address(device.home(), address),
            extent.disjoint()?,
        ))
    }

    /// The rows as `count` matrices of equal height, one after another.
    pub fn batched(self, count: usize) -> Result<Self> {
        Ok(Self::from_parts(self.0.sink, self.0.extent.batched(count)?))
    }

    pub(crate) fn whole(memory: &'a mut impl MemoryMut<T>, rows: usize, cols: usize) -> Self {
        Self::from_parts(memory.sink(), Extent::dense(T::DTYPE, rows, cols))
    }
}

impl<'a, T, L: Layout> ViewMut<'a, T, L> {
    fn from_parts(sink: Sink<'a>, extent: Extent) -> Self {
        Self(AnyViewMut { sink, extent }, PhantomData)
    }

    /// The transpose, over the same memory.
    pub fn t(self) -> ViewMut<'a, T, L::Transposed> {
        ViewMut::from_parts(self.0.sink, self.0.extent.transposed())
    }

    /// Some of the rows and columns.
    pub fn slice(
        self,
        rows: impl RangeBounds<usize>,
        cols: impl RangeBounds<usize>,
    ) -> Result<Self> {
        Ok(Self::from_parts(
            self.0.sink,
            self.0.extent.slice(rows, cols)?,
        ))
    }

    /// The rows before `at`, and the rest.
    pub fn split_rows(self, at: usize) -> Result<(Self, Self)> {
        let twin = Self(self.0.duplicate(), PhantomData);
        Ok((twin.slice(..at, ..)?, self.slice(at.., ..)?))
    }

    /// The columns before `at`, and the rest.
    pub fn split_cols(self, at: usize) -> Result<(Self, Self)> {
        let twin = Self(self.0.duplicate(), PhantomData);
        Ok((twin.slice(.., ..at)?, self.slice(.., at..)?))
    }

    /// The same view for a shorter time, so that a launch need not consume this one.
    pub fn reborrow(&mut self) -> ViewMut<'_, T, L> {
        ViewMut(self.0.duplicate(), PhantomData)
    }

    /// The same elements, to read.
    pub fn as_view(&self) -> View<'_, T, L> {
        View::from_parts(self.0.sink.source(), self.0.extent)
    }

    /// The number of rows.
    pub fn rows(&self) -> usize {
        self.0.extent.rows
    }

    /// The number of columns.
    pub fn cols(&self) -> usize {
        self.0.extent.cols
    }

    /// The number of matrices. The other methods are about each of them.
    pub fn batches(&self) -> usize {
        self.0.extent.batches.count
    }
}

impl<'a, T, L> From<ViewMut<'a, T, L>> for AnyViewMut<'a> {
    fn from(view: ViewMut<'a, T, L>) -> Self {
        view.0
    }
}

impl<T, L> fmt::Debug for ViewMut<'_, T, L> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl fmt::Debug for AnyViewMut<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "ViewMut({:?})", self.extent)
    }
}
