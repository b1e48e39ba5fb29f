//! Reads `scaling`, and holds it, `scale_layout` and `accumulate` to the element types.

use super::names::Key;
use super::parse::TIMES;
use super::phrase::Phrase;
use super::{Accumulate, Diagnostic, Side, Spec, ValueError, names};
use crate::format::{DType, Elements, Scale, ScaleLayout, ScaleType};
use crate::text::{canonical, choices, excerpt};

/// A key that does not fit the types, with a message and a fix.
pub type Conflict = (Key, String, String);

/// `A * B`, or one name for both. Either may end in the type that its scales are stored in.
pub fn scaling(value: Phrase) -> Result<[ScaleType; 2], Diagnostic> {
    match value.unwrapped().split(&TIMES)[..] {
        [a, b] => {
            let of_b = |name: Phrase| {
                names::COLUMN_SCALES
                    .parse(name)
                    .or_else(|_| names::SCALES.parse(name))
            };
            Ok([scale(a)?, with_storage(b, |name| Ok([of_b(name)?]))?[0]])
        }
        _ => with_storage(value, |name| names::SCALINGS.parse(name)),
    }
}

fn scale(value: Phrase) -> Result<ScaleType, Diagnostic> {
    with_storage(value, |name| Ok([names::SCALES.parse(name)?])).map(|[named]| named)
}

fn with_storage<const COUNT: usize>(
    value: Phrase,
    parse: impl Fn(Phrase) -> Result<[ScaleType; COUNT], Diagnostic>,
) -> Result<[ScaleType; COUNT], Diagnostic> {
    let value = value.unwrapped();
    let opening = value
        .tokens
        .iter()
        .position(|token| matches!(token.text, "<" | "("));
    let (Some(opening), [.., last]) = (opening, value.tokens) else {
        return parse(value);
    };
    if !matches!(last.text, ">" | ")") {
        return Err(value.expected("a scale and its type", "end it with the type and `>`"));
    }
    let (name, storage) = (
        value.part(0..opening),
        value.part(opening + 1..value.tokens.len() - 1),
    );
    let mut scales = parse(name)?;
    let dtype = storage
        .name()
        .and_then(|name| names::TYPES.find(&name))
        .filter(|&dtype| dtype.is_16_bit() || dtype == DType::F32);
    for (scale, _) in &mut scales {
        if scale.stored_as(DType::F32).is_none() {
            let message = format!("{} has no choice of type for its scales", name.quoted());
            let own = scale.dtype().map(|it| format!(", whose scales are {it}"));
            let help = format!("use {}{}", name.quoted(), own.unwrap_or_default());
            return Err(value.error(message, help));
        }
        let Some(stored) = dtype.and_then(|dtype| scale.stored_as(dtype)) else {
            let name = excerpt(&name.source[name.span()]);
            let help = format!("convert the scales, and name their type, as in `{name}<bf16>`");
            return Err(storage.expected("the type of such scales: f32, bf16 or f16", help));
        };
        *scale = stored;
    }
    Ok(scales)
}

/// An error for inputs whose names are those of a recipe, or of an FP8 that NVIDIA's GPUs lack.
pub fn mistaken_for_type(inputs: Phrase) -> Option<Diagnostic> {
    let mistake = |input: Phrase| {
        let name = input.name()?;
        if name.ends_with("fnuz") {
            let message = format!(
                "{} has another bias and other NaNs than NVIDIA's FP8",
                input.quoted()
            );
            return Some(input.error(message, "convert the values to `e4m3` or `e5m2`"));
        }
        let (scale, elements) = names::SCALES
            .find(&name)
            .filter(|named| named.0.is_micro())?;
        let types = DType::declarable().map(|it| it.0);
        let types = choices(types.filter(|&it| elements.include(it)));
        let help = format!("write {types} here, and `{scale}` for this operand in `scaling`");
        Some(input.error(
            format!("{} is a scaling recipe, and not a type", input.quoted()),
            help,
        ))
    };
    inputs
        .unwrapped()
        .split(&TIMES)
        .into_iter()
        .find_map(mistake)
}

impl Scale {
    /// Parses one operand's scaling, with the elements that its name calls for.
    pub fn with_elements(text: &str) -> Result<(Self, Elements), ValueError> {
        super::parse::alone(text, scale)
    }
}

impl std::str::FromStr for Scale {
    type Err = ValueError;

    fn from_str(text: &str) -> Result<Self, ValueError> {
        Self::with_elements(text).map(|named| named.0)
    }
}

/// Finds what does not fit, and mends the spec so that the other keys can still be judged.
pub fn reconcile(spec: &mut Spec, elements: [Elements; 2]) -> Vec<Conflict> {
    [
        scaling_conflict(spec, elements),
        layout_conflict(spec),
        accumulate_conflict(spec),
    ]
    .into_iter()
    .flatten()
    .collect()
}

fn scaling_conflict(spec: &mut Spec, elements: [Elements; 2]) -> Option<Conflict> {
    let (mut faults, mut offers) = (Vec::new(), Vec::new());
    let may_be_of_out = spec.scaling == [Scale::BLOCK_1X128; 2]
        && spec.out_scaling == Scale::NONE
        && spec.precision.out.is_fp8();
    for side in Side::BOTH {
        let (operand, name) = (spec.operand(side), side.name());
        let (dtype, scale) = (operand.dtype, operand.scale);
        let needed = side.of(elements);
        if needed.include(dtype) {
            continue;
        }
        // `mxfp8` and `mxfp4` promise more than their scales call for.
        let recipe = match needed == scale.elements() {
            true => scale.to_string(),
            false => names::SCALES.name((scale, needed)).to_owned(),
        };
        faults.push(format!(
            "`{recipe}` scales are for {needed} elements, and `{name}` is {dtype}"
        ));
        if scale.elements().include(dtype) {
            continue;
        }
        // Nothing says which of these the data has, so none is put forward.
        let mut fitting = Vec::from_iter(Scale::all().filter(|it| it.elements().include(dtype)));
        fitting.retain(|it| !(it.is_group() && spec.precision.sums_integers()));
        fitting.dedup();
        spec.scaling[side as usize] = if fitting.contains(&Scale::MX) {
            Scale::MX
        } else {
            Scale::NONE
        };
        if fitting != [Scale::NONE] {
            offers.push(format!("{dtype} takes {}", choices(fitting)));
        }
    }
    offers.dedup();
    let help = match offers.is_empty() {
        true if may_be_of_out => format!(
            "to quantise the output, use `scaling: {} -> {}`; otherwise change `precision`",
            spec.scaling_name(),
            Scale::BLOCK_1X128
        ),
        true => format!(
            "if that describes the data, use `scaling: {}`; otherwise change `precision`",
            spec.scaling_name()
        ),
        false => format!(
            "change `precision`, or name the scales that the data has: {}",
            offers.join("; ")
        ),
    };
    (!faults.is_empty()).then(|| (Key::Scaling, faults.join("; "), help))
}

fn layout_conflict(spec: &mut Spec) -> Option<Conflict> {
    let stated = spec.scale_layout;
    let is_swizzled = |side: &Side| side.of(stated) == ScaleLayout::Swizzled;
    let swizzled: Vec<_> = Side::BOTH.into_iter().filter(is_swizzled).collect();
    let scale = |side: &Side| side.of(spec.scaling);
    // A lone `swizzled` may cover an operand that has no scales, as long as the other has.
    let is_used = swizzled.iter().any(|side| scale(side).is_micro());
    let is_wrong =
        |side: &&Side| !scale(side).is_micro() && (scale(side) != Scale::NONE || !is_used);
    let guilty = swizzled
        .iter()
        .filter(is_wrong)
        .max_by_key(|side| scale(side) != Scale::NONE);
    let message = guilty.map(|side| {
        format!(
            "only `mx` and `nvfp4` scales can be swizzled, and the scaling of `{}` is `{}`",
            side.name(),
            scale(side)
        )
    });
    for side in Side::BOTH {
        if !side.of(spec.scaling).is_micro() {
            spec.scale_layout[side as usize] = ScaleLayout::Strided;
        }
    }
    let help = format!(
        "use `scale_layout: {}`, and store the scales that way",
        spec.scale_layout_name()
    );
    Some((Key::ScaleLayout, message?, help))
}

fn accumulate_conflict(spec: &mut Spec) -> Option<Conflict> {
    let has_fp4 = [spec.precision.a, spec.precision.b].contains(&DType::E2m1);
    (has_fp4 && spec.accumulate == Accumulate::Fast).then(|| {
        spec.accumulate = Accumulate::Precise;
        let message =
            "`accumulate: fast` is for the FP8 tensor cores, and e2m1 does not run on them";
        (
            Key::Accumulate,
            message.to_owned(),
            "use `accumulate: precise`".to_owned(),
        )
    })
}

impl Spec {
    /// The recipe by its own name, if it has one, and else as a pair. Any scales of `out` follow.
    pub(super) fn scaling_name(&self) -> String {
        let is_recipe = |types: [ScaleType; 2]| {
            Side::BOTH.into_iter().all(|side| {
                let ((scale, elements), operand) = (side.of(types), self.operand(side));
                scale == operand.scale && elements.include(operand.dtype)
            })
        };
        let [a, b] = self.scaling;
        let operands = match names::RECIPES.iter().find(|recipe| is_recipe(recipe.0)) {
            Some((_, spellings)) => canonical(spellings).to_owned(),
            None => format!("{a} * {b}"),
        };
        operands + &self.scaling_suffix()
    }

    /// What `scaling` says after the operands' scales, which is nothing unless `out` is quantised.
    pub fn scaling_suffix(&self) -> String {
        match self.out_scaling {
            Scale::NONE => String::new(),
            out => format!(" -> {out}"),
        }
    }

    /// One name serves if every operand that has scales agrees on it.
    pub(super) fn scale_layout_name(&self) -> String {
        let scaled = Side::BOTH
            .into_iter()
            .filter(|side| side.of(self.scaling) != Scale::NONE);
        match (self.scale_layout, &scaled.collect::<Vec<_>>()[..]) {
            (layouts, [only]) => only.of(layouts).to_string(),
            ([a, b], _) if a == b => a.to_string(),
            ([a, b], _) => format!("{a} * {b}"),
        }
    }
}
