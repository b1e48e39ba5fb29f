//! Tokens -> the text that `gemm-dsl` reads, and its byte ranges -> spans.

use std::ops::Range;

use gemm_dsl::Diagnostic;
use proc_macro2::{Delimiter, Group, Ident, Spacing, Span, TokenStream, TokenTree};
use syn::Error;

pub struct Source {
    text: String,
    tokens: Vec<(Range<usize>, Span)>,
    /// What an error points at when no token is guilty.
    fallback: Span,
}

impl Source {
    pub fn new(body: TokenStream, fallback: Span) -> Self {
        let mut source = Self {
            text: String::new(),
            tokens: Vec::new(),
            fallback,
        };
        source.extend(body);
        source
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
                // A doc comment arrives as an attribute, and is only a comment here.
                TokenTree::Punct(mark) if mark.as_char() == '#' => {
                    tokens.next_if(|it| matches!(it, TokenTree::Punct(it) if it.as_char() == '!'));
                    if tokens.next_if(is_doc).is_none() {
                        // In text `#` starts a comment, which would swallow the rest. This cannot.
                        self.push("＃", mark.span(), false);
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

    fn push(&mut self, text: &str, span: Span, is_joint: bool) {
        let start = self.text.len();
        self.text += text;
        self.tokens.push((start..self.text.len(), span));
        if !is_joint {
            self.text.push(' ');
        }
    }
}

fn is_doc(token: &TokenTree) -> bool {
    let TokenTree::Group(group) = token else {
        return false;
    };
    let first = group.stream().into_iter().next();
    matches!(first, Some(TokenTree::Ident(name)) if name == "doc")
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
