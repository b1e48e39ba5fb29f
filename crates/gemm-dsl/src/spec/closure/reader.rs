//! The state of reading a closure's body: position, variables, types and limits.

use super::parameters::{Name, Parameters};
use super::tokens::print;
use super::words;
use crate::expr::{Builder, Expression, Kind, Operation, Value, Width};
use crate::spec::phrase::Phrase;
use crate::spec::{Diagnostic, SpecError};
use crate::text::{excerpt, nearest, thousands};

const MAX_DEPTH: u32 = 64;
const MAX_OPERATIONS: u32 = 1024;

/// What a piece of the body gives.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Term {
    Value(Value),
    /// Nothing, as from an assignment.
    Unit,
    /// It has a mistake, which has been noted.
    Unknown,
}

/// A term, and where it stands.
#[derive(Clone, Copy)]
pub struct Located<'a> {
    pub term: Term,
    pub at: Phrase<'a>,
}

pub struct Variable<'a> {
    pub name: Name<'a>,
    pub term: Term,
    is_read: bool,
}

/// The reading cannot go on. The reason has been noted.
pub struct Stop;

pub type Read<T> = Result<T, Stop>;

pub struct Reader<'a> {
    body: Phrase<'a>,
    parameters: &'a Parameters<'a>,
    pub position: usize,
    /// Those in scope, innermost last. The operands come first.
    pub variables: Vec<Variable<'a>>,
    builder: Builder,
    depth: u32,
    operations: u32,
    has_unknown_names: bool,
    errors: Vec<Diagnostic>,
}

/// The body's expression, unless it has mistakes.
pub fn read(
    body: Phrase,
    parameters: &Parameters,
    errors: &mut Vec<Diagnostic>,
) -> Option<Expression> {
    let mut reader = Reader {
        body,
        parameters,
        position: 0,
        variables: Vec::new(),
        builder: Builder::new(parameters.width),
        depth: 0,
        operations: 0,
        has_unknown_names: false,
        errors: Vec::new(),
    };
    for (index, &name) in parameters.operands.iter().enumerate() {
        reader.declare(name, Term::Value(Value::operand(index)));
    }
    let expression = reader.whole(errors.is_empty()).ok().flatten();
    errors.append(&mut reader.errors);
    expression
}

impl Term {
    pub fn describe(self) -> &'static str {
        match self {
            Self::Value(value) if value.kind() == Kind::Truth => "a bool",
            Self::Value(_) | Self::Unknown => "a number",
            Self::Unit => "no value",
        }
    }
}

impl<'a> Reader<'a> {
    fn whole(&mut self, are_parameters_sound: bool) -> Read<Option<Expression>> {
        let result = self.expression()?;
        if !self.peek().is_empty() {
            return Err(self.unexpected("an operator or the end of the closure"));
        }
        let expression = match self.typed(result, Kind::Number)? {
            Term::Value(value) if self.errors.is_empty() => Some(self.builder.finish(&[value])),
            _ => None,
        };
        // A name that is misspelt or repeated may be the use that seems to be missing.
        if are_parameters_sound && !self.has_unknown_names {
            self.check_inputs_are_used(expression.as_ref())?;
        }
        Ok(expression)
    }

    fn check_inputs_are_used(&mut self, expression: Option<&Expression>) -> Read<()> {
        for input in &self.parameters.inputs {
            let is_read = input
                .operands
                .clone()
                .any(|index| self.variables[index].is_read);
            let counts = |it: &Expression| input.operands.clone().any(|index| it.uses(index));
            let problem = match is_read {
                false => "is never used",
                true if expression.is_none_or(counts) => continue,
                true => "has no effect on the result",
            };
            let at = input.name.at;
            self.note(at.error(
                format!("the input {} {problem}", at.quoted()),
                "use it, or remove it",
            ))?;
        }
        Ok(())
    }

    pub fn width(&self) -> Width {
        self.parameters.width
    }

    /// The next token, which is empty at the end.
    pub fn peek(&self) -> &'a str {
        self.peek_at(0)
    }

    pub fn peek_at(&self, ahead: usize) -> &'a str {
        self.body
            .tokens
            .get(self.position + ahead)
            .map_or("", |token| token.text)
    }

    /// Moves past the next token, if there is one.
    pub fn take(&mut self) -> Phrase<'a> {
        let start = self.position;
        self.position = self.body.tokens.len().min(start + 1);
        self.since(start)
    }

    pub fn eat(&mut self, text: &str) -> bool {
        let is_next = self.peek() == text;
        self.position += usize::from(is_next);
        is_next
    }

    pub fn expect(&mut self, text: &str) -> Read<()> {
        match self.eat(text) {
            true => Ok(()),
            false => Err(self.unexpected(&format!("`{text}`"))),
        }
    }

    pub fn since(&self, start: usize) -> Phrase<'a> {
        self.body.part(start..self.position)
    }

    pub fn located(&self, start: usize, term: Term) -> Located<'a> {
        Located {
            term,
            at: self.since(start),
        }
    }

    /// A mistake of syntax at the next token.
    pub fn unexpected(&mut self, wanted: &str) -> Stop {
        let help = match self.peek() {
            "**" => {
                "there is no power operator: write `x * x`, or `exp(y * ln(x))` for a positive x"
            }
            "?" => "write `if condition { x } else { y }`",
            "and" | "or" => "write `&&` or `||`",
            "[" => "an input already stands for this element's value, and takes no index",
            "." => "write a digit before the point, as in `0.5`",
            "=" => "compare with `==`, or assign inside `{ }`",
            "let" => "put `;` before it, and `{ }` around the body",
            "return" => "end the block with the value, and use `if` and `else` to choose",
            "for" | "while" | "loop" | "match" => "an epilogue has only `let`, `if` and `else`",
            _ => "write a Rust expression, such as `if acc > 0.0 { acc } else { 0.1 * acc }`",
        };
        let error = self.take().expected(wanted, help);
        self.stop(error)
    }

    pub fn stop(&mut self, error: Diagnostic) -> Stop {
        self.errors.push(error);
        Stop
    }

    /// Notes a mistake, and goes on unless there are already as many as will be shown.
    pub fn note(&mut self, error: Diagnostic) -> Read<Term> {
        self.errors.push(error);
        (self.errors.len() < SpecError::MOST)
            .then_some(Term::Unknown)
            .ok_or(Stop)
    }

    /// Reads one level deeper. All recursion comes through here.
    pub fn nested<T>(&mut self, read: impl FnOnce(&mut Self) -> Read<T>) -> Read<T> {
        if self.depth == MAX_DEPTH {
            let message = format!("the epilogue nests deeper than the limit of {MAX_DEPTH}");
            let error = self.take().error(message, "name its parts with `let`");
            return Err(self.stop(error));
        }
        self.depth += 1;
        let result = read(self);
        self.depth -= 1;
        result
    }

    /// Counts an operation against the limit.
    pub fn count(&mut self) -> Read<()> {
        self.operations += 1;
        if self.operations <= MAX_OPERATIONS {
            return Ok(());
        }
        let limit = thousands(MAX_OPERATIONS);
        let message = format!("the epilogue has more than the limit of {limit} operations");
        let last = self.since(self.position.saturating_sub(1));
        Err(self.stop(last.error(message, "compute what repeats once, with `let`")))
    }

    /// The term if it is of this kind. Otherwise that is a mistake.
    pub fn typed(&mut self, Located { term, at }: Located, kind: Kind) -> Read<Term> {
        let text = || excerpt(&print(at.tokens));
        let help = match (term, kind) {
            (Term::Value(value), _) if value.kind() == kind => return Ok(term),
            (Term::Unknown, _) => return Ok(term),
            (Term::Unit, _) => {
                "end each block with a value, and give each `if` an `else`".to_owned()
            }
            (_, Kind::Truth) => format!("compare it: `({} != 0.0)`", text()),
            _ => format!("write `if {} {{ 1.0 }} else {{ 0.0 }}`", text()),
        };
        let wanted = if kind == Kind::Truth {
            "a bool"
        } else {
            "a number"
        };
        let message = format!(
            "expected {wanted}, but `{}` gives {}",
            text(),
            term.describe()
        );
        self.note(at.error(message, help))
    }

    /// Counts an operation, and applies it to arguments whose types it checks.
    pub fn apply(&mut self, operation: Operation, arguments: &[Located]) -> Read<Term> {
        self.count()?;
        let mut terms = Vec::with_capacity(arguments.len());
        for (&argument, &kind) in arguments.iter().zip(operation.operand_kinds()) {
            terms.push(self.typed(argument, kind)?);
        }
        Ok(self.build(operation, &terms))
    }

    /// Applies an operation to terms whose types have been checked.
    pub fn build(&mut self, operation: Operation, terms: &[Term]) -> Term {
        let value = |term: &Term| match term {
            Term::Value(value) => Some(*value),
            _ => None,
        };
        let values: Option<Vec<_>> = terms.iter().map(value).collect();
        values.map_or(Term::Unknown, |values| {
            Term::Value(self.builder.apply(operation, &values))
        })
    }

    pub fn declare(&mut self, name: Name<'a>, term: Term) {
        self.variables.push(Variable {
            name,
            term,
            is_read: false,
        });
    }

    /// The index of the variable that a word names. If there is none, that is a mistake.
    pub fn find(&mut self, word: Phrase) -> Read<Option<usize>> {
        let name = words::unraw(word.tokens[0].text);
        let found = self.variables.iter().rposition(|it| it.name.name == name);
        if let Some(index) = found.filter(|_| name != "_") {
            self.variables[index].is_read = true;
            return Ok(Some(index));
        }
        self.has_unknown_names = true;
        if !self.parameters.is_partial {
            self.note(self.unknown_name(word, name))?;
        }
        Ok(None)
    }

    fn unknown_name(&self, word: Phrase, name: &str) -> Diagnostic {
        let Parameters {
            inputs, operands, ..
        } = self.parameters;
        if let Some(split) = inputs
            .iter()
            .find(|it| it.input.is_split && it.name.name == name)
        {
            let [first, second] =
                [0, 1].map(|half| operands[split.operands.start + half].at.quoted());
            let message = format!("{} is a pair, and has no one value", word.quoted());
            return word.error(message, format!("use {first} or {second}"));
        }
        let variables = self.variables.iter().rev().filter(|it| it.name.name != "_");
        let variables = variables.map(|it| (it.name.name, it.name.spelling()));
        // An `epsilon` or a `tau` is more likely the user's own number than Rust's.
        let is_meant = |constant: &str| match constant {
            "PI" | "NAN" | "INFINITY" => constant.eq_ignore_ascii_case(name),
            _ => constant == name && constant != "TAU" && !words::is_limit(constant),
        };
        let constant = words::constants(self.width()).find(|it| is_meant(it.name));
        let help = match constant
            .map(|it| it.path)
            .or_else(|| nearest(name, variables))
        {
            _ if name == "out" => "add `out` to the parameters".to_owned(),
            _ if name == "injected" => {
                "write `injected(1)`, with the number of programs".to_owned()
            }
            Some(near) => format!("did you mean `{}`?", excerpt(near)),
            None => format!(
                "a kernel captures nothing: add `{}: scalar` to the parameters, or write the number",
                excerpt(word.tokens[0].text)
            ),
        };
        word.error(format!("unknown name {}", word.quoted()), help)
    }
}
