//! The values that each key may have, on a target and beside the other keys.

use super::{Arithmetic, MIN_STAGES, MainloopPlan, MmaKind, OutputPlan};
use crate::format::{PackedFormat, Pieces};
use crate::spec::{Cluster, Determinism, Key, Reduction, Side, Spec};
use crate::target::{
    Arch, Feature, MAX_BOX_SIDE, MAX_CLUSTER_CTAS, MMA_ROWS, PIECE_SIDE, wgmma_column_step,
};
use crate::text::thousands;

/// The most splits through the workspace: many times what fills any GPU.
pub const MAX_SPLITS: u32 = 4096;
/// Many more than hide any latency.
pub const MAX_STAGES: u32 = 32;

/// A key, what may be wrong with it given the keys before, and how to set it aside.
type Rule = (Key, fn(&Spec) -> Option<String>, fn(&mut Spec));

pub const RULES: [Rule; 5] = [
    (Key::Tile, tile_fault, |spec| spec.tile = None),
    (Key::Cluster, cluster_fault, |spec| spec.cluster = None),
    (Key::Stages, stages_fault, |spec| spec.stages = None),
    (Key::Reduction, reduction_fault, |spec| {
        spec.reduction = None
    }),
    (Key::Determinism, determinism_fault, |spec| {
        spec.determinism = None
    }),
];

/// What is wrong for the newest target for which anything is.
pub fn fault_of(spec: &Spec, fault: fn(&Spec) -> Option<String>) -> Option<String> {
    spec.for_each_target().iter().find_map(fault)
}

/// What each side of a tile of this M must be a multiple of, and when. A wgmma has 64 rows, and columns
/// in eights; but TMA and the narrowest swizzle need more of whichever dimension is contiguous.
pub fn tile_steps(spec: &Spec, rows: u32) -> [(u32, String); 3] {
    let [m, mut n, k] = mainloop_steps(spec, rows);
    let output = OutputPlan::of(spec);
    if let Some((columns, what)) = output.widest_span().filter(|it| it.0 > n.0) {
        n = (columns, format!("to hold whole {what}"));
    }
    [m, n, k]
}

/// The same, whatever the epilogue.
fn mainloop_steps(spec: &Spec, rows: u32) -> [(u32, String); 3] {
    let arithmetic = Arithmetic::of(spec);
    let m = match arithmetic.is_mn_major(Side::A) {
        true => (16, "with a column-major `a`"),
        false => (8, ""),
    };
    if arithmetic.packed.is_some() {
        let n = if arithmetic.mma == MmaKind::Wgmma {
            MMA_ROWS
        } else {
            PackedFormat::STRIP
        };
        let rule = "with packed weights";
        return [m, (n, rule), (PackedFormat::DEPTH, rule)]
            .map(|(step, rule)| (step, rule.to_owned()));
    }
    if arithmetic.mma != MmaKind::Wgmma {
        let rule = match spec.target() {
            arch if arch.has(Feature::Wgmma) => "for f32 and f64".to_owned(),
            arch => format!("on {arch}"),
        };
        return [PIECE_SIDE, PIECE_SIDE, arithmetic.mma_depth()].map(|step| (step, rule.clone()));
    }
    let m = match wgmma_column_step(rows, arithmetic.is_integer()) {
        step if step > m.0 => (step, "for i8, unless it is 8 or 24"),
        _ => m,
    };
    let n = match rows.is_multiple_of(MMA_ROWS) {
        false => (MMA_ROWS, "unless M is a multiple of 64"),
        true if arithmetic.is_mn_major(Side::B) => (16, "with a row-major `b`"),
        true if spec.precision.out.is_fp8() => (16, "with an FP8 output"),
        true if arithmetic.is_integer() => (wgmma_column_step(MAX_BOX_SIDE, true), "for i8"),
        true => (8, ""),
    };
    let k = match arithmetic.mma_depth() {
        _ if rows < MMA_ROWS && arithmetic.can_decode() => {
            (MainloopPlan::DECODED_DEPTH, "to decode `b` in registers")
        }
        depth if arithmetic.is_fp8() => (depth, "on the FP8 tensor cores"),
        depth => (depth, ""),
    };
    [m, n, k].map(|(step, rule)| (step, rule.to_owned()))
}

/// The longest side of a tile along K. No box is so deep where `a` is K-major, and packed weights have none.
pub fn deepest_tile(spec: &Spec) -> u32 {
    match spec.layout.is_packed && !Arithmetic::of(spec).is_mn_major(Side::A) {
        true => 4 * MAX_BOX_SIDE,
        false => MAX_BOX_SIDE / spec.precision.pieces().map_or(1, Pieces::count),
    }
}

fn tile_fault(spec: &Spec) -> Option<String> {
    let tile = spec.tile?;
    let sides = [("M", tile.m), ("N", tile.n), ("K", tile.k)];
    let fault = |((name, size), (step, rule)): ((&str, u32), (u32, String))| {
        let most = if name == "K" {
            deepest_tile(spec)
        } else {
            MAX_BOX_SIDE
        };
        if !size.is_multiple_of(step) || !(step..=most).contains(&size) {
            let fault = format!(
                "the tile's {name} is {size}, and must be a multiple of {step} from {step} to {most} {rule}"
            );
            return Some(fault.trim_end().to_owned());
        }
        let depth = Arithmetic::of(spec).step.filter(|_| name == "K")?;
        (!size.is_multiple_of(depth) && !depth.is_multiple_of(size)).then(|| {
            format!("the tile's K is {size}, and must divide {depth} or be a multiple of it, since accumulators are promoted to f32 every {depth} of K")
        })
    };
    let faults: Vec<_> = sides
        .into_iter()
        .zip(tile_steps(spec, tile.m))
        .filter_map(fault)
        .collect();
    (!faults.is_empty()).then(|| faults.join("; "))
}

fn cluster_fault(spec: &Spec) -> Option<String> {
    let (cluster, arch) = (spec.cluster?, spec.target());
    let is_lone = [cluster.m, cluster.n, cluster.k.unwrap_or(1)] == [1; 3];
    if !arch.has(Feature::Clusters) && !is_lone {
        return Some(format!(
            "a cluster of {cluster} needs {}, and {arch} has no clusters",
            Arch::oldest_with(Feature::Clusters)
        ));
    }
    size_fault(cluster)
}

fn size_fault(cluster: Cluster) -> Option<String> {
    let ctas: u128 = [cluster.m, cluster.n, cluster.k.unwrap_or(1)]
        .map(u128::from)
        .iter()
        .product();
    let is_legal = (1..=MAX_CLUSTER_CTAS.into()).contains(&ctas);
    let ctas = thousands(ctas);
    (!is_legal).then(|| {
        format!("a cluster of {cluster} has {ctas} CTAs, and sm_90a takes 1 to {MAX_CLUSTER_CTAS}")
    })
}

fn stages_fault(spec: &Spec) -> Option<String> {
    let stages = spec
        .stages
        .filter(|stages| !(MIN_STAGES..=MAX_STAGES).contains(stages))?;
    Some(format!(
        "a pipeline has {MIN_STAGES} to {MAX_STAGES} stages, and not {}",
        thousands(stages)
    ))
}

fn reduction_fault(spec: &Spec) -> Option<String> {
    let reduction = spec.reduction?;
    let cluster = spec.cluster.unwrap_or(Cluster {
        m: 1,
        n: 1,
        k: None,
    });
    let arch = spec.target();
    match (reduction, cluster.k) {
        (Reduction::Cluster(splits), depth)
            if !arch.has(Feature::Clusters) && splits.or(depth) != Some(1) =>
        {
            Some(format!(
                "`reduction: {reduction}` needs {}, and {arch} has no clusters",
                Arch::oldest_with(Feature::Clusters)
            ))
        }
        (Reduction::Cluster(Some(splits)), None) => size_fault(Cluster {
            k: Some(splits),
            ..cluster
        }),
        (Reduction::Cluster(splits), depth) if splits.is_none() || splits == depth => None,
        (Reduction::Cluster(_), Some(depth)) | (_, Some(depth @ 2..)) => Some(format!(
            "`reduction: {reduction}` conflicts with `cluster: {cluster}`, whose K side is {depth}"
        )),
        _ => {
            let splits = reduction
                .splits()
                .filter(|splits| !(1..=MAX_SPLITS).contains(splits))?;
            Some(format!(
                "K can be split 1 to {} ways, and not {}",
                thousands(MAX_SPLITS),
                thousands(splits)
            ))
        }
    }
}

fn determinism_fault(spec: &Spec) -> Option<String> {
    let (determinism, reduction) = (spec.determinism?, spec.reduction?);
    let why = match (determinism, reduction) {
        (Determinism::None, _) => return None,
        _ if spec.precision.sums_integers() => return None,
        (_, Reduction::Atomic(_)) => "adds in whatever order the CTAs finish",
        (Determinism::BatchInvariant, Reduction::StreamK) => "cuts K at places that depend on M",
        _ => return None,
    };
    Some(format!(
        "`determinism: {determinism}` conflicts with `reduction: {reduction}`, which {why}"
    ))
}
