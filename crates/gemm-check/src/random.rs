//! Seeded values, generated in parallel.

use gemm_dsl::DType;
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use rand_distr::StandardNormal;
use rayon::prelude::*;
use twox_hash::XxHash64;

use crate::frame::Frame;
use crate::scalar::{Format, Scalar};

/// Each run of this many elements has its own generator, so threads do not change the values.
const RUN_LEN: usize = 1 << 14;
const LARGEST_INTEGER: u8 = 16;
/// f32 holds every integer up to this one.
pub(crate) const EXACT_IN_F32: u32 = 1 << f32::MANTISSA_DIGITS;

/// What the elements of an input are drawn from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Distribution {
    /// N(0,1).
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
    /// The widest integers for which `k` products sum exactly in f32, to a value finite in `out`.
    ///
    /// Where even `k` ones would not, the random signs keep the sum near √k.
    pub(crate) fn integers(k: u32, out: DType) -> Self {
        let largest_sum = Format::of(out).max.min(EXACT_IN_F32.into());
        let largest = (largest_sum / f64::from(k))
            .sqrt()
            .clamp(1.0, LARGEST_INTEGER.into());
        Self::Integers {
            largest: largest as u8,
        }
    }

    pub(crate) fn fill<T: Scalar>(self, elements: &mut [T], frame: Frame, seed: u64) {
        if frame.is_empty() {
            return;
        }
        let lines = elements[frame.start..frame.end()].par_chunks_mut(frame.pitch);
        lines.enumerate().for_each(|(line, elements)| {
            let runs = elements[..frame.line_len()].par_chunks_mut(RUN_LEN);
            runs.enumerate().for_each(|(run, elements)| {
                let position = [line as u64, run as u64];
                let seed = XxHash64::oneshot(seed, bytemuck::bytes_of(&position));
                let mut rng = Xoshiro256PlusPlus::seed_from_u64(seed);
                elements.fill_with(|| T::narrow(self.sample(&mut rng)));
            });
        });
    }

    fn sample(self, rng: &mut Xoshiro256PlusPlus) -> f32 {
        match self {
            Self::Normal => rng.sample(StandardNormal),
            Self::Integers { largest } => {
                let largest = i32::from(largest.max(1));
                let value = rng.random_range(-largest..largest);
                (value + i32::from(value >= 0)) as f32
            }
            Self::Ones => 1.0,
        }
    }
}

#[cfg(test)]
mod tests {
    use gemm_dsl::Major;

    use super::*;

    fn draw(distribution: Distribution, frame: Frame) -> Vec<f32> {
        let mut elements = vec![f32::NAN; frame.end()];
        distribution.fill(&mut elements, frame, 7);
        elements.retain(|value| !value.is_nan());
        elements
    }

    #[test]
    fn integers_shrink_as_k_grows() {
        for (k, out, largest) in [
            (0, DType::F16, 16),
            (4096, DType::F16, 3),
            (4096, DType::Bf16, 16),
            (1 << 20, DType::F32, 4),
            (1 << 30, DType::F32, 1),
        ] {
            assert_eq!(
                Distribution::integers(k, out),
                Distribution::Integers { largest }
            );
        }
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
