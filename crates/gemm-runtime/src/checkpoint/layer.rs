//! A layer as it lies in its files.

use std::fmt;
use std::ops::Range;

use gemm_dsl::{DType, Scale, Side};

use super::array::Array;
use super::declaration::{bias_epilogue, for_activations};
use super::error::{CheckpointError, Result};
use super::joins::pairs::Pairs;
use super::packed::{AsKernel, PackedWeights};
use super::recognise::convention::Convention;
use super::recognise::parts::Parts;
use super::stack::Stack;
use super::tools::LayerExt;
use super::weights::Weights;
use crate::tools::SpecExt;
use crate::{Device, Element, Error, Spec};

/// The `[N,K]` weights of a linear layer, with their scales. The weights have not been read yet.
#[derive(Clone)]
pub struct Layer<'a> {
    pub(super) name: String,
    pub(super) parts: Parts<'a>,
    pub(super) pairs: Pairs,
}

impl<'a> Layer<'a> {
    pub(super) fn new(name: &str, parts: Parts<'a>, pairs: Pairs) -> Self {
        let name = name.to_owned();
        Self { name, parts, pairs }
    }

    /// Experts that are stored as layers of their own, as in DeepSeek-V3 and Qwen3, as one layer.
    pub(super) fn of_experts(name: &str, experts: Vec<Self>) -> Result<Self> {
        let first = &experts[0];
        let mut all = Self::new(name, first.parts.clone(), first.pairs);
        if first.experts().is_some() {
            return Err(all.expert_error(format!("has experts already, in {first}")));
        }
        let form = |Self { parts, .. }: &Self| {
            let arrays = parts
                .arrays()
                .map(|it| it.map(|it| (it.dtype, it.size, it.order, it.stack.first.count())));
            (parts.convention, parts.scale, parts.experts, arrays)
        };
        if let Some(other) = experts.iter().find(|it| form(it) != form(first)) {
            return Err(all.expert_error(format!(
                "has experts that differ in convention, size or bias: {first} and {other}"
            )));
        }
        let too_many = all.expert_error("has more experts than a launch can".to_owned());
        for (index, array) in all.parts.arrays_mut().into_iter().enumerate() {
            let Some(array) = array else { continue };
            let stacks = experts
                .iter()
                .filter_map(|it| Some(it.parts.arrays()[index]?.stack.clone()));
            let Some(stack) = Stack::join(stacks) else {
                return Err(too_many);
            };
            array.stack = stack;
        }
        all.parts.experts = Some(experts.len());
        all.parts.input_scales = experts
            .iter()
            .map(|it| it.parts.input_scales[0].clone())
            .collect();
        Ok(all)
    }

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
        self.parts.elements.dtype.to_string()
    }

    /// The `B` of a declaration's `scaling: A * B`, such as `block_128x128<bf16>` or `none`.
    pub fn scaling(&self) -> String {
        self.parts.scale.to_string()
    }

    /// The declaration that applies the whole layer to activations of type `A`, from
    /// [`Weights::args`] alone: with its scales, its bias, and for FP8 activations its input scale.
    ///
    /// The output has type `A`, or bf16 if that has 8 bits. A layer with experts is `batch: grouped`.
    /// `i8` activations take the input scale too, or `row` scales of yours if there is none.
    pub fn spec<A: Element>(&self) -> Result<Spec> {
        self.spec_for(A::DTYPE)
    }

    /// As [`spec`](Self::spec), for [`pack`](Self::pack). The two differ only for FP8 and FP4 weights,
    /// which can also be multiplied as they are stored. It is an error where `pack` would be.
    pub fn packed_spec<A: Element>(&self) -> Result<Spec> {
        self.packed_spec_for(A::DTYPE)
    }

    /// The same layer for activations of type `A`, where that and the type of its weights are two of
    /// f16, bf16 and f32. Each weight is read as the nearest `A`, in the default layout, and one that
    /// would overflow is an error. Any other layer stays as it is.
    #[must_use]
    pub fn rounded<A: Element>(self) -> Self {
        self.rounded_to(A::DTYPE)
    }

    /// The same layer with its bias left out.
    #[must_use]
    pub fn without_bias(mut self) -> Self {
        self.parts.bias = None;
        self
    }

    /// States that its even rows are a gate and its odd ones an up projection, as a gated epilogue
    /// takes them at the default `pair_distance`. Only gpt-oss is known to store them so.
    #[must_use]
    pub fn interleaved(mut self) -> Self {
        self.pairs = Pairs::At(1);
        self
    }

    /// The number of its experts, if one has yet to be picked.
    pub fn experts(&self) -> Option<usize> {
        self.parts.experts
    }

    /// One expert, as a layer of its own. The others are never read.
    pub fn expert(&self, index: usize) -> Result<Self> {
        let count = self
            .experts()
            .ok_or_else(|| self.expert_error("has no experts".to_owned()))?;
        if index >= count {
            return Err(self.expert_error(format!(
                "has {count} experts, which count from 0, and no expert {index}"
            )));
        }
        let mut parts = self.parts.clone();
        parts.experts = None;
        for array in parts.arrays_mut().into_iter().flatten() {
            *array = array.batch(index);
        }
        let scale = parts
            .input_scales
            .get(index)
            .unwrap_or(&parts.input_scales[0]);
        parts.input_scales = vec![scale.as_ref().map(|it| it.batch(index).into())];
        Ok(Self::new(
            &format!("{}[{index}]", self.name),
            parts,
            self.pairs,
        ))
    }

    /// Some of its experts, as a layer. The others are never read.
    pub fn slice_experts(&self, experts: Range<usize>) -> Result<Self> {
        let count = self.experts().unwrap_or(0);
        if experts.is_empty() || experts.end > count {
            return Err(self.expert_error(format!(
                "has {count} experts, and {experts:?} must be one or more of them"
            )));
        }
        if experts.len() == count {
            return Ok(self.clone());
        }
        let mut parts = self.parts.clone();
        parts.experts = Some(experts.len());
        for array in parts.arrays_mut().into_iter().flatten() {
            *array = array.with_stacks(&|stack| stack.slice(experts.clone()));
        }
        parts.input_scales = match &parts.input_scales[..] {
            [of_all] => vec![of_all.as_ref().map(|it| it.slice(experts.clone()))],
            of_each => of_each[experts.clone()].to_vec(),
        };
        let name = format!("{}[{experts:?}]", self.name);
        Ok(Self::new(&name, parts, self.pairs))
    }

    /// Reads its N biases, if it has any, as the nearest f32. [`Weights::bias`] has them on the
    /// device, as they are stored.
    pub fn bias(&self) -> Result<Option<Vec<f32>>> {
        self.check_single()?;
        let read = |bias: &Array<'_>| {
            let values = bias.clone().read_as(DType::F64).values::<f64>()?;
            Ok(values.into_iter().map(|it| it as f32).collect())
        };
        self.parts.bias.as_ref().map(read).transpose()
    }

    /// Reads the scale that was calibrated for its activations, if there is one: `input_scale`, or
    /// the reciprocal of `input_global_scale`. So it always multiplies.
    ///
    /// It is the `scale_a` or `global_scale_a` of activations that were quantised by it. Others do
    /// not need it.
    pub fn input_scale(&self) -> Result<Option<f32>> {
        match self.input_scales()?[..] {
            [] => Ok(None),
            [scale] => Ok(Some(scale)),
            _ => Err(self.expert_error(
                "has a different input scale for each expert: pick one, or give `a` scales of its own".to_owned(),
            )),
        }
    }

    /// Packs a quantised layer, with all of its experts, for a kernel whose layout is `packed`, and
    /// copies any bias to the device. Other kernels that have the same types can share the result.
    ///
    /// If the kernel does not fit the layer, the error gives a declaration that does.
    pub fn pack(&self, device: &Device, kernel: &impl AsKernel) -> Result<PackedWeights> {
        PackedWeights::new(self, device, kernel.as_kernel())
    }

    /// Copies the elements, their scales and any bias to a device. GGUF's blocks, and integers that have
    /// groups or zero points, are refused: [`pack`](Self::pack) those.
    pub fn upload(&self, device: &Device) -> Result<Weights> {
        self.check_single()?;
        self.upload_experts(device)
    }

    /// As [`upload`](Self::upload), with a batch for each expert, for one `batch: grouped` launch.
    /// A layer without experts gives one batch.
    pub fn upload_experts(&self, device: &Device) -> Result<Weights> {
        if self.parts.needs_packing() {
            return Err(self.packing_error("is only multiplied packed: load it with `pack`"));
        }
        Weights::upload(self, device)
    }

    /// Takes a recipe that means the same as its own, or stores its scales in another type.
    pub(super) fn declare_scales(&mut self, scale: Scale) {
        self.parts.scale = scale;
        if let Some((scales, dtype)) = self.parts.scales.as_mut().zip(scale.dtype()) {
            scales.dtype = dtype;
        }
    }

    /// Refuses it if activations of type `a` take it only as it is stored.
    pub(super) fn check_packs_for(&self, a: DType) -> Result<()> {
        let reason = match (self.convention(), [a, self.parts.elements.dtype]) {
            (Convention::Unquantised, _) => "has nothing to pack",
            (_, [DType::I8, DType::I8]) if !self.parts.needs_packing() => {
                "is not packed for i8 activations"
            }
            _ => return Ok(()),
        };
        Err(self.packing_error(format!("{reason}: load it with `upload`")))
    }

    pub(super) fn packing_error(&self, problem: impl ToString) -> CheckpointError {
        let (layer, problem) = (self.to_string(), problem.to_string());
        CheckpointError::Packing { layer, problem }
    }

    fn check_single(&self) -> Result<()> {
        match self.experts() {
            None => Ok(()),
            Some(count) => Err(self.expert_error(format!(
                "has {count} experts: pick one, or take them all with `upload_experts`"
            ))),
        }
    }

    fn expert_error(&self, problem: String) -> CheckpointError {
        let layer = self.name.clone();
        CheckpointError::Expert { layer, problem }
    }
}

impl<'a> LayerExt<'a> for Layer<'a> {
    fn parts(&self) -> &Parts<'a> {
        &self.parts
    }

    fn spec_for(&self, a: DType) -> Result<Spec> {
        let mut spec = for_activations(a, &self.parts);
        if spec.precision.a != a {
            return Err(CheckpointError::Device(Error::Mismatch {
                operand: "a",
                got: a.to_string(),
                needed: format!("{} for the layer {self}", spec.precision.a),
            }));
        }
        if self.calibrates(a, Scale::NONE) {
            spec.scaling[0] = Scale::TENSOR;
        }
        let bias = self
            .parts
            .bias
            .as_ref()
            .map(|it| bias_epilogue(Side::B, it.dtype));
        let text = format!("{spec}, {}", bias.unwrap_or_default());
        Ok(text.parse().map_err(Error::from)?)
    }

    fn packed_spec_for(&self, a: DType) -> Result<Spec> {
        let mut spec = self.in_default_layout().spec_for(a)?.declared().clone();
        self.check_packs_for(a)?;
        spec.layout.is_packed = true;
        Ok(spec.to_string().parse().map_err(Error::from)?)
    }

    fn rounded_to(mut self, a: DType) -> Self {
        let (stored, is_wide) = (self.parts.elements.dtype, |it: DType| {
            it.is_16_bit() || it == DType::F32
        });
        if stored != a && is_wide(stored) && is_wide(a) {
            self.parts = self.parts.in_default_layout();
            self.parts.elements = self.parts.elements.rounded(a);
        }
        self
    }

    fn pairs(&self) -> Pairs {
        self.pairs
    }

    fn has_halves(&self) -> bool {
        self.pairs == Pairs::Halves
    }

    fn calibrates(&self, a: DType, scale: Scale) -> bool {
        let is_narrow = match self.parts.elements.dtype {
            DType::I8 => a == DType::I8,
            _ => a.is_fp8(),
        };
        self.parts
            .input_scales
            .iter()
            .flatten()
            .any(|it| match scale {
                // `input_global_scale` is for NVFP4 alone.
                _ if scale.block_rows().is_none() => is_narrow && !it.first.divides(),
                _ => scale.has_global(),
            })
    }

    fn input_scales(&self) -> Result<Vec<f32>> {
        let stacks = &self.parts.input_scales;
        let mut values = Vec::new();
        for stack in stacks.iter().flatten() {
            for index in 0..stack.batches as usize {
                values.extend(stack.batch(index).floats()?);
            }
        }
        if let Some(index) = stacks
            .iter()
            .position(Option::is_none)
            .filter(|_| !values.is_empty())
        {
            return Err(self.expert_error(format!("has input scales, but none for expert {index}")));
        }
        if values.iter().all(|&it| it == values[0]) {
            values.truncate(1);
        }
        Ok(values)
    }
}

impl fmt::Display for Layer<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Parts {
            convention,
            scale,
            size,
            ..
        } = self.parts;
        write!(f, "`{}` ({convention}: ", self.name)?;
        if let Some(count) = self.experts() {
            write!(f, "{count} experts of ")?;
        }
        write!(f, "{} {size:?}", self.precision())?;
        if self.parts.is_transposed {
            f.write_str(", stored transposed")?;
        }
        write!(f, ", scaling `{scale}`")?;
        if self.parts.is_swizzled {
            f.write_str(", stored swizzled")?;
        }
        f.write_str(")")
    }
}

impl fmt::Debug for Layer<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Layer {self}")
    }
}
