//! Tells from a layer's tensors how it was quantised.

use std::collections::BTreeMap;
use std::fmt;

use gemm_dsl::{DType, Scale, Shape};

use super::names::{
    BIAS, BLOCKS, GLOBAL_SCALE, INPUT_GLOBAL_SCALE, INPUT_SCALE, PACKED, SCALE, SCALE_2, SCALE_INV,
    SCALES, WEIGHT,
};
use super::tensor::{Tensor, stored_type};

/// The names, types and shapes in which a layer is stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Convention {
    /// An f16, bf16, f32 or f64 `weight`.
    Unquantised,
    /// An FP8 `weight` and `weight_scale_inv`, as in DeepSeek-V3 and Qwen3.
    DeepSeekFp8,
    /// An FP8 `weight` and `weight_scale`.
    CompressedTensorsFp8,
    /// `_blocks` and `_scales`, for each expert.
    GptOssMxfp4,
    /// An e2m1 `weight`, `weight_scale` and `weight_scale_2`.
    ModelOptNvfp4,
    /// `weight_packed`, `weight_scale` and `weight_global_scale`.
    CompressedTensorsNvfp4,
}

/// The parts of each convention: its elements, its scales, and its global scale.
const CONVENTIONS: [(Convention, &[&str]); 6] = [
    (Convention::Unquantised, &[WEIGHT]),
    (Convention::DeepSeekFp8, &[WEIGHT, SCALE_INV]),
    (Convention::CompressedTensorsFp8, &[WEIGHT, SCALE]),
    (Convention::GptOssMxfp4, &[BLOCKS, SCALES]),
    (Convention::ModelOptNvfp4, &[WEIGHT, SCALE, SCALE_2]),
    (
        Convention::CompressedTensorsNvfp4,
        &[PACKED, SCALE, GLOBAL_SCALE],
    ),
];

/// A layer's tensors, checked against each other.
#[doc(hidden)]
#[derive(Clone, Copy)]
#[non_exhaustive]
pub struct Parts<'a> {
    pub convention: Convention,
    pub dtype: DType,
    pub scale: Scale,
    /// N and K.
    pub size: [u32; 2],
    /// The leading dimension of the elements, the scales and the bias, if they have one.
    pub experts: Option<usize>,
    pub elements: Tensor<'a>,
    pub scales: Option<Tensor<'a>>,
    pub global_scale: Option<Tensor<'a>>,
    pub bias: Option<Tensor<'a>>,
    pub input_scale: Option<Tensor<'a>>,
}

impl<'a> Parts<'a> {
    /// The error says what is amiss.
    pub(super) fn recognise(tensors: &[(&str, Tensor<'a>)]) -> Result<Self, String> {
        let mut parts = BTreeMap::new();
        for &(part, tensor) in tensors {
            if let Some(twin) = parts.insert(part, tensor) {
                return Err(format!(
                    "both `{}` and `{}` are its `{part}`",
                    twin.name, tensor.name
                ));
            }
        }
        let bias = parts.remove(BIAS);
        let input_scale = (parts.remove(INPUT_SCALE)).or_else(|| parts.remove(INPUT_GLOBAL_SCALE));
        let is_whole = |(_, names): &(_, &[&str])| {
            names.len() == parts.len() && names.iter().all(|name| parts.contains_key(name))
        };
        let (convention, names) = CONVENTIONS
            .into_iter()
            .find(is_whole)
            .ok_or_else(known_sets)?;
        let part = |index: usize| names.get(index).map(|name| parts[name]);
        let (elements, scales, global_scale) = (parts[names[0]], part(1), part(2));

        let has_experts = convention == Convention::GptOssMxfp4 && elements.shape.len() == 4;
        let experts = has_experts.then(|| elements.shape[0]);
        let one = if has_experts {
            elements.at(0)
        } else {
            elements
        };
        let (types, form) = convention.elements();
        let matrix = |&dtype| Some((dtype, one.matrix(dtype)?));
        let (dtype, [n, k]) = types.iter().find_map(matrix).ok_or_else(|| {
            let (name, most) = (elements.name, Shape::MAX_DIMENSION);
            format!("`{name}` must be {form}, with N and K up to {most}")
        })?;

        let shaped = |sides: &[u32]| -> Vec<usize> {
            let sides = sides.iter().map(|&side| side as usize);
            experts.into_iter().chain(sides).collect()
        };
        let scale = scales.map_or(Ok(Scale::None), |it| convention.scale(it, [n, k], shaped))?;
        for single in [global_scale, input_scale].into_iter().flatten() {
            if single.float_type().is_none() || single.count() != 1 {
                return Err(format!("`{}` must be one float{FUSED}", single.name));
            }
        }
        let fits =
            |bias: &Tensor| bias.float_or_double_type().is_some() && bias.shape == shaped(&[n]);
        if let Some(bias) = bias.filter(|it| !fits(it)) {
            return Err(format!(
                "`{}` must be F64, {FLOATS} {:?}",
                bias.name,
                shaped(&[n])
            ));
        }
        Ok(Self {
            convention,
            dtype,
            scale,
            size: [n, k],
            experts,
            elements,
            scales,
            global_scale,
            bias,
            input_scale,
        })
    }
}

const FLOATS: &str = "F32, BF16 or F16";
const FUSED: &str = " (layers that were fused with a scale each have to be split first)";

fn known_sets() -> String {
    let sets = CONVENTIONS.map(|(_, names)| names.join(" + "));
    format!(
        "beside a bias and an input scale, its tensors must be exactly one of: {}. Zero points, GPTQ \
         and AWQ are not supported",
        sets.join("; ")
    )
}

impl Convention {
    /// The types that its elements may have, and their form in words.
    fn elements(self) -> (&'static [DType], &'static str) {
        match self {
            Self::Unquantised => (
                &[DType::Bf16, DType::F16, DType::F32, DType::F64],
                "F64, F32, BF16 or F16 [N, K], unless its scales are in a shard that was not given",
            ),
            Self::DeepSeekFp8 => (&[DType::E4m3, DType::E5m2], "FP8 [N, K]"),
            Self::CompressedTensorsFp8 => (
                &[DType::E4m3, DType::E5m2],
                "FP8 [N, K], unless `weight_scale_2` is in a shard that was not given",
            ),
            Self::GptOssMxfp4 => (&[DType::E2m1], "U8 [E, N, K/32, 16]"),
            Self::ModelOptNvfp4 | Self::CompressedTensorsNvfp4 => (&[DType::E2m1], "U8 [N, K/2]"),
        }
    }

    /// The recipe that `scales` follow. `shaped` puts the experts before a shape.
    fn scale(
        self,
        scales: Tensor,
        [n, k]: [u32; 2],
        shaped: impl Fn(&[u32]) -> Vec<usize>,
    ) -> Result<Scale, String> {
        let (name, float) = (scales.name, scales.float_type().unwrap_or(DType::F32));
        let blocks = Scale::Block128x128(float);
        let scale = match self {
            Self::Unquantised => Scale::None,
            Self::DeepSeekFp8 => blocks,
            Self::GptOssMxfp4 => Scale::Mx,
            Self::ModelOptNvfp4 | Self::CompressedTensorsNvfp4 => Scale::Nvfp4,
            Self::CompressedTensorsFp8 => match *scales.shape {
                _ if scales.count() == 1 => Scale::Tensor(float),
                [rows] | [rows, 1] if rows == n as usize => Scale::Row(float),
                // One column of blocks would look like the scales of fused layers.
                [_, columns] if columns > 1 => blocks,
                _ => return Err(format!("`{name}` must be one value or [{n}, 1]{FUSED}")),
            },
        };
        let grid = shaped(&scale.grid(n, k));
        let has_shape = scale.block_depth().is_none() || scales.shape == grid;
        let dtype = scale.dtype().unwrap_or(float);
        if has_shape && scales.holds(dtype) {
            return Ok(scale);
        }
        let types = match scale {
            Scale::Mx => "U8".to_owned(),
            Scale::Nvfp4 => stored_type(dtype).to_string(),
            _ => FLOATS.to_owned(),
        };
        Err(format!(
            "`{name}` must be {types} {grid:?}, for `{scale}` scaling with N = {n} and K = {k}"
        ))
    }
}

impl fmt::Display for Convention {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Unquantised => "unquantised",
            Self::DeepSeekFp8 => "DeepSeek FP8",
            Self::CompressedTensorsFp8 => "compressed-tensors FP8",
            Self::GptOssMxfp4 => "gpt-oss MXFP4",
            Self::ModelOptNvfp4 => "ModelOpt NVFP4",
            Self::CompressedTensorsNvfp4 => "compressed-tensors NVFP4",
        })
    }
}
