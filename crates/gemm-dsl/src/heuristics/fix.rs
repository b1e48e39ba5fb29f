//! The nearest value to a refused one that can be built.

use super::family::families;
use crate::plan::MIN_STAGES;
use crate::plan::rules::{MAX_SPLITS, MAX_STAGES, RULES, fault_of, tile_steps};
use crate::spec::{Cluster, Key, Reduction, Spec, Tile};
use crate::target::{Feature, MAX_BOX_SIDE, MMA_ROWS};

/// The `rest` of the spec, with the value of `key` nearest to the stated one that can be built.
/// A stated `determinism` is a promise about the result, so its fix is another reduction.
pub fn fix(stated: &Spec, rest: &Spec, key: Key) -> Option<Spec> {
    match key {
        Key::Tile => first_built(rest, tiles_near(rest, stated.tile?), |it| &mut it.tile),
        Key::Stages => {
            let counts = (MIN_STAGES..=stated.stages?.clamp(MIN_STAGES, MAX_STAGES)).rev();
            first_built(rest, counts, |it| &mut it.stages)
        }
        Key::Cluster => first_built(rest, clusters_near(stated.cluster?), |it| &mut it.cluster),
        Key::Reduction => {
            let reductions = reductions_near(rest, stated.reduction?);
            first_built(rest, reductions, |it| &mut it.reduction)
        }
        _ => {
            let mut rest = rest.clone();
            rest.determinism = stated.determinism;
            let in_order = [
                Reduction::TwoPhase(stated.reduction?.splits()),
                Reduction::None,
            ];
            first_built(&rest, in_order, |it| &mut it.reduction)
        }
    }
}

/// The `rest` of the spec, with the first of the values for a field with which it can be built.
fn first_built<T>(
    rest: &Spec,
    values: impl IntoIterator<Item = T>,
    field: fn(&mut Spec) -> &mut Option<T>,
) -> Option<Spec> {
    let mut spec = rest.clone();
    values.into_iter().find_map(|value| {
        *field(&mut spec) = Some(value);
        let is_legal = RULES.iter().all(|rule| fault_of(&spec, rule.1).is_none());
        (is_legal && families(&spec).is_ok()).then(|| spec.clone())
    })
}

/// The cluster with fewer CTAs along K, then a pair, and then none.
fn clusters_near(Cluster { m, n, k }: Cluster) -> [Cluster; 6] {
    let (m, n, k, one) = (m.max(1), n.max(1), k.map(|k| k.max(1)), k.map(|_| 1));
    let sides = [
        (m, n, k),
        (m, n, one),
        (2, 1, k),
        (2, 1, one),
        (2, 1, None),
        (1, 1, None),
    ];
    sides.map(|(m, n, k)| Cluster { m, n, k })
}

/// The reduction that the cluster or the targets call for, then fewer splits, and then none.
fn reductions_near(spec: &Spec, wanted: Reduction) -> impl Iterator<Item = Reduction> + use<> {
    let depth = spec.cluster.and_then(|cluster| cluster.k);
    let of_cluster = (depth > Some(1)).then_some(Reduction::Cluster(depth));
    let mut archs = spec.arch.iter().flatten();
    let lacks_clusters =
        matches!(wanted, Reduction::Cluster(_)) && archs.any(|arch| !arch.has(Feature::Clusters));
    let powers = (0..=wanted.splits().unwrap_or(1).clamp(2, MAX_SPLITS).ilog2()).rev();
    (of_cluster.into_iter())
        .chain(lacks_clusters.then_some(Reduction::TwoPhase(wanted.splits())))
        .chain(powers.map(move |power| wanted.with_splits(Some(1 << power))))
        .chain([Reduction::None])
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
