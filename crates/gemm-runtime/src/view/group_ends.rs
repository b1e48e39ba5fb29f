//! Which rows each expert of a grouped GEMM takes.

use std::fmt;

use gemm_dsl::DType;

use super::{AnyScales, AnyView, Extent, Memory, Source};
use crate::{Buffer, Device};

/// For each expert, the row of `a` before which its group ends, in device memory. A group starts
/// where the one before it ends, so counts of 3, 0 and 2 make ends of 3, 3 and 5.
///
/// Only the kernel reads them, so a CUDA graph replays with new ones. An end past M counts as M, and
/// one that is negative or under an earlier one gives an empty group.
///
/// Under `batch: grouped_k` they are ends along K, and count as no more than K.
#[derive(Clone, Copy)]
pub struct GroupEnds<'a>(pub(crate) AnyScales<'a>);

impl<'a> GroupEnds<'a> {
    /// All of `memory`, which has one end for each expert.
    pub fn new(memory: &'a impl Memory<i32>) -> Self {
        Self::column(memory.source(), memory.elements())
    }

    /// Ends that lie side by side from a device address.
    ///
    /// # Safety
    ///
    /// As for [`View::from_raw_parts`](crate::View::from_raw_parts), for one row of `i32`.
    #[allow(unsafe_code)]
    pub unsafe fn from_raw_parts(device: &Device, address: u64, experts: usize) -> Self {
        Self::column(Source::Address(device.home(), address), experts)
    }

    fn column(source: Source<'a>, experts: usize) -> Self {
        Self(AnyView::new(source, Extent::dense(DType::I32, experts, 1)).into())
    }

    /// The number of experts.
    pub fn experts(&self) -> usize {
        self.0.size[0]
    }
}

impl Buffer<i32> {
    /// Every element, as the end of an expert's group.
    pub fn group_ends(&self) -> GroupEnds<'_> {
        GroupEnds::new(self)
    }
}

impl fmt::Debug for GroupEnds<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "GroupEnds({} experts)", self.experts())
    }
}
