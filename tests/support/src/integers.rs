//! Writes integer weights as AWQ, GPTQ and compressed-tensors do, with none of the library's code.
//!
//! Codes take every value and scales are powers of two, so each weight is exact in 16 bits.

use std::path::Path;

use safetensors::Dtype::{BF16, F16, I8, I32, I64, U8};

use crate::stored::{Named, Operand, Tensor, file, named, table};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Writer {
    Awq,
    Gptq,
    GptqV2,
    /// compressed-tensors' `pack-quantized`.
    Packed,
    /// Its `int-quantized`.
    Int8,
}

#[derive(Clone, Copy, Debug)]
pub struct Integers {
    pub writer: Writer,
    pub n: usize,
    pub k: usize,
    pub bits: usize,
    /// `None` is the whole row.
    pub group: Option<usize>,
    pub is_symmetric: bool,
    pub is_act_order: bool,
    pub seed: usize,
}

impl Integers {
    /// Asymmetric, and of 4 bits unless it is `Int8`. K ends in a partial group.
    pub fn new(writer: Writer) -> Self {
        Self {
            writer,
            n: 40,
            k: 328,
            bits: if writer == Writer::Int8 { 8 } else { 4 },
            group: Some(128),
            is_symmetric: false,
            is_act_order: false,
            seed: 30,
        }
    }

    pub fn symmetric(self) -> Self {
        Self {
            is_symmetric: true,
            ..self
        }
    }

    pub fn act_order(self) -> Self {
        Self {
            is_act_order: true,
            ..self
        }
    }

    pub fn bits(self, bits: usize) -> Self {
        Self { bits, ..self }
    }

    pub fn group(self, group: Option<usize>) -> Self {
        Self { group, ..self }
    }

    pub fn sized(self, n: usize, k: usize) -> Self {
        Self { n, k, ..self }
    }

    pub fn seeded(self, seed: usize) -> Self {
        Self { seed, ..self }
    }

    fn source(&self) -> Operand {
        let block = Some([1, self.group.unwrap_or(self.k)]);
        Operand {
            rows: self.n,
            k: self.k,
            block,
            seed: self.seed,
        }
    }

    fn middle(&self) -> i32 {
        1 << (self.bits - 1)
    }

    fn code(&self, row: usize, k: usize) -> i32 {
        self.source().draw([3, row, k], 1 << self.bits)
    }

    fn zero(&self, row: usize, group: usize) -> i32 {
        match self.is_symmetric {
            true => self.middle(),
            // A zero of 0 is where the conventions go wrong.
            false if (row + group).is_multiple_of(5) => 0,
            false => self.source().draw([4, row, group], 1 << self.bits),
        }
    }

    /// The group of each k.
    fn groups(&self) -> Vec<usize> {
        let mut places = Vec::from_iter(0..self.k);
        if self.is_act_order {
            places.sort_by_cached_key(|&k| self.source().draw([5, 0, k], 1 << 30));
        }
        (places.iter().map(|it| it / self.group.unwrap_or(self.k))).collect()
    }

    /// Three rows of activations.
    pub fn x(&self) -> Operand {
        Operand {
            rows: 3,
            k: self.k,
            block: None,
            seed: 1,
        }
    }

    /// Its `[N,K]` weights.
    pub fn values(&self) -> Vec<f64> {
        let (groups, source) = (self.groups(), self.source());
        table([self.n, self.k], |row, k| {
            f64::from(self.code(row, k) - self.zero(row, groups[k])) * source.scale(row, groups[k])
        })
    }

    pub fn bias(&self) -> Vec<f64> {
        self.source().bias()
    }

    /// `x · wᵀ`.
    pub fn product(&self) -> Vec<f64> {
        let (x, weights) = (self.x().values(), self.values());
        table([3, self.n], |m, n| {
            (0..self.k)
                .map(|k| x[m * self.k + k] * weights[n * self.k + k])
                .sum()
        })
    }

    /// The same, with the bias.
    pub fn y(&self) -> Vec<f64> {
        let bias = self.bias();
        let sums = self.product().into_iter().zip(bias.iter().cycle());
        sums.map(|(sum, bias)| sum + bias).collect()
    }

    /// I32 `[lines, ⌈len·bits/32⌉]`, from the lowest bits up, with `less` taken from each whole word.
    fn words(
        &self,
        [lines, len]: [usize; 2],
        less: u32,
        value: impl Fn(usize, usize) -> i32,
    ) -> Tensor {
        let pitch = (len * self.bits).div_ceil(32);
        let mut words = vec![0_u32; lines * pitch];
        for (line, index) in (0..lines).flat_map(|line| (0..len).map(move |it| (line, it))) {
            let source = match self.writer {
                Writer::Awq => index / 8 * 8 + [0, 2, 4, 6, 1, 3, 5, 7][index % 8],
                _ => index,
            };
            let bit = index * self.bits;
            words[line * pitch + bit / 32] |= (value(line, source) as u32) << (bit % 32);
        }
        let bytes = words
            .iter()
            .flat_map(|it| it.wrapping_sub(less).to_le_bytes());
        Tensor::raw(I32, &[lines, pitch], bytes.collect())
    }

    fn g_idx(&self) -> Tensor {
        let bytes = self
            .groups()
            .into_iter()
            .flat_map(|it| (it as i32).to_le_bytes());
        Tensor::raw(I32, &[self.k], bytes.collect())
    }

    /// Its tensors, each after `prefix`.
    pub fn tensors(&self, prefix: &str) -> Named {
        let (source, Self { n, k, .. }) = (self.source(), *self);
        let count = source.grid()[1];
        let by_rows = || self.words([n, k], 0, |row, k| self.code(row, k));
        let zeros = |less| self.words([count, n], less, |group, row| self.zero(row, group));
        let signed = |size: [usize; 2], value: &dyn Fn(usize, usize) -> i32| {
            let values = table(size, |row, col| (value(row, col) - self.middle()).into());
            Tensor::raw(I8, &size, values.iter().map(|&it| it as i8 as u8).collect())
        };
        let mut parts = match self.writer {
            Writer::Awq => vec![
                ("qweight", self.words([k, n], 0, |k, row| self.code(row, k))),
                ("qzeros", zeros(0)),
            ],
            Writer::Gptq | Writer::GptqV2 => {
                let ones = if self.bits == 4 {
                    0x1111_1111
                } else {
                    0x0101_0101
                };
                vec![
                    ("qweight", by_rows().transposed()),
                    (
                        "qzeros",
                        zeros(if self.writer == Writer::Gptq { ones } else { 0 }),
                    ),
                    ("g_idx", self.g_idx()),
                ]
            }
            Writer::Packed => {
                let shape = [n, k].map(|it| (it as i64).to_le_bytes()).concat();
                vec![
                    ("weight_packed", by_rows()),
                    ("weight_shape", Tensor::raw(I64, &[2], shape)),
                    ("weight_zero_point", zeros(0).transposed()),
                ]
            }
            Writer::Int8 => vec![
                ("weight", signed([n, k], &|row, k| self.code(row, k))),
                (
                    "weight_zero_point",
                    signed([n, count], &|row, group| self.zero(row, group)),
                ),
            ],
        };
        if matches!(self.writer, Writer::Packed | Writer::Int8) {
            parts.retain(|it| !(self.is_symmetric && it.0 == "weight_zero_point"));
            parts.extend(self.is_act_order.then(|| ("weight_g_idx", self.g_idx())));
            parts.push(("weight_scale", source.scales(BF16)));
        } else {
            parts.push(("scales", source.scales(F16).transposed()));
        }
        parts.push(("bias", Tensor::new(F16, &[n], &source.bias())));
        (parts
            .into_iter()
            .map(|(part, it)| (format!("{prefix}{part}"), it)))
        .collect()
    }

    /// As `gemm run` takes raw tensors, with no bias.
    pub fn raw(&self) -> Named {
        let (source, Self { n, k, bits, .. }) = (self.source(), *self);
        let offset = if self.is_symmetric { self.middle() } else { 0 };
        let codes = table([n, k], |row, k| {
            ((self.code(row, k) - offset) & ((1 << bits) - 1)).into()
        });
        let byte =
            |codes: &[f64]| (codes.iter().rev().fold(0.0, |high, low| 16.0 * high + low)) as u8;
        let dtype = if self.is_symmetric && bits == 8 {
            I8
        } else {
            U8
        };
        let b = Tensor::raw(
            dtype,
            &[n, k * bits / 8],
            codes.chunks(8 / bits).map(byte).collect(),
        );
        let mut tensors = named("", [("b", b), ("scale_b", source.scales(F16))]);
        if !self.is_symmetric {
            let zeros = table(source.grid(), |row, group| self.zero(row, group).into());
            let zeros = zeros.into_iter().map(|it| it as u8).collect();
            tensors.push(("zero_b".into(), Tensor::raw(U8, &source.grid(), zeros)));
        }
        tensors.extend(self.is_act_order.then(|| ("g_idx".into(), self.g_idx())));
        tensors
    }

    pub fn config(&self) -> String {
        let Self {
            bits,
            is_symmetric,
            is_act_order,
            ..
        } = *self;
        let group = self.group.map_or(-1, |it| it as i64);
        let keys = match self.writer {
            Writer::Awq => format!(
                r#""quant_method": "awq", "version": "gemm", "bits": {bits}, "group_size": {group}, "zero_point": {}"#,
                !is_symmetric
            ),
            Writer::Gptq | Writer::GptqV2 => format!(
                r#""quant_method": "gptq", "checkpoint_format": "{}", "bits": {bits}, "group_size": {group},
                "sym": {is_symmetric}, "desc_act": {is_act_order}"#,
                if self.writer == Writer::Gptq {
                    "gptq"
                } else {
                    "gptq_v2"
                }
            ),
            Writer::Packed | Writer::Int8 => format!(
                r#""quant_method": "compressed-tensors", "config_groups": {{"group_0": {{
                "input_activations": {{"num_bits": 8, "symmetric": true, "group_size": 64}},
                "weights": {{"num_bits": {bits}, "group_size": {group}, "symmetric": {is_symmetric}, "actorder": "{}"}}}}}}"#,
                if is_act_order { "group" } else { "weight" }
            ),
        };
        format!(r#"{{"model_type": "llama", "quantization_config": {{{keys}}}}}"#)
    }

    /// Writes a model of these tensors, with this layer's json.
    pub fn write(&self, folder: &Path, tensors: &Named) {
        std::fs::write(folder.join("model.safetensors"), file(tensors)).unwrap();
        std::fs::write(folder.join("config.json"), self.config()).unwrap();
    }
}

/// Layers of each writer, and the `precision()` and `scaling()` that each has.
pub fn all() -> Vec<(Integers, [&'static str; 2])> {
    let [awq, gptq, v2, packed, int8] = [
        Writer::Awq,
        Writer::Gptq,
        Writer::GptqV2,
        Writer::Packed,
        Writer::Int8,
    ]
    .map(Integers::new);
    vec![
        (awq, ["u4", "group_128<f16>"]),
        (awq.sized(136, 150).group(Some(64)), ["u4", "group_64<f16>"]),
        (awq.symmetric().group(None), ["i4", "row<f16>"]),
        (gptq, ["u4", "group_128<f16>"]),
        (gptq.symmetric().sized(136, 128), ["i4", "group_128<f16>"]),
        (
            gptq.bits(8).group(Some(32)).act_order(),
            ["u8", "group_32<f16>"],
        ),
        (gptq.bits(8).symmetric().group(None), ["i8", "row<f16>"]),
        (gptq.group(None), ["u4", "row<f16>"]),
        (
            gptq.sized(40, 712).group(Some(256)).act_order(),
            ["u4", "group_128<f16>"],
        ),
        (v2.act_order(), ["u4", "group_128<f16>"]),
        (v2.symmetric().group(Some(96)), ["i4", "group_32<f16>"]),
        (packed.symmetric(), ["i4", "group_128<bf16>"]),
        (
            packed.sized(37, 330).group(Some(256)),
            ["u4", "group_128<bf16>"],
        ),
        (
            packed.symmetric().group(Some(16)).act_order(),
            ["i4", "group_16<bf16>"],
        ),
        (
            packed.bits(8).symmetric().sized(5, 131),
            ["i8", "group_128<bf16>"],
        ),
        (packed.bits(8).group(None), ["u8", "row<bf16>"]),
        (int8.symmetric().group(None), ["i8", "row<bf16>"]),
        (int8, ["u8", "group_128<bf16>"]),
    ]
}
