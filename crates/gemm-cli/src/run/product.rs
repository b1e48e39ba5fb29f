//! A run's arguments, from their files to the launch.

use std::path::Path;

use anyhow::{Context, Result};
use gemm_dsl::signature::{Arg, Role, Storage};
use gemm_dsl::{Major, Shape, Side};
use gemm_runtime::checkpoint::Checkpoint;
use gemm_runtime::checkpoint::tools::{AnyBuffer, Array, LayerExt, pack};
use gemm_runtime::tools::{SpecExt, Value};
use gemm_runtime::{Buffer, Device, Kernel};

use super::arguments::{self, Found, Source};
use super::declared::Declared;
use super::destination::{self, Destination};
use super::forms::Rows;
use super::sources::Sources;
use super::{batches, leftovers, operand};
use crate::size::check_shape;

/// Every argument, checked against the declaration and the others.
pub struct Product<'a> {
    inputs: Vec<(&'a Arg, Input<'a>)>,
    /// What `b` is packed from, if it is.
    packing: Vec<(Role, Array<'a>)>,
    destinations: Vec<Destination<'a>>,
    /// Lines on where the arguments come from.
    pub report: Vec<String>,
}

enum Input<'a> {
    Number(f64),
    Array(Array<'a>),
    Calibrated(Vec<f32>),
    GroupEnds(Vec<i32>),
}

enum Uploaded {
    Number(f64),
    Array(AnyBuffer, Major),
    Calibrated(Buffer<f32>),
    GroupEnds(Buffer<i32>),
}

impl<'a> Product<'a> {
    pub fn check(
        sources: &Sources,
        checkpoint: &'a Checkpoint,
        declared: &'a Declared<'a>,
    ) -> Result<Self> {
        let (spec, signature) = (declared.spec.declared(), declared.spec.signature());
        let found = Found::new(sources, checkpoint, declared)?;
        leftovers::check(sources, checkpoint, declared, &found)?;
        let (operands, of_a, rows_of_a) = operand::check(spec, declared.stored_a, &found)?;
        let (shape, rows) = match found.with_role(Role::Gather) {
            Some((arg, list)) => {
                let m = batches::gathered_rows(arg, list.stack())?;
                (Shape { m, ..of_a }, Rows(vec![m as usize]))
            }
            None => (of_a, rows_of_a.clone()),
        };
        check_shape(spec, shape)?;

        let (mut inputs, mut ends) = (Vec::new(), None);
        for &(arg, ref source) in found.0.iter().filter(|(arg, _)| !arg.is_output()) {
            let input = match (arg.role, arg.storage) {
                (Role::Operand(side), _) => Input::Array(operands[side as usize].clone()),
                (Role::GroupEnds, _) => Input::GroupEnds(
                    ends.insert(batches::group_ends(source.stack().first, spec, shape)?)
                        .clone(),
                ),
                (_, Storage::ByValue) if matches!(source, Source::Tensors(_)) => {
                    Input::Number(arguments::number(arg, source.stack())?)
                }
                (Role::Scale(Side::A), _) => {
                    Input::Array(arguments::array(arg, source, of_a, &rows_of_a)?)
                }
                _ => Input::Array(arguments::array(arg, source, shape, &rows)?),
            };
            inputs.push((arg, input));
        }
        let destination = |arg: &'a Arg| {
            let old = found.with_role(arg.role).map(|(_, source)| source.stack());
            Destination::check(arg, shape, rows.clone(), old)
        };
        let outputs = signature.iter().filter(|arg| arg.is_output());
        let mut destinations = outputs.map(destination).collect::<Result<Vec<_>>>()?;

        let arrays = inputs.iter().filter_map(|(arg, input)| match input {
            Input::Array(array) => Some((arg.name.as_str(), &array.stack)),
            _ => None,
        });
        let old =
            (destinations.iter()).filter_map(|it| Some((it.arg.name.as_str(), it.old.as_ref()?)));
        let count = batches::count(
            &Vec::from_iter(arrays.chain(old)),
            ends.as_ref().map(Vec::len),
        )?;
        for destination in &mut destinations {
            destination.cover(count, ends.as_deref());
        }
        if let Some(scale) = &declared.input_scale {
            let values = Input::Calibrated(scale.values(ends.as_deref(), shape.m));
            inputs.extend(signature.with_role(scale.role).map(|arg| (arg, values)));
        }
        let packed = inputs.extract_if(.., |(arg, _)| declared.packs(arg.role));
        let mut packing = Vec::from_iter(packed.filter_map(|(arg, input)| match input {
            Input::Array(array) => Some((arg.role, array)),
            _ => None,
        }));
        // Packing refuses a layer's act-order if the declaration cannot follow it.
        if let Some(layer) = declared.layers[1]
            .as_ref()
            .filter(|_| spec.layout.is_packed && !declared.packs(Role::GroupIndex))
        {
            packing.extend(layer.parts().g_idx.clone().map(|it| (Role::GroupIndex, it)));
        }
        Ok(Self {
            inputs,
            packing,
            destinations,
            report: report(declared, &found),
        })
    }

    pub fn run(&self, device: &Device, kernel: &Kernel, output: &Path) -> Result<()> {
        let upload = |(arg, input): &(&Arg, Input)| {
            (input.upload(arg, device)).with_context(|| format!("cannot load `{}`", arg.name))
        };
        let uploaded = self.inputs.iter().map(upload).collect::<Result<Vec<_>>>()?;
        let array = |role| self.packing.iter().find(|it| it.0 == role).map(|it| &it.1);
        let packed = (!self.packing.is_empty()).then(|| pack(device, kernel, array));
        let packed = packed.transpose().context("cannot pack `b`")?;
        let b = packed
            .as_ref()
            .map(|it| (Side::B.name(), Value::Read(it.view().into())));
        let outputs = self.destinations.iter().map(|it| it.upload(device));
        let mut outputs = outputs.collect::<Result<Vec<_>>>()?;
        let names = self.inputs.iter().map(|(arg, _)| arg.name.as_str());
        let inputs = names.zip(uploaded.iter().map(Uploaded::value));
        let names = self.destinations.iter().map(|it| it.arg.name.as_str());
        let written = names.zip(outputs.iter_mut().map(|it| Value::Write(it.view_mut())));
        kernel.launch(device, inputs.chain(b).chain(written).collect())?;
        destination::save(&self.destinations, &outputs, output)
    }
}

impl Input<'_> {
    fn upload(&self, arg: &Arg, device: &Device) -> Result<Uploaded> {
        Ok(match (self, arg.storage) {
            (Self::Number(value), _) => Uploaded::Number(*value),
            (Self::Array(array), Storage::Matrix(major)) => {
                Uploaded::Array(array.upload(device)?, major)
            }
            (Self::Array(array), _) => Uploaded::Array(array.upload(device)?, Major::Row),
            (Self::Calibrated(all), _) => {
                Uploaded::Calibrated(Buffer::from_slice(device, all.len(), 1, all)?)
            }
            (Self::GroupEnds(all), _) => {
                Uploaded::GroupEnds(Buffer::from_slice(device, 1, all.len(), all)?)
            }
        })
    }
}

impl Uploaded {
    fn value(&self) -> Value<'_> {
        match self {
            Self::Number(value) => Value::Scalar(*value),
            Self::Array(buffer, major) => Value::Read(buffer.view(*major)),
            Self::Calibrated(buffer) => Value::Read(buffer.view().into()),
            Self::GroupEnds(buffer) => Value::Groups(buffer.group_ends()),
        }
    }
}

/// Says which operands are layers, which scales are inverted, and where an input scale is from.
fn report(declared: &Declared<'_>, found: &Found<'_>) -> Vec<String> {
    let layers = Side::BOTH.into_iter().zip(&declared.layers);
    let layers = layers
        .filter_map(|(side, it)| Some(format!("`{}` is the layer {}", side.name(), it.as_ref()?)));
    let divisors = found.tensors().filter(|it| it.divides());
    let divisors = divisors.map(|it| format!("`{}` divides, so its reciprocal is used", it.name));
    let input_scale = declared.input_scale.iter().map(ToString::to_string);
    layers.chain(divisors).chain(input_scale).collect()
}
