//! Tensors of one type and shape, which are uploaded as the batches of one argument.

use std::fmt;

use gemm_dsl::{DType, Shape};

use super::any_buffer::AnyBuffer;
use super::error::Result;
use super::tensor::Tensor;
use crate::Device;

/// One tensor, the parts of one along its leading dimension, or a tensor from each of some layers.
#[doc(hidden)]
#[derive(Clone)]
pub struct Stack<'a> {
    /// It has the type and the shape of them all.
    pub first: Tensor<'a>,
    pub batches: u32,
    /// Equally long, and as they are in their files.
    whole: Vec<Tensor<'a>>,
    /// Whether the batches are known, and no dimension of `first` could count them.
    is_settled: bool,
}

impl<'a> From<Tensor<'a>> for Stack<'a> {
    fn from(first: Tensor<'a>) -> Self {
        Self {
            first,
            batches: 1,
            whole: vec![first],
            is_settled: false,
        }
    }
}

impl<'a> Stack<'a> {
    /// `None` if there are none, or more than a launch can have.
    pub(super) fn of(whole: Vec<Tensor<'a>>) -> Option<Self> {
        Some(Self {
            first: *whole.first()?,
            batches: batch_count(whole.len())?,
            whole,
            is_settled: true,
        })
    }

    /// The parts of a single tensor along its leading dimension.
    pub fn split(&self) -> Option<Self> {
        let leading = self.first.shape.first().filter(|_| !self.is_settled)?;
        Some(Self {
            first: self.first.at(0),
            batches: batch_count(*leading)?,
            whole: self.whole.clone(),
            is_settled: true,
        })
    }

    /// Uploads the values, which number `rows` × `cols` a batch, and are `dtype` or floats that it
    /// can hold.
    pub fn upload(
        &self,
        device: &Device,
        dtype: DType,
        [rows, cols]: [u32; 2],
    ) -> Result<AnyBuffer> {
        let size = [self.batches, rows, cols / dtype.packing()].map(|side| side as usize);
        AnyBuffer::new(device, dtype, size, |bytes| self.read_as(dtype, bytes))
    }

    /// Fills `bytes`, which are as many as all the values take in `dtype`.
    pub fn read_as(&self, dtype: DType, bytes: &mut [u8]) -> Result<()> {
        let parts = bytes.chunks_mut((bytes.len() / self.whole.len()).max(1));
        (self.whole.iter().zip(parts)).try_for_each(|(tensor, bytes)| tensor.read_as(dtype, bytes))
    }
}

fn batch_count(count: usize) -> Option<u32> {
    let count = u32::try_from(count).ok()?;
    (count <= Shape::MAX_DIMENSION).then_some(count)
}

impl fmt::Display for Stack<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.whole.len() {
            1 => self.whole[0].fmt(f),
            count => write!(f, "{count} tensors like {}", self.first),
        }
    }
}
