//! Formats that are known and that no kernel multiplies, so that each is refused by its own name.

use safetensors::Dtype;
use serde_json::Value;

use super::Members;
use super::names::Part;
use super::scheme::{GEMV, MARLIN};
use crate::checkpoint::files::config::Documents;
use crate::checkpoint::files::shard::shortened;
use crate::checkpoint::files::stored::Stored;

/// A tensor that only one format has, its type if that matters, and the format.
#[rustfmt::skip]
const SIGNS: [(&str, Option<Dtype>, &str); 15] = [
    ("pre_quant_scale", None, "smoothed by AWQ, whose `pre_quant_scale` multiplies the activations"),
    ("wscales", None, "in SVDQuant's 4-bit format"),
    ("input_zero_point", None, "calibrated for asymmetric activations, which have a zero point"),
    ("B", Some(Dtype::I32), MARLIN),
    ("scale_packed", None, MARLIN),
    ("qweight", Some(Dtype::I16), "packed in 16-bit words, as in AWQ's fast GEMV format"),
    ("qweight", Some(Dtype::I8), "packed in 8-bit words"),
    ("weight.absmax", None, "in bitsandbytes' 4-bit format"),
    ("SCB", None, "in bitsandbytes' int8 format"),
    ("W_q", None, "in HQQ's integer format"),
    ("trellis", None, "in EXL3's format"),
    ("q_weight", None, "in EXL2's format"),
    ("_weight_qdata", Some(Dtype::I8), "in one of torchao's integer formats"),
    ("_weight_qdata", Some(Dtype::I32), "in one of torchao's integer formats"),
    ("weight", Some(Dtype::U32), "in MLX's packed format"),
];

/// What a layer that fits no convention is, if its tensors or the json files tell.
pub fn format(members: &Members<'_>, documents: [&Documents; 2]) -> Option<String> {
    let has = |part, dtype: Option<Dtype>| {
        (members.get(part)).is_some_and(|it| dtype.is_none_or(|dtype| it.stored == dtype))
    };
    let stated = |key| documents.iter().find_map(|it| it.texts(key).next());
    if let Some((.., format)) = SIGNS.iter().find(|(part, dtype, _)| has(part, *dtype)) {
        return Some((*format).to_owned());
    }
    if let Some(weight) = members.get("weight").filter(|it| it.has_blocks()) {
        let is_known = weight.stored.decoded().is_some() || weight.stored == Stored::GGUF_MXFP4;
        return (!is_known).then(|| format!("in GGUF's {}", weight.stored));
    }
    if let Some(algorithm) =
        stated("quant_algo").filter(|it| it.contains("INT") || it.contains("AWQ"))
    {
        return Some(format!("in ModelOpt's {} format", shortened(algorithm)));
    }
    let has_zeros = members
        .tensors
        .iter()
        .any(|(part, _)| part.contains("zero"));
    let has_integers = (members.of_kind(Part::Elements))
        .any(|it| it.stored == Dtype::I32 || it.stored == Dtype::I8);
    (has_zeros && !has_integers).then(|| "quantised with zero points".to_owned())
}

/// What a layer is that has AWQ's names, if its shapes show that the words are in another order.
pub fn lookalike(members: &Members<'_>) -> Option<String> {
    let sides = |part| members.get(part)?.shape.last_chunk::<2>().copied();
    let (codes, scales) = (sides("qweight")?, sides("scales")?);
    let format = match sides("qzeros") {
        // All three have a row for each of N.
        Some(zeros) if codes[1] != scales[1] && [scales[0], zeros[0]] == [codes[0]; 2] => GEMV,
        // A row of its codes is 16 of K.
        None if codes[1] == scales[1].saturating_mul(2) => MARLIN,
        _ => return None,
    };
    Some(format.to_owned())
}

/// What the json files say is done to every layer's inputs or outputs at run time, if anything.
pub fn transform(config: &Documents) -> Option<String> {
    let transforms = config.values("transform_config").into_iter().cloned();
    let transforms = Documents(Vec::<Value>::from_iter(transforms));
    let mut places = transforms.texts("location");
    let online = places.find(|place| ["input", "output"].contains(place))?;
    Some(format!(
        "of a model whose `transform_config` rotates its layers' {online}s at run time"
    ))
}
