//! Joins the declaration's tokens into Rust's, and prints those in canonical form.

use super::words::is_keyword;
use crate::spec::lex::Token;
use crate::spec::names::{FUNCTIONS, normalise};
use crate::spec::phrase::Phrase;

/// Makes one token of each number, and of each operator of two characters.
pub fn regroup<'a>(phrase: Phrase<'a>) -> Vec<Token<'a>> {
    let mut joined: Vec<Token> = Vec::with_capacity(phrase.tokens.len());
    for (index, token) in phrase.tokens.iter().enumerate() {
        let next = phrase
            .tokens
            .get(index + 1)
            .filter(|next| next.start == token.span().end);
        match joined.last_mut() {
            Some(last) if last.span().end == token.start && continues(last, token, next) => {
                last.text = &phrase.source[last.start..token.span().end];
            }
            _ => joined.push(*token),
        }
    }
    joined
}

/// Whether `token` is part of `last`. It touches both that and `next`.
fn continues(last: &Token, token: &Token, next: Option<&Token>) -> bool {
    if !is_number(last.text) {
        return matches!(
            (last.text, token.text),
            ("<" | ">" | "=" | "!" | "+" | "-" | "*" | "/" | "%", "=")
                | ("&", "&")
                | ("|", "|")
                | ("*", "*")
        );
    }
    let is_digit = |it: char| it.is_ascii_digit() || it == '_';
    match token.text {
        // The dot of `2.max(x)` belongs to the call.
        "." => {
            last.text.chars().all(is_digit)
                && next.is_none_or(|next| is_number(next.text) || !next.is_word())
        }
        "+" | "-" => last.text.ends_with(['e', 'E']) && next.is_some_and(|it| is_number(it.text)),
        _ => is_number(token.text),
    }
}

pub fn is_number(text: &str) -> bool {
    text.starts_with(|it: char| it.is_ascii_digit())
}

/// Tokens that have been read, on one line and spaced as rustfmt would.
pub fn print(tokens: &[Token]) -> String {
    let mut text = String::new();
    let (mut is_glued, mut follows_value) = (true, false);
    for (index, token) in tokens.iter().enumerate() {
        let next = tokens.get(index + 1).map_or("", |next| next.text);
        if token.text == "," && matches!(next, ")" | "]") {
            continue;
        }
        let clings = match token.text {
            ")" | "]" | "," | ";" | ":" | "." => true,
            "(" | "::" => follows_value,
            _ => false,
        };
        if !is_glued && !clings {
            text.push(' ');
        }
        let is_call = next == "(" && token.is_word();
        let function = is_call
            .then(|| FUNCTIONS.find(&normalise(token.text)))
            .flatten();
        text += function.map_or(token.text, |it| FUNCTIONS.name(it));
        if is_number(token.text) && token.text.ends_with('.') {
            text.push('0');
        }
        let is_target = token.text == "*" && tokens.get(index + 2).is_some_and(|it| it.text == "=");
        is_glued = matches!(token.text, "(" | "[" | "." | "::" | "!")
            || is_target
            || token.text == "-" && !follows_value;
        follows_value =
            matches!(token.text, ")" | "]" | "}") || token.is_word() && !is_keyword(token.text);
    }
    text
}
