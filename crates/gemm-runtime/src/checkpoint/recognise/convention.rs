//! The conventions in which writers store a layer. A new one is a variant and a row of [`TABLE`].

use std::fmt;

use crate::checkpoint::fields::{Words, ZeroPoints};
use Elements::{Fp4, Fp4Blocks, Fp8, GgufBlocks, Int, SignedFp4, Wide};
use Recipe::{Blocks, Mx, Nvfp4, Row, Tensor};

/// The names, types and shapes in which a layer is stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Convention {
    /// An f16, bf16, f32 or f64 `weight`.
    Unquantised,
    /// An FP8 `weight` and `weight_scale_inv` or `scale`, as DeepSeek, Qwen and transformers write.
    DeepSeekFp8,
    /// An FP8 `weight` and `weight_scale`, as ModelOpt and FBGEMM write too.
    CompressedTensorsFp8,
    /// `_blocks` and `_scales`, for each expert.
    GptOssMxfp4,
    /// An e2m1 `weight`, `weight_scale` and `weight_scale_2`.
    ModelOptNvfp4,
    /// `weight_packed`, `weight_scale` and `weight_global_scale`.
    CompressedTensorsNvfp4,
    /// An FP8 `weight` and `qscale_weight`.
    MistralFp8,
    /// An FP8 `weight` and `scale_weight`, or `weight_scale` and ComfyUI's marker.
    ComfyUiFp8,
    /// ModelOpt's names with ComfyUI's marker: swizzled scales, and the high nibble first.
    ComfyUiNvfp4,
    /// `_weight_qdata` and `_weight_scale`, in FP8, MX or NVFP4.
    TorchAo,
    /// An I8 `weight` that holds pairs of e2m1, and an e8m0 `scale`.
    DeepSeekFp4,
    /// An FP8 `weight` and an e8m0 `weight_scale`.
    Mxfp8,
    /// An e2m1 `weight` or `weight_packed`, and an e8m0 `weight_scale`.
    Mxfp4,
    /// `qweight`, `qzeros` and `scales`, with the codes packed along N.
    Awq,
    /// The same names and perhaps `g_idx`, with the codes packed along K.
    Gptq,
    /// An I32 `weight_packed` of 4 or 8 bits, `weight_scale`, and perhaps `weight_zero_point`.
    CompressedTensorsInt,
    /// An I8 `weight` and `weight_scale`, as for W8A8.
    CompressedTensorsInt8,
    /// A `weight` in one of GGUF's types of block, which hold their scales.
    Gguf,
}

/// One way to store a layer. A tensor may have any of the names that are listed for it.
pub struct Rule {
    pub convention: Convention,
    pub elements: (&'static [&'static str], Elements),
    /// The first recipe that fits the scales' type and shape is the layer's.
    pub scales: (&'static [&'static str], &'static [Recipe]),
    pub global_scale: &'static [&'static str],
    pub zeros: &'static [&'static str],
    /// The group of each k, which a layer may lack.
    pub g_idx: &'static [&'static str],
    /// Whether it holds only under ComfyUI's marker. Its MX and NVFP4 scales are then swizzled, and
    /// its bytes of e2m1 have the high nibble first.
    pub is_marked: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Elements {
    Wide,
    Fp8,
    Fp4,
    /// Bytes of e2m1 that the file calls I8.
    SignedFp4,
    /// Rows of e2m1 that are cut into MX blocks.
    Fp4Blocks,
    Int(&'static Integers),
    GgufBlocks,
}

/// How a writer packs integers. Its scales lie the same way round as its codes.
#[derive(PartialEq, Eq)]
pub struct Integers {
    pub writer: &'static str,
    pub bits: &'static [u32],
    pub codes: Words,
    pub zeros: Words,
    /// `None` leaves it to the json files.
    pub zero_points: Option<ZeroPoints>,
}

const AWQ: &Integers = &Integers {
    writer: "AWQ",
    bits: &[4],
    codes: Words::InterleavedColumns,
    zeros: Words::InterleavedColumns,
    zero_points: Some(ZeroPoints::Exact),
};
const GPTQ: &Integers = &Integers {
    writer: "GPTQ",
    bits: &[4, 8],
    codes: Words::TransposedRows,
    zeros: Words::TransposedColumns,
    zero_points: None,
};
const WORDS: &Integers = &Integers {
    writer: "compressed-tensors",
    bits: &[4, 8],
    codes: Words::Rows,
    zeros: Words::Columns,
    zero_points: Some(ZeroPoints::Exact),
};
const BYTES: &Integers = &Integers {
    bits: &[8],
    codes: Words::Bytes,
    zeros: Words::Bytes,
    ..*WORDS
};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Recipe {
    Tensor,
    Row,
    Blocks,
    Mx,
    Nvfp4,
}

pub const WEIGHT: &str = "weight";
pub const TORCHAO_ELEMENTS: &str = "_weight_qdata";
const SCALE: &[&str] = &["weight_scale"];
const SCALE_INV: &[&str] = &["weight_scale_inv", "scale_inv", "scale"];
const PACKED: &[&str] = &["weight_packed", "packed"];
const ZERO_POINT: &[&str] = &["weight_zero_point"];
const G_IDX: &[&str] = &["weight_g_idx"];
const TORCHAO: &[&str] = &[TORCHAO_ELEMENTS];
const TORCHAO_SCALE: &[&str] = &["_weight_scale"];

const fn rule(
    convention: Convention,
    elements: (&'static [&'static str], Elements),
    scales: (&'static [&'static str], &'static [Recipe]),
) -> Rule {
    Rule {
        convention,
        elements,
        scales,
        global_scale: &[],
        zeros: &[],
        g_idx: &[],
        is_marked: false,
    }
}

impl Rule {
    const fn global(mut self, names: &'static [&'static str]) -> Self {
        self.global_scale = names;
        self
    }

    const fn zeros(mut self, names: &'static [&'static str]) -> Self {
        self.zeros = names;
        self
    }

    const fn g_idx(mut self, names: &'static [&'static str]) -> Self {
        self.g_idx = names;
        self
    }

    const fn marked(mut self) -> Self {
        self.is_marked = true;
        self
    }

    /// The names of each tensor that it must have, the elements first.
    pub fn names(&self) -> impl Iterator<Item = &'static [&'static str]> {
        let names = [
            self.elements.0,
            self.scales.0,
            self.global_scale,
            self.zeros,
        ];
        names.into_iter().filter(|names| !names.is_empty())
    }
}

#[rustfmt::skip]
pub const TABLE: &[Rule] = {
    use Convention::*;
    &[
        rule(Unquantised,            (&[WEIGHT], Wide),        (&[], &[])),
        rule(ComfyUiFp8,             (&[WEIGHT], Fp8),         (SCALE, &[Tensor, Row, Mx])).marked(),
        rule(ComfyUiNvfp4,           (&[WEIGHT], Fp4),         (SCALE, &[Nvfp4])).global(&["weight_scale_2"]).marked(),
        rule(ComfyUiFp8,             (&[WEIGHT], Fp8),         (&["scale_weight"], &[Tensor, Row])),
        rule(DeepSeekFp8,            (&[WEIGHT], Fp8),         (SCALE_INV, &[Blocks, Tensor, Row, Mx])),
        rule(DeepSeekFp4,            (&[WEIGHT], SignedFp4),   (SCALE_INV, &[Mx])),
        rule(CompressedTensorsFp8,   (&[WEIGHT], Fp8),         (SCALE, &[Tensor, Row, Blocks])),
        rule(CompressedTensorsNvfp4, (PACKED, Fp4),            (SCALE, &[Nvfp4])).global(&["weight_global_scale"]),
        rule(ModelOptNvfp4,          (&[WEIGHT], Fp4),         (SCALE, &[Nvfp4])).global(&["weight_scale_2"]),
        rule(MistralFp8,             (&[WEIGHT], Fp8),         (&["qscale_weight"], &[Tensor, Row, Blocks])),
        rule(GptOssMxfp4,            (&["blocks"], Fp4Blocks), (&["scales"], &[Mx])),
        rule(Mxfp8,                  (&[WEIGHT], Fp8),         (SCALE, &[Mx])),
        rule(Mxfp4,                  (&[WEIGHT, "weight_packed", "packed"], Fp4), (&["weight_scale", "weight_scale_inv", "scale"], &[Mx])),
        rule(TorchAo,                (TORCHAO, Fp8),           (TORCHAO_SCALE, &[Tensor, Row, Blocks, Mx])),
        rule(TorchAo,                (TORCHAO, Fp4),           (TORCHAO_SCALE, &[Mx, Nvfp4])),
        rule(TorchAo,                (TORCHAO, Fp4),           (TORCHAO_SCALE, &[Nvfp4])).global(&["_weight_per_tensor_scale"]),
        rule(Awq,                    (&["qweight"], Int(AWQ)),  (&["scales"], &[])).zeros(&["qzeros"]),
        rule(Gptq,                   (&["qweight"], Int(GPTQ)), (&["scales"], &[])).zeros(&["qzeros"]).g_idx(&["g_idx"]),
        rule(CompressedTensorsInt,   (PACKED, Int(WORDS)),     (SCALE, &[])).g_idx(G_IDX),
        rule(CompressedTensorsInt,   (PACKED, Int(WORDS)),     (SCALE, &[])).g_idx(G_IDX).zeros(ZERO_POINT),
        rule(CompressedTensorsInt8,  (&[WEIGHT], Int(BYTES)),  (SCALE, &[])).g_idx(G_IDX),
        rule(CompressedTensorsInt8,  (&[WEIGHT], Int(BYTES)),  (SCALE, &[])).g_idx(G_IDX).zeros(ZERO_POINT),
        rule(Gguf,                   (&[WEIGHT], GgufBlocks),  (&[], &[])),
    ]
};

impl fmt::Display for Elements {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Wide => "F64, F32, BF16 or F16 [N, K]",
            Fp8 => "FP8 [N, K]",
            Fp4 => "U8 [N, K/2]",
            SignedFp4 => "I8 [N, K/2]",
            Fp4Blocks => "U8 [N, K/32, 16]",
            Int(form) => match form.codes {
                Words::Bytes => "I8 [N, K]",
                Words::Rows => "I32 [N, K·bits/32]",
                Words::TransposedRows => "I32 [K·bits/32, N]",
                Words::Columns => "I32 [N·bits/32, K]",
                Words::TransposedColumns | Words::InterleavedColumns => "I32 [K, N·bits/32]",
            },
            GgufBlocks => "GGUF's blocks [N, K]",
        })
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
            Self::MistralFp8 => "Mistral FP8",
            Self::ComfyUiFp8 => "ComfyUI FP8",
            Self::ComfyUiNvfp4 => "ComfyUI NVFP4",
            Self::TorchAo => "torchao",
            Self::DeepSeekFp4 => "DeepSeek FP4",
            Self::Mxfp8 => "MXFP8",
            Self::Mxfp4 => "MXFP4",
            Self::Awq => "AWQ",
            Self::Gptq => "GPTQ",
            Self::CompressedTensorsInt => "compressed-tensors packed integers",
            Self::CompressedTensorsInt8 => "compressed-tensors int8",
            Self::Gguf => "GGUF",
        })
    }
}
