//! Views that a kernel reads.

use std::fmt;
use std::marker::PhantomData;
use std::ops::RangeBounds;

use gemm_dsl::PackedMatrix;

use super::{Extent, Layout, Memory, RowMajor, Source};
use crate::args::Origin;
use crate::{Device, Element, Result};

/// A matrix borrowed from device memory. Nothing is copied.
///
/// A view starts out row-major, and [`t`](Self::t) makes it column-major. So weights stored as
/// `[N,K]` become the `[K,N]` operand `b` of the default layout by `weights.view().t()`.
pub struct View<'a, T, L = RowMajor>(AnyView<'a>, PhantomData<(T, L)>);

/// A [`View`] whose element type and layout are checked at launch, not by the compiler.
#[derive(Clone, Copy)]
pub struct AnyView<'a> {
    pub(crate) source: Source<'a>,
    pub(crate) extent: Extent,
    pub(crate) origin: Option<&'a dyn Origin>,
    /// If it is of packed weights. The extent then gives only their sides.
    pub(crate) packed: Option<&'a PackedMatrix>,
}

impl<'a> AnyView<'a> {
    pub(crate) fn new(source: Source<'a>, extent: Extent) -> Self {
        Self {
            source,
            extent,
            origin: None,
            packed: None,
        }
    }

    #[cfg(feature = "safetensors")]
    pub(crate) fn of(self, origin: &'a dyn Origin) -> Self {
        let origin = Some(origin);
        Self { origin, ..self }
    }

    #[cfg(feature = "safetensors")]
    pub(crate) fn is_of(&self, origin: &dyn Origin) -> bool {
        self.origin
            .is_some_and(|own| std::ptr::addr_eq(own, origin))
    }
}

impl<'a, T: Element> View<'a, T> {
    /// The first `rows * cols` elements of `memory`, one row after another.
    pub fn new(memory: &'a impl Memory<T>, rows: usize, cols: usize) -> Result<Self> {
        Self::strided(memory, 0, rows, cols, cols)
    }

    /// Rows that start `offset` elements into `memory`, and lie `pitch` elements apart.
    pub fn strided(
        memory: &'a impl Memory<T>,
        offset: usize,
        rows: usize,
        cols: usize,
        pitch: usize,
    ) -> Result<Self> {
        Self::strided_batches(memory, offset, [1, rows, cols], [0, pitch])
    }

    /// Several matrices. `size` is their number, rows and columns, and `strides` count the elements
    /// from one matrix to the next, and from one row to the next.
    /// A stride of 0 repeats one matrix.
    pub fn strided_batches(
        memory: &'a impl Memory<T>,
        offset: usize,
        size: [usize; 3],
        strides: [usize; 2],
    ) -> Result<Self> {
        let extent = Extent::within(T::DTYPE, memory.elements(), offset, size, strides)?;
        Ok(Self::from_parts(memory.source(), extent))
    }

    /// Rows that start at a device address, and lie `pitch` elements apart.
    ///
    /// # Safety
    ///
    /// The rows must be memory of `device`, aligned for `T`. They must stay allocated, and nothing
    /// may write them, until every launch that takes the view has finished. Ordering them against
    /// other streams is up to you.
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
            Source::Address(device.home(), address),
            extent,
        ))
    }

    /// The rows as `count` matrices of equal height, one after another.
    pub fn batched(self, count: usize) -> Result<Self> {
        Ok(Self::from_parts(
            self.0.source,
            self.0.extent.batched(count)?,
        ))
    }

    pub(crate) fn whole(memory: &'a impl Memory<T>, rows: usize, cols: usize) -> Self {
        Self::from_parts(memory.source(), Extent::dense(T::DTYPE, rows, cols))
    }
}

impl<'a, T, L: Layout> View<'a, T, L> {
    pub(super) fn from_parts(source: Source<'a>, extent: Extent) -> Self {
        Self(AnyView::new(source, extent), PhantomData)
    }

    #[cfg(feature = "safetensors")]
    pub(crate) fn of(self, origin: &'a dyn Origin) -> Self {
        Self(self.0.of(origin), PhantomData)
    }

    /// The transpose, over the same memory.
    pub fn t(self) -> View<'a, T, L::Transposed> {
        View::from_parts(self.0.source, self.0.extent.transposed())
    }

    /// Some of the rows and columns.
    pub fn slice(
        self,
        rows: impl RangeBounds<usize>,
        cols: impl RangeBounds<usize>,
    ) -> Result<Self> {
        Ok(Self::from_parts(
            self.0.source,
            self.0.extent.slice(rows, cols)?,
        ))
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

impl<T, L> Clone for View<'_, T, L> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T, L> Copy for View<'_, T, L> {}

impl<'a, T, L> From<View<'a, T, L>> for AnyView<'a> {
    fn from(view: View<'a, T, L>) -> Self {
        view.0
    }
}

impl<T, L> fmt::Debug for View<'_, T, L> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl fmt::Debug for AnyView<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.packed {
            Some(packed) => write!(f, "View({}x{} {})", packed.k, packed.n, packed.format),
            None => write!(f, "View({:?})", self.extent),
        }
    }
}
