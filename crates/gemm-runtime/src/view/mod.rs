//! Borrowed matrices. Safe code cannot make one that reaches outside its memory.

mod batches;
mod extent;
mod group_ends;
mod memory;
mod read;
mod scales;
mod scales_mut;
mod untyped;
mod write;

use gemm_dsl::Major;

pub use batches::Batches;
pub use extent::Extent;
pub use group_ends::GroupEnds;
pub use memory::{Lease, Memory, MemoryMut, Read, Sink, Source, Write};
pub use read::{AnyView, View};
pub use scales::{AnyScales, Scales};
pub use scales_mut::{AnyScalesMut, ScalesMut};
pub use untyped::RawMemory;
pub use write::{AnyViewMut, ViewMut};

/// [`RowMajor`] or [`ColMajor`].
pub trait Layout: Sealed {
    /// The layout of the transpose.
    type Transposed: Layout<Transposed = Self>;
}

pub trait Sealed {}

/// The elements of each row are adjacent.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum RowMajor {}

/// The elements of each column are adjacent: the transpose of a row-major view.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum ColMajor {}

impl Sealed for RowMajor {}

impl Sealed for ColMajor {}

impl Layout for RowMajor {
    type Transposed = ColMajor;
}

impl Layout for ColMajor {
    type Transposed = RowMajor;
}

pub fn describe(major: Major) -> &'static str {
    match major {
        Major::Row => "row-major",
        Major::Col => "column-major",
    }
}
