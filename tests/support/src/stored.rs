//! Writes tensors to the published conventions, with none of the library's code.
//!
//! Elements are small integers and scales are powers of two, so every product is exact.

use std::collections::BTreeMap;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use safetensors::Dtype;
use safetensors::tensor::TensorView;

/// A block that reaches across the whole operand.
pub const ALL: usize = usize::MAX;
/// What multiplies every NVFP4 operand.
pub const GLOBAL: f64 = 0.25;

#[derive(Clone)]
pub struct Tensor {
    dtype: Dtype,
    shape: Vec<usize>,
    bytes: Vec<u8>,
}

/// The value of a finite code. `F4` stands for one nibble.
pub fn decode(dtype: Dtype, code: u32) -> f64 {
    let (exponent_bits, fraction_bits) = match dtype {
        Dtype::F32 => return f32::from_bits(code).into(),
        Dtype::F8_E8M0 => return 2_f64.powi(code as i32 - 127),
        Dtype::BF16 => (8, 7),
        Dtype::F16 => (5, 10),
        Dtype::F8_E5M2 => (5, 2),
        Dtype::F8_E4M3 => (4, 3),
        Dtype::F4 => (2, 1),
        _ => panic!("{dtype} is no float"),
    };
    let exponent = (code >> fraction_bits) % (1 << exponent_bits);
    let digits = code % (1 << fraction_bits) + (exponent.min(1) << fraction_bits);
    let power = exponent.max(1) as i32 + 1 - (1 << (exponent_bits - 1)) - fraction_bits;
    let sign = 1.0 - 2.0 * f64::from(code >> (exponent_bits + fraction_bits));
    sign * f64::from(digits) * 2_f64.powi(power)
}

pub fn encode(dtype: Dtype, value: f64) -> u32 {
    if dtype == Dtype::F32 {
        return (value as f32).to_bits();
    }
    let code = (0..1 << dtype.bitsize()).find(|&code| decode(dtype, code) == value);
    code.unwrap_or_else(|| panic!("{dtype} cannot hold {value}"))
}

impl Tensor {
    pub fn new(dtype: Dtype, shape: &[usize], values: &[f64]) -> Self {
        let mut known = BTreeMap::new();
        let code =
            |&value: &f64| *(known.entry(value.to_bits())).or_insert_with(|| encode(dtype, value));
        let codes: Vec<_> = values.iter().map(code).collect();
        let whole = |code: &u32| code.to_le_bytes().into_iter().take(dtype.bitsize() / 8);
        let bytes = match dtype {
            Dtype::F4 => codes
                .chunks(2)
                .map(|it| (it[0] | it[1] << 4) as u8)
                .collect(),
            _ => codes.iter().flat_map(whole).collect(),
        };
        Self::raw(dtype, shape, bytes)
    }

    pub fn zeros(dtype: Dtype, shape: &[usize]) -> Self {
        let bytes = vec![0; shape.iter().product::<usize>() * dtype.bitsize() / 8];
        Self::raw(dtype, shape, bytes)
    }

    pub fn raw(dtype: Dtype, shape: &[usize], bytes: Vec<u8>) -> Self {
        let shape = shape.to_vec();
        Self {
            dtype,
            shape,
            bytes,
        }
    }

    pub fn dtype(&self) -> Dtype {
        self.dtype
    }

    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    pub fn shaped(self, shape: &[usize]) -> Self {
        let shape = shape.to_vec();
        Self { shape, ..self }
    }

    /// The same bytes as `U8`.
    pub fn untyped(mut self) -> Self {
        *self.shape.last_mut().unwrap() /= 8 / self.dtype.bitsize();
        self.dtype = Dtype::U8;
        self
    }

    /// The same bytes as another type of the same size.
    pub fn typed(self, dtype: Dtype) -> Self {
        Self { dtype, ..self }
    }

    /// A matrix of whole bytes, turned.
    pub fn transposed(self) -> Self {
        let (rows, cols, size) = (self.shape[0], self.shape[1], self.dtype.bitsize() / 8);
        let element = |at: usize| &self.bytes[(at % rows * cols + at / rows) * size..][..size];
        let bytes = (0..rows * cols).flat_map(element).copied().collect();
        Self::raw(self.dtype, &[cols, rows], bytes)
    }

    pub fn high_nibble_first(mut self) -> Self {
        self.bytes.iter_mut().for_each(|it| *it = it.rotate_left(4));
        self
    }

    /// A matrix of one-byte scales in cuBLAS's tiles of 128 by 4, padded with NaN.
    pub fn swizzled(self) -> Self {
        let (rows, cols) = (self.shape[0], self.shape[1]);
        let padded = [rows.next_multiple_of(128), cols.next_multiple_of(4)];
        let mut bytes = vec![0xFF; padded[0] * padded[1]];
        for (r, c) in (0..rows).flat_map(|r| (0..cols).map(move |c| (r, c))) {
            let tile = r / 128 * (padded[1] / 4) + c / 4;
            bytes[tile * 512 + r % 32 * 16 + r % 128 / 32 * 4 + c % 4] = self.bytes[r * cols + c];
        }
        Self::raw(self.dtype, &padded, bytes)
    }

    /// Along a new leading dimension.
    pub fn stack(parts: impl Iterator<Item = Self>) -> Self {
        let parts: Vec<_> = parts.collect();
        Self {
            dtype: parts[0].dtype,
            shape: [&[parts.len()], &parts[0].shape[..]].concat(),
            bytes: parts.into_iter().flat_map(|part| part.bytes).collect(),
        }
    }
}

pub type Named = Vec<(String, Tensor)>;

pub fn named<const COUNT: usize>(prefix: &str, tensors: [(&str, Tensor); COUNT]) -> Named {
    let prefixed = |(name, tensor)| (format!("{prefix}{name}"), tensor);
    tensors.map(prefixed).into()
}

pub fn file(tensors: &[(String, Tensor)]) -> Vec<u8> {
    file_with(tensors, &[])
}

/// With metadata in its header.
pub fn file_with(tensors: &[(String, Tensor)], metadata: &[(&str, &str)]) -> Vec<u8> {
    let entries = metadata
        .iter()
        .map(|&(key, text)| (key.into(), text.into()));
    let views = tensors.iter().map(|(name, it)| {
        let view = TensorView::new(it.dtype, it.shape.clone(), &it.bytes);
        (name, view.unwrap())
    });
    safetensors::serialize(views, (!metadata.is_empty()).then(|| entries.collect())).unwrap()
}

/// `rows` of `k` values, with a scale for each block.
#[derive(Clone, Copy)]
pub struct Operand {
    pub rows: usize,
    pub k: usize,
    /// `None` has no scales.
    pub block: Option<[usize; 2]>,
    pub seed: usize,
}

impl Operand {
    pub fn draw(&self, place: [usize; 3], choices: u64) -> i32 {
        let hash = BuildHasherDefault::<DefaultHasher>::new().hash_one((self.seed, place));
        (hash % choices) as i32
    }

    pub fn element(&self, row: usize, k: usize) -> f64 {
        (self.draw([0, row, k], 9) - 4).into()
    }

    /// Never 1, which would hide a scale that is lost.
    pub fn scale(&self, row: usize, column: usize) -> f64 {
        [0.25, 0.5, 2.0, 4.0][self.draw([1, row, column], 4) as usize]
    }

    pub fn grid(&self) -> [usize; 2] {
        let [rows, depth] = self.block.unwrap();
        [self.rows.div_ceil(rows), self.k.div_ceil(depth)]
    }

    pub fn elements(&self, dtype: Dtype) -> Tensor {
        let shape = [self.rows, self.k];
        Tensor::new(dtype, &shape, &table(shape, |row, k| self.element(row, k)))
    }

    pub fn scales(&self, dtype: Dtype) -> Tensor {
        let scales = table(self.grid(), |row, column| self.scale(row, column));
        Tensor::new(dtype, &self.grid(), &scales)
    }

    pub fn bias(&self) -> Vec<f64> {
        table([self.rows, 1], |row, _| self.draw([2, row, 0], 99).into())
    }

    /// With their scales.
    pub fn values(&self) -> Vec<f64> {
        table([self.rows, self.k], |row, k| {
            let scale = |[rows, depth]: [usize; 2]| self.scale(row / rows, k / depth);
            let global = if self.block == Some([1, 16]) {
                GLOBAL
            } else {
                1.0
            };
            self.element(row, k) * self.block.map_or(1.0, scale) * global
        })
    }

    /// `self · otherᵀ`.
    pub fn times(&self, other: &Self) -> Vec<f64> {
        let (a, b, k) = (self.values(), other.values(), self.k);
        table([self.rows, other.rows], |row, col| {
            (0..k).map(|i| a[row * k + i] * b[col * k + i]).sum()
        })
    }
}

pub fn table([rows, cols]: [usize; 2], value: impl Fn(usize, usize) -> f64) -> Vec<f64> {
    (0..rows * cols)
        .map(|i| value(i / cols, i % cols))
        .collect()
}

/// A layer's tensors, and what they mean.
pub struct Sample {
    pub name: &'static str,
    pub convention: &'static str,
    pub precision: &'static str,
    pub scaling: &'static str,
    /// Of expert `EXPERT`, if there are experts.
    pub weights: Operand,
    /// The first holds the elements.
    pub tensors: Named,
}

pub const N: usize = 136;
pub const K: usize = 288;
pub const EXPERT: usize = 1;

pub fn experts(block: [usize; 2]) -> [Operand; 3] {
    [20, 21, 22].map(|seed| Operand {
        rows: N,
        k: K,
        block: Some(block),
        seed,
    })
}

/// Experts that are each a DeepSeek FP8 layer of their own, `moe.0.up` and so on.
pub fn numbered_experts() -> Named {
    let layer = |(index, it): (usize, Operand)| {
        let tensors = [
            ("weight", it.elements(Dtype::F8_E4M3)),
            ("weight_scale_inv", it.scales(Dtype::F32)),
            ("bias", Tensor::new(Dtype::BF16, &[N], &it.bias())),
        ];
        named(&format!("moe.{index}.up."), tensors)
    };
    let experts = experts([128, 128]).into_iter().enumerate();
    experts.flat_map(layer).collect()
}

/// `x · wᵀ + bias`, with the expert of each row. Rows past the last end are left out.
pub fn routed(x: &Operand, experts: &[Operand], ends: &[i32]) -> Vec<f64> {
    let mut out = Vec::new();
    for (expert, &end) in experts.iter().zip(ends) {
        let (product, bias) = (x.times(expert), expert.bias());
        let places = out.len()..end as usize * bias.len();
        out.extend(places.map(|place| product[place] + bias[place % bias.len()]));
    }
    out
}

/// A layer in each convention. N and K end in partial blocks of 128.
pub fn samples() -> Vec<Sample> {
    use Dtype::{BF16, F4, F8_E4M3, F8_E8M0, F16, F32};
    let weights = |block, seed| Operand {
        rows: N,
        k: K,
        block,
        seed,
    };
    let plain = weights(None, 10);
    let [blocks, rows, whole, nvfp4] =
        [[128, 128], [1, ALL], [ALL, ALL], [1, 16]].map(|block| weights(Some(block), 11));
    let experts = experts([1, 32]);
    let each = |part: fn(&Operand) -> Tensor| Tensor::stack(experts.iter().map(part));
    let one = |dtype, shape: &[usize], value| Tensor::new(dtype, shape, &[value]);
    let sample =
        |name, [convention, precision, scaling]: [_; 3], weights, tensors: &[(&str, Tensor)]| {
            let prefixed =
                |(part, tensor): &(&str, Tensor)| (format!("{name}{part}"), tensor.clone());
            let tensors = tensors.iter().map(prefixed).collect();
            Sample {
                name,
                convention,
                precision,
                scaling,
                weights,
                tensors,
            }
        };
    let fp8 = |it: Operand| (".weight", it.elements(F8_E4M3));
    vec![
        sample(
            "plain.f16",
            ["unquantised", "f16", "none"],
            plain,
            &[(".weight", plain.elements(F16))],
        ),
        sample(
            "plain.bf16",
            ["unquantised", "bf16", "none"],
            plain,
            &[
                (".weight", plain.elements(BF16)),
                (".bias", Tensor::new(BF16, &[N], &plain.bias())),
            ],
        ),
        sample(
            "deepseek.o_proj",
            ["DeepSeek FP8", "e4m3", "block_128x128"],
            blocks,
            &[fp8(blocks), (".weight_scale_inv", blocks.scales(F32))],
        ),
        sample(
            "qwen.o_proj",
            ["DeepSeek FP8", "e4m3", "block_128x128<bf16>"],
            blocks,
            &[fp8(blocks), (".weight_scale_inv", blocks.scales(BF16))],
        ),
        sample(
            "compressed.channel",
            ["compressed-tensors FP8", "e4m3", "row<bf16>"],
            rows,
            &[fp8(rows), (".weight_scale", rows.scales(BF16))],
        ),
        sample(
            "compressed.static",
            ["compressed-tensors FP8", "e4m3", "tensor<f16>"],
            whole,
            &[
                fp8(whole),
                (".weight_scale", whole.scales(F16).shaped(&[1])),
                (".input_scale", one(F16, &[1], 0.5)),
                (".k_scale", one(F16, &[], 3.0)),
            ],
        ),
        sample(
            "compressed.block",
            ["compressed-tensors FP8", "e4m3", "block_128x128<bf16>"],
            blocks,
            &[fp8(blocks), (".weight_scale", blocks.scales(BF16))],
        ),
        sample(
            "experts.down_proj",
            ["gpt-oss MXFP4", "e2m1", "mx"],
            experts[EXPERT],
            &[
                (
                    "_blocks",
                    each(|it| it.elements(F4).untyped().shaped(&[N, K / 32, 16])),
                ),
                ("_scales", each(|it| it.scales(F8_E8M0).untyped())),
                ("_bias", each(|it| Tensor::new(BF16, &[N], &it.bias()))),
            ],
        ),
        sample(
            "modelopt.up_proj",
            ["ModelOpt NVFP4", "e2m1", "nvfp4"],
            nvfp4,
            &[
                (".weight", nvfp4.elements(F4).untyped()),
                (".weight_scale", nvfp4.scales(F8_E4M3)),
                (".weight_scale_2", one(F32, &[], GLOBAL)),
                (".input_scale", one(F32, &[], 0.5)),
            ],
        ),
        sample(
            "compressed.up_proj",
            ["compressed-tensors NVFP4", "e2m1", "nvfp4"],
            nvfp4,
            &[
                (".weight_packed", nvfp4.elements(F4).untyped()),
                (".weight_scale", nvfp4.scales(F8_E4M3)),
                (".weight_global_scale", one(F32, &[1], 1.0 / GLOBAL)),
                (".input_global_scale", one(F32, &[1], 2.0)),
            ],
        ),
    ]
}

/// The tensors of all the samples.
pub fn model() -> Named {
    samples().into_iter().flat_map(|it| it.tensors).collect()
}
