//! Which kernels a declaration embeds.

use super::{pieces, tables};
use crate::plan::Schedule::{AtomicSplitK, Persistent, SplitK, StreamK, TilePerCluster};
use crate::plan::{
    Arithmetic, Config, FitError, KernelPlan, MmaKind, OutputPlan, Schedule, Teamwork, rules,
};
use crate::spec::{Batch, Reduction, Side, Spec, Tile};
use crate::target::{
    Feature, MMA_ROWS, PORTABLE_CLUSTER_CTAS, PORTABLE_SHARED_BYTES, TMA_ALIGNMENT,
};

/// A long epilogue, or programs that come and go, are compiled into the kernels of these tiles alone.
const FEW: [(u32, u32); 3] = [(128, 128), (64, 64), (16, 64)];

/// Each target's kernels, or else what does not fit and why.
pub fn families(spec: &Spec) -> Result<Vec<Vec<KernelPlan>>, (FitError, String)> {
    let of_target = |spec: &Spec| family(spec).map_err(|error| (error, error.message(spec)));
    spec.for_each_target().iter().map(of_target).collect()
}

/// The kernels for a spec whose values are each legal, and do not conflict.
pub fn family(spec: &Spec) -> Result<Vec<KernelPlan>, FitError> {
    let Some([with_fmas, split]) = pieces::both_ways(spec) else {
        return of_one_arithmetic(spec);
    };
    // The FMAs serve every launch, so what is stated need leave no room for the others.
    let mut family = of_one_arithmetic(&with_fmas)?;
    family.extend(of_one_arithmetic(&split).into_iter().flatten());
    Ok(family)
}

/// Those of them that all multiply in one way.
pub fn of_one_arithmetic(spec: &Spec) -> Result<Vec<KernelPlan>, FitError> {
    let arithmetic = Arithmetic::of(spec);
    let configs = match spec.tile {
        None => automatic(spec, &arithmetic),
        Some(tile) => of_tile(spec, &arithmetic, tile),
    };
    let declared = |config| as_declared(spec, &arithmetic, config);
    let is_allowed =
        |it: &Config| it.teamwork == Teamwork::Cooperative || it.schedule == Persistent;
    let mut family: Vec<KernelPlan> = Vec::new();
    // Only a stated tile may shut consumer cards out.
    let is_greedy = |plan: &KernelPlan| {
        !plan.mainloop.has_tma()
            && spec.tile.is_none()
            && plan.mainloop.shared.total > PORTABLE_SHARED_BYTES
    };
    for config in configs.into_iter().map(declared).filter(is_allowed) {
        match KernelPlan::new(spec, config) {
            Ok(plan) if is_greedy(&plan) || family.iter().any(|known| known.name == plan.name) => {}
            Ok(plan) => family.push(plan),
            // The first config serves every shape, so a stated tile cannot do without it.
            Err(error) if spec.tile.is_some() && family.is_empty() => return Err(error),
            Err(_) => {}
        }
    }
    if !family.iter().any(|plan| plan.serves_any_shape(spec)) {
        let smallest = declared(smallest(spec, &arithmetic));
        family.insert(0, KernelPlan::new(spec, smallest)?);
    }
    if spec.fixes_order() {
        // Only the smallest tile can differ from the others.
        let depth = family[0].mainloop.tile.k;
        family.retain(|plan| plan.mainloop.tile.k == depth);
    }
    Ok(family)
}

/// The configs of `tile: auto`.
fn automatic(spec: &Spec, arithmetic: &Arithmetic) -> Vec<Config> {
    let output = OutputPlan::of(spec);
    let ping_pong = match output.alignment() {
        _ if !gains_by_ping_pong(spec, arithmetic) => &[],
        ..=128 => tables::PING_PONG,
        _ => tables::WIDE_PING_PONG,
    };
    let may_flex = may_flex(spec, arithmetic);
    let mut configs = tables::configs(spec.target(), arithmetic, spec.batch, may_flex, ping_pong);
    configs.retain_mut(|config| match output.is_simple() {
        true => fit_widths(spec, arithmetic, config),
        false => keep_rows_whole(arithmetic, config),
    });
    if spec.epilogue.is_some() || spec.batch != Batch::Single {
        // It wins narrowly, and has been timed only on plain single products.
        configs.retain(|it| it.schedule != StreamK);
    }
    for Config { tile, .. } in &mut configs {
        if spec.layout.is_packed || (spec.batch == Batch::Grouped && tile.m < MMA_ROWS) {
            let [(step, _), ..] = rules::tile_steps(spec, tile.m);
            tile.m = tile.m.next_multiple_of(step);
        }
        if spec.layout.is_packed {
            tile.k = tile.k.min(rules::deepest_tile(spec));
        }
    }
    if spec.batch == Batch::Grouped {
        // One launch, and no copy of every expert's weights.
        let expands = |it: &Config| arithmetic.can_decode() && it.tile.m > MMA_ROWS;
        configs.retain(|it| !it.schedule.uses_workspace() && !expands(it));
        // Tiles that share `b` would lie in one group, and leave twice as many rows idle at its end.
        configs
            .iter_mut()
            .for_each(|it| it.sharing = (1, it.sharing.0 * it.sharing.1));
    }
    if spec.gathers {
        // Each CTA copies its own rows of `a`, so it gains nothing from a neighbour along N.
        configs.iter_mut().for_each(|it| it.sharing.1 = 1);
    }
    if output.is_rolled() {
        configs.retain(|it| FEW.contains(&(it.tile.m, it.tile.n)) && !it.schedule.uses_workspace());
        configs.iter_mut().for_each(|it| it.sharing = (1, 1));
    }
    aligned(arithmetic, configs, output.alignment())
}

/// The configs, with tiles as wide as the epilogue needs. Those that then differ only in K go.
fn aligned(arithmetic: &Arithmetic, configs: Vec<Config>, alignment: u32) -> Vec<Config> {
    let mut distinct: Vec<Config> = Vec::new();
    let outline = |it: &Config| {
        (
            [it.tile.m, it.tile.n],
            it.sharing,
            it.schedule,
            it.teamwork,
            it.flex.is_some(),
        )
    };
    for config in configs {
        let wide = widened(arithmetic, config, alignment);
        if wide.tile == config.tile || distinct.iter().all(|it| outline(it) != outline(&wide)) {
            distinct.push(wide);
        }
    }
    distinct
}

/// Without an epilogue or groups, kernels in ping-pong gain too little for the time that they take to build.
fn gains_by_ping_pong(spec: &Spec, arithmetic: &Arithmetic) -> bool {
    let has_epilogue = spec.epilogue.is_some() || spec.out_scaling.block_depth().is_some();
    let has_groups = matches!(spec.batch, Batch::Grouped | Batch::GroupedK);
    arithmetic.allows_ping_pong() && (has_epilogue || has_groups)
}

/// For a stated number of stages that no other config has room for.
fn smallest(spec: &Spec, arithmetic: &Arithmetic) -> Config {
    let alignment = OutputPlan::of(spec).alignment();
    widened(arithmetic, tables::smallest(arithmetic), alignment)
}

/// A config whose N is a multiple of `alignment`. Its K blocks become shorter, so that it has about as many
/// stages, but not so short that memory would be slow to give their lines.
fn widened(arithmetic: &Arithmetic, mut config: Config, alignment: u32) -> Config {
    const LEAST_LINE_BYTES: u32 = 256;
    /// Three of these fit in an SM.
    const MOST_STAGE_BYTES: u32 = 72 << 10;
    let (Tile { n, k, .. }, tile) = (config.tile, &mut config.tile);
    tile.n = n.next_multiple_of(alignment);
    let may_halve = |tile: &Tile| {
        let line_bytes = tile.k * arithmetic.inputs[0].bytes();
        let needs_line = arithmetic.mma == MmaKind::Wgmma
            && arithmetic.packed.is_none()
            && line_bytes <= LEAST_LINE_BYTES
            && (tile.m + tile.n) * line_bytes <= MOST_STAGE_BYTES;
        // A tile that decodes `b` in registers takes whole lines of it.
        !needs_line && !arithmetic.can_decode() && tile.k > tables::common_depth(arithmetic)
    };
    while tile.n * tile.k >= 2 * n * k && may_halve(tile) {
        tile.k /= 2;
    }
    config
}

/// An epilogue that is not simple runs in the registers only of a fixed kernel that is not swapped.
/// Gives whether the config is of use to it.
fn keep_rows_whole(arithmetic: &Arithmetic, config: &mut Config) -> bool {
    match config.flex.map(|flex| flex.side) {
        Some(Side::A) => config.schedule != Persistent,
        Some(Side::B) => {
            (config.flex, config.sharing, config.tile.n) = (None, (2, 1), 128);
            true
        }
        None => !arithmetic.is_mn_major(Side::B) || config.tile.n.is_multiple_of(32),
    }
}

/// Whether the declaration leaves a kernel's cluster, stages and splits free, and has no table of groups
/// or scales that depend on them.
fn may_flex(spec: &Spec, arithmetic: &Arithmetic) -> bool {
    let scales_allow = match arithmetic.step {
        // A thread would hold a scale for each of its columns, of the widest tile.
        Some(_) => !arithmetic.has_fine_steps(Side::B),
        None => !arithmetic.has_unfolded_scales(),
    };
    (spec.cluster, spec.stages) == (None, None)
        && spec.reduction.is_none_or(|it| it == Reduction::None)
        && spec.batch != Batch::Grouped
        && !spec.gathers
        && scales_allow
        && !arithmetic.is_mn_major(Side::A)
        && !OutputPlan::of(spec).is_rolled()
}

/// Keeps the widths that the operands and the output allow. Gives whether the config is of use.
fn fit_widths(spec: &Spec, arithmetic: &Arithmetic, config: &mut Config) -> bool {
    let Some(flex) = &mut config.flex else {
        // Panels of 16 columns make a launch up to half as long again.
        return !arithmetic.is_mn_major(Side::B) || config.tile.n.is_multiple_of(32);
    };
    let output = OutputPlan::of(spec);
    if flex.side == Side::A {
        // Swapped, the accumulators of these leave through shared memory, as those of other configs do.
        let has_narrow_pairs = spec.is_gated() && output.dtype.is_fp8();
        return config.schedule != Persistent || !(has_narrow_pairs || output.has_matrices());
    }
    flex.step = match arithmetic.is_mn_major(Side::B) {
        // A whole panel.
        true => tables::common_depth(arithmetic),
        false => flex
            .step
            .max(TMA_ALIGNMENT * output.out_pairing() / output.dtype.bytes()),
    };
    flex.least = flex.least.next_multiple_of(flex.step);
    config.tile.n -= config.tile.n % flex.step;
    true
}

/// A stated tile with each schedule.
fn of_tile(spec: &Spec, arithmetic: &Arithmetic, tile: Tile) -> Vec<Config> {
    let may_share = arithmetic.mma == MmaKind::Wgmma && !Config::is_skinny(spec, tile);
    // A pair shares the loads of the tile's longer side.
    let pair = match may_share {
        false => (1, 1),
        true if tile.n >= tile.m && spec.batch != Batch::Grouped => (2, 1),
        true if spec.gathers => (1, 1),
        true => (1, 2),
    };
    let config = |sharing, schedule| tables::fixed((tile.m, tile.n, tile.k), sharing, schedule);
    let [persistent, split_k, stream_k] =
        [Persistent, SplitK(None), StreamK].map(|schedule| config(pair, schedule));
    let cluster = config((1, 1), TilePerCluster(None));
    let mut configs = match spec.target().has(Feature::Tma) {
        true if spec.batch == Batch::GroupedK => vec![persistent, cluster, split_k],
        true => vec![persistent, cluster, split_k, stream_k],
        // A portable kernel would take every tile of stream-K through the workspace.
        false => vec![persistent, split_k],
    };
    let suits_one_consumer =
        matches!(tile.m, 64 | 128 | 192) && tables::PING_PONG_AREAS.contains(&(tile.m * tile.n));
    // With a cluster's K side, a declaration can name exactly one kernel.
    let is_open = spec.cluster.is_none_or(|cluster| cluster.k.is_none());
    if gains_by_ping_pong(spec, arithmetic) && suits_one_consumer && is_open {
        configs.push(tables::ping_pong((tile.m, tile.n, tile.k), pair));
    }
    configs
}

/// The schedule of a config, or else the one that the declaration calls for.
fn declared_schedule(spec: &Spec, config: Config) -> Schedule {
    let depth = spec.cluster.and_then(|cluster| cluster.k);
    // The skinny kernel transposes its accumulators through shared memory, as a cluster of one.
    let is_skinny = Config::is_skinny(spec, config.tile);
    let unsplit = if is_skinny {
        TilePerCluster(Some(1))
    } else {
        Persistent
    };
    match (spec.reduction, depth) {
        (_, Some(2..)) => TilePerCluster(depth),
        (Some(Reduction::Cluster(splits)), _) => TilePerCluster(splits.or(depth)),
        (Some(Reduction::TwoPhase(splits)), _) => SplitK(splits),
        (Some(Reduction::Atomic(splits)), _) => AtomicSplitK(splits),
        (Some(Reduction::StreamK), _) => StreamK,
        (Some(Reduction::None), _) => unsplit,
        (None, _) => match config.schedule {
            _ if spec.fixes_order() => unsplit,
            TilePerCluster(_) if depth.is_some() => unsplit,
            Persistent if is_skinny => TilePerCluster(depth),
            schedule => schedule,
        },
    }
}

/// A config, changed wherever the declaration states a value.
fn as_declared(spec: &Spec, arithmetic: &Arithmetic, mut config: Config) -> Config {
    config.schedule = declared_schedule(spec, config);
    config.stages = spec.stages.or(config.stages);
    let ((m, n), splits) = (config.sharing, config.schedule.splits().unwrap_or(2));
    if let Some(cluster) = spec.cluster {
        config.sharing = (cluster.m, cluster.n);
    } else if config.schedule.takes_one_tile() && m * n * splits > PORTABLE_CLUSTER_CTAS {
        config.sharing = (1, 1);
    }
    // Where the splits end, and which zeros pad the last block, must not differ between kernels.
    if spec.fixes_order() && spec.tile.is_none() && config.tile != smallest(spec, arithmetic).tile {
        config.tile.k = tables::common_depth(arithmetic);
    }
    config
}
