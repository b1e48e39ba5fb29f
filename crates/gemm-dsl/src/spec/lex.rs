//! Text -> tokens. The macro, the command line and run-time callers all come through here.
//!
//! Rust's own lexer would not do: it reads `0x128x64` as hexadecimal, and refuses `128×256`.

use std::ops::Range;

use super::Diagnostic;
use crate::text::thousands;

/// The longest declaration.
pub const MAX_DECLARATION_BYTES: usize = 64 * 1024;

/// A word (letters, digits and underscores, perhaps after `r#`), `->`, `::`, or any other single character.
#[derive(Clone, Copy, Debug)]
pub struct Token<'a> {
    pub text: &'a str,
    pub start: usize,
}

impl Token<'_> {
    pub fn span(&self) -> Range<usize> {
        self.start..self.start + self.text.len()
    }

    pub fn is_word(&self) -> bool {
        self.text.starts_with(is_word_character)
    }

    /// How this token changes the depth of brackets.
    pub fn nesting(&self) -> isize {
        match self.text {
            "(" | "[" | "{" => 1,
            ")" | "]" | "}" => -1,
            _ => 0,
        }
    }
}

fn is_word_character(character: char) -> bool {
    character.is_alphanumeric() || character == '_'
}

pub fn lex(text: &str) -> Result<Vec<Token<'_>>, Diagnostic> {
    if text.len() > MAX_DECLARATION_BYTES {
        let limit = thousands(MAX_DECLARATION_BYTES as u64);
        let message = format!("the declaration is longer than the limit of {limit} bytes (64 KiB)");
        let help = "a declaration is a short list, such as `precision: bf16, tile: 128x256x64`";
        return Err(Diagnostic::new(0..0, message, help));
    }
    let mut tokens = Vec::new();
    let mut start = 0;
    while let Some(first) = text[start..].chars().next() {
        let rest = &text[start..];
        let until = |end: fn(char) -> bool| rest.find(end).unwrap_or(rest.len());
        let (length, is_token) = if first.is_whitespace() || first == '\u{feff}' {
            (first.len_utf8(), false)
        } else if rest.starts_with("#[cfg") {
            // As a comment it would take the rest of its line, or leave its key in force.
            let message = "`#[cfg]` works only inside `gemm_kernel!`";
            let help = "put together the text that you need, with `cfg!`";
            return Err(Diagnostic::new(start..start + 5, message, help));
        } else if rest.starts_with("//") || first == '#' {
            (until(|it| it == '\n' || it == '\r'), false)
        } else if rest.starts_with("/*") {
            let open = || Diagnostic::new(start..start + 2, "this comment never ends", "add `*/`");
            (block_comment_length(rest).ok_or_else(open)?, false)
        } else if is_word_character(first) {
            (word_length(rest), true)
        } else if rest.starts_with("->") || rest.starts_with("::") {
            (2, true)
        } else {
            (first.len_utf8(), true)
        };
        if is_token {
            let text = &rest[..length];
            tokens.push(Token { text, start });
        }
        start += length;
    }
    check_brackets(&tokens)?;
    Ok(tokens)
}

fn word_length(text: &str) -> usize {
    let raw = text
        .strip_prefix("r#")
        .filter(|name| name.starts_with(is_word_character));
    let rest = raw.unwrap_or(text).trim_start_matches(is_word_character);
    text.len() - rest.len()
}

/// Block comments nest, as in Rust.
fn block_comment_length(text: &str) -> Option<usize> {
    let (mut depth, mut at) = (0, 0);
    loop {
        let (change, length) = match text.as_bytes().get(at..at + 2)? {
            b"/*" => (1, 2),
            b"*/" => (-1, 2),
            _ => (0, 1),
        };
        depth += change;
        at += length;
        if depth == 0 {
            return Some(at);
        }
    }
}

fn check_brackets(tokens: &[Token]) -> Result<(), Diagnostic> {
    let unmatched = |token: &Token| {
        let message = format!("this `{}` has no partner", token.text);
        Diagnostic::new(token.span(), message, "match it or remove it")
    };
    let mut open = Vec::new();
    for token in tokens {
        if token.nesting() > 0 {
            open.push(token);
        } else if token.nesting() < 0 {
            let pair = (open.pop().map_or("", |opener| opener.text), token.text);
            if !matches!(pair, ("(", ")") | ("[", "]") | ("{", "}")) {
                return Err(unmatched(token));
            }
        }
    }
    open.pop().map_or(Ok(()), |token| Err(unmatched(token)))
}
