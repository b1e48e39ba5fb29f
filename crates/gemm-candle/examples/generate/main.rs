//! Generates text with SmolLM2-135M-Instruct, with all but attention on `gemm_kernel!`. Start with `fused.rs`.
//!
//! ```sh
//! cargo run --release --features cuda --example generate -- --linear bf16,fp8 "What is a GPU?"
//! ```

mod config;
mod files;
mod fused;
mod gguf;
mod model;
mod race;
#[cfg(test)]
mod tests;
mod unfused;
mod weights;

use std::collections::HashMap;
use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Error, Result, ensure};
use candle_core::{DType, Device, Tensor};
use clap::Parser;
use tokenizers::Tokenizer;

use config::Config;
use gguf::Gguf;
use model::{Cache, Model, Want};
use weights::{Linears, Weights};

const SYSTEM: &str = "You are a helpful AI assistant named SmolLM, trained by Hugging Face";

/// Answers a question, taking the likeliest token each time.
#[derive(Parser)]
struct Options {
    /// The question.
    #[arg(default_value = "What is the capital of France?")]
    prompt: String,
    /// A folder, a .gguf file, or a name on the Hugging Face hub.
    #[arg(long, default_value = "HuggingFaceTB/SmolLM2-135M-Instruct")]
    model: String,
    /// What runs the linear layers. Each in a list is run. The default is bf16, or gguf for such a file.
    #[arg(long, value_delimiter = ',')]
    linear: Vec<Linears>,
    /// The most tokens to generate.
    #[arg(long, default_value_t = 128, value_parser = clap::value_parser!(u32).range(1..))]
    tokens: u32,
    /// Use CPU tensors, and so the simulator, even if there is a GPU.
    #[arg(long)]
    cpu: bool,
    /// Write the logits of the prompt's tokens to this file, for check_logits.py, and generate nothing.
    #[arg(long, value_name = "FILE")]
    logits: Option<PathBuf>,
    /// Print no text, but the speed of each of `--linear`.
    #[arg(long, conflicts_with = "logits")]
    race: bool,
}

fn main() -> Result<()> {
    let mut options = Options::parse();
    let device = match options.cpu {
        true => Device::Cpu,
        false => Device::cuda_if_available(0)?,
    };
    println!("device: {}", gemm_candle::device(&device)?);

    let (config, tokenizer, weights) = open(&options.model, &device)?;
    if options.linear.is_empty() {
        options.linear.push(match weights {
            Weights::Safetensors(_) => Linears::Bf16,
            Weights::Gguf(..) => Linears::Gguf,
        });
    }
    println!("model: {config}");

    let chat = format!(
        "<|im_start|>system\n{SYSTEM}<|im_end|>\n<|im_start|>user\n{}<|im_end|>\n<|im_start|>assistant\n",
        options.prompt
    );
    let prompt = tokenizer.encode(chat, false).map_err(Error::msg)?;
    let (prompt, tokens) = (prompt.get_ids(), options.tokens as usize);
    ensure!(
        prompt.iter().all(|&id| (id as usize) < config.vocab_size),
        "the tokenizer has more tokens than the model"
    );
    let load = |&linears| Model::load(&config, &weights, linears, prompt.len() + tokens);
    let models: Vec<_> = options.linear.iter().map(load).collect::<Result<_>>()?;

    if let Some(path) = &options.logits {
        return write_logits(&models, prompt, path);
    }
    if options.race {
        return race::run(&models, prompt, tokens);
    }
    for model in &models {
        print!("\n{}: ", model.linears);
        let (mut cache, mut text) = (Cache::default(), tokenizer.decode_stream(true));
        let mut input = prompt.to_vec();
        for _ in 0..tokens {
            let token = model.next_token(&input, &mut cache)?;
            if token == config.eos_token_id {
                break;
            }
            print!(
                "{}",
                text.step(token).map_err(Error::msg)?.unwrap_or_default()
            );
            std::io::stdout().flush()?;
            input = vec![token];
        }
        println!();
    }
    Ok(())
}

fn open(model: &str, device: &Device) -> Result<(Config, Tokenizer, Weights)> {
    let unreadable = |path: &Path| format!("cannot read {}", path.display());
    if model.ends_with(".gguf") {
        let (file, unreadable) = (Gguf::open(model.as_ref())?, || unreadable(model.as_ref()));
        let config = file.config().with_context(unreadable)?;
        let tokenizer = file.tokenizer().with_context(unreadable)?;
        return Ok((
            config,
            tokenizer,
            Weights::Gguf(file.into(), device.clone()),
        ));
    }
    let [config, tokenizer, weights] = files::find(model)?;
    let config = Config::read(&config).with_context(|| unreadable(&config))?;
    let tokenizer = Tokenizer::from_file(&tokenizer)
        .map_err(Error::msg)
        .with_context(|| unreadable(&tokenizer))?;
    let tensors =
        candle_core::safetensors::load(&weights, device).with_context(|| unreadable(&weights))?;
    let tensors = candle_nn::VarBuilder::from_tensors(tensors, DType::BF16, device);
    Ok((config, tokenizer, Weights::Safetensors(tensors)))
}

/// The last tokens go through one at a time, as generated ones do, and the others all at once.
fn write_logits(models: &[Model], prompt: &[u32], path: &Path) -> Result<()> {
    let (together, singly) = prompt.split_at(prompt.len() - 2);
    let tokens = Tensor::new(prompt, &Device::Cpu)?.to_dtype(DType::I64)?;
    let mut tensors = HashMap::from([("tokens".to_owned(), tokens)]);
    for model in models {
        let mut cache = Cache::default();
        let steps = std::iter::once(together).chain(singly.chunks(1));
        let logits = steps.map(|tokens| model.forward(tokens, &mut cache, Want::Logits));
        let logits = Tensor::cat(&logits.collect::<Result<Vec<_>>>()?, 0)?;
        tensors.insert(model.linears.to_string(), logits);
    }
    candle_core::safetensors::save(&tensors, path)?;
    println!(
        "wrote the logits of {} tokens to {}",
        prompt.len(),
        path.display()
    );
    Ok(())
}
