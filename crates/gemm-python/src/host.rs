//! Tensors in the host's memory, which are copied to the simulator and back.

use std::{ptr, slice};

use gemm_runtime::tools::Value;
use gemm_runtime::{Buffer, Device, Result};

use crate::place::Place;
use crate::tensor::Tensor;

/// A launch decides by alignment, up to this many bytes, whether it copies an operand.
const ALIGNMENT: u64 = 128;

/// A tensor on the simulator, with the strides and the alignment that it has on the host.
pub struct Mirror<'t> {
    tensor: &'t Tensor,
    place: Place,
    buffer: Buffer<u8>,
    offset: usize,
}

impl<'t> Mirror<'t> {
    /// # Safety
    ///
    /// `tensor` must be live on the host for as long as this is, and `place` must be its own.
    pub unsafe fn new(simulator: &Device, tensor: &'t Tensor, place: Place) -> Result<Self> {
        let len = tensor.span().count();
        let offset = (tensor.address % ALIGNMENT) as usize;
        let mut bytes = vec![0; offset];
        if len > 0 {
            // SAFETY: a place has no negative stride, so the span starts at the address. It lies
            // within the tensor's storage.
            bytes.extend(unsafe { slice::from_raw_parts(tensor.address as *const u8, len) });
        }
        let buffer = Buffer::from_slice(simulator, 1, bytes.len(), &bytes)?;
        Ok(Self {
            tensor,
            place,
            buffer,
            offset,
        })
    }

    pub fn view(&mut self) -> Result<Value<'_>> {
        self.place.view(&mut self.buffer, self.offset)
    }

    /// Copies an output's elements to the host. The bytes between them may be another thread's.
    pub fn write_back(&self) -> Result<()> {
        if !self.place.is_output() {
            return Ok(());
        }
        let (bytes, unit) = (self.buffer.to_vec()?, self.tensor.element_bytes);
        for offset in self.place.offsets() {
            let element = &bytes[self.offset + offset..][..unit];
            let target = (self.tensor.address as usize + offset) as *mut u8;
            // SAFETY: this is an element of the tensor, which is live and was checked to be writable.
            unsafe { ptr::copy_nonoverlapping(element.as_ptr(), target, unit) };
        }
        Ok(())
    }
}
