//! Where the codes and scales of integer and GGUF weights lie in their bytes, from the formats' definitions.

use std::sync::LazyLock;

use gemm_dsl::DType;
use gemm_runtime::f16;

/// The shortest run of weights that a type stores. A weight is `scale · (code − zero) + offset`.
#[derive(Debug, Default)]
pub(crate) struct Block {
    pub bytes: usize,
    /// One for each weight. Their number is a power of two.
    pub codes: Vec<Field>,
    pub zero: i32,
    /// The f16 that GGUF calls `d`.
    pub scale: Option<Half>,
    /// The f16 that it calls `m`, or `dmin` where it has multipliers and is subtracted.
    pub offset: Option<Half>,
    /// What multiplies the scale in each sub-block, if there are any.
    pub scale_multipliers: Vec<Field>,
    pub offset_multipliers: Vec<Field>,
}

/// An integer that lies in one or two bytes of a block.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Field {
    low: Bits,
    high: Bits,
    is_signed: bool,
}

#[derive(Clone, Copy, Debug, Default)]
struct Bits {
    byte: usize,
    shift: usize,
    width: usize,
}

/// The first byte of an f16 in a block.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Half(usize);

/// What the weights of a group share.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Group {
    pub scale: f64,
    pub zero: i32,
    pub offset: f64,
}

impl Group {
    #[inline]
    pub fn weight(self, code: i32) -> f64 {
        self.scale * f64::from(code - self.zero) + self.offset
    }

    /// What the roundings of decoding are relative to.
    #[inline]
    pub fn magnitude(self, code: i32) -> f64 {
        (self.scale * f64::from(code - self.zero)).abs() + self.offset.abs()
    }
}

impl Block {
    /// `None` for a floating-point type.
    pub fn of(dtype: DType) -> Option<&'static Self> {
        static BLOCKS: LazyLock<Vec<Option<Block>>> =
            LazyLock::new(|| DType::all().map(Block::new).collect());
        BLOCKS[dtype as usize].as_ref()
    }

    fn new(dtype: DType) -> Option<Self> {
        let plain = |width: usize, is_signed| Self {
            bytes: 1,
            codes: fields(8 / width, |i| Field {
                is_signed,
                ..bits(0, i * width, width).into()
            }),
            ..Self::default()
        };
        Some(match dtype {
            DType::I4 => plain(4, true),
            DType::U4 => plain(4, false),
            DType::I8 => plain(8, true),
            DType::U8 => plain(8, false),
            DType::Q4_0 => Self::of_32(None, false),
            DType::Q4_1 => Self::of_32(Some(Half(2)), false),
            DType::Q5_0 => Self::of_32(None, true),
            DType::Q5_1 => Self::of_32(Some(Half(2)), true),
            DType::Q8_0 => Self {
                bytes: 34,
                codes: fields(32, |i| signed_byte(2 + i)),
                scale: Some(Half(0)),
                ..Self::default()
            },
            DType::Q4K => Self::of_256(false),
            DType::Q5K => Self::of_256(true),
            DType::Q6K => Self {
                bytes: 210,
                codes: fields(256, |i| {
                    let (half, i) = (i / 128, i % 128);
                    let low = bits(64 * half + i % 64, i / 64 * 4, 4);
                    low.topped_by(bits(128 + 32 * half + i % 32, i / 32 * 2, 2))
                }),
                zero: 32,
                scale: Some(Half(208)),
                scale_multipliers: fields(16, |j| signed_byte(192 + j)),
                ..Self::default()
            },
            _ => return None,
        })
    }

    /// `d`, perhaps `m`, perhaps `qh[4]`, and `qs[16]`.
    fn of_32(offset: Option<Half>, has_fifth_bit: bool) -> Self {
        let (qh, fifth) = (offset.map_or(2, |_| 4), usize::from(has_fifth_bit));
        let qs = qh + 4 * fifth;
        Self {
            bytes: qs + 16,
            codes: fields(32, |i| {
                bits(qs + i % 16, i / 16 * 4, 4).topped_by(bits(qh + i / 8, i % 8, fifth))
            }),
            zero: offset.map_or(8 << fifth, |_| 0),
            scale: Some(Half(0)),
            offset,
            ..Self::default()
        }
    }

    /// `d`, `dmin`, `s[12]`, perhaps `qh[32]`, and `qs[128]`.
    fn of_256(has_fifth_bit: bool) -> Self {
        let (s, qh, fifth) = (4, 16, usize::from(has_fifth_bit));
        let qs = qh + 32 * fifth;
        // Those of the scale are the first of each pair, and those of the offset the second.
        let multipliers = |which: usize| {
            fields(8, |j| match j {
                0..4 => bits(s + j + 4 * which, 0, 6).into(),
                _ => bits(s + j + 4, 4 * which, 4).topped_by(bits(s + j - 4 + 4 * which, 6, 2)),
            })
        };
        Self {
            bytes: qs + 128,
            codes: fields(256, |i| {
                let (j, i) = (i / 32, i % 32);
                bits(qs + j / 2 * 32 + i, j % 2 * 4, 4).topped_by(bits(qh + i, j, fifth))
            }),
            zero: 0,
            scale: Some(Half(0)),
            offset: Some(Half(2)),
            scale_multipliers: multipliers(0),
            offset_multipliers: multipliers(1),
        }
    }

    /// The weights that share a [`Group`].
    pub fn depth(&self) -> usize {
        self.codes.len() / self.scale_multipliers.len().max(1)
    }

    /// The block of a row that holds its weight `k`, and the weight's index there.
    #[inline]
    pub fn locate<'a>(&self, row: &'a [u8], k: usize) -> (&'a [u8], usize) {
        let len = self.codes.len();
        (&row[(k >> len.ilog2()) * self.bytes..], k & (len - 1))
    }

    /// The group of a block's weight `index`.
    pub fn group(&self, block: &[u8], index: usize) -> Group {
        let multiplier = |fields: &[Field]| {
            let field = fields.get(index / self.depth());
            field.map(|it| f64::from(it.read(block)))
        };
        let scale = self.scale.map_or(1.0, |it| it.read(block));
        let offset = self.offset.map_or(0.0, |it| it.read(block));
        Group {
            scale: scale * multiplier(&self.scale_multipliers).unwrap_or(1.0),
            zero: self.zero,
            offset: offset * multiplier(&self.offset_multipliers).map_or(1.0, |it| -it),
        }
    }
}

impl Field {
    /// Its least value, and how many it has.
    pub fn range(self) -> (i32, i32) {
        let count = 1 << (self.low.width + self.high.width);
        (if self.is_signed { -count / 2 } else { 0 }, count)
    }

    #[inline]
    pub fn read(self, block: &[u8]) -> i32 {
        let (least, count) = self.range();
        let raw = self.low.read(block) | self.high.read(block) << self.low.width;
        ((raw - least) & (count - 1)) + least
    }

    #[inline]
    pub fn write(self, block: &mut [u8], value: i32) {
        self.low.write(block, value);
        self.high.write(block, value >> self.low.width);
    }
}

impl From<Bits> for Field {
    fn from(low: Bits) -> Self {
        low.topped_by(Bits::default())
    }
}

impl Bits {
    fn topped_by(self, high: Self) -> Field {
        Field {
            low: self,
            high,
            is_signed: false,
        }
    }

    #[inline]
    fn read(self, block: &[u8]) -> i32 {
        i32::from(block[self.byte]) >> self.shift & ((1 << self.width) - 1)
    }

    #[inline]
    fn write(self, block: &mut [u8], value: i32) {
        let change = (value ^ self.read(block)) & ((1 << self.width) - 1);
        block[self.byte] ^= (change << self.shift) as u8;
    }
}

impl Half {
    pub fn read(self, block: &[u8]) -> f64 {
        f16::from_le_bytes([block[self.0], block[self.0 + 1]]).into()
    }

    pub fn write(self, block: &mut [u8], value: f64) {
        block[self.0..][..2].copy_from_slice(&f16::from_f64(value).to_le_bytes());
    }
}

fn bits(byte: usize, shift: usize, width: usize) -> Bits {
    Bits { byte, shift, width }
}

fn signed_byte(byte: usize) -> Field {
    Field {
        is_signed: true,
        ..bits(byte, 0, 8).into()
    }
}

fn fields(count: usize, field: impl Fn(usize) -> Field) -> Vec<Field> {
    (0..count).map(field).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The sums are those of `gguf.quants.dequantize`, from llama.cpp's Python package, on these bytes.
    #[test]
    fn blocks_decode_as_their_makers_decode_them() {
        for (dtype, expected) in [
            (DType::Q4_0, 9903.0),
            (DType::Q4_1, -138_063.5),
            (DType::Q5_0, 14_869.5),
            (DType::Q5_1, -315_002.0),
            (DType::Q8_0, -12_480.0),
            (DType::Q4K, -1_759_063_175.5),
            (DType::Q5K, -3_798_315_500.5),
            (DType::Q6K, 744_415_131.0),
        ] {
            let block = Block::of(dtype).unwrap();
            let mut bytes =
                Vec::from_iter((0..block.bytes).map(|i| ((i * i * 7 + i * 37 + 11) % 251) as u8));
            block.scale.unwrap().write(&mut bytes, -1.5);
            if let Some(offset) = block.offset {
                offset.write(&mut bytes, 0.25);
            }
            let term = |(i, code): (usize, &Field)| {
                block.group(&bytes, i).weight(code.read(&bytes)) * (i as f64 + 1.0).powi(2)
            };
            let sum: f64 = block.codes.iter().enumerate().map(term).sum();
            assert_eq!(sum, expected, "{dtype}");
        }
    }

    #[test]
    fn the_first_of_two_integers_is_in_the_low_nibble() {
        let codes = |dtype| {
            let fields = &Block::of(dtype).unwrap().codes;
            Vec::from_iter(fields.iter().map(|it| it.read(&[0xD3])))
        };
        assert_eq!([codes(DType::I4), codes(DType::U4)], [[3, -3], [3, 13]]);
        assert_eq!([codes(DType::I8), codes(DType::U8)], [[-45], [211]]);
    }
}
