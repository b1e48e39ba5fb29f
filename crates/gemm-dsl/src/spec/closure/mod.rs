//! The value of `epilogue`: a Rust closure -> [`Epilogue`].
//!
//! The body is read in one pass, straight into an expression. A mistake of syntax ends the reading;
//! any other is noted, and its value then raises no further error.

mod blocks;
mod calls;
mod implicit;
mod kinds;
mod operators;
mod parameters;
mod reader;
mod results;
mod tokens;
mod words;

use super::lex::Token;
use super::names::FUNCTIONS;
use super::phrase::Phrase;
use super::{Diagnostic, names};
use crate::expr::{Body, Epilogue, Width};
use crate::text::{excerpt, thousands};
use parameters::Parameters;
use results::Meaning;

/// `width` is unknown if `precision` could not be read. The closure may then be of either.
pub fn epilogue(value: Phrase, width: Option<Width>) -> Result<Option<Epilogue>, Vec<Diagnostic>> {
    match width {
        Some(width) => read(value, width),
        None => read(value, Width::F32).or_else(|errors| match read(value, Width::F64) {
            Err(others) if others.len() >= errors.len() => Err(errors),
            wide => wide,
        }),
    }
}

fn read(value: Phrase, width: Width) -> Result<Option<Epilogue>, Vec<Diagnostic>> {
    if value.name().is_some_and(|name| name == "none") {
        return Ok(None);
    }
    let tokens = tokens::regroup(value);
    let closure = bare(Phrase {
        tokens: &tokens,
        ..value
    });
    let (list, result, body) = parts(closure)?;
    let check_result = |count| result.map_or(Ok(()), |it| check_result(it, width, count));
    check_result(None)?;
    let mut errors = Vec::new();
    let parameters = Parameters::read(list, width, &mut errors);
    let read = match sites(body) {
        Some(_) if width == Width::F64 => {
            let message =
                "`injected` runs f32 programs, and the accumulators of f64 inputs are f64";
            let help = "write the expression in the closure, or use `precision: f32`";
            errors.push(body.error(message, help));
            None
        }
        Some(_) if let Some((name, _)) = parameters.outputs.first() => {
            let message = "an injected program gives only `out`, and no further output";
            let help = "remove this parameter, or write the expression in the closure";
            errors.push(name.at.error(message, help));
            None
        }
        Some(Ok(sites)) => {
            let meaning = Meaning {
                body: Body::Injected(sites),
                out_results: 1,
                outputs: Vec::new(),
                implicit: Default::default(),
            };
            Some((meaning, format!("injected({sites})")))
        }
        Some(Err(error)) => {
            errors.push(error);
            None
        }
        None => reader::read(body, &parameters, &mut errors)
            .map(|meaning| (meaning, tokens::print(body.tokens))),
    };
    let Some((meaning, text)) = read.filter(|_| errors.is_empty()) else {
        return Err(errors);
    };
    check_result(Some(meaning.out_results))?;
    results::check_old_out(&parameters, meaning.out_results)?;
    let declared = parameters.inputs.iter().map(|it| it.input.clone());
    Ok(Some(Epilogue {
        is_gated: parameters.is_gated,
        operand_names: parameters.operand_names(&meaning.implicit.names()),
        text: format!("|{}| {text}", parameters.texts.join(", ")),
        inputs: declared.chain(meaning.implicit.indices).collect(),
        outputs: meaning.outputs,
        folds: meaning.implicit.folds,
        out_results: meaning.out_results,
        body: meaning.body,
    }))
}

/// Without the quotes or the few brackets around it.
fn bare(phrase: Phrase) -> Phrase {
    (0..3).fold(phrase, |phrase, _| phrase.unwrapped())
}

/// The parameters, any type of result, and the body.
fn parts(closure: Phrase) -> Result<(Phrase, Option<Phrase>, Phrase), Diagnostic> {
    let tokens = closure.tokens;
    let text = |at: usize| tokens.get(at).map_or("", |token| token.text);
    let open = usize::from(text(0) == "move");
    if text(open) == "||" {
        let message = "the closure has no parameter for the accumulator";
        return Err(closure.part(open..open + 1).error(message, "write `|acc|`"));
    }
    if text(open) != "|" {
        let function = closure.name().and_then(|name| FUNCTIONS.find(&name));
        let help = match function.filter(|it| it.arity() == 1) {
            Some(function) => format!("write `|acc| {}(acc)`", FUNCTIONS.name(function)),
            None if tokens.iter().any(|token| token.text == "acc") => {
                let body = excerpt(&closure.source[closure.span()]);
                format!("write `|acc| {body}`, with any inputs after `acc`")
            }
            None => "write one such as `|acc, bias: per_col<bf16>| gelu(acc + bias)`".to_owned(),
        };
        return Err(closure.expected("a closure or `none`", help));
    }
    let Some(close) = (open + 1..tokens.len()).find(|&at| text(at) == "|") else {
        let bar = closure.part(open..open + 1);
        return Err(bar.error("this `|` has no partner", "put `|` after the parameters"));
    };
    let (mut start, mut result) = (close + 1, None);
    if text(start) == "->" {
        // A type is one token, or one pair of brackets.
        let mut depth = 0;
        let is_last = |token: &Token| {
            depth += token.nesting();
            depth <= 0
        };
        let len = tokens[start + 1..]
            .iter()
            .position(is_last)
            .map_or(0, |last| last + 1);
        result = Some(closure.part(start + 1..start + 1 + len));
        start += 1 + len;
    }
    Ok((
        closure.part(open + 1..close),
        result,
        closure.part(start..tokens.len()),
    ))
}

/// Holds a stated type of result to what the body gives. Without a body, it may be any that one can.
fn check_result(stated: Phrase, width: Width, out_results: Option<u32>) -> Result<(), Diagnostic> {
    let types = ["()".to_owned(), width.to_string(), format!("[{width}; 2]")];
    let spelt: String = stated.tokens.iter().map(|it| it.text).collect();
    let count = types.iter().position(|it| it.replace(' ', "") == spelt);
    let wanted = out_results.map(|it| it as usize).or(count).unwrap_or(1);
    if count == Some(wanted) {
        return Ok(());
    }
    let wanted = &types[wanted];
    let help = format!("write `{wanted}`: `precision` says what the result is rounded to");
    Err(stated.expected(&format!("`{wanted}`, which this epilogue gives"), help))
}

/// The P of a body that is `injected(P)`.
fn sites(body: Phrase) -> Option<Result<u32, Diagnostic>> {
    let body = bare(body);
    let [name, open, ..] = body.tokens else {
        return None;
    };
    let count = body.part(1..body.tokens.len());
    let is_call = open.text == "(" && count.unwrapped().tokens.len() < count.tokens.len();
    if !is_call || names::normalise(name.text) != "injected" {
        return None;
    }
    let most = Epilogue::MAX_SITES;
    let help = format!("use `injected(1)` or `injected({most})`, or a number between");
    let sizes = count.dimensions(&[1], "a number of programs", &help);
    Some(sizes.and_then(|sizes| match sizes[0] {
        sites if (1..=most).contains(&sites) => Ok(sites),
        sites => {
            let (sites, most) = (thousands(sites), thousands(most));
            let message =
                format!("`injected` takes 1 to {most} programs, and this asks for {sites}");
            Err(body.error(message, help))
        }
    }))
}
