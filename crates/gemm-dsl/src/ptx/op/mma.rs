//! The shapes and types of the tensor cores' two instructions.

use std::fmt;

use super::Slot::{self, Accumulators, Constant, Read, ReadVector, WriteVector};
use crate::format::DType;
use crate::ptx::ir::Type;
use crate::target::{Feature, MMA_DEPTH_BYTES, WARP_THREADS, wgmma_column_step};

/// One wgmma: 64 rows by `n` columns by 32 bytes of K, accumulated in f32, or in s32 from i8.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Wgmma {
    pub n: u32,
    pub inputs: [DType; 2],
    pub is_mn_major: [bool; 2],
}

impl Wgmma {
    /// The two signs, and then whether to transpose each 16-bit operand in shared memory. Integers
    /// have neither.
    pub(in crate::ptx) fn constants(self, a_in_registers: bool) -> impl Iterator<Item = u32> {
        let first = if self.inputs[0].is_16_bit() {
            a_in_registers.into()
        } else {
            2
        };
        let transposes = self.is_mn_major.into_iter().skip(first).map(u32::from);
        let signs = if are_integers(self.inputs) { 0 } else { 2 };
        std::iter::repeat_n(1, signs).chain(transposes)
    }

    pub(super) fn slots(self, a_in_registers: bool) -> Vec<Slot> {
        let (descriptor, keep) = (Read(Type::U64), Read(Type::Pred));
        let a = match a_in_registers {
            true => ReadVector(Type::U32, 4),
            false => descriptor,
        };
        [Accumulators(self.n as usize / 2), a, descriptor, keep]
            .into_iter()
            .chain(self.constants(a_in_registers).map(|_| Constant))
            .collect()
    }

    pub(super) fn exists(self, a_in_registers: bool) -> bool {
        let is_plain =
            self.is_mn_major == [false; 2] && (!a_in_registers || self.inputs[0].is_fp8());
        accumulate_in_32_bits(self.inputs)
            && (self.inputs[0].is_16_bit() || is_plain)
            && self
                .n
                .is_multiple_of(wgmma_column_step(self.n, are_integers(self.inputs)))
            && (8..=256).contains(&self.n)
    }
}

/// One `mma.sync` of 8 columns, accumulated as a [`Wgmma`] is, or in f64 if that is what it multiplies.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct WarpMma {
    pub m: u32,
    pub k: u32,
    pub inputs: [DType; 2],
}

impl WarpMma {
    /// The registers in which a thread has its part of so many rows of an operand.
    pub fn registers(self, rows: u32) -> usize {
        let bytes = self.inputs[0].bytes();
        (rows * self.k * bytes / WARP_THREADS / bytes.max(4)) as usize
    }

    fn is_f64(self) -> bool {
        self.inputs == [DType::F64; 2]
    }

    fn accumulator_type(self) -> Type {
        if self.is_f64() { Type::F64 } else { Type::F32 }
    }

    pub(super) fn slots(self) -> [Slot; 4] {
        let (accumulator, count) = (self.accumulator_type(), self.m as usize / 4);
        let input = if self.is_f64() { Type::F64 } else { Type::U32 };
        [
            WriteVector(accumulator, count),
            ReadVector(input, self.registers(self.m)),
            ReadVector(input, self.registers(8)),
            ReadVector(accumulator, count),
        ]
    }

    pub(super) fn exists(self) -> bool {
        let Self { m, k, inputs } = self;
        match self.is_f64() {
            true => matches!((m, k), (8, 4) | (16, 4 | 8 | 16)),
            false => {
                accumulate_in_32_bits(inputs) && m == 16 && k * inputs[0].bytes() == MMA_DEPTH_BYTES
            }
        }
    }

    pub(super) fn feature(self) -> Option<Feature> {
        let fp8 = self.inputs[0].is_fp8().then_some(Feature::Fp8TensorCores);
        fp8.or((self.is_f64() && self.m == 16).then_some(Feature::LargeF64Mma))
    }
}

pub(super) fn are_integers(inputs: [DType; 2]) -> bool {
    inputs == [DType::I8; 2]
}

/// The type of an instruction's accumulators, as it is spelt there.
pub(super) fn accumulator_name([a, _]: [DType; 2]) -> &'static str {
    match a {
        DType::I8 => "s32",
        DType::F64 => "f64",
        _ => "f32",
    }
}

/// Likewise, that of one of its inputs.
pub(super) fn input_name(dtype: &DType) -> &dyn fmt::Display {
    if *dtype == DType::I8 { &"s8" } else { dtype }
}

/// Whether the tensor cores multiply one type by the other into f32 or s32 accumulators.
fn accumulate_in_32_bits([a, b]: [DType; 2]) -> bool {
    match a.is_fp8() {
        true => b.is_fp8(),
        false => a == b && (a.is_16_bit() || matches!(a, DType::Tf32 | DType::I8)),
    }
}
