//! The formats and the rules in f64, written from their definitions.

use gemm_runtime::quantise::{Fp8Rule, MxRule, Narrow, Recipe, ScaleLayout};
use gemm_runtime::{E2M1x2, F8E4M3, F8E5M2};

/// The least f32 scale, 2⁻¹²⁷.
const LEAST: f64 = f32::MIN_POSITIVE as f64 / 2.0;

/// A narrow type, as the list of its finite magnitudes. A code is an index into it.
pub struct Format {
    pub magnitudes: Vec<f64>,
    pub sign: u8,
    /// The code that NaN gets.
    nan: u8,
}

pub trait Output: Narrow {
    const PACKING: usize;
    fn format() -> Format;

    /// The bits that stand for a value, given its code.
    fn stored(code: u8) -> u8 {
        code
    }
}

impl Output for i8 {
    const PACKING: usize = 1;
    fn format() -> Format {
        let magnitudes = (0..=127).map(f64::from).collect();
        Format {
            magnitudes,
            sign: 0x80,
            nan: 0,
        }
    }

    fn stored(code: u8) -> u8 {
        if code < 0x80 {
            code
        } else {
            (code - 0x80).wrapping_neg()
        }
    }
}

impl Output for F8E4M3 {
    const PACKING: usize = 1;
    fn format() -> Format {
        Format::new(3, 7, 0x7e, 0x80)
    }
}

impl Output for F8E5M2 {
    const PACKING: usize = 1;
    fn format() -> Format {
        Format::new(2, 15, 0x7b, 0x80)
    }
}

impl Output for E2M1x2 {
    const PACKING: usize = 2;
    fn format() -> Format {
        let magnitudes = vec![0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0];
        Format {
            magnitudes,
            sign: 8,
            nan: 7,
        }
    }
}

impl Format {
    fn new(fraction_bits: i32, bias: i32, last: i32, sign: u8) -> Self {
        let steps = 1 << fraction_bits;
        let magnitude = |code: i32| {
            let fraction = f64::from(code % steps) / f64::from(steps);
            match code / steps {
                0 => fraction * 2_f64.powi(1 - bias),
                exponent => (1.0 + fraction) * 2_f64.powi(exponent - bias),
            }
        };
        let magnitudes = (0..=last).map(magnitude).collect();
        Self {
            magnitudes,
            sign,
            nan: sign - 1,
        }
    }

    pub fn largest(&self) -> f64 {
        self.magnitudes[self.magnitudes.len() - 1]
    }

    /// The nearest code, the even one of two.
    pub fn code(&self, value: f64) -> u8 {
        if value.is_nan() {
            return self.nan;
        }
        let magnitude = value.abs().min(self.largest());
        let above = self.magnitudes.partition_point(|&it| it < magnitude).max(1);
        let middle = (self.magnitudes[above - 1] + self.magnitudes[above]) / 2.0;
        let rounds_up = magnitude > middle || (magnitude == middle && above % 2 == 0);
        (above - 1 + usize::from(rounds_up)) as u8 + self.sign * u8::from(value.is_sign_negative())
    }

    /// The value of a code, or NaN if it is not finite.
    pub fn value(&self, code: u8) -> f64 {
        let magnitude = self.magnitudes.get(usize::from(code % self.sign));
        magnitude.map_or(f64::NAN, |&it| if code < self.sign { it } else { -it })
    }
}

/// What a quantiser must give, with one code for each value.
pub struct Expected {
    pub codes: Vec<u8>,
    /// As they are stored, with any padding.
    pub scale_bytes: Vec<u8>,
    pub global_scale: Option<f64>,
    pub dequantised: Vec<f64>,
}

fn single(value: f64) -> f64 {
    (value as f32).into()
}

fn f32_bytes(value: f64) -> Vec<u8> {
    let bits = if value.is_nan() {
        0x7fff_ffff
    } else {
        (value as f32).to_bits()
    };
    bits.to_le_bytes().into()
}

fn amax(values: impl Iterator<Item = f64>) -> f64 {
    values.fold(0.0, |amax, value| {
        match amax.is_nan() || !value.is_finite() {
            true => f64::NAN,
            false => value.abs().max(amax),
        }
    })
}

fn floor_log2(value: f64) -> i32 {
    (value.to_bits() >> 52) as i32 - 1023
}

fn ceil_log2(value: f64) -> i32 {
    floor_log2(value) + i32::from(value > 2_f64.powi(floor_log2(value)))
}

pub fn expected(
    recipe: Recipe,
    format: &Format,
    [rows, k]: [usize; 2],
    values: &[f64],
    given: Option<f64>,
) -> Expected {
    let ([height, width], layout) = match recipe {
        Recipe::Tensor(_) => ([None, None], None),
        Recipe::Row(_) => ([Some(1), None], None),
        Recipe::Block1x128(_) => ([Some(1), Some(128)], None),
        Recipe::Block128x128(_) => ([Some(128), Some(128)], None),
        Recipe::Mx(_, layout) => ([Some(1), Some(32)], Some(layout)),
        Recipe::Nvfp4(layout) | Recipe::Nvfp4SingleScale(layout) => {
            ([Some(1), Some(16)], Some(layout))
        }
        _ => unreachable!(),
    };
    let cut = |side: usize, block: Option<usize>| -> Vec<_> {
        let (count, block) = block.map_or((1, side), |block| (side.div_ceil(block), block));
        (0..count)
            .map(|at| at * block..side.min((at + 1) * block))
            .collect()
    };
    let (down, across) = (cut(rows, height), cut(k, width));
    let global_scale = matches!(recipe, Recipe::Nvfp4(_)).then(|| {
        let computed = single(amax(values.iter().copied()) / 2688.0);
        given.unwrap_or(if computed < LEAST { LEAST } else { computed })
    });
    let usable = |scale: f64| {
        if scale >= LEAST && scale.is_finite() {
            scale
        } else {
            f64::NAN
        }
    };
    let global = global_scale.map_or(1.0, usable);

    let is_swizzled = layout == Some(ScaleLayout::Swizzled);
    let atoms_across = across.len().div_ceil(4);
    let padded = down.len().div_ceil(128) * atoms_across * 512;
    let mut result = Expected {
        codes: vec![0; rows * k],
        scale_bytes: vec![0; if is_swizzled { padded } else { 0 }],
        global_scale,
        dequantised: vec![0.0; rows * k],
    };
    let e4m3 = F8E4M3::format();
    for (r, block_rows) in down.iter().enumerate() {
        for (c, columns) in across.iter().enumerate() {
            let indices = || {
                block_rows
                    .clone()
                    .flat_map(|row| columns.clone().map(move |column| row * k + column))
            };
            let amax = amax(indices().map(|index| values[index]));
            let (bytes, stored, divisor) = match (recipe, given) {
                (Recipe::Tensor(_), Some(scale)) => {
                    ((scale as f32).to_le_bytes().into(), scale, usable(scale))
                }
                _ => {
                    let (bytes, scale) = block_scale(recipe, [format, &e4m3], amax, global);
                    (bytes, scale * global, single(scale * global))
                }
            };
            match is_swizzled {
                true => {
                    let at = (r / 128 * atoms_across + c / 4) * 512
                        + r % 32 * 16
                        + r % 128 / 32 * 4
                        + c % 4;
                    result.scale_bytes[at] = bytes[0];
                }
                false => result.scale_bytes.extend(bytes),
            }
            for index in indices() {
                let mut code = format.code(single(values[index] * single(1.0 / divisor)));
                while divisor.is_finite() && single(format.value(code) * stored).is_infinite() {
                    code -= 1;
                }
                result.codes[index] = code;
                result.dequantised[index] = single(format.value(code) * stored);
            }
        }
    }
    result
}

/// A block's scale, as it is stored and as a number.
fn block_scale(
    recipe: Recipe,
    [format, e4m3]: [&Format; 2],
    amax: f64,
    global: f64,
) -> (Vec<u8>, f64) {
    let largest = format.largest();
    match recipe {
        Recipe::Tensor(rule)
        | Recipe::Row(rule)
        | Recipe::Block1x128(rule)
        | Recipe::Block128x128(rule) => {
            let scale = single(amax / largest).max(LEAST);
            let scale = match rule {
                _ if amax.is_nan() => f64::NAN,
                Fp8Rule::PowerOfTwo => 2_f64.powi(ceil_log2(scale)),
                _ => scale,
            };
            (f32_bytes(scale), scale)
        }
        Recipe::Mx(..) if amax.is_nan() => (vec![0xff], f64::NAN),
        Recipe::Mx(rule, _) => {
            let exponent = match rule {
                _ if amax == 0.0 => -127,
                MxRule::Ocp => (floor_log2(amax) - floor_log2(largest)).max(-127),
                _ => ceil_log2(amax / largest).max(-127),
            };
            (vec![(exponent + 127) as u8], 2_f64.powi(exponent))
        }
        _ => {
            let least = single(single(1.0 / global) * LEAST).max(2_f64.powi(-9));
            let wanted = single(amax / single(6.0 * global)).clamp(least, 448.0);
            let code = e4m3.code(if amax == 0.0 && !global.is_nan() {
                1.0
            } else {
                wanted
            });
            (vec![code], e4m3.value(code))
        }
    }
}
