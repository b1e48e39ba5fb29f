//! Why a spec cannot be built, and the nearest ones that can.

use super::family::family;
use super::stages::MIN_STAGES;
use super::tiled::Misfit;
use super::{Arithmetic, Engine, TiledPlan};
use crate::hardware::{MAX_BOX_SIDE, MAX_CLUSTER_CTAS, MMA_ROWS, PIECE_SIDE};
use crate::spec::Key;
use crate::text::thousands;
use crate::{Arch, Cluster, Determinism, Reduction, Side, Spec, Tile};

/// The most splits through the workspace: many times what fills any GPU.
const MAX_SPLITS: u32 = 4096;
/// Many more than hide any latency.
const MAX_STAGES: u32 = 32;

pub struct Refusal {
    pub key: Key,
    pub message: String,
    pub help: String,
}

/// A key, what may be wrong with it given the keys before, and how to set it aside.
type Rule = (Key, fn(&Spec) -> Option<String>, fn(&mut Spec));

const RULES: [Rule; 5] = [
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
fn fault_of(spec: &Spec, fault: fn(&Spec) -> Option<String>) -> Option<String> {
    spec.for_each_target().iter().find_map(fault)
}

/// Each target's kernels, or else what does not fit and why.
fn families(spec: &Spec) -> Result<Vec<Vec<TiledPlan>>, (Misfit, String)> {
    let of_target =
        |spec: &Spec| family(spec).map_err(|misfit| (misfit, misfit_message(spec, &misfit)));
    spec.for_each_target().iter().map(of_target).collect()
}

/// The kernels for the newest target, or the first thing that is wrong.
pub fn family_or_fault(spec: &Spec) -> Result<Vec<TiledPlan>, String> {
    match RULES.iter().find_map(|(_, fault, _)| fault(spec)) {
        Some(message) => Err(message),
        None => family(spec).map_err(|misfit| misfit_message(spec, &misfit)),
    }
}

/// Gives the kernels of each target. `tile_unknown` says that the stated tile could not be read, so that nothing is blamed on its stand-in.
pub fn plan_or_refuse(
    spec: &Spec,
    tile_unknown: bool,
) -> Result<Vec<Vec<TiledPlan>>, Vec<Refusal>> {
    let mut rest = spec.clone();
    let mut faults = Vec::new();
    for (key, fault, set_aside) in RULES {
        if let Some(message) = fault_of(&rest, fault) {
            faults.push((key, message, None));
            set_aside(&mut rest);
        }
    }
    match families(&rest) {
        Ok(families) if faults.is_empty() => return Ok(families),
        Err((misfit, message)) if !tile_unknown && rest.tile == spec.tile => {
            faults.push(match (misfit, rest.stages) {
                (Misfit::Shared { .. }, Some(_)) => {
                    (Key::Stages, message, rest.tile.map(|_| Key::Tile))
                }
                _ => (Key::Tile, message, None),
            });
        }
        _ => {}
    }
    let refuse = |(key, message, also): (Key, String, Option<Key>)| {
        let keys = [key].into_iter().chain(also);
        let fixes: Vec<_> = keys
            .filter_map(|key| Some((key, fix(spec, &rest, key)?)))
            .collect();
        let entry = |(key, fixed): &(Key, Spec)| Some(format!("`{key}: {}`", fixed.stated(*key)?));
        let entries: Vec<_> = fixes.iter().filter_map(entry).collect();
        let help = match entries.is_empty() {
            true => {
                let default = match (key, spec.reduction) {
                    (Key::Determinism, Some(Reduction::Atomic(_))) => "none",
                    (Key::Determinism, _) => "repeatable",
                    _ => "auto",
                };
                format!("use `{key}: {default}`, once the other errors are mended")
            }
            false => format!("use {}", entries.join(", or ")),
        };
        // The fixes of later errors must go together with this one.
        if let Some((_, fixed)) = fixes.into_iter().next() {
            rest = fixed;
        }
        Refusal { key, message, help }
    };
    Err(faults.into_iter().map(refuse).collect())
}

/// What each side of a tile of this M must be a multiple of, and when. A wgmma has 64 rows, and columns
/// in eights; but TMA and the narrowest swizzle need more of whichever dimension is contiguous.
fn tile_steps(spec: &Spec, rows: u32) -> [(u32, &'static str); 3] {
    let arithmetic = Arithmetic::of(spec);
    if arithmetic.engine != Engine::Wgmma {
        let rule = match spec.target() {
            Arch::Sm80 => "on sm_80",
            Arch::Sm89 => "on sm_89",
            Arch::Sm90a => "for f32 and f64",
        };
        return [PIECE_SIDE, PIECE_SIDE, arithmetic.mma_depth()].map(|step| (step, rule));
    }
    let m = match arithmetic.is_mn_major(Side::A) {
        true => (16, "with a column-major `a`"),
        false => (8, ""),
    };
    let n = match rows.is_multiple_of(MMA_ROWS) {
        false => (MMA_ROWS, "unless M is a multiple of 64"),
        true if arithmetic.is_mn_major(Side::B) => (16, "with a row-major `b`"),
        true if spec.precision.out.is_fp8() => (16, "with an FP8 output"),
        true => (8, ""),
    };
    let k = match arithmetic.mma_depth() {
        _ if rows < MMA_ROWS && arithmetic.can_decode() => {
            (TiledPlan::DECODED_DEPTH, "to decode `b` in registers")
        }
        depth if arithmetic.is_fp8() => (depth, "on the FP8 tensor cores"),
        depth => (depth, ""),
    };
    [m, n, k]
}

fn tile_fault(spec: &Spec) -> Option<String> {
    let tile = spec.tile?;
    let sides = [("M", tile.m), ("N", tile.n), ("K", tile.k)];
    let fault = |((name, size), (step, rule)): ((&str, u32), (u32, &str))| {
        if !size.is_multiple_of(step) || !(step..=MAX_BOX_SIDE).contains(&size) {
            let fault = format!(
                "the tile's {name} is {size}, and must be a multiple of {step} from {step} to {MAX_BOX_SIDE} {rule}"
            );
            return Some(fault.trim_end().to_owned());
        }
        let depth = Arithmetic::of(spec).step.filter(|_| name == "K")?;
        (!size.is_multiple_of(depth) && !depth.is_multiple_of(size)).then(|| {
            format!("the tile's K is {size}, and must divide {depth} or be a multiple of it, since sums move to f32 every {depth} of K")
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
    if arch.is_portable() && !is_lone {
        return Some(format!(
            "a cluster of {cluster} needs sm_90a, and {arch} has no clusters"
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
            if arch.is_portable() && splits.or(depth) != Some(1) =>
        {
            Some(format!(
                "`reduction: {reduction}` needs sm_90a, and {arch} has no clusters"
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
        (_, Reduction::Atomic(_)) => "adds in whatever order the CTAs finish",
        (Determinism::BatchInvariant, Reduction::StreamK) => "cuts K at places that depend on M",
        _ => return None,
    };
    Some(format!(
        "`determinism: {determinism}` conflicts with `reduction: {reduction}`, which {why}"
    ))
}

fn misfit_message(spec: &Spec, misfit: &Misfit) -> String {
    match *misfit {
        Misfit::Registers {
            tile,
            needed,
            limit,
            few_warps,
        } => {
            let why = few_warps.map_or(String::new(), |warps| {
                format!(": its M and N share out among only {warps} of 8 warps, in pieces of {PIECE_SIDE} by {PIECE_SIDE}")
            });
            format!(
                "a {tile} tile needs {} registers a thread for its sums, and there is room for {limit}{why}",
                thousands(needed)
            )
        }
        Misfit::Shared {
            tile,
            stages,
            stage_bytes,
            total_bytes,
        } => {
            let input = Arithmetic::of(spec).inputs[0];
            let arch = spec.target();
            let decoded = if input.stored() == spec.precision.a {
                ""
            } else {
                ", which is what the inputs are decoded to,"
            };
            let (bytes, with) = match stage_bytes > arch.shared_bytes().into() {
                true => (stage_bytes, ""),
                false if arch.is_portable() => (total_bytes, ", counting scales and tables"),
                false => (total_bytes, ", counting barriers and the output's staging"),
            };
            format!(
                "{stages} stages of a {tile} {} tile{decoded} need {} bytes of shared memory{with}, and {arch} has {}",
                input,
                thousands(bytes),
                thousands(arch.shared_bytes()),
            )
        }
    }
}

/// The `rest` of the spec, with the value of `key` nearest to the stated one that can be built.
fn fix(stated: &Spec, rest: &Spec, key: Key) -> Option<Spec> {
    let base = || rest.clone();
    let candidates: Box<dyn Iterator<Item = Spec>> = match key {
        Key::Tile => Box::new(tiles_near(rest, stated.tile?).map(|tile| Spec {
            tile: Some(tile),
            ..base()
        })),
        Key::Stages => {
            let counts = (MIN_STAGES..=stated.stages?.clamp(MIN_STAGES, MAX_STAGES)).rev();
            Box::new(counts.map(|stages| Spec {
                stages: Some(stages),
                ..base()
            }))
        }
        Key::Cluster => {
            let Cluster { m, n, k } = stated.cluster?;
            let (m, n, k, one) = (m.max(1), n.max(1), k.map(|k| k.max(1)), k.map(|_| 1));
            let clusters = [
                (m, n, k),
                (m, n, one),
                (2, 1, k),
                (2, 1, one),
                (2, 1, None),
                (1, 1, None),
            ];
            Box::new(clusters.into_iter().map(|(m, n, k)| Spec {
                cluster: Some(Cluster { m, n, k }),
                ..base()
            }))
        }
        Key::Reduction => {
            let reduction = stated.reduction?;
            let counts = (0..=reduction.splits().unwrap_or(1).clamp(2, MAX_SPLITS).ilog2()).rev();
            let fewer = counts.map(move |power| reduction.with_splits(Some(1 << power)));
            let depth = rest
                .cluster
                .and_then(|cluster| cluster.k)
                .filter(|&depth| depth > 1);
            let lacks_clusters = matches!(reduction, Reduction::Cluster(_))
                && rest.arch.iter().flatten().any(|arch| arch.is_portable());
            let reductions = depth
                .map(|_| Reduction::Cluster(depth))
                .into_iter()
                .chain(lacks_clusters.then_some(Reduction::TwoPhase(reduction.splits())))
                .chain(fewer)
                .chain([Reduction::None]);
            Box::new(reductions.map(|reduction| Spec {
                reduction: Some(reduction),
                ..base()
            }))
        }
        _ => {
            let levels = [Determinism::Repeatable, Determinism::None].into_iter();
            Box::new(levels.map(|level| Spec {
                determinism: Some(level),
                ..base()
            }))
        }
    };
    let builds = |spec: &Spec| {
        RULES.iter().all(|rule| fault_of(spec, rule.1).is_none()) && families(spec).is_ok()
    };
    { candidates }.find(builds)
}

/// Every legal tile: those that change the fewest sides first, and then the closest.
fn tiles_near(spec: &Spec, wanted: Tile) -> impl Iterator<Item = Tile> + use<> {
    let sides =
        |rows| tile_steps(spec, rows).map(|(step, _)| (step..=MAX_BOX_SIDE).step_by(step as usize));
    let mut tiles = Vec::new();
    let [ms, ..] = sides(MMA_ROWS);
    for m in ms {
        let [_, ns, ks] = sides(m);
        for n in ns {
            tiles.extend(ks.clone().map(|k| Tile { m, n, k }));
        }
    }
    tiles.sort_by_cached_key(|tile| {
        let sides = [(tile.m, wanted.m), (tile.n, wanted.n), (tile.k, wanted.k)];
        let changed = sides.iter().filter(|(new, old)| new != old).count();
        let percent = |&(new, old): &(u32, u32)| {
            u64::from(new.max(old)) * 100 / u64::from(new.min(old).max(1))
        };
        // Sides that are multiples of 64 get the widest swizzle, so they make the better advice.
        let awkward = sides
            .iter()
            .filter(|(new, old)| new != old && new % 64 != 0)
            .count() as u64;
        (
            changed,
            sides.iter().map(percent).sum::<u64>() + 50 * awkward,
        )
    });
    tiles.into_iter()
}
