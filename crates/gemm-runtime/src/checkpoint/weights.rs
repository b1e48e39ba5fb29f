//! A layer on a device.

use gemm_dsl::Major;

use super::any_buffer::AnyBuffer;
use super::array::Array;
use super::error;
use super::guards::Guards;
use super::layer::Layer;
use crate::experts::ProjectionView;
use crate::{AnyView, AnyViewMut, Args, ColMajor, Device, Element, Result, Scales, View};

/// A layer's elements, scales and bias, on a device. Each method gives the argument of its name,
/// with a batch for each expert.
///
/// A launch with these elements as `b` is refused if it would leave out the bias or the input scale.
#[derive(Debug)]
pub struct Weights {
    elements: AnyBuffer,
    scales: Option<AnyBuffer>,
    global_scale: Option<AnyBuffer>,
    major: Major,
    guards: Guards,
}

impl Weights {
    pub(super) fn upload(layer: &Layer<'_>, device: &Device) -> error::Result<Self> {
        let parts = &layer.parts;
        let upload =
            |array: &Option<Array<'_>>| array.as_ref().map(|it| it.upload(device)).transpose();
        let mut guards = Guards::upload(layer, device)?;
        guards.scale_layout = parts.is_swizzled.then(|| parts.scale_layout());
        Ok(Self {
            global_scale: upload(&parts.global_scale)?,
            scales: upload(&parts.scales)?,
            elements: parts.elements.upload(device)?,
            major: parts.major(),
            guards,
        })
    }

    /// Lets launches leave the bias out, as when it is added after an all-reduce.
    /// [`bias`](Self::bias) still gives it.
    #[must_use]
    pub fn without_bias(mut self) -> Self {
        self.guards.needs_bias = false;
        self
    }

    /// The `[K,N]` operand of the default layout. `T` must be the stored type.
    pub fn b<T: Element>(&self) -> Result<View<'_, T, ColMajor>> {
        Ok(self
            .elements(Major::Col, "row_major_b")?
            .t()
            .of(&self.guards))
    }

    /// The operand of a layer that was [found for](super::Checkpoint::layer_for) `layout: row * row`.
    pub fn row_major_b<T: Element>(&self) -> Result<View<'_, T>> {
        Ok(self.elements(Major::Row, "b")?.of(&self.guards))
    }

    /// Its scales. `T` must be their stored type.
    pub fn scale_b<T: Element>(&self) -> Result<Scales<'_, T>> {
        Ok(self.guards.typed("scale_b", self.scales.as_ref())?.into())
    }

    /// The value that multiplies all of an NVFP4 layer.
    pub fn global_scale_b(&self) -> Result<Scales<'_, f32>> {
        Ok(self
            .guards
            .typed("global_scale_b", self.global_scale.as_ref())?
            .into())
    }

    /// Its N biases, as a `per_col` input of an epilogue. `T` must be their stored type.
    pub fn bias<T: Element>(&self) -> Result<View<'_, T>> {
        self.guards.bias()
    }

    /// The arguments of [`Kernel::launch`](crate::Kernel::launch), with this layer as `b` and with
    /// all of its scales. Unless you add others, its bias is the epilogue's input `bias`, and its
    /// input scale is that of narrow activations.
    pub fn args<'a>(
        &'a self,
        a: impl Into<AnyView<'a>>,
        out: impl Into<AnyViewMut<'a>>,
    ) -> Args<'a> {
        self.args_without_out(a).out(out.into())
    }

    /// The same, for an epilogue with no final value.
    pub fn args_without_out<'a>(&'a self, a: impl Into<AnyView<'a>>) -> Args<'a> {
        let mut args = Args::without_out(a, self.elements.view(self.major).of(&self.guards));
        if let Some(scales) = &self.scales {
            args = args.scale_b(scales.view(Major::Row));
        }
        if let Some(scale) = &self.global_scale {
            args = args.global_scale_b(scale.view(Major::Row));
        }
        args
    }

    fn elements<T: Element>(&self, major: Major, other: &str) -> Result<View<'_, T>> {
        if major != self.major {
            return Err(self.guards.refusal(format!(
                "lies the other way round: take it with `{other}()`"
            )));
        }
        self.guards.typed("b", Some(&self.elements))
    }
}

/// With their scales and their bias.
impl<'a> From<&'a Weights> for ProjectionView<'a> {
    fn from(weights: &'a Weights) -> Self {
        let grid = |it: &'a Option<AnyBuffer>| Some(it.as_ref()?.view(Major::Row).into());
        Self {
            scale_b: grid(&weights.scales),
            global_scale_b: grid(&weights.global_scale),
            ..Self::new(weights.elements.view(weights.major).of(&weights.guards))
        }
    }
}
