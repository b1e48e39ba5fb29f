//! Why a spec cannot be built, and the nearest ones that can.

use super::wide::{MIN_STAGES, Misfit};
use super::{KernelPlan, family};
use crate::hardware::{MAX_BOX_SIDE, MAX_CLUSTER_CTAS, MMA_ROWS, SHARED_BYTES};
use crate::spec::Key;
use crate::text::thousands;
use crate::{Cluster, Major, Spec, Tile};

pub struct Refusal {
    pub key: Key,
    pub message: String,
    pub help: String,
}

/// `tile_unknown` says that the stated tile could not be read, so that nothing is blamed on its stand-in.
pub fn plan_or_refuse(spec: &Spec, tile_unknown: bool) -> Result<Vec<KernelPlan>, Vec<Refusal>> {
    // Each key is first judged alone, and then set aside if it is wrong.
    let mut rest = spec.clone();
    let mut faults = Vec::new();
    if let Some(fault) = spec.tile.and_then(|tile| tile_fault(spec, tile)) {
        faults.push((Key::Tile, fault));
        rest.tile = None;
    }
    if let Some(fault) = spec.cluster.and_then(cluster_fault) {
        faults.push((Key::Cluster, fault));
        rest.cluster = None;
    }
    if let Some(stages) = spec.stages.filter(|&stages| stages < MIN_STAGES) {
        let fault = format!("a pipeline needs at least {MIN_STAGES} stages, and this has {stages}");
        faults.push((Key::Stages, fault));
        rest.stages = None;
    }
    let refuse = |(key, message), also: Option<Key>| {
        let keys = [key].into_iter().chain(also);
        let fixes: Vec<_> = keys.filter_map(|key| fix(spec, &rest, key)).collect();
        let help = match fixes.is_empty() {
            true => "use `tile: auto` with `stages: auto`".to_owned(),
            false => format!("use {}", fixes.join(", or ")),
        };
        Refusal { key, message, help }
    };
    let mut refusals: Vec<_> = faults
        .into_iter()
        .map(|fault| refuse(fault, None))
        .collect();
    match family(&rest) {
        Ok(kernels) if refusals.is_empty() => return Ok(kernels),
        Err(misfit) if !tile_unknown && rest.tile == spec.tile => {
            let message = misfit_message(spec, &misfit);
            refusals.push(match (misfit, rest.stages) {
                (Misfit::Shared { .. }, Some(_)) => {
                    refuse((Key::Stages, message), rest.tile.map(|_| Key::Tile))
                }
                _ => refuse((Key::Tile, message), None),
            });
        }
        _ => {}
    }
    Err(refusals)
}

/// What each side of a tile must be a multiple of.
fn tile_steps(spec: &Spec) -> [u32; 3] {
    // The narrowest swizzle spans 16 elements of whichever dimension is contiguous.
    let n = if spec.layout.b == Major::Row { 16 } else { 8 };
    [MMA_ROWS, n, 16]
}

fn tile_fault(spec: &Spec, tile: Tile) -> Option<String> {
    let sides = [("M", tile.m), ("N", tile.n), ("K", tile.k)];
    let fault = |((name, size), step): ((&str, u32), u32)| {
        let legal = size.is_multiple_of(step) && (step..=MAX_BOX_SIDE).contains(&size);
        let because = if name == "N" && step > 8 {
            " with a row-major `b`"
        } else {
            ""
        };
        let rule = format!("a multiple of {step} from {step} to {MAX_BOX_SIDE}{because}");
        (!legal).then(|| format!("the tile's {name} is {size}, and must be {rule}"))
    };
    let faults: Vec<_> = sides
        .into_iter()
        .zip(tile_steps(spec))
        .filter_map(fault)
        .collect();
    (!faults.is_empty()).then(|| faults.join("; "))
}

fn cluster_fault(cluster: Cluster) -> Option<String> {
    let sides = [cluster.m, cluster.n, cluster.k.unwrap_or(1)];
    let ctas: u128 = sides.map(u128::from).iter().product();
    if !(1..=MAX_CLUSTER_CTAS.into()).contains(&ctas) {
        let ctas = thousands(ctas);
        Some(format!(
            "a {cluster} cluster has {ctas} CTAs, and sm_90a takes 1 to {MAX_CLUSTER_CTAS}"
        ))
    } else if sides[2] > 1 {
        Some(format!(
            "splitting K over {} CTAs of a cluster is not supported yet",
            sides[2]
        ))
    } else {
        None
    }
}

fn misfit_message(spec: &Spec, misfit: &Misfit) -> String {
    match *misfit {
        Misfit::Registers {
            tile,
            needed,
            limit,
        } => format!(
            "a {tile} tile needs {needed} registers a thread for its sums, and there is room for {limit}"
        ),
        Misfit::Shared {
            tile,
            stages,
            stage_bytes,
            total_bytes,
        } => {
            let (bytes, with) = match stage_bytes > SHARED_BYTES.into() {
                true => (stage_bytes, ""),
                false => (total_bytes, ", counting the output's staging"),
            };
            format!(
                "{stages} stages of a {tile} {} tile need {} bytes of shared memory{with}, and sm_90a has {}",
                spec.precision.a,
                thousands(bytes),
                thousands(SHARED_BYTES),
            )
        }
    }
}

/// The value of `key` nearest to the stated one with which the `rest` of the spec can be built.
fn fix(stated: &Spec, rest: &Spec, key: Key) -> Option<String> {
    let with = |change: &dyn Fn(&mut Spec)| {
        let mut spec = rest.clone();
        change(&mut spec);
        family(&spec).is_ok().then_some(spec)
    };
    let fixed = match key {
        Key::Tile => {
            let mut tiles = tiles_near(rest, stated.tile?).into_iter();
            tiles.find_map(|tile| with(&|spec| spec.tile = Some(tile)))
        }
        Key::Stages => {
            let most = stated.stages?.clamp(MIN_STAGES, SHARED_BYTES / 1024);
            let mut counts = (MIN_STAGES..=most).rev();
            counts.find_map(|stages| with(&|spec| spec.stages = Some(stages)))
        }
        _ => {
            let Cluster { m, n, k } = stated.cluster?;
            let legal = |cluster: &Cluster| cluster_fault(*cluster).is_none();
            let k = k.map(|_| 1);
            let near = Some(Cluster {
                m: m.max(1),
                n: n.max(1),
                k,
            })
            .filter(legal);
            let cluster = near.or(Some(Cluster { m: 2, n: 1, k }));
            Some(Spec {
                cluster,
                ..rest.clone()
            })
        }
    };
    Some(format!("`{key}: {}`", fixed?.stated(key)?))
}

/// Every legal tile: those that change the fewest sides first, and then the closest.
fn tiles_near(spec: &Spec, wanted: Tile) -> Vec<Tile> {
    let [ms, ns, ks] = tile_steps(spec).map(|step| (step..=MAX_BOX_SIDE).step_by(step as usize));
    let mut tiles = Vec::new();
    for m in ms {
        for n in ns.clone() {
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
    tiles
}
