//! Errors in a declaration, and how they read outside rustc.

use std::fmt;
use std::ops::Range;

use crate::text::printable;

/// One mistake in a declaration.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Diagnostic {
    /// The guilty bytes of the text.
    pub span: Range<usize>,
    /// What is wrong.
    pub message: String,
    /// What to write instead.
    pub help: String,
}

impl Diagnostic {
    pub(crate) fn new(
        span: Range<usize>,
        message: impl Into<String>,
        help: impl Into<String>,
    ) -> Self {
        let (message, help) = (message.into(), help.into());
        Self {
            span,
            message,
            help,
        }
    }
}

impl From<Diagnostic> for Vec<Diagnostic> {
    fn from(only: Diagnostic) -> Self {
        vec![only]
    }
}

/// Every mistake in a declaration. It prints each under its line of the text.
#[derive(Clone, PartialEq, Eq)]
pub struct SpecError {
    text: String,
    diagnostics: Vec<Diagnostic>,
}

impl SpecError {
    /// More than this many would bury the first.
    pub(super) const MOST: usize = 16;

    pub(crate) fn new(text: &str, mut diagnostics: Vec<Diagnostic>) -> Self {
        diagnostics.sort_by_key(|diagnostic| diagnostic.span.start);
        diagnostics.truncate(Self::MOST);
        let text = text.to_owned();
        Self { text, diagnostics }
    }

    /// The mistakes, in the order of the text. There is at least one.
    #[doc(hidden)]
    pub fn diagnostics(&self) -> &[Diagnostic] {
        &self.diagnostics
    }

    fn render(&self, f: &mut fmt::Formatter<'_>, diagnostic: &Diagnostic) -> fmt::Result {
        const CONTEXT: usize = 100;
        let (before, rest) = self.text.split_at(diagnostic.span.start);
        let number = (before.matches('\n').count() + 1).to_string();
        let before = before.rsplit('\n').next().unwrap_or_default();
        let before = before.trim_start_matches('\u{feff}');
        let column = before.chars().count();
        let rest = rest.lines().next().unwrap_or_default();
        let shown = before.chars().skip(column.saturating_sub(CONTEXT));
        let line: String = shown
            .chain(rest.chars().take(CONTEXT))
            .map(printable)
            .collect();
        let guilty = rest
            .char_indices()
            .take_while(|(at, _)| *at < diagnostic.span.len());
        let carets = "^".repeat(guilty.count().clamp(1, CONTEXT));
        let (gutter, indent) = (" ".repeat(number.len()), " ".repeat(column.min(CONTEXT)));
        writeln!(f, "{}", diagnostic.message)?;
        writeln!(f, "{gutter}--> declaration:{number}:{}", column + 1)?;
        writeln!(f, "{gutter} |\n{number} | {}", line.trim_end())?;
        writeln!(f, "{gutter} | {indent}{carets}")?;
        write!(f, "{gutter} = help: {}", diagnostic.help)
    }
}

/// Whoever prints an error puts `error: ` before it, so only the later mistakes bring their own.
impl fmt::Display for SpecError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (index, diagnostic) in self.diagnostics.iter().enumerate() {
            if index > 0 {
                f.write_str("\n\nerror: ")?;
            }
            self.render(f, diagnostic)?;
        }
        Ok(())
    }
}

/// As `Display`, so that `unwrap` and `main` print something readable.
impl fmt::Debug for SpecError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl std::error::Error for SpecError {}

/// A mistake in a value that stands alone, such as a shape on a command line.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{}; {}", .0.message, .0.help)]
pub struct ValueError(pub(super) Diagnostic);
