//! The groups of a layer of integers.

use gemm_dsl::Scale;

/// Every group that loads is a multiple of this.
const SMALLEST: usize = 16;

/// The weights of a row that share a scale.
#[derive(Clone, Copy)]
pub struct Groups {
    /// The rows and columns of the scales that are stored.
    pub grid: [usize; 2],
    pub depth: usize,
    /// The recipe that they are loaded as. Larger groups have each scale repeated.
    pub scale: Scale,
}

impl Groups {
    /// The groups that are loaded for each that is stored.
    pub fn repeat(self) -> u32 {
        match self.grid[1] {
            0 | 1 => 1,
            _ => (self.depth / depth_of(self.scale)) as u32,
        }
    }
}

pub fn depth_of(scale: Scale) -> usize {
    scale.block_depth().expect("it has groups") as usize
}

/// Sizes to try for `count` groups in a row of `k`, where no file states one.
///
/// Whole groups of a power of two are what every writer makes. Short of that, a last group may be
/// partial, so the size is known only if no other would give as many.
pub fn likely_depths(k: usize, count: usize) -> Vec<usize> {
    let least = k.div_ceil(count.max(1));
    let even = Some(least).filter(|it| it * count == k);
    if even.is_some_and(usize::is_power_of_two) {
        return vec![least];
    }
    let loaded = least.next_multiple_of(SMALLEST);
    let others = [least.next_power_of_two(), loaded, loaded + SMALLEST];
    others.into_iter().chain(even).collect()
}
