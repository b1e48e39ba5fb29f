//! A model's routing and activation, from its `config.json` or from the header of its GGUF file.

use serde_json::{Map, Value};

use super::models::{Dialect, Family, GGUF, Kind, Source, TRANSFORMERS};
use crate::checkpoint::error::Result;
use crate::checkpoint::files::gguf::ARCHITECTURE;
use crate::checkpoint::files::shard::{Container, Shard};
use crate::checkpoint::{Checkpoint, Layer};
use crate::experts::{Activation, GroupScore, Routing, Scoring};

/// A failure is the end of a sentence about the layer. It counts only if the user states nothing.
pub type Setting<T> = std::result::Result<T, String>;

pub struct Settings {
    dialect: &'static Dialect,
    model: Option<String>,
    values: Map<String, Value>,
}

impl Settings {
    /// Those of the model that a layer is part of.
    pub fn of(checkpoint: &Checkpoint, layer: &Layer<'_>) -> Result<Self> {
        let shard = layer.parts.elements.stack.first.shard;
        match shard.container {
            Container::Safetensors => Self::of_config(shard),
            Container::Gguf { .. } => Ok(Self::of_header(checkpoint, shard)),
        }
    }

    fn of_config(shard: &Shard) -> Result<Self> {
        let mut configs = shard.config.read()?.0.iter();
        let config = configs.find(|it| it.get("model_type").is_some());
        let config = config.and_then(|it| it.get("text_config").unwrap_or(it).as_object());
        let values = config.cloned().unwrap_or_default();
        let model = values.get("model_type").and_then(Value::as_str);
        Ok(Self {
            dialect: &TRANSFORMERS,
            model: model.map(|it| it.trim_end_matches("_text").to_owned()),
            values,
        })
    }

    fn of_header(checkpoint: &Checkpoint, shard: &Shard) -> Self {
        // Only the first piece of a split file has them.
        let pieces = (checkpoint.shards.iter()).filter(|it| it.container == shard.container);
        let mut headers = [shard].into_iter().chain(pieces).map(|it| &it.metadata);
        let header = headers.find(|it| it.contains_key(ARCHITECTURE));
        let model = header.map(|it| it[ARCHITECTURE].clone());
        let value = |(key, text): (&String, &String)| {
            let key = key.strip_prefix(model.as_ref()?)?.strip_prefix('.')?;
            let value = match &text[..] {
                _ if key == GGUF.renormalises => Value::Bool(text != "0"),
                // It stands for a key that is not set.
                "0" => Value::Null,
                _ => text.parse().unwrap_or_else(|_| text.clone().into()),
            };
            Some((key.to_owned(), value))
        };
        Self {
            dialect: &GGUF,
            values: header.into_iter().flatten().filter_map(value).collect(),
            model,
        }
    }

    pub fn weighs_inputs(&self) -> bool {
        (self.family()).is_ok_and(|it| it.experts == Kind::WeighedInputs)
    }

    pub fn routing(&self, experts: usize) -> Setting<Routing> {
        let (family, keys) = (self.family()?, self.dialect);
        let mut routing = Routing::new(experts, self.get(keys.top_k, Source::Required, count)?);
        let scoring = self.get(keys.scoring, family.scoring, scoring)?;
        if scoring == Scoring::Sigmoid {
            routing = routing.scoring(scoring).corrected();
        }
        let groups = self.get(keys.groups, family.groups, count)?;
        if groups > 1
            && let Some(score) = self.get("topk_method", family.group_score, group_score)?
        {
            if (scoring, score) == (Scoring::Softmax, GroupScore::BestTwo) {
                return Err(format!(
                    "is of a model with {groups} groups of softmax scores, which DeepSeek-V2 ranks \
                     by their best score and llama.cpp by their best two"
                ));
            }
            let kept = self.get(keys.kept_groups, Source::Required, count)?;
            routing = routing.groups(groups, kept, score);
        }
        if self.get(keys.renormalises, family.renormalises, Value::as_bool)? {
            routing = routing.renormalised();
        }
        Ok(routing.scaled(self.get(keys.scale, family.scale, number)?))
    }

    pub fn activation(&self) -> Setting<Activation> {
        const LIMIT: &str = "swiglu_limit";
        if self.family()?.experts == Kind::ClampedSwiglu {
            return Ok(Activation::ClampedSwiglu {
                alpha: self.get("swiglu_alpha", Source::Optional(1.702), number)?,
                limit: self.get(LIMIT, Source::Optional(7.0), number)?,
            });
        }
        // Other models clamp in other ways.
        self.get(LIMIT, Source::Fixed(()), |_| None)?;
        self.get("hidden_act", Source::Optional(Activation::Silu), activation)
    }

    fn family(&self) -> Setting<Family> {
        let name = self.model.as_deref();
        let name = name.ok_or("is in files that do not say which model they are of")?;
        let found = self.dialect.models.iter().find(|it| it.1.contains(&name));
        (found.map(|it| it.0))
            .ok_or_else(|| format!("is of the model {name:?}, which is not known"))
    }

    fn get<T: PartialEq>(
        &self,
        key: &str,
        source: Source<T>,
        read: fn(&Value) -> Option<T>,
    ) -> Setting<T> {
        let Some(value) = self.values.get(key).filter(|it| !it.is_null()) else {
            return match source {
                Source::Fixed(it) | Source::Optional(it) => Ok(it),
                Source::Required => {
                    Err(format!("is of a model whose files do not give its `{key}`"))
                }
            };
        };
        let agrees = |it: &T| !matches!(&source, Source::Fixed(own) if own != it);
        (read(value).filter(agrees)).ok_or_else(|| {
            format!("is of a model whose `{key}` is {value}, which is not supported")
        })
    }
}

fn count(value: &Value) -> Option<usize> {
    value.as_u64()?.try_into().ok()
}

fn number(value: &Value) -> Option<f32> {
    value.as_f64().map(|it| it as f32)
}

fn scoring(value: &Value) -> Option<Scoring> {
    match (value.as_str(), value.as_u64()) {
        (Some("softmax"), _) | (_, Some(1)) => Some(Scoring::Softmax),
        // dots.llm1's files name its method here.
        (Some("sigmoid" | "noaux_tc"), _) | (_, Some(2)) => Some(Scoring::Sigmoid),
        _ => None,
    }
}

fn group_score(value: &Value) -> Option<Option<GroupScore>> {
    match value.as_str()? {
        "greedy" => Some(None),
        "group_limited_greedy" => Some(Some(GroupScore::Best)),
        "noaux_tc" => Some(Some(GroupScore::BestTwo)),
        _ => None,
    }
}

fn activation(value: &Value) -> Option<Activation> {
    match value.as_str()? {
        "silu" | "swish" => Some(Activation::Silu),
        "gelu" => Some(Activation::Gelu),
        "gelu_pytorch_tanh" | "gelu_new" => Some(Activation::GeluTanh),
        "relu2" => Some(Activation::ReluSquared),
        _ => None,
    }
}
