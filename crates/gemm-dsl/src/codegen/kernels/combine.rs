//! The accumulators of a combination: each token's weighted results, added in the order of its choices.

use super::elementwise;
use crate::codegen::epilogue::{Run, RunValues};
use crate::codegen::param;
use crate::codegen::util::address::line_address;
use crate::format::DType;
use crate::plan::{CombinePlan, OutputPlan, Param, Summand, UNIT};
use crate::ptx::{Address, Branch, Cmp, Global, Ptx, Reg};

/// The choices of a run whose loads are in flight together.
const AT_ONCE: usize = 8;

pub fn emit(ptx: &Ptx, output: &OutputPlan, plan: CombinePlan) {
    elementwise::emit(ptx, output, |runs| {
        let zeros = |_| std::array::from_fn(|_| ptx.copy(0.0_f32));
        let sums = Vec::from_iter(runs.iter().map(zeros));
        let adder = Adder { ptx, plan };
        ptx.if_else(
            "by_elements",
            ptx.test(param(ptx, Param::WholeRuns), Cmp::Ne, 0),
            || adder.by_vectors(runs, &sums),
            || (runs.iter().zip(&sums)).for_each(|(&run, sums)| adder.by_elements(run, sums)),
        );
        sums
    });
}

struct Adder<'a> {
    ptx: &'a Ptx,
    plan: CombinePlan,
}

/// Four results and their weight. Where they are not wanted, nothing is read and the weight is 0.
#[derive(Clone, Copy)]
struct Term {
    from: Global,
    weight: Reg<f32>,
    is_wanted: Reg<bool>,
}

impl Adder<'_> {
    /// All places are loaded before any result, so a thread waits for memory only twice. Where most experts
    /// are another GPU's, the kernel would be bound by adding zeros, so it branches past their choices.
    fn by_vectors(&self, runs: &[Run], sums: &[RunValues<f32>]) {
        let ptx = self.ptx;
        let choices = Vec::from_iter(0..self.plan.top_k);
        let mut turns = choices.chunks(AT_ONCE).peekable();
        while let Some(choices) = turns.next() {
            let mut terms = Vec::new();
            for (&run, sums) in runs.iter().zip(sums) {
                let routed = choices.iter().map(|&it| self.routed(run, ptx.copy(it)));
                let shared = turns.peek().is_none().then(|| self.shared(run));
                terms.extend(routed.chain(shared).map(|term| (term, sums)));
            }
            let loaded = Vec::from_iter(terms.iter().map(|it| self.load_vector(it.0)));
            for ((term, sums), words) in terms.into_iter().zip(loaded) {
                ptx.if_then("elsewhere", Branch::Divergent, term.is_wanted, || {
                    let values = words.into_iter().flat_map(|word| self.widen(word));
                    for (&sum, value) in sums.iter().zip(values) {
                        ptx.add_product(sum, term.weight, value);
                    }
                });
            }
        }
    }

    /// The same sums, where a run may be unaligned or pass the last column.
    fn by_elements(&self, run: Run, sums: &RunValues<f32>) {
        let (ptx, bytes) = (self.ptx, self.plan.dtype.bytes());
        let add = |term: Term| {
            for (index, &sum) in (0..).zip(sums) {
                let column = ptx.offset(run.at.column, index);
                let exists = ptx.test(column, Cmp::Lt, param(ptx, Param::N));
                let from = term.from.plus(index * bytes);
                let word = ptx.load_bytes_if(ptx.and(term.is_wanted, exists), from, bytes);
                ptx.add_product(sum, term.weight, self.widen(word)[0]);
            }
        };
        ptx.for_each("choice", 0..self.plan.top_k, 1, |choice| {
            add(self.routed(run, choice));
        });
        add(self.shared(run));
    }

    fn routed(&self, run: Run, choice: Reg<u32>) -> Term {
        let ptx = self.ptx;
        let of_choice = |matrix: Summand| {
            let line = line_address(ptx, matrix.params(), run.at.row);
            Global(ptx.mad_wide(choice, 4, line), 0)
        };
        let [place] = ptx.load_if(run.is_wanted, of_choice(Summand::Places), u32::MAX);
        let [weight] = ptx.load_if(run.is_wanted, of_choice(Summand::Weights), 0.0_f32);
        let is_wanted = ptx.test(place, Cmp::Lt, param(ptx, Param::ResultRows));
        Term {
            from: self.at(Summand::Results, place, run),
            weight: ptx.select(is_wanted, weight, 0.0),
            is_wanted,
        }
    }

    fn shared(&self, run: Run) -> Term {
        let ptx = self.ptx;
        let [low, high] = ptx.split(ptx.param(Summand::Shared.name()));
        Term {
            from: self.at(Summand::Shared, run.at.row, run),
            weight: ptx.copy(1.0),
            is_wanted: ptx.and(run.is_wanted, ptx.test(ptx.or(low, high), Cmp::Ne, 0)),
        }
    }

    fn at(&self, matrix: Summand, row: Reg<u32>, run: Run) -> Global {
        let line = line_address(self.ptx, matrix.params(), row);
        Global(
            self.ptx
                .mad_wide(run.at.column, self.plan.dtype.bytes(), line),
            0,
        )
    }

    fn load_vector(&self, term: Term) -> Vec<Reg<u32>> {
        const WORDS: usize = UNIT as usize;
        let (
            ptx,
            Term {
                from, is_wanted, ..
            },
        ) = (self.ptx, term);
        match self.plan.dtype {
            DType::F32 => ptx.load_if::<_, u32, WORDS>(is_wanted, from, 0).to_vec(),
            _ => (ptx.load_if::<_, u32, { WORDS / 2 }>(is_wanted, from, 0)).to_vec(),
        }
    }

    /// The values in a word.
    fn widen(&self, word: Reg<u32>) -> Vec<Reg<f32>> {
        let ptx = self.ptx;
        match self.plan.dtype {
            DType::F32 => vec![ptx.reinterpret(word)],
            dtype => ptx.halves(word).map(|half| ptx.widen(dtype, half)).to_vec(),
        }
    }
}
