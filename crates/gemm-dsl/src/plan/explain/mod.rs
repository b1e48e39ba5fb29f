//! A plan in words, for `gemm explain` and for the docs of generated items.

mod kernel;

use std::fmt;

use kernel::{describe_arithmetic, describe_epilogue, describe_grid, describe_kernel};

use super::{
    Arithmetic, Choice, CopyPlan, CostModel, KernelPlan, Partition, Plan, Scheme, Size, Warps,
};
use crate::hardware::Machine;
use crate::text::thousands;
use crate::{Batch, Builds, DType, Launches, Major, Matrix, Problem, Shape, Side, Spec};

const MACHINE: Machine = Machine::H100;

struct Explanation<'a> {
    spec: &'a Spec,
    plans: &'a [Plan],
    size: Option<Size>,
}

impl Builds {
    /// Describes every build's kernels, or the one that an H100 would take for dense matrices of a shape.
    pub fn explain(&self, size: Option<Size>) -> impl fmt::Display {
        Explanation {
            spec: &self.spec,
            plans: &self.plans,
            size,
        }
    }
}

impl Plan {
    /// Describes the kernels, or the one that an H100 would take for dense matrices of a shape.
    pub fn explain(&self, size: Option<Size>) -> impl fmt::Display {
        Explanation {
            spec: &self.spec,
            plans: std::slice::from_ref(self),
            size,
        }
    }

    /// The dense operations a microsecond that an H100 SXM has in the type that this build multiplies.
    pub fn h100_flops(&self) -> f64 {
        Arithmetic::of(&self.spec).h100_flops()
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

    fn dense_problem(&self, Size { shape, batches }: Size) -> Problem {
        let (Shape { m, n, k }, types, layout) = (shape, self.spec.precision, self.spec.layout);
        let dense = |dtype: DType, major, [rows, cols]: [u32; 2], side| {
            let one = match major {
                Major::Row => Matrix::dense(dtype, 0, rows, cols.div_ceil(dtype.packing())),
                Major::Col => Matrix::dense(dtype, 0, cols, rows.div_ceil(dtype.packing())),
            };
            one.repeated(if self.spec.batch.repeats(side) {
                batches
            } else {
                1
            })
        };

        Problem {
            shape,
            batches,
            a: dense(types.a, layout.a, [m, k], Side::A),
            b: dense(types.b, layout.b, [k, n], Side::B),
            out: dense(
                types.out,
                Major::Row,
                [m, self.spec.output_columns(n)],
                Side::A,
            ),
            scales: [None; 2],
            global_scales: [None; 2],
            group_ends: 0,
        }
    }
}

fn line(f: &mut fmt::Formatter<'_>, label: &str, text: impl fmt::Display) -> fmt::Result {
    writeln!(f, "{label:<15}{text}")
}

impl fmt::Display for Explanation<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        line(f, "declaration", self.spec)?;
        if let Some(size) = self.size {
            return describe_launch(f, &self.plans[0], size);
        }
        for (index, plan) in self.plans.iter().enumerate() {
            f.write_str(if index > 0 { "\n" } else { "" })?;
            list_kernels(f, plan)?;
        }
        Ok(())
    }
}

fn list_kernels(f: &mut fmt::Formatter<'_>, plan: &Plan) -> fmt::Result {
    line(f, "arch", plan.arch)?;
    let width = plan
        .kernels
        .iter()
        .map(|kernel| plan.module_name(kernel).len())
        .max()
        .unwrap_or(0);
    writeln!(
        f,
        "\n{:width$}  stages  threads  registers  shared memory  K splits",
        "kernel"
    )?;
    for kernel in &plan.kernels {
        write!(f, "{:width$}", plan.module_name(kernel))?;
        match kernel {
            KernelPlan::Tiled(tiled) => {
                let shared = tiled.shared;
                let stages = tiled.stages.min(shared.staging / shared.stage_bytes);
                let Warps {
                    threads, registers, ..
                } = tiled.warps;
                let splits = match (tiled.scheme, tiled.splits) {
                    (Scheme::StreamK, _) | (_, None) => "by shape".to_owned(),
                    (_, Some(splits)) => splits.to_string(),
                };
                let (registers, shared) = (registers.consumer, thousands(shared.total));
                writeln!(
                    f,
                    "  {stages:6}  {threads:7}  {registers:9}  {shared:>13}  {splits:>8}"
                )
            }
            KernelPlan::Reduce(_) => writeln!(f, "  adds partial sums from the workspace"),
            KernelPlan::Copy(CopyPlan::Repack(_)) if plan.arch.is_portable() => {
                writeln!(f, "  copies an operand whose lines are not aligned")
            }
            KernelPlan::Copy(CopyPlan::Repack(_)) => {
                writeln!(f, "  copies an operand that TMA cannot address")
            }
            KernelPlan::Copy(CopyPlan::Transpose(_)) => writeln!(f, "  makes an operand K-major"),
            KernelPlan::Copy(CopyPlan::Expand(..)) => {
                writeln!(f, "  decodes a narrow operand into the workspace")
            }
        }?;
    }
    Ok(())
}

fn describe_launch(f: &mut fmt::Formatter<'_>, plan: &Plan, size: Size) -> fmt::Result {
    let Size { shape, batches } = size;
    let times = match plan.spec.batch {
        Batch::Single => String::new(),
        Batch::Strided => format!(" in each of {} batches", thousands(batches)),
        Batch::Grouped => format!(" over {} experts", thousands(batches)),
    };
    line(
        f,
        "shape",
        format!(
            "{shape}{times}, dense, on an H100 SXM with {} SMs",
            MACHINE.sms
        ),
    )?;
    if let Some(fault) = plan.size_fault(size) {
        return line(f, "kernel", format!("none: {fault}"));
    }
    if shape.m == 0 || shape.n == 0 || batches == 0 {
        return line(f, "kernel", "none: the output is empty");
    }
    let choice = plan.select(size, MACHINE);
    let (kernel, tiled) = (&plan.kernels[choice.kernel], plan.tiled(choice));
    let partition = Partition::new(tiled, size, choice, MACHINE);
    let estimate = |choice| plan.estimate(size, choice, MACHINE, &CostModel::H100);
    let best_of = |is_wanted: &dyn Fn(Choice) -> bool| {
        let times = plan
            .choices(size, MACHINE)
            .filter(|&it| is_wanted(it))
            .map(estimate);
        times.min_by(f64::total_cmp)
    };
    let time = estimate(choice);

    line(
        f,
        "kernel",
        format!("{} for {}", plan.module_name(kernel), plan.arch),
    )?;
    let ways = plan.choices(size, MACHINE).count();
    let why = match best_of(&|other| other != choice) {
        None => "it is the only way that the declaration allows".to_owned(),
        Some(next) => {
            format!("the fastest estimate of {ways} ways: {time:.1} µs, and the next {next:.1} µs")
        }
    };
    line(f, "why", why)?;
    describe_kernel(f, tiled, &partition)?;
    describe_arithmetic(f, tiled)?;
    describe_epilogue(f, tiled)?;
    describe_grid(f, tiled, &partition)?;

    let splits_k =
        |choice: Choice| choice.splits > 1 || plan.tiled(choice).scheme == Scheme::StreamK;
    let cooperation = match (best_of(&splits_k), best_of(&|it| !splits_k(it))) {
        (None, _) => "none that the declaration allows applies to this shape".to_owned(),
        (Some(split), alone) => {
            let alone = alone.unwrap_or_else(|| {
                estimate(Choice {
                    splits: 1,
                    ..choice
                })
            });
            let verdict = if split < alone {
                "pays"
            } else {
                "does not pay"
            };
            let times = format!("{split:.1} µs with K split, {alone:.1} µs without");
            format!(
                "{verdict}: an estimated gain of {:.2}x ({times})",
                alone / split
            )
        }
    };
    line(f, "cooperation", cooperation)?;
    describe_memory(f, plan, size, choice)
}

fn describe_memory(
    f: &mut fmt::Formatter<'_>,
    plan: &Plan,
    size: Size,
    choice: Choice,
) -> fmt::Result {
    let (problem, tiled) = (plan.dense_problem(size), plan.tiled(choice));
    let Problem {
        shape: Shape { m, n, k },
        a,
        b,
        out,
        ..
    } = problem;
    for (side, matrix) in Side::BOTH.into_iter().zip([a, b]) {
        let kernel = tiled.copy(side);
        let Some(copy) = matrix.copy(kernel, 0) else {
            continue;
        };
        let (name, pitch) = (side.name(), thousands(matrix.pitch_bytes));
        let time = CostModel::H100.copy_time(matrix.bytes() as f64 + copy.bytes() as f64);
        let (label, text) = match kernel {
            CopyPlan::Repack(_) => (
                "repack",
                format!(
                    "`{name}`, as its pitch of {pitch} bytes is no multiple of 16: about {time:.1} µs more"
                ),
            ),
            CopyPlan::Transpose(_) => (
                "transpose",
                format!(
                    "`{name}`, as the tensor cores need K contiguous in {}: about {time:.1} µs of the estimate",
                    side.of(tiled.arithmetic.inputs)
                ),
            ),
            CopyPlan::Expand(_, to) => (
                "expand",
                format!("`{name}` to {to}: about {time:.1} µs of the estimate"),
            ),
        };
        line(f, label, text)?;
    }
    line(
        f,
        "workspace",
        format!(
            "{} bytes",
            thousands(plan.job(&problem, choice, MACHINE).workspace_bytes())
        ),
    )?;

    // An expert with no rows is not read.
    let b = b.repeated(if plan.spec.batch == Batch::Grouped {
        size.batches.min(m)
    } else {
        size.batches
    });
    let bytes: f64 = [a, b, out].iter().map(|it| it.bytes() as f64).sum();
    let arithmetic =
        2.0 * f64::from(out.batches.count) * f64::from(m) * f64::from(n) * f64::from(k)
            / plan.h100_flops();
    let memory = bytes / Machine::H100_BYTES;
    let bound = if arithmetic > memory {
        "arithmetic"
    } else {
        "memory"
    };
    line(
        f,
        "roofline",
        format!(
            "bound by {bound}: {arithmetic:.1} µs of arithmetic, {memory:.1} µs of memory traffic"
        ),
    )
}
