//! A Llama's layers in four launches each, attention aside. The norms, RoPE, SwiGLU, the residuals and
//! greedy sampling are all epilogues.
//!
//! A norm is split between two launches. The first writes h · gamma and each row's sum of h², and the
//! second multiplies its accumulators by that row's 1 / rms. A real model's h has outliers in the tens
//! of thousands, so h · gamma needs the range of bf16: f16 could overflow.

use anyhow::Result;
use candle_core::Tensor;
use gemm_candle::{Fused, Linear};

use crate::config::Config;
use crate::model::{Attend, Layers, Want};
use crate::weights::{Join, Linears, Weights};

const ADD_NORM: &str = "epilogue: |acc, residual: matrix<bf16>, gamma: per_col<bf16>,
    h: &mut matrix<bf16>, squares: &mut row_sum| {
    let x = acc + residual;
    *h = x;
    *squares = x * x;
    x * gamma
}";

/// A row's 1 / rms is positive, so it changes no argmax. The logits are never stored.
const GREEDY: &str = "epilogue: |acc, token: &mut row_argmax| { *token = acc; }";

/// The epilogues that finish a norm: RoPE, SwiGLU over pairs, SwiGLU after its gate, and a product in f32.
fn finishing(config: &Config, pair_distance: usize) -> [String; 4] {
    let (width, epsilon) = (config.hidden_size, config.rms_norm_eps);
    let r = format!("rsqrt(squares / {width} + {epsilon:e})");
    let rope = format!(
        "pair_distance: {pair_distance},
        epilogue: |[x, y], squares: per_row<f32>, position: per_row<f32>, freq: per_col<f32>| {{
            let r = {r};
            let angle = position * freq;
            [r * (x * cos(angle) - y * sin(angle)), r * (x * sin(angle) + y * cos(angle))]
        }}"
    );
    [
        rope,
        format!("epilogue: |[gate, up], squares: per_row<f32>| silu({r} * gate) * ({r} * up)"),
        format!("epilogue: |up, squares: per_row<f32>, gate: matrix<f32>| silu(gate) * ({r} * up)"),
        format!(
            "epilogue: |acc, squares: per_row<f32>, y: &mut matrix<f32>| {{ *y = {r} * acc; }}"
        ),
    ]
}

pub struct FusedLayers {
    /// With K = 0, it starts the first norm from the embeddings alone.
    start: AddNorm,
    blocks: Vec<Block>,
    logits: Fused,
    greedy: Fused,
    head_size: usize,
}

struct Block {
    /// One launch, unless a GGUF file has them in several types. Each has the frequencies of its pairs.
    qkv: Vec<(Fused, Tensor)>,
    out: AddNorm,
    gate_up: GateUp,
    down: AddNorm,
}

/// A product, and the weights of the norm that follows it.
struct AddNorm(Fused, Tensor);

impl AddNorm {
    /// Gives h · gamma, h and the sums of its squares.
    fn forward(&self, x: &Tensor, residual: &Tensor) -> Result<[Tensor; 3]> {
        Ok(self
            .0
            .forward(x, &[("residual", residual), ("gamma", &self.1)])?)
    }
}

enum GateUp {
    Paired(Fused),
    /// A GGUF file may have them in two types.
    Apart(Box<[Fused; 2]>),
}

impl GateUp {
    fn forward(&self, x: &Tensor, squares: &Tensor) -> Result<[Tensor; 1]> {
        let squares = ("squares", squares);
        Ok(match self {
            Self::Paired(both) => both.forward(x, &[squares])?,
            Self::Apart(parts) => {
                let [gate] = parts[0].forward(x, &[squares])?;
                parts[1].forward(x, &[squares, ("gate", &gate)])?
            }
        })
    }
}

impl FusedLayers {
    pub fn load(config: &Config, weights: &Weights, linears: Linears) -> Result<Self> {
        let (width, half) = (config.hidden_size, config.head_size() / 2);
        let heads = config.num_attention_heads + config.num_key_value_heads;
        // Attention is the same for any order of a head's columns, as long as q and k share it.
        let (pair_distance, join_qkv) = match config.head_size() {
            _ if weights.has_adjacent_pairs() => (1, Join::Stack),
            64 | 128 | 256 => (half, Join::Stack),
            size => (1, Join::Interleave { heads, size }),
        };
        let [rope, swiglu, after_gate, in_f32] = finishing(config, pair_distance);
        let gamma = |module: &str| weights.tensor(module, &[width]);
        let first_gamma = gamma(&config.norm_before(0))?;

        // v is rotated by an angle of 0.
        let mut freq = config.frequencies().repeat(heads);
        freq.extend(vec![0.0; config.num_key_value_heads * half]);
        let freq = Tensor::new(freq, first_gamma.device())?;

        let block = |index| {
            let modules = config.modules(index);
            let one = |modules, join, epilogue: &str| {
                anyhow::Ok(weights.linear(linears, modules, join)?.fuse(epilogue)?)
            };
            let (mut qkv, mut first) = (Vec::new(), 0);
            for parts in modules
                .qkv
                .chunk_by(|a, b| weights.are_alike(linears, a, b))
            {
                let pairs = parts.iter().map(|it| it.size[0] / 2).sum();
                qkv.push((one(parts, join_qkv, &rope)?, freq.narrow(0, first, pairs)?));
                first += pairs;
            }
            let gate_up = match &modules.gate_up {
                both @ [gate, up] if weights.are_alike(linears, gate, up) => {
                    GateUp::Paired(one(both, Join::Pair, &swiglu)?)
                }
                both => GateUp::Apart(Box::new([
                    one(&both[..1], Join::Stack, &in_f32)?,
                    one(&both[1..], Join::Stack, &after_gate)?,
                ])),
            };
            Ok(Block {
                qkv,
                out: AddNorm(
                    one(&modules.out, Join::Stack, ADD_NORM)?,
                    gamma(&modules.mlp_norm)?,
                ),
                gate_up,
                down: AddNorm(
                    one(&modules.down, Join::Stack, ADD_NORM)?,
                    gamma(&config.norm_before(index + 1))?,
                ),
            })
        };
        let no_weights = first_gamma.unsqueeze(1)?.narrow(1, 0, 0)?;
        let head = weights.linear(linears, &config.head(), Join::Stack)?;
        Ok(Self {
            start: AddNorm(Linear::new(no_weights, None)?.fuse(ADD_NORM)?, first_gamma),
            blocks: (0..config.num_hidden_layers)
                .map(block)
                .collect::<Result<_>>()?,
            logits: head.fuse(&in_f32)?,
            greedy: head.fuse(GREEDY)?,
            head_size: config.head_size(),
        })
    }
}

impl Layers for FusedLayers {
    fn forward(&self, x: Tensor, before: usize, attend: Attend<'_>, want: Want) -> Result<Tensor> {
        let count = x.dim(0)?;
        let position = Tensor::arange(before as f32, (before + count) as f32, x.device())?;
        let [mut normed, mut h, mut squares] = self.start.forward(&x.narrow(1, 0, 0)?, &x)?;
        for (index, block) in self.blocks.iter().enumerate() {
            let mut qkv = Vec::new();
            for (part, freq) in &block.qkv {
                let inputs = [
                    ("squares", &squares),
                    ("position", &position),
                    ("freq", freq),
                ];
                qkv.extend(part.forward::<1>(&normed, &inputs)?);
            }
            let qkv = Tensor::cat(&qkv, 1)?.reshape((count, (), self.head_size))?;
            [normed, h, squares] = block.out.forward(&attend(index, &qkv)?, &h)?;
            let [hidden] = block.gate_up.forward(&normed, &squares)?;
            [normed, h, squares] = block.down.forward(&hidden, &h)?;
        }
        let [result] = match want {
            Want::Logits => self.logits.forward(&normed, &[("squares", &squares)])?,
            Want::NextToken => self.greedy.forward(&normed.narrow(0, count - 1, 1)?, &[])?,
        };
        Ok(result)
    }
}
