//! Counts the elements that were judged, and keeps the first wrong ones.

use super::position::Position;
use super::tolerance::{ErrorModel, Interval};
use crate::error::{CheckError, EXAMPLES, Mismatch};
use crate::inputs::outputs::{Output, then_hash};

/// What a check that passed found.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Outcome {
    /// The largest error as a fraction of its element's bound: at most 1, and 0 if exact.
    pub worst_error: f64,
    /// A hash of the output's bits, for comparing runs and devices.
    pub hash: u64,
    /// How many elements were judged.
    pub elements: usize,
    /// How many of them had only one right value.
    pub exact: usize,
    /// How many of them had only to be written, because the sum's own error leaves the epilogue's
    /// result unbounded there, as next to a pole.
    pub unbounded: usize,
}

impl Outcome {
    /// That of several outputs together.
    pub fn of_all(outcomes: impl IntoIterator<Item = Self>) -> Self {
        outcomes.into_iter().fold(Self::default(), Self::then)
    }

    fn then(self, later: Self) -> Self {
        Self {
            worst_error: self.worst_error.max(later.worst_error),
            hash: then_hash(self.hash, later.hash),
            elements: self.elements + later.elements,
            exact: self.exact + later.exact,
            unbounded: self.unbounded + later.unbounded,
        }
    }
}

#[derive(Clone, Default)]
pub(crate) struct Tally {
    outcome: Outcome,
    wrong: usize,
    first_wrong: Vec<Mismatch>,
}

impl Tally {
    #[inline]
    pub fn add(
        &mut self,
        model: ErrorModel,
        at: Position,
        interval: Interval,
        got: f64,
        unwritten: bool,
    ) {
        self.outcome.elements += 1;
        self.outcome.exact += usize::from(interval.slack == 0.0);
        self.outcome.unbounded += usize::from(interval.is_unknown());
        // Where NaN is right, poison still shows that nothing was written.
        if let Some(error) = model.error(got, interval).filter(|_| !unwritten) {
            self.outcome.worst_error = self.outcome.worst_error.max(error);
            return;
        }
        self.wrong += 1;
        if self.first_wrong.len() < EXAMPLES {
            let bound = model.bound(interval);
            let expected = if bound == 0.0 {
                model.format.round(interval.value)
            } else {
                interval.value
            };
            self.first_wrong.push(Mismatch {
                batch: Some(at.batch),
                row: at.row,
                col: at.col,
                got,
                expected,
                bound,
                unwritten,
            });
        }
    }

    /// Adds to each tally that of some later elements.
    pub fn each_then(mut tallies: Vec<Self>, later: Vec<Self>) -> Vec<Self> {
        for (tally, later) in tallies.iter_mut().zip(later) {
            tally.outcome = tally.outcome.then(later.outcome);
            tally.wrong += later.wrong;
            tally.first_wrong.extend(later.first_wrong);
            tally.first_wrong.truncate(EXAMPLES);
        }
        tallies
    }

    pub fn verdict(
        mut self,
        output: &str,
        has_batches: bool,
        hash: u64,
    ) -> Result<Outcome, CheckError> {
        if self.wrong > 0 {
            for mismatch in &mut self.first_wrong {
                mismatch.batch = mismatch.batch.filter(|_| has_batches);
            }
            return Err(CheckError::Wrong {
                output: output.to_owned(),
                count: self.wrong,
                total: self.outcome.elements,
                first: self.first_wrong,
            });
        }
        Ok(Outcome {
            hash,
            ..self.outcome
        })
    }
}

/// The outcome of each output, or else the failures of all that have one.
pub(crate) fn verdicts(
    tallies: Vec<Tally>,
    outputs: &[Output],
    has_batches: bool,
    hash: impl Fn(usize) -> Result<u64, CheckError>,
) -> Result<Vec<Outcome>, CheckError> {
    let (mut outcomes, mut failures) = (Vec::new(), Vec::new());
    for (index, (tally, output)) in tallies.into_iter().zip(outputs).enumerate() {
        match tally.verdict(&output.arg.name, has_batches, hash(index)?) {
            Ok(outcome) => outcomes.push(outcome),
            Err(failure) => failures.push(failure),
        }
    }
    match failures.len() {
        0 => Ok(outcomes),
        1 => Err(failures.remove(0)),
        _ => Err(CheckError::WrongOutputs(failures)),
    }
}
