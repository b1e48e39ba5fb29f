//! The rules of the models that are known. They are those of transformers' modules, and of llama.cpp's
//! graphs for GGUF.

use crate::experts::GroupScore::{self, BestTwo};
use crate::experts::Scoring::{self, Sigmoid, Softmax};
use Source::*;

/// Where one part of a rule comes from.
#[derive(Clone, Copy)]
pub enum Source<T> {
    /// The model's code. Its files may repeat that, but files that differ are of some other rule.
    Fixed(T),
    /// Its files, or else this.
    Optional(T),
    /// Its files.
    Required,
}

/// Models that route alike. Sigmoids are chosen with a correction bias, and a softmax without.
#[derive(Clone, Copy)]
pub struct Family {
    pub experts: Kind,
    pub scoring: Source<Scoring>,
    pub groups: Source<usize>,
    /// What ranks several groups. With `None` they limit nothing.
    pub group_score: Source<Option<GroupScore>>,
    pub renormalises: Source<bool>,
    pub scale: Source<f32>,
}

/// What a model's experts compute.
#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    /// The activation that its files name, or SiLU.
    Usual,
    ClampedSwiglu,
    /// The router weighs an expert's input, and not its result.
    WeighedInputs,
}

/// The softmax of the top k.
const MIXTRAL: Family = Family {
    experts: Kind::Usual,
    scoring: Fixed(Softmax),
    groups: Fixed(1),
    group_score: Fixed(Some(BestTwo)),
    renormalises: Fixed(true),
    scale: Fixed(1.0),
};
const GPT_OSS: Family = Family {
    experts: Kind::ClampedSwiglu,
    ..MIXTRAL
};
const LLAMA4: Family = Family {
    experts: Kind::WeighedInputs,
    ..MIXTRAL
};
const QWEN: Family = Family {
    renormalises: Required,
    ..MIXTRAL
};
/// The top k of the softmax.
const QWEN2_GGUF: Family = Family {
    renormalises: Fixed(false),
    ..MIXTRAL
};
const MINIMAX_M2: Family = Family {
    scoring: Fixed(Sigmoid),
    ..MIXTRAL
};
/// transformers ignores a `norm_topk_prob` that is true, and DeepSeek's own code then ignores the scale.
const DEEPSEEK_V2: Family = Family {
    groups: Optional(1),
    group_score: Required,
    renormalises: Fixed(false),
    scale: Required,
    ..MIXTRAL
};
const DEEPSEEK_V3: Family = Family {
    groups: Required,
    renormalises: Required,
    scale: Required,
    ..MINIMAX_M2
};
const DEEPSEEK_GGUF: Family = Family {
    scoring: Optional(Softmax),
    groups: Optional(1),
    renormalises: Optional(false),
    scale: Optional(1.0),
    ..MIXTRAL
};
const GLM_GGUF: Family = Family {
    scoring: Optional(Sigmoid),
    ..DEEPSEEK_GGUF
};

/// The names that one kind of file has for models, and for the parts of their rules.
pub struct Dialect {
    pub models: &'static [(Family, &'static [&'static str])],
    pub top_k: &'static str,
    pub scoring: &'static str,
    pub groups: &'static str,
    pub kept_groups: &'static str,
    pub renormalises: &'static str,
    pub scale: &'static str,
}

/// That of `config.json`, by `model_type`.
#[rustfmt::skip]
pub const TRANSFORMERS: Dialect = Dialect {
    models: &[
        (MIXTRAL, &["mixtral", "minimax", "qwen3_vl_moe", "qwen3_5_moe"]),
        (GPT_OSS, &["gpt_oss"]),
        (QWEN, &["qwen2_moe", "qwen3_moe", "qwen3_next", "olmoe"]),
        (DEEPSEEK_V2, &["deepseek_v2"]),
        (DEEPSEEK_V3, &["deepseek_v3", "deepseek_v32", "dots1", "glm4_moe", "glm4_moe_lite"]),
        (MINIMAX_M2, &["minimax_m2"]),
        (LLAMA4, &["llama4"]),
    ],
    top_k: "num_experts_per_tok",
    scoring: "scoring_func",
    groups: "n_group",
    kept_groups: "topk_group",
    renormalises: "norm_topk_prob",
    scale: "routed_scaling_factor",
};

/// That of GGUF's header, by architecture. Mixtral's is `llama`.
#[rustfmt::skip]
pub const GGUF: Dialect = Dialect {
    models: &[
        (MIXTRAL, &["llama", "qwen3moe", "qwen3next", "qwen3vlmoe", "qwen35moe"]),
        (GPT_OSS, &["gpt-oss"]),
        (QWEN2_GGUF, &["qwen2moe", "olmoe"]),
        (DEEPSEEK_GGUF, &["deepseek2"]),
        (GLM_GGUF, &["deepseek32", "dots1", "glm4moe"]),
        (MINIMAX_M2, &["minimax-m2"]),
        (LLAMA4, &["llama4"]),
    ],
    top_k: "expert_used_count",
    scoring: "expert_gating_func",
    groups: "expert_group_count",
    kept_groups: "expert_group_used_count",
    renormalises: "expert_weights_norm",
    scale: "expert_weights_scale",
};
