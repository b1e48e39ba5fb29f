//! Blocks, `let`, assignment and `if`. Both sides of a condition are computed, and one is selected.

use super::parameters::Name;
use super::reader::{Located, Read, Reader, Term};
use super::tokens::print;
use crate::expr::{Kind, Operation};
use crate::spec::phrase::Phrase;
use crate::text::excerpt;

/// What each variable in scope holds after a branch.
pub struct Assigned(Vec<Term>);

impl<'a> Reader<'a> {
    pub fn block(&mut self) -> Read<Term> {
        self.expect("{")?;
        let outer = self.variables.len();
        let term = self.nested(Self::statements)?;
        self.variables.truncate(outer);
        Ok(term)
    }

    /// Reads up to and including the closing brace.
    fn statements(&mut self) -> Read<Term> {
        let mut term = Term::Unit;
        while !self.eat("}") {
            match self.peek() {
                ";" => _ = self.take(),
                "let" | "const" => {
                    self.binding()?;
                    term = Term::Unit;
                }
                _ if self.assigns_at(1) || self.is_at_output() => {
                    match self.is_at_output() {
                        true => self.assign_output()?,
                        false => self.assignment()?,
                    }
                    if self.peek() != "}" {
                        self.expect(";")?;
                    }
                    term = Term::Unit;
                }
                _ => term = self.expression_statement()?,
            }
        }
        Ok(term)
    }

    /// Whether the token so far ahead is an operator of assignment.
    pub fn assigns_at(&self, ahead: usize) -> bool {
        matches!(self.peek_at(ahead), "=" | "+=" | "-=" | "*=" | "/=" | "%=")
    }

    fn expression_statement(&mut self) -> Read<Term> {
        let Located { term, at } = self.expression()?;
        match (term, self.peek()) {
            (_, "}") | (Term::Unit, _) | (Term::Unknown, ";" | "*") => Ok(term),
            (_, ";") => {
                let message = format!(
                    "the value of `{}` is thrown away",
                    excerpt(&print(at.tokens))
                );
                let error = self
                    .take()
                    .error(message, "remove the `;`, or keep the value with `let`");
                self.note(error)
            }
            _ => Err(self.unexpected("an operator or `}`")),
        }
    }

    fn binding(&mut self) -> Read<()> {
        self.take();
        if self.eat("[") {
            return self.pair_binding();
        }
        let name = self.new_name()?;
        let width = self.width();
        let kind = match self.eat(":") {
            false => None,
            true if self.eat(width.name()) => Some(Kind::Number),
            true if self.eat("bool") => Some(Kind::Truth),
            true => {
                let help = format!("use `{width}`, or leave the type out");
                let error = self.take().expected(&format!("`{width}` or `bool`"), help);
                return Err(self.stop(error));
            }
        };
        self.expect("=")?;
        let value = self.expression()?;
        let term = match kind {
            Some(kind) => self.typed(value, kind)?,
            None => self.typed_as(value, value.term)?,
        };
        self.declare(name, term);
        self.expect(";")
    }

    /// `let [p, q] = pair;`, from the first name.
    fn pair_binding(&mut self) -> Read<()> {
        let first = self.new_name()?;
        self.expect(",")?;
        let names = [first, self.new_name()?];
        self.eat(",");
        self.expect("]")?;
        self.expect("=")?;
        let value = self.expression()?;
        let terms = match self.paired(value)? {
            Term::Pair(pair) => pair.map(Term::Value),
            _ => [Term::Unknown; 2],
        };
        for (name, term) in names.into_iter().zip(terms) {
            self.declare(name, term);
        }
        self.expect(";")
    }

    fn new_name(&mut self) -> Read<Name<'a>> {
        let start = self.position;
        self.eat("mut");
        self.take();
        Name::read(self.since(start)).map_err(|error| self.stop(error))
    }

    pub fn assignment(&mut self) -> Read<()> {
        if !self
            .peek()
            .starts_with(|it: char| it.is_alphabetic() || it == '_')
        {
            return Err(self.unexpected("a variable"));
        }
        let target = self.take();
        let variable = match self.index_named(target.tokens[0].text) {
            Some(_) => {
                let word = target.tokens[0].text;
                let help = format!("copy it first, with `let mut {word} = {word};`");
                self.note(target.error(format!("`{word}` is not mutable"), help))?;
                None
            }
            None => self.find(target)?,
        };
        let operator = self.take().tokens[0].text.trim_end_matches('=');
        let value = self.expression()?;
        if let Some(index) = variable.filter(|&index| self.output(index).is_some()) {
            let word = excerpt(target.tokens[0].text);
            let message = format!("the output `{word}` is a reference");
            self.variables[index].term =
                self.note(target.error(message, format!("write `*{word} = …`")))?;
        } else if let Some(index) = variable {
            let (name, old) = (self.variables[index].name, self.variables[index].term);
            if !name.is_mutable {
                let message = format!("{} is not mutable", target.quoted());
                let help = format!("declare it as `mut {}`", excerpt(name.spelling()));
                self.note(target.error(message, help))?;
            }
            self.variables[index].term = match operator {
                _ if old == Term::Unknown => old,
                "" => self.typed_as(value, old)?,
                _ => self.binary(
                    operator,
                    Located {
                        term: old,
                        at: target,
                    },
                    value,
                )?,
            };
        }
        Ok(())
    }

    pub fn conditional(&mut self) -> Read<Term> {
        let keyword = self.take();
        self.count()?;
        let condition = self.nested(Self::expression)?;
        let condition = self.typed(condition, Kind::Truth)?;
        let (yes, assigned) = self.aside(Self::block)?;
        let has_else = self.eat("else");
        let start = self.position;
        let no = match self.peek() {
            _ if !has_else => Term::Unit,
            "if" => self.nested(Self::conditional)?,
            _ => self.block()?,
        };
        self.merge(keyword, condition, assigned)?;
        match (yes, no) {
            (Term::Unit, Term::Unit | Term::Unknown) | (Term::Unknown, Term::Unit) => {
                Ok(Term::Unit)
            }
            (Term::Unknown, _) => Ok(Term::Unknown),
            (_, _) if !has_else => self.note(keyword.error(
                "this `if` gives a value, and has no `else`",
                "add the other value, as in `else { 0.0 }`",
            )),
            (Term::Unit, _) => {
                let message = format!(
                    "this `if` gives no value, and its `else` gives {}",
                    no.describe()
                );
                self.note(keyword.error(message, "end both blocks with a value, or neither"))
            }
            _ => {
                let no = self.typed_as(self.located(start, no), yes)?;
                Ok(self.choose(condition, yes, no))
            }
        }
    }

    /// Reads a branch, and then undoes its assignments.
    pub fn aside<T>(&mut self, read: impl FnOnce(&mut Self) -> Read<T>) -> Read<(T, Assigned)> {
        let mut terms: Vec<_> = self.variables.iter().map(|it| it.term).collect();
        let result = read(self)?;
        for (variable, term) in self.variables.iter_mut().zip(&mut terms) {
            std::mem::swap(&mut variable.term, term);
        }
        Ok((result, Assigned(terms)))
    }

    /// Has a branch's assignments take effect where `condition` holds, whose `if` or operator is `at`.
    pub fn merge(&mut self, at: Phrase, condition: Term, Assigned(terms): Assigned) -> Read<()> {
        for (index, yes) in terms.into_iter().enumerate() {
            let no = self.variables[index].term;
            if yes != no {
                self.count()?;
                self.variables[index].term = match self.output(index) {
                    Some(_) => self.merge_output(index, at, condition, [yes, no])?,
                    None => self.choose(condition, yes, no),
                };
            }
        }
        Ok(())
    }

    /// Selects between two numbers, two pairs or two bools.
    pub fn choose(&mut self, condition: Term, yes: Term, no: Term) -> Term {
        if let (Term::Pair(yes), Term::Pair(no)) = (yes, no) {
            let half =
                |at: usize| self.choose(condition, Term::Value(yes[at]), Term::Value(no[at]));
            return match [0, 1].map(half) {
                [Term::Value(first), Term::Value(second)] => Term::Pair([first, second]),
                _ => Term::Unknown,
            };
        }
        if !yes.is_truth() {
            return self.build(Operation::Select, &[condition, yes, no]);
        }
        let otherwise = self.build(Operation::Not, &[condition]);
        let yes = self.build(Operation::And, &[condition, yes]);
        let no = self.build(Operation::And, &[otherwise, no]);
        self.build(Operation::Or, &[yes, no])
    }
}
