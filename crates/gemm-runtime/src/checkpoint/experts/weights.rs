//! A whole layer of experts on a device.

use super::ExpertLayers;
use crate::checkpoint::declaration::fitting_b;
use crate::checkpoint::error::Result;
use crate::checkpoint::tools::ExpertLayersExt;
use crate::checkpoint::{PackedWeights, Weights};
use crate::experts::projection::Each;
use crate::experts::{Choices, EpilogueArgs, Experts, ExpertsArgs, Projection, ProjectionView};
use crate::tools::SpecExt;
use crate::{AnyView, Buffer, Device};

/// The weights of every projection of a layer, and any correction bias, on a device.
/// [`ExpertLayers::upload`] makes them.
#[derive(Debug)]
pub struct ExpertWeights {
    projections: Each<Uploaded>,
    correction_bias: Option<Buffer<f32>>,
}

#[derive(Debug)]
enum Uploaded {
    Plain(Weights),
    Packed(PackedWeights),
}

impl ExpertLayers<'_> {
    /// Reads the weights, and copies or packs them for `experts`. That must have been loaded from this
    /// layer's [`spec`](Self::spec) or an equal one, to which you may have added a token scale, a
    /// combination or `batch_invariant`.
    pub fn upload(&self, device: &Device, experts: &Experts) -> Result<ExpertWeights> {
        let a = experts.spec().result_type();
        self.check_spec(a, experts.spec())?;
        let mut projections = Each::default();
        for (projection, layer) in self.projections(a)? {
            let kernel = experts.kernel(projection).expect("the specs are the same");
            let spec = kernel.spec().declared();
            projections[projection as usize] = Some(match spec.layout.is_packed {
                true => Uploaded::Packed(layer.pack(device, kernel)?),
                false => Uploaded::Plain(fitting_b(spec, layer)?.upload_experts(device)?),
            });
        }
        let upload = |values: Vec<f32>| Buffer::from_slice(device, 1, values.len(), &values);
        Ok(ExpertWeights {
            projections,
            correction_bias: self.correction_bias()?.map(upload).transpose()?,
        })
    }
}

impl ExpertWeights {
    /// The arguments of [`Experts::launch`], with all of these weights.
    pub fn args<'a>(
        &'a self,
        x: impl Into<AnyView<'a>>,
        choices: Choices<'a>,
        out: impl Into<EpilogueArgs<'a>>,
    ) -> ExpertsArgs<'a> {
        let mut args = ExpertsArgs::new(x, choices, out);
        for (&projection, weights) in Projection::ALL.iter().zip(&self.projections) {
            args = match weights {
                Some(Uploaded::Plain(weights)) => args.projection(projection, weights),
                Some(Uploaded::Packed(weights)) => args.projection(projection, weights),
                None => args,
            };
        }
        match &self.correction_bias {
            Some(bias) => args.correction_bias(bias.view()),
            None => args,
        }
    }
}

/// With their bias.
impl<'a> From<&'a PackedWeights> for ProjectionView<'a> {
    fn from(weights: &'a PackedWeights) -> Self {
        Self::new(weights.view())
    }
}
