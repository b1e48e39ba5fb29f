//! Tokens a second, by the clock on the wall.

use std::time::Instant;

use anyhow::Result;

use crate::model::{Cache, Model};

const ROUNDS: usize = 5;

/// The models take turns, so that a change in the machine's speed meets them all.
pub fn run(models: &[Model], prompt: &[u32], tokens: usize) -> Result<()> {
    for model in models {
        // This compiles the kernels of both phases.
        rates(model, prompt, 1)?;
    }
    let mut rounds = vec![Vec::new(); models.len()];
    for _ in 0..ROUNDS {
        for (model, rounds) in models.iter().zip(&mut rounds) {
            rounds.push(rates(model, prompt, tokens)?);
        }
    }
    println!("tokens a second, as the median (least to most) of {ROUNDS} rounds");
    let headings = [
        format!("reading {}", prompt.len()),
        format!("generating {tokens}"),
    ];
    println!("{:8}{:>30}{:>30}", "linear", headings[0], headings[1]);
    for (model, rounds) in models.iter().zip(&rounds) {
        let [reading, generating] = [0, 1].map(|phase| {
            let mut rates: Vec<_> = rounds.iter().map(|rates| rates[phase]).collect();
            rates.sort_by(f64::total_cmp);
            format!(
                "{:.1} ({:.1} to {:.1})",
                rates[ROUNDS / 2],
                rates[0],
                rates[ROUNDS - 1]
            )
        });
        println!("{:8}{reading:>30}{generating:>30}", model.linears);
    }
    Ok(())
}

/// Of reading the prompt, and of then generating `tokens`, past any end of the answer.
fn rates(model: &Model, prompt: &[u32], tokens: usize) -> Result<[f64; 2]> {
    let (mut cache, start) = (Cache::default(), Instant::now());
    let mut token = model.next_token(prompt, &mut cache)?;
    let reading = prompt.len() as f64 / start.elapsed().as_secs_f64();
    let start = Instant::now();
    for _ in 0..tokens {
        token = model.next_token(&[token], &mut cache)?;
    }
    Ok([reading, tokens as f64 / start.elapsed().as_secs_f64()])
}
