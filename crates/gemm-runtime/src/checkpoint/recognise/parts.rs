//! Holds a layer's tensors to one rule, read one way round.

use gemm_dsl::signature::Role;
use gemm_dsl::{DType, Major, Scale, ScaleLayout, Shape};
use safetensors::Dtype;

use super::convention::{Convention, Elements, Rule};
use super::names::Part;
use super::scales::Scales;
use super::{Members, integers};
use crate::checkpoint::array::{Array, Order};
use crate::checkpoint::error::CheckpointError;
use crate::checkpoint::files::config::Documents;
use crate::checkpoint::files::stored::Stored;
use crate::checkpoint::files::tensor::Tensor;
use crate::checkpoint::stack::Stack;

pub const FLOATS: &str = "F32, BF16 or F16";
pub const FUSED: &str = " (layers that were fused with a scale each have to be split first)";

/// A layer's tensors, checked against each other.
#[derive(Clone)]
#[non_exhaustive]
pub struct Parts<'a> {
    /// How it is stored.
    pub convention: Convention,
    /// Its recipe.
    pub scale: Scale,
    /// N and K.
    pub size: [u32; 2],
    /// The batches of each array, unless one serves them all.
    pub experts: Option<usize>,
    /// Its weights.
    pub elements: Array<'a>,
    /// Their scales.
    pub scales: Option<Array<'a>>,
    /// The one scale of all of an NVFP4 layer.
    pub global_scale: Option<Array<'a>>,
    /// The zero points of `u4` or `u8` weights, one for each scale.
    pub zeros: Option<Array<'a>>,
    /// One row, with the group of each k. It may well be in order.
    pub g_idx: Option<Array<'a>>,
    /// One row of N values.
    pub bias: Option<Array<'a>>,
    /// That of the layer, or of each expert that is stored as a layer of its own. Some may lack one.
    pub input_scales: Vec<Option<Stack<'a>>>,
    /// Whether the file has `[K,N]`.
    pub is_transposed: bool,
    /// Whether the file's scales are swizzled.
    pub is_swizzled: bool,
}

/// What a kind of elements decides of [`Parts`].
pub struct Quantised<'a> {
    pub experts: Option<usize>,
    pub elements: Array<'a>,
    pub scale: Scale,
    pub scales: Option<Array<'a>>,
    pub zeros: Option<Array<'a>>,
    pub g_idx: Option<Array<'a>>,
}

/// Why a layer cannot be read in some way.
pub enum Problem {
    /// What its tensors would have to be.
    Tensors(String),
    /// The format that they are in.
    Unsupported(String),
    /// A tensor that would tell could not be read.
    File(CheckpointError),
}

impl From<CheckpointError> for Problem {
    fn from(error: CheckpointError) -> Self {
        Self::File(error)
    }
}

impl From<String> for Problem {
    fn from(needed: String) -> Self {
        Self::Tensors(needed)
    }
}

/// One way to read a layer.
#[derive(Clone, Copy)]
pub struct Reading<'a> {
    pub rule: &'a Rule,
    pub is_transposed: bool,
    pub is_swizzled: bool,
    /// The sizes of blocks that the files state.
    pub blocks: &'a [[u32; 2]],
    pub config: &'a Documents,
}

impl Rule {
    /// The type of these elements, or of the words that hold them, if the rule has it.
    pub fn element_type(&self, tensor: Tensor<'_>) -> Option<DType> {
        let types: &[DType] = match self.elements.1 {
            Elements::Wide => &[DType::Bf16, DType::F16, DType::F32, DType::F64],
            Elements::Fp8 => &[DType::E4m3, DType::E5m2],
            Elements::Fp4 | Elements::Fp4Blocks => &[DType::E2m1],
            Elements::SignedFp4 => return tensor.holds(DType::I8).then_some(DType::E2m1),
            Elements::Int(form) if form.codes.dtype() == Dtype::I8 => &[DType::I8],
            Elements::Int(_) => &[DType::I32],
            Elements::GgufBlocks if tensor.stored == Stored::GGUF_MXFP4 => {
                return Some(DType::E2m1);
            }
            Elements::GgufBlocks => return tensor.stored.decoded(),
        };
        types.iter().copied().find(|&dtype| tensor.holds(dtype))
    }
}

impl Reading<'_> {
    pub fn parts<'a>(&self, members: &Members<'a>) -> Result<Parts<'a>, Problem> {
        let rule = self.rule;
        let Quantised {
            experts,
            elements,
            scale,
            scales,
            zeros,
            g_idx,
        } = match rule.elements.1 {
            Elements::Int(_) if self.is_transposed => {
                return Err("integer weights are never stored transposed"
                    .to_owned()
                    .into());
            }
            Elements::Int(form) => {
                integers::Layer::new(members, rule, form, self.config).recognise()?
            }
            _ => self.floats_or_blocks(members)?,
        };
        let size @ [n, _] = elements.size;
        // One value for the layer, or for each expert.
        let single = |tensor: Tensor<'a>| {
            let stack = per_expert(tensor, experts, |it| it.count() == 1);
            let stack = stack.filter(|_| tensor.float_type().is_some());
            let array = stack.map(|stack| Array::new(stack, DType::F32, [1, 1]));
            array.ok_or_else(|| format!("`{}` must be one float{FUSED}", tensor.name))
        };
        let bias = |tensor: Tensor<'a>| {
            let stack = per_expert(tensor, experts, |it| is_vector(it.shape, n));
            let array = |(stack, dtype)| Array::new(stack, dtype, [1, n]);
            (stack.zip(tensor.float_or_double_type()).map(array)).ok_or_else(|| {
                let shape = Vec::from_iter(experts.into_iter().chain([n as usize]));
                format!("`{}` must be F64, {FLOATS} {shape:?}", tensor.name)
            })
        };
        let input_scales = Vec::from_iter(members.of_kind(Part::InputScale));
        if let [first, second, ..] = input_scales[..] {
            return Err(format!(
                "both `{}` and `{}` are its input scale",
                first.name, second.name
            )
            .into());
        }
        let input_scale = input_scales.first().copied().map(single).transpose()?;
        Ok(Parts {
            convention: rule.convention,
            scale,
            size,
            experts,
            elements,
            scales,
            zeros,
            g_idx,
            global_scale: members.any_of(rule.global_scale).map(single).transpose()?,
            bias: members.of_kind(Part::Bias).next().map(bias).transpose()?,
            input_scales: vec![input_scale.map(|it| it.stack)],
            is_transposed: self.is_transposed,
            is_swizzled: self.is_swizzled && scale.is_micro() && !rule.scales.0.is_empty(),
        })
    }

    fn floats_or_blocks<'a>(&self, members: &Members<'a>) -> Result<Quantised<'a>, Problem> {
        let (elements, experts) = self.elements(members)?;
        let size @ [n, k] = elements.size;
        let scales = members.any_of(self.rule.scales.0).map(|tensor| Scales {
            reading: self,
            tensor,
            experts,
            size,
        });
        let in_blocks = (elements.order == Order::BlockCodes).then(|| {
            let array = Array::new(elements.stack.clone(), DType::E8m0, Scale::MX.grid(n, k));
            (Scale::MX, array.in_order(Order::BlockScales))
        });
        let (scale, scales) = scales
            .map(|it| it.recognise())
            .transpose()?
            .or(in_blocks)
            .unzip();
        Ok(Quantised {
            experts,
            elements,
            scale: scale.unwrap_or_default(),
            scales,
            zeros: None,
            g_idx: None,
        })
    }

    /// As `[N,K]`, with the number of experts if they are stacked.
    fn elements<'a>(&self, members: &Members<'a>) -> Result<(Array<'a>, Option<usize>), String> {
        let (names, kind) = self.rule.elements;
        let mut tensor = members
            .any_of(names)
            .expect("the rule's names were matched");
        let dtype = self.rule.element_type(tensor);
        if kind == Elements::SignedFp4 {
            tensor.stored = Dtype::U8.into();
        }
        let rank = if kind == Elements::Fp4Blocks { 3 } else { 2 };
        let experts = (tensor.shape.len() == rank + 1).then(|| tensor.shape[0]);
        let is_split = tensor.stored == Stored::GGUF_MXFP4;
        let read = || {
            let (dtype, whole) = (dtype?, Stack::from(tensor));
            let stack = if experts.is_some() {
                whole.split()?
            } else {
                whole
            };
            let mut matrix = stack.first;
            if is_split {
                matrix.stored = Dtype::F4.into();
            }
            let [rows, cols] = matrix.matrix(dtype)?;
            let (size, order) = match dtype.packing() {
                _ if kind == Elements::GgufBlocks && self.is_transposed => return None,
                _ if is_split && matrix.shape.len() == 2 => ([rows, cols], Order::BlockCodes),
                _ if is_split => return None,
                // Writers pack along K, and then transpose the bytes.
                packing if self.is_transposed => {
                    let k = rows
                        .checked_mul(packing)
                        .filter(|&k| k <= Shape::MAX_DIMENSION);
                    let k =
                        k.filter(|_| tensor.stored != Dtype::F4 && kind != Elements::Fp4Blocks)?;
                    ([cols / packing, k], Order::grid(true, [1, 1]))
                }
                2 if self.rule.is_marked => ([rows, cols], Order::HighNibbleFirst),
                _ => ([rows, cols], Order::Rows),
            };
            Some(Array::new(stack, dtype, size).in_order(order))
        };
        let array = read()
            .filter(|it| !(self.is_transposed && self.rule.is_marked && it.dtype.packing() > 1));
        let array = array.ok_or_else(|| {
            let (name, most) = (tensor.name, Shape::MAX_DIMENSION);
            format!("`{name}` must be {kind}, after any experts, with N and K up to {most}")
        })?;
        Ok((array, experts))
    }
}

impl<'a> Parts<'a> {
    /// The array that an operand's argument takes, if it has one.
    pub fn array(&self, role: Role) -> Option<&Array<'a>> {
        match role {
            Role::Operand(_) => Some(&self.elements),
            Role::Scale(_) => self.scales.as_ref(),
            Role::GlobalScale(_) => self.global_scale.as_ref(),
            Role::ZeroPoints => self.zeros.as_ref(),
            Role::GroupIndex => self.g_idx.as_ref(),
            _ => None,
        }
    }

    /// Whether kernels take it only packed.
    pub fn needs_packing(&self) -> bool {
        let dtype = self.elements.dtype;
        dtype.has_integer_codes() && (dtype != DType::I8 || self.scale.is_group())
    }

    /// The elements first.
    pub(in crate::checkpoint) fn arrays(&self) -> [Option<&Array<'a>>; 6] {
        let others = [
            &self.scales,
            &self.global_scale,
            &self.zeros,
            &self.g_idx,
            &self.bias,
        ];
        let [scales, global, zeros, g_idx, bias] = others.map(Option::as_ref);
        [Some(&self.elements), scales, global, zeros, g_idx, bias]
    }

    pub(in crate::checkpoint) fn arrays_mut(&mut self) -> [Option<&mut Array<'a>>; 6] {
        let others = [
            &mut self.scales,
            &mut self.global_scale,
            &mut self.zeros,
            &mut self.g_idx,
            &mut self.bias,
        ];
        let [scales, global, zeros, g_idx, bias] = others.map(Option::as_mut);
        [Some(&mut self.elements), scales, global, zeros, g_idx, bias]
    }

    /// With any transposition or swizzle undone as it is read, even if a declaration stated it.
    #[must_use]
    pub fn in_default_layout(mut self) -> Self {
        if self.major() == Major::Row {
            (self.elements.size, self.elements.order) = (self.size, Order::grid(true, [1, 1]));
        }
        let is_swizzled = self.scale_layout() == ScaleLayout::Swizzled;
        if let Some(scales) = self.scales.as_mut().filter(|_| is_swizzled) {
            (scales.size, scales.order) =
                (self.scale.grid(self.size[0], self.size[1]), Order::Swizzled);
        }
        self
    }

    /// The layout of `b` that the uploaded elements have.
    pub fn major(&self) -> Major {
        match self.is_transposed && self.elements.is_as_stored() {
            true => Major::Row,
            false => Major::Col,
        }
    }

    /// The layout that the uploaded scales have.
    pub fn scale_layout(&self) -> ScaleLayout {
        match &self.scales {
            Some(scales) if self.is_swizzled && scales.is_as_stored() => ScaleLayout::Swizzled,
            _ => ScaleLayout::Strided,
        }
    }
}

/// A batch for each expert if the tensor leads with their number, or else one for them all.
pub fn per_expert<'a>(
    tensor: Tensor<'a>,
    experts: Option<usize>,
    fits: impl Fn(&Tensor<'_>) -> bool,
) -> Option<Stack<'a>> {
    let whole = Stack::from(tensor);
    let each = (whole.split())
        .filter(|it| [experts, experts.and(Some(1))].contains(&Some(it.batches as usize)));
    each.into_iter().chain([whole]).find(|it| fits(&it.first))
}

fn is_vector(shape: &[usize], len: u32) -> bool {
    matches!(*shape, [side] | [side, 1] | [1, side] if side == len as usize)
}
