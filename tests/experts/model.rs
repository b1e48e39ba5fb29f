//! A layer of experts in f64, which shares no code with the kernels. Each number carries a bound on
//! its error, which grows where the layer rounds a value that is too close to a tie to call.

use gemm_runtime::experts::Activation;
use gemm_runtime::{Buffer, Device, bf16};
use gemm_test_support::stored::{Operand, table};
use rand::rngs::Xoshiro256PlusPlus as Random;
use rand::{RngExt, SeedableRng};

use crate::rule::Rule;

/// A value, and the most that the device's may differ from it.
pub type Bounded = [f64; 2];

/// What a linear layer's input is rounded to.
#[derive(Clone, Copy, PartialEq)]
pub enum Input {
    Bf16,
    Fp8Blocks,
    /// These two are rounded to bf16 first.
    Fp8Rows,
    Int8Rows,
}

#[derive(Clone)]
pub struct Linear {
    /// `[N,K]`.
    pub weights: Vec<f64>,
    pub bias: Option<Vec<f64>>,
}

#[derive(Clone)]
pub struct Mlp {
    pub gate: Option<Linear>,
    pub up: Linear,
    pub down: Linear,
    pub input: Input,
    /// Whether `up` is a product of its own, and so is rounded.
    pub is_apart: bool,
}

#[derive(Clone)]
pub struct Model {
    pub rule: Rule,
    pub activation: Activation,
    pub experts: Vec<Mlp>,
    pub shared: Option<Mlp>,
    pub shared_weight: Option<Linear>,
}

/// The inputs of a launch.
#[derive(Clone, Default)]
pub struct Tokens {
    pub count: usize,
    pub x: Vec<f64>,
    pub logits: Vec<f32>,
    pub ids: Vec<i32>,
    pub weights: Vec<f64>,
    pub scales: Vec<f64>,
}

const F32_ERROR: f64 = 1.0 / (1 << 18) as f64;
/// The manual's bound for the FP8 tensor cores. They sum the few values of `x` exactly.
const FP8_ERROR: f64 = 1.0 / (1 << 9) as f64;

impl Linear {
    /// With a bias between −1.5 and 1.5, or none.
    pub fn of(weights: &Operand, has_bias: bool) -> Self {
        let bias = weights.bias().into_iter().map(|it| it / 32.0 - 1.5);
        Self {
            weights: weights.values(),
            bias: has_bias.then(|| bias.collect()),
        }
    }

    fn apply(&self, x: &[Bounded], scale: f64, error: f64) -> Vec<Bounded> {
        let output = |(index, row): (usize, &[f64])| {
            let bias = self.bias.as_ref().map_or(0.0, |it| it[index]);
            let start = [bias, bias.abs() * F32_ERROR];
            row.iter()
                .zip(x)
                .fold(start, |[sum, bound], (w, [x, slack])| {
                    let w = w * scale;
                    [sum + w * x, bound + w.abs() * (slack + x.abs() * error)]
                })
        };
        self.weights
            .chunks(x.len())
            .enumerate()
            .map(output)
            .collect()
    }
}

/// To so many significant bits, in steps of at least `least`.
fn round(value: f64, bits: i32, least: f64) -> f64 {
    let step = 2_f64
        .powi(value.abs().log2().floor().max(-900.0) as i32 + 1 - bits)
        .max(least);
    (value / step).round_ties_even() * step
}

fn between(low: f64, high: f64) -> Bounded {
    [(low + high) / 2.0, (high - low) / 2.0]
}

pub fn to_bf16([value, bound]: Bounded) -> Bounded {
    between(round(value - bound, 8, 0.0), round(value + bound, 8, 0.0))
}

impl Input {
    fn apply(self, row: Vec<Bounded>) -> Vec<Bounded> {
        let narrowed = Vec::from_iter(row.iter().copied().map(to_bf16));
        let (row, block, largest, bits, least) = match self {
            Self::Bf16 => return narrowed,
            Self::Fp8Blocks => (row, 128, 448.0, 4, 1.0 / 512.0),
            Self::Fp8Rows => (narrowed, usize::MAX, 448.0, 4, 1.0 / 512.0),
            Self::Int8Rows => (narrowed, usize::MAX, 127.0, 8, 1.0),
        };
        let quantise = |block: &[Bounded]| {
            let [low, high] = [-1.0, 1.0].map(|side| {
                let amax = block
                    .iter()
                    .fold(0.0, |most, it| (it[0].abs() + side * it[1]).max(most));
                amax / largest * (1.0 + side * 1e-6)
            });
            let element = |&[value, bound]: &Bounded| {
                let most = round((value.abs() + bound) / low, bits, least) * high;
                let fewest = round((value.abs() - bound) / high, bits, least) * low;
                let [magnitude, bound] = between(fewest, most);
                [magnitude * value.signum(), bound]
            };
            Vec::from_iter(block.iter().map(element))
        };
        row.chunks(block).flat_map(quantise).collect()
    }
}

fn activate(activation: Activation, gate: f64, up: f64) -> f64 {
    let sigmoid = |x: f64| 1.0 / (1.0 + (-x).exp());
    match activation {
        Activation::Silu => gate * sigmoid(gate) * up,
        Activation::Gelu => gate * libm::erfc(-gate / 2_f64.sqrt()) / 2.0 * up,
        Activation::GeluTanh => {
            let inner = (2.0 / std::f64::consts::PI).sqrt() * (gate + 0.044715 * gate.powi(3));
            gate * sigmoid(2.0 * inner) * up
        }
        Activation::ReluSquared => gate.max(0.0).powi(2) * up,
        Activation::ClampedSwiglu { alpha, limit } => {
            let (gate, limit) = (gate.min(limit.into()), f64::from(limit));
            gate * sigmoid(f64::from(alpha) * gate) * (up.clamp(-limit, limit) + 1.0)
        }
        _ => unimplemented!(),
    }
}

impl Mlp {
    /// Its result, before that is rounded.
    fn apply(&self, activation: Activation, x: &[Bounded], scale: f64) -> Vec<Bounded> {
        let x = self.input.apply(x.to_vec());
        let mut up = self.up.apply(&x, scale, F32_ERROR);
        if self.is_apart {
            up = up.into_iter().map(to_bf16).collect();
        }
        let gate = match &self.gate {
            Some(gate) => gate.apply(&x, scale, F32_ERROR),
            None => std::mem::replace(&mut up, vec![[1.0, 0.0]; self.up.weights.len()]),
        };
        let hidden = gate.into_iter().zip(up).map(|([gate, a], [up, b])| {
            let value = activate(activation, gate, up);
            let corners = [[a, b], [a, -b], [-a, b], [-a, -b]];
            let change =
                corners.map(|[a, b]| (activate(activation, gate + a, up + b) - value).abs());
            [
                value,
                change.into_iter().fold(0.0, f64::max) + value.abs() * 1e-5 + 1e-9,
            ]
        });
        let error = match self.input {
            Input::Fp8Blocks | Input::Fp8Rows => FP8_ERROR,
            _ => F32_ERROR,
        };
        self.down
            .apply(&self.input.apply(hidden.collect()), 1.0, error)
    }
}

impl Model {
    pub fn new(rule: Rule, experts: Vec<Mlp>) -> Self {
        Self {
            rule,
            activation: Activation::Silu,
            experts,
            shared: None,
            shared_weight: None,
        }
    }

    /// Each 128 of a row have an amax of 3.5 / 64, so that FP8 holds them exactly.
    pub fn tokens(&self, count: usize, width: usize) -> Tokens {
        let source = Operand {
            rows: count,
            k: width,
            block: None,
            seed: 77,
        };
        let x = table([count, width], |row, k| match k % 128 == row % 8 {
            true => 3.5 / 64.0,
            false => f64::from(source.draw([0, row, k], 5) - 2) / 64.0,
        });
        let mut tokens = Tokens {
            count,
            x,
            logits: vec![],
            ids: vec![],
            weights: vec![],
            scales: vec![1.0; count],
        };
        let mut random = Random::seed_from_u64(5);
        while tokens.ids.len() < count * self.rule.top_k {
            let logits =
                Vec::from_iter((0..self.rule.experts).map(|_| random.random_range(-2.0..2.0_f32)));
            let choices = self
                .rule
                .choose(&Vec::from_iter(logits.iter().map(|&it| it.into())));
            if !choices.is_close {
                tokens.logits.extend(logits);
                tokens.ids.extend(choices.ids);
                tokens.weights.extend(choices.weights);
            }
        }
        tokens
    }

    /// Each token's sum over the local experts, before that is rounded.
    pub fn apply(&self, tokens: &Tokens) -> Vec<Bounded> {
        let (mut all, top_k) = (Vec::new(), self.rule.top_k);
        for token in 0..tokens.count {
            let (width, scale) = (tokens.x.len() / tokens.count, tokens.scales[token]);
            let x = Vec::from_iter(
                tokens.x[token * width..][..width]
                    .iter()
                    .map(|&it| [it, 0.0]),
            );
            let mut sums = vec![[0.0; 2]; width];
            let mut add = |mlp: &Mlp, before: f64, after: f64| {
                for (sum, [value, bound]) in
                    sums.iter_mut().zip(mlp.apply(self.activation, &x, scale))
                {
                    let [value, bound] =
                        to_bf16([value * before, (bound + value.abs() * 1e-5) * before]);
                    sum[0] += after * value;
                    sum[1] += after.abs() * (bound + value.abs() * 1e-5);
                }
            };
            for choice in token * top_k..(token + 1) * top_k {
                let id = tokens.ids[choice] as usize;
                if self.rule.local.contains(&id) {
                    add(&self.experts[id], 1.0, tokens.weights[choice]);
                }
            }
            if let Some(shared) = &self.shared {
                let logit = (self.shared_weight.as_ref()).map(|it| it.apply(&x, scale, 0.0)[0][0]);
                add(
                    shared,
                    logit.map_or(1.0, |it| 1.0 / (1.0 + (-it).exp())),
                    1.0,
                );
            }
            all.extend(sums);
        }
        all
    }

    /// Holds every element of a bf16 output to its bound.
    #[track_caller]
    pub fn check(&self, tokens: &Tokens, got: &[bf16]) {
        let exact = Vec::from_iter(self.apply(tokens).into_iter().map(to_bf16));
        compare(&Vec::from_iter(got.iter().map(|it| it.to_f64())), &exact);
    }
}

#[track_caller]
pub fn compare(got: &[f64], exact: &[Bounded]) {
    assert_eq!(got.len(), exact.len());
    for (index, (got, &[value, bound])) in got.iter().zip(exact).enumerate() {
        let is_within = (got - value).abs() <= bound * (1.0 + 1e-9);
        assert!(
            is_within,
            "element {index} is {got}, and should be {value} ± {bound}"
        );
    }
    let [size, slack] = [0, 1].map(|part| exact.iter().map(|it| it[part].abs()).sum::<f64>());
    assert!(
        slack <= 0.05 * size,
        "bounds of {slack} in all prove little of {size}"
    );
}

pub fn upload(device: &Device, rows: usize, cols: usize, values: &[f64]) -> Buffer<bf16> {
    let values = Vec::from_iter(values.iter().map(|&it| bf16::from_f64(it)));
    Buffer::from_slice(device, rows, cols, &values).unwrap()
}
