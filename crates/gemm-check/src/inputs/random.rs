//! Seeded values, generated in parallel.

use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use rand_distr::StandardNormal;
use rayon::prelude::*;
use twox_hash::XxHash64;

use super::batches::batch_seed;
use crate::memory::frame::Frame;
use crate::memory::scalar::Scalar;

/// Each run of this many elements has its own generator, so threads do not change the values.
const RUN_LEN: usize = 1 << 14;

/// What the elements of an input are drawn from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Distribution {
    /// N(0,1), to the last bit of the type.
    Normal,
    /// ±1 to ±`largest`. With no zeros, every lost term changes a sum.
    Integers {
        /// The largest magnitude.
        largest: u8,
    },
    /// Always 1.
    Ones,
}

impl Distribution {
    pub(crate) fn fill<T: Scalar>(self, elements: &mut [T], frame: Frame, gain: f32, seed: u64) {
        for batch in frame.batches.distinct() {
            self.fill_matrix(elements, frame.batch(batch), gain, batch_seed(seed, batch));
        }
    }

    fn fill_matrix<T: Scalar>(self, elements: &mut [T], frame: Frame, gain: f32, seed: u64) {
        if frame.is_empty() {
            return;
        }
        let lines = elements[frame.start..frame.end()].par_chunks_mut(frame.pitch);
        let lines = lines.with_min_len(crate::lines_per_task(frame.pitch));
        lines.enumerate().for_each(|(line, elements)| {
            let runs = elements[..frame.line_len()].par_chunks_mut(RUN_LEN);
            runs.enumerate().for_each(|(run, elements)| {
                let mut rng = generator(seed, [line as u64, run as u64]);
                elements.fill_with(|| T::pack_f64(|| f64::from(gain) * self.sample(&mut rng)));
            });
        });
    }

    fn sample(self, rng: &mut Xoshiro256PlusPlus) -> f64 {
        match self {
            Self::Normal => rng.sample(StandardNormal),
            Self::Integers { largest } => {
                let largest = i32::from(largest.max(1));
                let value = rng.random_range(-largest..largest);
                f64::from(value + i32::from(value >= 0))
            }
            Self::Ones => 1.0,
        }
    }
}

/// A generator of its own for each `position`.
pub(crate) fn generator(seed: u64, position: [u64; 2]) -> Xoshiro256PlusPlus {
    Xoshiro256PlusPlus::seed_from_u64(XxHash64::oneshot(seed, bytemuck::bytes_of(&position)))
}

#[cfg(test)]
mod tests {
    use gemm_dsl::Major;

    use super::*;

    fn draw(distribution: Distribution, frame: Frame) -> Vec<f32> {
        let mut elements = vec![f32::NAN; frame.end()];
        distribution.fill(&mut elements, frame, 1.0, 7);
        elements.retain(|value| !value.is_nan());
        elements
    }

    #[test]
    fn integers_take_every_value_but_zero() {
        let frame = Frame::dense(10, 10, Major::Row);
        let mut values = draw(Distribution::Integers { largest: 2 }, frame);
        values.sort_by(f32::total_cmp);
        values.dedup();
        assert_eq!(values, [-2.0, -1.0, 1.0, 2.0]);
    }

    #[test]
    fn normal_values_have_unit_variance_wherever_they_lie() {
        let dense = Frame::dense(3, 2 * RUN_LEN + 5, Major::Row);
        let values = draw(Distribution::Normal, dense);
        let variance = values.iter().map(|value| value * value).sum::<f32>() / values.len() as f32;
        assert!((variance - 1.0).abs() < 0.02, "{variance}");
        assert_ne!(values[..8], values[RUN_LEN..][..8]);

        let padded = Frame {
            start: 3,
            pitch: dense.pitch + 9,
            ..dense
        };
        assert_eq!(draw(Distribution::Normal, padded), values);
    }
}
