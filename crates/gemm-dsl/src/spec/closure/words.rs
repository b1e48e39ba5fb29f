//! Names, numbers and Rust's constants.

use std::f32::consts;

use unicode_ident::{is_xid_continue, is_xid_start};

use crate::spec::Diagnostic;
use crate::spec::phrase::Phrase;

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

/// A decimal literal. An integer is an f32 too.
pub fn number(literal: Phrase) -> Result<f32, Diagnostic> {
    let text = &literal.source[literal.span()];
    match text
        .strip_suffix("f32")
        .unwrap_or(text)
        .replace('_', "")
        .parse::<f32>()
    {
        Ok(value) if value.is_finite() => Ok(value),
        Ok(_) => {
            let message = format!("{} is too large for an f32", literal.quoted());
            Err(literal.error(message, "use `f32::MAX` or `f32::INFINITY`"))
        }
        Err(_) => Err(literal.expected("an f32", "write one such as `2.0`, `1e-3` or `0.5f32`")),
    }
}

macro_rules! constants {
    ($($module:ident as $path:literal: $($name:ident)*;)*) => {
        /// The name, the usual path and the value.
        pub const CONSTANTS: &[(&str, &str, f32)] = &[$($(
            (stringify!($name), concat!($path, "::", stringify!($name)), $module::$name),
        )*)*];
    };
}

constants! {
    f32 as "f32": INFINITY NEG_INFINITY NAN MAX MIN MIN_POSITIVE EPSILON;
    consts as "std::f32::consts": PI TAU E LN_2 LN_10 LOG2_E LOG2_10 LOG10_E LOG10_2 SQRT_2
        FRAC_1_SQRT_2 FRAC_1_PI FRAC_2_PI FRAC_2_SQRT_PI FRAC_PI_2 FRAC_PI_3 FRAC_PI_4 FRAC_PI_6
        FRAC_PI_8;
}

/// Whether a path leads to f32's functions or constants. The user's own items are out of reach.
pub fn is_in_f32(path: Phrase) -> bool {
    let modules = &path.tokens[..path.tokens.len() - 1];
    modules
        .iter()
        .all(|it| matches!(it.text, "::" | "std" | "core" | "f32" | "consts"))
}

/// What to write for the candidate that `name` is most likely a misspelling of.
pub fn nearest<'a>(
    name: &str,
    candidates: impl Iterator<Item = (&'a str, &'a str)>,
) -> Option<&'a str> {
    let folded = |name: &str| name.chars().take(32).collect::<String>().to_lowercase();
    let name = folded(name);
    let distance =
        |(candidate, spelling)| (strsim::osa_distance(&name, &folded(candidate)), spelling);
    let (distance, spelling) = candidates.map(distance).min_by_key(|it| it.0)?;
    (distance <= name.len() / 3).then_some(spelling)
}
