//! What the json files say of a model's integer weights.
//!
//! A model may quantise some layers in another way, so a key can have several values. A layer must
//! have one of them, and a property holds only if they all agree on it.

use serde_json::Value;

use crate::checkpoint::fields::ZeroPoints;
use crate::checkpoint::files::config::Documents;
use crate::checkpoint::files::shard::shortened;

/// The values of `checkpoint_format`, `format` and `version` whose words are in another order.
const REPACKED: [(&str, &str); 8] = [
    ("marlin", MARLIN),
    ("marlin-24", MARLIN),
    ("gemv", GEMV),
    ("gemv_fast", GEMV),
    ("llm-awq", GEMV),
    ("bitblas", "repacked for BitBLAS"),
    ("ipex", "repacked for IPEX"),
    ("qqq", "in QQQ's format"),
];
pub const MARLIN: &str = "repacked for Marlin";
pub const GEMV: &str = "in AWQ's GEMV format";

pub struct Scheme {
    pub bits: Vec<u64>,
    /// Those above 0.
    pub group_sizes: Vec<usize>,
    pub is_symmetric: Option<bool>,
    pub is_act_order: bool,
    /// What GPTQ's `qzeros` hold, unless the files are silent or disagree.
    pub zero_points: Option<ZeroPoints>,
    /// The format that it is in, if that has AWQ's or GPTQ's names and is neither's.
    pub repacked: Option<String>,
}

impl Scheme {
    pub fn read(config: &Documents) -> Self {
        // A model's own settings have some of the same keys.
        let sections = config.0.iter().flat_map(|document| {
            let whole = Documents(vec![document.clone()]);
            let keys = ["quantization_config", "compression_config"];
            match Vec::from_iter(keys.iter().flat_map(|key| whole.values(key)).cloned()) {
                none if none.is_empty() && document.get("model_type").is_none() => whole.0,
                sections => sections,
            }
        });
        let all = Documents(sections.collect());
        // compressed-tensors describes activations by the keys that it has for weights.
        let weights = match all.values("weights") {
            none if none.is_empty() => all.0.clone(),
            weights => weights.into_iter().cloned().collect(),
        };
        let weights = Documents(weights);
        let values = |keys: &[&str]| Vec::from_iter(keys.iter().flat_map(|it| weights.values(it)));
        let numbers = |keys| values(keys).into_iter().filter_map(Value::as_u64);
        let flags = |keys| values(keys).into_iter().filter_map(Value::as_bool);
        let symmetries = flags(&["sym", "symmetric"]).chain(flags(&["zero_point"]).map(|it| !it));
        let is_scattered = |it: &Value| *it == true || it == "group" || it == "dynamic";
        let orders = values(&["desc_act", "actorder"]);

        let formats = ["checkpoint_format", "format", "version"].map(|key| all.texts(key));
        let mut formats = Vec::from_iter(formats.into_iter().flatten().map(str::to_lowercase));
        if all.values("is_marlin_format").contains(&&Value::Bool(true)) {
            formats.push("marlin".to_owned());
        }
        let has_format = |name: &str| formats.iter().any(|it| it == name);
        // AutoGPTQ wrote the first format before either had a name.
        let is_gptq = match all.texts("quant_method").next() {
            Some(method) => method.eq_ignore_ascii_case("gptq"),
            None => numbers(&["bits"]).next().is_some() && !has_format("gemm"),
        };
        let has_gptq_packing = all
            .texts("packing_format")
            .any(|it| it.ends_with("auto_gptq"));
        let repacked = REPACKED.iter().find(|(name, _)| has_format(name));
        // GPTQ's tools gain formats that keep its names and shapes, and change what they mean.
        let unknown = (all.0.iter().filter(|_| is_gptq))
            .flat_map(|section| ["checkpoint_format", "format"].map(|key| section[key].as_str()))
            .flatten()
            .find(|name| !matches!(&name.to_lowercase()[..], "gptq" | "gptq_v2"))
            .map(|name| format!("in the format `{}`", shortened(name)));
        Self {
            bits: numbers(&["bits", "w_bit", "num_bits"]).collect(),
            group_sizes: (numbers(&["group_size", "q_group_size"]).filter(|&it| it > 0))
                .map(|it| it as usize)
                .collect(),
            is_symmetric: unanimous(symmetries),
            is_act_order: unanimous(orders.into_iter().map(is_scattered)) == Some(true)
                && all.values("config_groups").iter().all(|groups| {
                    let mut groups = groups.as_object().into_iter().flat_map(|it| it.values());
                    groups.all(|group| is_scattered(&group["weights"]["actorder"]))
                }),
            zero_points: match ["gptq", "gptq_v2"].map(has_format) {
                [true, true] => None,
                [true, false] => Some(ZeroPoints::LessOne),
                [false, true] => Some(ZeroPoints::Exact),
                [false, false] => (is_gptq || has_gptq_packing).then_some(ZeroPoints::LessOne),
            },
            repacked: repacked.map(|row| row.1.to_owned()).or(unknown),
        }
    }
}

fn unanimous(mut values: impl Iterator<Item = bool>) -> Option<bool> {
    let first = values.next()?;
    values.all(|it| it == first).then_some(first)
}
