//! A layer as it lies in its files.

use std::fmt;

use gemm_dsl::DType;

use super::convention::{Convention, Parts};
use super::error::{CheckpointError, Result};
use super::stack::Stack;
use super::tensor::Tensor;
use super::weights::Weights;
use crate::Device;

/// The `[N,K]` weights of a linear layer, with their scales. Only headers have been read so far.
#[derive(Clone)]
pub struct Layer<'a> {
    pub(super) name: String,
    pub(super) parts: Parts<'a>,
    /// Its experts, if each is stored as a layer of its own. `parts` is then the first.
    pub(super) numbered: Vec<Parts<'a>>,
}

/// The tensors of a layer, with a batch for each expert.
#[doc(hidden)]
#[derive(Clone)]
#[non_exhaustive]
pub struct Stacks<'a> {
    pub elements: Stack<'a>,
    pub scales: Option<Stack<'a>>,
    pub global_scale: Option<Stack<'a>>,
    pub bias: Option<Stack<'a>>,
}

impl<'a> Layer<'a> {
    /// How it is stored.
    pub fn convention(&self) -> Convention {
        self.parts.convention
    }

    /// Its outputs, which are the N of a product.
    pub fn n(&self) -> usize {
        self.parts.size[0] as usize
    }

    /// Its inputs, which are the K of a product.
    pub fn k(&self) -> usize {
        self.parts.size[1] as usize
    }

    /// The `B` of a declaration's `precision: A * B`, such as `e4m3`.
    pub fn precision(&self) -> String {
        self.parts.dtype.to_string()
    }

    /// The `B` of a declaration's `scaling: A * B`, such as `block_128x128<bf16>` or `none`.
    pub fn scaling(&self) -> String {
        self.parts.scale.to_string()
    }

    /// The number of its experts, if one has yet to be picked.
    pub fn experts(&self) -> Option<usize> {
        (self.parts.experts).or(Some(self.numbered.len()).filter(|&count| count > 0))
    }

    /// One expert, as a layer of its own. The others are never read.
    pub fn expert(&self, index: usize) -> Result<Self> {
        let parts = self.parts;
        match self.experts() {
            None => Err(self.expert_error("has no experts".to_owned())),
            Some(count) if index >= count => Err(self.expert_error(format!(
                "has {count} experts, which count from 0, and no expert {index}"
            ))),
            Some(_) => Ok(Self {
                name: format!("{}[{index}]", self.name),
                parts: self.numbered.get(index).copied().unwrap_or_else(|| Parts {
                    experts: None,
                    elements: parts.elements.at(index),
                    scales: parts.scales.map(|scales| scales.at(index)),
                    bias: parts.bias.map(|bias| bias.at(index)),
                    ..parts
                }),
                numbered: Vec::new(),
            }),
        }
    }

    /// Reads its N biases, if it has any, as the nearest f32. [`Weights::bias`] has them on the
    /// device, as they are stored.
    pub fn bias(&self) -> Result<Option<Vec<f32>>> {
        let read = |bias: Tensor| Ok(bias.doubles()?.into_iter().map(|it| it as f32).collect());
        self.single()?.bias.map(read).transpose()
    }

    /// Reads the scale that was calibrated for its activations, if there is one: `input_scale`, or
    /// the reciprocal of `input_global_scale`. So it always multiplies.
    ///
    /// It is the `scale_a` or `global_scale_a` of activations that were quantised by it. Others do
    /// not need it.
    pub fn input_scale(&self) -> Result<Option<f32>> {
        let first = |tensor: Tensor| Ok(tensor.floats()?[0]);
        if !self.numbered.is_empty() {
            self.single()?;
        }
        self.parts.input_scale.map(first).transpose()
    }

    /// Copies the elements, their scales and any bias to a device, as they are stored.
    pub fn upload(&self, device: &Device) -> Result<Weights> {
        self.single()?;
        self.upload_experts(device)
    }

    /// As [`upload`](Self::upload), with a batch for each expert, for one `batch: grouped` launch.
    /// A layer without experts gives one batch.
    pub fn upload_experts(&self, device: &Device) -> Result<Weights> {
        let (parts, stacks) = (self.parts, self.stacks()?);
        let [n, k] = parts.size;
        let upload = |stack: Option<Stack>, dtype: Option<DType>, size| {
            let pair = stack.zip(dtype);
            pair.map(|(stack, dtype)| stack.upload(device, dtype, size))
                .transpose()
        };
        let bias_type = parts.bias.and_then(|bias| bias.float_or_double_type());
        Ok(Weights {
            description: self.to_string(),
            bias: upload(stacks.bias, bias_type, [1, n])?,
            global_scale: upload(stacks.global_scale, Some(DType::F32), [1, 1])?,
            scales: upload(stacks.scales, parts.scale.dtype(), parts.scale.grid(n, k))?,
            elements: stacks.elements.upload(device, parts.dtype, parts.size)?,
        })
    }

    /// Its tensors, or those of its first expert if each has its own.
    #[doc(hidden)]
    pub fn parts(&self) -> Parts<'a> {
        self.parts
    }

    #[doc(hidden)]
    pub fn stacks(&self) -> Result<Stacks<'a>> {
        let stack = |part: fn(&Parts<'a>) -> Option<Tensor<'a>>| match self.parts.experts {
            Some(_) => Stack::from(part(&self.parts)?).split(),
            None if self.numbered.is_empty() => Stack::of(vec![part(&self.parts)?]),
            None => Stack::of(self.numbered.iter().filter_map(part).collect()),
        };
        let too_many = || self.expert_error("has more experts than a launch can".to_owned());
        Ok(Stacks {
            elements: stack(|parts| Some(parts.elements)).ok_or_else(too_many)?,
            scales: stack(|parts| parts.scales),
            global_scale: stack(|parts| parts.global_scale),
            bias: stack(|parts| parts.bias),
        })
    }

    /// The tensors of one matrix.
    fn single(&self) -> Result<Parts<'a>> {
        match self.experts() {
            None => Ok(self.parts),
            Some(count) => Err(self.expert_error(format!(
                "has {count} experts: pick one, or take them all with `upload_experts`"
            ))),
        }
    }

    pub(super) fn expert_error(&self, problem: String) -> CheckpointError {
        let layer = self.name.clone();
        CheckpointError::Expert { layer, problem }
    }
}

impl fmt::Display for Layer<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Parts {
            convention,
            dtype,
            scale,
            size,
            ..
        } = self.parts;
        write!(f, "`{}` ({convention}: ", self.name)?;
        if let Some(count) = self.experts() {
            write!(f, "{count} experts of ")?;
        }
        write!(f, "{dtype} {size:?}, scaling `{scale}`)")
    }
}

impl fmt::Debug for Layer<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Layer {self}")
    }
}
