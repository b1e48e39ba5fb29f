//! Data, and a reference in f64 that shares nothing with the crate.

use std::sync::LazyLock;

use candle_core::{DType, Device, Result, Shape, Tensor};
use gemm_runtime::F8E4M3;

pub fn device() -> &'static Device {
    static DEVICE: LazyLock<Device> =
        LazyLock::new(
            || match std::env::var("GEMM_DEVICE").as_deref().unwrap_or("sim") {
                "sim" => Device::Cpu,
                "cuda" => Device::new_cuda(0).unwrap(),
                other => panic!("GEMM_DEVICE must be sim or cuda, and is `{other}`"),
            },
        );
    &DEVICE
}

fn bits(seed: u64, at: usize) -> u64 {
    let mix = |x: u64| (x ^ (x >> 29)).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    mix(mix(mix(seed) ^ at as u64)) >> 40
}

/// Values between −1 and 1.
pub fn random(seed: u64, shape: impl Into<Shape>, dtype: DType) -> Result<Tensor> {
    let shape = shape.into();
    let value = |at| bits(seed, at) as f64 / f64::from(1 << 23) - 1.0;
    let values = (0..shape.elem_count()).map(value).collect();
    let tensor = Tensor::from_vec(values, shape, &Device::Cpu)?;
    tensor.to_dtype(dtype)?.to_device(device())
}

pub fn bytes(seed: u64, len: usize) -> Vec<u8> {
    (0..len).map(|at| bits(seed, at) as u8).collect()
}

/// Every element, in order.
pub fn values(tensor: &Tensor) -> Result<Vec<f64>> {
    let tensor = tensor.to_device(&Device::Cpu)?;
    if tensor.dtype() == DType::F8E4M3 {
        let elements = tensor.flatten_all()?.to_vec1::<F8E4M3>()?;
        return Ok(elements
            .iter()
            .map(|element| e4m3(element.to_bits()))
            .collect());
    }
    tensor.to_dtype(DType::F64)?.flatten_all()?.to_vec1()
}

fn e4m3(byte: u8) -> f64 {
    let (exponent, fraction) = (i32::from(byte >> 3 & 15), f64::from(byte & 7) / 8.0);
    let magnitude = match exponent {
        0 => fraction / 64.0,
        _ => (1.0 + fraction) * 2f64.powi(exponent - 7),
    };
    if byte < 128 { magnitude } else { -magnitude }
}

/// FP8 rows of `k`, times a scale for each `block`.
pub fn fp8_values(elements: &Tensor, scales: &Tensor, block: [usize; 2]) -> Result<Vec<f64>> {
    let (k, scales) = (elements.dim(1)?, values(scales)?);
    let scale = |at: usize| scales[at / k / block[0] * k.div_ceil(block[1]) + at % k / block[1]];
    let elements = values(elements)?.into_iter().enumerate();
    Ok(elements.map(|(at, value)| value * scale(at)).collect())
}

/// MXFP4 rows of `k`, from the bytes of their elements and their scales.
pub fn mxfp4_values(blocks: &[f64], scales: &[f64], k: usize) -> Vec<f64> {
    let value = |at: usize| {
        let code = blocks[at / 2] as usize >> (at % 2 * 4) & 15;
        let magnitude = [0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0][code & 7];
        let scale = (scales[at / k * k.div_ceil(32) + at % k / 32] - 127.0).exp2();
        magnitude * if code < 8 { scale } else { -scale }
    };
    (0..2 * blocks.len()).map(value).collect()
}

/// x · wᵀ, with how far each sum may be from it.
pub struct Product {
    sums: Vec<f64>,
    magnitudes: Vec<f64>,
    relative: f64,
}

impl Product {
    pub fn new(x: &[f64], w: &[f64], k: usize) -> Self {
        let pairs = x.chunks(k).flat_map(|x| w.chunks(k).map(move |w| (x, w)));
        let (sums, magnitudes) = pairs
            .map(|(x, w)| {
                let terms = x.iter().zip(w).map(|(x, w)| x * w);
                (terms.clone().sum::<f64>(), terms.map(f64::abs).sum::<f64>())
            })
            .unzip();
        Self {
            sums,
            magnitudes,
            relative: (k + 16) as f64 * 2f64.powi(-24),
        }
    }

    pub fn of(x: &Tensor, w: &Tensor) -> Result<Self> {
        Ok(Self::new(&values(x)?, &values(w)?, w.dim(1)?))
    }

    /// Adds a bias, or a whole matrix.
    pub fn plus(mut self, addend: Option<&Tensor>) -> Result<Self> {
        let addend = addend.map(values).transpose()?.unwrap_or_default();
        for (at, value) in addend.iter().cycle().take(self.sums.len()).enumerate() {
            self.sums[at] += value;
            self.magnitudes[at] += value.abs();
        }
        Ok(self)
    }

    pub fn on_fp8_tensor_cores(mut self) -> Self {
        self.relative += 2f64.powi(-9);
        self
    }

    /// Every element of `y` is within the bound on its sum, and one rounding.
    #[track_caller]
    pub fn check(&self, what: &str, y: &Tensor) -> Result<()> {
        let rounding = 2f64.powi(match y.dtype() {
            DType::BF16 => -8,
            DType::F16 => -11,
            _ => -24,
        });
        let got = values(y)?;
        assert_eq!(
            got.len(),
            self.sums.len(),
            "{what}: the size of {:?}",
            y.dims()
        );
        assert!(
            self.sums.iter().any(|&sum| sum != 0.0),
            "{what}: nothing to check"
        );
        let is_right = |at: usize| {
            let bound = self.relative * self.magnitudes[at];
            (got[at] - self.sums[at]).abs() <= bound + rounding * (self.sums[at].abs() + bound)
        };
        let wrong: Vec<_> = (0..got.len()).filter(|&at| !is_right(at)).collect();
        let first: Vec<_> = wrong
            .iter()
            .take(4)
            .map(|&at| (at, got[at], self.sums[at]))
            .collect();
        assert!(
            wrong.is_empty(),
            "{what}: {} elements of {:?} are wrong; as (index, got, exact): {first:?}",
            wrong.len(),
            y.dims()
        );
        Ok(())
    }
}
