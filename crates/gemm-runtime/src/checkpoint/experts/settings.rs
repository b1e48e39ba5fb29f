//! A model's routing and activation, from its `config.json` or from the header of its GGUF file.

use serde_json::{Map, Value};

use crate::checkpoint::error::Result;
use crate::checkpoint::files::gguf::ARCHITECTURE;
use crate::checkpoint::files::shard::Container;
use crate::checkpoint::{Checkpoint, Layer};
use crate::experts::{Activation, GroupScore, Routing, Scoring};

/// Models that route alike.
#[derive(Clone, Copy, PartialEq)]
enum Family {
    /// The softmax of the top k.
    Mixtral,
    /// The same, with a clamped SwiGLU.
    GptOss,
    /// The top k of the softmax, which a setting may renormalise.
    Qwen,
    DeepSeekV2,
    DeepSeekV3,
    /// Corrected sigmoids, renormalised.
    MiniMax,
    /// It weighs an expert's input, and not its result.
    Llama4,
    /// GGUF's header has a key for each part of the rule.
    Stated,
}

/// By transformers' `model_type`.
#[rustfmt::skip]
const MODELS: [(Family, &[&str]); 7] = [
    (Family::Mixtral, &["mixtral", "minimax", "qwen3_vl_moe", "qwen3_5_moe"]),
    (Family::GptOss, &["gpt_oss"]),
    (Family::Qwen, &["qwen2_moe", "qwen3_moe", "qwen3_next", "olmoe"]),
    (Family::DeepSeekV2, &["deepseek_v2"]),
    (Family::DeepSeekV3, &["deepseek_v3", "deepseek_v32", "dots1", "glm4_moe", "glm4_moe_lite"]),
    (Family::MiniMax, &["minimax_m2"]),
    (Family::Llama4, &["llama4"]),
];
/// By GGUF's architecture. Mixtral's is `llama`.
#[rustfmt::skip]
const ARCHITECTURES: [(Family, &[&str]); 4] = [
    (Family::Mixtral, &["llama", "qwen3moe", "qwen3next", "qwen3vlmoe", "qwen35moe"]),
    (Family::GptOss, &["gpt-oss"]),
    (Family::Llama4, &["llama4"]),
    (Family::Stated, &["qwen2moe", "olmoe", "deepseek2"]),
];

/// A failure is the end of a sentence about the layer. It counts only if the user states nothing.
pub type Setting<T> = std::result::Result<T, String>;

pub struct Settings {
    family: Setting<Family>,
    values: Map<String, Value>,
    top_k: &'static str,
}

impl Settings {
    /// Those of the model that a layer is part of.
    pub fn of(checkpoint: &Checkpoint, layer: &Layer<'_>) -> Result<Self> {
        let shard = layer.parts.elements.stack.first.shard;
        if shard.container == Container::Safetensors {
            let mut configs = shard.config.read()?.0.iter();
            let config = configs.find(|it| it.get("model_type").is_some());
            let config = config.map(|it| it.get("text_config").unwrap_or(it));
            let values = config
                .and_then(Value::as_object)
                .cloned()
                .unwrap_or_default();
            let name = values.get("model_type").and_then(Value::as_str);
            return Ok(Self {
                family: family(&MODELS, name.map(|it| it.trim_end_matches("_text"))),
                values,
                top_k: "num_experts_per_tok",
            });
        }
        // Only the first piece of a split file has them.
        let mut headers = [shard]
            .into_iter()
            .chain(&checkpoint.shards)
            .map(|it| &it.metadata);
        let header = headers.find(|it| it.contains_key(ARCHITECTURE));
        let value = |(key, text): (&String, &String)| {
            Some((key.rsplit('.').next()?.to_owned(), text.parse().ok()?))
        };
        Ok(Self {
            family: family(&ARCHITECTURES, header.map(|it| &it[ARCHITECTURE][..])),
            values: header.into_iter().flatten().filter_map(value).collect(),
            top_k: "expert_used_count",
        })
    }

    pub fn weighs_inputs(&self) -> bool {
        self.family == Ok(Family::Llama4)
    }

    pub fn routing(&self, experts: usize, has_correction: bool) -> Setting<Routing> {
        let (family, plain) = (
            self.family.clone()?,
            Routing::new(experts, self.count(self.top_k)?),
        );
        let corrected = |it: Routing| it.scoring(Scoring::Sigmoid).corrected();
        let grouped = |it: Routing, [groups, kept]: [&str; 2], score| -> Setting<_> {
            Ok(it.groups(self.count(groups)?, self.count(kept)?, score))
        };
        let renormalised = |it: Routing, does| if does { it.renormalised() } else { it };
        let (groups, norm) = (["n_group", "topk_group"], "norm_topk_prob");
        let scale = || self.number("routed_scaling_factor");
        Ok(match family {
            Family::Mixtral | Family::GptOss => plain.renormalised(),
            Family::Llama4 => plain.scoring(Scoring::Sigmoid),
            Family::Qwen => renormalised(plain, self.flag(norm)?),
            Family::MiniMax => corrected(plain).renormalised(),
            Family::DeepSeekV3 => {
                let routing = grouped(corrected(plain), groups, GroupScore::BestTwo)?;
                renormalised(routing, self.flag(norm)?).scaled(scale()?)
            }
            // transformers ignores it, and DeepSeek's own code then ignores the scale.
            Family::DeepSeekV2 if self.flag(norm) == Ok(true) => return Err(self.unknown(norm)),
            Family::DeepSeekV2 => match self.get("topk_method", Value::as_str)? {
                "greedy" => plain,
                "group_limited_greedy" => grouped(plain, groups, GroupScore::Best)?,
                _ => return Err(self.unknown("topk_method")),
            }
            .scaled(scale()?),
            Family::Stated => {
                let (mut routing, score) = match self.count("expert_gating_func") {
                    Ok(2) => (plain.scoring(Scoring::Sigmoid), GroupScore::BestTwo),
                    Ok(1) | Err(_) if !has_correction => (plain, GroupScore::Best),
                    _ => return Err(self.unknown("expert_gating_func")),
                };
                let groups = ["expert_group_count", "expert_group_used_count"];
                if self.count(groups[0]).is_ok_and(|it| it > 1) {
                    routing = grouped(routing, groups, score)?;
                }
                if has_correction {
                    routing = routing.corrected();
                }
                let scale = self
                    .number("expert_weights_scale")
                    .ok()
                    .filter(|&it| it != 0.0);
                renormalised(routing, self.count("expert_weights_norm") == Ok(1))
                    .scaled(scale.unwrap_or(1.0))
            }
        })
    }

    pub fn activation(&self) -> Setting<Activation> {
        if self.family.clone()? == Family::GptOss {
            return Ok(Activation::ClampedSwiglu {
                alpha: self.number("swiglu_alpha").unwrap_or(1.702),
                limit: self.number("swiglu_limit").unwrap_or(7.0),
            });
        }
        if self.number("swiglu_limit").is_ok() {
            return Err(self.unknown("swiglu_limit"));
        }
        match self.get("hidden_act", Value::as_str).unwrap_or("silu") {
            "silu" | "swish" => Ok(Activation::Silu),
            "gelu" => Ok(Activation::Gelu),
            "gelu_pytorch_tanh" | "gelu_new" => Ok(Activation::GeluTanh),
            "relu2" => Ok(Activation::ReluSquared),
            _ => Err(self.unknown("hidden_act")),
        }
    }

    fn get<'v, T>(&'v self, key: &str, read: fn(&'v Value) -> Option<T>) -> Setting<T> {
        (self.values.get(key).and_then(read)).ok_or_else(|| self.unknown(key))
    }

    fn count(&self, key: &str) -> Setting<usize> {
        self.get(key, |it| it.as_u64()?.try_into().ok())
    }

    fn number(&self, key: &str) -> Setting<f32> {
        self.get(key, Value::as_f64).map(|it| it as f32)
    }

    fn flag(&self, key: &str) -> Setting<bool> {
        self.get(key, Value::as_bool)
    }

    fn unknown(&self, key: &str) -> String {
        match self.values.get(key) {
            Some(value) => {
                format!("is of a model whose `{key}` is {value}, which is not supported")
            }
            None => format!("is of a model whose files do not give its `{key}`"),
        }
    }
}

fn family(table: &[(Family, &[&str])], name: Option<&str>) -> Setting<Family> {
    let name = name.ok_or("is in files that do not say which model they are of")?;
    let found = table.iter().find(|(_, names)| names.contains(&name));
    (found.map(|it| it.0)).ok_or_else(|| format!("is of the model {name:?}, which is not known"))
}
