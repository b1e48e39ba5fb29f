//! Moves a thread's units: as vectors where they are whole and aligned, and else piece by piece.

use super::Context;
use super::rule::BlockScale;
use crate::format::DType;
use crate::ptx::{Branch, Cmp, Global, Reg};
use crate::quantise::plan::{UNIT, UNITS};

/// Where a unit starts. It may lie outside the matrix, wholly or in part.
#[derive(Clone, Copy)]
pub struct Place {
    pub row: Reg<u32>,
    pub column: Reg<u32>,
}

/// The words of a unit of the input. What lies outside the matrix is zero.
pub struct Unit(pub Vec<Reg<u32>>);

impl Context<'_> {
    pub fn new_units(&self) -> [Unit; UNITS as usize] {
        let words = UNIT * self.plan.input.bytes() / 4;
        std::array::from_fn(|_| Unit(self.ptx.array("unit", words as usize)))
    }

    pub fn load(&self, units: &[Unit], places: &[Place]) {
        let (ptx, params, dtype) = (self.ptx, &self.params, self.plan.input);
        ptx.comment("Start every vector load before using any.");
        let start = |(Unit(words), &place): (&Unit, &Place)| {
            let address = self.address([params.source, params.source_pitch], dtype, place);
            let is_vector = self.is_within(place, params.source_vector_columns);
            for (words, offset) in words.chunks(4).zip((0..).step_by(16)) {
                let loaded: [_; 4] = ptx.load_if(is_vector, Global(address, offset), 0);
                for (&word, value) in words.iter().zip(loaded) {
                    ptx.set(word, value);
                }
            }
            (address, ptx.and(self.exists(place), ptx.not(is_vector)))
        };
        let started: Vec<_> = units.iter().zip(places).map(start).collect();

        ptx.comment("Load what is ragged or unaligned.");
        for ((unit, place), (address, is_loose)) in units.iter().zip(places).zip(started) {
            ptx.if_then("loaded", Branch::Divergent, is_loose, || {
                let remaining = ptx.sub(params.k, place.column);
                self.fill(unit, |index| {
                    let from = Global(address, index * dtype.bytes());
                    ptx.load_bytes_if(ptx.test(remaining, Cmp::Ge, index + 1), from, dtype.bytes())
                });
            });
        }
    }

    /// Sets a unit from the bits of each of its elements.
    pub fn fill(&self, Unit(words): &Unit, element: impl Fn(u32) -> Reg<u32>) {
        for (&word, index) in words.iter().zip(0..) {
            let value = match self.plan.input {
                DType::F32 => element(index),
                _ => (self.ptx).mad(element(2 * index + 1), 1 << 16, element(2 * index)),
            };
            self.ptx.set(word, value);
        }
    }

    /// Multiplies a unit by its factor, rounds it, and stores what lies inside the matrix.
    pub fn store(&self, unit: &Unit, place: Place, chosen: BlockScale) {
        let (ptx, params, dtype) = (self.ptx, &self.params, self.plan.output);
        ptx.comment("Scale, round and store a unit.");
        ptx.if_then("stored", Branch::Divergent, self.exists(place), || {
            let values = unit.0.iter().flat_map(|&word| self.widen(word));
            let scaled: Vec<_> = values.map(|value| ptx.mul(value, chosen.factor)).collect();
            self.keep_finite(&scaled, chosen);
            let words = self.narrow(&scaled);
            let address = self.address([params.target, params.target_pitch], dtype, place);
            let is_vector = ptx.test(place.column, Cmp::Lt, params.target_vector_columns);
            ptx.when(is_vector, || ptx.store(Global(address, 0), &words));
            ptx.if_then("whole", Branch::Divergent, ptx.not(is_vector), || {
                let remaining = ptx.sub(params.k, place.column);
                for byte in 0..self.plan.unit_bytes() {
                    let exists = ptx.test(remaining, Cmp::Ge, byte * dtype.packing() + 1);
                    let value = ptx.shr(words[byte as usize / 4], byte % 4 * 8);
                    ptx.when(exists, || ptx.store_bytes(Global(address, byte), value, 1));
                }
            });
        });
    }

    /// The largest magnitude in some units, with either sign.
    pub fn amax_of_units<'a>(&self, units: impl IntoIterator<Item = &'a Unit>) -> Reg<f32> {
        let words = units.into_iter().flat_map(|unit| unit.0.iter().copied());
        match self.plan.input {
            DType::F32 => self.amax(words.flat_map(|word| self.widen(word))),
            dtype => {
                let pair = words.reduce(|a, b| self.ptx.max_magnitude(dtype, a, b));
                self.amax(self.widen(pair.expect("a unit has words")))
            }
        }
    }

    /// Whether any of a unit lies inside the matrix.
    pub fn exists(&self, place: Place) -> Reg<bool> {
        self.is_within(place, self.params.k)
    }

    fn is_within(&self, Place { row, column }: Place, columns: Reg<u32>) -> Reg<bool> {
        let ptx = self.ptx;
        ptx.and(
            ptx.test(row, Cmp::Lt, self.params.rows),
            ptx.test(column, Cmp::Lt, columns),
        )
    }

    fn address(&self, [base, pitch]: [Reg<u64>; 2], dtype: DType, place: Place) -> Reg<u64> {
        let in_row = self.ptx.div_by(place.column, dtype.packing());
        self.step(
            self.ptx.mad_wide(in_row, dtype.bytes(), base),
            place.row,
            pitch,
        )
    }
}
