//! How a layer's name and those of its tensors relate.

use super::convention::{TABLE, WEIGHT};

/// What a tensor is to the layer under whose name it stands.
#[derive(Clone, Copy, PartialEq, Eq)]
#[expect(clippy::exhaustive_enums, reason = "the tools' module is not stable")]
pub enum Part {
    /// Its weights.
    Elements,
    /// What is added to its product.
    Bias,
    /// The scale by which its activations were calibrated.
    InputScale,
    /// ComfyUI's json.
    Marker,
    /// compressed-tensors' record of its N and K.
    Shape,
    /// A scale, or anything else that may change the product.
    Other,
}

pub const BIAS: &str = "bias";
const MARKER: &str = "comfy_quant";
const SHAPE: &str = "weight_shape";
const INPUT_SCALES: [&str; 7] = [
    "input_scale",
    "input_global_scale",
    "activation_scale",
    "act_scale",
    "qscale_act",
    "scale_input",
    "_weight_act_per_tensor_scale",
];
/// The elements of Flax. No convention has them.
const FOREIGN_ELEMENTS: [&str; 1] = ["kernel"];
/// What stands under a layer's name and has no part in its product: what attention and routers
/// apply afterwards, and the cap of a dynamic quantiser.
const UNRELATED: [&str; 10] = [
    "q_scale",
    "k_scale",
    "v_scale",
    "kv_scale",
    "k_bias",
    "v_bias",
    "prob_scale",
    "output_scale",
    "e_score_correction_bias",
    "input_scale_ub",
];
/// A name speaks of quantisation if it has one of these words, and no others but `QUALIFIERS`.
const QUANTITIES: [&str; 9] = [
    "scale", "scales", "scaling", "qscale", "sf", "zero", "zeros", "zp", "absmax",
];
const QUALIFIERS: [&str; 20] = [
    "a",
    "b",
    "w",
    "x",
    "weight",
    "weights",
    "input",
    "act",
    "inv",
    "inverse",
    "global",
    "block",
    "2",
    "point",
    "points",
    "factor",
    "factors",
    "pre",
    "quant",
    "activation",
];

const SUGGESTIONS: usize = 5;
/// Comparing two names takes the product of their lengths.
const COMPARED_CHARACTERS: usize = 128;

fn known_parts() -> impl Iterator<Item = &'static str> {
    let conventional = TABLE
        .iter()
        .flat_map(|rule| rule.names().chain([rule.g_idx]))
        .flatten()
        .copied();
    (conventional.chain([BIAS, MARKER, SHAPE]))
        .chain(INPUT_SCALES.into_iter().chain(FOREIGN_ELEMENTS))
}

/// The names that conventions give to scales of weights.
pub fn scale_parts() -> impl Iterator<Item = &'static str> {
    known_parts().filter(|part| kind(part) == Part::Other)
}

pub fn kind(part: &str) -> Part {
    let is_elements = TABLE.iter().any(|rule| rule.elements.0.contains(&part));
    match part {
        BIAS => Part::Bias,
        MARKER => Part::Marker,
        SHAPE => Part::Shape,
        _ if is_elements || FOREIGN_ELEMENTS.contains(&part) => Part::Elements,
        _ if INPUT_SCALES.contains(&part) => Part::InputScale,
        _ => Part::Other,
    }
}

/// Whether a name, or the end of one, is like `scale_inv` or `w_zero_point`.
pub fn speaks_of_quantisation(name: &str) -> bool {
    let name = name.to_ascii_lowercase();
    let mut words = name.split('_').filter(|word| !QUALIFIERS.contains(word));
    words.clone().next().is_some() && words.all(|word| QUANTITIES.contains(&word))
}

/// The layer and the part that a tensor's name stands for, if it ends in a known part. Stacked
/// experts join the two by an underscore.
pub fn split(tensor: &str) -> Option<(&str, &str)> {
    let owner = |part| match tensor.strip_suffix(part)? {
        "" => Some(("", part)),
        rest => Some((rest.strip_suffix(['.', '_'])?, part)),
    };
    (known_parts().filter_map(owner)).max_by_key(|(_, part)| part.len())
}

/// The name of the layer whose elements a tensor holds.
pub fn owner(tensor: &str) -> &str {
    let elements = split(tensor).filter(|(_, part)| kind(part) == Part::Elements);
    elements.map_or(tensor, |(layer, _)| layer)
}

/// The module that holds a layer, with its dot, and the layer's own name.
pub fn last(layer: &str) -> (&str, &str) {
    layer.split_at(layer.rfind('.').map_or(0, |dot| dot + 1))
}

/// What `tensor` is to `layer`, if it bears on that layer's product.
pub fn part<'a>(layer: &str, tensor: &'a str) -> Option<&'a str> {
    let is_known = |name: &&str| known_parts().any(|part| part == *name);
    // The original gpt-oss files pair `mlp1_weight.blocks` with `mlp1_bias`.
    let paired = layer.strip_suffix("_weight");
    if paired.is_some() && tensor.strip_suffix("_bias") == paired {
        return Some(BIAS);
    }
    let part = match tensor.strip_prefix(layer)? {
        // The tensors of a layer that was saved alone have no prefix, and nor have strangers.
        name if layer.is_empty() => {
            Some(name).filter(|it| is_known(it) || it.starts_with("weight_"))
        }
        "" => Some(WEIGHT),
        rest => rest.strip_prefix('.').or_else(|| {
            (rest.strip_prefix('_')).filter(|it| is_known(it) || speaks_of_quantisation(it))
        }),
    };
    part.filter(|it| !UNRELATED.contains(it))
}

/// A list for a message: the names that contain `wanted`, and then those that are spelt like it.
pub fn nearest<'a>(wanted: &str, names: impl Iterator<Item = &'a str>) -> String {
    let mut names: Vec<_> = names.collect();
    if names.is_empty() {
        return "there is none to choose from".to_owned();
    }
    let clipped = |name: &str| name.chars().take(COMPARED_CHARACTERS).collect::<String>();
    let short = clipped(wanted);
    let distance = |name| strsim::levenshtein(&short, &clipped(name));
    names.sort_by_cached_key(|&name| (!name.contains(wanted), distance(name)));
    let nearest = names[..names.len().min(SUGGESTIONS)].join("\n  ");
    format!("the nearest of {} names:\n  {nearest}", names.len())
}
