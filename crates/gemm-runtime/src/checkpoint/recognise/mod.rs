//! Tells what a layer's tensors mean.
//!
//! Every rule of [`convention::TABLE`] is tried, each way round that the files leave open. What the
//! model and the user say then narrows those readings. More than one may be left, and none is a guess.

pub mod convention;
mod groups;
mod integers;
mod marks;
pub mod model;
pub mod names;
pub mod parts;
mod scales;
mod scheme;
mod unsupported;

use gemm_dsl::DType;

use super::Checkpoint;
use super::error::{CheckpointError, Result};
use super::files::config::Documents;
use super::files::tensor::Tensor;
use convention::{Elements, Rule, TABLE};
use marks::{EITHER, Marks, NO, Options, YES};
use model::Model;
use names::Part;
use parts::{Parts, Problem, Reading};

/// The most tensors that an error lists.
const LISTED: usize = 16;

/// The tensors under a layer's name, each after the part that it plays. There is at least one.
pub struct Members<'a> {
    pub layer: &'a str,
    pub tensors: Vec<(&'a str, Tensor<'a>)>,
}

/// What a user has said of how a layer is stored.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Stated {
    pub is_transposed: Option<bool>,
    pub is_swizzled: Option<bool>,
}

impl<'a> Members<'a> {
    fn get(&self, part: &str) -> Option<Tensor<'a>> {
        self.any_of(&[part])
    }

    fn any_of(&self, parts: &[&str]) -> Option<Tensor<'a>> {
        let found = self.tensors.iter().find(|(part, _)| parts.contains(part));
        found.map(|(_, tensor)| *tensor)
    }

    fn of_kind(&self, kind: Part) -> impl Iterator<Item = Tensor<'a>> {
        let found = (self.tensors.iter()).filter(move |(part, _)| names::kind(part) == kind);
        found.map(|(_, tensor)| *tensor)
    }

    /// The ways to read it that fit its tensors, the model, and what is stated. There is at least
    /// one, unless the files contradict what is stated.
    pub fn readings(&self, checkpoint: &'a Checkpoint, stated: Stated) -> Result<Vec<Parts<'a>>> {
        self.check_distinct()?;
        let first = self.of_kind(Part::Elements).next();
        let first = first.unwrap_or(self.tensors[0].1);
        let config = first.shard.config.read()?;
        if let Some(transform) = unsupported::transform(config) {
            return Err(self.unsupported(transform));
        }
        let (marks, model) = (Marks::read(self, config)?, Model(config));

        if let Some(format) = unsupported::lookalike(self) {
            return Err(self.unsupported(format));
        }
        let may_transpose = Model::may_transpose(&first)?;
        let transposed = if may_transpose {
            EITHER
        } else {
            assumed(stated.is_transposed)
        };

        let (mut found, mut problem) = (Vec::<Parts<'_>>::new(), None);
        let way = |it: &Parts<'_>| (it.is_transposed, it.is_swizzled);
        for rule in self
            .rules(&marks)
            .map_err(|problem| self.unknown(problem + self.missing_scales(), &marks, config))?
        {
            for &is_transposed in transposed {
                for &is_swizzled in self.swizzles(rule, &marks, stated) {
                    let blocks = &marks.blocks;
                    match (Reading {
                        rule,
                        is_transposed,
                        is_swizzled,
                        blocks,
                        config,
                    })
                    .parts(self)
                    {
                        Ok(parts) if found.iter().any(|it| way(it) == way(&parts)) => {}
                        Ok(parts) => found.push(parts),
                        Err(Problem::Unsupported(format)) => return Err(self.unsupported(format)),
                        Err(Problem::File(error)) => return Err(error),
                        Err(Problem::Tensors(error)) => _ = problem.get_or_insert(error),
                    }
                }
            }
        }
        let Some(has_experts) = found.first().map(|it| it.experts.is_some()) else {
            // NVFP4 without its global scale has the names of MXFP4.
            let is_nvfp4 = self
                .get("weight_scale")
                .is_some_and(|it| it.holds(DType::E4m3));
            let lacks_global = is_nvfp4 && self.of_kind(Part::Other).count() == 1;
            let ending = if lacks_global {
                self.missing_scales()
            } else {
                ""
            };
            return Err(self.unknown(problem.unwrap_or_default() + ending, &marks, config));
        };
        if may_transpose {
            for clue in model.clues(checkpoint, self, has_experts) {
                if found.iter().any(&clue) {
                    found.retain(&clue);
                }
            }
        }
        found.retain(|it| {
            stated
                .is_transposed
                .is_none_or(|way| way == it.is_transposed)
                && stated.is_swizzled.is_none_or(|way| way == it.is_swizzled)
        });
        Ok(found)
    }

    fn check_distinct(&self) -> Result<()> {
        let mut parts = std::collections::BTreeMap::new();
        for (part, tensor) in &self.tensors {
            if let Some(twin) = parts.insert(part, tensor) {
                return Err(CheckpointError::UnknownConvention {
                    layer: self.name().to_owned(),
                    problem: format!(
                        "both `{}` and `{}` are its `{part}`",
                        twin.name, tensor.name
                    ),
                    found: self.list(),
                });
            }
        }
        Ok(())
    }

    /// The rules that have its names, its type of elements and its marks.
    fn rules(&self, marks: &Marks) -> Result<Vec<&'static Rule>, String> {
        let count = self
            .of_kind(Part::Elements)
            .chain(self.of_kind(Part::Other))
            .count();
        let has_names = |rule: &&Rule| {
            let optional = usize::from(self.any_of(rule.g_idx).is_some());
            rule.names().count() + optional == count
                && rule.names().all(|it| self.any_of(it).is_some())
        };
        let named = Vec::from_iter(TABLE.iter().filter(has_names));
        let Some(elements) = named.first().and_then(|rule| self.any_of(rule.elements.0)) else {
            return Err(
                "no convention has exactly these tensors, beside a bias and an input scale"
                    .to_owned(),
            );
        };
        let mut rules = named.clone();
        rules.retain(|rule| rule.element_type(elements).is_some());
        rules.retain(|rule| self.has_axis_of(rule));
        let has_marked = rules.iter().any(|rule| rule.is_marked);
        rules.retain(|rule| !has_marked || marks.is_comfy.contains(&rule.is_marked));
        if rules.is_empty() {
            let kinds = named.iter().map(|rule| rule.elements.1);
            let kinds = kinds.filter(|&kind| kind != Elements::GgufBlocks);
            let mut forms = Vec::from_iter(kinds.map(|kind| kind.to_string()));
            forms.sort();
            forms.dedup();
            let (name, forms) = (elements.name, forms.join(" or "));
            return Err(format!("`{name}` must be {forms}"));
        }
        Ok(rules)
    }

    /// AWQ and GPTQ have the same names, but only GPTQ has as many columns of codes as of scales.
    fn has_axis_of(&self, rule: &Rule) -> bool {
        let columns = |names| self.any_of(names).and_then(|it| it.shape.last());
        match rule.elements.1 {
            Elements::Int(form) if form.codes.is_transposed() => {
                form.codes.is_along_n() == (columns(rule.elements.0) != columns(rule.scales.0))
            }
            _ => true,
        }
    }

    /// Whether its MX or NVFP4 scales may be swizzled, under one rule.
    fn swizzles(&self, rule: &Rule, marks: &Marks, stated: Stated) -> Options {
        let side = |names, from_end: usize| {
            let shape = self.any_of(names)?.shape;
            shape.get(shape.len().checked_sub(from_end)?)
        };
        match marks.is_swizzled {
            _ if rule.is_marked => YES,
            // The swizzled reading is then the marked rule's.
            _ if marks.is_comfy == EITHER => NO,
            [] => assumed(stated.is_swizzled),
            // ModelOpt can also pad the columns without swizzling, so only more rows are a proof.
            EITHER
                if stated.is_swizzled.is_none()
                    && side(rule.scales.0, 2) == side(rule.elements.0, 2)
                    && side(rule.elements.0, 1).is_some_and(|bytes| !bytes.is_multiple_of(32)) =>
            {
                NO
            }
            known => known,
        }
    }

    /// A layer that was saved alone has no name but its tensors'.
    pub fn name(&self) -> &str {
        let elements = self.of_kind(Part::Elements).next();
        match self.layer {
            "" => elements.unwrap_or(self.tensors[0].1).name,
            name => name,
        }
    }

    /// What ends an error about which tensors it has.
    fn missing_scales(&self) -> &'static str {
        let is_narrow = |it: Tensor<'_>| it.float_or_double_type().is_none() && !it.has_blocks();
        match self.of_kind(Part::Elements).any(is_narrow) {
            true => ". Some of its scales may be in a shard that was not given",
            false => "",
        }
    }

    fn unknown(&self, problem: String, marks: &Marks, config: &Documents) -> CheckpointError {
        if let Some(format) = unsupported::format(self, [&marks.header, config]) {
            return self.unsupported(format);
        }
        CheckpointError::UnknownConvention {
            layer: self.name().to_owned(),
            problem,
            found: self.list(),
        }
    }

    fn unsupported(&self, format: String) -> CheckpointError {
        CheckpointError::Unsupported {
            layer: self.name().to_owned(),
            format,
            found: self.list(),
        }
    }

    /// Its tensors, each on a line of its own.
    pub fn list(&self) -> String {
        let line =
            |(_, it): &(_, Tensor<'_>)| format!("\n  {}: {} {:?}", it.name, it.stored, it.shape);
        let lines: String = self.tensors.iter().take(LISTED).map(line).collect();
        match self.tensors.len().saturating_sub(LISTED) {
            0 => lines,
            more => format!("{lines}\n  and {more} more"),
        }
    }
}

/// Where no file speaks of a property, a layer has it only if the user says so.
fn assumed(stated: Option<bool>) -> Options {
    if stated == Some(true) { YES } else { NO }
}
