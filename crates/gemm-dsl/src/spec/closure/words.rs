//! Names, numbers and Rust's constants.

use unicode_ident::{is_xid_continue, is_xid_start};

use crate::expr::Width;
use crate::spec::Diagnostic;
use crate::spec::phrase::Phrase;
use crate::text::{excerpt, has_leading_zero};

/// Those of every edition, since an input's name becomes a field in the user's crate.
pub fn is_keyword(word: &str) -> bool {
    const KEYWORDS: &str = "abstract as async await become box break const continue do dyn else \
        enum extern false final fn for gen if impl in let loop macro match mod move mut override \
        priv pub ref return static struct trait true try type typeof unsafe unsized use virtual \
        where while yield";
    KEYWORDS.split(' ').any(|keyword| keyword == word)
}

pub fn unraw(word: &str) -> &str {
    word.strip_prefix("r#").unwrap_or(word)
}

/// The name that a parameter or a `let` introduces, with no `r#`. It may be `_`.
pub fn identifier<'a>(phrase: Phrase<'a>) -> Result<&'a str, Diagnostic> {
    let is_name = |name: &str| {
        name.starts_with(|it| it == '_' || is_xid_start(it)) && name.chars().all(is_xid_continue)
    };
    let word = match phrase.tokens {
        [word] if is_name(unraw(word.text)) => word.text,
        _ => return Err(phrase.expected("a name", "use one such as `x`")),
    };
    let message = || format!("`{word}` is a keyword, and cannot be a name");
    match unraw(word) {
        name @ ("self" | "Self" | "crate" | "super") => {
            Err(phrase.error(message(), format!("use `{name}_`")))
        }
        _ if is_keyword(word) => Err(phrase.error(message(), format!("use `r#{word}`"))),
        name => Ok(name),
    }
}

/// The width that an epilogue does not have.
fn other(width: Width) -> Width {
    match width {
        Width::F32 => Width::F64,
        Width::F64 => Width::F32,
    }
}

/// A decimal literal. An integer is a float too.
pub fn number(literal: Phrase, width: Width) -> Result<f64, Diagnostic> {
    let text = &literal.source[literal.span()];
    let digits = text.strip_suffix(width.name()).unwrap_or(text);
    let digits = digits.replace('_', "");
    if has_leading_zero(&digits) {
        let help = "write it with no comma in it and no leading zero, as in `1000.0`";
        return Err(literal.expected("a number", help));
    }
    // Through f64, an f32 would be rounded twice.
    let value = match width {
        Width::F32 => digits.parse::<f32>().map(f64::from),
        Width::F64 => digits.parse(),
    };
    match value {
        Ok(value) if value.is_finite() => Ok(value),
        Ok(_) => {
            let message = format!("{} is too large for an {width}", literal.quoted());
            Err(literal.error(
                message,
                format!("use `{width}::MAX` or `{width}::INFINITY`"),
            ))
        }
        Err(_) => {
            let help = format!("write one such as `2.0`, `1e-3` or `0.5{width}`");
            Err(literal.expected(&format!("an {width}"), help))
        }
    }
}

/// One of Rust's constants.
pub struct Constant {
    pub name: &'static str,
    /// The usual way to write it.
    pub path: &'static str,
    pub value: f64,
}

macro_rules! constants {
    ($type:ident) => {
        constants!(
            $type: INFINITY NEG_INFINITY NAN MAX MIN MIN_POSITIVE EPSILON;
            PI TAU E LN_2 LN_10 LOG2_E LOG2_10 LOG10_E LOG10_2 SQRT_2 FRAC_1_SQRT_2 FRAC_1_PI
            FRAC_2_PI FRAC_2_SQRT_PI FRAC_PI_2 FRAC_PI_3 FRAC_PI_4 FRAC_PI_6 FRAC_PI_8
        )
    };
    ($type:ident: $($own:ident)*; $($mathematical:ident)*) => {
        &[
            $(Constant {
                name: stringify!($own),
                path: concat!(stringify!($type), "::", stringify!($own)),
                value: $type::$own as f64,
            },)*
            $(Constant {
                name: stringify!($mathematical),
                path: concat!("std::", stringify!($type), "::consts::", stringify!($mathematical)),
                value: std::$type::consts::$mathematical as f64,
            },)*
        ]
    };
}

pub fn constants(width: Width) -> impl Iterator<Item = &'static Constant> {
    let all: &[Constant] = match width {
        Width::F32 => constants!(f32),
        Width::F64 => constants!(f64),
    };
    all.iter()
}

/// Whether a constant of this name is another number in each type.
pub fn is_limit(name: &str) -> bool {
    matches!(name, "MAX" | "MIN" | "MIN_POSITIVE" | "EPSILON")
}

/// Whether a path leads to this type's functions or constants. The user's own items are out of reach.
pub fn is_in(width: Width, path: Phrase) -> bool {
    let modules = &path.tokens[..path.tokens.len() - 1];
    modules
        .iter()
        .all(|it| matches!(it.text, "::" | "std" | "core" | "consts") || it.text == width.name())
}

/// Refuses a path through the other float type, as rustc would.
pub fn check_type(width: Width, path: Phrase) -> Result<(), Diagnostic> {
    let other = other(width);
    if is_in(width, path) || !is_in(other, path) {
        return Ok(());
    }
    let message = format!(
        "{} is for {other}, and this epilogue runs in {width}",
        path.quoted()
    );
    let spelt: String = path.tokens.iter().map(|it| it.text).collect();
    let fix = excerpt(&spelt.replace(other.name(), width.name()));
    let help = match path.tokens.last().is_some_and(|it| is_limit(it.text)) {
        true => format!("write the number, or `{fix}` if you mean the limit of {width}"),
        false => format!("use `{fix}`"),
    };
    Err(path.error(message, help))
}
