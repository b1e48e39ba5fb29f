//! The GPUs that we compile for: their features and their limits.

mod arch;

pub use arch::Arch;

/// Something that only some targets have. Code asks [`Arch::has`], and never which arch it is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Feature {
    /// Tensor cores that multiply e4m3 and e5m2.
    Fp8TensorCores,
    /// `cvt` to and from pairs of e4m3 and e5m2.
    Fp8Conversions,
    /// `max.xorsign.abs`.
    MaxMagnitude,
    /// `mul.bf16x2`.
    Bf16Multiply,
    /// The f64 `mma.sync` of 16 rows.
    LargeF64Mma,
    /// `stmatrix`.
    Stmatrix,
    /// The tensor memory accelerator, with the mbarriers, fences and `elect` that go with it.
    /// Without it, every thread of a kernel fills the stages by `cp.async`.
    Tma,
    /// A warpgroup's asynchronous `wgmma`.
    Wgmma,
    /// Moving registers between warpgroups.
    Setmaxnreg,
    /// Thread block clusters, and their distributed shared memory.
    Clusters,
    /// Programmatic dependent launch: a kernel starts while the one before it ends.
    DependentLaunch,
}

/// A PTX ISA version.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Isa(
    /// The major number.
    pub u8,
    /// The minor number.
    pub u8,
);

impl Isa {
    /// The version that a module's text states.
    pub fn of(ptx: &str) -> Option<Self> {
        let mut lines = ptx.lines();
        let version = lines.find_map(|line| line.strip_prefix(".version "))?;
        let (major, minor) = version.split_once('.')?;
        Some(Self(major.parse().ok()?, minor.parse().ok()?))
    }
}

/// The threads of a warp.
pub const WARP_THREADS: u32 = 32;
/// The threads that issue a wgmma together.
pub const WARPGROUP_THREADS: u32 = 128;
/// The warps of those.
pub const GROUP_WARPS: u32 = WARPGROUP_THREADS / WARP_THREADS;
/// The rows of one wgmma.
pub const MMA_ROWS: u32 = 64;
/// The rows and columns of the accumulators that a warp takes together, where there is no wgmma.
pub const PIECE_SIDE: u32 = 16;
/// The bytes along K of one wgmma, or of one `mma.sync` that accumulates in f32.
pub const MMA_DEPTH_BYTES: u32 = 32;
/// FP8 wgmmas truncate their accumulators. Over this much of K, that loses about 0.05%.
pub const FP8_STEP: u32 = 128;
/// The most bytes that a thread loads, stores or copies at once.
pub const VECTOR_BYTES: u32 = 16;
/// The longest side of a TMA box, and the widest wgmma.
pub const MAX_BOX_SIDE: u32 = 256;
/// TMA takes only addresses and pitches that are multiples of this, and its stores clip to it.
pub const TMA_ALIGNMENT: u32 = 16;
/// TMA takes only pitches below this many bytes.
pub const TMA_PITCH_LIMIT: u64 = 1 << 40;
/// The shared memory that one CTA can have on every GPU from Ampere on, consumer cards included.
pub const PORTABLE_SHARED_BYTES: u32 = 101_376;
/// The most CTAs in a cluster on sm_90a.
pub const MAX_CLUSTER_CTAS: u32 = 16;
/// The most CTAs in a cluster that every Hopper GPU, or part of one, has room for.
pub const PORTABLE_CLUSTER_CTAS: u32 = 8;

/// What the columns of a wgmma of about this width must be a multiple of.
pub const fn wgmma_column_step(columns: u32, is_integer: bool) -> u32 {
    if is_integer && columns > 32 { 16 } else { 8 }
}

/// The registers that each thread starts with, when one CTA of `threads` has an SM to itself.
pub fn registers_at_entry(threads: u32) -> u32 {
    (65_536 / threads / 8 * 8).min(255)
}

/// What the choice of a kernel knows of a GPU.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Machine {
    /// Its streaming multiprocessors.
    pub sms: u32,
    /// Whether its 16-bit tensor cores are fast enough, beside its FMAs, for f32 to gain from being split.
    pub splits_f32: bool,
}

impl Machine {
    /// The H100 SXM, which estimates assume when there is no GPU to ask.
    pub const H100: Self = Self {
        sms: 132,
        splits_f32: true,
    };

    /// The dense 16-bit operations a microsecond that a rested H100 SXM sustains.
    pub const H100_FLOPS_PER_US: f64 = 800e6;
    /// Its peak in f32 FMAs, and on the f64 tensor cores.
    pub const H100_LONG_FLOPS_PER_US: f64 = 67e6;
    /// The bytes a microsecond that its memory sustains.
    pub const H100_BYTES_PER_US: f64 = 3.1e6;

    /// A GPU with this compute capability and name. The A100 and the data centre GPUs after it have tensor
    /// cores of about 16 times the rate of their FMAs. All others have 2 to 8 times, and so has the H20,
    /// which only its name tells from an H100.
    pub fn new(sms: u32, capability: [u32; 2], name: &str) -> Self {
        let is_h20 = name.split([' ', '-']).any(|word| word == "H20");
        Self {
            sms,
            splits_f32: matches!(capability, [8, 0] | [9 | 10, _]) && !is_h20,
        }
    }

    /// The clusters that run at once, with one CTA an SM. A cluster cannot span two groups of
    /// SMs, so those of more than two leave some idle.
    pub fn resident_clusters(self, cluster_size: u32) -> u32 {
        /// The clusters of each size that an H100 SXM holds.
        const OF_132_SMS: [u32; MAX_CLUSTER_CTAS as usize] =
            [132, 66, 39, 30, 22, 17, 15, 15, 9, 7, 7, 7, 7, 7, 7, 7];
        let on_h100 = u64::from(OF_132_SMS[cluster_size as usize - 1]);
        (on_h100 * u64::from(self.sms) / u64::from(Self::H100.sms)).max(1) as u32
    }
}
