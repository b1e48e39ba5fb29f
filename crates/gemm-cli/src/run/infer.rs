//! The declaration of a run that states none.

use anyhow::{Context, Result, bail, ensure};
use gemm_dsl::{DType, Precision, Scale, Side, Spec};
use gemm_runtime::checkpoint::Checkpoint;
use gemm_runtime::checkpoint::tools::{CheckpointExt, LayerExt, Tensor, for_activations};

use super::batches::GROUP_ENDS;
use super::layers::Layers;
use super::sources::{Sources, scale_names};

/// The declaration for `a` and the layer `b`, with no epilogue, and the type that `a` is stored in.
pub fn infer(
    sources: &Sources,
    checkpoint: &Checkpoint,
    layers: &Layers<'_>,
) -> Result<(Spec, DType)> {
    let layer = layers[1].as_ref().context(
        "give a declaration, such as 'precision: bf16', or take one from a layer with --layer b=NAME",
    )?;
    let (a, scale) = match &layers[0] {
        Some(a) => (a.parts().elements.dtype, a.parts().scale),
        None => activations(sources, checkpoint, layer.k())?,
    };
    let b = layer.parts().elements.dtype;
    let mut spec = for_activations(a, layer.parts());
    match [a, b].map(DType::bytes) {
        _ if spec.precision.a == a => {}
        [2..=8, 2..=8] => {
            // Two float types meet exactly in a wider one.
            let wide = if [a, b].contains(&DType::F64) {
                DType::F64
            } else {
                DType::F32
            };
            spec.precision = Precision::new([wide; 2], Some(a));
        }
        _ => bail!(
            "`a` is {a}, and no kernel multiplies that by the layer {layer}: save `a` as {}",
            if b.bytes() == 1 {
                "bf16 or f16".to_owned()
            } else {
                b.to_string()
            }
        ),
    }
    spec.scaling[0] = scale;
    // The packed kernels are the fast ones for narrow weights.
    spec.layout.is_packed |= a.is_16_bit() && b.bytes() == 1;
    Ok((spec, a))
}

pub fn has_group_ends(sources: &Sources, checkpoint: &Checkpoint) -> bool {
    sources.renamed(GROUP_ENDS).is_some() || checkpoint.has_tensor(GROUP_ENDS)
}

/// The type of the elements that a tensor holds, if a kernel takes them.
pub fn element_type(tensor: &Tensor<'_>) -> Option<DType> {
    let mut narrow = [DType::E4m3, DType::E5m2, DType::E2m1, DType::I8].into_iter();
    (tensor.float_or_double_type()).or(narrow.find(|&dtype| tensor.holds(dtype)))
}

/// The type of the tensor `a`, and the recipe that its scales have the type and the shape for.
fn activations(sources: &Sources, checkpoint: &Checkpoint, k: usize) -> Result<(DType, Scale)> {
    let a = sources.operand_tensor(checkpoint, Side::A, "a")?;
    let dtype = element_type(&a).with_context(|| {
        format!("`a` is {a}, and needs to be F64, F32, BF16, F16, F8_E4M3, F8_E5M2, F4 or I8")
    })?;
    let role = scale_names(Side::A)[0];
    if dtype.bytes() > 1 || !sources.gives(checkpoint, Side::A, role) {
        return Ok((dtype, Scale::NONE));
    }
    let scales = sources.operand_tensor(checkpoint, Side::A, role)?;
    let m = a
        .shape
        .iter()
        .rev()
        .skip(1)
        .fold(1, |m, &side| side.saturating_mul(m));
    // The first blocks of f32 scales, of one row or of several, whose grid has this shape.
    let blocks = |are_tall: bool| {
        Scale::all().filter(|it| !it.is_micro()).find(|it| {
            let block = it.block_rows().zip(it.block_depth());
            block.is_some_and(|(rows, depth)| {
                let grid = [m.div_ceil(rows as usize), k.div_ceil(depth as usize)];
                (rows > 1) == are_tall && scales.shape == grid
            })
        })
    };
    let scale = match (scales.count(), blocks(true)) {
        _ if scales.holds(DType::E8m0) => Scale::MX,
        _ if dtype == DType::E2m1 => Scale::NVFP4,
        (1, _) => Scale::TENSOR,
        (count, Some(tall)) if m > 1 => {
            let sides = tall.to_string().replace("block_", "");
            ensure!(
                count != m,
                "`{role}` is {scales}, which may be for rows or for blocks of {sides}: give a \
                 declaration whose `scaling` says which"
            );
            tall
        }
        (count, _) if count == m => Scale::ROW,
        _ => blocks(false).unwrap_or(Scale::BLOCK_1X128),
    };
    Ok((dtype, scale))
}
