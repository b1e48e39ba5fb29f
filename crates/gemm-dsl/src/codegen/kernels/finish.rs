//! The finish kernel: reduces the parts that the epilogue left in the workspace, in a fixed order.
//!
//! A power of two of a CTA's threads share each result. They take its parts in turn, and then combine their
//! totals as a tree.

use crate::codegen::epilogue::Parts;
use crate::codegen::epilogue::fold::{index_of, is_largest, shift_of, shifted_exp};
use crate::codegen::param;
use crate::codegen::scheduler::{Owner, end_of_first};
use crate::codegen::util::divide::divide;
use crate::codegen::util::words::round;
use crate::expr::{Fold, Operation, Reducer};
use crate::plan::{ArgParam, OutputPlan, Param, ReductionPlan};
use crate::ptx::{Branch, Cmp, Global, Number, Ptx, Reg, Scalar, Shared, Special};
use crate::spec::Batch;

const THREADS: u32 = ReductionPlan::THREADS;

pub fn emit<S: Number>(ptx: &Ptx, output: &OutputPlan) {
    ptx.comment("No kernel of this launch comes before it if the product is empty.");
    let [m, columns] = [Param::M, Param::columns(output.pairing())].map(|it| param(ptx, it));
    ptx.if_then(
        "follows",
        Branch::Uniform,
        ptx.test(ptx.min(m, columns), Cmp::Eq, 0),
        || ptx.wait_for_prerequisites(),
    );
    ptx.continue_launch();
    for plan in output.reductions() {
        let mut work = Work::new(ptx, output, plan);
        ptx.wait_for_prerequisites();
        if plan.batch == Batch::Grouped {
            work.keep_to_groups(ptx);
        }
        let words = work.result::<S>(ptx);
        let to = Global(work.parts.argument().line(ptx, work.result), 0);
        let is_first = ptx.test(work.share, Cmp::Eq, 0);
        ptx.when(ptx.and(work.is_wanted, is_first), || ptx.store(to, &words));
    }
}

/// A thread's share of one reduction.
struct Work<'a> {
    parts: Parts<'a>,
    result: Reg<u32>,
    is_wanted: Reg<bool>,
    /// The threads that share the result, which of them this one is, and how far apart they are.
    sharers: Reg<u32>,
    share: Reg<u32>,
    spacing: Reg<u32>,
    /// The rows that the result is over, if it is not of one.
    rows: [Reg<u32>; 2],
}

impl<'a> Work<'a> {
    fn new(ptx: &Ptx, output: &'a OutputPlan, plan: ReductionPlan) -> Self {
        let mut parts = Parts {
            output,
            plan,
            owner: Owner::default(),
        };
        let log_sharers = ptx.resize(parts.argument().word(ptx, ArgParam::LogSharers));
        let log_spacing = ptx.sub(ptx.copy(THREADS.ilog2()), log_sharers);
        let (thread, spacing) = (
            ptx.special(Special::Thread),
            ptx.shl(ptx.copy(1), log_spacing),
        );
        let (results, below) = (parts.results(ptx), ptx.sub(spacing, 1));
        let (mut cta, mut exists) = (ptx.special(Special::Cta), None);
        if plan.arg.has_batches {
            let each = ptx.max(ptx.shr(ptx.add(results, below), log_spacing), 1);
            let (batch, in_batch) = divide(ptx, cta, each);
            let batches = param(ptx, Param::Batches);
            exists = Some(ptx.test(batch, Cmp::Lt, batches));
            (parts.owner.batch, cta) = (Some(ptx.min(batch, batches)), in_batch);
        }
        // Another reduction may need so many more CTAs that this one's count of results would wrap.
        let cta = ptx.min(cta, ptx.add(ptx.shr(results, log_spacing), 1));
        let result = ptx.mad(cta, spacing, ptx.and(thread, below));
        let is_result = ptx.test(result, Cmp::Lt, results);
        Self {
            parts,
            result,
            is_wanted: exists.map_or(is_result, |it| ptx.and(it, is_result)),
            sharers: ptx.shl(ptx.copy(1), log_sharers),
            share: ptx.shr(thread, log_spacing),
            spacing,
            rows: [ptx.copy(0), param(ptx, Param::M)],
        }
    }

    /// An expert's results are over its own rows, and rows past the last group have none.
    fn keep_to_groups(&mut self, ptx: &Ptx) {
        let Some(expert) = self.parts.owner.batch else {
            let end = end_of_first(ptx, param(ptx, Param::Batches));
            self.is_wanted = ptx.and(self.is_wanted, ptx.test(self.result, Cmp::Lt, end));
            return;
        };
        let [start, end] = [0, 1].map(|more| end_of_first(ptx, ptx.offset(expert, more)));
        let top = ptx.and(start, !(self.parts.output.group_alignment - 1));
        self.rows = [ptx.select(ptx.test(start, Cmp::Lt, end), top, end), end];
    }

    /// The result's first part, and the one after its last.
    fn range(&self, ptx: &Ptx) -> [Reg<u32>; 2] {
        let (parts, [top, end]) = (self.parts, self.rows);
        if parts.plan.reducer.is_of_rows() {
            return [ptx.copy(0), parts.across(ptx)];
        }
        let rows = ptx.add(ptx.sub(end, top), ReductionPlan::PART_ROWS - 1);
        let first = parts.run(ptx, top);
        let runs = [
            first,
            ptx.add(first, ptx.shr(rows, ReductionPlan::PART_ROWS.ilog2())),
        ];
        match parts.plan.reducer.joins_columns() {
            true => runs.map(|run| ptx.mul(run, parts.across(ptx))),
            false => runs,
        }
    }

    /// The result, as the words to store.
    fn result<S: Number>(&self, ptx: &Ptx) -> Vec<Reg<u32>> {
        let plan = self.parts.plan;
        let fold = |fold: Fold, nothing: S, value: &dyn Fn(Reg<bool>, Global) -> Reg<S>| {
            self.reduce(ptx, nothing, value, |x, y| fold.combine(ptx, x, y))
        };
        let of_firsts = |how: Fold, nothing: S| {
            fold(how, nothing, &|exists, part| {
                ptx.load_if::<_, S, 1>(exists, part, nothing)[0]
            })
        };
        let (zero, lowest) = (Fold::Sum.identity::<S>(), Fold::Max.identity::<S>());
        let value = match plan.reducer {
            Reducer::RowSum | Reducer::ColSum => of_firsts(Fold::Sum, zero),
            Reducer::RowMax => of_firsts(Fold::Max, lowest),
            Reducer::MaxAbs => of_firsts(Fold::Max, zero),
            Reducer::RowLogSumExp => {
                let shift = shift_of(ptx, of_firsts(Fold::Max, lowest));
                let sum = fold(Fold::Sum, zero, &|exists, part| {
                    let [largest, sum] = ptx.load_if(exists, part, zero);
                    let scaled = ptx.real::<S>(sum) * shifted_exp(ptx, largest, shift);
                    scaled.only_if(exists, zero).register()
                });
                (ptx.real::<S>(Operation::Ln.lower(ptx, sum)) + shift).register()
            }
            Reducer::RowArgmax => {
                let of_all = of_firsts(Fold::Max, lowest);
                let index = |exists, part| {
                    let [largest, bits] = ptx.load_if(exists, part, zero);
                    let has_it = ptx.and(exists, is_largest(ptx, largest, of_all));
                    ptx.select(has_it, index_of(ptx, bits), u32::MAX)
                };
                let least = self.reduce(ptx, u32::MAX, &index, |x, y| ptx.min(x, y));
                return vec![ptx.select(ptx.test(least, Cmp::Eq, u32::MAX), 0, least)];
            }
        };
        round(ptx, plan.dtype, &[value])
    }

    /// Combines the `value` of each of the result's parts, which is `nothing` if the part does not exist.
    /// Every sharer gets the total.
    fn reduce<T: Scalar>(
        &self,
        ptx: &Ptx,
        nothing: T,
        value: &dyn Fn(Reg<bool>, Global) -> Reg<T>,
        combine: impl Fn(Reg<T>, Reg<T>) -> Reg<T>,
    ) -> Reg<T> {
        let ([first, end], total) = (self.range(ptx), ptx.variable("total", nothing));
        let (part, end) = (
            ptx.variable("part", ptx.add(first, self.share)),
            ptx.select(self.is_wanted, end, 0),
        );
        let Global(address, _) = self.parts.address(ptx, part, self.result);
        let address = ptx.variable("part_address", address);
        let pitch = ptx.mul(self.sharers, self.parts.plan.part_bytes());
        let step = ptx.mad_wide(pitch, self.parts.results(ptx), ptx.copy(0));
        let remains = || ptx.test(part, Cmp::Lt, end);
        ptx.while_loop("next_parts", Branch::Divergent, remains, || {
            let next = |_| {
                let value = value(remains(), Global(address, 0));
                ptx.increase(part, self.sharers);
                ptx.increase(address, step);
                value
            };
            let values = Vec::from_iter((0..ReductionPlan::LOADS).map(next));
            ptx.set(total, values.into_iter().fold(total, &combine));
        });

        let thread = ptx.special(Special::Thread);
        let place = |thread| Shared(ptx.mad(thread, size_of::<T>() as u32, ptx.shared_base()), 0);
        let distance = ptx.variable("distance", self.spacing);
        ptx.while_loop(
            "next_level",
            Branch::Uniform,
            || ptx.test(distance, Cmp::Lt, THREADS),
            || {
                ptx.store(place(thread), &[total]);
                ptx.sync_threads(0, THREADS);
                let [other] = ptx.load(place(ptx.xor(thread, distance)));
                ptx.sync_threads(0, THREADS);
                ptx.set(total, combine(total, other));
                ptx.increase(distance, distance);
            },
        );
        total
    }
}
