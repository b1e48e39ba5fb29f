//! Refuses a check that is too large, before it takes the host's memory.

use anyhow::{Result, ensure};
use gemm_dsl::signature::{Arg, Storage};
use gemm_dsl::{DType, Shape, Size, Spec, thousands};
use sysinfo::System;

use crate::size::Problem;

/// Making more values than this takes minutes, and shows nothing if none is multiplied.
const MOST_IDLE_VALUES: f64 = (1_u64 << 30) as f64;
const GIB: f64 = (1_u64 << 30) as f64;
/// The f64 reference takes at least this many rows at a time.
const BAND_ROWS: f64 = 64.0;

/// How many values an argument has in one batch.
pub fn values(arg: &Arg, shape: Shape, batches: u32) -> f64 {
    arg.size(shape, batches).map(f64::from).iter().product()
}

pub fn value_bytes(dtype: DType) -> f64 {
    f64::from(dtype.bytes()) / f64::from(dtype.packing())
}

/// `is_on_host` says whether the device's memory and the reference are the host's too.
pub fn check_fits(spec: &Spec, problem: Problem, is_on_host: bool) -> Result<()> {
    let Size { shape, batches } = problem.size();
    let signatures = [spec.signature(), spec.pack_signature()];
    let total = |weight: fn(&Arg) -> f64| {
        let of_arg = |arg: &Arg| {
            let count = if arg.batching.repeats() { batches } else { 1 };
            let size = arg.size_with_rows(shape, batches, problem.source_rows.unwrap_or(shape.m));
            f64::from(count) * size.map(f64::from).iter().product::<f64>() * weight(arg)
        };
        let args = signatures.iter().flat_map(|it| it.iter());
        let stored = args.filter(|arg| arg.storage != Storage::Packed);
        stored.map(of_arg).sum::<f64>()
    };
    ensure!(
        problem.multiplications() > 0.0 || total(|_| 1.0) <= MOST_IDLE_VALUES,
        "the product at {shape} has nothing to multiply, and its matrices hold over {} values: \
         check a smaller shape, or fewer batches",
        thousands(MOST_IDLE_VALUES as u64)
    );

    let bytes = total(|arg| value_bytes(arg.dtype));
    let [m, n, k] = [shape.m, shape.n, shape.k].map(f64::from);
    let has_output = m * n > 0.0 && batches > 0;
    // It holds the values and their magnitudes, in f64.
    let reference = |values: f64| if has_output { 16.0 * values } else { 0.0 };
    let mut needed = bytes + reference(m.min(BAND_ROWS) * n);
    if is_on_host {
        needed += bytes + reference((n + m.min(BAND_ROWS)) * k);
    }
    let memory = host_memory();
    ensure!(
        needed <= memory,
        "checking {shape} needs at least {:.1} GiB of host memory, and there are {:.1}: \
         check a smaller shape, or fewer batches",
        needed / GIB,
        memory / GIB
    );
    Ok(())
}

/// With swap, and within any container's limit.
fn host_memory() -> f64 {
    let mut system = System::new();
    system.refresh_memory();
    let limit = system.cgroup_limits().map(|it| it.total_memory);
    match limit.unwrap_or(system.total_memory()) {
        // The system does not say.
        0 => f64::INFINITY,
        bytes => (bytes + system.total_swap()) as f64,
    }
}
