//! The state of reading a closure's body: position, variables, types and limits.

use std::collections::HashMap;

use super::implicit::INDICES;
use super::parameters::{Name, Parameters};
use super::results::Meaning;
use super::tokens::print;
use super::words;
use crate::expr::{BlockFold, Builder, Kind, Operation, Value, Width};
use crate::spec::phrase::Phrase;
use crate::spec::{Diagnostic, SpecError};
use crate::text::{excerpt, nearest, thousands};

const MAX_DEPTH: u32 = 64;
const MAX_OPERATIONS: u32 = 1024;

/// What a piece of the body gives.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Term {
    Value(Value),
    /// Two numbers.
    Pair([Value; 2]),
    /// Nothing, as from an assignment. An output holds this until it is assigned.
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
    pub is_read: bool,
}

/// The reading cannot go on. The reason has been noted.
pub struct Stop;

pub type Read<T> = Result<T, Stop>;

pub struct Reader<'a> {
    body: Phrase<'a>,
    pub parameters: &'a Parameters<'a>,
    pub position: usize,
    /// Those in scope, innermost last. The operands come first, and then the outputs.
    pub variables: Vec<Variable<'a>>,
    pub builder: Builder,
    /// The result of each operation so far, so that what is written twice is computed once.
    computed: HashMap<(Operation, Vec<Value>), Value>,
    pub folds: Vec<BlockFold>,
    depth: u32,
    operations: u32,
    pub has_unknown_names: bool,
    pub errors: Vec<Diagnostic>,
}

/// What the body computes, unless it has mistakes.
pub fn read(
    body: Phrase,
    parameters: &Parameters,
    errors: &mut Vec<Diagnostic>,
) -> Option<Meaning> {
    let mut reader = Reader {
        body,
        parameters,
        position: 0,
        variables: Vec::new(),
        builder: Builder::new(parameters.width),
        computed: HashMap::new(),
        folds: Vec::new(),
        depth: 0,
        operations: 0,
        has_unknown_names: false,
        errors: Vec::new(),
    };
    for (index, &name) in parameters.operands.iter().enumerate() {
        reader.declare(name, Term::Value(Value::operand(index)));
    }
    for &(name, _) in &parameters.outputs {
        reader.declare(name, Term::Unit);
    }
    let meaning = reader.whole(errors.is_empty()).ok().flatten();
    errors.append(&mut reader.errors);
    meaning
}

impl Term {
    /// Its one or two values, if it has any.
    pub fn values(&self) -> &[Value] {
        match self {
            Self::Value(value) => std::slice::from_ref(value),
            Self::Pair(pair) => pair,
            Self::Unit | Self::Unknown => &[],
        }
    }

    pub fn is_truth(self) -> bool {
        matches!(self, Self::Value(value) if value.kind() == Kind::Truth)
    }

    pub fn describe(self) -> &'static str {
        match self {
            _ if self.is_truth() => "a bool",
            Self::Value(_) | Self::Unknown => "a number",
            Self::Pair(_) => "a pair",
            Self::Unit => "no value",
        }
    }
}

impl<'a> Reader<'a> {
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
            "," if wanted == "`)`" => "there are no tuples: write a pair as `[x, y]`",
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
            (Term::Pair(_), _) => "compute with each of its two values in turn".to_owned(),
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

    /// The term if it has the type of `model`. Otherwise that is a mistake.
    pub fn typed_as(&mut self, value: Located, model: Term) -> Read<Term> {
        match (model, value.term) {
            (Term::Pair(_), _) | (Term::Unknown, Term::Pair(_)) => self.paired(value),
            (Term::Value(model), _) => self.typed(value, model.kind()),
            (Term::Unit | Term::Unknown, _) => self.typed(value, Kind::Number),
        }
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
            let place = self.computed.entry((operation, values));
            Term::Value(*place.or_insert_with_key(|it| self.builder.apply(operation, &it.1)))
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
        let variables = variables.chain(INDICES.map(|it| (it.1, it.1)));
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
