//! Tensors of one type and shape, which are uploaded as the batches of one argument.

use std::fmt;
use std::ops::Range;

use gemm_dsl::{DType, Shape};

use super::error::Result;
use super::files::tensor::Tensor;

/// One tensor, the parts of one along its leading dimension, or a tensor from each of some layers.
#[derive(Clone)]
pub struct Stack<'a> {
    /// It has the type and the shape of them all.
    pub first: Tensor<'a>,
    /// How many there are.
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
    /// One after another. `None` if there are none, or more than a launch can have.
    pub(super) fn join(stacks: impl Iterator<Item = Self>) -> Option<Self> {
        let whole = Vec::from_iter(stacks.flat_map(|stack| stack.whole));
        Some(Self {
            first: *whole.first()?,
            batches: batch_count(whole.len())?,
            whole,
            is_settled: true,
        })
    }

    /// One batch. If there is only one, it serves them all.
    pub(super) fn batch(&self, index: usize) -> Tensor<'a> {
        match self.whole[..] {
            _ if self.batches == 1 => self.first,
            [whole] => whole.at(index),
            _ => self.whole[index],
        }
    }

    /// Some of its batches, which are not none. If there is only one, it serves them all.
    pub(super) fn slice(&self, batches: Range<usize>) -> Self {
        let sliced = Self::join(batches.map(|index| self.batch(index).into()));
        sliced
            .filter(|_| self.batches != 1)
            .unwrap_or_else(|| self.clone())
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
