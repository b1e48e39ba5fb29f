//! Which kernels a declaration embeds.

use super::tiled::{Misfit, Recipe, Scheme, TiledPlan};
use super::{Arithmetic, OutputPlan};
use crate::hardware::{MMA_ROWS, PORTABLE_CLUSTER_CTAS};
use crate::{Batch, Determinism, Reduction, Spec, Tile};

const fn usual((m, n, k): (u32, u32, u32), sharing: (u32, u32), scheme: Scheme) -> Recipe {
    Recipe {
        tile: Tile { m, n, k },
        sharing,
        scheme,
        splits: None,
        stages: None,
    }
}

/// What `auto` chooses from. Each kernel costs load time, so each must win somewhere. In every table
/// K is for 16-bit inputs, and FP8 has twice as much in the same bytes.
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

/// Where sums are promoted, a tile has less room for them.
const PROMOTING: &[Recipe] = &[
    usual((128, 256, 64), (2, 1), Scheme::Whole),
    usual((128, 192, 64), (2, 1), Scheme::Whole),
    usual((128, 176, 64), (2, 1), Scheme::Whole),
    usual((128, 128, 64), (2, 1), Scheme::Whole),
    usual((128, 64, 64), (1, 1), Scheme::Whole),
    usual((64, 128, 64), (1, 1), Scheme::Whole),
    usual((64, 64, 128), (2, 1), Scheme::Whole),
    usual((64, 64, 128), (1, 1), Scheme::Cluster),
    usual((64, 32, 128), (1, 1), Scheme::Cluster),
    usual((128, 128, 64), (2, 2), Scheme::TwoPhase),
    usual((64, 128, 64), (2, 1), Scheme::TwoPhase),
    usual((32, 64, 128), (1, 1), Scheme::Cluster),
    usual((16, 64, 128), (1, 1), Scheme::Cluster),
];

/// These replace all but the large tiles, where `b` can be decoded in registers.
const DECODING: &[Recipe] = &[
    usual((64, 192, 256), (1, 1), Scheme::Cluster),
    usual((64, 128, 256), (1, 1), Scheme::Cluster),
    usual((64, 64, 256), (1, 1), Scheme::Cluster),
    usual((32, 256, 256), (1, 1), Scheme::Cluster),
    usual((32, 64, 256), (1, 1), Scheme::Cluster),
    usual((16, 256, 256), (1, 1), Scheme::Cluster),
    usual((16, 192, 256), (1, 1), Scheme::Cluster),
    usual((16, 128, 256), (1, 1), Scheme::Cluster),
    usual((16, 64, 256), (1, 1), Scheme::Cluster),
];

/// A long epilogue, or programs that come and go, are compiled into the kernels of these tiles alone.
const FEW: [(u32, u32); 3] = [(128, 128), (64, 64), (16, 64)];

/// For a stated number of stages that none of the usual tiles has room for.
const SMALLEST: Recipe = usual((64, 64, 16), (1, 1), Scheme::Whole);

/// The kernels for a spec whose values are each legal, and do not conflict.
pub fn family(spec: &Spec) -> Result<Vec<TiledPlan>, Misfit> {
    let arithmetic = Arithmetic::of(spec);
    let recipes = match spec.tile {
        None => automatic(spec, &arithmetic),
        Some(tile) => {
            let schemes = [
                Scheme::Whole,
                Scheme::Cluster,
                Scheme::TwoPhase,
                Scheme::StreamK,
            ];
            schemes.map(|scheme| of_tile(spec, tile, scheme)).to_vec()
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
        family.insert(
            0,
            TiledPlan::new(spec, as_declared(spec, in_bytes(&arithmetic, SMALLEST)))?,
        );
    }
    if spec.determinism == Some(Determinism::BatchInvariant) {
        // Only `SMALLEST` can differ from the others.
        let depth = family[0].tile.k;
        family.retain(|plan| plan.tile.k == depth);
    }
    Ok(family)
}

fn automatic(spec: &Spec, arithmetic: &Arithmetic) -> Vec<Recipe> {
    let table = if arithmetic.step.is_some() {
        PROMOTING
    } else {
        AUTO
    };
    let mut recipes: Vec<_> = table
        .iter()
        .map(|&recipe| in_bytes(arithmetic, recipe))
        .collect();
    if arithmetic.prefers_swapping() {
        recipes = recipes.into_iter().filter_map(mirrored).collect();
    }
    if arithmetic.can_decode() {
        recipes.retain(|it| it.scheme == Scheme::Whole && it.tile.m.min(it.tile.n) > MMA_ROWS);
        // A line of the tile is 128 bytes.
        let k = 128 * arithmetic.operands[1].dtype.packing();
        recipes.extend(DECODING.iter().map(|&recipe| Recipe {
            tile: Tile { k, ..recipe.tile },
            ..recipe
        }));
    }
    if spec.batch == Batch::Grouped {
        // One launch, and no copy of every expert's weights.
        let expands = |it: &Recipe| arithmetic.can_decode() && it.tile.m > MMA_ROWS;
        recipes.retain(|it| !it.scheme.uses_workspace() && !expands(it));
        // Tiles that share `b` would lie in one group, and leave twice as many rows idle at its end.
        recipes
            .iter_mut()
            .for_each(|it| it.sharing = (1, it.sharing.0 * it.sharing.1));
    }
    if OutputPlan::of(spec).is_rolled() {
        recipes.retain(|it| FEW.contains(&(it.tile.m, it.tile.n)) && !it.scheme.uses_workspace());
        recipes.iter_mut().for_each(|it| it.sharing = (1, 1));
    }
    recipes
}

/// A recipe for swapped operands that has the same wgmmas, if its tile is legal.
fn mirrored(recipe: Recipe) -> Option<Recipe> {
    let (Tile { m, n, k }, (down, across)) = (recipe.tile, recipe.sharing);
    let swapped = Recipe {
        tile: Tile { m: n, n: m, k },
        sharing: (across, down),
        ..recipe
    };
    if m < MMA_ROWS {
        Some(recipe)
    } else {
        n.is_multiple_of(MMA_ROWS).then_some(swapped)
    }
}

/// A recipe of a table, with as many bytes along K as it has for 16-bit inputs.
fn in_bytes(arithmetic: &Arithmetic, recipe: Recipe) -> Recipe {
    let k = recipe.tile.k * 2 / arithmetic.inputs[0].bytes();
    Recipe {
        tile: Tile { k, ..recipe.tile },
        ..recipe
    }
}

fn of_tile(spec: &Spec, tile: Tile, scheme: Scheme) -> Recipe {
    let sharing = match scheme {
        _ if Recipe::is_skinny(spec, tile) => (1, 1),
        Scheme::Cluster => (1, 1),
        // A pair shares the loads of the tile's longer side.
        _ if tile.n >= tile.m && spec.batch != Batch::Grouped => (2, 1),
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
            Scheme::Whole if Recipe::is_skinny(spec, recipe.tile) => (Scheme::Cluster, depth),
            Scheme::Whole | Scheme::StreamK => (recipe.scheme, Some(1)),
            scheme => (scheme, None),
        },
    };
    // The skinny kernel transposes its sums through shared memory, as a cluster of one.
    let is_cluster = scheme == Scheme::Whole && Recipe::is_skinny(spec, recipe.tile);
    let scheme = if is_cluster { Scheme::Cluster } else { scheme };
    let (m, n) = recipe.sharing;
    let is_crowded =
        scheme == Scheme::Cluster && m * n * splits.unwrap_or(2) > PORTABLE_CLUSTER_CTAS;
    let sharing = if is_crowded { (1, 1) } else { recipe.sharing };
    // Where the splits end, and which zeros pad the last block, must not differ between kernels.
    let k = if is_invariant && spec.tile.is_none() {
        recipe
            .tile
            .k
            .min(in_bytes(&Arithmetic::of(spec), AUTO[0]).tile.k)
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
