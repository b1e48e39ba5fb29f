//! What a model's architecture says of a layer: which way round it lies, and how it pairs its rows.

use serde_json::Value;

use super::names::Part;
use super::parts::Parts;
use super::{Members, names};
use crate::checkpoint::Checkpoint;
use crate::checkpoint::error::Result;
use crate::checkpoint::files::config::Documents;
use crate::checkpoint::files::tensor::Tensor;
use crate::checkpoint::tools::CheckpointExt;

/// The layers that GPT-2 stores as `[K,N]`. Other models give the same names to `[N,K]`.
const CONV1D_LAYERS: [&str; 4] = ["c_attn", "c_fc", "q_attn", "c_proj"];
const EXPERT_LAYERS: [&str; 6] = [
    "gate_up_proj",
    "gate_proj",
    "up_proj",
    "down_proj",
    "gate_and_up_projs",
    "down_projs",
];
/// Layers that hold all of the gate and then all of the up projection, in most models.
const FUSED_LAYERS: [&str; 13] = [
    "fc1",
    "linear_in",
    "weights_in",
    "gate_up_proj",
    "gate_and_up_projs",
    "gate_up",
    "w13",
    "w12",
    "input_linear",
    "linear_fc1",
    "dense_h_to_4h",
    "merged_linear",
    "Wi",
];
/// Those of them whose names say so. The others may have no gate, or have it second.
const GATE_UP_LAYERS: [&str; 4] = ["gate_up_proj", "gate_and_up_projs", "gate_up", "w13"];

// Each of these is how a `model_type` starts.
#[rustfmt::skip]
const CONV1D_MODELS: [&str; 7] =
    ["gpt2", "openai-gpt", "imagegpt", "decision_transformer", "clvp", "jais", "btlm"];
/// Those that stack their experts as `[E,K,N]`.
#[rustfmt::skip]
const TRANSPOSED_EXPERTS: [&str; 6] =
    ["gpt_oss", "llama4", "qwen3_vl_moe", "aria", "ergo", "openai_privacy_filter"];
/// Those that stack them as `[E,N,K]`.
#[rustfmt::skip]
const PLAIN_EXPERTS: [&str; 27] = [
    "afmoe", "bailing", "cohere2_moe", "deepseek", "dots1", "ernie4_5", "exaone_moe", "flex_olmo",
    "gemma4", "glm", "granitemoe", "hunyuan", "jamba", "kimi", "lfm2_moe", "longcat", "minimax",
    "mistral", "mixtral", "nemotron_h", "olmoe", "phimoe", "qwen2_moe", "qwen3_5_moe", "qwen3_moe",
    "qwen3_next", "qwen3_omni_moe",
];
/// Those whose even rows are the gate, and whose odd ones are the up projection.
const INTERLEAVED_MODELS: [&str; 1] = ["gpt_oss"];

/// A test that the right reading of a layer passes.
pub type Clue<'a> = Box<dyn Fn(&Parts<'_>) -> bool + 'a>;

/// The configuration beside a layer, which may be empty.
#[derive(Clone, Copy)]
pub struct Model<'a>(pub &'a Documents);

impl<'a> Model<'a> {
    fn is_known(self) -> bool {
        // diffusers has its own key.
        let mut names = self
            .0
            .texts("model_type")
            .chain(self.0.texts("_class_name"));
        names.next().is_some()
    }

    fn is_among(self, models: &[&str]) -> bool {
        let mut types = self.0.texts("model_type");
        types.any(|name| models.iter().any(|model| name.starts_with(model)))
    }

    /// Whether some writer stores a tensor like this as `[K,N]`.
    pub fn may_transpose(tensor: &Tensor<'_>) -> Result<bool> {
        let (_, name) = names::last(names::owner(tensor.name));
        Ok(match tensor.shape.len() {
            _ if tensor.name.ends_with("blocks") => false,
            2 => CONV1D_LAYERS.contains(&name),
            3 if EXPERT_LAYERS.contains(&name) => true,
            3 if tensor.name.contains("experts") => {
                Model(tensor.shard.config.read()?).is_among(&TRANSPOSED_EXPERTS)
            }
            _ => false,
        })
    }

    /// Whether rows 2j and 2j + 1 of a tensor are not known to be a gate and its up projection,
    /// though it is part of a published model or is named as one.
    pub fn lacks_pairs(self, tensor: &str) -> bool {
        match self.is_known() {
            true => !self.is_among(&INTERLEAVED_MODELS),
            false => Self::name_lacks_pairs(tensor),
        }
    }

    /// The same, with nothing to go by but its name.
    pub fn name_lacks_pairs(tensor: &str) -> bool {
        let mut path = names::owner(tensor).split('.');
        let is_fused = path.any(|it| FUSED_LAYERS.contains(&it)) || tensor.contains("net.0.proj");
        is_fused && !tensor.ends_with("blocks")
    }

    /// Whether a tensor's name says that it holds a gate and its up projection.
    pub fn is_gate_up(tensor: &str) -> bool {
        GATE_UP_LAYERS.contains(&names::last(names::owner(tensor)).1)
    }

    /// Whether a layer could hold gpt-oss's experts, without the json file that would say so.
    pub fn may_interleave(self, parts: &Parts<'_>) -> bool {
        let name = parts.elements.stack.first.name;
        !self.is_known() && (parts.experts.is_some() || name.contains("experts"))
    }

    /// What tells the way round of a layer that [may be transposed](Self::may_transpose), the
    /// surest first.
    pub fn clues(
        self,
        checkpoint: &'a Checkpoint,
        members: &Members<'a>,
        has_experts: bool,
    ) -> Vec<Clue<'a>> {
        let (module, name) = names::last(members.layer);
        let shape_of = |name: &str| {
            let names = [format!("{module}{name}"), format!("{module}{name}.weight")];
            let tensor = names.iter().find_map(|it| checkpoint.tensor(it).ok()?)?;
            let &[rows, cols] = tensor.shape.last_chunk()?;
            // Two values to a byte would make one side look half as long.
            (!tensor.holds(gemm_dsl::DType::E2m1)).then_some([rows, cols])
        };
        let is = |way: bool| -> Clue<'a> { Box::new(move |it| it.is_transposed == way) };
        let mut clues = Vec::new();
        if !has_experts {
            // These two have more outputs than inputs.
            let widening = |name| {
                let shape = shape_of(name).filter(|[rows, cols]| rows != cols);
                shape.map(|[rows, cols]| is(rows < cols))
            };
            let (own, neighbours): (Vec<_>, _) =
                ["c_attn", "c_fc"].into_iter().partition(|it| *it == name);
            clues.extend(neighbours.into_iter().filter_map(widening));
            let is_conv1d = self.is_among(&CONV1D_MODELS);
            // Some quantisers turn such a layer the usual way round, and keep the model's type.
            let is_quantised = members.of_kind(Part::Other).next().is_some();
            clues.extend((is_conv1d && !is_quantised).then(|| is(true)));
            clues.extend(own.into_iter().filter_map(widening));
            clues.extend((self.is_known() && !is_conv1d).then(|| is(false)));
            return clues;
        }
        let is_down = name.starts_with("down") || name == "fc2";
        let hidden = self.hidden_sizes();
        clues.push(Box::new(move |it| {
            hidden.contains(&it.size[usize::from(!is_down)].into())
        }));
        // An expert's two projections have the same hidden and intermediate sizes.
        let other = if is_down { "gate_up_proj" } else { "down_proj" };
        if let Some([rows, cols]) = shape_of(other).filter(|_| is_down || name == "gate_up_proj") {
            clues.push(Box::new(move |it| {
                let [n, k] = it.size.map(|side| side as usize);
                let other = if it.is_transposed {
                    [cols, rows]
                } else {
                    [rows, cols]
                };
                other == if is_down { [2 * k, n] } else { [k, n / 2] }
            }));
        }
        clues.extend(self.is_among(&TRANSPOSED_EXPERTS).then(|| is(true)));
        clues.extend(self.is_among(&PLAIN_EXPERTS).then(|| is(false)));
        clues
    }

    /// That of the language model, and not of a vision encoder beside it.
    fn hidden_sizes(self) -> Vec<u64> {
        let configs = self.0.values("text_config").into_iter().chain(&self.0.0);
        let sizes = configs.filter_map(|config| config.get("hidden_size"));
        sizes.filter_map(Value::as_u64).collect()
    }
}
