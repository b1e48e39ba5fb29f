//! The numbers of the wide kernel: warpgroups, registers and the map of shared memory.

use super::{Chunk, OperandTile, Param, StorePlan};
use crate::hardware::{
    MMA_ROWS, SHARED_BYTES, WARP_THREADS, WARPGROUP_THREADS, registers_at_entry,
};
use crate::{Major, Precision, Resources, Spec, Tile};

/// A consumer frees a stage only once it has started on the next.
pub const MIN_STAGES: u32 = 2;
/// Deeper pipelines than this hide no more latency.
const MAX_AUTO_STAGES: u32 = 8;
/// What a consumer needs beside its sums and deferred chunks, for ptxas not to spill.
const CONSUMER_SCRATCH: u32 = 32;
/// The period of the widest swizzle.
const STAGE_ALIGNMENT: u32 = 1024;
/// For `tile: auto`, fastest first. The later ones serve a stated number of stages.
const AUTO_TILES: [(u32, u32, u32); 6] = [
    (128, 256, 64),
    (128, 128, 64),
    (128, 256, 32),
    (128, 128, 32),
    (128, 128, 16),
    (64, 64, 16),
];

/// What a tile has too little of.
#[derive(Clone, Copy, Debug)]
pub enum Misfit {
    Registers {
        tile: Tile,
        needed: u32,
        limit: u32,
    },
    Shared {
        tile: Tile,
        stages: u32,
        stage_bytes: u64,
        total_bytes: u64,
    },
}

/// Registers a thread.
#[derive(Clone, Copy, Debug)]
pub struct RegisterBudget {
    pub at_entry: u32,
    pub producer: u32,
    pub consumer: u32,
}

/// Offsets in shared memory. The stages come first.
#[derive(Clone, Copy, Debug)]
pub struct SharedMap {
    pub stage_bytes: u32,
    pub staging: u32,
    pub full_barriers: u32,
    pub empty_barriers: u32,
    pub total: u32,
}

/// One producer warpgroup feeds a ring of stages, and the consumer warpgroups multiply from it.
#[derive(Clone, Debug)]
pub struct WidePlan {
    pub(crate) precision: Precision,
    pub(crate) tile: Tile,
    pub(crate) cluster_m: u32,
    pub(crate) cluster_n: u32,
    pub(crate) stages: u32,
    pub(crate) a: OperandTile,
    pub(crate) b: OperandTile,
    pub(crate) consumers: u32,
    /// The runs of 64 rows that each consumer sums.
    pub(crate) slabs: u32,
    /// The most columns that one wgmma takes.
    pub(crate) mma_width: u32,
    pub(crate) registers: RegisterBudget,
    pub(crate) store: StorePlan,
    pub(crate) shared: SharedMap,
}

impl WidePlan {
    /// The plan for the stated tile, or else for the first usual one that fits.
    pub(super) fn choose(spec: &Spec) -> Result<Self, Misfit> {
        if let Some(tile) = spec.tile {
            return Self::new(spec, tile);
        }
        let plan = |(m, n, k)| Self::new(spec, Tile { m, n, k });
        let [first, rest @ ..] = AUTO_TILES;
        rest.into_iter()
            .fold(plan(first), |found, next| found.or_else(|_| plan(next)))
    }

    fn new(spec: &Spec, tile: Tile) -> Result<Self, Misfit> {
        let precision = spec.precision;
        // A pair shares the loads of the tile's longer side.
        let pair = if tile.n >= tile.m { (2, 1) } else { (1, 2) };
        let (cluster_m, cluster_n) = spec.cluster.map_or(pair, |cluster| (cluster.m, cluster.n));

        let (consumers, producer, consumer) = match tile.m / MMA_ROWS {
            1 => (1, 255, 255),
            3 => (3, 32, 160),
            _ => (2, 24, 240),
        };
        let at_entry = registers_at_entry((consumers + 1) * WARPGROUP_THREADS);
        let slabs = tile.m / MMA_ROWS / consumers;
        let (needed, limit) = (slabs * tile.n / 2, consumer - CONSUMER_SCRATCH);
        let spare = limit.checked_sub(needed).ok_or(Misfit::Registers {
            tile,
            needed,
            limit,
        })?;

        // ptxas refuses an instruction that would not fit in the registers at entry.
        let mma_width = if tile.n / 2 + CONSUMER_SCRATCH <= at_entry {
            tile.n
        } else {
            128
        };

        let a_is_mn_major = spec.layout.a == Major::Col;
        let b_is_mn_major = spec.layout.b == Major::Row;
        let a = OperandTile::new(precision.a, a_is_mn_major, (tile.m, tile.k), cluster_n, 0);
        let b = OperandTile::new(
            precision.b,
            b_is_mn_major,
            (tile.n, tile.k),
            cluster_m,
            a.bytes(),
        );
        let stage_bytes = (a.bytes() + b.bytes()).next_multiple_of(STAGE_ALIGNMENT);

        let warps = consumers * WARPGROUP_THREADS / WARP_THREADS;
        let map = |stages, buffers| SharedMap::new(stage_bytes, stages, warps * buffers);
        let deepest = (MIN_STAGES..=MAX_AUTO_STAGES).rfind(|&stages| map(stages, 1).is_ok());
        let stages = spec.stages.or(deepest).unwrap_or(MIN_STAGES);
        let buffers = if map(stages, 2).is_ok() { 2 } else { 1 };
        let shared = map(stages, buffers).map_err(|total_bytes| Misfit::Shared {
            tile,
            stages,
            stage_bytes: u64::from(stages) * u64::from(stage_bytes),
            total_bytes,
        })?;

        Ok(Self {
            precision,
            tile,
            cluster_m,
            cluster_n,
            stages,
            a,
            b,
            consumers,
            slabs,
            mma_width,
            registers: RegisterBudget {
                at_entry,
                producer,
                consumer,
            },
            store: StorePlan::new(precision.out, slabs, tile.n, spare, buffers),
            shared,
        })
    }

    pub(crate) fn name(&self) -> String {
        let Precision { a, out, .. } = self.precision;
        format!(
            "wide_{a}_{out}_{}_{}x{}",
            self.tile, self.cluster_m, self.cluster_n
        )
    }

    pub(crate) fn cluster_size(&self) -> u32 {
        self.cluster_m * self.cluster_n
    }

    pub(crate) fn consumer_warps(&self) -> u32 {
        self.consumers * WARPGROUP_THREADS / WARP_THREADS
    }

    pub(crate) fn resources(&self) -> Resources {
        Resources {
            threads: (self.consumers + 1) * WARPGROUP_THREADS,
            cluster_size: self.cluster_size(),
            shared_bytes: self.shared.total,
        }
    }

    pub(crate) fn params(&self) -> impl Iterator<Item = Param> {
        use Param::{
            Band, Blocks, M, MapA, MapB, MapOut, MapOutTail, N, StoreSpacing, TilesM, TilesN,
        };
        let all = [
            MapA,
            MapB,
            MapOut,
            MapOutTail,
            M,
            N,
            TilesM,
            TilesN,
            Band,
            Blocks,
            StoreSpacing,
        ];
        all.into_iter().filter(|param| match param {
            MapOut => self.store.chunk(true).is_some(),
            MapOutTail => self.store.chunk(false).is_some(),
            StoreSpacing => !self.store.deferred.is_empty(),
            _ => true,
        })
    }
}

impl SharedMap {
    pub const BARRIER_BYTES: u32 = 8;

    /// The map, or else the bytes that it would need.
    fn new(stage_bytes: u32, stages: u32, buffers: u32) -> Result<Self, u64> {
        let staging_bytes = buffers * Chunk::BUFFER_BYTES;
        let per_stage = u64::from(stage_bytes + 2 * Self::BARRIER_BYTES);
        let total = u64::from(stages) * per_stage + u64::from(staging_bytes);
        if total > SHARED_BYTES.into() {
            return Err(total);
        }
        let staging = stages * stage_bytes;
        let full_barriers = staging + staging_bytes;
        Ok(Self {
            stage_bytes,
            staging,
            full_barriers,
            empty_barriers: full_barriers + stages * Self::BARRIER_BYTES,
            total: total as u32,
        })
    }
}
