//! Learns the correction's weights by gradient descent, with Adam's steps, from seeded random ones.

use std::f32::consts::PI;
use std::path::PathBuf;

use gemm_dsl::Correction;
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use rayon::prelude::*;

use crate::loss::Example;
use crate::races::Measurements;
use crate::{Result, read};

const STEPS: i32 = 2000;
const LONGEST_STEP: f32 = 0.03;
/// How much of the mean slope, and of its mean square, each step keeps.
const MEMORY: [f32; 2] = [0.9, 0.99];
/// The pull of each weight towards 0. It keeps the correction smooth between the shapes that were timed.
const DECAY: f32 = 5e-5;
/// The examples that one thread takes at a time.
const CHUNK: usize = 32;

#[derive(clap::Args)]
pub struct Learn {
    /// What `measure` printed, a run a file. Times are compared only within a file
    #[arg(required = true)]
    files: Vec<PathBuf>,
}

impl Learn {
    pub fn run(&self) -> Result<()> {
        let mut examples = Vec::new();
        for file in &self.files {
            let text = read(file)?;
            examples.extend(Measurements::parse(&text)?.races()?.iter().map(Example::of));
        }
        examples.retain(|it| it.entries.iter().any(|entry| entry.traits.is_some()));
        if examples.is_empty() {
            return Err("no line times a launch that the correction covers".into());
        }
        print(&descend(&examples));
        Ok(())
    }
}

fn weights(correction: &mut Correction) -> impl Iterator<Item = &mut f32> {
    (correction.inputs.iter_mut().flatten()).chain(&mut correction.outputs)
}

fn zeros() -> Correction {
    let mut correction = Correction::H100;
    weights(&mut correction).for_each(|weight| *weight = 0.0);
    correction
}

fn descend(examples: &[Example]) -> Correction {
    let (mut correction, mut random) = (zeros(), Xoshiro256PlusPlus::seed_from_u64(0));
    weights(&mut correction).for_each(|weight| *weight = random.random_range(-0.2..0.2));
    let total: f32 = examples.iter().map(|example| example.weight).sum();
    let mut moments = vec![[0.0; 2]; weights(&mut correction).count()];
    for step in 1..=STEPS {
        // Added in order, so that a run repeats.
        let parts: Vec<_> = (examples.par_chunks(CHUNK))
            .map(|examples| slopes(&correction, examples))
            .collect();
        let mut slopes = vec![0.0; moments.len()];
        for mut part in parts {
            (slopes.iter_mut().zip(weights(&mut part))).for_each(|(sum, it)| *sum += *it / total);
        }
        let progress = step as f32 / STEPS as f32;
        let length =
            LONGEST_STEP * (10.0 * progress).min(1.0) * (0.5 + 0.5 * (PI * progress).cos());
        for ((weight, moment), slope) in weights(&mut correction).zip(&mut moments).zip(slopes) {
            let slope = slope + DECAY * *weight;
            let [mean, square] = [(0, slope), (1, slope * slope)].map(|(index, value)| {
                moment[index] = MEMORY[index] * moment[index] + (1.0 - MEMORY[index]) * value;
                moment[index] / (1.0 - MEMORY[index].powi(step))
            });
            *weight -= length * mean / (square.sqrt() + 1e-8);
        }
    }
    correction
}

/// The slope of these examples' loss in each weight.
fn slopes(correction: &Correction, examples: &[Example]) -> Correction {
    let mut slopes = zeros();
    for example in examples {
        let traits = example.entries.iter().map(|entry| entry.traits.as_ref());
        let units = Vec::from_iter(traits.clone().map(|it| it.map(|it| correction.units(it))));
        let logarithms = Vec::from_iter(
            (units.iter()).map(|units| units.map_or(0.0, |it| correction.logarithm(&it))),
        );
        let of_entries = example.slopes(&logarithms).into_iter().zip(&logarithms);
        for ((traits, units), (slope, logarithm)) in traits.zip(&units).zip(of_entries) {
            let (Some(traits), Some(units)) = (traits, units) else {
                continue;
            };
            let unsaturated = 1.0 - (logarithm / Correction::LIMIT).powi(2);
            let of_sum =
                example.weight * slope * Correction::LIMIT * unsaturated.max(0.0).powf(1.5);
            let mut of_units = correction.outputs;
            for ((of_unit, of_output), &unit) in
                of_units.iter_mut().zip(&mut slopes.outputs).zip(units)
            {
                *of_output += of_sum * unit;
                *of_unit *= if unit > 0.0 { of_sum } else { 0.0 };
            }
            for (row, value) in slopes.inputs.iter_mut().zip(traits) {
                (row.iter_mut().zip(of_units)).for_each(|(sum, of_unit)| *sum += value * of_unit);
            }
        }
    }
    slopes
}

fn print(correction: &Correction) {
    let row = |weights: &[f32]| {
        let texts = weights.iter().map(|weight| format!("{weight:6.3}"));
        Vec::from_iter(texts).join(", ")
    };
    println!(
        "// Printed by `cargo bench --bench calibrate -- learn`: a row a trait, and a column a unit."
    );
    println!("Self {{\n    inputs: [");
    for weights in &correction.inputs {
        println!("        [{}],", row(weights));
    }
    println!(
        "    ],\n    outputs:\n        [{}],\n}}",
        row(&correction.outputs)
    );
}
