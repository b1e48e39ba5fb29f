//! What a layer on a device adds to a launch besides its weights, and the launches that it refuses.

use gemm_dsl::signature::Role;
use gemm_dsl::{DType, Major, Scale, ScaleLayout, Spec};

use super::any_buffer::AnyBuffer;
use super::error;
use super::joins::pairs::Pairs;
use super::layer::Layer;
use super::recognise::names::BIAS;
use super::tools::LayerExt;
use crate::args::{Binding, Origin, Value};
use crate::error::mismatch;
use crate::{Buffer, Device, Element, Error, Result, View};

#[derive(Debug)]
pub struct Guards {
    description: String,
    bias: Option<AnyBuffer>,
    pub needs_bias: bool,
    pairs: Pairs,
    /// That of the scales on the device, if a launch takes those and the file's are known to be swizzled.
    pub scale_layout: Option<ScaleLayout>,
    /// Only narrow activations need it, so only they are told why it could not be loaded.
    input_scale: Option<Result<Buffer<f32>, String>>,
    /// The types of activations whose `scale_a` it is.
    calibrated: Vec<DType>,
}

impl Guards {
    pub fn upload(layer: &Layer<'_>, device: &Device) -> error::Result<Self> {
        let bias = layer.parts.bias.as_ref();
        let input_scale = match layer.input_scale().transpose() {
            Some(Ok(scale)) => Some(Ok(Buffer::from_slice(device, 1, 1, &[scale])?)),
            Some(Err(error)) => Some(Err(error.to_string())),
            None => None,
        };
        Ok(Self {
            description: layer.to_string(),
            bias: bias.map(|it| it.upload(device)).transpose()?,
            needs_bias: bias.is_some(),
            pairs: layer.pairs,
            scale_layout: None,
            input_scale,
            calibrated: (DType::all().filter(|&a| layer.calibrates(a, Scale::NONE))).collect(),
        })
    }

    pub fn bias<T: Element>(&self) -> Result<View<'_, T>> {
        Ok(self.typed(BIAS, self.bias.as_ref())?.of(self))
    }

    pub fn typed<'a, T: Element>(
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

    pub fn refusal(&self, problem: impl ToString) -> Error {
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
        let is_needed = self.calibrated.contains(&spec.precision.a);
        let name = match spec.scaling[0] {
            Scale::NONE if is_needed => {
                return Err(self.refusal(format!(
                    "has an input scale for {} activations, and the declaration would leave it \
                     out: use `scaling: tensor * {}{}`",
                    if spec.precision.a.is_fp8() {
                        "FP8"
                    } else {
                        "int8"
                    },
                    spec.scaling[1],
                    spec.scaling_suffix()
                )));
            }
            scale if scale.is_per_tensor() && is_needed => "scale_a",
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

impl Origin for Guards {
    fn supply<'a>(&'a self, spec: &Spec, given: &mut Binding<'_, 'a>) -> Result<()> {
        let fix = "Join them with `Layer::pair` or `Layer::pair_halves`. If they alternate already, \
                   state that with `Layer::interleaved()`";
        if let Some(problem) = self.pairs.problem(spec, fix) {
            return Err(self.refusal(problem));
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
