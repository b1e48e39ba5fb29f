//! The values of each element type, from the types' definitions.

use gemm_dsl::DType;

/// The values of a binary floating-point type.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Format {
    fraction_bits: u32,
    bias: i32,
    pub max: f64,
    /// Whether a value past `max` becomes `max`, and not infinity.
    pub saturates: bool,
}

/// The value of each byte, or of each nibble.
pub(crate) static E4M3: [f64; 256] = Format::of(DType::E4m3).table(None);
pub(crate) static E5M2: [f64; 256] = Format::of(DType::E5m2).table(Some(0x7C));
pub(crate) static E2M1: [f64; 16] = Format::of(DType::E2m1).table(None);

/// For the exponents of normal f64 values.
pub(crate) const fn power_of_two(exponent: i32) -> f64 {
    f64::from_bits(((exponent + 1023) as u64) << 52)
}

impl Format {
    pub const fn of(dtype: DType) -> Self {
        let (fraction_bits, bias, max, saturates) = match dtype {
            DType::F16 => (10, 15, 65504.0, false),
            DType::Bf16 => (7, 127, 255.0 * power_of_two(120), false),
            DType::Tf32 => (10, 127, 2047.0 * power_of_two(117), false),
            DType::F32 => (23, 127, f32::MAX as f64, false),
            DType::F64 => (52, 1023, f64::MAX, false),
            DType::E4m3 => (3, 7, 448.0, true),
            DType::E5m2 => (2, 15, 57344.0, true),
            DType::E2m1 => (1, 1, 6.0, true),
            DType::E8m0 => (0, 127, power_of_two(127), true),
            // The integers are the subnormal values of such a format.
            DType::I32 => (30, -29, i32::MAX as f64, true),
            DType::I8 => (6, -5, i8::MAX as f64, true),
            _ => (7, -6, u8::MAX as f64, true),
        };
        Self {
            fraction_bits,
            bias,
            max,
            saturates,
        }
    }

    const fn min_normal(&self) -> f64 {
        power_of_two(1 - self.bias)
    }

    pub const fn epsilon(&self) -> f64 {
        power_of_two(-(self.fraction_bits as i32))
    }

    /// It holds every integer up to this one, unless that is past `max`.
    pub const fn exact_integers(&self) -> f64 {
        2.0 / self.epsilon()
    }

    /// The codes past `max` are NaN, but for that of infinity. The upper half is negative.
    const fn table<const LEN: usize>(&self, infinity: Option<usize>) -> [f64; LEN] {
        let mut values = [f64::NAN; LEN];
        let mut code = 0;
        while code < LEN / 2 {
            let exponent = (code >> self.fraction_bits) as i32;
            let fraction = (code % (1 << self.fraction_bits)) as f64 * self.epsilon();
            let value = match infinity {
                Some(infinity) if infinity == code => f64::INFINITY,
                _ if exponent == 0 => fraction * self.min_normal(),
                _ => (1.0 + fraction) * power_of_two(exponent - self.bias),
            };
            if value <= self.max || value.is_infinite() {
                values[code] = value;
                values[code + LEN / 2] = -value;
            }
            code += 1;
        }
        values
    }

    /// The gap between this type's values around `value`.
    #[inline]
    pub fn spacing(&self, value: f64) -> f64 {
        let power_of_two = f64::from_bits(value.to_bits() & f64::INFINITY.to_bits());
        power_of_two.clamp(self.min_normal(), self.max) * self.epsilon()
    }

    /// Rounds once, to nearest even. The `half` crate's conversions from f64 can round twice.
    #[inline]
    pub fn round(&self, value: f64) -> f64 {
        if self.epsilon() == f64::EPSILON {
            return value;
        }
        // Adding this leaves f64 exactly this type's spacing, so the sum does the rounding.
        let shift = self.spacing(value) / f64::EPSILON;
        let rounded = (self.saturate(value).abs() + shift) - shift;
        if rounded > self.max && !self.saturates {
            f64::INFINITY
        } else {
            self.saturate(rounded)
        }
        .copysign(value)
    }

    /// The value within this type's range, if the type saturates.
    #[inline]
    pub fn saturate(&self, value: f64) -> f64 {
        if self.saturates && value.abs() > self.max {
            self.max.copysign(value)
        } else {
            value
        }
    }

    /// The code nearest to `value`, for a narrow type with that sign bit. NaN sets all other bits.
    #[inline]
    pub fn encode(&self, value: f32, sign_bit: u8) -> u8 {
        let magnitude = self.round(value.abs().min(self.max as f32).into());
        let code = if value.is_nan() {
            sign_bit - 1
        } else if magnitude < self.min_normal() {
            (magnitude / (self.min_normal() * self.epsilon())) as u8
        } else {
            let rebias = ((1023 - self.bias) as u64) << 52;
            ((magnitude.to_bits() - rebias) >> (52 - self.fraction_bits)) as u8
        };
        code | (sign_bit * u8::from(value.is_sign_negative()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_just_past_a_tie_is_not_rounded_twice() {
        let bf16 = Format::of(DType::Bf16);
        assert_eq!(bf16.round(257.0), 256.0);
        assert_eq!(bf16.round(257.0 + 1e-9), 258.0);
        assert_eq!(bf16.round(-1e300), f64::NEG_INFINITY);
    }

    #[test]
    fn f64_keeps_every_bit() {
        for value in [1.0_f64.next_up(), f64::MAX, -f64::from_bits(3)] {
            assert_eq!(Format::of(DType::F64).round(value), value);
        }
    }

    #[test]
    fn the_tables_hold_the_published_values() {
        assert_eq!(E2M1[..8], [0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0]);
        assert_eq!(E2M1[15], -6.0);
        let e4m3 = [0x01, 0x08, 0x38, 0x7E, 0xFE].map(|code| E4M3[code]);
        assert_eq!(e4m3, [1.0 / 512.0, 1.0 / 64.0, 1.0, 448.0, -448.0]);
        let nans: Vec<_> = (0..256).filter(|&code| E4M3[code].is_nan()).collect();
        assert_eq!(nans, [0x7F, 0xFF]);
        for (code, value) in (0..).zip(E5M2) {
            let as_f16 = gemm_runtime::f16::from_bits(code << 8).to_f64();
            assert!(value == as_f16 || value.is_nan() && as_f16.is_nan());
        }
    }

    #[test]
    fn narrow_types_round_ties_to_even_and_saturate() {
        for (dtype, table) in [
            (DType::E4m3, &E4M3[..]),
            (DType::E5m2, &E5M2),
            (DType::E2m1, &E2M1),
        ] {
            let (format, sign_bit) = (Format::of(dtype), (table.len() / 2) as u8);
            let encode = |value: f32| format.encode(value, sign_bit);
            let largest = table.iter().position(|&value| value == format.max).unwrap();
            for (code, pair) in (0..).zip(table[..=largest].windows(2)) {
                let (value, tie) = (pair[0] as f32, pair[0].midpoint(pair[1]) as f32);
                assert_eq!([value, -value].map(encode), [code, code | sign_bit]);
                let around = [tie.next_down(), tie, tie.next_up()].map(encode);
                assert_eq!(around, [code, code + code % 2, code + 1], "{dtype}");
            }
            for beyond in [format.max * 1.1, 1e30, f64::INFINITY] {
                assert_eq!(format.round(-beyond), -format.max);
                assert_eq!(usize::from(encode(beyond as f32)), largest);
            }
            assert!(format.round(f64::NAN).is_nan());
        }
    }
}
