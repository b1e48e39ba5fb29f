//! The operands that no parameter declares: the two indices, and the folds.
//!
//! While a body is read, both indices and every fold have a number after the parameters'. Those that
//! reach no result are dropped at the end.

use super::reader::{Located, Read, Reader, Term};
use crate::expr::{BlockFold, Epilogue, Expression, Fold, Input, InputKind, Kind, Value};
use crate::format::DType;
use crate::spec::names::FOLDS;
use crate::spec::phrase::Phrase;

pub const INDICES: [(InputKind, &str); 2] = [
    (InputKind::RowIndex, "row_index"),
    (InputKind::ColIndex, "col_index"),
];

const FOLD_WIDTHS: [u32; 3] = [32, 64, 128];

/// Those that a body needs, in the order of their operands.
#[derive(Default)]
pub struct Implicit {
    pub indices: Vec<Input>,
    pub folds: Vec<BlockFold>,
}

impl Implicit {
    /// A name for each operand.
    pub fn names(&self) -> Vec<String> {
        let folds = self.folds.iter().enumerate();
        let folds = folds.map(|(index, it)| format!("{}_{index}", FOLDS.name(it.fold)));
        let indices = self.indices.iter().map(|it| it.name.clone());
        indices.chain(folds).collect()
    }
}

impl Reader<'_> {
    /// The index that a name stands for, unless a parameter or a `let` has taken the name.
    pub fn index_named(&self, name: &str) -> Option<Value> {
        let place = INDICES.iter().position(|it| it.1 == name)?;
        let variables = self.variables.iter().map(|it| it.name);
        let mut names = variables.chain(self.parameters.inputs.iter().map(|it| it.name));
        let is_shadowed = names.any(|it| it.name == name);
        (!is_shadowed).then(|| Value::operand(self.parameters.operands.len() + place))
    }

    /// A call of `block_sum` or `block_max`.
    pub fn fold(&mut self, fold: Fold, name: Phrase, arguments: &[Located]) -> Read<Term> {
        self.count()?;
        let function = FOLDS.name(fold);
        let &[value, columns] = arguments else {
            let message = format!("`{function}` takes a value and the width of its blocks");
            return self.note(name.error(message, format!("write `{function}(x, 128)`")));
        };
        let value = self.typed(value, Kind::Number)?;
        let is_given =
            |&it: &u32| columns.term == Term::Value(Value::number(it.into(), self.width()));
        let (width, value) = match (FOLD_WIDTHS.into_iter().find(is_given), value) {
            (Some(width), Term::Value(value)) => (width, value),
            (None, _) if columns.term != Term::Unknown => {
                let wanted = "the width of a block, which is 32, 64 or 128";
                let help = match fold {
                    Fold::Sum => "use one of those, or a `&mut row_sum` output for the whole row",
                    Fold::Max => "use one of those, or a `&mut row_max` output for the whole row",
                };
                return self.note(columns.at.expected(wanted, help));
            }
            _ => return Ok(Term::Unknown),
        };
        let argument = self.builder.clone().finish(&[value]);
        let fold = BlockFold {
            fold,
            width,
            argument,
        };
        let place = self
            .folds
            .iter()
            .position(|it| *it == fold)
            .unwrap_or(self.folds.len());
        if place == Epilogue::MAX_FOLDS {
            let message =
                format!("the epilogue has more than the limit of {place} block sums and maxima");
            return self.note(name.error(
                message,
                "add values before summing them, or use a second declaration",
            ));
        }
        if place == self.folds.len() {
            self.folds.push(fold);
        }
        let first = self.parameters.operands.len() + INDICES.len();
        Ok(Term::Value(Value::operand(first + place)))
    }

    /// Keeps those that `results` depends on, and numbers their operands without gaps.
    pub fn settle(&mut self, results: &mut Expression) -> Implicit {
        let declared = self.parameters.operands.len();
        let first_fold = declared + INDICES.len();
        let mut is_kept = vec![true; first_fold + self.folds.len()];
        for operand in (declared..is_kept.len()).rev() {
            let mut folds = self.folds.iter().zip(&is_kept[first_fold..]);
            is_kept[operand] = results.uses(operand)
                || folds.any(|(fold, &is_kept)| is_kept && fold.argument.uses(operand));
        }
        let place = |operand| is_kept[..operand].iter().filter(|&&it| it).count();
        results.renumber(place);
        let index = |((kind, name), &is_kept): ((_, &str), &bool)| {
            is_kept.then(|| Input {
                name: name.to_owned(),
                kind,
                dtype: DType::I32,
                is_split: false,
            })
        };
        let fold = |(mut fold, &is_kept): (BlockFold, &bool)| {
            fold.argument.renumber(place);
            is_kept.then_some(fold)
        };
        Implicit {
            indices: Vec::from_iter(
                INDICES
                    .into_iter()
                    .zip(&is_kept[declared..])
                    .filter_map(index),
            ),
            folds: Vec::from_iter(
                self.folds
                    .drain(..)
                    .zip(&is_kept[first_fold..])
                    .filter_map(fold),
            ),
        }
    }
}
