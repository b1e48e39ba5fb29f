//! The operands that are layers of a checkpoint.

use anyhow::{Result, bail, ensure};
use gemm_dsl::{Batch, DType, Key, Side};
use gemm_runtime::Spec;
use gemm_runtime::checkpoint::tools::{
    CheckpointExt, LayerExt, Part, Purpose, UNPAIRED, merges_pairs,
};
use gemm_runtime::checkpoint::{Checkpoint, CheckpointError, Layer};
use gemm_runtime::tools::SpecExt;

use super::infer::{element_type, has_group_ends};
use super::sources::{Sources, epilogue_inputs, integer_names, scale_names};

/// Those of `a` and of `b`.
pub type Layers<'a> = [Option<Layer<'a>>; 2];

/// The layer of each operand that has one, with as many experts as the declaration takes.
pub fn find<'a>(
    sources: &Sources,
    checkpoint: &'a Checkpoint,
    spec: Option<&Spec>,
) -> Result<Layers<'a>> {
    let layer = |side, other| layer(sources, checkpoint, Purpose { side, spec, other });
    let a = layer(Side::A, None)?;
    let other = match &a {
        Some(a) => Some((a.parts().elements.dtype, a.parts().size[1])),
        None => activations(sources, checkpoint, spec),
    };
    let mut layers = [a, layer(Side::B, other)?];
    ensure!(
        sources.expert.is_none() || layers.iter().flatten().any(|it| it.experts().is_some()),
        "--expert needs a layer that has experts: name one with --layer b=NAME"
    );
    let batch = match spec {
        Some(spec) => spec.builds().spec.batch,
        None if has_group_ends(sources, checkpoint) => Batch::Grouped,
        None => Batch::Single,
    };
    for (side, layer) in Side::BOTH.into_iter().zip(&mut layers) {
        let Some(layer) = layer else { continue };
        match (layer.experts(), sources.expert, batch, side) {
            (Some(_), Some(index), ..) => *layer = layer.expert(index)?,
            (Some(_), None, Batch::Single | Batch::GroupedK, _)
            | (Some(_), None, Batch::Grouped, Side::A) => bail!(
                "pick one expert of the layer {layer} with --expert INDEX, or take them all as `b`, \
                 with `batch: grouped` and a tensor `group_ends`"
            ),
            _ => {}
        }
    }
    if let Some(layer) = layers[1].as_mut().filter(|it| it.has_halves())
        && let Some(spec) = spec.map(SpecExt::declared).filter(|it| it.is_gated())
        && !sources.interleaved
    {
        *layer = layer.pair_halves(spec.pair_distance)?;
    }
    Ok(layers)
}

/// The layer of this name, or else those that it lists, joined.
fn named<'a>(
    sources: &Sources,
    checkpoint: &'a Checkpoint,
    names: &str,
    purpose: Purpose<'_>,
) -> Result<Layer<'a>> {
    match checkpoint.find_layer(names, purpose) {
        Err(CheckpointError::UnknownLayer { .. }) if names.contains(',') => {}
        layer => return Ok(layer?),
    }
    ensure!(
        purpose.side == Side::B,
        "only `b` can be joined from several layers"
    );
    // An empty name would find the tensors that have no prefix.
    ensure!(
        names.split(',').all(|it| !it.trim().is_empty()),
        "--layer b={names} lists an empty name"
    );
    let layers = names
        .split(',')
        .map(|it| checkpoint.find_layer(it, purpose));
    let pairing = purpose.spec.map(SpecExt::declared);
    let pairing = pairing.filter(|it| merges_pairs(it) && !sources.interleaved);
    Ok(
        match (&layers.collect::<Result<Vec<_>, _>>()?[..], pairing) {
            (layers, None) => Layer::stack(layers)?,
            ([gate, up], Some(spec)) => Layer::pair(gate, up, spec.pair_distance)?,
            (layers, Some(_)) => bail!(
                "a gated epilogue pairs two layers, as in --layer b=GATE,UP, and {} are named",
                layers.len()
            ),
        },
    )
}

/// The layer of `b`, if it was stacked or paired.
pub fn joined<'l, 'a>(layers: &'l Layers<'a>) -> Option<&'l Layer<'a>> {
    let layer = layers[1].as_ref();
    layer.filter(|it| it.parts().elements.is_assembled())
}

/// The type and the K of the tensor `a`, if it is there. Anything amiss is reported later.
fn activations(
    sources: &Sources,
    checkpoint: &Checkpoint,
    spec: Option<&Spec>,
) -> Option<(DType, u32)> {
    let a = checkpoint.tensor(sources.name("a")).ok()??;
    let dtype = element_type(&a).filter(|it| it.packing() == 1)?;
    let is_transposed = spec.is_some_and(|it| it.builds().spec.operand(Side::A).is_mn_major);
    let k = a.shape.iter().nth_back(usize::from(is_transposed))?;
    Some((dtype, (*k).try_into().ok()?))
}

/// The layer that `--layer` names. Or else that of the tensor that `--tensor` names, if its elements
/// alone could be misread.
fn layer<'a>(
    sources: &Sources,
    checkpoint: &'a Checkpoint,
    purpose: Purpose<'_>,
) -> Result<Option<Layer<'a>>> {
    let (side, operand) = (purpose.side, purpose.side.name());
    // An epilogue may have inputs of these names, unless `b` is packed from such tensors.
    let is_input = |name: &str| {
        purpose
            .spec
            .iter()
            .flat_map(|it| epilogue_inputs(it.declared()))
            .any(|it| it.name == name)
    };
    let of_integers = integer_names()
        .into_iter()
        .filter(|it| side == Side::B && !is_input(it));
    let named_scales = scale_names(side).into_iter().chain(of_integers);
    let named_scales = Vec::from_iter(named_scales.filter_map(|it| sources.renamed(it)));
    if let Some(name) = sources.layer(operand) {
        ensure!(
            sources.renamed(operand).is_none() && named_scales.is_empty(),
            "--layer gives `{operand}` and its scales, so --tensor cannot name them too"
        );
        return named(sources, checkpoint, name, purpose).map(Some);
    }
    let tensor = sources.renamed(operand).map(|name| checkpoint.tensor(name));
    let Some(tensor) = tensor.transpose()?.flatten() else {
        return Ok(None);
    };
    let may_be_transposed = checkpoint.may_be_transposed(&tensor)?;
    let mut companions = checkpoint.companions(tensor.name);
    companions.retain(|(role, _)| *role == Part::Other);
    let is_own = |name: &&str| companions.iter().any(|(_, own)| own == name);
    let is_layer = match tensor.float_or_double_type() {
        _ if tensor.has_blocks() => true,
        // No convention keeps codes with no sign in bytes.
        _ if tensor.holds(DType::U8)
            && purpose
                .spec
                .is_some_and(|it| it.declared().operand(side).dtype.has_integer_codes())
            && !named_scales.is_empty() =>
        {
            false
        }
        // A leading dimension of activations counts rows, and not experts.
        _ if side == Side::A && tensor.shape.len() > 2 => false,
        // A stated layout may also ask for the transpose's product, as a backward pass does.
        Some(_) => {
            may_be_transposed
                && !purpose
                    .spec
                    .is_some_and(|it| it.builds().stated.contains(&Key::Layout))
        }
        None => !companions.is_empty() && named_scales.iter().all(is_own),
    };
    if named_scales.is_empty() || !is_layer {
        return Ok(is_layer
            .then(|| checkpoint.find_layer(tensor.name, purpose))
            .transpose()?);
    }
    // Scales that are named one by one may follow no convention, and are not transposed with `layout`.
    let is_transposed = purpose
        .spec
        .is_some_and(|it| it.builds().spec.operand(side).is_mn_major);
    if is_transposed && !may_be_transposed {
        return Ok(None);
    }
    match checkpoint.find_layer(tensor.name, purpose) {
        Err(CheckpointError::UnknownConvention { .. }) => Ok(None),
        layer => Ok(Some(layer?)),
    }
}

/// Refuses a gated epilogue that would pair rows of `b` which do not belong together.
pub fn check_pairs(
    sources: &Sources,
    checkpoint: &Checkpoint,
    spec: &gemm_dsl::Spec,
    layers: &Layers<'_>,
) -> Result<()> {
    ensure!(
        spec.is_gated() || !sources.interleaved,
        "--interleaved needs a gated epilogue, such as `|[gate, up]| silu(gate) * up`"
    );
    let fix = "--layer b=GATE,UP pairs two layers, and --layer b=NAME the halves of a `gate_up_proj`. If \
               the rows are interleaved already, give --interleaved";
    match (&layers[1], sources.renamed("b")) {
        _ if sources.interleaved => {}
        (Some(layer), _) => {
            if let Some(problem) = layer.pairs().problem(spec, fix) {
                bail!("the layer {layer} {problem}");
            }
        }
        (None, Some(name)) if merges_pairs(spec) => {
            if let Some(tensor) = checkpoint.tensor(name)? {
                ensure!(
                    !checkpoint.lacks_pairs(&tensor)?,
                    "`{name}` {UNPAIRED}. {fix}"
                );
            }
        }
        (None, _) => {}
    }
    Ok(())
}
