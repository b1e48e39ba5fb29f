//! The Rust types of elements, and their conversions.

use gemm_dsl::DType;
use gemm_runtime::{E2M1x2, E8M0, Element, F8E4M3, F8E5M2, bf16, f16};

use super::format::{E2M1, E4M3, E5M2, Format, power_of_two};

/// An element type that the checker can generate and read.
pub trait Scalar: Element + Send + Sync {
    /// The name of this type in a declaration.
    const KIND: DType;
    /// A NaN that no arithmetic produces, so that it marks memory nobody has written. e2m1 has
    /// no NaN, and takes its largest value.
    const POISON: Self;

    /// The nearest value.
    fn narrow(value: f32) -> Self;
    /// The same value, or the first of a pair.
    fn widen(self) -> f64;

    /// An element of the next value, or of the next two if it is a pair.
    fn pack(mut next: impl FnMut() -> f32) -> Self {
        Self::narrow(next())
    }

    /// The same from f64, which a type narrower than f32 rounds twice.
    fn pack_f64(mut next: impl FnMut() -> f64) -> Self {
        Self::pack(|| next() as f32)
    }

    /// The value at `index`, where a pair counts as two.
    fn unpack(elements: &[Self], index: usize) -> f64 {
        elements[index].widen()
    }
}

macro_rules! half_scalar {
    ($type:ty, $kind:ident, $poison:literal) => {
        impl Scalar for $type {
            const KIND: DType = DType::$kind;
            const POISON: Self = Self::from_bits($poison);

            fn narrow(value: f32) -> Self {
                Self::from_f32(value)
            }

            fn widen(self) -> f64 {
                self.to_f32().into()
            }
        }
    };
}

half_scalar!(f16, F16, 0xFEA5);
half_scalar!(bf16, Bf16, 0xFFE5);

impl Scalar for f32 {
    const KIND: DType = DType::F32;
    const POISON: Self = Self::from_bits(0xFFE5_A5A5);

    fn narrow(value: f32) -> Self {
        value
    }

    fn widen(self) -> f64 {
        self.into()
    }
}

impl Scalar for f64 {
    const KIND: DType = DType::F64;
    const POISON: Self = Self::from_bits(0xFFFD_A5A5_A5A5_A5A5);

    fn narrow(value: f32) -> Self {
        value.into()
    }

    fn widen(self) -> f64 {
        self
    }

    fn pack_f64(mut next: impl FnMut() -> f64) -> Self {
        next()
    }
}

macro_rules! fp8_scalar {
    ($type:ty, $kind:ident, $values:ident, $poison:literal) => {
        impl Scalar for $type {
            const KIND: DType = DType::$kind;
            const POISON: Self = Self::from_bits($poison);

            fn narrow(value: f32) -> Self {
                Self::from_bits(Format::of(Self::KIND).encode(value, 0x80))
            }

            fn widen(self) -> f64 {
                $values[usize::from(self.to_bits())]
            }
        }
    };
}

fp8_scalar!(F8E4M3, E4m3, E4M3, 0xFF);
fp8_scalar!(F8E5M2, E5m2, E5M2, 0xFD);

impl Scalar for E2M1x2 {
    const KIND: DType = DType::E2m1;
    const POISON: Self = Self::from_bits(0x77);

    fn narrow(value: f32) -> Self {
        Self::pack(|| value)
    }

    fn widen(self) -> f64 {
        Self::unpack(&[self], 0)
    }

    fn pack(mut next: impl FnMut() -> f32) -> Self {
        let [low, high] = [next(), next()].map(|value| Format::of(Self::KIND).encode(value, 8));
        Self::from_bits(high << 4 | low)
    }

    fn unpack(elements: &[Self], index: usize) -> f64 {
        E2M1[usize::from(elements[index / 2].to_bits() >> (index % 2 * 4) & 15)]
    }
}

impl Scalar for E8M0 {
    const KIND: DType = DType::E8m0;
    const POISON: Self = Self::from_bits(0xFF);

    fn narrow(value: f32) -> Self {
        if value.is_nan() {
            return Self::POISON;
        }
        Self::from_bits((value.abs().log2().round() + 127.0).clamp(0.0, 254.0) as u8)
    }

    fn widen(self) -> f64 {
        match self.to_bits() {
            0xFF => f64::NAN,
            byte => power_of_two(i32::from(byte) - 127),
        }
    }
}

macro_rules! integer_scalar {
    ($type:ty, $kind:ident, $poison:expr) => {
        impl Scalar for $type {
            const KIND: DType = DType::$kind;
            const POISON: Self = $poison;

            fn narrow(value: f32) -> Self {
                value.round_ties_even() as Self
            }

            fn pack_f64(mut next: impl FnMut() -> f64) -> Self {
                next().round_ties_even() as Self
            }

            fn widen(self) -> f64 {
                self.into()
            }
        }
    };
}

integer_scalar!(i32, I32, i32::MIN);
integer_scalar!(i8, I8, i8::MIN);
integer_scalar!(u8, U8, u8::MAX);

/// Evaluates `$body` with `$T` naming the [`Scalar`] of a `DType`.
macro_rules! with_scalar {
    ($dtype:expr, $T:ident => $body:expr) => {
        with_scalar!($dtype, $T => $body, {
            F16: gemm_runtime::f16,
            Bf16: gemm_runtime::bf16,
            Tf32: f32,
            F32: f32,
            F64: f64,
            E4m3: gemm_runtime::F8E4M3,
            E5m2: gemm_runtime::F8E5M2,
            E2m1: gemm_runtime::E2M1x2,
            E8m0: gemm_runtime::E8M0,
            I32: i32,
            I8: i8,
        })
    };
    ($dtype:expr, $T:ident => $body:expr, { $($variant:ident: $rust:ty,)* }) => {
        match $dtype {
            $(gemm_dsl::DType::$variant => {
                type $T = $rust;
                $body
            })*
            _ => {
                type $T = u8;
                $body
            }
        }
    };
}
pub(crate) use with_scalar;

pub(crate) fn is_poison<T: Scalar>(value: &T) -> bool {
    bytemuck::bytes_of(value) == bytemuck::bytes_of(&T::POISON)
}

/// The value of an element among some bytes, and whether it is poison.
#[inline]
pub(crate) fn read(dtype: DType, bytes: &[u8], index: usize) -> (f64, bool) {
    with_scalar!(dtype, T => {
        let element: &T = &bytemuck::cast_slice(bytes)[index];
        (element.widen(), is_poison(element))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rounding_matches_the_conversions_from_f32() {
        for bits in (0..=u32::MAX)
            .step_by(0x800)
            .flat_map(|bits| [bits, bits + 1])
        {
            let value = f32::from_bits(bits);
            for dtype in [DType::F16, DType::Bf16, DType::F32] {
                let expected = with_scalar!(dtype, T => T::narrow(value).widen());
                let got = Format::of(dtype).round(value.into());
                assert!(
                    got == expected || got.is_nan() && value.is_nan(),
                    "{value:e} to {dtype}"
                );
            }
        }
    }

    #[test]
    fn poison_is_nan() {
        use DType::*;
        for dtype in [F16, Bf16, F32, F64, E4m3, E5m2, E8m0] {
            assert!(with_scalar!(dtype, T => T::POISON.widen()).is_nan());
        }
    }
}
