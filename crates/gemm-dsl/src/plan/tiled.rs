//! The numbers of the wide and skinny kernels: warpgroups, registers and the map of shared memory.

use super::{Chunk, OperandTile, Param, StorePlan};
use crate::hardware::{
    MMA_ROWS, SHARED_BYTES, WARP_THREADS, WARPGROUP_THREADS, registers_at_entry,
};
use crate::{Major, Precision, Resources, Spec, Tile};

/// A consumer frees a stage only once it has started on the next.
pub const MIN_STAGES: u32 = 2;
/// Deeper pipelines than this hide no more latency.
const MAX_AUTO_STAGES: u32 = 10;
/// What a consumer needs beside its sums and deferred chunks, for ptxas not to spill.
const CONSUMER_SCRATCH: u32 = 32;
/// The TMA boxes a stage that the leanest producer issues with registers to spare.
const FEW_BOXES: u32 = 6;
/// The period of the widest swizzle.
const STAGE_ALIGNMENT: u32 = 1024;

/// How a kernel's sums reach the output.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scheme {
    /// One CTA sums all of K, and stores by TMA.
    Whole,
    /// A cluster takes one tile, and adds its CTAs' sums through their shared memory.
    Cluster,
    /// Each split has a slot of the workspace.
    TwoPhase,
    /// The splits of a tile add into one slot.
    Atomic,
    /// Full waves are as in `Whole`, and the pieces of the last have slots.
    StreamK,
}

impl Scheme {
    pub fn uses_workspace(self) -> bool {
        matches!(self, Self::TwoPhase | Self::Atomic | Self::StreamK)
    }

    pub fn splits_evenly(self) -> bool {
        matches!(self, Self::Cluster | Self::TwoPhase | Self::Atomic)
    }
}

/// The choices from which the rest of a kernel's numbers follow.
#[derive(Clone, Copy, Debug)]
pub struct Recipe {
    pub tile: Tile,
    /// The cluster's M and N.
    pub sharing: (u32, u32),
    pub scheme: Scheme,
    /// `None` is chosen at each launch.
    pub splits: Option<u32>,
    pub stages: Option<u32>,
}

impl Recipe {
    /// A wgmma has 64 rows but as few as 8 columns, so such a tile is computed transposed.
    pub fn is_skinny(tile: Tile) -> bool {
        tile.m < MMA_ROWS
    }
}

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

/// Offsets in shared memory. The stages come first, and a cluster's partial sums later replace them.
#[derive(Clone, Copy, Debug)]
pub struct SharedMap {
    pub stage_bytes: u32,
    pub staging: u32,
    pub full_barriers: u32,
    pub empty_barriers: u32,
    pub total: u32,
}

/// A producer feeds a ring of stages, and the consumer warpgroups multiply from it.
#[derive(Clone, Debug)]
pub struct TiledPlan {
    pub(crate) precision: Precision,
    pub(crate) tile: Tile,
    pub(crate) cluster_m: u32,
    pub(crate) cluster_n: u32,
    pub(crate) scheme: Scheme,
    pub(crate) splits: Option<u32>,
    pub(crate) stages: u32,
    /// Whether `b` gives the wgmmas their rows and `a` their columns: the skinny kernel.
    pub(crate) is_swapped: bool,
    /// Whether a launch may give each CTA fewer columns than the tile has, to use every SM.
    pub(crate) narrows: bool,
    pub(crate) a: OperandTile,
    pub(crate) b: OperandTile,
    pub(crate) threads: u32,
    pub(crate) consumers: u32,
    /// The runs of 64 wgmma rows that each consumer sums.
    pub(crate) slabs: u32,
    /// The columns of a slab, and the most that one wgmma takes.
    pub(crate) width: u32,
    pub(crate) mma_width: u32,
    pub(crate) registers: RegisterBudget,
    /// The TMA stores, if the scheme has any.
    pub(crate) store: Option<StorePlan>,
    pub(crate) shared: SharedMap,
    pub(crate) params: Vec<Param>,
}

impl TiledPlan {
    pub(super) fn new(spec: &Spec, recipe: Recipe) -> Result<Self, Misfit> {
        let Recipe {
            tile,
            sharing: (cluster_m, cluster_n),
            scheme,
            splits,
            ..
        } = recipe;
        let (precision, is_swapped) = (spec.precision, Recipe::is_skinny(tile));
        let (height, width) = if is_swapped {
            (tile.n, tile.m)
        } else {
            (tile.m, tile.n)
        };

        let (a_is_mn_major, b_is_mn_major) =
            (spec.layout.a == Major::Col, spec.layout.b == Major::Row);
        let mut a = OperandTile::new(precision.a, a_is_mn_major, (tile.m, tile.k), cluster_n);
        let mut b = OperandTile::new(precision.b, b_is_mn_major, (tile.n, tile.k), cluster_m);
        // The operand with multiples of 64 rows comes first, which keeps the other aligned.
        if is_swapped {
            a.offset = b.bytes()
        } else {
            b.offset = a.bytes()
        }
        let stage_bytes = (a.bytes() + b.bytes()).next_multiple_of(STAGE_ALIGNMENT);

        // Registers move only between whole warpgroups. A lone consumer needs none moved.
        let (consumers, producer_threads, producer, consumer) = match height / MMA_ROWS {
            1 => (1, WARP_THREADS, 255, 255),
            3 => (3, WARPGROUP_THREADS, 32, 160),
            // ptxas keeps the coordinates of every box in registers.
            _ if a.boxes() + b.boxes() > FEW_BOXES
                && height * width / 256 + CONSUMER_SCRATCH <= 232 =>
            {
                (2, WARPGROUP_THREADS, 40, 232)
            }
            _ => (2, WARPGROUP_THREADS, 24, 240),
        };
        let threads = consumers * WARPGROUP_THREADS + producer_threads;
        let at_entry = registers_at_entry(threads);
        let slabs = height / MMA_ROWS / consumers;
        let (needed, limit) = (slabs * width / 2, consumer - CONSUMER_SCRATCH);
        let spare = limit.checked_sub(needed).ok_or(Misfit::Registers {
            tile,
            needed,
            limit,
        })?;
        // ptxas refuses an instruction that would not fit in the registers at entry.
        let mma_width = if width / 2 + CONSUMER_SCRATCH <= at_entry {
            width
        } else {
            128
        };

        let stores_by_tma = !is_swapped && matches!(scheme, Scheme::Whole | Scheme::StreamK);
        let storing_warps = if stores_by_tma {
            consumers * WARPGROUP_THREADS / WARP_THREADS
        } else {
            0
        };
        let sums_bytes = if scheme == Scheme::Cluster {
            tile.m * shared_pitch(tile)
        } else {
            0
        };
        let map = |stages, buffers| {
            SharedMap::new(stage_bytes, stages, sums_bytes, storing_warps * buffers)
        };
        let deepest = (MIN_STAGES..=MAX_AUTO_STAGES).rfind(|&stages| map(stages, 1).is_ok());
        let stages = recipe.stages.or(deepest).unwrap_or(MIN_STAGES);
        let buffers = if map(stages, 2).is_ok() { 2 } else { 1 };
        let shared = map(stages, buffers).map_err(|total_bytes| Misfit::Shared {
            tile,
            stages,
            stage_bytes: u64::from(stages) * u64::from(stage_bytes),
            total_bytes,
        })?;

        // Columns can be left out only where they are whole lines of a box that one CTA loads.
        let is_alone = scheme == Scheme::Cluster && cluster_m * cluster_n == 1;
        let narrows = is_swapped && is_alone && !b_is_mn_major && spec.tile.is_none();
        let store =
            stores_by_tma.then(|| StorePlan::new(precision.out, slabs, width, spare, buffers));
        Ok(Self {
            precision,
            tile,
            cluster_m,
            cluster_n,
            scheme,
            splits,
            stages,
            is_swapped,
            narrows,
            a,
            b,
            threads,
            consumers,
            slabs,
            width,
            mma_width,
            registers: RegisterBudget {
                at_entry,
                producer,
                consumer,
            },
            params: params(scheme, narrows, store.as_ref()),
            store,
            shared,
        })
    }

    pub(crate) fn name(&self) -> String {
        let Precision { a, out, .. } = self.precision;
        let kind = if self.is_swapped { "skinny" } else { "wide" };
        let scheme = match self.scheme {
            Scheme::Whole => "",
            Scheme::Cluster => "_cluster",
            Scheme::TwoPhase => "_two_phase",
            Scheme::Atomic => "_atomic",
            Scheme::StreamK => "_stream_k",
        };
        format!(
            "{kind}_{a}_{out}_{}_{}x{}{scheme}",
            self.tile, self.cluster_m, self.cluster_n
        )
    }

    /// `auto` goes through the workspace only where there are too few tiles to fill the GPU.
    pub(crate) fn serves_any_shape(&self, spec: &Spec) -> bool {
        spec.reduction.is_some() || !self.scheme.uses_workspace()
    }

    /// The CTAs that share loads: the cluster's M times its N.
    pub(crate) fn sharing_ctas(&self) -> u32 {
        self.cluster_m * self.cluster_n
    }

    pub(crate) fn cluster_size(&self, splits: u32) -> u32 {
        self.sharing_ctas()
            * if self.scheme == Scheme::Cluster {
                splits
            } else {
                1
            }
    }

    /// The rows and columns of the tiles of the CTAs that share loads, side by side.
    pub(crate) fn cluster_tile(&self) -> [u32; 2] {
        [self.tile.m * self.cluster_m, self.tile.n * self.cluster_n]
    }

    /// The operands that give a wgmma its rows and its columns.
    pub(crate) fn mma_operands(&self) -> [&OperandTile; 2] {
        if self.is_swapped {
            [&self.b, &self.a]
        } else {
            [&self.a, &self.b]
        }
    }

    pub(crate) fn consumer_threads(&self) -> u32 {
        self.consumers * WARPGROUP_THREADS
    }

    /// The bytes from one row of a tile's sums in shared memory to the next.
    pub(crate) fn shared_pitch(&self) -> u32 {
        shared_pitch(self.tile)
    }

    pub(crate) fn resources(&self) -> Resources {
        Resources {
            threads: self.threads,
            cluster_size: self.cluster_size(self.splits.unwrap_or(1)),
            shared_bytes: self.shared.total,
        }
    }
}

/// The padding spreads a warp's stores over the banks.
fn shared_pitch(tile: Tile) -> u32 {
    4 * (tile.n + if Recipe::is_skinny(tile) { 4 } else { 8 })
}

/// Each parameter costs host time at every launch, so a kernel has only those that it reads.
fn params(scheme: Scheme, narrows: bool, store: Option<&StorePlan>) -> Vec<Param> {
    use Param::*;
    let has_chunk = |is_full| store.is_some_and(|store| store.chunk(is_full).is_some());
    let writes_output = store.is_some() || scheme == Scheme::Cluster;
    let groups: [(bool, &[Param]); 13] = [
        (true, &[MapA, MapB]),
        (has_chunk(true), &[MapOut]),
        (has_chunk(false), &[MapOutTail]),
        (writes_output, &[Out, OutPitch, N]),
        (
            true,
            &[M, TilesM, TilesN, RunsAlongRows, Band, Blocks, Prefetch],
        ),
        (narrows, &[TileColumns]),
        (scheme != Scheme::Cluster, &[Items]),
        (store.is_some(), &[TmaColumns]),
        (
            store.is_some_and(|store| !store.deferred.is_empty()),
            &[StoreSpacing],
        ),
        (scheme == Scheme::Cluster, &[VectorColumns]),
        (scheme.splits_evenly(), &[Splits]),
        (
            scheme == Scheme::StreamK,
            &[WholeTiles, TileLength, SpanLength, Spans],
        ),
        (scheme.uses_workspace(), &[SlotRows, Partials]),
    ];
    groups
        .into_iter()
        .filter(|group| group.0)
        .flat_map(|group| group.1)
        .copied()
        .collect()
}

impl SharedMap {
    pub const BARRIER_BYTES: u32 = 8;

    /// The map, or else the bytes that it would need.
    fn new(stage_bytes: u32, stages: u32, sums_bytes: u32, buffers: u32) -> Result<Self, u64> {
        let staging = (u64::from(stages) * u64::from(stage_bytes)).max(sums_bytes.into());
        let full_barriers = staging + u64::from(buffers * Chunk::BUFFER_BYTES);
        let barriers = u64::from(stages) * u64::from(Self::BARRIER_BYTES);
        let total = full_barriers + 2 * barriers;
        if total > SHARED_BYTES.into() {
            return Err(total);
        }
        Ok(Self {
            stage_bytes,
            staging: staging as u32,
            full_barriers: full_barriers as u32,
            empty_barriers: (full_barriers + barriers) as u32,
            total: total as u32,
        })
    }
}
