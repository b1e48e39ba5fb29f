//! What stands between a closure's bars: the accumulator, and then the inputs.

use super::words::identifier;
use crate::expr::{Epilogue, Input, InputKind, Width};
use crate::format::DType;
use crate::spec::Diagnostic;
use crate::spec::names::{INPUT_KINDS, TYPES};
use crate::spec::phrase::Phrase;
use crate::spec::signature::Role;
use crate::text::excerpt;

pub struct Parameters<'a> {
    pub width: Width,
    pub is_gated: bool,
    pub operands: Vec<Name<'a>>,
    pub inputs: Vec<Declared<'a>>,
    /// Each parameter in canonical form.
    pub texts: Vec<String>,
    /// Whether some could not be read, so that names may be missing.
    pub is_partial: bool,
}

#[derive(Clone, Copy)]
pub struct Name<'a> {
    /// With no `r#`.
    pub name: &'a str,
    pub is_mutable: bool,
    pub at: Phrase<'a>,
}

pub struct Declared<'a> {
    pub input: Input,
    pub name: Name<'a>,
    pub operands: std::ops::Range<usize>,
}

impl<'a> Name<'a> {
    /// `name` or `mut name`.
    pub fn read(phrase: Phrase<'a>) -> Result<Self, Diagnostic> {
        let is_mutable = matches!(phrase.tokens, [first, _] if first.text == "mut");
        let at = phrase.part(is_mutable.into()..phrase.tokens.len());
        let name = identifier(at)?;
        Ok(Self {
            name,
            is_mutable,
            at,
        })
    }

    /// As it was written, with any `r#`.
    pub fn spelling(&self) -> &'a str {
        self.at.tokens[0].text
    }

    fn text(&self) -> String {
        format!(
            "{}{}",
            if self.is_mutable { "mut " } else { "" },
            self.spelling()
        )
    }
}

impl<'a> Parameters<'a> {
    pub fn read(list: Phrase<'a>, width: Width, errors: &mut Vec<Diagnostic>) -> Self {
        let mut this = Self {
            width,
            is_gated: false,
            operands: Vec::new(),
            inputs: Vec::new(),
            texts: Vec::new(),
            is_partial: false,
        };
        let all = list.split(&[","]);
        for (index, &parameter) in all.iter().enumerate() {
            let (pattern, kind) = split_once(parameter, ":");
            let result = match index {
                0 => this.accumulator(pattern, kind, errors),
                1..=Epilogue::MAX_INPUTS => this.input(pattern, kind, errors),
                _ => {
                    let (count, most) = (all.len() - 1, Epilogue::MAX_INPUTS);
                    let message =
                        format!("the epilogue has {count} inputs, and the limit is {most}");
                    Err(parameter.error(
                        message,
                        "write constants into the closure, or combine inputs",
                    ))
                }
            };
            if let Err(error) = result {
                this.is_partial = true;
                errors.push(error);
            }
            if index > Epilogue::MAX_INPUTS {
                break;
            }
        }
        this.check_repeats(errors);
        this
    }

    /// A distinct ASCII word for each operand: its own name wherever that will do.
    pub fn operand_names(&self) -> Vec<String> {
        let is_taken = |word: &str| self.operands.iter().any(|it| it.name == word);
        let word = |(index, operand): (usize, &Name)| {
            // A site's result is called `return`.
            if operand.name.is_ascii() && !matches!(operand.name, "_" | "return") {
                return operand.name.to_owned();
            }
            let mut word = format!("operand_{index}");
            while is_taken(&word) {
                word.push('_');
            }
            word
        };
        self.operands.iter().enumerate().map(word).collect()
    }

    fn accumulator(
        &mut self,
        pattern: Phrase<'a>,
        kind: Option<Phrase>,
        errors: &mut Vec<Diagnostic>,
    ) -> Result<(), Diagnostic> {
        self.is_gated = pattern.tokens.first().is_some_and(|it| it.nesting() > 0);
        let text = match self.is_gated {
            true => self.pair(pattern)?,
            false => self.single(Name::read(pattern)?),
        };
        let wanted = match self.is_gated {
            true => format!("[{};2]", self.width),
            false => self.width.to_string(),
        };
        let spelt = |kind: &Phrase| kind.tokens.iter().map(|it| it.text).collect::<String>();
        if let Some(kind) = kind.filter(|kind| spelt(kind) != wanted) {
            let message = format!(
                "the first parameter is the accumulator, and cannot be {}",
                kind.quoted()
            );
            errors.push(kind.error(message, "leave its type out, and put inputs after it"));
        }
        self.texts.push(text);
        Ok(())
    }

    fn input(
        &mut self,
        pattern: Phrase<'a>,
        kind: Option<Phrase>,
        errors: &mut Vec<Diagnostic>,
    ) -> Result<(), Diagnostic> {
        if pattern.tokens.first().is_some_and(|it| it.nesting() > 0) {
            let help = format!(
                "write `bias @ {}`",
                excerpt(&pattern.source[pattern.span()])
            );
            return Err(pattern.error("a split input needs a name for its field", help));
        }
        let (name, pair) = split_once(pattern, "@");
        let name = Name::read(name)?;
        let first = self.operands.len();
        let mut text = match pair {
            Some(pair) => format!("{} @ {}", name.spelling(), self.pair(pair)?),
            None => self.single(name),
        };
        let is_out = name.name == "out" && kind.is_none() && pair.is_none();
        if !is_out {
            errors.extend(check_field(name).err());
        }
        let typed = match kind {
            Some(kind) => input_type(kind, self.width),
            // `reconcile` gives it the output's type.
            None if name.name == "out" => Ok((InputKind::Out, DType::F32)),
            None => {
                let text = excerpt(&text);
                let help = format!(
                    "write `{text}: per_col<bf16>`, or use `scalar`, `device_scalar`, `per_row<T>` or `matrix<T>`"
                );
                Err(pattern.error(format!("the input {} has no type", name.at.quoted()), help))
            }
        };
        let (kind, dtype) = typed.unwrap_or_else(|error| {
            errors.push(error);
            (InputKind::Matrix, DType::F32)
        });
        if let Some(pair) = pair {
            errors.extend(self.check_split(pair, kind).err());
        }
        text += &match kind {
            InputKind::Out => String::new(),
            InputKind::Scalar | InputKind::DeviceScalar if dtype == self.width.dtype() => {
                format!(": {}", INPUT_KINDS.name(kind))
            }
            _ => format!(": {}<{dtype}>", INPUT_KINDS.name(kind)),
        };
        self.texts.push(text);
        let input = Input {
            name: name.name.to_owned(),
            kind,
            dtype,
            is_split: pair.is_some(),
        };
        let operands = first..self.operands.len();
        self.inputs.push(Declared {
            input,
            name,
            operands,
        });
        Ok(())
    }

    fn single(&mut self, name: Name<'a>) -> String {
        self.operands.push(name);
        name.text()
    }

    fn pair(&mut self, pattern: Phrase<'a>) -> Result<String, Diagnostic> {
        let inside = pattern.unwrapped();
        let is_array = inside.tokens.len() < pattern.tokens.len() && pattern.tokens[0].text == "[";
        let (true, &[first, second]) = (is_array, &inside.split(&[","])[..]) else {
            let help = "write a pair such as `[gate, up]`";
            return Err(pattern.expected("two names in square brackets", help));
        };
        let (first, second) = (Name::read(first)?, Name::read(second)?);
        Ok(format!("[{}, {}]", self.single(first), self.single(second)))
    }

    fn check_split(&self, pair: Phrase, kind: InputKind) -> Result<(), Diagnostic> {
        if !self.is_gated {
            let message = "an input can be split only if the accumulator is";
            return Err(pair.error(
                message,
                "make the first parameter a pair, such as `[gate, up]`",
            ));
        }
        if !matches!(kind, InputKind::PerCol | InputKind::Matrix | InputKind::Out) {
            let kind = INPUT_KINDS.name(kind);
            let message = format!("a `{kind}` input has no columns to split");
            return Err(pair.error(
                message,
                "remove `@` and the pair, or use `per_col` or `matrix`",
            ));
        }
        Ok(())
    }

    fn check_repeats(&self, errors: &mut Vec<Diagnostic>) {
        let split = self
            .inputs
            .iter()
            .filter(|it| it.input.is_split)
            .map(|it| &it.name);
        let mut names: Vec<_> = self.operands.iter().chain(split).collect();
        names.sort_by_key(|name| (name.name, name.at.span().start));
        for [earlier, later] in names.array_windows() {
            if earlier.name == later.name && later.name != "_" {
                let message = format!("two parameters are called {}", later.at.quoted());
                errors.push(later.at.error(message, "rename one of them"));
            }
        }
    }
}

/// What stands before the first `mark`, and what after it.
fn split_once<'a>(phrase: Phrase<'a>, mark: &str) -> (Phrase<'a>, Option<Phrase<'a>>) {
    match phrase.tokens.iter().position(|token| token.text == mark) {
        Some(at) => (
            phrase.part(0..at),
            Some(phrase.part(at + 1..phrase.tokens.len())),
        ),
        None => (phrase, None),
    }
}

fn check_field(Name { name, at, .. }: Name) -> Result<(), Diagnostic> {
    let taken =
        || format!("an input cannot be called `{name}`: that field of the arguments is built in");
    match name {
        "_" => Err(at.error(
            "an input needs a name for its field",
            "name it, or remove it",
        )),
        "out" => Err(at.error(
            taken(),
            "write `out` alone for the output's old value, or rename it",
        )),
        _ if Role::named(name).is_some() => Err(at.error(taken(), format!("use `{name}_in`"))),
        _ => Ok(()),
    }
}

/// `kind`, `kind<T>`, or the epilogue's own type for a scalar.
fn input_type(phrase: Phrase, width: Width) -> Result<(InputKind, DType), Diagnostic> {
    let phrase = phrase.unwrapped();
    match phrase.name().as_deref() {
        Some(name) if name == width.name() => return Ok((InputKind::Scalar, width.dtype())),
        Some(name @ ("f32" | "f64")) => {
            let message = format!("this epilogue runs in {width}, so a scalar cannot be {name}");
            let help = format!("use `scalar`, or `device_scalar<{name}>`");
            return Err(phrase.error(message, help));
        }
        _ => {}
    }
    let (name, element) = split_once(phrase, "<");
    let kind = INPUT_KINDS
        .parse(name)
        .map_err(|error| match TYPES.parse(phrase) {
            Ok(dtype) if dtype.can_be_input() => {
                let help = format!(
                    "use `per_col<{dtype}>`, `per_row<{dtype}>`, `matrix<{dtype}>` or `scalar`"
                );
                phrase.expected("a kind of input", help)
            }
            _ => error,
        })?;
    let name = INPUT_KINDS.name(kind);
    let help = || match kind {
        InputKind::Scalar => "use `scalar`, or `device_scalar<bf16>`".to_owned(),
        _ => format!(
            "store it in a type that an epilogue reads, and name that, as in `{name}<bf16>`"
        ),
    };
    let element = match element.map(|it| (it, it.tokens)) {
        None if matches!(kind, InputKind::Scalar | InputKind::DeviceScalar) => {
            return Ok((kind, width.dtype()));
        }
        Some((element, [inside @ .., last])) if last.text == ">" => element.part(0..inside.len()),
        _ => return Err(phrase.expected("a kind of input and its element type", help())),
    };
    let or_help = |error: Diagnostic| {
        if error.help.starts_with("use") {
            Diagnostic {
                help: help(),
                ..error
            }
        } else {
            error
        }
    };
    match TYPES.parse(element).map_err(or_help)? {
        DType::Tf32 if kind != InputKind::Scalar => {
            let message = format!("a `{name}` input cannot be tf32, which is stored as f32");
            Err(phrase.error(message, format!("use `{name}<f32>`")))
        }
        dtype if !dtype.can_be_input() || kind == InputKind::Scalar && dtype != width.dtype() => {
            Err(phrase.error(format!("a `{name}` input cannot be {dtype}"), help()))
        }
        dtype => Ok((kind, dtype)),
    }
}
