//! Stores runs of results straight from registers to a matrix, at any alignment.

use super::argument::{Argument, is_aligned, misalignment};
use super::{Edges, Owner, Unit};
use crate::codegen::epilogue::pairs::Pairs;
use crate::codegen::param;
use crate::codegen::util::words::{round, store_element};
use crate::format::DType;
use crate::plan::{OutputPlan, Param, UNIT};
use crate::ptx::{Branch, Cmp, Global, Number, Ptx, Reg};
use crate::target::VECTOR_BYTES;

/// `out`, or a further matrix.
#[derive(Clone, Copy)]
pub struct Destination {
    /// It is `out` if it has none.
    argument: Option<Argument>,
    pub owner: Owner,
    pub dtype: DType,
    pub pairs: Pairs,
    /// The columns of the product that make one of its own.
    pub pairing: u32,
}

impl Destination {
    /// For a matrix that takes so many results of each evaluation.
    pub fn new(
        output: &OutputPlan,
        argument: Option<Argument>,
        owner: Owner,
        dtype: DType,
        results: u32,
    ) -> Self {
        let (pairs, pairing) = (Pairs::new(output, results), output.pairing() / results);
        Self {
            argument,
            owner,
            dtype,
            pairs,
            pairing,
        }
    }

    /// Stores the results of a unit's evaluations.
    pub fn store_unit<S: Number>(&self, ptx: &Ptx, unit: Unit, results: &[Vec<Reg<S>>]) {
        let starts = self.pairs.runs(UNIT);
        let mut runs = vec![Vec::new(); starts.len()];
        for (index, results) in (0..).zip(results) {
            for ((run, _), &result) in self.pairs.in_runs(UNIT, index).into_iter().zip(results) {
                runs[run].push(result);
            }
        }
        let (line, first) = (
            self.line(ptx, unit.at.row),
            self.pairs.column(ptx, unit.at.column),
        );
        for (start, run) in starts.into_iter().zip(runs) {
            let words = round(ptx, self.dtype, &run);
            self.store_run(
                ptx,
                (unit.is_wanted, unit.edges),
                line,
                ptx.offset(first, start),
                &words,
            );
        }
    }

    pub fn misalignment(&self, ptx: &Ptx) -> Reg<u64> {
        let [first, second] = [0, 1].map(|row| self.line(ptx, ptx.copy(row)));
        misalignment(ptx, first, second)
    }

    /// The address of a row.
    pub fn line(&self, ptx: &Ptx, row: Reg<u32>) -> Reg<u64> {
        match self.argument {
            Some(argument) => argument.line(ptx, row),
            None => self.owner.out_row(ptx, row),
        }
    }

    /// Stores those of some adjacent elements that the matrix has: as vectors, if it can.
    pub fn store_run(
        &self,
        ptx: &Ptx,
        (is_wanted, edges): (Reg<bool>, Edges),
        line: Reg<u64>,
        column: Reg<u32>,
        words: &[Reg<u32>],
    ) {
        let (size, bytes) = (self.dtype.bytes(), 4 * words.len() as u32);
        let columns = param(ptx, Param::columns(self.pairing));
        let has_column = |offset| ptx.test(ptx.offset(column, offset), Cmp::Lt, columns);
        let target = ptx.mad_wide(column, size, line);
        if edges == Edges::Clear {
            return ptx.when(is_wanted, || ptx.store(Global(target, 0), words));
        }
        let is_vector = ptx.and(
            is_aligned(ptx, line, bytes.min(VECTOR_BYTES)),
            has_column(bytes / size - 1),
        );
        ptx.when(ptx.and(is_wanted, is_vector), || {
            ptx.store(Global(target, 0), words)
        });
        let is_at_edge = ptx.and(is_wanted, ptx.not(is_vector));
        ptx.if_then("stored", Branch::Divergent, is_at_edge, || {
            for index in 0..bytes / size {
                ptx.when(has_column(index), || {
                    store_element(ptx, Global(target, index * size), words, index, size)
                });
            }
        });
    }
}
