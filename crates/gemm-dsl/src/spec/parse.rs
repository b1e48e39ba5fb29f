//! Entries -> values. Whether the values fit the hardware is the planner's question.

use std::ops::Range;
use std::str::FromStr;

use super::entries::{Entry, MOST_ENTRIES, entries};
use super::lex::lex;
use super::names::{Key, Vocabulary};
use super::phrase::Phrase;
use super::{
    Cluster, Diagnostic, Layout, Major, Precision, Reduction, Shape, Spec, ValueError, closure,
    experts, integers, names, results, scaling, weights,
};
use crate::expr::{InputKind, Width};
use crate::format::{DType, Elements};
use crate::target::Arch;
use crate::text::choices;

pub const TIMES: [&str; 5] = ["*", "x", "X", "×", ","];

/// A declaration, read as far as it could be. A key that was wrong has its default.
pub struct Declaration {
    pub spec: Spec,
    pub errors: Vec<Diagnostic>,
    keys: Vec<Stated>,
    elements: [Elements; 2],
}

struct Stated {
    key: Key,
    value: Range<usize>,
    is_valid: bool,
}

impl Declaration {
    pub fn parse(text: &str) -> Self {
        let mut this = Self {
            spec: Spec::new(Precision::new([DType::Bf16; 2], None)),
            errors: Vec::new(),
            keys: Vec::new(),
            elements: Default::default(),
        };
        match lex(text) {
            Ok(tokens) => this.read_all(Phrase::whole(text, &tokens).unwrapped()),
            Err(error) => this.errors.push(error),
        }
        this
    }

    /// Where the value of `key` stands, if it was stated.
    pub fn span(&self, key: Key) -> Option<Range<usize>> {
        self.find(key).map(|stated| stated.value.clone())
    }

    /// Whether `key` was stated and could not be read.
    pub fn failed(&self, key: Key) -> bool {
        self.find(key).is_some_and(|stated| !stated.is_valid)
    }

    fn find(&self, key: Key) -> Option<&Stated> {
        self.keys.iter().find(|stated| stated.key == key)
    }

    fn has_types(&self) -> bool {
        self.find(Key::Precision)
            .is_some_and(|stated| stated.is_valid)
    }

    fn read_all(&mut self, all: Phrase) {
        let mut entries = entries(all, &mut self.errors);
        let mut all_keys_known = entries.len() < MOST_ENTRIES;
        // The precision says what type an epilogue's numbers have.
        entries.sort_by_key(|entry| !matches!(names::KEYS.parse(entry.key), Ok(Key::Precision)));
        for entry in entries {
            match names::KEYS.parse(entry.key) {
                Ok(key) => self.read(key, &entry),
                Err(error) => {
                    all_keys_known = false;
                    self.errors.extend(entry.value.map(|_| error));
                }
            }
        }
        self.reconcile(all_keys_known);
        // An unknown key may be `precision` misspelt, and one error is enough for that.
        if all_keys_known && self.find(Key::Precision).is_none() {
            let help = "add `precision: bf16` or `precision: f16 -> f32`";
            self.errors
                .push(all.error("the declaration has no `precision`", help));
        }
    }

    /// A conflict with a key that could not be read, or that may be misspelt, is not reported.
    fn reconcile(&mut self, all_keys_known: bool) {
        let inputs = self.spec.epilogue.iter_mut().flat_map(|it| &mut it.inputs);
        for input in inputs.filter(|input| input.kind == InputKind::Out) {
            input.dtype = self.spec.precision.out;
        }
        let is_settled = |key| {
            self.find(key)
                .map_or(all_keys_known, |stated| stated.is_valid)
        };
        let has_types = self.has_types();
        let has_scaling = is_settled(Key::Scaling);
        let has_epilogue = is_settled(Key::Epilogue);
        let mut conflicts = scaling::reconcile(&mut self.spec, self.elements);
        conflicts.extend(results::reconcile(&mut self.spec, has_epilogue));
        conflicts.extend(integers::reconcile(&mut self.spec));
        conflicts.extend(weights::reconcile(&mut self.spec));
        conflicts.extend(experts::reconcile(&mut self.spec));
        for (key, message, help) in conflicts {
            if has_types && (has_scaling || key != Key::ScaleLayout) {
                let span = self.span(key).unwrap_or(0..0);
                self.errors.push(Diagnostic::new(span, message, help));
            }
        }
    }

    fn read(&mut self, key: Key, entry: &Entry) {
        if self.find(key).is_some() {
            let message = format!("`{key}` is given twice");
            return self
                .errors
                .push(entry.key.error(message, "remove one of them"));
        }
        let width = self
            .has_types()
            .then(|| Width::of(self.spec.precision.accumulator_type()));
        let result = entry
            .value
            .map(|value| set(&mut self.spec, &mut self.elements, width, key, value));
        self.keys.push(Stated {
            key,
            value: entry.value.unwrap_or(entry.key).span(),
            is_valid: matches!(result, Some(Ok(()))),
        });
        self.errors
            .extend(result.and_then(Result::err).into_iter().flatten());
    }
}

fn set(
    spec: &mut Spec,
    elements: &mut [Elements; 2],
    width: Option<Width>,
    key: Key,
    value: Phrase,
) -> Result<(), Vec<Diagnostic>> {
    match key {
        Key::Precision => spec.precision = precision(value)?,
        Key::Tile => spec.tile = unless_auto(value, tile)?,
        Key::Cluster => spec.cluster = unless_auto(value, cluster)?,
        Key::Stages => spec.stages = unless_auto(value, stages)?,
        Key::Layout => spec.layout = layout(value)?,
        Key::Arch => spec.arch = unless_auto(value, archs)?,
        Key::Reduction => spec.reduction = reduction(value)?,
        Key::Scaling => {
            let (operands, out) = around_arrow(value);
            let named = scaling::scaling(operands)?;
            spec.out_scaling = out
                .map(results::out_scaling)
                .transpose()?
                .unwrap_or_default();
            (spec.scaling, *elements) = (named.map(|it| it.0), named.map(|it| it.1));
        }
        Key::ScaleLayout => spec.scale_layout = per_operand(&names::SCALE_LAYOUTS, value)?.into(),
        Key::Accumulate => spec.accumulate = names::ACCUMULATIONS.parse(value)?,
        Key::Determinism => spec.determinism = Some(names::DETERMINISMS.parse(value)?),
        Key::PairDistance => spec.pair_distance = results::pair_distance(value)?,
        Key::Epilogue => spec.epilogue = closure::epilogue(value, width)?,
        Key::Batch => spec.batch = names::BATCHES.parse(value)?,
        Key::Gather => spec.gathers = names::GATHERS.parse(value)?,
    }
    Ok(())
}

fn unless_auto<T>(
    value: Phrase,
    parse: fn(Phrase) -> Result<T, Diagnostic>,
) -> Result<Option<T>, Diagnostic> {
    if value.is_auto() {
        Ok(None)
    } else {
        parse(value).map(Some)
    }
}

/// `A * B`, or one name for both.
fn per_operand<T: Copy + PartialEq>(
    names: &Vocabulary<T>,
    value: Phrase,
) -> Result<(T, T), Diagnostic> {
    match value.unwrapped().split(&TIMES)[..] {
        [a, b] => Ok((names.parse(a)?, names.parse(b)?)),
        _ => names.parse(value).map(|both| (both, both)),
    }
}

/// What is said of the operands, and what of the output.
fn around_arrow(value: Phrase) -> (Phrase, Option<Phrase>) {
    match value.unwrapped().split(&["->", "→"])[..] {
        [inputs, output] => (inputs, Some(output)),
        _ => (value, None),
    }
}

fn precision(value: Phrase) -> Result<Precision, Diagnostic> {
    let (inputs, output) = around_arrow(value);
    let (a, b) = per_operand(&names::TYPES, inputs)
        .map_err(|error| scaling::mistaken_for_type(inputs).unwrap_or(error))?;
    let out = output
        .map(|output| names::TYPES.parse(output))
        .transpose()?;
    match (output, out) {
        (Some(output), Some(DType::E2m1)) => {
            let help = "use `bf16`, `f16`, `f32`, `e4m3` or `e5m2`, and quantise the result";
            return Err(output.error(
                "the output cannot be e2m1, which means little without scales",
                help,
            ));
        }
        (Some(output), Some(dtype @ (DType::Tf32 | DType::F16x3))) => {
            return Err(output.error(
                format!("the output cannot be {dtype}, which is only a way to multiply f32"),
                "use `f32`",
            ));
        }
        (Some(output), Some(dtype)) if dtype.has_integer_codes() => {
            let help = "use `bf16`, `f16` or `f32`, and quantise the result";
            return Err(output.error(format!("the output cannot be {dtype}"), help));
        }
        _ => {}
    }
    if let Some((message, help)) = integers::type_fault(Precision::new([a, b], out)) {
        return Err(value.error(message, help));
    }
    if let Some((message, help)) = weights::type_fault(a, b) {
        return Err(inputs.error(message, help));
    }
    // An FP8 or FP4 operand is decoded to the other's 16 bits, and to nothing wider.
    let sizes = [a, b].map(DType::bytes);
    if a != b && !matches!(sizes, [1, 1 | 2] | [2, 1]) {
        let out = Some(Precision::new([a, b], out).out);
        let types = if sizes == [2; 2] {
            [DType::Bf16, DType::F16]
        } else {
            [a, b]
        };
        let [first, second] = types.map(|it| Precision::new([it; 2], out));
        return Err(inputs.error(
            format!("the tensor cores cannot multiply {a} by {b}: both need one type"),
            format!("convert one operand, and use `precision: {first}` or `precision: {second}`"),
        ));
    }
    Ok(Precision::new([a, b], out))
}

fn shape(value: Phrase, what: &str, help: &str) -> Result<Shape, Diagnostic> {
    let sizes = value.dimensions(&[3], what, help)?;
    let (m, n, k) = (sizes[0], sizes[1], sizes[2]);
    Ok(Shape { m, n, k })
}

fn tile(value: Phrase) -> Result<Shape, Diagnostic> {
    shape(
        value,
        "a tile as MxNxK",
        "use `tile: auto`, or three sides such as 128x256x64",
    )
}

fn cluster(value: Phrase) -> Result<Cluster, Diagnostic> {
    let help = "use `cluster: auto`, or sides such as 2x1";
    let sizes = value.dimensions(&[2, 3], "a cluster as MxN or MxNxK", help)?;
    let (m, n, k) = (sizes[0], sizes[1], sizes.get(2).copied());
    Ok(Cluster { m, n, k })
}

fn stages(value: Phrase) -> Result<u32, Diagnostic> {
    let help = "use `stages: 2`, or `stages: auto`";
    Ok(value.dimensions(&[1], "a number of stages", help)?[0])
}

fn reduction(value: Phrase) -> Result<Option<Reduction>, Diagnostic> {
    let value = value.unwrapped();
    let bracket = value.tokens.iter().position(|token| token.nesting() > 0);
    let Some(bracket) = bracket else {
        return names::REDUCTIONS.parse(value);
    };
    let (name, count) = (
        value.part(0..bracket),
        value.part(bracket..value.tokens.len()),
    );
    let strategy = names::REDUCTIONS.parse(name)?;
    let example = strategy.map(|it| it.with_splits(Some(2)));
    let help = format!(
        "use `reduction: {}`",
        example.map_or("auto".to_owned(), |it| it.to_string())
    );
    if example.and_then(Reduction::splits).is_none() {
        return Err(count.error(format!("{} takes no number of splits", name.quoted()), help));
    }
    let splits = match count.is_auto() {
        true => None,
        false => Some(count.dimensions(&[1], "a number of splits", &help)?[0]),
    };
    Ok(strategy.map(|it| it.with_splits(splits)))
}

fn layout(value: Phrase) -> Result<Layout, Diagnostic> {
    let [a, b] = value.unwrapped().split(&TIMES)[..] else {
        let help = "write that of a and then that of b, as in `layout: row * col`";
        return Err(value.expected("the layouts of both operands as A * B", help));
    };
    let (a, b) = (names::MAJORS.parse(a)?, names::LAYOUTS_OF_B.parse(b)?);
    Ok(Layout {
        a,
        b: b.unwrap_or(Major::Col),
        is_packed: b.is_none(),
    })
}

/// Code for a portable arch runs on the GPUs after it, which need no arch of their own.
fn arch(value: Phrase) -> Result<Arch, Diagnostic> {
    names::ARCHS.parse(value).map_err(|error| {
        let name = value.name().unwrap_or_default();
        let digits = name
            .trim_start_matches("sm")
            .trim_start_matches("compute")
            .trim_end_matches(['a', 'f']);
        let capability = match digits.parse() {
            _ if name == "blackwell" => 100,
            Ok(capability @ (10..80 | 86..89 | 100..1000)) => capability,
            _ => return error,
        };
        let running = Arch::all().rev().filter(|arch| arch.runs_on(capability));
        let running: Vec<_> = running.map(Arch::name).collect();
        let (problem, help) = match running[..] {
            [] => (
                "is older than Ampere",
                "use `sm_80`, on a newer GPU".to_owned(),
            ),
            [only] => (
                "has no build of its own",
                format!("use `{only}`, which runs on it"),
            ),
            _ => (
                "has no build of its own",
                format!("use {}, which run on it", choices(running)),
            ),
        };
        value.error(format!("the arch {} {problem}", value.quoted()), help)
    })
}

fn archs(value: Phrase) -> Result<Vec<Arch>, Diagnostic> {
    let listed = value.unwrapped().split(&[","]).into_iter();
    let mut archs = listed.map(arch).collect::<Result<Vec<_>, _>>()?;
    archs.sort();
    archs.dedup();
    Ok(archs)
}

pub fn alone<T>(text: &str, parse: fn(Phrase) -> Result<T, Diagnostic>) -> Result<T, ValueError> {
    let tokens = lex(text).map_err(ValueError)?;
    parse(Phrase::whole(text, &tokens)).map_err(ValueError)
}

impl FromStr for Shape {
    type Err = ValueError;

    fn from_str(text: &str) -> Result<Self, ValueError> {
        alone(text, |value| {
            shape(
                value,
                "a shape as MxNxK",
                "write one such as 4096x4096x4096",
            )
        })
    }
}

impl FromStr for Arch {
    type Err = ValueError;

    fn from_str(text: &str) -> Result<Self, ValueError> {
        alone(text, arch)
    }
}
