//! A plan in words, for `gemm explain` and for the docs of generated items.

use std::fmt;

use super::{
    Choice, CopyPlan, CostModel, KernelPlan, Partition, Plan, ScaleRole, Scheme, Size, TiledPlan,
    Warps,
};
use crate::epilogue::Body;
use crate::hardware::{Machine, SHARED_BYTES};
use crate::text::thousands;
use crate::{Batch, DType, Major, Matrix, Problem, Scale, Shape, Side};

const MACHINE: Machine = Machine::H100;

struct Explanation<'a> {
    plan: &'a Plan,
    size: Option<Size>,
}

impl Plan {
    /// Describes the kernels, or the one that an H100 would take for dense matrices of a shape.
    pub fn explain(&self, size: Option<Size>) -> impl fmt::Display {
        Explanation { plan: self, size }
    }

    /// Why no matrices can have this shape, if none can.
    pub fn shape_fault(&self, shape: Shape) -> Option<String> {
        let packing = Side::BOTH.into_iter().find_map(|side| {
            let operand = self.spec.operand(side);
            let (name, length) = if operand.is_mn_major {
                (side.of(["M", "N"]), side.rows(shape))
            } else {
                ("K", shape.k)
            };
            (!length.is_multiple_of(operand.dtype.packing())).then(|| {
                format!(
                    "`{}` packs two values in a byte along {name}, which must be even",
                    side.name()
                )
            })
        });
        let is_unpaired =
            self.spec.epilogue.as_ref().is_some_and(|it| it.is_gated) && shape.n % 2 == 1;
        packing.or_else(|| {
            is_unpaired.then(|| "the epilogue takes columns in pairs, so N must be even".to_owned())
        })
    }
}

fn line(f: &mut fmt::Formatter<'_>, label: &str, text: impl fmt::Display) -> fmt::Result {
    writeln!(f, "{label:<15}{text}")
}

impl fmt::Display for Explanation<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        line(f, "declaration", &self.plan.spec)?;
        match self.size {
            None => list_kernels(f, self.plan),
            Some(size) => describe_launch(f, self.plan, size),
        }
    }
}

fn list_kernels(f: &mut fmt::Formatter<'_>, plan: &Plan) -> fmt::Result {
    line(f, "arch", plan.kernels[0].arch())?;
    let width = plan
        .kernels
        .iter()
        .map(|kernel| kernel.name().len())
        .max()
        .unwrap_or(0);
    writeln!(
        f,
        "\n{:width$}  stages  threads  registers  shared memory  K splits",
        "kernel"
    )?;
    for kernel in &plan.kernels {
        write!(f, "{:width$}", kernel.name())?;
        match kernel {
            KernelPlan::Tiled(tiled) => {
                let TiledPlan { stages, shared, .. } = &**tiled;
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
            KernelPlan::Copy(CopyPlan::Repack(_)) => {
                writeln!(f, "  copies an operand that TMA cannot address")
            }
            KernelPlan::Copy(CopyPlan::Transpose) => writeln!(f, "  makes an FP8 operand K-major"),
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
    if let Some(fault) = plan.shape_fault(shape) {
        return line(f, "kernel", format!("none: {fault}"));
    }
    if shape.m == 0 || shape.n == 0 || batches == 0 {
        return line(f, "kernel", "none: the output is empty");
    }
    let choice = plan.select(size, MACHINE);
    let (kernel, tiled) = (&plan.kernels[choice.kernel], plan.tiled(choice));
    let partition = Partition::new(tiled, size, choice.splits, MACHINE);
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
        format!("{} for {}", kernel.name(), kernel.arch()),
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

fn describe_kernel(
    f: &mut fmt::Formatter<'_>,
    plan: &TiledPlan,
    partition: &Partition,
) -> fmt::Result {
    let TiledPlan { tile, shared, .. } = plan;
    let Warps {
        threads, registers, ..
    } = plan.warps;
    match partition.tile_columns {
        columns if plan.narrows && columns < tile.n => line(
            f,
            "tile",
            format!("{tile}, narrowed to {columns} columns to fill the SMs"),
        ),
        _ => line(f, "tile", tile),
    }?;
    let depth = plan.cluster_size(partition.splits) / plan.sharing_ctas();
    line(
        f,
        "cluster",
        format!("{}x{}x{depth}", plan.cluster_m, plan.cluster_n),
    )?;
    line(
        f,
        "stages",
        format!("{} of {} bytes", plan.stages, thousands(shared.stage_bytes)),
    )?;
    line(
        f,
        "shared memory",
        format!(
            "{} of {} bytes",
            thousands(shared.total),
            thousands(SHARED_BYTES)
        ),
    )?;
    line(
        f,
        "threads",
        format!("{}, of which {} multiply", threads, plan.consumer_threads()),
    )?;
    let (producer, consumer) = (registers.producer, registers.consumer);
    line(
        f,
        "registers",
        format!("at most {producer} a producer thread, {consumer} a consumer"),
    )?;
    plan.store.iter().try_for_each(|store| {
        let (deferred, all) = (
            store.deferred.len(),
            store.deferred.len() + store.immediate.len(),
        );
        line(
            f,
            "stores",
            format!("{deferred} of a warp's {all} are deferred into the next tile"),
        )
    })
}

fn describe_arithmetic(f: &mut fmt::Formatter<'_>, plan: &TiledPlan) -> fmt::Result {
    let arithmetic = &plan.arithmetic;
    let [a, b] = arithmetic.inputs;
    let promotion = plan
        .step()
        .map(|step| format!(", promoted to f32 every {step} of K"));
    line(
        f,
        "tensor cores",
        format!("{a} by {b}{}", promotion.unwrap_or_default()),
    )?;
    if plan.decodes() {
        line(f, "decode", "`b` in registers, read at its stored size")?;
    }
    for side in Side::BOTH
        .into_iter()
        .filter(|side| side.of(arithmetic.operands).scale != Scale::None)
    {
        let how = match arithmetic.role(side) {
            Some(ScaleRole::Folded) => "are folded into the decoded values",
            Some(ScaleRole::Step) => "multiply the sums of each step",
            Some(ScaleRole::Final) | None => "multiply the sums",
        };
        line(f, "scales", format!("those of `{}` {how}", side.name()))?;
    }
    Ok(())
}

fn describe_epilogue(f: &mut fmt::Formatter<'_>, plan: &TiledPlan) -> fmt::Result {
    let Some(epilogue) = &plan.output.epilogue else {
        return Ok(());
    };
    let what = match &epilogue.body {
        Body::Expression(expression) => format!(
            "about {} instructions an element",
            expression.instructions()
        ),
        Body::Injected(sites) => format!("one of {sites} injected programs"),
    };
    let place = match plan.scheme {
        _ if plan.store.is_some() => "on the sums in registers",
        Scheme::Cluster => "as the sums leave shared memory",
        _ => "in the reduce kernel",
    };
    line(f, "epilogue", format!("{what}, {place}"))
}

fn describe_grid(
    f: &mut fmt::Formatter<'_>,
    plan: &TiledPlan,
    partition: &Partition,
) -> fmt::Result {
    let size = plan.cluster_size(partition.splits);
    let (wave, clusters) = (
        u64::from(MACHINE.resident_clusters(size)),
        partition.cluster_turns(plan),
    );
    let launched = if plan.scheme == Scheme::Cluster {
        clusters
    } else {
        clusters.min(wave)
    };
    let ctas = thousands(u128::from(launched) * u128::from(size));
    line(f, "grid", format!("{ctas} CTAs in clusters of {size}"))?;
    let tiles = |count: u64| thousands(u128::from(count) * u128::from(plan.sharing_ctas()));
    line(
        f,
        "waves",
        format!(
            "{:.2}, over {}{} tiles",
            clusters as f64 / wave as f64,
            if plan.output.batch == Batch::Grouped {
                "at most "
            } else {
                ""
            },
            tiles(partition.tiles())
        ),
    )?;

    let blocks = format!("{} blocks of {}", thousands(partition.blocks), plan.tile.k);
    let (splits, each) = (
        partition.splits,
        thousands(partition.blocks.div_ceil(partition.splits)),
    );
    let even = |how| format!("{blocks} in {splits} splits of at most {each}, added {how}");
    let text = match plan.scheme {
        Scheme::StreamK if partition.split_tiles() > 0 => format!(
            "{blocks}; the last {} tiles are cut into spans of {}, added by the reduce kernel",
            tiles(partition.split_tiles()),
            thousands(partition.span_length),
        ),
        Scheme::TwoPhase => even("by the reduce kernel"),
        Scheme::Atomic => even("atomically in the workspace"),
        Scheme::Cluster if splits > 1 => even("through the cluster's shared memory"),
        _ => format!("none: one CTA sums all {blocks}"),
    };
    line(f, "K partition", text)
}

fn describe_memory(
    f: &mut fmt::Formatter<'_>,
    plan: &Plan,
    Size { shape, batches }: Size,
    choice: Choice,
) -> fmt::Result {
    let (Shape { m, n, k }, types, layout) = (shape, plan.spec.precision, plan.spec.layout);
    let dense = |dtype: DType, major, rows, cols| match major {
        Major::Row => Matrix::dense(dtype, 0, rows, u32::div_ceil(cols, dtype.packing())),
        Major::Col => Matrix::dense(dtype, 0, cols, u32::div_ceil(rows, dtype.packing())),
    };
    let tiled = plan.tiled(choice);
    let [of_a, of_b] = Side::BOTH.map(|side| {
        if plan.spec.batch.repeats(side) {
            batches
        } else {
            1
        }
    });
    let (a, b, out) = (
        dense(types.a, layout.a, m, k).repeated(of_a),
        dense(types.b, layout.b, k, n).repeated(of_b),
        dense(types.out, Major::Row, m, n / tiled.output.pairing()).repeated(of_a),
    );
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
            CopyPlan::Transpose => (
                "transpose",
                format!(
                    "`{name}`, as FP8 wgmmas need K contiguous: about {time:.1} µs of the estimate"
                ),
            ),
            CopyPlan::Expand(_, to) => (
                "expand",
                format!("`{name}` to {to}: about {time:.1} µs of the estimate"),
            ),
        };
        line(f, label, text)?;
    }
    let problem = Problem {
        shape,
        batches,
        group_ends: 0,
        a,
        b,
        out,
        scales: [None; 2],
        global_scales: [None; 2],
    };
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
        of_b.min(m)
    } else {
        of_b
    });
    let bytes: f64 = [a, b, out].iter().map(|it| it.bytes() as f64).sum();
    let arithmetic = 2.0 * f64::from(of_a) * f64::from(m) * f64::from(n) * f64::from(k)
        / Machine::H100_FLOPS
        / if tiled.arithmetic.is_fp8() { 2.0 } else { 1.0 };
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
