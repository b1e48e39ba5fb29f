//! Limits of the GPUs that we compile for.

/// The threads of a warp.
pub const WARP_THREADS: u32 = 32;
/// The threads that issue a wgmma together.
pub const WARPGROUP_THREADS: u32 = 128;
/// The rows of one wgmma.
pub const MMA_ROWS: u32 = 64;
/// The bytes along K of one wgmma.
pub const MMA_DEPTH_BYTES: u32 = 32;
/// The longest side of a TMA box, and the widest wgmma.
pub const MAX_BOX_SIDE: u32 = 256;
/// TMA takes only addresses and pitches that are multiples of this, and its stores clip to it.
pub const TMA_ALIGNMENT: u32 = 16;
/// TMA takes only pitches below this many bytes.
pub const TMA_PITCH_LIMIT: u64 = 1 << 40;
/// The shared memory that one CTA can have on sm_90a.
pub const SHARED_BYTES: u32 = 232_448;
/// The most CTAs in a cluster on sm_90a.
pub const MAX_CLUSTER_CTAS: u32 = 16;

/// The registers that each thread starts with, when one CTA of `threads` has an SM to itself.
pub fn registers_at_entry(threads: u32) -> u32 {
    (65_536 / threads / 8 * 8).min(255)
}

/// The H100 SXM, which estimates assume when there is no GPU to ask.
pub mod h100 {
    /// Its streaming multiprocessors.
    pub const SMS: u32 = 132;
    /// Dense 16-bit operations a second that a rested card sustains.
    pub const FLOPS: f64 = 800e12;
    /// The memory bandwidth that it sustains.
    pub const BYTES_PER_SECOND: f64 = 3.1e12;

    /// The clusters that run at once, with one CTA an SM. A cluster cannot span two groups of
    /// SMs, so the larger ones leave some idle.
    pub fn resident_clusters(cluster_size: u32) -> u32 {
        let reachable = if cluster_size <= 2 { SMS } else { 120 };
        reachable / cluster_size
    }
}
