//! What each format supplies to be [packed](crate::format::PackedFormat): how its codes and fields are read
//! from the stored form, and how its codes lie in a lane's words and come out of them.
//!
//! No kernel knows a format by name. The pack kernel asks a [`Stored`] and a [`Codec`], and the
//! mainloops decode through [`Tile`].

mod bits;
mod floats;
mod gguf;
mod integers;
mod plain;

use self::bits::{extract, masked, repeated};
use super::{Fragment, scale_pair, to_f32};
use crate::format::{DType, Field, OperandFormat, PackedFormat};
use crate::ptx::{Ptx, Reg};

pub use bits::concatenate;

/// A value for a quad's upper row, and one for its lower row.
pub type OfRows<T = u32> = [Reg<T>; 2];

/// One row of the stored weights.
#[derive(Clone, Copy)]
pub struct Row {
    /// Where its elements start.
    pub address: Reg<u64>,
    pub index: Reg<u32>,
    pub batch: Reg<u32>,
}

/// Reads a format as it is stored.
pub trait Stored {
    /// The code at a k of a row. That of an integer has no sign.
    fn code(&self, ptx: &Ptx, row: Row, k: Reg<u32>) -> Reg<u32>;

    /// A field of the group that starts at a k, with no bits above its own.
    fn field(&self, ptx: &Ptx, row: Row, field: Field, k: Reg<u32>) -> Reg<u32>;
}

/// Arranges codes so that they are cheap to decode, and decodes them.
pub trait Codec {
    /// A lane's words, from its codes in the order of its fragments' registers.
    fn words(&self, ptx: &Ptx, codes: &[Reg<u32>]) -> Vec<Reg<u32>>;

    /// What [`fragment`](Self::fragment) wants of a group's zero points. It is given their field, if
    /// there is one.
    fn zeros(&self, _: &Ptx, _: Option<Reg<u32>>) -> Option<OfRows> {
        None
    }

    /// The fragment for one MMA's K, exactly, and with no scale.
    fn fragment(&self, ptx: &Ptx, words: &[Reg<u32>], step: u32, zeros: Option<OfRows>)
    -> Fragment;

    /// What the values of a fragment are too small by. A promotion makes up for it.
    fn deficit(&self) -> Option<f32> {
        None
    }
}

pub fn stored(operand: OperandFormat, format: PackedFormat) -> Box<dyn Stored> {
    match format.dtype.block() {
        Some(block) => Box::new(gguf::Gguf { format, block }),
        None => Box::new(plain::Plain { operand, format }),
    }
}

pub fn codec(format: PackedFormat) -> Box<dyn Codec> {
    let (from, to) = (format.dtype, format.input);
    match from {
        DType::E2m1 => Box::new(floats::Fp4 { to }),
        DType::E4m3 | DType::E5m2 => Box::new(floats::Fp8 { from, to }),
        DType::I4 if to.is_fp8() => Box::new(integers::SignedToFp8),
        _ if to.is_fp8() => Box::new(integers::ToFp8 { format }),
        _ => Box::new(integers::ToHalves { format }),
    }
}

/// A lane's part of one packed tile, in registers.
pub struct Tile {
    format: PackedFormat,
    codec: Box<dyn Codec>,
    codes: Vec<Reg<u32>>,
    fields: Vec<Reg<u32>>,
    /// The group that was decoded last.
    group: Option<Group>,
}

/// What the weights of a group share. Each is a pair of equal values.
#[derive(Clone, Copy)]
struct Group {
    index: u32,
    zeros: Option<OfRows>,
    scales: Option<OfRows>,
    offsets: Option<OfRows>,
}

impl Tile {
    pub fn new(format: PackedFormat, codes: Vec<Reg<u32>>, fields: Vec<Reg<u32>>) -> Self {
        Self {
            format,
            codec: codec(format),
            codes,
            fields,
            group: None,
        }
    }

    /// The fragment for the MMA that starts at a K of the tile, times the scales that are folded in.
    pub fn fragment(&mut self, ptx: &Ptx, k: u32) -> Fragment {
        let (index, input) = (k / self.format.group_depth(), self.format.input);
        let known = self.group.filter(|group| group.index == index);
        let group = known.unwrap_or_else(|| self.load_group(ptx, index));
        self.group = Some(group);
        let step = k / self.format.mma_depth();
        let values = self.codec.fragment(ptx, &self.codes, step, group.zeros);
        std::array::from_fn(|at| match (group.scales, group.offsets) {
            (Some(scales), Some(offsets)) => {
                ptx.fma_pairs(input, [values[at], scales[at % 2], offsets[at % 2]])
            }
            (Some(scales), None) => ptx.mul_pairs(input, values[at], scales[at % 2]),
            (None, _) => values[at],
        })
    }

    /// What multiplies the accumulators of the step that starts at a K of the tile, unless it is 1.
    pub fn factors(&self, ptx: &Ptx, k: u32) -> Option<OfRows<f32>> {
        let index = k / self.format.group_depth();
        let dtype = self.format.group_scale().filter(|_| self.format.promotes);
        let scales = dtype.and_then(|dtype| {
            let high = self.field(ptx, Field::Scale(index))?;
            let low = self.field(ptx, Field::ScaleLow(index));
            Some([0, 1].map(|half| {
                let bits = match low {
                    Some(low) => ptx.permute(low, high, 0x5410 + half * 0x2222),
                    None if dtype.bytes() == 1 => ptx.permute(high, 0, 0x4440 + 2 * half),
                    None => ptx.shr(high, 16 * half),
                };
                to_f32(ptx, dtype, bits)
            }))
        });
        match (scales, self.codec.deficit()) {
            (Some(scales), Some(deficit)) => Some(scales.map(|scale| ptx.mul(scale, deficit))),
            (None, Some(deficit)) => Some([ptx.copy(deficit); 2]),
            (scales, None) => scales,
        }
    }

    fn load_group(&self, ptx: &Ptx, index: u32) -> Group {
        let (format, input) = (self.format, self.format.input);
        let multiplier_bits = format.dtype.block().and_then(|it| it.multiplier_bits);
        let number = |float: fn(u32) -> Field, multiplier: fn(u32) -> Field| {
            let Some(bits) = multiplier_bits else {
                return self.field(ptx, float(index));
            };
            let multiplier = self.field(ptx, multiplier(index))?;
            let multiplier = integers::less(ptx, input, (multiplier, bits), gguf::bias(bits));
            Some(ptx.mul_pairs(input, self.field(ptx, float(0))?, multiplier))
        };
        let folded = format.group_scale().filter(|_| !format.promotes);
        let scales = folded.and_then(|dtype| {
            let scales = number(Field::Scale, Field::ScaleMultiplier)?;
            Some(match dtype.bytes() {
                1 => scale_pair(ptx, dtype, ptx.permute(scales, 0, 0x20), input),
                _ => scales,
            })
        });
        let offsets = number(Field::Offset, Field::OffsetMultiplier);
        Group {
            index,
            zeros: self.codec.zeros(ptx, self.field(ptx, Field::Zero(index))),
            scales: scales.map(|it| repeated(ptx, it)),
            offsets: offsets.map(|it| repeated(ptx, it)),
        }
    }

    /// A field of both rows, if the format has it. The bits above it in each half may be anything.
    fn field(&self, ptx: &Ptx, wanted: Field) -> Option<Reg<u32>> {
        let mut start = 0;
        self.format.fields().find_map(|(field, bits)| {
            start += bits;
            (field == wanted).then(|| extract(ptx, &self.fields, start - bits, bits))
        })
    }
}

/// Adjacent codes, two to a word.
fn pairs(ptx: &Ptx, codes: &[Reg<u32>]) -> Vec<Reg<u32>> {
    let pair = |pair: &[Reg<u32>]| ptx.mad(pair[1], 1 << 16, pair[0]);
    codes.chunks(2).map(pair).collect()
}
