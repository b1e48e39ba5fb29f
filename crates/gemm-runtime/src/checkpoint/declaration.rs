//! The declaration that a layer needs.

use crate::tools::SpecExt;
use gemm_dsl::{Accumulate, Batch, DType, Key, Major, Precision, Scale, ScaleLayout, Side, Spec};

use super::array::Order;
use super::error::{CheckpointError, Result};
use super::layer::Layer;
use super::lookup::Purpose;
use super::recognise::Stated;
use super::recognise::parts::Parts;

/// Leaves the elements and the scales as they are in the file, where a declaration states that.
pub fn as_stated(mut parts: Parts<'_>, stated: Stated) -> Parts<'_> {
    // A row-major e2m1 pairs its values along N, which no writer does.
    if stated.is_transposed == Some(true) && parts.elements.dtype.packing() == 1 {
        parts.elements.order = Order::Rows;
        parts.elements.size.reverse();
    }
    if let Some(scales) = parts
        .scales
        .as_mut()
        .filter(|_| stated.is_swizzled == Some(true))
    {
        scales.order = Order::Rows;
        scales.size = [0, 1].map(|it| scales.size[it].next_multiple_of(ScaleLayout::ATOM[it]));
    }
    parts
}

/// For activations of type `a`, with no epilogue. The output has their type, or bf16 if they are
/// narrow.
pub fn for_activations(a: DType, parts: &Parts<'_>) -> Spec {
    let mut spec = Spec::new(Precision::new([a; 2], None));
    fit(&mut spec, Side::B, parts);
    // Integer activations mean nothing without scales, and as a rule each token has its own.
    if spec.precision.a == DType::I8 {
        spec.scaling[0] = Scale::ROW;
    }
    spec.batch = parts.experts.map_or(Batch::Single, |_| Batch::Grouped);
    spec
}

/// The epilogue that adds the bias of `a` or of `b`, as an entry of a declaration.
pub fn bias_epilogue(side: Side, dtype: DType) -> String {
    let kind = side.of(["per_row", "per_col"]);
    format!("epilogue: |acc, bias: {kind}<{dtype}>| acc + bias")
}

/// Changes what the declaration says of one operand to what a layer needs.
fn fit(spec: &mut Spec, side: Side, parts: &Parts<'_>) {
    let (precision, dtype) = (&mut spec.precision, parts.elements.dtype);
    let (own, other) = match (side, parts.major()) {
        (Side::A, major) => {
            spec.layout.a = if major == Major::Row {
                Major::Col
            } else {
                Major::Row
            };
            (&mut precision.a, &mut precision.b)
        }
        (Side::B, major) => {
            spec.layout.b = major;
            (&mut precision.b, &mut precision.a)
        }
    };
    *own = dtype;
    if !can_multiply(parts, *other) {
        *other = Precision::wide_type(*own, *own);
        spec.scaling[side.of([Side::B, Side::A]) as usize] = Scale::NONE;
        spec.scale_layout = Default::default();
    }
    let is_narrow_float = precision.b.is_fp8() || precision.b == DType::E2m1;
    spec.layout.is_packed = precision.implies_packing() || spec.layout.is_packed && is_narrow_float;
    if dtype != DType::F32 {
        precision.f32_as = gemm_dsl::F32As::Stored;
    }
    if dtype == DType::E2m1 {
        spec.accumulate = Accumulate::Precise;
    }
    // Float scales are converted to whichever type is declared, and recipes that have the same grid
    // at this size mean the same.
    let [n, k] = parts.size;
    let float_grid = |scale: Scale| scale.stored_as(DType::F32).map(|it| it.grid(n, k));
    let declared = &mut spec.scaling[side as usize];
    let is_same = float_grid(*declared).is_some_and(|grid| Some(grid) == float_grid(parts.scale));
    if !(is_same && declared.elements().include(dtype)) {
        *declared = parts.scale;
    }
    spec.scale_layout[side as usize] = parts.scale_layout();
}

/// Whether a layer can meet an operand of a type that need not be its own.
fn can_multiply(parts: &Parts<'_>, other: DType) -> bool {
    match parts.elements.dtype {
        own if other.has_integer_codes() => own == other && !parts.needs_packing(),
        DType::I4 | DType::U4 => other.is_16_bit() || other.is_fp8(),
        own if own.has_integer_codes() => other.is_16_bit(),
        // One must be narrow, and the other have at most 16 bits.
        own => matches!([own.bytes(), other.bytes()], [1, 1 | 2] | [2, 1]),
    }
}

/// Refuses a declaration that could not pack a layer. Otherwise its scales take the declared type.
pub fn check_packable<'a>(spec: &Spec, layer: Layer<'a>) -> Result<Layer<'a>> {
    layer.check_packs_for(spec.precision.a)?;
    let layer = fitting_b(spec, layer)?;
    if spec.layout.is_packed {
        return Ok(layer);
    }
    let mut packed = spec.clone();
    packed.layout.is_packed = true;
    packed.layout.b = Major::Col;
    Err(CheckpointError::Declaration {
        problem: format!("`b` is the layer {layer}, packed"),
        declaration: plannable(packed).to_string(),
    })
}

/// As [`check_fit`], for `b` alone.
pub fn fitting_b<'a>(spec: &Spec, layer: Layer<'a>) -> Result<Layer<'a>> {
    let mut layers = [None, Some(layer)];
    check_fit(spec, &mut layers)?;
    Ok(layers[1].take().expect("it was just put there"))
}

/// Refuses a declaration that does not fit the layers of `a` and `b`. Otherwise their scales take
/// the types that it declares.
pub fn check_fit(spec: &Spec, layers: &mut [Option<Layer<'_>>; 2]) -> Result<()> {
    let (mut fitting, mut problems) = (spec.clone(), Vec::new());
    for (side, layer) in Side::BOTH.into_iter().zip(layers) {
        let Some(layer) = layer else { continue };
        fit(&mut fitting, side, &layer.parts);
        let scales = layer.parts.scales.iter().map(|it| it.stack.first.name);
        let scales: String = scales.map(|name| format!(" with `{name}`")).collect();
        problems.push(format!("`{}` is the layer {layer}{scales}", side.name()));
        layer.declare_scales(side.of(fitting.scaling));
    }
    if fitting == *spec {
        return Ok(());
    }
    Err(CheckpointError::Declaration {
        problem: problems.join(", and "),
        declaration: plannable(fitting).to_string(),
    })
}

/// The user's declaration, or else the plainest, made to fit a layer.
fn fitted(parts: &Parts<'_>, purpose: Purpose<'_>) -> Spec {
    let Some(spec) = purpose.spec else {
        let usual = Precision::wide_type(parts.elements.dtype, DType::Bf16);
        return for_activations(purpose.other.map_or(usual, |(dtype, _)| dtype), parts);
    };
    let mut spec = spec.builds().spec.clone();
    fit(&mut spec, purpose.side, parts);
    plannable(spec)
}

/// For a stated `layout` or `scale_layout` that the files of a layer contradict.
pub fn contradiction(layer: &Layer<'_>, purpose: Purpose<'_>) -> CheckpointError {
    let (operand, storage) = (purpose.side.name(), storage(&layer.parts));
    CheckpointError::Declaration {
        problem: format!("`{operand}` is the layer {layer}, whose files say that {storage}"),
        declaration: fitted(&layer.parts, purpose).to_string(),
    }
}

/// Each reading in words, and a declaration that states it even where it is the default.
pub fn choices(readings: &[Parts<'_>], purpose: Purpose<'_>) -> Vec<(String, String)> {
    let choice = |parts: &Parts<'_>| {
        let stated = Stated {
            is_transposed: Some(parts.is_transposed),
            is_swizzled: Some(parts.is_swizzled),
        };
        let spec = fitted(&as_stated(parts.clone(), stated), purpose);
        let mut text = spec.to_string();
        let mut state = |key: Key, value: String| {
            if spec.stated(key).is_none() {
                text += &format!(", {key}: {value}");
            }
        };
        if readings
            .iter()
            .any(|it| it.is_transposed != parts.is_transposed)
        {
            state(Key::Layout, spec.layout.to_string());
        }
        if readings
            .iter()
            .any(|it| it.is_swizzled != parts.is_swizzled)
        {
            state(Key::ScaleLayout, ScaleLayout::Strided.to_string());
        }
        (storage(parts), text)
    };
    readings.iter().map(choice).collect()
}

fn storage(parts: &Parts<'_>) -> String {
    let shape = if parts.is_transposed {
        "[K, N]"
    } else {
        "[N, K]"
    };
    let scales = match parts.is_swizzled {
        true => " with swizzled scales",
        false if parts.scale.is_micro() => " with its scales in rows",
        false => "",
    };
    format!("it is stored as {shape}{scales}")
}

/// Leaves to the planner any sizes that no longer suit the types.
fn plannable(spec: Spec) -> Spec {
    match spec.to_string().parse::<crate::Spec>() {
        Ok(_) => spec,
        Err(_) => Spec {
            tile: None,
            cluster: None,
            stages: None,
            ..spec
        },
    }
}
