//! The element types on either side of a quantiser.

use crate::{E2M1x2, Element, F8E4M3, F8E5M2, Fp8, bf16, f16};

/// What a quantiser reads: [`f16`](struct@f16), [`bf16`] or [`f32`].
///
/// ```compile_fail,E0277
/// fn is_wide<T: gemm_runtime::quantise::Wide>() {}
/// is_wide::<f64>();
/// ```
#[diagnostic::on_unimplemented(
    message = "a quantiser cannot read `{Self}`",
    label = "needs to be `f16`, `bf16` or `f32`",
    note = "quantisers work in f32, so convert f64 values to that first"
)]
pub trait Wide: Element + Into<f32> {}

impl Wide for f16 {}

impl Wide for bf16 {}

impl Wide for f32 {}

/// What a quantiser writes: [`F8E4M3`], [`F8E5M2`], [`E2M1x2`] or [`i8`].
pub trait Narrow: Element + Packs {}

impl Narrow for F8E4M3 {}

impl Narrow for F8E5M2 {}

impl Narrow for E2M1x2 {}

impl Narrow for i8 {}

/// An element as the one or two values that it holds.
pub trait Packs: Sized {
    fn pack(value: impl Fn(usize) -> f32) -> Self;
    fn unpack(self, index: usize) -> f32;
}

impl<T: Fp8> Packs for T {
    fn pack(value: impl Fn(usize) -> f32) -> Self {
        Self::nearest(value(0))
    }

    fn unpack(self, _: usize) -> f32 {
        self.value()
    }
}

impl Packs for E2M1x2 {
    fn pack(value: impl Fn(usize) -> f32) -> Self {
        Self::from_f32([0, 1].map(value))
    }

    fn unpack(self, index: usize) -> f32 {
        self.to_f32()[index]
    }
}

impl Packs for i8 {
    /// The range is symmetric, and the cast makes 0 of NaN.
    fn pack(value: impl Fn(usize) -> f32) -> Self {
        (value(0).round_ties_even() as Self).max(-Self::MAX)
    }

    fn unpack(self, _: usize) -> f32 {
        self.into()
    }
}
