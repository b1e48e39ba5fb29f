//! What a combination writes, and the other arguments of its epilogue.

use crate::args::Value;
use crate::{AnyScalesMut, AnyView, AnyViewMut, Args, ViewMut};

/// The `out` of a [`Combine`](super::Combine) or of [`Experts`](super::Experts), with the arguments
/// that its epilogue takes. The methods are those of [`Args`]. A [`ViewMut`] converts to one that has
/// only an `out`.
#[derive(Debug)]
pub struct EpilogueArgs<'a>(pub(super) Args<'a>);

impl<'a> EpilogueArgs<'a> {
    /// With a row of `out` for each token.
    pub fn new(out: impl Into<AnyViewMut<'a>>) -> Self {
        Self::from_iter([("out", Value::Write(out.into()))])
    }

    /// As [`Args::without_out`].
    pub fn without_out() -> Self {
        Self::from_iter([])
    }

    /// As [`Args::scale_out`].
    #[must_use]
    pub fn scale_out(self, scales: impl Into<AnyScalesMut<'a>>) -> Self {
        Self(self.0.scale_out(scales))
    }

    /// As [`Args::input`].
    #[must_use]
    pub fn input(self, name: &'a str, view: impl Into<AnyView<'a>>) -> Self {
        Self(self.0.input(name, view))
    }

    /// As [`Args::scalar`].
    #[must_use]
    pub fn scalar(self, name: &'a str, value: impl Into<f64>) -> Self {
        Self(self.0.scalar(name, value))
    }

    /// As [`Args::output`].
    #[must_use]
    pub fn output(self, name: &'a str, view: impl Into<AnyViewMut<'a>>) -> Self {
        Self(self.0.output(name, view))
    }
}

impl<'a, T> From<ViewMut<'a, T>> for EpilogueArgs<'a> {
    fn from(out: ViewMut<'a, T>) -> Self {
        Self::new(out)
    }
}

/// As for [`Args`]. This is for [tools](crate::tools), which read the names from a signature.
impl<'a> FromIterator<(&'a str, Value<'a>)> for EpilogueArgs<'a> {
    fn from_iter<I: IntoIterator<Item = (&'a str, Value<'a>)>>(values: I) -> Self {
        Self(Args::from_iter(values))
    }
}
