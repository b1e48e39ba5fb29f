//! Views of the scales that a kernel writes.

use std::fmt;
use std::marker::PhantomData;

use gemm_dsl::DType;

use super::{AnyScales, AnyViewMut, MemoryMut, Scales, Sink, ViewMut};
use crate::{Buffer, Element, Error, Result};

/// The scales of a quantised `out`, borrowed exclusively at any two strides. No two share an address.
///
/// [`Buffer::scales_mut`] gives them, and any [`ViewMut`] converts: `view.t().into()`. Once they are
/// written, [`as_scales`](Self::as_scales) is the next launch's `scale_a`.
pub struct ScalesMut<'a, T>(AnyScalesMut<'a>, PhantomData<T>);

/// [`ScalesMut`] whose type is checked at launch, not by the compiler.
pub struct AnyScalesMut<'a> {
    pub(crate) sink: Sink<'a>,
    dtype: DType,
    offset: usize,
    /// The batches, the rows and the columns.
    size: [usize; 3],
    strides: [usize; 3],
}

impl<'a, T: Element> ScalesMut<'a, T> {
    /// Scales that start `offset` elements into `memory`. `strides` count the elements from one row
    /// to the next, and from one column to the next.
    pub fn strided(
        memory: &'a mut impl MemoryMut<T>,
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
        memory: &'a mut impl MemoryMut<T>,
        offset: usize,
        size: [usize; 3],
        strides: [usize; 3],
    ) -> Result<Self> {
        let len = memory.elements();
        let scales = AnyScalesMut::within(memory.sink(), T::DTYPE, len, offset, size, strides)?;
        Ok(Self(scales, PhantomData))
    }
}

impl<T> ScalesMut<'_, T> {
    /// The same scales for a shorter time, so that a launch need not consume these.
    pub fn reborrow(&mut self) -> ScalesMut<'_, T> {
        ScalesMut(self.0.duplicate(), PhantomData)
    }

    /// The same scales, to read.
    pub fn as_scales(&self) -> Scales<'_, T> {
        Scales::from_any(self.0.as_scales())
    }
}

impl<'a> AnyScalesMut<'a> {
    /// Scales in memory of `len` elements.
    pub(super) fn within(
        sink: Sink<'a>,
        dtype: DType,
        len: usize,
        offset: usize,
        size: [usize; 3],
        strides: [usize; 3],
    ) -> Result<Self> {
        let AnyScales { batches, .. } =
            AnyScales::within(sink.source(), dtype, len, offset, size, strides)?;
        if !are_apart(size, strides) {
            let ([_, rows, cols], [_, strides @ ..]) = (size, strides);
            return Err(Error::memory(format!(
                "{rows}x{cols} mutable scales with strides of {strides:?}{batches} overlap: each \
                 stride needs to step over all that the smaller ones cover"
            )));
        }
        Ok(Self {
            sink,
            dtype,
            offset,
            size,
            strides,
        })
    }

    /// A second handle to the same scales. The caller keeps their uses apart.
    pub(crate) fn duplicate(&self) -> Self {
        let sink = self.sink.duplicate();
        Self { sink, ..*self }
    }

    pub(crate) fn as_scales(&self) -> AnyScales<'_> {
        AnyScales::from_parts(
            self.sink.source(),
            self.dtype,
            self.offset,
            self.size,
            self.strides,
        )
    }
}

/// Whether each stride steps over all the elements that the smaller ones reach.
fn are_apart(size: [usize; 3], strides: [usize; 3]) -> bool {
    let mut sides = [0, 1, 2].map(|side| (strides[side] as u128, size[side] as u128));
    sides.sort_unstable();
    let widen = |span: u128, (stride, count): (u128, u128)| {
        (count == 1 || stride >= span).then(|| span + (count - 1) * stride)
    };
    size.contains(&0) || sides.into_iter().try_fold(1, widen).is_some()
}

impl<'a> From<AnyViewMut<'a>> for AnyScalesMut<'a> {
    fn from(AnyViewMut { sink, extent }: AnyViewMut<'a>) -> Self {
        let [down, across] = extent.strides();
        Self {
            sink,
            dtype: extent.dtype,
            offset: extent.offset,
            size: [extent.batches.count, extent.rows, extent.cols],
            strides: [extent.batches.stride, down, across],
        }
    }
}

impl<'a, T, L> From<ViewMut<'a, T, L>> for AnyScalesMut<'a> {
    fn from(view: ViewMut<'a, T, L>) -> Self {
        AnyViewMut::from(view).into()
    }
}

impl<'a, T> From<ScalesMut<'a, T>> for AnyScalesMut<'a> {
    fn from(scales: ScalesMut<'a, T>) -> Self {
        scales.0
    }
}

impl<'a, T, L> From<ViewMut<'a, T, L>> for ScalesMut<'a, T> {
    fn from(view: ViewMut<'a, T, L>) -> Self {
        Self(view.into(), PhantomData)
    }
}

impl<T: Element> Buffer<T> {
    /// The whole matrix, as the scales of a quantised `out`.
    pub fn scales_mut(&mut self) -> ScalesMut<'_, T> {
        self.view_mut().into()
    }
}

impl<T> fmt::Debug for ScalesMut<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl fmt::Debug for AnyScalesMut<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Mutable {:?}", self.as_scales())
    }
}
