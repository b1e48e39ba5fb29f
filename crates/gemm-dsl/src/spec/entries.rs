//! Splits a declaration into its `key: value` entries, and carries on past a malformed one.

use std::ops::Range;

use super::lex::{Token, lex};
use super::phrase::Phrase;
use super::{Diagnostic, SpecError};

/// Far more than there are keys, so those before it have all the errors that will be shown.
pub const MOST_ENTRIES: usize = 4 * SpecError::MOST;

pub struct Entry<'a> {
    pub key: Phrase<'a>,
    /// `None` if the entry was malformed, which has been reported.
    pub value: Option<Phrase<'a>>,
}

pub fn entries<'a>(all: Phrase<'a>, errors: &mut Vec<Diagnostic>) -> Vec<Entry<'a>> {
    let tokens = all.tokens;
    let mut entries = Vec::new();
    let mut start = 0;
    while start < tokens.len() && entries.len() < MOST_ENTRIES {
        let end = start + entry_length(&tokens[start..]);
        let entry = all.part(start..end);
        let key = || entry.part(0..1);
        match entry.tokens {
            [] => {}
            [name, colon, ..] if name.is_word() && matches!(colon.text, ":" | "=") => {
                if colon.text == "=" {
                    let help = format!("write `{}:`", name.text);
                    errors.push(entry.part(1..2).expected("`:` after a key", help));
                }
                let value = Some(entry.part(2..end - start));
                entries.push(Entry { key: key(), value });
            }
            _ => {
                let help = match entry.tokens.iter().any(|it| it.text == "struct") {
                    true => "give only what stands between the struct's braces",
                    false => "write entries such as `precision: bf16`, with commas between them",
                };
                errors.push(entry.expected("`key: value`", help));
                entries.push(Entry {
                    key: key(),
                    value: None,
                });
            }
        }
        start = end;
        match tokens.get(end).map(|next| next.text) {
            Some(",") => start += 1,
            Some(";") => {
                errors.push(
                    all.part(end..end + 1)
                        .expected("`,` between entries", "write `,`"),
                );
                start += 1;
            }
            Some(_) => {
                let next = all.part(end..end + 1);
                let message = format!("a comma is missing before {}", next.quoted());
                errors.push(next.error(message, "put `,` between entries"));
            }
            None => {}
        }
    }
    entries
}

/// The bytes of each entry of a declaration, whether or not it is a valid one.
pub fn entry_spans(text: &str) -> Result<Vec<Range<usize>>, Diagnostic> {
    let tokens = lex(text)?;
    let entries = entries(Phrase::whole(text, &tokens), &mut Vec::new());
    let span = |it: &Entry| it.key.span().start..it.value.unwrap_or(it.key).span().end;
    Ok(entries.iter().map(span).collect())
}

/// An entry ends at a separator or at the next `key:`, outside brackets and a closure's parameters.
fn entry_length(tokens: &[Token]) -> usize {
    let mut depth = 0;
    let mut in_parameters = false;
    let is_lead = |token: &&Token| matches!(token.text, "\"" | "move");
    let first_bar = 2 + tokens.iter().skip(2).take_while(is_lead).count();
    for (index, token) in tokens.iter().enumerate() {
        depth += token.nesting();
        if token.text == "|" && depth == 0 {
            in_parameters = index == first_bar;
        }
        let before_colon = tokens.get(index + 1).is_some_and(|next| next.text == ":");
        let starts_next = index >= 2 && token.is_word() && before_colon;
        if depth == 0 && !in_parameters && (starts_next || matches!(token.text, "," | ";")) {
            return index;
        }
    }
    tokens.len()
}
