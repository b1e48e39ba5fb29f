//! The tensor cores' arithmetic: an 8×8 block of dot products, each added to its accumulator.

use std::array;
use std::sync::OnceLock;

use half::f16;
use half::slice::{HalfBitsSliceExt, HalfFloatSliceExt};

use super::shared::UNIT;
use super::warp::Warp;
use crate::ptx::element::Element;
use crate::ptx::instruction::{Lanes, Register};
use crate::ptx::matrix::Factor;
use crate::ptx::{float_bits, tf32};

/// The rows in a core matrix.
pub(super) const SIDE: usize = 8;

/// Two core matrices, one after the other along K. A unit runs along K if the operand is K-major,
/// and along M or N otherwise.
pub(super) type Units = [[u8; UNIT]; 2 * SIDE];

/// The bits of some accumulators.
pub(super) type Block = [[u32; SIDE]; SIDE];

type FloatBlock = [[f32; SIDE]; SIDE];

/// Changes accumulators that are f32. Every NaN comes out as the GPU's.
fn as_floats(block: &mut Block, change: impl FnOnce(&mut FloatBlock)) {
    let mut floats = block.map(|row| row.map(f32::from_bits));
    change(&mut floats);
    *block = floats.map(|row| row.map(|sum| float_bits(sum) as u32));
}

/// Of each 8×8 block of the result, lane 4i + j holds elements 2j and 2j + 1 of row i.
#[inline(never)]
pub(super) fn read_block([even, odd]: [&Lanes; 2], block: &mut Block) {
    let (pairs, _) = block.as_flattened_mut().as_chunks_mut();
    for (pair, (&even, &odd)) in pairs.iter_mut().zip(even.iter().zip(odd)) {
        *pair = [even as u32, odd as u32];
    }
}

#[inline(never)]
pub(super) fn write_block(warp: &mut Warp, registers: &[Register], block: &Block) {
    let bits = block.as_flattened();
    for (&register, shift) in registers.iter().zip([0, 32]) {
        for (value, &[even, odd]) in warp
            .register_mut(register)
            .iter_mut()
            .zip(bits.as_chunks().0)
        {
            *value = (u64::from(odd) << 32 | u64::from(even)) >> shift;
        }
    }
}

/// A register is a core matrix, with four lanes to a row.
pub(super) fn units_in_registers(registers: [&Lanes; 2]) -> Units {
    let mut units = Units::default();
    for (core, lanes) in units.as_chunks_mut::<SIDE>().0.iter_mut().zip(registers) {
        for (word, &value) in core
            .as_flattened_mut()
            .as_chunks_mut()
            .0
            .iter_mut()
            .zip(lanes)
        {
            *word = (value as u32).to_le_bytes();
        }
    }
    units
}

/// How to read an operand's units.
#[derive(Clone, Copy)]
pub(super) struct Encoding {
    pub factor: Factor,
    pub negated: bool,
    pub mn_major: bool,
}

impl Encoding {
    fn sign(self) -> f32 {
        if self.negated { -1.0 } else { 1.0 }
    }
}

/// Eight rows of A or columns of B. Its values are indexed by k, and then by row or column.
pub(super) trait Panel {
    fn new(units: &Units, encoding: Encoding) -> Self;

    fn accumulate(&self, b: &Self, block: &mut Block);
}

fn add_products<const K: usize>(
    a: &[[f32; SIDE]; K],
    b: &[[f32; SIDE]; K],
    block: &mut FloatBlock,
) {
    // Four rows of sums at a time fit the host's vector registers.
    for (half, rows) in block.as_chunks_mut::<4>().0.iter_mut().enumerate() {
        let mut sums = [[0.0; SIDE]; 4];
        for (a, b) in a.iter().zip(b) {
            for (sums, a) in sums.iter_mut().zip(&a[4 * half..]) {
                sums.iter_mut().zip(b).for_each(|(sum, b)| *sum += a * b);
            }
        }
        for (old, sum) in rows.as_flattened_mut().iter_mut().zip(sums.as_flattened()) {
            *old += sum;
        }
    }
}

pub(super) struct HalfPanel([[f32; SIDE]; 16]);

impl Panel for HalfPanel {
    fn new(units: &Units, encoding: Encoding) -> Self {
        let (pairs, _) = units.as_flattened().as_chunks();
        let mut codes = [0; 16 * SIDE];
        for (code, &pair) in codes.iter_mut().zip(pairs) {
            *code = u16::from_le_bytes(pair) ^ u16::from(encoding.negated) << 15;
        }
        let mut values = [[0.0; SIDE]; 16];
        let flat = values.as_flattened_mut();
        if encoding.factor == Factor::Narrow(Element::F16) {
            codes.reinterpret_cast::<f16>().convert_to_f32_slice(flat);
        } else {
            flat.iter_mut()
                .zip(&codes)
                .for_each(|(value, &code)| *value = Element::Bf16.widen(code));
        }
        if !encoding.mn_major {
            for core in values.as_chunks_mut::<SIDE>().0 {
                *core = array::from_fn(|k| array::from_fn(|row| core[row][k]));
            }
        }
        Self(values)
    }

    fn accumulate(&self, b: &Self, block: &mut Block) {
        as_floats(block, |block| add_products(&self.0, &b.0, block));
    }
}

pub(super) struct Tf32Panel([[f32; SIDE]; 8]);

impl Panel for Tf32Panel {
    fn new(units: &Units, encoding: Encoding) -> Self {
        let mut values = [[0.0; SIDE]; 8];
        for (index, unit) in units.iter().enumerate() {
            for (k, &word) in (index / SIDE * 4..).zip(unit.as_chunks().0) {
                values[k][index % SIDE] =
                    encoding.sign() * tf32::truncate(u32::from_le_bytes(word));
            }
        }
        Self(values)
    }

    fn accumulate(&self, b: &Self, block: &mut Block) {
        as_floats(block, |block| add_products(&self.0, &b.0, block));
    }
}

/// Signed bytes, by row or column and then by k. Their sums are exact, and wrap.
pub(super) struct IntegerPanel([[i16; 32]; SIDE]);

impl Panel for IntegerPanel {
    fn new(units: &Units, _: Encoding) -> Self {
        let value = |row: usize, k: usize| (units[k / UNIT * SIDE + row][k % UNIT] as i8).into();
        Self(array::from_fn(|row| array::from_fn(|k| value(row, k))))
    }

    fn accumulate(&self, b: &Self, block: &mut Block) {
        for (a, sums) in self.0.iter().zip(block) {
            for (b, sum) in b.0.iter().zip(sums) {
                let products = a.iter().zip(b).map(|(&a, &b)| i32::from(a) * i32::from(b));
                *sum = sum.wrapping_add_signed(products.fold(0, i32::wrapping_add));
            }
        }
    }
}

/// The bits that an FP8 sum keeps below its largest term's exponent.
const KEPT_BITS: i16 = 13;
const F32_FRACTION_BITS: i16 = 23;
/// The exponent of zero, which never decides an alignment.
const NO_EXPONENT: i16 = -1000;

fn exponent(value: f32) -> i16 {
    i16::from((value.to_bits() >> F32_FRACTION_BITS) as u8) - 127
}

/// Rounds toward zero, to `bits` after the leading one.
fn truncate(value: f32, bits: i16) -> f32 {
    if !value.is_finite() {
        value
    } else if bits < 0 {
        0.0
    } else {
        f32::from_bits(value.to_bits() & u32::MAX << (F32_FRACTION_BITS - bits))
    }
}

/// The value and the exponent of each code.
type Codes = [(f32, i16); 256];

fn codes(factor: Factor) -> &'static Codes {
    static TABLES: [OnceLock<Codes>; 2] = [const { OnceLock::new() }; 2];
    let (table, element) = match factor {
        Factor::Narrow(Element::E5m2) => (&TABLES[0], Element::E5m2),
        _ => (&TABLES[1], Element::E4m3),
    };
    table.get_or_init(|| {
        array::from_fn(|code| match element.widen(code as u16) {
            value if value == 0.0 => (value, NO_EXPONENT),
            value => (value, exponent(value).max(element.min_exponent() as i16)),
        })
    })
}

/// The H100 aligns 32 products and the accumulator to the largest exponent among them, where a
/// product's is the sum of its factors'. It truncates each to [`KEPT_BITS`], adds them exactly, and
/// truncates the sum likewise.
pub(super) struct Fp8Panel {
    values: [[f32; SIDE]; 32],
    /// By row or column, and then by k.
    exponents: [[i16; 32]; SIDE],
}

impl Fp8Panel {
    /// The largest exponent among the products of each row and column.
    #[inline(never)]
    fn largest_exponents(&self, b: &Self) -> [[i16; SIDE]; SIDE] {
        array::from_fn(|row| {
            array::from_fn(|column| {
                let factors = self.exponents[row].iter().zip(&b.exponents[column]);
                factors.fold(i16::MIN, |largest, (a, b)| largest.max(a.wrapping_add(*b)))
            })
        })
    }

    /// The sums of the products, each truncated to a multiple of its column's `step`.
    ///
    /// A cast to an integer would not vectorise. Instead, adding a term to an anchor whose last
    /// place is the step rounds it to nearest. A product has 8 bits, so moving it toward zero by
    /// just under half a step first makes that a truncation. Infinities and NaNs pass through.
    #[inline(never)]
    fn truncated_sums(&self, row: usize, b: &Self, steps: [f32; SIDE]) -> [f32; SIDE] {
        let anchors = steps.map(|step| step * (3 << 22) as f32);
        let nudges = steps.map(|step| step * (0.5 - 1.0 / 512.0));
        let mut sums = anchors;
        for (a, b) in self.values.iter().zip(&b.values) {
            for column in 0..SIDE {
                let product = a[row] * b[column];
                sums[column] += product - nudges[column].copysign(product);
            }
        }
        array::from_fn(|column| sums[column] - anchors[column])
    }

    fn add_truncated(&self, b: &Self, block: &mut FloatBlock) {
        let products = self.largest_exponents(b);
        for (row, old) in block.iter_mut().enumerate() {
            let largest: [i16; SIDE] = array::from_fn(|i| products[row][i].max(exponent(old[i])));
            // Beyond these limits every product is zero or is lost, and an anchor would not fit.
            let steps = largest.map(|largest| {
                let biased = largest.clamp(-64, 64) - KEPT_BITS + 127;
                f32::from_bits((biased as u32) << F32_FRACTION_BITS)
            });
            let sums = self.truncated_sums(row, b, steps);
            for ((old, largest), sum) in old.iter_mut().zip(largest).zip(sums) {
                let aligned = truncate(*old, KEPT_BITS - (largest - exponent(*old)));
                *old = truncate(aligned + sum, KEPT_BITS);
            }
        }
    }
}

impl Panel for Fp8Panel {
    fn new(units: &Units, encoding: Encoding) -> Self {
        let codes = codes(encoding.factor);
        let (mut values, mut exponents) = ([[0.0; SIDE]; 32], [[0; 32]; SIDE]);
        for (index, unit) in units.iter().enumerate() {
            for (k, &code) in (index / SIDE * UNIT..).zip(unit) {
                let (value, exponent) = codes[usize::from(code)];
                values[k][index % SIDE] = encoding.sign() * value;
                exponents[index % SIDE][k] = exponent;
            }
        }
        Self { values, exponents }
    }

    fn accumulate(&self, b: &Self, block: &mut Block) {
        as_floats(block, |block| self.add_truncated(b, block));
    }
}
