//! Which kernels a declaration embeds.

use super::tiled::{Misfit, Recipe, Scheme, TiledPlan};
use crate::hardware::PORTABLE_CLUSTER_CTAS;
use crate::{Determinism, Reduction, Spec, Tile};

const fn usual((m, n, k): (u32, u32, u32), sharing: (u32, u32), scheme: Scheme) -> Recipe {
    Recipe {
        tile: Tile { m, n, k },
        sharing,
        scheme,
        splits: None,
        stages: None,
    }
}

/// What `auto` chooses from. Each kernel costs load time, so each must win somewhere.
const AUTO: &[Recipe] = &[
    usual((128, 256, 64), (2, 1), Scheme::Whole),
    usual((192, 192, 64), (2, 1), Scheme::Whole),
    usual((128, 192, 64), (2, 1), Scheme::Whole),
    usual((128, 160, 64), (2, 1), Scheme::Whole),
    usual((128, 128, 64), (2, 1), Scheme::Whole),
    usual((128, 64, 64), (1, 1), Scheme::Whole),
    usual((64, 64, 128), (2, 1), Scheme::Whole),
    usual((64, 64, 128), (1, 1), Scheme::Cluster),
    usual((128, 256, 64), (2, 1), Scheme::TwoPhase),
    usual((128, 128, 64), (2, 2), Scheme::TwoPhase),
    usual((64, 128, 64), (2, 1), Scheme::TwoPhase),
    usual((32, 64, 128), (1, 1), Scheme::Cluster),
    usual((16, 64, 128), (1, 1), Scheme::Cluster),
];

/// For a stated number of stages that none of the usual tiles has room for.
const SMALLEST: Recipe = usual((64, 64, 16), (1, 1), Scheme::Whole);

/// The kernels for a spec whose values are each legal, and do not conflict.
pub fn family(spec: &Spec) -> Result<Vec<TiledPlan>, Misfit> {
    let recipes = match spec.tile {
        None => AUTO.to_vec(),
        Some(tile) => {
            let schemes = [
                Scheme::Whole,
                Scheme::Cluster,
                Scheme::TwoPhase,
                Scheme::StreamK,
            ];
            schemes.map(|scheme| of_tile(tile, scheme)).to_vec()
        }
    };
    let mut family: Vec<TiledPlan> = Vec::new();
    let mut misfit = None;
    for recipe in recipes {
        match TiledPlan::new(spec, as_declared(spec, recipe)) {
            Ok(plan) if family.iter().any(|known| known.name() == plan.name()) => {}
            Ok(plan) => family.push(plan),
            // The first recipe serves every shape, so a stated tile cannot do without it.
            Err(error) if spec.tile.is_some() && family.is_empty() => return Err(error),
            Err(error) => misfit = Some(error),
        }
    }
    if misfit.is_some() && !family.iter().any(|plan| plan.serves_any_shape(spec)) {
        family.insert(0, TiledPlan::new(spec, as_declared(spec, SMALLEST))?);
    }
    if spec.determinism == Some(Determinism::BatchInvariant) {
        // Only `SMALLEST` can differ from the others.
        let depth = family[0].tile.k;
        family.retain(|plan| plan.tile.k == depth);
    }
    Ok(family)
}

fn of_tile(tile: Tile, scheme: Scheme) -> Recipe {
    let sharing = match scheme {
        _ if Recipe::is_skinny(tile) => (1, 1),
        Scheme::Cluster => (1, 1),
        // A pair shares the loads of the tile's longer side.
        _ if tile.n >= tile.m => (2, 1),
        _ => (1, 2),
    };
    usual((tile.m, tile.n, tile.k), sharing, scheme)
}

/// A recipe, changed wherever the declaration states a value.
fn as_declared(spec: &Spec, recipe: Recipe) -> Recipe {
    let depth = spec.cluster.and_then(|cluster| cluster.k);
    let is_invariant = spec.determinism == Some(Determinism::BatchInvariant);
    let (scheme, splits) = match (spec.reduction, depth) {
        (_, Some(2..)) => (Scheme::Cluster, depth),
        (Some(Reduction::Cluster(splits)), _) => (Scheme::Cluster, splits.or(depth)),
        (Some(Reduction::TwoPhase(splits)), _) => (Scheme::TwoPhase, splits),
        (Some(Reduction::Atomic(splits)), _) => (Scheme::Atomic, splits),
        (Some(Reduction::StreamK), _) => (Scheme::StreamK, Some(1)),
        (Some(Reduction::None), _) => (Scheme::Whole, Some(1)),
        (None, _) => match recipe.scheme {
            _ if is_invariant => (Scheme::Whole, Some(1)),
            Scheme::Cluster if depth.is_some() => (Scheme::Whole, Some(1)),
            Scheme::Whole if Recipe::is_skinny(recipe.tile) => (Scheme::Cluster, depth),
            Scheme::Whole | Scheme::StreamK => (recipe.scheme, Some(1)),
            scheme => (scheme, None),
        },
    };
    // The skinny kernel transposes its sums through shared memory, as a cluster of one.
    let is_cluster = scheme == Scheme::Whole && Recipe::is_skinny(recipe.tile);
    let scheme = if is_cluster { Scheme::Cluster } else { scheme };
    let (m, n) = recipe.sharing;
    let is_crowded =
        scheme == Scheme::Cluster && m * n * splits.unwrap_or(2) > PORTABLE_CLUSTER_CTAS;
    let sharing = if is_crowded { (1, 1) } else { recipe.sharing };
    // Where the splits end, and which zeros pad the last block, must not differ between kernels.
    let k = if is_invariant && spec.tile.is_none() {
        recipe.tile.k.min(AUTO[0].tile.k)
    } else {
        recipe.tile.k
    };
    Recipe {
        tile: Tile { k, ..recipe.tile },
        sharing: spec
            .cluster
            .map_or(sharing, |cluster| (cluster.m, cluster.n)),
        scheme,
        splits,
        stages: spec.stages,
    }
}
