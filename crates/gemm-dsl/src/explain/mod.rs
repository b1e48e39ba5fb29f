//! A plan in words, for `gemm explain` and for the docs of generated items.

mod kernel;
mod launch;
mod small;
mod summary;

use std::fmt;

use crate::format::OperandFormat;
use crate::heuristics::Builds;
use crate::launch::{Launches, Matrix, PackedMatrix, Problem};
use crate::plan::{CopyPlan, KernelPlan, ModulePlan, Plan, Schedule, Size};
use crate::spec::{Batch, Side, Spec};
use crate::target::{Feature, Machine};
use crate::text::thousands;

const MACHINE: Machine = Machine::H100;

/// Lines of text, most of which have a label.
struct Report(Vec<String>);

impl Builds {
    /// Describes every build's kernels, or the one that an H100 would take for dense matrices of a
    /// shape.
    pub fn explain(&self, size: Option<Size>) -> String {
        Report::of(&self.spec, &self.plans, size)
    }
}

impl Plan {
    /// Describes the kernels, or the one that an H100 would take for dense matrices of a shape.
    pub fn explain(&self, size: Option<Size>) -> String {
        Report::of(&self.spec, std::slice::from_ref(self), size)
    }

    /// The dense operations a microsecond that an H100 SXM has in the type that this build multiplies.
    pub fn h100_flops_per_us(&self) -> f64 {
        let rates = self
            .family()
            .map(|it| it.mainloop.arithmetic.h100_flops_per_us());
        rates.fold(0.0, f64::max)
    }

    /// Why dense matrices of a size cannot be multiplied, if they cannot.
    pub fn size_fault(&self, size: Size) -> Option<String> {
        self.spec.shape_fault(size.shape).or_else(|| {
            let problem = self.dense_problem(size);
            let job = self.job(&problem, self.select(size, MACHINE), MACHINE);
            job.launches(0, &[], &mut Launches::new())
                .err()
                .map(|error| error.to_string())
        })
    }

    fn dense_problem(&self, Size { shape, batches }: Size) -> Problem<'static> {
        let batches_of = |side| {
            if self.spec.batch.repeats(side) {
                batches
            } else {
                1
            }
        };
        let [a, b] = Side::BOTH.map(|side| {
            if let (Side::B, Some(format)) = (side, self.packed_format()) {
                return PackedMatrix::new(format, [batches_of(side), shape.n, shape.k], 0).tiles();
            }
            let OperandFormat {
                dtype, is_mn_major, ..
            } = self.spec.operand(side);
            let (lines, length) = match is_mn_major {
                true => (shape.k, side.rows(shape)),
                false => (side.rows(shape), shape.k),
            };
            Matrix::dense(dtype, 0, lines, length.div_ceil(dtype.packing()))
                .repeated(batches_of(side))
        });
        let columns = self.spec.output_columns(shape.n);
        let out =
            Matrix::dense(self.spec.precision.out, 0, shape.m, columns).repeated(
                match self.spec.batch.of_output() {
                    Batch::Strided => batches,
                    _ => 1,
                },
            );
        Problem {
            shape,
            batches,
            a,
            b,
            out,
            args: &[],
            summands: None,
            notes: Default::default(),
        }
    }
}

impl Report {
    fn of(spec: &Spec, plans: &[Plan], size: Option<Size>) -> String {
        let mut report = Self(Vec::new());
        report.line("declaration", spec);
        match size {
            Some(size) => report.launch(&plans[0], size),
            None => plans.iter().for_each(|plan| report.build(plan)),
        }
        report.0.join("\n").trim_end().to_owned() + "\n"
    }

    fn line(&mut self, label: &str, text: impl fmt::Display) {
        self.0.push(format!("{label:<15}{text}"));
    }

    /// A table of a build's kernels, between empty lines.
    fn build(&mut self, plan: &Plan) {
        self.line("arch", plan.arch);
        let names = plan.kernels.iter().map(|kernel| plan.module_name(kernel));
        let width = names.clone().map(|name| name.len()).max().unwrap_or(0);
        let row = |name: &str, text: &str| format!("{name:width$}  {text}");
        self.0.push(String::new());
        self.0.push(row(
            "kernel",
            "stages  threads  registers  shared memory  K splits",
        ));
        for (name, kernel) in names.zip(&plan.kernels) {
            let text = match kernel {
                ModulePlan::Gemm(kernel) => &numbers(kernel),
                ModulePlan::Small(kernel) => {
                    &format!("small and thin products, in jobs {}", small::how(kernel))
                }
                ModulePlan::Reduce(_) => "adds split-K partials from the workspace",
                ModulePlan::Elementwise(_) => "runs the epilogue alone, if K is 0",
                ModulePlan::Finish(_) => "finishes the epilogue's reductions",
                ModulePlan::Copy(kernel) => &kernel.describe(|it| purpose(plan, it)).join(", and "),
                ModulePlan::Pack(_) => "packs `b`, once",
            };
            self.0.push(row(&name, text));
        }
        self.0.push(String::new());
    }
}

fn purpose(plan: &Plan, copy: CopyPlan) -> &'static str {
    match copy {
        CopyPlan::Repack(_) if plan.arch.has(Feature::Tma) => {
            "copies an operand that TMA cannot address"
        }
        CopyPlan::Repack(_) => "copies an operand whose lines are not aligned",
        CopyPlan::Transpose(_) if plan.spec.batch == Batch::GroupedK => "makes an operand MN-major",
        CopyPlan::Transpose(_) => "makes an operand K-major",
        CopyPlan::Sort(..) | CopyPlan::GatherAndSort(_) => {
            "sorts the K of `a`, if `b` was packed from act-order"
        }
        CopyPlan::Split(..) => "splits an operand into pieces",
        CopyPlan::Measure(_) => "finds the scales of an operand's rows",
        CopyPlan::Expand(..) => "decodes a narrow operand into the workspace",
    }
}

/// The stages of a kernel's widest tile.
fn stages(kernel: &KernelPlan) -> u32 {
    let plan = &kernel.mainloop;
    plan.stages.min(plan.shared.staging / plan.stage.bytes)
}

/// A kernel's cells in that table.
fn numbers(kernel: &KernelPlan) -> String {
    let (plan, schedule) = (&kernel.mainloop, kernel.scheduler.schedule);
    let stages = stages(kernel);
    let (threads, registers) = (plan.warps.threads, plan.warps.registers.consumer);
    let shared = thousands(plan.shared.total);
    let splits = match schedule.splits() {
        Some(splits) if schedule != Schedule::StreamK => splits.to_string(),
        _ => "by shape".to_owned(),
    };
    format!("{stages:6}  {threads:7}  {registers:9}  {shared:>13}  {splits:>8}")
}
