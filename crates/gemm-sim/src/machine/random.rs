//! The seeded choices of a schedule.

/// SplitMix64. It is written out so that a seed means the same schedule whatever versions of other
/// crates are in the build.
pub(super) struct Random(u64);

impl Random {
    pub fn new(seed: u64) -> Self {
        Self(seed)
    }

    pub fn below(&mut self, bound: u64) -> u64 {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.0 ^ self.0 >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ mixed >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        ((u128::from(mixed ^ mixed >> 31) * u128::from(bound)) >> 64) as u64
    }

    pub fn one_in(&mut self, odds: u64) -> bool {
        self.below(odds) == 0
    }

    /// `0..count`, starting anywhere.
    pub fn rotation(&mut self, count: usize) -> impl Iterator<Item = usize> + use<> {
        let first = self.below(count as u64) as usize;
        (first..count).chain(0..first)
    }
}
