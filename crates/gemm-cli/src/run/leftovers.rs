//! Refuses a run that would leave out a tensor which bears on the product.

use anyhow::{Result, bail, ensure};
use gemm_dsl::signature::Role;
use gemm_dsl::{Batch, DType, Scale, Side, Spec};
use gemm_runtime::checkpoint::Checkpoint;
use gemm_runtime::checkpoint::tools::{CheckpointExt, Part, Tensor, speaks_of_quantisation};
use gemm_runtime::tools::SpecExt;

use super::arguments::{Found, Source};
use super::batches::GROUP_ENDS;
use super::declared::Declared;
use super::sources::{Sources, integer_names, scale_names, unwanted};

pub fn check(
    sources: &Sources,
    checkpoint: &Checkpoint,
    declared: &Declared<'_>,
    found: &Found<'_>,
) -> Result<()> {
    let mut spec = declared.spec.builds().spec.clone();
    // A layer's input scale stands in only where the user has given none, under any name.
    if declared.input_scale.is_some() {
        spec.scaling[0] = Scale::NONE;
    }
    let spec = &spec;
    let is_unused = |name: &&str| found.tensors().all(|it| it.name != *name);
    for side in Side::BOTH {
        for role in scale_names(side).into_iter().filter(is_unused) {
            let is_given = sources.renamed(role).is_none() && sources.gives(checkpoint, side, role);
            ensure!(
                !is_given,
                "{} with --ignore {role}",
                unwanted(spec, side, role)
            );
        }
    }
    for role in integer_names().into_iter().filter(is_unused) {
        let is_given = sources.renamed(role).is_none() && sources.gives(checkpoint, Side::B, role);
        let (b, scaling) = (spec.precision.b, spec.scaling[1]);
        ensure!(
            !(is_given && b.has_integer_codes()),
            "`{role}` is given, and the run would ignore it, since `b` is {b} with `{} * {scaling}` scaling{}: \
             change the declaration, or give --ignore {role}",
            spec.scaling[0],
            if declared.layers[1].is_some() {
                ", from a layer"
            } else {
                ""
            }
        );
    }
    // A scale that names no operand is more often the weights'.
    for side in [Side::B, Side::A] {
        // A layer's own tensors have all been accounted for.
        let Some((_, Source::Tensors(elements))) = found.with_role(Role::Operand(side)) else {
            continue;
        };
        let candidates = scales_beside(checkpoint, spec, side, elements.first);
        if let Some(name) = candidates.into_iter().find(is_unused) {
            ensure!(
                !is_zero_point(name),
                "`{name}` lies beside `{}`, and would be left out. Only a `b` of `u4` or `u8` has zero \
                 points: declare that and give --tensor zero_b={name}, or give --ignore {name}",
                elements.first.name
            );
            let is_of_input = ["input", "act"].iter().any(|word| name.contains(word));
            let operand = if is_of_input { Side::A } else { side }.name();
            bail!(
                "`{name}` lies beside `{}`, and would be left out. Declare it in `scaling` and name \
                 it, as in --tensor scale_{operand}={name}, or give --ignore {name}",
                elements.first.name
            );
        }
    }
    ensure!(
        spec.batch != Batch::Strided || !checkpoint.has_tensor(GROUP_ENDS),
        "`{GROUP_ENDS}` is given, and `batch: strided` would leave it out: use `batch: grouped`, or \
         give --ignore {GROUP_ENDS}"
    );
    let gather = Role::Gather.name().unwrap_or_default();
    ensure!(
        spec.gathers || !is_unused(&gather) || !checkpoint.has_tensor(gather),
        "`{gather}` is given, and the run would leave it out: declare `gather: a`, or give --ignore {gather}"
    );
    Ok(())
}

/// The tensors that may be scales or zero points of an operand that was named by itself.
fn scales_beside<'a>(
    checkpoint: &'a Checkpoint,
    spec: &Spec,
    side: Side,
    elements: Tensor<'_>,
) -> Vec<&'a str> {
    let is_narrow = elements.float_or_double_type().is_none();
    let lacks_scale = spec.precision.a.is_fp8() && spec.scaling[0] == Scale::NONE;
    let bears = |&(role, name): &(Part, &str)| match role {
        Part::InputScale => lacks_scale,
        Part::Other => is_narrow || name.split(['.', '_']).any(speaks_of_quantisation),
        _ => false,
    };
    let companions = checkpoint.companions(elements.name);
    let mut names = Vec::from_iter(
        companions
            .iter()
            .copied()
            .filter(bears)
            .map(|(_, name)| name),
    );
    if !is_narrow || elements.has_blocks() {
        return names;
    }
    // Narrow elements seldom lack scales, so any that nothing else owns is taken for theirs. So are
    // zero points, if they are integers that the declaration gives none.
    let lacks_scales = [Scale::NONE, Scale::NVFP4_SINGLE_SCALE].contains(&side.of(spec.scaling));
    let lacks_zeros = matches!(spec.operand(side).dtype, DType::I4 | DType::I8);
    let is_lacked = |name: &&str| match is_zero_point(name) {
        true => (lacks_scales || lacks_zeros) && !name.contains('.'),
        false => lacks_scales && may_be_scale(name),
    };
    let module = &elements.name[..elements.name.rfind('.').map_or(0, |dot| dot + 1)];
    let is_stranger = |name: &&str| companions.iter().all(|(_, own)| own != name);
    let is_ownerless = |name: &&str| {
        let Some(last) = name.strip_prefix(module).filter(is_lacked) else {
            return false;
        };
        let mut owners = last.split(['_', '.']).map(|word| format!("{module}{word}"));
        !owners.any(|it| it != elements.name && it != *name && checkpoint.has_tensor(&it))
    };
    names.extend(
        checkpoint
            .tensor_names()
            .filter(is_stranger)
            .filter(is_ownerless),
    );
    names
}

/// Whether a name ends like `zero_a`, `qzeros` or `w_zero_point`.
fn is_zero_point(name: &str) -> bool {
    let name = name.rsplit('.').next().unwrap_or(name).to_ascii_lowercase();
    let is_zero = |word| ["zero", "zeros", "zp"].contains(&word);
    name == "qzeros" || speaks_of_quantisation(&name) && name.split('_').any(is_zero)
}

/// Whether a name is like `b_descale`, `scaleB`, `scale.b` or `sfb`, and not that of the result's scale.
fn may_be_scale(name: &str) -> bool {
    let name = name.to_ascii_lowercase();
    let (first, rest) = name.split_once('.').unwrap_or((&name, ""));
    let is_scale =
        first.contains("scale") || ["sfa", "sfb"].contains(&first) || speaks_of_quantisation(first);
    is_scale && !rest.contains('.') && !["out", "result"].iter().any(|word| name.contains(word))
}
