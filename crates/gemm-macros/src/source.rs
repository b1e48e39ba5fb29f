//! Tokens -> the text that `gemm-dsl` reads, and its byte ranges -> spans.

use std::ops::Range;

use gemm_dsl::{Diagnostic, entry_spans};
use proc_macro2::{Delimiter, Group, Ident, Spacing, Span, TokenStream, TokenTree};
use syn::Error;

use crate::conditions::{self, KeyAttribute};

pub struct Source {
    text: String,
    tokens: Vec<(Range<usize>, Span)>,
    /// What an error points at when no token is guilty.
    fallback: Span,
    conditions: Vec<Condition>,
    /// Those of attributes.
    errors: Vec<Error>,
}

/// A `#[cfg]`, and where the text after it starts.
struct Condition {
    start: usize,
    span: Span,
    holds: bool,
}

impl Source {
    /// Every `#[cfg]` on a key must have been decided.
    pub fn new(body: TokenStream, fallback: Span) -> Result<Self, Vec<Error>> {
        let mut source = Self {
            text: String::new(),
            tokens: Vec::new(),
            fallback,
            conditions: Vec::new(),
            errors: Vec::new(),
        };
        source.extend(body);
        source.apply_conditions();
        match source.errors.is_empty() {
            true => Ok(source),
            false => Err(source.errors),
        }
    }

    pub fn text(&self) -> &str {
        &self.text
    }

    pub fn error(&self, diagnostic: &Diagnostic) -> Error {
        let Range { start, end } = diagnostic.span;
        let guilty = self
            .tokens
            .iter()
            .filter(|(at, _)| at.start < end && start < at.end);
        let mut spans = guilty.map(|&(_, span)| span);
        let first = spans.next().unwrap_or(self.fallback);
        let last = spans.next_back().unwrap_or(first);
        // Stable Rust cannot join spans, but an error covers the first of its tokens to the last.
        let ends = [first, last].map(|span| TokenTree::from(Ident::new("_", span)));
        let message = format!("{}\nhelp: {}", diagnostic.message, diagnostic.help);
        Error::new_spanned(TokenStream::from_iter(ends), message)
    }

    fn extend(&mut self, tokens: TokenStream) {
        let mut tokens = tokens.into_iter().peekable();
        while let Some(token) = tokens.next() {
            match token {
                TokenTree::Group(group) => {
                    let (open, close) = match group.delimiter() {
                        Delimiter::Parenthesis => ("(", ")"),
                        Delimiter::Brace => ("{", "}"),
                        Delimiter::Bracket => ("[", "]"),
                        // Only a closure has a `|`, and only its operators have a precedence.
                        Delimiter::None if self.text.contains('|') && is_operation(&group) => {
                            ("(", ")")
                        }
                        Delimiter::None => ("", ""),
                    };
                    self.push(open, group.span_open(), false);
                    self.extend(group.stream());
                    self.push(close, group.span_close(), false);
                }
                TokenTree::Punct(mark) if mark.as_char() == '#' => {
                    let is_bang =
                        |it: &_| matches!(it, TokenTree::Punct(it) if it.as_char() == '!');
                    let is_inner = tokens.next_if(is_bang).is_some();
                    match tokens.next_if(is_brackets) {
                        Some(TokenTree::Group(brackets)) => self.attribute(&brackets, is_inner),
                        // In text `#` starts a comment, which would swallow the rest. This cannot.
                        _ => self.push("＃", mark.span(), false),
                    }
                }
                TokenTree::Punct(mark) => {
                    let is_joint = mark.spacing() == Spacing::Joint;
                    self.push(&mark.to_string(), mark.span(), is_joint);
                }
                word => self.push(&word.to_string(), word.span(), false),
            }
        }
    }

    fn attribute(&mut self, brackets: &Group, is_inner: bool) {
        let (start, span) = (self.text.len(), brackets.span());
        match KeyAttribute::read(brackets) {
            Ok(KeyAttribute::Doc) => {}
            Ok(KeyAttribute::Decided(holds)) if !is_inner => {
                self.conditions.push(Condition { start, span, holds });
            }
            Ok(_) => self.errors.push(conditions::misplaced(span)),
            Err(error) => self.errors.push(error),
        }
    }

    /// Puts spaces in place of each entry that is configured out, so that the others keep their spans.
    fn apply_conditions(&mut self) {
        // Text that cannot be split into entries gets its error when it is parsed.
        let Ok(entries) = entry_spans(&self.text) else {
            return;
        };
        for condition in &self.conditions {
            match entries.iter().find(|it| it.start == condition.start) {
                Some(_) if condition.holds => {}
                Some(entry) => (self.text).replace_range(entry.clone(), &" ".repeat(entry.len())),
                None => self.errors.push(conditions::misplaced(condition.span)),
            }
        }
    }

    fn push(&mut self, text: &str, span: Span, is_joint: bool) {
        let start = self.text.len();
        self.text += text;
        self.tokens.push((start..self.text.len(), span));
        if !is_joint {
            self.text.push(' ');
        }
    }
}

fn is_brackets(token: &TokenTree) -> bool {
    matches!(token, TokenTree::Group(group) if group.delimiter() == Delimiter::Bracket)
}

/// Whether a fragment from `macro_rules!` is an expression that must stay in one piece, and not a path,
/// a pattern or a statement.
fn is_operation(fragment: &Group) -> bool {
    let words: Vec<_> = fragment
        .stream()
        .into_iter()
        .map(|token| token.to_string())
        .collect();
    let words: Vec<_> = words.iter().map(String::as_str).collect();
    match words[..] {
        [_, "=", "=", ..] => true,
        ["let" | "mut", ..] | [_, "@" | "=", ..] | [_, "+" | "-" | "*" | "/" | "%", "=", ..] => {
            false
        }
        _ => words.iter().any(|word| {
            matches!(*word, "as" | "if") || (word.len() == 1 && "+-*/%!<>=&|".contains(word))
        }),
    }
}
