//! Views of bytes as elements whose type is known only at run time.
//!
//! A [`Buffer`] starts an allocation, and so is aligned for every type. [`RawMemory`] is checked.

use gemm_dsl::{DType, Major};

use super::memory::{Read, Write};
use super::{
    AnyScales, AnyScalesMut, AnyView, AnyViewMut, Extent, Memory, MemoryMut, Sink, Source,
};
use crate::device::Home;
use crate::tools::BufferExt;
use crate::{Buffer, Device, Error, Result};

/// Bytes of a device that another library owns, to view or to use as a workspace.
#[derive(Debug)]
pub struct RawMemory {
    home: Home,
    address: u64,
    /// A probe has none.
    len: Option<usize>,
}

impl RawMemory {
    /// The `len` bytes at a device address.
    ///
    /// # Safety
    ///
    /// As for [`ViewMut::from_raw_parts`](crate::ViewMut::from_raw_parts), for the elements that are
    /// viewed mutably and for all of a workspace. As for
    /// [`View::from_raw_parts`](crate::View::from_raw_parts), for those that are only read.
    #[allow(unsafe_code)]
    pub unsafe fn new(device: &Device, address: u64, len: usize) -> Self {
        Self::at(device.home(), address, len)
    }

    /// Part of memory that the caller has leased.
    pub(crate) fn at(home: Home, address: u64, len: usize) -> Self {
        let len = Some(len);
        Self { home, address, len }
    }

    /// An empty workspace, for a caller that will allocate what [`Error::Workspace`] then names. A launch
    /// that would be faster with a workspace is refused in it, where any other would make do.
    pub fn probe(device: &Device) -> Self {
        Self {
            len: None,
            ..Self::at(device.home(), 0, 0)
        }
    }
}

impl Memory<u8> for RawMemory {}

impl Read<u8> for RawMemory {
    fn elements(&self) -> usize {
        self.len.unwrap_or(0)
    }

    fn source(&self) -> Source<'_> {
        Source::Address(self.home, self.address)
    }
}

impl MemoryMut<u8> for RawMemory {}

impl Write<u8> for RawMemory {
    fn sink(&mut self) -> Sink<'_> {
        Sink::Address(self.home, self.address)
    }

    fn is_probe(&self) -> bool {
        self.len.is_none()
    }
}

pub trait Untyped: MemoryMut<u8> {
    /// How many elements of a type it holds.
    fn len_as(&self, dtype: DType) -> Result<usize> {
        Ok(self.elements() / dtype.bytes() as usize)
    }
}

impl Untyped for Buffer<u8> {}

impl Untyped for RawMemory {
    fn len_as(&self, dtype: DType) -> Result<usize> {
        let (address, len) = (self.address, self.elements());
        match address.is_multiple_of(dtype.bytes().into()) {
            true => Ok(len / dtype.bytes() as usize),
            false => Err(Error::memory(format!(
                "the address {address:#x} is not aligned for {dtype}"
            ))),
        }
    }
}

impl<M: Untyped> BufferExt for M {
    fn view_as(
        &self,
        dtype: DType,
        major: Major,
        offset: usize,
        size: [usize; 3],
        strides: [usize; 2],
    ) -> Result<AnyView<'_>> {
        let stored = Extent::within(dtype.stored(), self.len_as(dtype)?, offset, size, strides)?;
        let extent = match major {
            Major::Row => stored,
            Major::Col => stored.transposed(),
        };
        Ok(AnyView::new(self.source(), extent))
    }

    fn view_mut_as(
        &mut self,
        dtype: DType,
        offset: usize,
        size: [usize; 3],
        strides: [usize; 2],
    ) -> Result<AnyViewMut<'_>> {
        let len = self.len_as(dtype)?;
        let extent = Extent::within(dtype.stored(), len, offset, size, strides)?.disjoint()?;
        let sink = self.sink();
        Ok(AnyViewMut { sink, extent })
    }

    fn scales_as(
        &self,
        dtype: DType,
        offset: usize,
        size: [usize; 3],
        strides: [usize; 3],
    ) -> Result<AnyScales<'_>> {
        let len = self.len_as(dtype)?;
        AnyScales::within(self.source(), dtype.stored(), len, offset, size, strides)
    }

    fn scales_mut_as(
        &mut self,
        dtype: DType,
        offset: usize,
        size: [usize; 3],
        strides: [usize; 3],
    ) -> Result<AnyScalesMut<'_>> {
        let len = self.len_as(dtype)?;
        AnyScalesMut::within(self.sink(), dtype.stored(), len, offset, size, strides)
    }
}
