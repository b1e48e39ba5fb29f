//! Expressions: operators in Rust's precedence, casts, names and numbers.

use super::reader::{Located, Read, Reader, Term};
use super::tokens::is_number;
use super::words;
use crate::expr::{Kind, Operation, Value};
use crate::spec::phrase::Phrase;
use crate::text::typo_of;

/// How tightly a binary operator binds.
fn precedence(operator: &str) -> Option<u8> {
    Some(match operator {
        "||" => 1,
        "&&" => 2,
        "==" | "!=" | "<" | "<=" | ">" | ">=" => 3,
        "|" => 4,
        "^" => 5,
        "&" => 6,
        "+" | "-" => 7,
        "*" | "/" | "%" => 8,
        "as" => 9,
        _ => return None,
    })
}

impl<'a> Reader<'a> {
    pub fn expression(&mut self) -> Read<Located<'a>> {
        self.tighter_than(0)
    }

    fn tighter_than(&mut self, floor: u8) -> Read<Located<'a>> {
        let start = self.position;
        let mut left = self.unary()?;
        // A block with no value is a statement, and a `-` after it starts the next one.
        while left.term != Term::Unit
            && !self.is_at_output()
            && let Some(level) = precedence(self.peek()).filter(|&level| level > floor)
        {
            let sign = self.take();
            let operator = sign.tokens[0].text;
            let term = match operator {
                "as" => self.cast(left)?,
                "&&" | "||" => self.short_circuit(sign, left, level)?,
                _ => {
                    let right = self.tighter_than(level)?;
                    self.binary(operator, left, right)?
                }
            };
            left = self.located(start, term);
        }
        Ok(left)
    }

    /// The right side runs only if the left leaves the result open, which matters if it assigns.
    fn short_circuit(&mut self, sign: Phrase, left: Located<'a>, level: u8) -> Read<Term> {
        let operator = sign.tokens[0].text;
        let left = Located {
            term: self.typed(left, Kind::Truth)?,
            ..left
        };
        let (right, assigned) = self.aside(|this| this.tighter_than(level))?;
        let runs = match operator {
            "&&" => left.term,
            _ => self.build(Operation::Not, &[left.term]),
        };
        self.merge(sign, runs, assigned)?;
        self.binary(operator, left, right)
    }

    pub fn binary(&mut self, operator: &str, left: Located, right: Located) -> Read<Term> {
        let are_truths = left.term.is_truth() && right.term.is_truth();
        let operation = match operator {
            "^" => return self.differ(left, right),
            "!=" if are_truths => return self.differ(left, right),
            "==" if are_truths => {
                let differ = self.differ(left, right)?;
                return Ok(self.build(Operation::Not, &[differ]));
            }
            ">" => return self.apply(Operation::Less, &[right, left]),
            ">=" => return self.apply(Operation::LessOrEqual, &[right, left]),
            "<" => Operation::Less,
            "<=" => Operation::LessOrEqual,
            "==" => Operation::Equal,
            "!=" => Operation::NotEqual,
            "&" | "&&" => Operation::And,
            "|" | "||" => Operation::Or,
            "+" => Operation::Add,
            "-" => Operation::Sub,
            "*" => Operation::Mul,
            "/" => Operation::Div,
            _ => Operation::Rem,
        };
        self.apply(operation, &[left, right])
    }

    fn differ(&mut self, left: Located, right: Located) -> Read<Term> {
        if !left.term.is_truth() && !right.term.is_truth() && left.term != Term::Unknown {
            let help = "write `x * x`, or `exp(y * ln(x))` for a positive x";
            return self.note(left.at.error("`^` takes bools, and is not a power", help));
        }
        self.count()?;
        let (left, right) = (
            self.typed(left, Kind::Truth)?,
            self.typed(right, Kind::Truth)?,
        );
        let opposite = self.build(Operation::Not, &[right]);
        Ok(self.choose(left, opposite, right))
    }

    /// Rust takes a bool to a number through an integer: `(x > 0.0) as u8 as f32`.
    fn cast(&mut self, operand: Located) -> Read<Term> {
        let (target, width) = (self.take(), self.width());
        let name = target.tokens.first().map_or("", |token| token.text);
        let is_own = name == width.name();
        match name {
            _ if operand.term.is_truth() && (is_own || matches!(name, "u8" | "i32" | "u32")) => {
                self.count()?;
                let [one, zero] = [1.0, 0.0].map(|it| self.number(it));
                Ok(self.choose(operand.term, one, zero))
            }
            _ if is_own || operand.term == Term::Unknown => Ok(operand.term),
            _ => {
                let help = match operand.term.is_truth() {
                    true => format!("use `{width}`"),
                    false => "remove the cast: the result is rounded once, to the output's type"
                        .to_owned(),
                };
                let wanted = format!("`{width}`, the only type of number here");
                self.note(target.expected(&wanted, help))
            }
        }
    }

    fn number(&self, value: f64) -> Term {
        Term::Value(Value::number(value, self.width()))
    }

    fn unary(&mut self) -> Read<Located<'a>> {
        let start = self.position;
        let operation = match self.peek() {
            "-" => Operation::Neg,
            "!" => Operation::Not,
            _ => return self.chain(),
        };
        self.take();
        let operand = self.nested(Self::unary)?;
        let term = self.apply(operation, &[operand])?;
        Ok(self.located(start, term))
    }

    /// A value and the methods that are called on it.
    fn chain(&mut self) -> Read<Located<'a>> {
        let start = self.position;
        let mut term = self.primary()?;
        while self.peek() == "." {
            let receiver = self.located(start, term);
            self.take();
            if self.peek_at(1) != "(" {
                let error = self
                    .take()
                    .expected("a call of a method", "write one such as `abs()`");
                return Err(self.stop(error));
            }
            let name = self.take();
            term = self.call(name, Some(receiver))?;
        }
        Ok(self.located(start, term))
    }

    fn primary(&mut self) -> Read<Term> {
        match self.peek() {
            "(" => {
                self.take();
                let inside = self.nested(Self::expression)?;
                self.expect(")")?;
                Ok(inside.term)
            }
            "{" => self.block(),
            "[" => self.pair(),
            "*" if self.names_output(1) => {
                self.take();
                let name = self.take();
                self.read_output(name)
            }
            "if" => self.conditional(),
            word @ ("true" | "false") => {
                self.take();
                Ok(Term::Value((word == "true").into()))
            }
            word if is_number(word) => match words::number(self.take(), self.width()) {
                Ok(number) => Ok(self.number(number)),
                Err(error) => self.note(error),
            },
            _ => self.path(),
        }
    }

    /// A variable, a constant or a call.
    fn path(&mut self) -> Read<Term> {
        let start = self.position;
        self.eat("::");
        let last = loop {
            let word = self.peek();
            let is_name = word.starts_with(|it: char| it.is_alphabetic() || it == '_');
            if !is_name || words::is_keyword(word) {
                return Err(self.unexpected("a value"));
            }
            let last = self.take();
            if !self.eat("::") {
                break last;
            }
        };
        let (path, width) = (self.since(start), self.width());
        let mistyped = words::check_type(width, path).err();
        if self.peek() == "(" {
            if let Some(error) = mistyped {
                self.note(error)?;
            } else if !words::is_in(width, path) {
                let help = format!(
                    "an epilogue has only its own functions: write {}",
                    last.quoted()
                );
                self.note(path.error(format!("unknown function {}", path.quoted()), help))?;
            }
            return self.call(last, None);
        }
        if path.tokens.len() == 1 {
            return self.variable(path);
        }
        if let Some(error) = mistyped {
            return self.note(error);
        }
        let name = last.tokens[0].text;
        match words::constants(width).find(|it| it.name == name && words::is_in(width, path)) {
            Some(constant) => Ok(self.number(constant.value)),
            None => {
                // `f16::MAX` is not `f32::MAX`.
                let constants = words::constants(width)
                    .filter(|it| words::is_in(width, path) || !words::is_limit(it.name));
                let help = match typo_of(name, constants.map(|it| (it.name, it.path))) {
                    Some(near) => format!("did you mean `{near}`?"),
                    None => "write the number, or add a `scalar` input".to_owned(),
                };
                self.note(path.error(format!("unknown constant {}", path.quoted()), help))
            }
        }
    }

    fn variable(&mut self, name: Phrase) -> Read<Term> {
        if let Some(index) = self.index_named(words::unraw(name.tokens[0].text)) {
            return Ok(Term::Value(index));
        }
        match self.find(name)? {
            Some(index) if self.output(index).is_some() => self.read_output(name),
            Some(index) => Ok(self.variables[index].term),
            None => Ok(Term::Unknown),
        }
    }

    /// Expressions between two brackets, with commas between them.
    pub fn list(&mut self, [open, close]: [&str; 2]) -> Read<Vec<Located<'a>>> {
        let mut values = Vec::new();
        self.expect(open)?;
        while !self.eat(close) {
            values.push(self.nested(Self::expression)?);
            if self.peek() != close {
                self.expect(",")?;
            }
        }
        Ok(values)
    }
}
