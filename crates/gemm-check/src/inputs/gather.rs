//! The list of the rows of `a` that a product gathers.

use rand::RngExt;

use super::random::generator;

/// What a [`Case`](crate::Case) gathers from.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Gather {
    /// The rows of `a`, unless there are M.
    pub source_rows: Option<u32>,
    /// Whether every index is one of those. Otherwise about an eighth lie outside them, on either side.
    pub stays_inside: bool,
}

impl Gather {
    /// So many seeded indices, in no order and with repeats.
    pub(crate) fn indices(self, count: usize, source_rows: u32, seed: u64) -> Vec<f32> {
        let (mut rng, rows) = (generator(seed, [u64::MAX, 1]), source_rows as f32);
        let outside = [-1.0, rows, rows + 3.0, i32::MIN as f32, (1 << 30) as f32];
        let index = |_| match source_rows == 0 || (!self.stays_inside && rng.random_ratio(1, 8)) {
            true => outside[rng.random_range(0..outside.len())],
            false => rng.random_range(0..source_rows) as f32,
        };
        (0..count).map(index).collect()
    }
}
