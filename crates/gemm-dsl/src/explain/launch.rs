//! The lines about a launch: which kernel it takes and why, and the memory that it moves.

use super::{MACHINE, Report};
use crate::heuristics::cost;
use crate::heuristics::pieces::split_us;
use crate::launch::Problem;
use crate::plan::{Choice, CopyPlan, MainloopPlan, Partition, Plan, Schedule, Size};
use crate::spec::{Batch, Shape, Side};
use crate::target::Machine;
use crate::text::thousands;

impl Report {
    pub(super) fn launch(&mut self, plan: &Plan, size: Size) {
        let Size { shape, batches } = size;
        let times = match plan.spec.batch {
            Batch::Single => String::new(),
            Batch::Strided => format!(" in each of {} batches", thousands(batches)),
            Batch::Grouped | Batch::GroupedK => format!(" over {} experts", thousands(batches)),
        };
        let gpu = format!("an H100 SXM with {} SMs", MACHINE.sms);
        self.line("shape", format!("{shape}{times}, dense, on {gpu}"));
        if let Some(fault) = plan.size_fault(size) {
            return self.line("kernel", format!("none: {fault}"));
        }
        if shape.m == 0 || shape.n == 0 || batches == 0 {
            return self.line("kernel", "none: the output is empty");
        }

        let choice = plan.select(size, MACHINE);
        let name = plan.module_name(&plan.kernels[choice.kernel]);
        self.line("kernel", format!("{name} for {}", plan.arch));
        self.line("why", why(plan, size, choice));
        let problem = plan.dense_problem(size);
        match plan.chosen_small(choice) {
            Some((kernel, tile)) => self.small(kernel, tile, size),
            None => self.pipelined(plan, choice, &problem),
        }
        let workspace = plan.job(&problem, choice, MACHINE).workspace_bytes();
        self.line("workspace", format!("{} bytes", thousands(workspace)));
        self.line("roofline", roofline(plan, &problem));
    }

    fn pipelined(&mut self, plan: &Plan, choice: Choice, problem: &Problem) {
        let (kernel, size) = (plan.chosen(choice), problem.size());
        let partition = Partition::new(kernel, size, choice, MACHINE);
        self.resources(kernel, &partition);
        self.mainloop(&kernel.mainloop);
        self.epilogue(&kernel.epilogue);
        self.scheduler(&kernel.scheduler, &partition);
        self.line("split-K", split_k_verdict(plan, size, choice));
        self.copies(&kernel.mainloop, problem);
        if let Some(standby) = plan.standby(size, choice, MACHINE) {
            let name = plan.module_name(&plan.kernels[standby.kernel]);
            let when = match kernel.needs_standby() {
                true => "the values are beyond the pieces, or there is no workspace for them",
                false => "there is no workspace for the pieces",
            };
            self.line("standby", format!("{name}, if {when}"));
        }
    }

    fn copies(&mut self, mainloop: &MainloopPlan, problem: &Problem) {
        let copy = |side| {
            let (kernel, matrix) = (mainloop.copy(side)?, problem.operand(side));
            Some((side, kernel, matrix, matrix.copy(kernel, 0)?))
        };
        let copies = Vec::from_iter(Side::BOTH.into_iter().filter_map(copy));
        for &(side, kernel, matrix, copy) in &copies {
            let (name, pitch) = (side.name(), thousands(matrix.pitch_bytes));
            let input = side.of(mainloop.arithmetic.inputs);
            let mut time = cost::copy_us(matrix.bytes() as f64 + copy.bytes() as f64, copies.len());
            let (label, why, counted) = match kernel {
                CopyPlan::Repack(_) => (
                    "repack",
                    format!(", as its pitch of {pitch} bytes is no multiple of 16"),
                    "more",
                ),
                CopyPlan::Transpose(_) if mainloop.batch == Batch::GroupedK => (
                    "transpose",
                    ", as a load cannot start amid a line along K".to_owned(),
                    "of the estimate",
                ),
                CopyPlan::Transpose(_) => (
                    "transpose",
                    format!(", as the tensor cores need K contiguous in {input}"),
                    "of the estimate",
                ),
                CopyPlan::Split(pieces, _) => {
                    time = split_us(pieces, problem.size(), mainloop.batch, side);
                    let into = format!(" into {} pieces of {input}", pieces.count());
                    ("split", into, "of the estimate")
                }
                CopyPlan::Measure(_) => unreachable!("it is part of a split"),
                CopyPlan::Expand(_, to) => ("expand", format!(" to {to}"), "of the estimate"),
                CopyPlan::Sort(..) | CopyPlan::GatherAndSort(_) => {
                    unreachable!("only weights can ask for that, and not a plan")
                }
            };
            self.line(
                label,
                format!("`{name}`{why}: about {time:.1} µs {counted}"),
            );
        }
    }
}

/// The least estimate among some of the ways to run a size.
fn best(plan: &Plan, size: Size, is_wanted: impl FnMut(&Choice) -> bool) -> Option<f64> {
    let choices = plan.choices(size, MACHINE).filter(is_wanted);
    let times = choices.map(|choice| plan.estimate(size, choice, MACHINE));
    times.min_by(f64::total_cmp)
}

fn why(plan: &Plan, size: Size, choice: Choice) -> String {
    let Some(next) = best(plan, size, |&other| other != choice) else {
        return "it is the only way that the declaration allows".to_owned();
    };
    let ways = plan.choices(size, MACHINE).count();
    let time = plan.estimate(size, choice, MACHINE);
    format!("the fastest estimate of {ways} ways: {time:.1} µs, and the next {next:.1} µs")
}

fn split_k_verdict(plan: &Plan, size: Size, choice: Choice) -> String {
    let splits_k = |&it: &Choice| {
        it.splits > 1
            || (!plan.is_small(it) && plan.chosen(it).scheduler.schedule == Schedule::StreamK)
    };
    let Some(split) = best(plan, size, splits_k) else {
        return "none that the declaration allows applies to this shape".to_owned();
    };
    let unsplit = Choice {
        splits: 1,
        ..choice
    };
    let alone = best(plan, size, |it| !splits_k(it))
        .unwrap_or_else(|| plan.estimate(size, unsplit, MACHINE));
    let verdict = if split < alone {
        "pays"
    } else {
        "does not pay"
    };
    let (gain, times) = (
        alone / split,
        format!("{split:.1} µs with K split, {alone:.1} µs without"),
    );
    format!("{verdict}: an estimated gain of {gain:.2}x ({times})")
}

fn roofline(plan: &Plan, problem: &Problem) -> String {
    let (Shape { m, n, k }, out) = (problem.shape, problem.out);
    let b = problem.b.repeated(match plan.spec.batch {
        // An expert with no rows is not read.
        Batch::Grouped => problem.batches.min(m),
        Batch::GroupedK => 1,
        _ => problem.batches,
    });
    let bytes: f64 = [problem.a, b, out].iter().map(|it| it.bytes() as f64).sum();
    let repeats = match plan.spec.batch {
        Batch::GroupedK => 1,
        _ => out.batches.count,
    };
    let products: f64 = [repeats, m, n, k].map(f64::from).iter().product();
    let arithmetic = 2.0 * products / plan.h100_flops_per_us();
    let memory = bytes / Machine::H100_BYTES_PER_US;
    let bound = if arithmetic > memory {
        "arithmetic"
    } else {
        "memory"
    };
    format!("bound by {bound}: {arithmetic:.1} µs of arithmetic, {memory:.1} µs of memory traffic")
}
