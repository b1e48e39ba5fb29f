//! What stands between a closure's bars: the accumulator, and then the inputs and outputs.

use super::kinds::{input_type, is_output, output_type, usual_type};
use super::words::identifier;
use crate::expr::{Epilogue, Input, InputKind, Output, OutputKind, Width};
use crate::format::DType;
use crate::spec::Diagnostic;
use crate::spec::names::{INPUT_KINDS, OUTPUT_KINDS};
use crate::spec::phrase::Phrase;
use crate::spec::signature::Role;
use crate::text::excerpt;

pub struct Parameters<'a> {
    pub width: Width,
    pub is_gated: bool,
    pub operands: Vec<Name<'a>>,
    pub inputs: Vec<Declared<'a>>,
    /// Each takes one result, until the body assigns it a pair.
    pub outputs: Vec<(Name<'a>, Output)>,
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
            outputs: Vec::new(),
            texts: Vec::new(),
            is_partial: false,
        };
        let all = list.split(&[","]);
        let writes = |it: &Phrase| it.split_once(":").1.is_some_and(is_output);
        let outputs = all.iter().skip(1).filter(|it| writes(it)).count();
        let limits = [
            (
                "inputs",
                all.len().saturating_sub(1 + outputs),
                Epilogue::MAX_INPUTS,
                "write constants into the closure, or combine inputs",
            ),
            (
                "further outputs",
                outputs,
                Epilogue::MAX_OUTPUTS,
                "write the others in a second declaration",
            ),
        ];
        let mut counts = [0; 2];
        for (index, &parameter) in all.iter().enumerate() {
            let (pattern, kind) = parameter.split_once(":");
            let class = usize::from(writes(&parameter));
            counts[class] += usize::from(index > 0);
            let (what, count, most, help) = limits[class];
            if counts[class] > most {
                let message = format!("the epilogue has {count} {what}, and the limit is {most}");
                errors.push(parameter.error(message, help));
                this.is_partial = true;
                break;
            }
            let result = match kind {
                _ if index == 0 => this.accumulator(pattern, kind, errors),
                Some(kind) if is_output(kind) => this.output(pattern, kind, errors),
                _ => this.input(pattern, kind, errors),
            };
            if let Err(error) = result {
                this.is_partial = true;
                errors.push(error);
            }
        }
        this.check_repeats(errors);
        this
    }

    /// A distinct ASCII word for each operand, with `more` after the parameters': its own name
    /// wherever that will do.
    pub fn operand_names(&self, more: &[String]) -> Vec<String> {
        let is_taken = |word: &str| self.operands.iter().any(|it| it.name == word);
        let vacant = |mut word: String| {
            while is_taken(&word) {
                word.push('_');
            }
            word
        };
        let word = |(index, operand): (usize, &Name)| {
            // A site's result is called `return`.
            match operand.name.is_ascii() && !matches!(operand.name, "_" | "return") {
                true => operand.name.to_owned(),
                false => vacant(format!("operand_{index}")),
            }
        };
        let declared = self.operands.iter().enumerate().map(word);
        declared.chain(more.iter().cloned().map(vacant)).collect()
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
        let (name, pair) = pattern.split_once("@");
        let name = Name::read(name)?;
        let first = self.operands.len();
        let mut text = match pair {
            Some(pair) => format!("{} @ {}", name.spelling(), self.pair(pair)?),
            None => self.single(name),
        };
        let is_out = name.name == "out" && kind.is_none();
        if !is_out {
            errors.extend(check_field(name, "input").err());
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

    fn output(
        &mut self,
        pattern: Phrase<'a>,
        kind: Phrase,
        errors: &mut Vec<Diagnostic>,
    ) -> Result<(), Diagnostic> {
        if let (name, Some(pair)) = pattern.split_once("@") {
            let [name, pair] = [name, pair].map(|it| excerpt(&it.source[it.span()]));
            let help = format!("write `{name}` alone, and assign it a pair: `*{name} = {pair};`");
            return Err(pattern.error("an output cannot be split", help));
        }
        let name = Name::read(pattern)?;
        errors.extend(check_field(name, "output").err());
        let (kind, dtype) = output_type(kind, self.width).unwrap_or_else(|error| {
            errors.push(error);
            (OutputKind::Matrix, DType::F32)
        });
        let element = (usual_type(kind) != Some(dtype)).then(|| format!("<{dtype}>"));
        self.texts.push(format!(
            "{}: &mut {}{}",
            name.spelling(),
            OUTPUT_KINDS.name(kind),
            element.unwrap_or_default()
        ));
        let output = Output {
            name: name.name.to_owned(),
            kind,
            dtype,
            results: 1,
        };
        self.outputs.push((name, output));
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
        names.extend(self.outputs.iter().map(|it| &it.0));
        names.sort_by_key(|name| (name.name, name.at.span().start));
        for [earlier, later] in names.array_windows() {
            if earlier.name == later.name && later.name != "_" {
                let message = format!("two parameters are called {}", later.at.quoted());
                errors.push(later.at.error(message, "rename one of them"));
            }
        }
    }
}

/// `noun` is `input` or `output`.
fn check_field(Name { name, at, .. }: Name, noun: &str) -> Result<(), Diagnostic> {
    let help = match (name, noun) {
        ("_", _) => {
            let message = format!("an {noun} needs a name for its field");
            return Err(at.error(message, "name it, or remove it"));
        }
        ("out", "input") => "write `out` alone for the output's old value, or rename it".to_owned(),
        ("out", _) => "end the closure with the value for `out`, or rename it".to_owned(),
        _ if Role::named(name).is_some() => {
            format!("use `{name}_{}`", noun.trim_end_matches("put"))
        }
        _ => return Ok(()),
    };
    let message =
        format!("an {noun} cannot be called `{name}`: that field of the arguments is built in");
    Err(at.error(message, help))
}
