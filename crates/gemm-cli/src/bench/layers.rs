//! The linear layers of some real models, which suite `layers` multiplies at several M.

use gemm_dsl::Shape;
use serde::Serialize;

pub const DECLARATION: &str = "precision: bf16";
/// From one token to a long prompt. The larger ones fill no tile exactly.
const ROWS: [u32; 7] = [1, 8, 32, 100, 300, 1000, 5000];
/// Model, layer, N and K.
const LAYERS: [(&str, &str, u32, u32); 24] = [
    ("Llama-3 8B", "QKV", 6144, 4096),
    ("Llama-3 8B", "attention output", 4096, 4096),
    ("Llama-3 8B", "gate and up", 28672, 4096),
    ("Llama-3 8B", "down", 4096, 14336),
    ("Llama-3 8B", "head", 128256, 4096),
    ("Qwen3-30B-A3B", "QKV", 5120, 2048),
    ("Qwen3-30B-A3B", "attention output", 2048, 4096),
    ("Qwen3-30B-A3B", "expert gate and up", 1536, 2048),
    ("Qwen3-30B-A3B", "expert down", 2048, 768),
    ("DeepSeek-V3", "KV down", 576, 7168),
    ("DeepSeek-V3", "Q and KV down", 2112, 7168),
    ("DeepSeek-V3", "Q up", 24576, 1536),
    ("DeepSeek-V3", "KV up", 32768, 512),
    ("DeepSeek-V3", "attention output", 7168, 16384),
    ("DeepSeek-V3", "expert gate and up", 4096, 7168),
    ("DeepSeek-V3", "expert down", 7168, 2048),
    ("gpt-oss", "QKV", 5120, 2880),
    ("gpt-oss", "attention output", 2880, 4096),
    ("gpt-oss", "expert gate and up", 5760, 2880),
    ("gpt-oss", "expert down", 2880, 2880),
    ("GPT-2", "QKV", 2304, 768),
    ("GPT-2", "up", 3072, 768),
    ("GPT-2", "down", 768, 3072),
    ("GPT-2", "head", 50257, 768),
];

#[derive(Clone, Copy, Serialize)]
pub struct Layer {
    pub model: &'static str,
    #[serde(rename = "layer")]
    pub name: &'static str,
}

pub fn shapes() -> impl Iterator<Item = (Layer, Shape)> {
    (LAYERS.into_iter())
        .flat_map(|(model, name, n, k)| ROWS.map(|m| (Layer { model, name }, Shape { m, n, k })))
}
