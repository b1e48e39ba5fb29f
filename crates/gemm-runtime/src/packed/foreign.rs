//! Packed weights in memory that another library allocates.

// Nothing but the caller's word says what such memory holds.
#![allow(unsafe_code)]

use gemm_dsl::{DType, PackedMatrix};

use super::{Job, PackArgs, PackedView, view};
use crate::error::mismatch;
use crate::{AnyView, AnyViewMut, Device, Kernel, Result};

const ALIGNMENT: u64 = 16;

/// All that [`Packed`](super::Packed) weights are, but for their memory. That is one row of
/// [`bytes`](Self::bytes) `u8`, at a multiple of 16.
#[derive(Clone, Copy, Debug)]
pub struct PackedForm(PackedMatrix);

impl PackedForm {
    /// What a kernel would pack these into.
    pub fn of(kernel: &Kernel, device: &Device, args: PackArgs<'_>) -> Result<Self> {
        Ok(Self(Job::new(kernel, device, args)?.matrix))
    }

    /// As [`Kernel::pack`], into memory of their form that holds zeros.
    pub fn pack_into(
        kernel: &Kernel,
        device: &Device,
        args: PackArgs<'_>,
        memory: AnyViewMut<'_>,
    ) -> Result<()> {
        let (job, bytes) = (Job::new(kernel, device, args)?, memory.as_view());
        bytes.source.check("b", device)?;
        let offset = Self(job.matrix).offset_of(bytes)?;
        job.run(memory.sink, offset)
    }

    /// The number of matrices, K and N.
    pub fn size(&self) -> [usize; 3] {
        [self.0.batches, self.0.k, self.0.n].map(|side| side as usize)
    }

    /// The memory that they take.
    pub fn bytes(&self) -> u64 {
        self.0.bytes()
    }

    /// The `b` of a launch. The form keeps where in its allocation `memory` starts.
    ///
    /// # Safety
    ///
    /// `memory` must hold what [`pack_into`](Self::pack_into) wrote for this form. No kernel that is
    /// still running may write it, since a launch reads it without waiting for the one before.
    pub unsafe fn view<'a>(&'a mut self, memory: AnyView<'a>) -> Result<PackedView<'a>> {
        self.0.address = self.offset_of(memory)?;
        Ok(view(memory.source, &self.0))
    }

    fn offset_of(&self, memory: AnyView<'_>) -> Result<u64> {
        let (extent, bytes) = (memory.extent, self.bytes());
        let offset = extent.at(0).address;
        let fits = (extent.dtype, extent.batches.count, extent.rows) == (DType::U8, 1, 1)
            && extent.cols as u64 == bytes
            && (bytes == 0 || (memory.source.address() + offset).is_multiple_of(ALIGNMENT));
        let needed = || format!("in one row of {bytes} u8, at a multiple of {ALIGNMENT}");
        (fits.then_some(offset)).ok_or_else(|| mismatch("b", format!("in {memory:?}"), needed()))
    }
}
