//! Seeded integer and GGUF weights, with their zero points and their act-order.

use gemm_dsl::{DType, Spec};
use rand::RngExt;
use rand::rngs::Xoshiro256PlusPlus;
use rand::seq::SliceRandom;
use rand_distr::StandardNormal;
use rayon::prelude::*;

use super::batches::batch_seed;
use super::case::Data;
use super::random::generator;
use super::recipe::{BLOCK_SPREAD, LARGEST_INTEGER, ROW_SPREAD};
use crate::memory::block::{Block, Field};
use crate::memory::format::{Format, power_of_two};
use crate::memory::frame::Frame;

/// The codes of normal data span this many standard deviations.
const DEVIATIONS: f64 = 6.0;

/// How the codes of a declaration's `b` are drawn.
#[derive(Clone, Copy)]
pub(crate) struct Weights {
    block: &'static Block,
    /// Integer data has only weights that this holds exactly.
    decoded: Format,
}

impl Weights {
    /// `None` unless `b` is packed from integer codes.
    pub fn of(spec: &Spec) -> Option<Self> {
        let (a, b) = (spec.precision.a, spec.precision.b);
        Some(Self {
            block: Block::of(b).filter(|_| spec.layout.is_packed)?,
            decoded: Format::of(if a == DType::F16 { a } else { DType::Bf16 }),
        })
    }

    /// About the largest weight, in units of its scale, or of its block's.
    pub fn largest(self) -> f64 {
        let largest = |field: Field, zero: i32| {
            let (least, count) = field.range();
            f64::from((zero - least).max(least + count - zero))
        };
        let multiplier = self.block.scale_multipliers.first();
        largest(self.block.codes[0], self.block.zero) * multiplier.map_or(1.0, |&it| largest(it, 0))
    }

    /// The power of two that the scales undo.
    pub fn gain(self, data: Data) -> f64 {
        match data {
            Data::Normal => self.largest() / 4.0,
            Data::Integers => (self.largest() / f64::from(LARGEST_INTEGER)).max(1.0),
            Data::Ones => 1.0,
        }
    }

    /// Fills every line of `frame`, which counts bytes.
    pub fn fill(self, bytes: &mut [u8], frame: Frame, data: Data, seed: u64) {
        for batch in frame.batches.distinct().filter(|_| !frame.is_empty()) {
            let frame = frame.batch(batch);
            let lines = bytes[frame.start..frame.end()].par_chunks_mut(frame.pitch);
            lines.enumerate().for_each(|(line, bytes)| {
                let rng = generator(batch_seed(seed, batch), [line as u64, 0]);
                let mut draw = Draw { data, rng };
                let unit = draw.power_of_two(ROW_SPREAD) / self.gain(data);
                for block in bytes[..frame.line_len()].chunks_exact_mut(self.block.bytes) {
                    self.fill_scales(block, unit, &mut draw);
                    self.fill_codes(block, &mut draw);
                }
            });
        }
    }

    /// The zero points of a grid, row after row.
    pub fn zero_points(self, [rows, cols]: [usize; 2], data: Data, seed: u64) -> Vec<f32> {
        let (mut zeros, field) = (vec![0.0; rows * cols], self.block.codes[0]);
        if data != Data::Ones {
            let lines = zeros.par_chunks_mut(cols.max(1)).enumerate();
            lines.for_each(|(row, zeros)| {
                let rng = generator(seed, [row as u64, u64::MAX - 1]);
                let mut draw = Draw { data, rng };
                zeros.fill_with(|| draw.integer(field, 0.25) as f32);
            });
        }
        zeros
    }

    /// A scale has either sign, as in real files. The offsets of normal data about centre its weights.
    fn fill_scales(self, bytes: &mut [u8], unit: f64, draw: &mut Draw) {
        let Some(place) = self.block.scale else {
            return;
        };
        let scale = unit * draw.power_of_two(BLOCK_SPREAD) * draw.signed_significand();
        place.write(bytes, scale);
        for (index, &field) in self.block.scale_multipliers.iter().enumerate() {
            let multiplier = match draw.data {
                Data::Ones => 1,
                Data::Normal | Data::Integers => draw.uniform(field),
            };
            field.write(bytes, multiplier);
            if let Some(&field) = self.block.offset_multipliers.get(index) {
                let value = match draw.data {
                    Data::Normal => multiplier ^ draw.rng.random_range(0..4),
                    Data::Integers => draw.uniform(field),
                    Data::Ones => 0,
                };
                field.write(bytes, value);
            }
        }
        let middle = f64::from(self.block.codes[0].range().1 - 1) / 2.0;
        let is_subtracted = !self.block.offset_multipliers.is_empty();
        let offset = match (draw.data, is_subtracted) {
            (Data::Normal, true) => middle * draw.rng.random_range(0.9..1.1),
            (Data::Normal, false) => -middle * draw.rng.random_range(0.9..1.1),
            (Data::Integers, true) => draw.signed_significand() / draw.power_of_two(3),
            (Data::Integers, false) => draw.rng.random_range(-32..16).into(),
            (Data::Ones, _) => 0.0,
        };
        if let Some(place) = self.block.offset {
            place.write(bytes, scale * offset);
        }
    }

    fn fill_codes(self, bytes: &mut [u8], draw: &mut Draw) {
        let (block, depth) = (self.block, self.block.depth());
        if block.scale_multipliers.is_empty() || draw.data != Data::Integers {
            for &field in &block.codes {
                let code = match draw.data {
                    Data::Ones => block.zero + 1,
                    Data::Normal | Data::Integers => draw.integer(field, 1.0),
                };
                field.write(bytes, code);
            }
            return;
        }
        // A code times a multiplier may have more bits than a decoded weight. The code for 0 never has.
        for (index, fields) in block.codes.chunks(depth).enumerate() {
            let group = block.group(bytes, index * depth);
            let is_exact =
                |&code: &i32| self.decoded.round(group.weight(code)) == group.weight(code);
            for &field in fields {
                let code = std::iter::repeat_with(|| draw.uniform(field)).find(is_exact);
                field.write(bytes, code.unwrap_or(block.zero));
            }
        }
    }
}

/// The numbers of one row.
struct Draw {
    data: Data,
    rng: Xoshiro256PlusPlus,
}

impl Draw {
    #[inline]
    fn uniform(&mut self, field: Field) -> i32 {
        let (least, count) = field.range();
        least + (self.rng.random::<i32>() & (count - 1))
    }

    /// Uniform for integer data. For normal data it is around the field's middle, and `width` narrows it.
    #[inline]
    fn integer(&mut self, field: Field, width: f64) -> i32 {
        if self.data == Data::Integers {
            return self.uniform(field);
        }
        let (least, count) = field.range();
        let deviation = width * self.rng.sample::<f64, _>(StandardNormal) / DEVIATIONS;
        least + ((f64::from(count) * (0.5 + deviation) + 0.5) as i32).clamp(0, count - 1)
    }

    /// From 2^−`spread` to 1.
    fn power_of_two(&mut self, spread: i32) -> f64 {
        match self.data {
            Data::Normal | Data::Integers => power_of_two(-self.rng.random_range(0..=spread)),
            Data::Ones => 1.0,
        }
    }

    fn signed_significand(&mut self) -> f64 {
        let sign = if self.rng.random() { 1.0 } else { -1.0 };
        match self.data {
            Data::Normal => sign * self.rng.random_range(1.4..2.8),
            Data::Integers => sign,
            Data::Ones => 1.0,
        }
    }
}

/// For each of `lists`, the group of each k: shuffled, with `depth` in each group but the last.
pub(crate) fn act_order(k: usize, depth: usize, lists: usize, seed: u64) -> Vec<i32> {
    let list = |index: usize| {
        let mut groups = Vec::from_iter((0..k).map(|k| (k / depth) as i32));
        groups.shuffle(&mut generator(seed, [u64::MAX - 1, index as u64]));
        groups
    };
    (0..lists).flat_map(list).collect()
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use gemm_dsl::Shape;

    use super::*;
    use crate::{ActOrder, Case, Input, Inputs, Tolerance};

    const SHAPE: Shape = Shape {
        m: 1,
        n: 512,
        k: 2048,
    };

    fn inputs(precision: &str, case: Case) -> Inputs {
        Inputs::of(&format!("precision: {precision}").parse().unwrap(), &case).unwrap()
    }

    /// How many values each of some fields takes, at the least.
    fn fewest_values(b: &Input, block: &Block, fields: &[Field]) -> Option<i32> {
        let values = |field: &Field| {
            let lines = (0..b.frame.lines()).map(|line| &b.memory.bytes()[b.frame.line(line)]);
            let blocks = lines.flat_map(|line| line.chunks(block.bytes));
            BTreeSet::from_iter(blocks.map(|it| field.read(it))).len() as i32
        };
        fields.iter().map(values).min()
    }

    #[test]
    fn integer_data_takes_every_value_of_every_field_and_decodes_exactly() {
        for dtype in DType::all().filter(|it| it.has_integer_codes()) {
            let b = inputs(
                &format!("bf16 * {dtype}"),
                Case::new(SHAPE).data(Data::Integers),
            )
            .b;
            let block = Block::of(dtype).unwrap();
            for fields in [
                &block.codes,
                &block.scale_multipliers,
                &block.offset_multipliers,
            ] {
                let all = fields.first().map(|it| it.range().1);
                assert_eq!(fewest_values(&b, block, fields), all, "{dtype}");
            }
            let b = b.matrix().unwrap();
            let mut weights = (0..1 << 16).map(|at| b.get(at % 2048, at / 2048));
            assert!(
                weights.all(|it| Format::of(DType::Bf16).round(it) == it),
                "{dtype}"
            );
        }
        for (dtype, count) in [("u4", 16), ("u8", 256)] {
            let precision = format!("f16 * {dtype}, scaling: none * group_128");
            let b = inputs(&precision, Case::new(SHAPE).data(Data::Integers)).b;
            let zeros = b.zero_points.unwrap();
            let all = (zeros.grid.start..zeros.grid.end()).map(|at| zeros.memory.get(at) as u8);
            assert_eq!(BTreeSet::from_iter(all).len(), count);
        }
    }

    #[test]
    fn normal_weights_are_near_unit_size_and_ones_are_ones() {
        for dtype in DType::all().filter(|it| it.has_integer_codes()) {
            let scaling = dtype.block().map_or("group_32<f16>", |_| "none");
            let precision = format!("f16 * {dtype}, scaling: none * {scaling}");
            let mean_square = |data| {
                let b = inputs(&precision, Case::new(Shape { n: 32, ..SHAPE }).data(data)).b;
                let b = b.matrix().unwrap();
                let squares = (0..1 << 16).map(|at| b.get(at % 2048, at / 2048).powi(2));
                squares.sum::<f64>() / f64::from(1 << 16)
            };
            assert!((0.02..4.0).contains(&mean_square(Data::Normal)), "{dtype}");
            assert_eq!(mean_square(Data::Ones), 1.0, "{dtype}");
        }
    }

    #[test]
    fn each_expert_reads_its_scales_through_its_own_order() {
        let case = Case::new(Shape { m: 2, n: 3, k: 40 }).batches(2);
        let precision = "f16 * u8, scaling: none * group_16, batch: grouped";
        let b = inputs(precision, case.act_order(ActOrder::PerBatch)).b;
        let (first, second) = b.g_idx.as_ref().unwrap().split_at(40);
        assert!(first != second && !second.is_sorted());
        for (k, &group) in second.iter().enumerate() {
            let [scale, zero] = [&b.scales, &b.zero_points].map(|it| {
                let it = it.as_ref().unwrap();
                it.memory.get(it.grid.batch(1).index(2, group as usize))
            });
            let code = b.memory.get(b.frame.batch(1).index(k, 2));
            assert_eq!(b.batch(1).unwrap().get(k, 2), (code - zero) * scale);
        }
    }

    #[test]
    fn only_what_decoding_rounds_widens_the_bound() {
        for (precision, count) in [
            ("bf16 * i8, scaling: none * row", 0),
            ("f16 * u4, scaling: none * group_128", 0),
            ("e4m3 * u4, scaling: row * group_16", 0),
            (
                "bf16 * e2m1, scaling: none * nvfp4, layout: row * packed",
                0,
            ),
            ("f16 * u4, scaling: none * group_128<f16>", 1),
            ("bf16 * u4, scaling: none * group_128<f16>", 2),
            ("f16 * q5_1", 1),
            ("bf16 * q8_0", 2),
            ("f16 * q6_k", 2),
            ("bf16 * q4_k", 3),
        ] {
            let roundings = match inputs(precision, Case::new(Shape { n: 1, ..SHAPE })).tolerance {
                Tolerance::Decoded { roundings, .. } => Some(roundings),
                other => (other == Tolerance::Bound).then_some(0),
            };
            assert_eq!(roundings, Some(count), "{precision}");
        }
    }
}
