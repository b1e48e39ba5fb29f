//! The declarations that a sweep may try: each states what the user's left open.

use std::collections::{BTreeMap, BTreeSet};

use gemm_dsl::target::{Feature, MAX_BOX_SIDE, MMA_ROWS, Machine};
use gemm_dsl::{
    Choice, Cluster, Determinism, Outline, PackedFormat, Plan, Reduction, Size, Spec, Tile,
    thousands,
};

use super::candidate::{Candidate, Refused};

const TILE_ROWS: [u32; 8] = [8, 16, 32, 48, 64, 128, 192, 256];
/// Tiles whose columns come in 64s may have any multiple of this many rows.
const TILE_ROW_STEP: u32 = 8;
const TILE_COLUMN_STEP: u32 = 16;
const SHARINGS: [(u32, u32); 4] = [(1, 1), (2, 1), (1, 2), (2, 2)];
/// The cost model was fitted to the kernels of `auto`, so this many of those are tried first.
const FROM_AUTO: usize = 8;
/// Those that it expects to take this many times as long as the best would only slow the race.
const HOPELESS: f64 = 1.5;
/// With fewer, loads stall the tensor cores, which the model does not see.
const FEWEST_USEFUL_STAGES: u32 = 3;
/// The model cannot tell one tile's variants far apart, and they would crowd out other tiles.
const MOST_OF_ONE_TILE: usize = 2;
const NEARBY_REDUCTIONS: usize = 3;

/// The candidates in the order to try them.
pub struct Ranking {
    pub candidates: Vec<Candidate>,
    /// How many the model ranked, before the list was cut.
    pub ranked: usize,
    /// The combinations that the planner refused.
    pub pruned: usize,
}

/// What one declaration leaves open, for one size on one GPU.
pub struct Space<'a> {
    pub plan: &'a Plan,
    pub size: Size,
    pub machine: Machine,
    /// The shared memory of a CTA, which on some GPUs is less than their build may take.
    pub shared_limit: u32,
}

impl Space<'_> {
    /// The declaration as it stands.
    pub fn baseline(&self) -> Candidate {
        self.candidate(self.plan, self.plan.select(self.size, self.machine))
    }

    /// The best of `auto`'s own ways, and then the best of the whole grid: `count` in all.
    pub fn ranking(&self, count: usize) -> Ranking {
        let mut candidates = self.stated_ways(self.plan);
        candidates.truncate(FROM_AUTO);
        let limit_us = HOPELESS * self.baseline().estimate_us;
        candidates.retain(|it| it.estimate_us <= limit_us);
        let (mut grid, mut pruned) = (Vec::new(), 0);
        for spec in self.grid() {
            match self.fitting_ways(spec) {
                Ok(ways) => grid.extend(ways),
                Err(_) => pruned += 1,
            }
        }
        sort(&mut grid);
        grid.sort_by_key(|it| it.outline.stages < FEWEST_USEFUL_STAGES);
        let ranked = grid.len();
        let mut of_tile = BTreeMap::new();
        for candidate in grid {
            if candidates.len() >= count {
                break;
            }
            if candidates.iter().any(|known| known.spec == candidate.spec) {
                continue;
            }
            let taken = of_tile
                .entry(candidate.outline.tile.to_string())
                .or_insert(0);
            if *taken < MOST_OF_ONE_TILE || self.plan.spec.tile.is_some() {
                *taken += 1;
                candidates.push(candidate);
            }
        }
        Ranking {
            candidates,
            ranked,
            pruned,
        }
    }

    /// What differs from `centre` in one open key. A new tile or cluster takes the stages that fit.
    pub fn neighbours(&self, centre: &Candidate) -> Vec<Result<Candidate, Refused>> {
        let (open, Outline { tile, stages, .. }) = (&self.plan.spec, centre.outline);
        let fixed = self.stating(&centre.outline);
        let refitted = changed(&fixed, |it| it.stages = open.stages);
        let mut specs = Vec::new();
        if open.stages.is_none() {
            for count in [stages + 1, stages - 1] {
                specs.push(changed(&fixed, |it| it.stages = Some(count)));
            }
        }
        for cluster in self.clusters() {
            specs.push(changed(&refitted, |it| it.cluster = cluster));
        }
        if open.tile.is_none() {
            let tiles = self.tiles_beside(tile);
            specs.extend(tiles.map(|tile| changed(&refitted, |it| it.tile = Some(tile))));
        }
        let only_way = |spec| self.ways(spec).map(|mut ways| ways.swap_remove(0));
        let mut neighbours = Vec::from_iter(specs.into_iter().map(only_way));

        let with_reduction = |reduction| changed(&refitted, |it| it.reduction = reduction);
        let others = (self.reductions().into_iter()).flat_map(|it| self.ways(with_reduction(it)));
        let mut others = Vec::from_iter(others.flatten().filter(|it| it.spec != centre.spec));
        sort(&mut others);
        neighbours.splice(0..0, others.into_iter().take(NEARBY_REDUCTIONS).map(Ok));
        neighbours
    }

    /// Where the stages that the planner takes are too many for this GPU, fewer may do.
    fn fitting_ways(&self, spec: Spec) -> Result<Vec<Candidate>, Refused> {
        self.ways(spec.clone()).or_else(|refused| {
            let may_shrink = self.plan.spec.stages.is_none()
                && self.shared_limit < self.plan.arch.shared_bytes();
            let counts = (2..=FEWEST_USEFUL_STAGES + 1).rev().filter(|_| may_shrink);
            let fewer = counts.map(|count| changed(&spec, |it| it.stages = Some(count)));
            fewer.flat_map(|it| self.ways(it)).next().ok_or(refused)
        })
    }

    fn grid(&self) -> impl Iterator<Item = Spec> {
        self.tiles().into_iter().flat_map(move |tile| {
            self.clusters().into_iter().flat_map(move |cluster| {
                self.reductions().into_iter().map(move |reduction| Spec {
                    tile: Some(tile),
                    cluster,
                    reduction,
                    ..self.plan.spec.clone()
                })
            })
        })
    }

    fn tiles(&self) -> Vec<Tile> {
        if let Some(tile) = self.plan.spec.tile {
            return vec![tile];
        }
        let choices = self.statable(self.plan);
        let depths =
            BTreeSet::from_iter(choices.map(|it| self.candidate(self.plan, it).outline.tile.k));
        let mut tiles = Vec::new();
        for m in (TILE_ROW_STEP..=MAX_BOX_SIDE).step_by(TILE_ROW_STEP as usize) {
            let step = self.column_step(TILE_ROWS.contains(&m));
            for n in (step..=MAX_BOX_SIDE).step_by(step as usize) {
                tiles.extend(depths.iter().map(|&k| Tile { m, n, k }));
            }
        }
        tiles
    }

    /// Packed weights give wgmmas their rows, however many rows the tile has.
    fn column_step(&self, is_usual_height: bool) -> u32 {
        match (
            self.plan.spec.layout.is_packed,
            self.plan.arch.has(Feature::Wgmma),
        ) {
            (true, true) => MMA_ROWS,
            (false, _) if !is_usual_height => MMA_ROWS,
            _ => TILE_COLUMN_STEP,
        }
    }

    fn tiles_beside(&self, tile: Tile) -> impl Iterator<Item = Tile> {
        let Tile { m, n, k } = tile;
        let (rows, shallowest) = match self.plan.spec.layout.is_packed {
            true => (
                [Some(m + TILE_ROW_STEP), m.checked_sub(TILE_ROW_STEP)],
                PackedFormat::DEPTH,
            ),
            false => {
                let taller = TILE_ROWS.into_iter().find(|&rows| rows > m);
                ([taller, TILE_ROWS.into_iter().rfind(|&rows| rows < m)], 1)
            }
        };
        let step = self.column_step(m.is_multiple_of(MMA_ROWS));
        let columns = [n + step, n.saturating_sub(step)].map(|n| Tile { m, n, k });
        let depths = [2 * k, k / 2].map(|k| Tile { m, n, k });
        let rows = rows.into_iter().flatten().map(move |m| Tile { m, n, k });
        let tiles = columns.into_iter().chain(depths).chain(rows);
        tiles.filter(move |tile| tile.m > 0 && tile.n > 0 && tile.k >= shallowest)
    }

    fn clusters(&self) -> Vec<Option<Cluster>> {
        match self.plan.spec.cluster {
            None if self.plan.arch.has(Feature::Clusters) => SHARINGS
                .map(|(m, n)| Some(Cluster { m, n, k: None }))
                .into(),
            stated => vec![stated],
        }
    }

    fn reductions(&self) -> Vec<Option<Reduction>> {
        if let stated @ Some(_) = self.plan.spec.reduction {
            return vec![stated];
        }
        let repeatable = [
            Reduction::None,
            Reduction::Cluster(None),
            Reduction::TwoPhase(None),
            Reduction::StreamK,
        ];
        let atomic = (self.plan.spec.determinism == Some(Determinism::None))
            .then_some(Reduction::Atomic(None));
        repeatable.into_iter().chain(atomic).map(Some).collect()
    }

    /// There is at least one, and the best estimate is first.
    fn ways(&self, spec: Spec) -> Result<Vec<Candidate>, Refused> {
        let refused = |why| Refused {
            spec: Box::new(spec.clone()),
            why,
        };
        let plan = Plan::of(spec.clone()).map_err(refused)?;
        let needed = plan.most_shared_bytes();
        if needed > self.shared_limit {
            let [needed, limit] = [needed, self.shared_limit].map(thousands);
            return Err(refused(format!(
                "it needs {needed} bytes of shared memory a CTA, and the GPU has {limit}"
            )));
        }
        let ways = self.stated_ways(&plan);
        match ways.is_empty() {
            true => Err(refused(format!("it does not suit {}", self.size))),
            false => Ok(ways),
        }
    }

    /// The choices that a declaration can state. A small kernel races only as the baseline.
    fn statable<'p>(&self, plan: &'p Plan) -> impl Iterator<Item = Choice> + use<'p> {
        (plan.choices(self.size, self.machine)).filter(|&it| !plan.is_small(it))
    }

    /// Each of a plan's choices as a declaration that has no other, and planned as that.
    fn stated_ways(&self, plan: &Plan) -> Vec<Candidate> {
        let mut ways: Vec<Candidate> = Vec::new();
        for choice in self.statable(plan) {
            let outline = plan.outline(self.size, choice, self.machine);
            // One split through the workspace is `none` with a second kernel.
            let is_pointless =
                self.plan.spec.reduction.is_none() && outline.reduction.splits() == Some(1);
            // A flexible kernel's stages may take the room of its stores, which a stated one's cannot.
            let with_stages = |stages| Plan::of(self.stating(&Outline { stages, ..outline }));
            if !is_pointless
                && let Ok(plan) =
                    with_stages(outline.stages).or_else(|_| with_stages(outline.stages - 1))
                && plan.size_fault(self.size).is_none()
                && ways.iter().all(|known| known.spec != plan.spec)
            {
                ways.push(self.candidate(&plan, plan.select(self.size, self.machine)));
            }
        }
        sort(&mut ways);
        ways
    }

    /// The user's declaration, with the outline's value for each key or count that is open.
    fn stating(&self, outline: &Outline) -> Spec {
        let open = &self.plan.spec;
        let reduction = match open.reduction {
            Some(stated) if stated.splits().is_some() => stated,
            Some(stated) => stated.with_splits(outline.reduction.splits().or(Some(1))),
            None => outline.reduction,
        };
        let cluster = self
            .plan
            .arch
            .has(Feature::Clusters)
            .then_some(outline.cluster);
        Spec {
            tile: Some(outline.tile),
            cluster: open.cluster.or(cluster),
            stages: Some(outline.stages),
            reduction: Some(reduction),
            ..open.clone()
        }
    }

    fn candidate(&self, plan: &Plan, choice: Choice) -> Candidate {
        Candidate {
            spec: plan.spec.clone(),
            outline: plan.outline(self.size, choice, self.machine),
            estimate_us: plan.estimate(self.size, choice, self.machine),
        }
    }
}

fn changed(spec: &Spec, change: impl FnOnce(&mut Spec)) -> Spec {
    let mut spec = spec.clone();
    change(&mut spec);
    spec
}

fn sort(candidates: &mut [Candidate]) {
    candidates.sort_by(|x, y| x.estimate_us.total_cmp(&y.estimate_us));
}

#[cfg(test)]
mod tests {
    use gemm_dsl::{Builds, Shape};

    use super::*;

    #[test]
    fn every_candidate_parses_to_itself_and_keeps_what_was_stated() {
        for (rest, shape) in [
            ("bf16", "16x4096x4096"),
            ("bf16, tile: 128x128x64, determinism: none", "128x128x32768"),
            ("bf16, cluster: 1x1x2, stages: 3", "256x256x4096"),
            ("f16, reduction: two_phase", "300x520x2000"),
            (
                "f16, reduction: cluster(4), determinism: batch_invariant",
                "64x512x4096",
            ),
            (
                "e4m3, scaling: block_1x128_128x128, batch: grouped",
                "900x512x1024",
            ),
            ("f64, arch: sm_80", "1000x1000x1000"),
            (
                "bf16 * u4, scaling: none * group_128<bf16>, cluster: 1x1",
                "100x4096x4096",
            ),
            ("f16 * q4_k, arch: sm_80", "4x4096x4096"),
            (
                "bf16, cluster: 1x1, pair_distance: 64, epilogue: |[x, y], best: &mut row_argmax| { *best = x * y; }",
                "16x4096x4096",
            ),
        ] {
            let builds: Builds = format!("precision: {rest}").parse().unwrap();
            let (plan, open) = (&builds.plans[0], &builds.spec);
            let size = shape.parse::<Shape>().unwrap().into();
            let space = Space {
                plan,
                size,
                machine: Machine::H100,
                shared_limit: u32::MAX,
            };
            let first = space.ranking(12).candidates;
            let neighbours = space.neighbours(&first[0]).into_iter().flatten();
            assert!(first.len() >= 8, "{rest}");
            for Candidate { spec, .. } in first.into_iter().chain(neighbours) {
                let pasted: Builds = spec.to_string().parse().unwrap();
                assert_eq!(pasted.spec, spec);
                assert_eq!(
                    pasted.plans[0].choices(size, Machine::H100).count(),
                    1,
                    "{spec}"
                );
                let reduction = spec.reduction.unwrap();
                let may_be_atomic = open.determinism == Some(Determinism::None);
                assert!(may_be_atomic || !matches!(reduction, Reduction::Atomic(_)));
                let reopened = Spec {
                    tile: open.tile.and(spec.tile),
                    cluster: open.cluster.and(spec.cluster),
                    stages: open.stages.and(spec.stages),
                    reduction: open
                        .reduction
                        .map(|it| reduction.with_splits(it.splits().and(reduction.splits()))),
                    ..spec
                };
                assert_eq!(&reopened, open);
            }
        }
    }
}
