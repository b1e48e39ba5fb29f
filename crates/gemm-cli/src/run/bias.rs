//! The bias that the files store, which is added unless the user says otherwise.

use anyhow::{Context, Result, bail, ensure};
use gemm_dsl::{DType, Key, Side};
use gemm_runtime::Spec;
use gemm_runtime::checkpoint::Checkpoint;
use gemm_runtime::checkpoint::tools::{CheckpointExt, LayerExt, Part, bias_epilogue};
use gemm_runtime::tools::SpecExt;

use super::arguments::Source;
use super::layers::{Layers, joined};
use super::sources::{Sources, epilogue_inputs};

/// The input that takes it.
pub const BIAS: &str = "bias";

pub struct Bias<'a> {
    /// The operand whose rows it follows.
    pub side: Side,
    pub source: Source<'a>,
    /// Its type, if the declaration needs an epilogue to add it.
    pub added: Option<DType>,
}

impl<'a> Bias<'a> {
    pub fn find(
        sources: &Sources,
        checkpoint: &'a Checkpoint,
        layers: &Layers<'a>,
        spec: Option<&Spec>,
    ) -> Result<Option<Self>> {
        let inputs = Vec::from_iter(
            spec.iter()
                .flat_map(|it| epilogue_inputs(&it.builds().spec)),
        );
        let is_taken = inputs.iter().any(|input| input.name == BIAS);
        if sources.no_bias {
            ensure!(
                !is_taken && sources.renamed(BIAS).is_none(),
                "--no-bias leaves the bias out, and the command also takes `{BIAS}`: drop one of them"
            );
            return Ok(None);
        }
        // By itself, such a tensor is not in the order of the joined layer's rows.
        let is_part = |name: &&str| {
            let bias = joined(layers).and_then(|it| it.parts().bias.as_ref());
            bias.is_some_and(|it| it.reads(name))
        };
        let names = inputs
            .iter()
            .filter(|it| it.name != BIAS)
            .map(|it| sources.name(&it.name));
        if let Some(name) = names.chain(sources.renamed(BIAS)).find(is_part) {
            bail!(
                "`{name}` is joined with its layer, so --tensor cannot name it: an input `{BIAS}` takes \
                 the joined bias by itself"
            );
        }
        let mut stored = stored(sources, checkpoint, layers, is_taken)?;
        // The user may add it under another name.
        let is_read = |tensor| {
            inputs
                .iter()
                .any(|it| it.name != BIAS && sources.name(&it.name) == tensor)
        };
        stored.retain(|(_, it)| sources.renamed(BIAS).is_some() || !is_read(it.stack().first.name));
        if let [(_, first), (_, second), ..] = &stored[..] {
            bail!(
                "both `{}` and `{}` may be the bias: choose with --tensor {BIAS}=NAME, or leave them \
                 out with --no-bias",
                first.stack().first.name,
                second.stack().first.name
            );
        }
        let Some((side, source)) = stored.pop() else {
            return Ok(None);
        };
        if is_taken {
            return Ok(Some(Self {
                side,
                source,
                added: None,
            }));
        }
        let stack = source.stack();
        ensure!(
            spec.is_none_or(|it| it.builds().spec.precision.out != DType::I32),
            "the bias is {stack}, and an i32 output is the exact sum, with nothing added: use \
             `precision: i8 -> f32`, or give --no-bias"
        );
        let dtype = match &source {
            Source::JoinedBias(bias) => Some(bias.dtype),
            _ => stack.first.float_or_double_type(),
        };
        let dtype = dtype.with_context(|| {
            format!("the bias is {stack}, and needs to be F64, F32, BF16 or F16, or left out with --no-bias")
        })?;
        let has_epilogue = spec.is_some_and(|it| it.builds().stated.contains(&Key::Epilogue));
        match (has_epilogue, sources.renamed(BIAS)) {
            // `--tensor` is refused for naming what nothing reads.
            (true, Some(_)) => Ok(None),
            (true, None) => bail!(
                "the bias is {stack}, and the stated epilogue would leave it out: take it as in `{}`, \
                 or give --no-bias",
                bias_epilogue(side, dtype)
            ),
            (false, _) => Ok(Some(Self {
                side,
                source,
                added: Some(dtype),
            })),
        }
    }
}

/// The bias that `--tensor` names. Or else those of the operands, and the tensor called `bias`.
fn stored<'a>(
    sources: &Sources,
    checkpoint: &'a Checkpoint,
    layers: &Layers<'a>,
    is_taken: bool,
) -> Result<Vec<(Side, Source<'a>)>> {
    if sources.renamed(BIAS).is_some() {
        return Ok(vec![(
            Side::B,
            Source::Tensors(sources.required(checkpoint, BIAS, "--tensor names")?.into()),
        )]);
    }
    let mut found = Vec::new();
    for (side, layer) in Side::BOTH.into_iter().zip(layers) {
        match layer {
            Some(layer) => {
                found.extend(layer.parts().bias.iter().map(|it| match it.is_assembled() {
                    true => (side, Source::JoinedBias(it.clone())),
                    false => (side, Source::Tensors(it.stack.clone())),
                }))
            }
            None => {
                for (role, name) in checkpoint.companions(sources.name(side.name())) {
                    let tensor = (role == Part::Bias).then(|| checkpoint.tensor(name));
                    found.extend(
                        tensor
                            .transpose()?
                            .flatten()
                            .map(|it| (side, Source::Tensors(it.into()))),
                    );
                }
            }
        }
    }
    let is_new = found.iter().all(|(_, it)| it.stack().first.name != BIAS);
    if let Some(tensor) = checkpoint.tensor(BIAS)?.filter(|_| is_new) {
        let b = sources.layer("b").unwrap_or(sources.name("b"));
        let owner = ["b", "weight"]
            .into_iter()
            .find(|it| checkpoint.has_tensor(it));
        ensure!(
            is_taken || owner.is_none_or(|owner| owner == b),
            "`{BIAS}` may belong to a tensor that `b` is not taken from: choose with --tensor \
             {BIAS}=NAME, or give --no-bias"
        );
        found.push((Side::B, Source::Tensors(tensor.into())));
    }
    Ok(found)
}
