//! Finds the layers and tensors of a mixture of experts under the name of its module.

use gemm_dsl::DType;

use crate::checkpoint::array::Array;
use crate::checkpoint::error::{CheckpointError, Result};
use crate::checkpoint::files::tensor::Tensor;
use crate::checkpoint::joins::pairs::Pairs;
use crate::checkpoint::recognise::names;
use crate::checkpoint::recognise::parts::Parts;
use crate::checkpoint::tools::CheckpointExt;
use crate::checkpoint::{Checkpoint, Convention, Layer};
use crate::experts::Projection::{self, *};
use crate::experts::projection::Each;

/// Each projection's names under the module. A `*` stands for an expert's number.
#[rustfmt::skip]
const PROJECTIONS: [(Projection, &[&str]); 9] = [
    (GateUp, &["experts.*.gate_up_proj", "experts.gate_up_proj", GPT_OSS, "ffn_gate_up_exps"]),
    (Gate, &["experts.*.gate_proj", "experts.*.w1", "experts.gate_proj", "ffn_gate_exps"]),
    (Up, &["experts.*.up_proj", "experts.*.w3", "experts.up_proj", "ffn_up_exps"]),
    (Down, &["experts.*.down_proj", "experts.*.w2", "experts.down_proj", "mlp2_weight", "ffn_down_exps"]),
    (SharedGateUp, &["shared_experts.gate_up_proj", "shared_expert.gate_up_proj"]),
    (SharedGate, &["shared_experts.gate_proj", "shared_expert.gate_proj", "shared_experts.w1", "ffn_gate_shexp"]),
    (SharedUp, &["shared_experts.up_proj", "shared_expert.up_proj", "shared_experts.w3", "ffn_up_shexp"]),
    (SharedDown, &["shared_experts.down_proj", "shared_expert.down_proj", "shared_experts.w2", "ffn_down_shexp"]),
    (SharedWeight, &["shared_expert_gate", "ffn_gate_inp_shexp"]),
];
/// Only OpenAI's own files of gpt-oss have this name.
const GPT_OSS: &str = "mlp1_weight";
const ROUTERS: [&str; 3] = ["gate", "router", "ffn_gate_inp"];
const CORRECTIONS: [&str; 4] = [
    "gate.e_score_correction_bias",
    "e_score_correction_bias",
    "exp_probs_b.bias",
    "exp_probs_b",
];
/// The norm before the experts, which some files keep in their module.
const NORMS: [&str; 2] = ["norm", "ffn_norm"];

pub struct Found<'a> {
    pub layers: Each<Layer<'a>>,
    /// The name of the layer that gives the logits.
    pub router: Option<String>,
    pub correction_bias: Option<Tensor<'a>>,
}

impl Checkpoint {
    pub(super) fn find_experts(&self, module: &str) -> Result<Found<'_>> {
        let prefix = if module.is_empty() {
            String::new()
        } else {
            format!("{module}.")
        };
        let inside = self
            .tensor_names()
            .filter_map(|it| it.strip_prefix(&prefix));
        let mut rest = Vec::from_iter(inside);
        // Whether any tensor is of this layer. Those that are leave `rest`.
        let mut take = |layer: &str| {
            let count = rest.len();
            rest.retain(|tensor| !belongs(tensor, layer));
            rest.len() < count
        };

        let mut layers = Each::<Layer>::default();
        for (projection, spellings) in PROJECTIONS {
            if let Some(&name) = spellings.iter().find(|it| take(it)) {
                let layer = self.projection(projection, &format!("{prefix}{name}"))?;
                layers[projection as usize] = Some(match name {
                    GPT_OSS => layer.interleaved(),
                    _ => layer,
                });
            }
        }
        let mut corrections = CORRECTIONS.iter().map(|it| format!("{prefix}{it}"));
        let correction = corrections.find(|it| self.has_tensor(it));
        if let Some(name) = &correction {
            take(&name[prefix.len()..]);
        }
        let router = ROUTERS.into_iter().find(|it| take(it));
        for norm in NORMS {
            take(norm);
        }

        let refuse = |problem| {
            let layer = module.to_owned();
            Err(CheckpointError::Expert { layer, problem })
        };
        if layers[Down as usize].is_none() {
            let like = self.tensors_like(&format!("{prefix}experts"));
            return refuse(format!("has no experts under a name that is known\n{like}"));
        }
        // A block of GGUF also holds its attention.
        let is_gguf = self.has_tensor(&format!("{prefix}ffn_down_exps.weight"));
        if let Some(other) =
            (rest.iter()).find(|it| !is_gguf || it.starts_with("ffn_") || it.contains("exp"))
        {
            return refuse(format!(
                "also has `{prefix}{other}`, which may change its result: if you apply that \
                 yourself, `ignore` it"
            ));
        }
        Ok(Found {
            layers,
            router: router.map(|it| format!("{prefix}{it}")),
            correction_bias: correction.map_or(Ok(None), |it| self.tensor(&it))?,
        })
    }

    fn projection(&self, projection: Projection, name: &str) -> Result<Layer<'_>> {
        let mut layer = match self.tensor(&format!("{name}.weight"))? {
            Some(tensor @ Tensor { shape: &[k], .. }) if projection == SharedWeight => {
                one_row(name, tensor, k)
            }
            _ => self.layer(name)?,
        };
        // The layer chooses its activations' scales as it runs.
        layer.parts.input_scales = vec![None];
        Ok(layer)
    }
}

/// GGUF stores a layer with one output as a vector.
fn one_row<'a>(name: &str, tensor: Tensor<'a>, k: usize) -> Layer<'a> {
    let size = [1, k as u32];
    let parts = Parts {
        convention: Convention::Unquantised,
        scale: Default::default(),
        size,
        experts: None,
        elements: Array::new(
            tensor.into(),
            tensor.float_type().unwrap_or(DType::F32),
            size,
        ),
        scales: None,
        global_scale: None,
        zeros: None,
        g_idx: None,
        bias: None,
        input_scales: vec![None],
        is_transposed: false,
        is_swizzled: false,
    };
    Layer::new(name, parts, Pairs::Apart)
}

/// Whether a tensor is one of a layer's.
fn belongs(tensor: &str, layer: &str) -> bool {
    let Some((before, after)) = layer.split_once('*') else {
        let is_inside = tensor
            .strip_prefix(layer)
            .is_some_and(|it| it.starts_with('.'));
        return is_inside || names::part(layer, tensor).is_some();
    };
    tensor.strip_prefix(before).is_some_and(|numbered| {
        let rest = numbered.trim_start_matches(|it: char| it.is_ascii_digit());
        rest.len() < numbered.len() && belongs(rest, after)
    })
}
