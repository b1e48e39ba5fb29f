//! A plan in words, for `gemm explain` and for the docs of generated items.

use std::fmt;

use super::{KernelPlan, Plan, Tiling, WidePlan};
use crate::Shape;
use crate::hardware::{SHARED_BYTES, h100};
use crate::text::thousands;

struct Explanation<'a> {
    plan: &'a Plan,
    shape: Option<Shape>,
}

impl Plan {
    /// Describes the kernels, and how they would take a shape on an H100.
    pub fn explain(&self, shape: Option<Shape>) -> impl fmt::Display {
        Explanation { plan: self, shape }
    }
}

fn line(f: &mut fmt::Formatter<'_>, label: &str, text: impl fmt::Display) -> fmt::Result {
    writeln!(f, "{label:<15}{text}")
}

impl fmt::Display for Explanation<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let spec = &self.plan.spec;
        line(f, "declaration", spec)?;
        for kernel in &self.plan.kernels {
            let KernelPlan::Wide(wide) = kernel;
            line(
                f,
                "kernel",
                format!("{} for {}", kernel.name(), kernel.arch()),
            )?;
            let why = match spec.tile {
                Some(_) => "the tile is the declared one",
                None => "the largest usual tile that fits moves the least data",
            };
            line(f, "why", why)?;
            describe(f, wide)?;
            if let Some(shape) = self.shape {
                writeln!(f)?;
                describe_launch(f, wide, shape)?;
            }
        }
        Ok(())
    }
}

fn describe(f: &mut fmt::Formatter<'_>, plan: &WidePlan) -> fmt::Result {
    let WidePlan {
        registers,
        shared,
        store,
        ..
    } = plan;
    line(f, "tile", plan.tile)?;
    let (m, n) = (plan.cluster_m, plan.cluster_n);
    line(
        f,
        "cluster",
        format!("{m}x{n}x1: {n} to a tile of a, {m} to a tile of b"),
    )?;
    line(
        f,
        "stages",
        format!("{} of {} bytes", plan.stages, thousands(shared.stage_bytes)),
    )?;
    let (used, limit) = (thousands(shared.total), thousands(SHARED_BYTES));
    line(f, "shared memory", format!("{used} of {limit} bytes"))?;
    let (threads, consumers) = (plan.resources().threads, plan.consumers);
    line(
        f,
        "threads",
        format!("{threads}: warpgroups are 1 producer and {consumers} consuming"),
    )?;
    let (producer, consumer) = (registers.producer, registers.consumer);
    line(
        f,
        "registers",
        format!("at most {producer} a producer thread, {consumer} a consumer"),
    )?;
    let (deferred, chunks) = (
        store.deferred.len(),
        store.deferred.len() + store.immediate.len(),
    );
    line(
        f,
        "stores",
        format!("{deferred} of a warp's {chunks} are deferred into the next tile"),
    )
}

fn describe_launch(f: &mut fmt::Formatter<'_>, plan: &WidePlan, shape: Shape) -> fmt::Result {
    line(
        f,
        "shape",
        format!("{shape}, on an H100 SXM with {} SMs", h100::SMS),
    )?;
    let tiling = Tiling::new(plan, shape);
    if tiling.tiles() == 0 {
        return line(f, "grid", "none: the output is empty");
    }
    let size = plan.cluster_size();
    let resident = u64::from(h100::resident_clusters(size));
    let clusters = tiling.tiles().min(resident);
    line(
        f,
        "grid",
        format!("{} CTAs in clusters of {size}", clusters * u64::from(size)),
    )?;
    let waves = tiling.tiles() as f64 / resident as f64;
    let tiles = thousands(tiling.tiles() * u64::from(size));
    line(f, "waves", format!("{waves:.2}, of {tiles} tiles in all"))?;
    let (blocks, depth) = (thousands(tiling.blocks), plan.tile.k);
    line(
        f,
        "K partition",
        format!("none: one CTA sums all {blocks} blocks of {depth}"),
    )?;
    line(f, "workspace", "0 bytes")?;

    let [m, n, k] = [shape.m, shape.n, shape.k].map(f64::from);
    let size = |dtype: crate::DType| f64::from(dtype.bytes());
    let types = plan.precision;
    let bytes = m * k * size(types.a) + k * n * size(types.b) + m * n * size(types.out);
    let arithmetic = 2.0 * m * n * k / h100::FLOPS * 1e6;
    let memory = bytes / h100::BYTES_PER_SECOND * 1e6;
    let bound = if arithmetic > memory {
        "arithmetic"
    } else {
        "memory"
    };
    let floors = format!("{arithmetic:.1} µs of arithmetic, {memory:.1} µs of memory traffic");
    line(
        f,
        "roofline",
        format!("bound by {bound}: at least {floors}"),
    )
}
