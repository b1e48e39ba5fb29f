//! The small kernels, for products whose whole K fits in shared memory.
//!
//! A CTA copies its tile's operands once, at any alignment, and then multiplies them. A tile is a part
//! of one matrix, or the same part of several. It is cut into *jobs*, which the CTA's *workers* take in
//! turn. Each launch sets the tile, so one kernel serves every such shape.

use super::params::params;
use super::{
    Choice, LaunchTile, ModulePlan, OutputPlan, Param, ParamSet, Plan, Resources, Size, UNIT,
};
use crate::expr::{Body, Epilogue};
use crate::format::{DType, Scale};
use crate::ptx::ParamKind;
use crate::spec::{Batch, Reduction, Side, Spec, Tile};
use crate::target::{Arch, MMA_DEPTH_BYTES, PIECE_SIDE, VECTOR_BYTES, WARP_THREADS};

/// How a job is multiplied, and so who a worker is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SmallMath {
    /// By a thread's FMAs, in the type of the accumulators.
    Fma,
    /// By a warp's `mma.sync`.
    Mma,
}

/// A kernel for small, batched and thin products.
#[derive(Clone, Debug)]
pub struct SmallPlan {
    pub(crate) math: SmallMath,
    pub(crate) arch: Arch,
    /// The type of both operands.
    pub(crate) input: DType,
    pub(crate) is_mn_major: [bool; 2],
    /// The rows and columns of a job, and the K that it takes at a time.
    pub(crate) job: Tile,
    pub(crate) output: OutputPlan,
    /// Its parameters: first those that other kernels have too.
    pub(crate) shared_params: Vec<Param>,
    pub(crate) own_params: Vec<SmallParam>,
}

/// The tile of a CTA in one launch. Its sides are whole jobs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SmallTile {
    pub rows: u32,
    pub columns: u32,
    /// The batches of which it has that part.
    pub matrices: u32,
}

/// How a tile's part of one matrix of an operand lies in shared memory: as its lines do in global memory,
/// with zeros wherever the matrix ends.
#[derive(Clone, Copy, Debug)]
pub struct Staged {
    pub lines: u32,
    /// The vectors of a line.
    pub vectors: u32,
    /// The bytes from one line to the next, and from one matrix to the next.
    pub pitch: u32,
    pub bytes: u32,
}

/// A number that a small kernel divides by.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Count {
    /// Of a matrix, along M or N.
    Tiles(Side),
    /// Of a tile, along M or N.
    Jobs(Side),
    /// These are as in [`Staged`].
    Lines(Side),
    Vectors(Side),
}

params! {
    /// A parameter that only the small kernels have.
    enum SmallParam;

    Count(count: Count): U32 = count.names()[0],
    /// Its reciprocal.
    Over(count: Count): U64 = count.names()[1],
    /// The matrices of a tile, and its jobs in all of them.
    Matrices: U32 = "matrices",
    Jobs: U32 = "jobs",
    /// The vectors of an operand that a CTA copies. One that is broadcast has only one matrix's.
    Copied(side: Side): U32 = side.of(["copied_a", "copied_b"]),
    /// The most bytes, up to a vector's, of which the address of each of those is a multiple.
    Alignment(side: Side): U32 = side.of(["alignment_a", "alignment_b"]),
    /// 1 if many CTAs copy the same part of it.
    IsPopular(side: Side): U32 = side.of(["is_popular_a", "is_popular_b"]),
    /// In shared memory: the pitch, the stride of the matrices, and where `b` starts.
    StagedPitch(side: Side): U32 = side.of(["staged_pitch_a", "staged_pitch_b"]),
    StagedStride(side: Side): U32 = side.of(["staged_stride_a", "staged_stride_b"]),
    StagedB: U32 = "staged_b",
}

impl Count {
    fn names(self) -> [&'static str; 2] {
        match self {
            Self::Tiles(side) => {
                side.of([["tiles_m", "over_tiles_m"], ["tiles_n", "over_tiles_n"]])
            }
            Self::Jobs(side) => side.of([["jobs_m", "over_jobs_m"], ["jobs_n", "over_jobs_n"]]),
            Self::Lines(side) => {
                side.of([["lines_a", "over_lines_a"], ["lines_b", "over_lines_b"]])
            }
            Self::Vectors(side) => side.of([
                ["vectors_a", "over_vectors_a"],
                ["vectors_b", "over_vectors_b"],
            ]),
        }
    }
}

impl SmallTile {
    /// The rows that it takes of an operand.
    pub fn extent(self, side: Side) -> u32 {
        side.of([self.rows, self.columns])
    }

    /// The CTAs of a launch, which take one tile each.
    pub fn ctas(self, Size { shape, batches }: Size) -> u64 {
        let of_matrix =
            u64::from(shape.m.div_ceil(self.rows)) * u64::from(shape.n.div_ceil(self.columns));
        of_matrix.saturating_mul(batches.div_ceil(self.matrices).into())
    }

    /// The choice of this tile in the kernel with that index.
    pub fn choice(self, kernel: usize) -> Choice {
        let Self {
            rows,
            columns,
            matrices,
        } = self;
        Choice {
            kernel,
            splits: 1,
            launch_tile: LaunchTile {
                rows,
                columns,
                cluster_m: 1,
                cluster_n: 1,
            },
            matrices,
        }
    }
}

impl Plan {
    /// The small kernels, each with its index.
    pub(crate) fn small_kernels(&self) -> impl Iterator<Item = (usize, &SmallPlan)> {
        let kernels = self.kernels.iter().enumerate();
        kernels.filter_map(|(index, kernel)| match kernel {
            ModulePlan::Small(plan) => Some((index, plan)),
            _ => None,
        })
    }

    /// The kernel that a choice takes and its tile, if that kernel is small.
    pub(crate) fn chosen_small(&self, choice: Choice) -> Option<(&SmallPlan, SmallTile)> {
        let (LaunchTile { rows, columns, .. }, matrices) = (choice.launch_tile, choice.matrices);
        match &self.kernels[choice.kernel] {
            ModulePlan::Small(plan) => Some((
                plan,
                SmallTile {
                    rows,
                    columns,
                    matrices,
                },
            )),
            _ => None,
        }
    }

    /// Whether a choice takes a small kernel, which no declaration can state.
    pub fn is_small(&self, choice: Choice) -> bool {
        self.chosen_small(choice).is_some()
    }
}

impl SmallPlan {
    pub(crate) const THREADS: u32 = 4 * WARP_THREADS;
    /// A CTA overlaps nothing itself, so this many share an SM of an H100.
    pub(crate) const CTAS_PER_SM: u32 = 6;
    pub(crate) const SHARED_BYTES: u32 = 36 << 10;

    /// The small kernels of a declaration for one target.
    pub(crate) fn of(spec: &Spec) -> Vec<Self> {
        let output = OutputPlan::of(spec);
        let maths = match Self::suit(spec, &output) {
            true => Self::maths(spec),
            false => &[],
        };
        let plan = |&math| Self::new(spec, math, output.clone());
        maths.iter().map(plan).collect()
    }

    /// Whether the declaration leaves the kernel open, has plain operands, and has an epilogue that takes
    /// each unit alone. A program is compiled into each kernel anew, and needs a warp to have one batch.
    fn suit(spec: &Spec, output: &OutputPlan) -> bool {
        let is_injected = |it: &Epilogue| matches!(it.body, Body::Injected(_));
        (spec.tile, spec.cluster, spec.stages) == (None, None, None)
            && spec.reduction.is_none_or(|it| it == Reduction::None)
            && matches!(spec.batch, Batch::Single | Batch::Strided)
            && !spec.gathers
            && spec.precision.a == spec.precision.b
            && (spec.scaling == [Scale::NONE; 2] || output.sums_integers)
            && output.alignment() == 1
            && output.reductions().next().is_none()
            && !spec.epilogue.as_ref().is_some_and(is_injected)
    }

    fn maths(spec: &Spec) -> &'static [SmallMath] {
        use SmallMath::*;
        let is_k_major = Side::BOTH.iter().all(|&it| !spec.operand(it).is_mn_major);
        match spec.precision.inputs()[0] {
            DType::F16 | DType::Bf16 | DType::Tf32 | DType::F64 => &[Fma, Mma],
            DType::F32 => &[Fma],
            DType::I8 if is_k_major => &[Mma],
            _ => &[],
        }
    }

    fn new(spec: &Spec, math: SmallMath, output: OutputPlan) -> Self {
        let (input, pairing) = (spec.precision.inputs()[0], output.pairing());
        let job = match math {
            SmallMath::Fma => Tile {
                m: 4 / pairing,
                n: UNIT * pairing,
                k: (VECTOR_BYTES / input.bytes()).min(4),
            },
            SmallMath::Mma => Tile {
                m: PIECE_SIDE,
                n: PIECE_SIDE,
                k: (MMA_DEPTH_BYTES / input.bytes()).max(8),
            },
        };
        let mut shared = ParamSet::default();
        shared.add(output.params().chain([Param::M, Param::K, Param::Batches]));
        let mut own_params = vec![SmallParam::Matrices, SmallParam::Jobs, SmallParam::StagedB];
        for side in Side::BOTH {
            use SmallParam::{Alignment, Copied, IsPopular, StagedPitch, StagedStride};
            shared.add([Param::Operand, Param::Pitch].map(|param| param(side)));
            shared.add_if(spec.batch == Batch::Strided, [Param::BatchStride(side)]);
            own_params.extend(
                [Copied, Alignment, IsPopular, StagedPitch, StagedStride].map(|it| it(side)),
            );
            for count in [Count::Tiles, Count::Jobs, Count::Lines, Count::Vectors] {
                own_params.extend([SmallParam::Count, SmallParam::Over].map(|it| it(count(side))));
            }
        }
        Self {
            math,
            arch: spec.target(),
            input,
            is_mn_major: Side::BOTH.map(|side| spec.operand(side).is_mn_major),
            job,
            output,
            shared_params: shared.into_list(),
            own_params,
        }
    }

    pub(crate) fn name(&self) -> String {
        let math = match self.math {
            SmallMath::Fma => "fma",
            SmallMath::Mma => "mma",
        };
        let (input, out, job) = (self.input, self.output.dtype, self.job);
        format!("small_{input}_{out}_{job}_{math}")
    }

    pub(crate) fn resources(&self) -> Resources {
        Resources {
            threads: Self::THREADS,
            cluster_size: 1,
            shared_bytes: Self::SHARED_BYTES,
        }
    }

    pub(crate) fn declarations(&self) -> Vec<(&'static str, ParamKind)> {
        let shared = self.shared_params.iter().map(|it| it.declaration());
        let own = self.own_params.iter().map(|it| it.declaration());
        shared.chain(own).collect()
    }

    /// The CTAs that ptxas must leave registers for on an SM. An epilogue may need many.
    pub(crate) fn least_ctas_per_sm(&self) -> u32 {
        match (self.output.closure.is_some(), self.math, self.input) {
            (true, ..) => 2,
            (false, SmallMath::Fma, DType::F64) => Self::CTAS_PER_SM - 1,
            (false, ..) => Self::CTAS_PER_SM,
        }
    }

    /// The threads of a worker.
    pub(crate) fn worker_threads(&self) -> u32 {
        match self.math {
            SmallMath::Fma => 1,
            SmallMath::Mma => WARP_THREADS,
        }
    }

    pub(crate) fn workers(&self) -> u32 {
        Self::THREADS / self.worker_threads()
    }

    /// The rows that a job takes of an operand.
    pub(crate) fn job_extent(&self, side: Side) -> u32 {
        side.of([self.job.m, self.job.n])
    }

    /// The jobs of a tile along M or N.
    pub(crate) fn jobs_along(&self, tile: SmallTile, side: Side) -> u32 {
        tile.extent(side) / self.job_extent(side)
    }

    pub(crate) fn jobs(&self, tile: SmallTile) -> u32 {
        tile.matrices * self.jobs_along(tile, Side::A) * self.jobs_along(tile, Side::B)
    }

    /// Whether a lane loads its fragments of an operand by `ldmatrix`, which transposes only 16 bits.
    pub(crate) fn loads_matrices(&self, side: Side) -> bool {
        self.input.is_16_bit() || (self.input != DType::F64 && !side.of(self.is_mn_major))
    }

    /// Whether an operand has a vector of padding after each job's lines, and none after each line. Threads
    /// side by side then read different banks, though each has several adjacent lines.
    pub(crate) fn pads_jobs(&self, side: Side) -> bool {
        self.math == SmallMath::Fma && side == Side::B && !self.is_mn_major[1]
    }

    /// How a tile has an operand with this K. Every padding spreads the lanes of a load over the banks.
    pub(crate) fn staged(&self, tile: SmallTile, k: u32, side: Side) -> Staged {
        let (extent, depth) = (tile.extent(side), k.next_multiple_of(self.job.k));
        let is_mn_major = side.of(self.is_mn_major);
        let [lines, length] = match is_mn_major {
            true => [depth, extent],
            false => [extent, depth],
        };
        let vectors = (length * self.input.bytes()).div_ceil(VECTOR_BYTES);
        let pitch = match self.math {
            SmallMath::Fma if is_mn_major || self.pads_jobs(side) => vectors,
            SmallMath::Mma if !self.loads_matrices(side) => (vectors + 2).next_multiple_of(4) - 2,
            _ => vectors | 1,
        };
        let all = match self.math {
            SmallMath::Fma if self.pads_jobs(side) => lines * pitch + lines / self.job.n,
            SmallMath::Fma => (lines * pitch) | 1,
            SmallMath::Mma => lines * pitch,
        };
        Staged {
            lines,
            vectors,
            pitch: pitch * VECTOR_BYTES,
            bytes: all * VECTOR_BYTES,
        }
    }

    /// The shared memory that a tile fills.
    pub(crate) fn shared_bytes(&self, tile: SmallTile, k: u32) -> u32 {
        let [a, b] = Side::BOTH.map(|side| self.staged(tile, k, side).bytes);
        tile.matrices * (a + b)
    }
}
