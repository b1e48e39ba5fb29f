//! A layer on a device.

use gemm_dsl::signature::Role;
use gemm_dsl::{DType, Major, Scale, ScaleLayout, Spec};

use super::any_buffer::AnyBuffer;
use super::array::Array;
use super::error;
use super::layer::Layer;
use super::recognise::names::BIAS;
use super::tools::LayerExt;
use crate::args::{Binding, Origin, Value};
use crate::error::mismatch;
use crate::{
    AnyView, AnyViewMut, Args, Buffer, ColMajor, Device, Element, Error, Result, Scales, View,
};

/// A layer's elements, scales and bias, on a device. Each method gives the argument of its name,
/// with a batch for each expert.
///
/// A launch with these elements as `b` is refused if it would leave out the bias or the input scale.
#[derive(Debug)]
pub struct Weights {
    description: String,
    elements: AnyBuffer,
    scales: Option<AnyBuffer>,
    global_scale: Option<AnyBuffer>,
    bias: Option<AnyBuffer>,
    major: Major,
    /// That of the scales here, if the file's are known to be swizzled.
    scale_layout: Option<ScaleLayout>,
    needs_bias: bool,
    lacks_pairs: bool,
    /// Only narrow activations need it, so only they are told why it could not be loaded.
    input_scale: Option<Result<Buffer<f32>, String>>,
    calibrates_fp8: bool,
}

impl Weights {
    pub(super) fn upload(layer: &Layer<'_>, device: &Device) -> error::Result<Self> {
        let parts = &layer.parts;
        let upload =
            |array: &Option<Array<'_>>| array.as_ref().map(|it| it.upload(device)).transpose();
        let input_scale = match layer.input_scale().transpose() {
            Some(Ok(scale)) => Some(Ok(Buffer::from_slice(device, 1, 1, &[scale])?)),
            Some(Err(error)) => Some(Err(error.to_string())),
            None => None,
        };
        Ok(Self {
            description: layer.to_string(),
            bias: upload(&parts.bias)?,
            global_scale: upload(&parts.global_scale)?,
            scales: upload(&parts.scales)?,
            elements: parts.elements.upload(device)?,
            major: parts.major(),
            scale_layout: parts.is_swizzled.then(|| parts.scale_layout()),
            needs_bias: parts.bias.is_some(),
            lacks_pairs: layer.lacks_pairs,
            input_scale,
            calibrates_fp8: layer.calibrates(DType::E4m3, Scale::NONE),
        })
    }

    /// Lets launches leave the bias out, as when it is added after an all-reduce.
    /// [`bias`](Self::bias) still gives it.
    #[must_use]
    pub fn without_bias(mut self) -> Self {
        self.needs_bias = false;
        self
    }

    /// The `[K,N]` operand of the default layout. `T` must be the stored type.
    pub fn b<T: Element>(&self) -> Result<View<'_, T, ColMajor>> {
        Ok(self.elements(Major::Col, "row_major_b")?.t().of(self))
    }

    /// The operand of a layer that was [found for](super::Checkpoint::layer_for) `layout: row * row`.
    pub fn row_major_b<T: Element>(&self) -> Result<View<'_, T>> {
        Ok(self.elements(Major::Row, "b")?.of(self))
    }

    /// Its scales. `T` must be their stored type.
    pub fn scale_b<T: Element>(&self) -> Result<Scales<'_, T>> {
        Ok(self.typed("scale_b", self.scales.as_ref())?.into())
    }

    /// The value that multiplies all of an NVFP4 layer.
    pub fn global_scale_b(&self) -> Result<Scales<'_, f32>> {
        Ok(self
            .typed("global_scale_b", self.global_scale.as_ref())?
            .into())
    }

    /// Its N biases, as a `per_col` input of an epilogue. `T` must be their stored type.
    pub fn bias<T: Element>(&self) -> Result<View<'_, T>> {
        Ok(self.typed(BIAS, self.bias.as_ref())?.of(self))
    }

    /// The arguments of [`Kernel::launch`](crate::Kernel::launch), with this layer as `b` and with
    /// all of its scales. Unless you add others, its bias is the epilogue's input `bias`, and its
    /// input scale is that of narrow activations.
    pub fn args<'a>(
        &'a self,
        a: impl Into<AnyView<'a>>,
        out: impl Into<AnyViewMut<'a>>,
    ) -> Args<'a> {
        let mut args = Args::new(a, self.elements.view(self.major).of(self), out);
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
            return Err(self.refusal(format!(
                "lies the other way round: take it with `{other}()`"
            )));
        }
        self.typed("b", Some(&self.elements))
    }

    fn typed<'a, T: Element>(
        &self,
        operand: &'static str,
        buffer: Option<&'a AnyBuffer>,
    ) -> Result<View<'a, T>> {
        buffer.and_then(AnyBuffer::typed).ok_or_else(|| {
            let found = buffer.map_or("missing".to_owned(), |it| it.dtype.to_string());
            let got = format!("{found} in the layer {}", self.description);
            mismatch(operand, got, T::DTYPE)
        })
    }

    fn refusal(&self, problem: impl ToString) -> Error {
        let (layer, problem) = (self.description.clone(), problem.to_string());
        Error::Layer { layer, problem }
    }

    /// Binds the bias, if the epilogue takes one that was not given.
    fn supply_bias<'a>(&'a self, given: &mut Binding<'_, 'a>) -> Result<()> {
        if given.iter().any(|(arg, _)| arg.name == BIAS) {
            if let Some(place) = given.vacancy(BIAS) {
                *place = self
                    .bias
                    .as_ref()
                    .map(|it| Value::Read(it.view(Major::Row)));
            }
            return Ok(());
        }
        let has_own = given.iter().any(|(arg, value)| {
            matches!((arg.role, value), (Role::Input(_), Some(Value::Read(view))) if view.is_of(self))
        });
        match &self.bias {
            Some(bias) if self.needs_bias && !has_own => Err(self.refusal(format!(
                "has a bias, and the declaration would leave it out: add it with `{}`, or take the \
                 layer or its weights `without_bias()`",
                super::declaration::bias_epilogue(gemm_dsl::Side::B, bias.dtype)
            ))),
            _ => Ok(()),
        }
    }

    /// Binds the input scale, if `a` needs it and has none.
    fn supply_input_scale<'a>(&'a self, spec: &Spec, given: &mut Binding<'_, 'a>) -> Result<()> {
        let is_fp8 = spec.precision.a.is_fp8() && self.calibrates_fp8;
        let name = match spec.scaling[0] {
            Scale::NONE if is_fp8 => {
                return Err(self.refusal(format!(
                    "has an input scale for FP8 activations, and the declaration would leave it \
                     out: use `scaling: tensor * {}`",
                    spec.scaling[1]
                )));
            }
            scale if scale.is_per_tensor() && is_fp8 => "scale_a",
            Scale::NVFP4 => "global_scale_a",
            _ => return Ok(()),
        };
        if let (Some(scale), Some(place)) = (&self.input_scale, given.vacancy(name)) {
            let refuse = |cause| self.refusal(format!("has no input scale to give `a`: {cause}"));
            *place = Some(Value::Read(scale.as_ref().map_err(refuse)?.view().into()));
        }
        Ok(())
    }
}

impl Origin for Weights {
    fn supply<'a>(&'a self, spec: &Spec, given: &mut Binding<'_, 'a>) -> Result<()> {
        if spec.is_gated() && self.lacks_pairs {
            return Err(self.refusal(format!(
                "{UNPAIRED}, or state that with `Layer::interleaved()`"
            )));
        }
        if let Some(layout) = self.scale_layout.filter(|&it| it != spec.scale_layout[1]) {
            // One name alone would change the layout of `a`'s scales too.
            let of_a =
                (spec.scaling[0] != Scale::NONE).then(|| format!("{} * ", spec.scale_layout[0]));
            let of_a = of_a.unwrap_or_default();
            return Err(self.refusal(format!(
                "was uploaded with {layout} scales: declare `scale_layout: {of_a}{layout}`, or find the \
                 layer with `Checkpoint::layer_for` and this declaration"
            )));
        }
        self.supply_input_scale(spec, given)?;
        self.supply_bias(given)
    }
}

/// Why a layer does not suit a gated epilogue, after its name.
pub const UNPAIRED: &str = "does not interleave a gate and an up projection, as a gated epilogue \
    needs: all models but gpt-oss store them apart, or as two halves with the gate first. Multiply \
    without the pair, or interleave its rows";
