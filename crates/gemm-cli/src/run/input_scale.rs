//! A layer's input scale, as the scale of narrow activations that have none.

use std::fmt;

use anyhow::{Result, ensure};
use gemm_dsl::signature::Role;
use gemm_dsl::{Batch, Scale, Side, Spec};
use gemm_runtime::checkpoint::tools::LayerExt;
use gemm_runtime::checkpoint::{Checkpoint, Layer};

use super::layers::Layers;
use super::sources::{Sources, epilogue_inputs};

pub struct InputScale {
    /// The scale of `a`, or its global one.
    pub role: Role,
    tensor: String,
    /// One, or one for each expert.
    values: Vec<f32>,
}

impl InputScale {
    /// Finds it if `a` needs it, and makes the declaration take it.
    pub fn declare(
        sources: &Sources,
        checkpoint: &Checkpoint,
        layers: &Layers<'_>,
        spec: &mut Spec,
    ) -> Result<Option<Self>> {
        let (scale, [a, b]) = (spec.scaling[0], layers);
        if let (Some(layer), None) = (a, b) {
            let is_needed =
                spec.scaling[1] == Scale::NONE && layer.calibrates(spec.precision.b, Scale::NONE);
            ensure!(
                !is_needed || is_read(sources, spec, layer),
                "the layer {layer} has an input scale, which is that of `b`: declare it in `scaling`, \
                 and give --tensor scale_b={}",
                name(layer)
            );
        }
        let role = match scale.has_global() {
            true => Role::GlobalScale(Side::A),
            false => Role::Scale(Side::A),
        };
        let is_given =
            a.is_some() || sources.gives(checkpoint, Side::A, role.name().unwrap_or_default());
        let is_needed = |it: &&Layer<'_>| {
            !is_given && it.calibrates(spec.precision.a, scale) && !is_read(sources, spec, it)
        };
        let Some(layer) = b.as_ref().filter(is_needed) else {
            return Ok(None);
        };
        let values = layer.input_scales()?;
        let is_by_rows = values.len() > 1 && spec.batch == Batch::Grouped;
        ensure!(
            !(is_by_rows && scale.has_global()),
            "the experts of {layer} have different input scales, and a launch has one `global_scale_a`"
        );
        ensure!(
            !(is_by_rows && spec.gathers),
            "the experts of {layer} have different input scales, and under `gather: a` they share the rows of `a`: \
             give each row's own as `scale_a`"
        );
        spec.scaling[0] = match scale {
            Scale::NVFP4 => scale,
            _ if is_by_rows => Scale::ROW,
            _ => Scale::TENSOR,
        };
        let tensor = name(layer).to_owned();
        Ok(Some(Self {
            role,
            tensor,
            values,
        }))
    }

    /// Its values for `m` rows. In groups, each row has the scale of its expert.
    pub fn values(&self, group_ends: Option<&[i32]>, m: u32) -> Vec<f32> {
        let Some(ends) = group_ends.filter(|_| self.values.len() > 1) else {
            return self.values.clone();
        };
        let mut rows = Vec::new();
        for (&end, &value) in ends.iter().zip(&self.values) {
            rows.resize(end as usize, value);
        }
        rows.resize(m as usize, 1.0);
        rows
    }
}

/// The tensor of a layer's input scale, or of its first expert's.
fn name<'a>(layer: &Layer<'a>) -> &'a str {
    let mut stacks = layer.parts().input_scales.iter().flatten();
    stacks.next().map_or("", |it| it.first.name)
}

/// Whether the user applies it in the epilogue.
fn is_read(sources: &Sources, spec: &Spec, layer: &Layer<'_>) -> bool {
    epilogue_inputs(spec).any(|input| sources.name(&input.name) == name(layer))
}

impl fmt::Display for InputScale {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (role, tensor) = (self.role.name().unwrap_or_default(), &self.tensor);
        write!(f, "`{role}` comes from `{tensor}`")
    }
}
