//! What a body gives: its final value, pairs, and the one assignment to each further output.

use super::implicit::Implicit;
use super::parameters::{Name, Parameters};
use super::reader::{Located, Read, Reader, Term};
use super::tokens::print;
use super::words::unraw;
use crate::expr::{Body, Expression, InputKind, Kind, Output, OutputKind, Reducer};
use crate::spec::Diagnostic;
use crate::spec::names::OUTPUT_KINDS;
use crate::spec::phrase::Phrase;
use crate::text::excerpt;

/// A body that has no mistakes.
pub struct Meaning {
    pub body: Body,
    pub out_results: u32,
    pub outputs: Vec<Output>,
    pub implicit: Implicit,
}

impl<'a> Reader<'a> {
    pub fn whole(&mut self, are_parameters_sound: bool) -> Read<Option<Meaning>> {
        let term = if self.is_at_output() {
            self.assign_output().map(|()| Term::Unit)?
        } else if self.names_output(0) && self.assigns_at(1) {
            self.assignment().map(|()| Term::Unit)?
        } else {
            self.expression()?.term
        };
        let result = self.located(0, term);
        if !self.peek().is_empty() {
            return Err(self.unexpected("an operator or the end of the closure"));
        }
        let may_be_unit = !self.parameters.outputs.is_empty() || self.parameters.is_partial;
        let out = match result.term {
            Term::Unit if may_be_unit => Term::Unit,
            Term::Unit => self.note(result.at.error(
                "the closure gives no value and has no `&mut` parameter, so it writes nothing",
                "end each block with a value, and give each `if` an `else`",
            ))?,
            Term::Pair(_) => result.term,
            _ => self.typed(result, Kind::Number)?,
        };
        // A name that is misspelt or repeated may be the use that seems to be missing.
        let are_names_sound = are_parameters_sound && !self.has_unknown_names;
        let (mut results, mut outputs) = (out.values().to_vec(), Vec::new());
        for (index, (name, output)) in self.parameters.outputs.iter().enumerate() {
            let term = self.variables[self.parameters.operands.len() + index].term;
            if let Some(error) = output_fault(name, output, term, out).filter(|_| are_names_sound) {
                self.note(error)?;
            }
            results.extend(term.values());
            outputs.push(Output {
                results: term.values().len() as u32,
                ..output.clone()
            });
        }
        let is_whole = self.errors.is_empty() && out != Term::Unknown;
        let finished = (is_whole && outputs.iter().all(|it| it.results > 0)).then(|| {
            let mut expression = self.builder.finish(&results);
            let implicit = self.settle(&mut expression);
            (expression, implicit)
        });
        if are_names_sound {
            self.check_inputs_are_used(finished.as_ref())?;
        }
        Ok(finished.map(|(expression, implicit)| Meaning {
            body: Body::Expression(expression),
            out_results: out.values().len() as u32,
            outputs,
            implicit,
        }))
    }

    fn check_inputs_are_used(&mut self, finished: Option<&(Expression, Implicit)>) -> Read<()> {
        let counts = |operand| {
            finished.is_none_or(|(results, implicit)| {
                let arguments = implicit.folds.iter().map(|it| &it.argument);
                arguments.chain([results]).any(|it| it.uses(operand))
            })
        };
        for input in &self.parameters.inputs {
            let is_read = (input.operands.clone()).any(|index| self.variables[index].is_read);
            let problem = match is_read {
                false => "is never used",
                true if input.operands.clone().any(counts) => continue,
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

    /// `[p, q]`.
    pub fn pair(&mut self) -> Read<Term> {
        let start = self.position;
        let values = self.list(["[", "]"])?;
        let at = self.since(start);
        let &[first, second] = &values[..] else {
            return self.note(at.expected("a pair of values", "write two, as in `[x, y]`"));
        };
        if !self.parameters.is_gated {
            return self.note(at.error(
                "an epilogue can give a pair only if it takes one",
                "make the first parameter a pair, such as `[x, y]`",
            ));
        }
        Ok(
            match [
                self.typed(first, Kind::Number)?,
                self.typed(second, Kind::Number)?,
            ] {
                [Term::Value(first), Term::Value(second)] => Term::Pair([first, second]),
                _ => Term::Unknown,
            },
        )
    }

    /// The term if it is a pair. Otherwise that is a mistake.
    pub fn paired(&mut self, Located { term, at }: Located) -> Read<Term> {
        if matches!(term, Term::Pair(_) | Term::Unknown) {
            return Ok(term);
        }
        let text = excerpt(&print(at.tokens));
        let message = format!("expected a pair, but `{text}` gives {}", term.describe());
        self.note(at.error(message, "give two values, as in `[x, y]`"))
    }

    /// Whether the token so far ahead is the name of an output.
    pub fn names_output(&self, ahead: usize) -> bool {
        let name = unraw(self.peek_at(ahead));
        self.parameters.outputs.iter().any(|it| it.0.name == name)
    }

    /// The output that the variable at `index` is, if it is one.
    pub fn output(&self, index: usize) -> Option<&'a Output> {
        let Parameters {
            operands, outputs, ..
        } = self.parameters;
        Some(&outputs.get(index.checked_sub(operands.len())?)?.1)
    }

    /// Whether `*name =` comes next, or such as `*name +=`.
    pub fn is_at_output(&self) -> bool {
        self.peek() == "*" && self.assigns_at(2)
    }

    /// `*name = value`.
    pub fn assign_output(&mut self) -> Read<()> {
        let start = self.position;
        self.take();
        let name = self.take();
        let (variable, target) = (self.find(name)?, self.since(start));
        let operator = self.take();
        let value = self.expression()?;
        let Some(index) = variable else {
            return Ok(());
        };
        let word = excerpt(name.tokens[0].text);
        let Some(output) = self.output(index) else {
            // The output that was meant is not reported as well.
            self.has_unknown_names = true;
            let is_shadowed = (self.parameters.outputs.iter())
                .any(|it| it.0.name == self.variables[index].name.name);
            let error = match is_shadowed {
                true => target.error(
                    format!("a `let` hides the output `{word}`"),
                    "rename the variable",
                ),
                false => target.error(
                    format!("`{word}` is not an output"),
                    "add a parameter such as `h: &mut matrix<bf16>`, and assign that",
                ),
            };
            return self.note(error).map(drop);
        };
        let kind = OUTPUT_KINDS.name(output.kind);
        self.variables[index].term = match (self.variables[index].term, value.term) {
            (Term::Unknown, _) => Term::Unknown,
            _ if operator.tokens[0].text != "=" => self.note(operator.error(
                format!("the output `{word}` is overwritten, and has no old value"),
                match output.kind {
                    OutputKind::Matrix => {
                        format!("write `*{word} = …`, and read old values from a `matrix` input")
                    }
                    OutputKind::Reduced(_) => {
                        format!("write `*{word} = …`: a `{kind}` combines the values by itself")
                    }
                },
            ))?,
            (Term::Value(_) | Term::Pair(_), _) => self.note(target.error(
                format!("the output `{word}` is assigned twice"),
                "assign it once, and use `let` or `if` to find the value",
            ))?,
            (Term::Unit, Term::Pair(_)) => match output.kind {
                OutputKind::Matrix => value.term,
                OutputKind::Reduced(reducer) => self.note(reduced_pair(reducer, value))?,
            },
            (Term::Unit, _) => self.typed(value, Kind::Number)?,
        };
        Ok(())
    }

    /// An output is named where a value is needed.
    pub fn read_output(&mut self, name: Phrase) -> Read<Term> {
        self.note(name.error(
            format!("the output {} cannot be read", name.quoted()),
            "name the value with `let`, and use that name here and in the assignment",
        ))
    }

    /// The value of an output after two branches of the condition `at`, unless they disagree on it.
    pub fn merge_output(
        &mut self,
        index: usize,
        at: Phrase,
        condition: Term,
        [yes, no]: [Term; 2],
    ) -> Read<Term> {
        let name = self.variables[index].name.at.quoted();
        match [yes, no].map(|it| it.values().len()) {
            _ if [yes, no].contains(&Term::Unknown) => Ok(Term::Unknown),
            [first, second] if first == second => Ok(self.choose(condition, yes, no)),
            [0, _] | [_, 0] => self.note(at.error(
                format!("the output {name} is assigned only on one side of this condition"),
                "every element needs a value: assign it in both `if` and `else`",
            )),
            _ => self.note(at.error(
                format!("the output {name} is assigned a pair on one side of this condition, and a number on the other"),
                "assign it a pair on both sides, or on neither",
            )),
        }
    }
}

fn reduced_pair(reducer: Reducer, Located { at, .. }: Located) -> Diagnostic {
    let kind = OUTPUT_KINDS.name(OutputKind::Reduced(reducer));
    let help = match reducer {
        Reducer::RowSum => "add its two values, as in `x + y`",
        Reducer::RowMax => "take the larger, as in `max(x, y)`",
        Reducer::MaxAbs => "take the larger, as in `max(abs(x), abs(y))`",
        Reducer::RowLogSumExp => "combine them, as in `max(x, y) + ln(1.0 + exp(-abs(x - y)))`",
        Reducer::RowArgmax | Reducer::ColSum => {
            "assign one of its values, and the other to a second output"
        }
    };
    let text = excerpt(&print(at.tokens));
    at.error(
        format!("a `{kind}` takes one number for each pair, but `{text}` gives a pair"),
        help,
    )
}

/// What is wrong with the value that an output has at the end, beside the closure's own.
fn output_fault(name: &Name, output: &Output, term: Term, out: Term) -> Option<Diagnostic> {
    let word = excerpt(name.spelling());
    let (problem, help) = match (term, out, output.kind) {
        (Term::Unit, ..) => (
            "is never assigned",
            format!("add `*{word} = …;`, or remove it"),
        ),
        (Term::Value(_), Term::Pair(_), OutputKind::Matrix) => (
            "is assigned one number, and is as wide as `out`, which takes a pair",
            format!("assign it a pair, as in `*{word} = [x, y];`"),
        ),
        _ => return None,
    };
    Some(
        name.at
            .error(format!("the output `{word}` {problem}"), help),
    )
}

/// Refuses a read of the old `out` that does not have the form of the new one.
pub fn check_old_out(parameters: &Parameters, out_results: u32) -> Result<(), Diagnostic> {
    let Some(old) = (parameters.inputs.iter()).find(|it| it.input.kind == InputKind::Out) else {
        return Ok(());
    };
    let (message, help) = match out_results {
        count if count == old.input.operands() => return Ok(()),
        0 => (
            "there is no `out` to read, since the closure has no final value",
            "end it with a value, or take an input such as `old: matrix<bf16>`",
        ),
        1 => (
            "`out` cannot be split, since the closure gives one number for each pair",
            "write `out` alone, or end the closure with a pair",
        ),
        _ => (
            "`out` has two old values, since the closure gives a pair",
            "write `out @ [p, q]`",
        ),
    };
    Err(old.name.at.error(message, help))
}
