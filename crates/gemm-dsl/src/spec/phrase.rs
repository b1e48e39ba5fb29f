//! A run of tokens, and the forms that values take: names, lists, numbers and dimensions.

use std::ops::Range;

use super::Diagnostic;
use super::lex::Token;
use crate::spec::Shape;
use crate::text::{excerpt, has_leading_zero, thousands};

const TIMES: [char; 4] = ['x', 'X', '×', '*'];

#[derive(Clone, Copy, Debug)]
pub struct Phrase<'a> {
    pub source: &'a str,
    pub tokens: &'a [Token<'a>],
    /// What an error points at when there are no tokens.
    pub anchor: Token<'a>,
}

impl<'a> Phrase<'a> {
    pub fn whole(source: &'a str, tokens: &'a [Token<'a>]) -> Self {
        let anchor = Token { text: "", start: 0 };
        Self {
            source,
            tokens,
            anchor,
        }
    }

    pub fn span(&self) -> Range<usize> {
        match (self.tokens.first(), self.tokens.last()) {
            (Some(first), Some(last)) => first.start..last.span().end,
            _ => self.anchor.span(),
        }
    }

    pub fn error(&self, message: impl Into<String>, help: impl Into<String>) -> Diagnostic {
        Diagnostic::new(self.span(), message, help)
    }

    /// "expected {what}, found `this`".
    pub fn expected(&self, what: &str, help: impl Into<String>) -> Diagnostic {
        let found = match self.tokens {
            [] => "nothing".to_owned(),
            _ => self.quoted(),
        };
        self.error(format!("expected {what}, found {found}"), help)
    }

    pub fn quoted(&self) -> String {
        format!("`{}`", excerpt(&self.source[self.span()]))
    }

    pub fn part(&self, range: Range<usize>) -> Self {
        let before = range.start.checked_sub(1).map(|index| self.tokens[index]);
        Self {
            anchor: before
                .or(self.tokens.first().copied())
                .unwrap_or(self.anchor),
            tokens: &self.tokens[range],
            ..*self
        }
    }

    /// The inside of the brackets or quotes that enclose the whole phrase, or else the phrase.
    pub fn unwrapped(&self) -> Self {
        let [first, inside @ .., last] = self.tokens else {
            return *self;
        };
        let mut depth = 0;
        let stays_open = inside.iter().all(|token| {
            depth += token.nesting();
            depth >= 0
        });
        let bracketed = first.nesting() > 0 && last.nesting() < 0 && stays_open;
        let quoted = first.text == "\"" && last.text == "\"";
        if bracketed || quoted {
            self.part(1..self.tokens.len() - 1)
        } else {
            *self
        }
    }

    /// The parts between separators that stand outside brackets. A trailing comma ends no part.
    pub fn split(&self, separators: &[&str]) -> Vec<Self> {
        let (mut parts, mut start, mut depth) = (Vec::new(), 0, 0);
        for (index, token) in self.tokens.iter().enumerate() {
            depth += token.nesting();
            if depth == 0 && separators.contains(&token.text) {
                parts.push(self.part(start..index));
                start = index + 1;
            }
        }
        if self.tokens.last().is_none_or(|last| last.text != ",") || start < self.tokens.len() {
            parts.push(self.part(start..self.tokens.len()));
        }
        parts
    }

    /// What stands before the first `mark`, and what after it.
    pub fn split_once(&self, mark: &str) -> (Self, Option<Self>) {
        match self.tokens.iter().position(|token| token.text == mark) {
            Some(at) => (self.part(0..at), Some(self.part(at + 1..self.tokens.len()))),
            None => (*self, None),
        }
    }

    /// The name in lower case, without its quotes, path (`half::`, `torch.`), `_` and `-`.
    pub fn name(&self) -> Option<String> {
        let tokens = self.unwrapped().tokens;
        let mut name = String::new();
        for (index, token) in tokens.iter().enumerate() {
            match (index % 2, token.text) {
                (0, word) if token.is_word() => name += &super::names::normalise(word),
                (1, "::" | ".") => name.clear(),
                (1, "-") => {}
                _ => return None,
            }
        }
        (tokens.len() % 2 == 1).then_some(name)
    }

    pub fn is_auto(&self) -> bool {
        self.name().is_some_and(|name| name == "auto")
    }

    /// The numbers of `128x256x64`, `128 x 256 x 64` or `(128, 256, 64)`, if there are `counts` of them.
    pub fn dimensions(
        &self,
        counts: &[usize],
        what: &str,
        help: &str,
    ) -> Result<Vec<u32>, Diagnostic> {
        let pieces = self.numerals();
        let has = |signs: &[char]| self.spaced().contains(signs);
        let is_mixed = has(&[',']) && has(&TIMES);
        if pieces
            .as_ref()
            .is_some_and(|it| is_mixed || it.iter().any(|it| has_leading_zero(it)))
        {
            let help = "write each number with no comma in it and no leading zero, as in 1024";
            return Err(self.expected(what, help));
        }
        let pieces = pieces.filter(|pieces| counts.contains(&pieces.len()));
        let number = |digits: String| {
            let value = digits
                .parse()
                .ok()
                .filter(|&value| value <= Shape::MAX_DIMENSION);
            value.ok_or_else(|| {
                let (digits, limit) = (excerpt(&digits), thousands(Shape::MAX_DIMENSION));
                self.error(format!("{digits} is more than the limit of {limit}"), help)
            })
        };
        pieces
            .ok_or_else(|| self.expected(what, help))?
            .into_iter()
            .map(number)
            .collect()
    }

    /// Its tokens with spaces between them, and with no brackets around them and no trailing comma.
    fn spaced(&self) -> String {
        let texts = Vec::from_iter(self.unwrapped().tokens.iter().map(|token| token.text));
        texts.join(" ").trim_end_matches([' ', ',']).to_owned()
    }

    fn numerals(&self) -> Option<Vec<String>> {
        let spaced = self.spaced();
        let pieces = spaced.split(|it| it == ',' || TIMES.contains(&it));
        let numeral = |piece: &str| {
            let digits = piece.trim().replace('_', "");
            let valid = !digits.is_empty() && digits.bytes().all(|byte| byte.is_ascii_digit());
            valid.then_some(digits)
        };
        pieces.map(numeral).collect()
    }
}
