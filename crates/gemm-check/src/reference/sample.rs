//! Some elements of each output, for a launch that is too large to check in full.

use std::ops::Range;

use gemm_dsl::expr::Reducer;
use gemm_dsl::signature::Role;
use rayon::prelude::*;

use super::expect::{BLOCK, Expect, Source, Target};
use super::position::{Position, Product};
use super::rule::{Results, Rule};
use super::tally::{Outcome, Tally, verdicts};
use super::tolerance::{Interval, Tolerance};
use super::total::Total;
use crate::error::CheckError;
use crate::inputs::Inputs;
use crate::inputs::outputs::{Output, Outputs};

/// Where a position stands for a block of elements, a sample has this many times fewer.
const SPARSER: usize = 16;

/// An element of an output, with the values that pass for it.
#[derive(Clone, Debug)]
pub struct Expected {
    /// Which of [`Inputs::outputs`] has it.
    pub output: usize,
    /// The element.
    pub at: Position,
    /// Where it lies in that output's memory.
    pub index: usize,
    expect: Expect,
}

/// Some elements of each output, for a launch that is too large to check in full.
#[derive(Clone, Debug)]
pub struct Sample {
    outputs: Vec<Output>,
    targets: Vec<Target>,
    has_batches: bool,
    /// A quantised element comes after its scale, with no other scale between them.
    elements: Vec<Expected>,
}

impl Sample {
    /// Its elements.
    pub fn elements(&self) -> &[Expected] {
        &self.elements
    }

    /// Judges the value that the outputs have for each of the elements, in order.
    ///
    /// # Panics
    /// If there is not one value for each.
    pub fn judge(&self, values: &[f64]) -> Result<Outcome, CheckError> {
        assert_eq!(
            values.len(),
            self.elements.len(),
            "a sample needs one value for each of its elements"
        );
        self.verdict(values.iter().map(|&value| (value, false)), |_| Ok(0))
    }

    /// The same for whole outputs, of which every element must have been written.
    pub(crate) fn judge_memory(
        mut self,
        products: &[Product<'_>],
        written: &Outputs,
    ) -> Result<Outcome, CheckError> {
        for (index, (output, memory)) in written.0.iter().enumerate() {
            for at in products
                .iter()
                .filter_map(|it| it.first_poison(output, memory))
            {
                let element = self.element(index, at, Expect::Within(Interval::UNKNOWN));
                self.elements.push(element);
            }
        }
        let read = |it: &Expected| written.0[it.output].1.read(it.index);
        let hash = |index: usize| self.outputs[index].hash(&written.0[index].1);
        self.verdict(self.elements.iter().map(read), hash)
    }

    /// Takes each value with whether it is poison.
    fn verdict(
        &self,
        values: impl Iterator<Item = (f64, bool)>,
        hash: impl Fn(usize) -> Result<u64, CheckError>,
    ) -> Result<Outcome, CheckError> {
        let (mut tallies, mut scale) = (vec![Tally::default(); self.outputs.len()], f64::NAN);
        for (element, (got, unwritten)) in self.elements.iter().zip(values) {
            let target = &self.targets[element.output];
            if let Source::Scales { .. } = target.source {
                scale = got;
            }
            let interval = target.interval(&element.expect, got, || scale);
            tallies[element.output].add(target.model, element.at, interval, got, unwritten);
        }
        verdicts(tallies, &self.outputs, self.has_batches, hash).map(Outcome::of_all)
    }

    fn element(&self, output: usize, at: Position, expect: Expect) -> Expected {
        Expected {
            output,
            at,
            index: self.outputs[output].index(at),
            expect,
        }
    }

    /// The elements that some evaluations write in the matrices, each quantised one after its scale.
    fn of_matrices(&self, at: Position, run: Range<usize>, results: &Results) -> Vec<Expected> {
        let mut elements = Vec::new();
        let mut push = |output: usize, col| {
            let expect = self.targets[output].in_row(results, col);
            elements.extend(expect.map(|it| self.element(output, Position { col, ..at }, it)));
        };
        for (output, target) in self.targets.iter().enumerate() {
            let mut columns = Vec::from_iter(run.clone().flat_map(|it| target.pairing.columns(it)));
            columns.sort_unstable();
            for block in columns.chunk_by(|x, y| x / BLOCK == y / BLOCK) {
                match target.source {
                    Source::Rounded => {}
                    Source::Quantised { scales } => push(scales, block[0] / BLOCK),
                    Source::Scales { .. } | Source::Reduced(_) => break,
                }
                block.iter().for_each(|&col| push(output, col));
            }
        }
        elements
    }

    /// The reductions of a whole row.
    fn of_row(&self, at: Position, results: &Results) -> Vec<Expected> {
        let element = |(output, target): (usize, &Target)| {
            self.outputs[output].reducer?;
            Some(self.element(
                output,
                Position { col: 0, ..at },
                target.in_row(results, 0)?,
            ))
        };
        self.targets
            .iter()
            .enumerate()
            .filter_map(element)
            .collect()
    }

    /// The sums of one column, from the results of that evaluation in each row of its product.
    fn of_column(&self, at: Position, offset: usize, rows: &[Results]) -> Vec<Expected> {
        let element = |(output, target): (usize, &Target)| {
            (self.outputs[output].reducer).filter(|&it| it == Reducer::ColSum)?;
            let totals = rows.iter().map(|row| target.totals(row)[offset]);
            let interval = target.of_total(totals.fold(Total::default(), Total::and))?;
            Some(self.element(output, Position { row: 0, ..at }, Expect::Within(interval)))
        };
        self.targets
            .iter()
            .enumerate()
            .filter_map(element)
            .collect()
    }
}

impl Inputs {
    /// At least `count` elements that a launch writes, if it writes any, as positions of the
    /// epilogue's evaluations. They run from edge to edge of every batch or group, and some may be the same.
    pub fn sample(&self, count: usize) -> Result<Vec<Position>, CheckError> {
        let (mut products, cols) = (self.products()?, self.evaluations()?);
        products.retain(|it| !it.rows.is_empty() && cols > 0);
        // A power of two, so that an odd step visits every column of the sample.
        let each = count
            .div_ceil(products.len().max(1) * self.sampled_together().min(SPARSER))
            .max(2)
            .next_power_of_two();
        let step = (each * 2 / 5) | 1;
        let along = |index: usize, len: usize| index % each * (len - 1) / (each - 1);
        let spots = |Product { batch, rows, .. }| {
            (0..each).map(move |index| Position {
                batch,
                row: rows.start + along(index, rows.len()),
                col: along(index * step + batch, cols),
            })
        };
        Ok(products.into_iter().flat_map(spots).collect())
    }

    /// What a launch must write for the evaluations at `positions`, each of which costs K
    /// multiplications on the host, or a block of them. The first and the last also stand for the
    /// reductions of their rows and columns. A `max_abs` has no such part, and is left out.
    pub fn expect(&self, positions: &[Position]) -> Result<Sample, CheckError> {
        self.expect_within(self.tolerance, positions)
    }

    pub(crate) fn expect_within(
        &self,
        tolerance: Tolerance,
        positions: &[Position],
    ) -> Result<Sample, CheckError> {
        let (rule, outputs) = (self.rule(tolerance), self.outputs());
        let (products, cols) = (self.products()?, self.evaluations()?);
        let mut sample = Sample {
            targets: rule.targets(&outputs),
            outputs,
            has_batches: self.has_batches(),
            elements: Vec::new(),
        };
        let run = |at: Position| {
            let len = self.sampled_together();
            at.col / len * len..cols.min((at.col / len + 1) * len)
        };
        let results = |at: Position, run| products[at.batch].results(rule, at.row, run);
        let of_matrices = |&at: &Position| sample.of_matrices(at, run(at), &results(at, run(at)));
        let mut elements: Vec<_> = positions.par_iter().flat_map_iter(of_matrices).collect();
        let has = |test: fn(&Output) -> bool| sample.outputs.iter().any(test);
        for &at in positions.first().into_iter().chain(positions.last()) {
            if has(|it| it.reducer.is_some() && it.has_rows()) {
                elements.extend(sample.of_row(at, &results(at, 0..cols)));
            }
            if has(|it| it.reducer == Some(Reducer::ColSum)) {
                let rows = products[at.batch].rows.clone().into_par_iter();
                let rows: Vec<_> =
                    (rows.map(|row| results(Position { row, ..at }, run(at)))).collect();
                elements.extend(sample.of_column(at, at.col - run(at).start, &rows));
            }
        }
        sample.elements = elements;
        Ok(sample)
    }

    /// How many adjacent evaluations cannot be judged apart.
    fn sampled_together(&self) -> usize {
        let has_folds = (self.epilogue.as_ref()).is_some_and(|it| !it.declared.folds.is_empty());
        match has_folds || self.signature.with_role(Role::ScaleOut).is_some() {
            true => BLOCK,
            false => 1,
        }
    }
}

impl Product<'_> {
    fn results(&self, rule: Rule<'_>, row: usize, run: Range<usize>) -> Results {
        let pairing = rule.pairing();
        let columns = Vec::from_iter(run.clone().flat_map(|it| pairing.columns(it)));
        let sums = self.sums(row, &columns);
        rule.results([self.batch, row], run.clone(), |col| {
            let (evaluation, half) = pairing.evaluation(col);
            sums[(evaluation - run.start) * pairing.len() + half]
        })
    }
}
