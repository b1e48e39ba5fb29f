//! Flat memory whose element type is known only at run time, and the matrices that lie in it.

pub mod block;
pub mod codes;
pub mod format;
pub mod frame;
pub mod grid;
pub mod matrix;
pub mod scalar;

use std::ops::Range;

use gemm_dsl::{DType, Major};
use gemm_runtime::tools::BufferExt;
use gemm_runtime::{AnyScales, AnyScalesMut, AnyView, AnyViewMut, Buffer, Device};
use rayon::prelude::*;

use self::frame::Frame;
use self::grid::Grid;
use self::matrix::Matrix;
use self::scalar::{Scalar, is_poison, with_scalar};
use crate::error::CheckError;
use crate::inputs::random::Distribution;

/// A run of elements on the host.
#[derive(Clone, Debug)]
pub struct HostMemory {
    dtype: DType,
    /// The elements, in words that are aligned for every type. The last word may have room to spare.
    words: Vec<u64>,
    len_bytes: usize,
}

impl HostMemory {
    /// `len` copies of [`Scalar::POISON`].
    pub fn poisoned(dtype: DType, len: usize) -> Result<Self, CheckError> {
        let mut word = [0_u64];
        with_scalar!(dtype, T => bytemuck::cast_slice_mut(&mut word).fill(T::POISON));
        let len_bytes = len.saturating_mul(dtype.bytes() as usize);
        Ok(Self {
            dtype: dtype.held_as(),
            words: filled(word[0], len_bytes.div_ceil(size_of::<u64>()))?,
            len_bytes,
        })
    }

    /// A copy of some elements.
    pub fn from_slice<T: Scalar>(elements: &[T]) -> Result<Self, CheckError> {
        Self::from_bytes(T::KIND, bytemuck::cast_slice(elements))
    }

    fn from_bytes(dtype: DType, bytes: &[u8]) -> Result<Self, CheckError> {
        let mut this = Self::poisoned(dtype, bytes.len() / dtype.bytes() as usize)?;
        this.bytes_mut().copy_from_slice(bytes);
        Ok(this)
    }

    /// The type of an element.
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// The bytes of all elements.
    pub fn bytes(&self) -> &[u8] {
        &bytemuck::cast_slice(&self.words)[..self.len_bytes]
    }

    /// The bytes of all elements, to overwrite.
    pub fn bytes_mut(&mut self) -> &mut [u8] {
        &mut bytemuck::cast_slice_mut(&mut self.words)[..self.len_bytes]
    }

    fn elements<T: Scalar>(&self) -> &[T] {
        bytemuck::cast_slice(self.bytes())
    }

    fn elements_mut<T: Scalar>(&mut self) -> &mut [T] {
        bytemuck::cast_slice_mut(self.bytes_mut())
    }

    /// Fills the elements of `frame` with seeded values.
    ///
    /// # Panics
    /// If the frame ends outside this memory, or its lines overlap.
    pub fn fill(&mut self, frame: Frame, distribution: Distribution, seed: u64) {
        self.fill_with_gain(frame, distribution, 1.0, seed);
    }

    pub(crate) fn fill_with_gain(
        &mut self,
        frame: Frame,
        distribution: Distribution,
        gain: f32,
        seed: u64,
    ) {
        with_scalar!(self.dtype, T => distribution.fill::<T>(self.elements_mut(), frame, gain, seed));
    }

    /// The value of an element.
    ///
    /// # Panics
    /// If there is no such element.
    pub fn get(&self, index: usize) -> f64 {
        with_scalar!(self.dtype, T => self.elements::<T>()[index].widen())
    }

    /// Replaces an element with a value that its type has, or one next to it.
    ///
    /// # Panics
    /// If there is no such element.
    pub fn set(&mut self, index: usize, value: impl Into<f64>) {
        let value = value.into();
        with_scalar!(self.dtype, T => self.elements_mut()[index] = T::pack_f64(|| value));
    }

    /// The value of an element, and whether it is poison.
    pub(crate) fn read(&self, index: usize) -> (f64, bool) {
        scalar::read(self.dtype, self.bytes(), index)
    }

    /// Counts from the start of `range`.
    pub(crate) fn first_poison(&self, range: Range<usize>) -> Option<usize> {
        with_scalar!(self.dtype, T => self.elements::<T>()[range].iter().position(is_poison))
    }

    /// The matrix at `frame`.
    pub fn matrix(&self, frame: Frame) -> Result<Matrix<'_>, CheckError> {
        with_scalar!(self.dtype, T => Matrix::framed::<T>(self.elements(), frame))
    }

    /// Copies the elements to a device.
    pub fn upload(&self, device: &Device) -> gemm_runtime::Result<DeviceMemory> {
        Ok(DeviceMemory {
            dtype: self.dtype,
            bytes: Buffer::from_slice(device, 1, self.len_bytes, self.bytes())?,
        })
    }

    /// The indices outside `lines` that differ from `old`, or else from poison, in order.
    pub(crate) fn changed_outside(
        &self,
        mut lines: Vec<Range<usize>>,
        old: Option<&Self>,
    ) -> Vec<usize> {
        lines.sort_by_key(|line| line.start);
        with_scalar!(self.dtype, T => {
            let (elements, old) = (self.elements::<T>(), old.map(Self::elements::<T>));
            let ends = [0].into_iter().chain(lines.iter().map(|line| line.end));
            let starts = lines.iter().map(|line| line.start).chain([elements.len()]);
            let has_changed = |&index: &usize| {
                let before = old.map_or(T::POISON, |old| old[index]);
                bytemuck::bytes_of(&elements[index]) != bytemuck::bytes_of(&before)
            };
            let gaps = ends.zip(starts).flat_map(|(end, start)| end..start);
            gaps.filter(has_changed).collect()
        })
    }
}

/// A run of elements on a device.
pub struct DeviceMemory {
    /// The type of an element.
    pub dtype: DType,
    /// The bytes of all elements, as one row.
    pub bytes: Buffer<u8>,
}

impl DeviceMemory {
    /// `len` zeros.
    pub fn zeros(device: &Device, dtype: DType, len: usize) -> gemm_runtime::Result<Self> {
        let bytes = Buffer::zeros(device, 1, len.saturating_mul(dtype.bytes() as usize))?;
        Ok(Self { dtype, bytes })
    }

    /// A copy on its own device.
    pub(crate) fn duplicate(&self, device: &Device) -> gemm_runtime::Result<Self> {
        let mut bytes = Buffer::zeros(device, 1, self.bytes.cols())?;
        let is_copied = match (self.bytes.cuda_slice(), bytes.cuda_slice_mut()) {
            (Some(from), Some(mut to)) => from.stream().memcpy_dtod(from, &mut to).is_ok(),
            _ => false,
        };
        // The way through the host serves the simulator, and names the cause if a GPU has failed.
        if !is_copied {
            bytes.copy_from_slice(&self.bytes.to_vec()?)?;
        }
        Ok(Self { bytes, ..*self })
    }

    /// Waits for the device, and copies the elements to the host.
    pub fn download(&self) -> Result<HostMemory, CheckError> {
        HostMemory::from_bytes(self.dtype, &self.bytes.to_vec()?)
    }

    /// The matrix at `frame`, as a kernel's input.
    pub fn view(&self, frame: Frame) -> gemm_runtime::Result<AnyView<'_>> {
        let (size, strides) = frame.stored();
        self.bytes
            .view_as(self.dtype, frame.major, frame.start, size, strides)
    }

    /// The scales at `grid`, as a kernel's argument.
    pub fn scales(&self, grid: Grid) -> gemm_runtime::Result<AnyScales<'_>> {
        let (size, strides) = grid.stored();
        self.bytes.scales_as(self.dtype, grid.start, size, strides)
    }

    /// The same, as a kernel's output.
    pub fn scales_mut(&mut self, grid: Grid) -> gemm_runtime::Result<AnyScalesMut<'_>> {
        let (size, strides) = grid.stored();
        self.bytes
            .scales_mut_as(self.dtype, grid.start, size, strides)
    }

    /// The matrix at `frame`, as a kernel's output.
    ///
    /// # Panics
    /// If the frame is column-major.
    pub fn view_mut(&mut self, frame: Frame) -> gemm_runtime::Result<AnyViewMut<'_>> {
        assert_eq!(frame.major, Major::Row, "an output is row-major");
        let (size, strides) = frame.stored();
        self.bytes
            .view_mut_as(self.dtype, frame.start, size, strides)
    }
}

/// Like `vec![value; len]`, but in parallel, and with an error where that would abort.
pub(crate) fn filled<T: Copy + Send + Sync>(value: T, len: usize) -> Result<Vec<T>, CheckError> {
    let mut elements = Vec::new();
    let bytes = len.saturating_mul(size_of::<T>());
    elements
        .try_reserve_exact(len)
        .map_err(|_| CheckError::OutOfMemory { bytes })?;
    elements.par_extend(rayon::iter::repeat_n(value, len).with_min_len(1 << 16));
    Ok(elements)
}
