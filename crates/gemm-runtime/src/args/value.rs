//! One argument as the caller gave it.

use cudarc::driver::CudaStream;

use crate::view::{Extent, Lease, Sink, Source};
use crate::{AnyScales, AnyScalesMut, AnyView, AnyViewMut, GroupEnds};

/// The value of any argument. A launch checks that it suits the argument that it is bound to.
// A variant named for its type would make rustc spell out that type's path in users' errors.
#[derive(Debug)]
#[non_exhaustive]
pub enum Value<'a> {
    /// A number that is passed by value.
    Scalar(f64),
    /// Any input that is in device memory.
    Read(AnyView<'a>),
    /// An output.
    Write(AnyViewMut<'a>),
    /// Scales at any strides.
    Strided(AnyScales<'a>),
    /// An output at any strides.
    WriteStrided(AnyScalesMut<'a>),
    /// The ends of the experts' groups.
    Groups(GroupEnds<'a>),
}

impl<'a> Value<'a> {
    /// A second handle to the same value. The caller keeps their uses apart.
    pub(crate) fn duplicate(&self) -> Self {
        match self {
            Self::Scalar(number) => Self::Scalar(*number),
            Self::Read(view) => Self::Read(*view),
            Self::Write(view) => Self::Write(view.duplicate()),
            Self::Strided(scales) => Self::Strided(*scales),
            Self::WriteStrided(scales) => Self::WriteStrided(scales.duplicate()),
            Self::Groups(ends) => Self::Groups(*ends),
        }
    }

    /// Its lines, to view the same elements in another way.
    pub(crate) fn extent_mut(&mut self) -> Option<&mut Extent> {
        match self {
            Self::Read(AnyView { extent, .. }) | Self::Write(AnyViewMut { extent, .. }) => {
                Some(extent)
            }
            _ => None,
        }
    }

    /// Its lines, if it is a view.
    pub(crate) fn extent(&self) -> Option<&Extent> {
        match self {
            Self::Read(AnyView { extent, .. }) | Self::Write(AnyViewMut { extent, .. }) => {
                Some(extent)
            }
            _ => None,
        }
    }

    /// Its elements at their strides, unless it is passed by value.
    pub(crate) fn strided(&self) -> Option<AnyScales<'_>> {
        match self {
            Self::Scalar(_) => None,
            Self::Read(view) => Some((*view).into()),
            Self::Write(view) => Some(view.as_view().into()),
            Self::Strided(scales) => Some(*scales),
            Self::WriteStrided(scales) => Some(scales.as_scales()),
            Self::Groups(ends) => Some(ends.0),
        }
    }

    /// Its memory, if a launch may write that.
    pub(crate) fn sink(&self) -> Option<&Sink<'a>> {
        match self {
            Self::Write(AnyViewMut { sink, .. })
            | Self::WriteStrided(AnyScalesMut { sink, .. }) => Some(sink),
            _ => None,
        }
    }

    /// Its memory, unless it is passed by value.
    pub(crate) fn source(&self) -> Option<Source<'_>> {
        match self {
            Self::Scalar(_) => None,
            Self::Read(view) => Some(view.source),
            Self::Write(_) | Self::WriteStrided(_) => self.sink().map(Sink::source),
            Self::Strided(scales) | Self::Groups(GroupEnds(scales)) => Some(scales.source),
        }
    }

    /// Orders `stream` after the earlier uses of its memory that a launch would conflict with.
    pub(crate) fn lease<'s>(&'s self, stream: Option<&'s CudaStream>) -> Option<Lease<'s>> {
        match self.sink() {
            Some(sink) => Some(sink.duplicate().lease(stream)),
            None => Some(self.source()?.lease(stream)),
        }
    }
}
