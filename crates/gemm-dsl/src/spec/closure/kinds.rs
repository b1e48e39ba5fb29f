//! What follows a parameter's colon: the kind of an input or an output, and its type in memory.

use crate::expr::{InputKind, OutputKind, Reducer, Width};
use crate::format::DType;
use crate::spec::Diagnostic;
use crate::spec::names::{INPUT_KINDS, OUTPUT_KINDS, TYPES};
use crate::spec::phrase::Phrase;
use crate::text::excerpt;

/// `kind`, `kind<T>`, or the epilogue's own type for a scalar.
pub fn input_type(phrase: Phrase, width: Width) -> Result<(InputKind, DType), Diagnostic> {
    let phrase = phrase.unwrapped();
    match phrase.name().as_deref() {
        Some(name) if name == width.name() => return Ok((InputKind::Scalar, width.dtype())),
        Some(name @ ("f32" | "f64")) => {
            let message = format!("this epilogue runs in {width}, so a scalar cannot be {name}");
            let help = format!("use `scalar`, or `device_scalar<{name}>`");
            return Err(phrase.error(message, help));
        }
        _ => {}
    }
    let (name, element) = phrase.split_once("<");
    let kind = INPUT_KINDS
        .parse(name)
        .map_err(|error| match TYPES.parse(phrase) {
            Ok(dtype) if dtype.can_be_input() => {
                let help = format!(
                    "use `per_col<{dtype}>`, `per_row<{dtype}>`, `matrix<{dtype}>` or `scalar`"
                );
                phrase.expected("a kind of input", help)
            }
            _ => error,
        })?;
    let name = INPUT_KINDS.name(kind);
    // bf16 would round a position or a label above 256.
    let nearest = match (element.is_some_and(names_integers), kind) {
        (false, _) => DType::Bf16,
        (true, InputKind::PerRow | InputKind::PerCol) => DType::I32,
        (true, _) => DType::F32,
    };
    let help = || match kind {
        InputKind::Scalar => format!("use `scalar`, or `device_scalar<{nearest}>`"),
        _ => format!(
            "store it in a type that an epilogue reads, and name that, as in `{name}<{nearest}>`"
        ),
    };
    let element = match element.map(|it| (it, it.tokens)) {
        None if matches!(kind, InputKind::Scalar | InputKind::DeviceScalar) => {
            return Ok((kind, width.dtype()));
        }
        Some((element, [inside @ .., last])) if last.text == ">" => element.part(0..inside.len()),
        _ => return Err(phrase.expected("a kind of input and its element type", help())),
    };
    match element_type(element, &help())? {
        DType::I32 if matches!(kind, InputKind::PerRow | InputKind::PerCol) => {
            Ok((kind, DType::I32))
        }
        dtype @ (DType::Tf32 | DType::F16x3) if kind != InputKind::Scalar => {
            let message = format!("a `{name}` input cannot be {dtype}, which is stored as f32");
            Err(phrase.error(message, format!("use `{name}<f32>`")))
        }
        dtype if !dtype.can_be_input() || kind == InputKind::Scalar && dtype != width.dtype() => {
            Err(phrase.error(format!("a `{name}` input cannot be {dtype}"), help()))
        }
        dtype => Ok((kind, dtype)),
    }
}

/// Whether it starts with a name such as `i64`, `usize`, `int32` or `long`.
fn names_integers(element: Phrase) -> bool {
    let first = element.tokens.first();
    first.is_some_and(|it| it.text.starts_with(['i', 'u']) || it.text == "long")
}

/// Whether a type is that of an output, or is meant to be.
pub fn is_output(phrase: Phrase) -> bool {
    let name = phrase
        .part(marks(phrase)..phrase.tokens.len())
        .split_once("<")
        .0;
    let name = name.name().unwrap_or_default();
    phrase.tokens[..marks(phrase)]
        .iter()
        .any(|it| it.text == "mut")
        || matches!(OUTPUT_KINDS.find(&name), Some(OutputKind::Reduced(_)))
}

/// How many of a type's first tokens are `&` or `mut`.
fn marks(phrase: Phrase) -> usize {
    let tokens = phrase.tokens.iter();
    tokens
        .take_while(|it| matches!(it.text, "&" | "mut"))
        .count()
}

/// `&mut kind` or `&mut kind<T>`.
pub fn output_type(whole: Phrase, width: Width) -> Result<(OutputKind, DType), Diagnostic> {
    let marks = marks(whole);
    let phrase = whole.part(marks..whole.tokens.len());
    if !matches!(whole.tokens, [first, second, ..] if [first.text, second.text] == ["&", "mut"])
        || marks > 2
    {
        let help = format!("write `&mut {}`", excerpt(&phrase.source[phrase.span()]));
        return Err(whole.error("the type of an output starts with `&mut`", help));
    }
    let (name, element) = phrase.split_once("<");
    let kind = OUTPUT_KINDS.parse(name).map_err(|error| {
        let help = match INPUT_KINDS.parse(name) {
            Ok(InputKind::PerRow) => {
                "say how a row's values make one: `row_sum`, `row_max`, `row_logsumexp` or `row_argmax`"
            }
            Ok(InputKind::PerCol) => "say how a column's values make one: `col_sum`",
            Ok(_) => "use `max_abs`, or add up a `row_sum`",
            Err(_) => return error,
        };
        phrase.error(format!("{} is a kind of input", name.quoted()), help)
    })?;
    let name = OUTPUT_KINDS.name(kind);
    let usual = usual_type(kind);
    let help = match usual {
        Some(_) => format!("write `{name}`"),
        None => format!("name a type of float, as in `{name}<bf16>`"),
    };
    let element = match (element.map(|it| (it, it.tokens)), usual) {
        (None, Some(dtype)) => return Ok((kind, dtype)),
        (Some((element, [inside @ .., last])), _) if last.text == ">" => {
            element.part(0..inside.len())
        }
        _ => return Err(phrase.expected("a kind of output and its element type", help)),
    };
    let dtype = element_type(element, &help)?;
    let message = match usual {
        None if dtype.can_be_input() => return Ok((kind, dtype)),
        None => format!("a `{name}` output cannot be {dtype}"),
        Some(usual) if dtype == usual || [usual, dtype] == [DType::F32, width.dtype()] => {
            return Ok((kind, dtype));
        }
        Some(DType::F32) if width == Width::F64 => {
            format!("a `{name}` is f32 or f64, and cannot be {dtype}")
        }
        Some(usual) => format!("a `{name}` is {usual}, and cannot be {dtype}"),
    };
    Err(phrase.error(message, help))
}

/// The type that an output has unless it names one.
pub fn usual_type(kind: OutputKind) -> Option<DType> {
    match kind {
        OutputKind::Matrix => None,
        OutputKind::Reduced(Reducer::RowArgmax) => Some(DType::I32),
        OutputKind::Reduced(_) => Some(DType::F32),
    }
}

/// A list of every type would offer some that an epilogue cannot have, so `help` replaces it.
fn element_type(element: Phrase, help: &str) -> Result<DType, Diagnostic> {
    TYPES.parse(element).map_err(|mut error| {
        if error.help.starts_with("use") {
            help.clone_into(&mut error.help);
        }
        error
    })
}
