//! Fits the cost model. `docs/architecture.md` has the procedure.
//!
//! `calibrate measure [DECLARATION | MxNxK]...` times, on a GPU, every way in which each declaration
//! can run each shape, and prints a line for each. `calibrate fit FILE` fits the model to those lines.

mod fit;
mod measure;

use std::error::Error;

type Result<T> = std::result::Result<T, Box<dyn Error + Send + Sync>>;

fn main() -> Result<()> {
    // `cargo bench` adds a flag of its own.
    let words: Vec<_> = std::env::args()
        .skip(1)
        .filter(|word| word != "--bench")
        .collect();
    match &words[..] {
        [verb, rest @ ..] if verb == "measure" => measure::run(rest),
        [verb, file] if verb == "fit" => fit::run(&std::fs::read_to_string(file)?),
        _ => Err("usage: calibrate measure [DECLARATION | MxNxK]... | calibrate fit FILE".into()),
    }
}
