//! Finds the formula's coefficients that best predict the measured times, and above all their order.

use std::path::PathBuf;

use gemm_dsl::CostModel;
use rayon::prelude::*;

use crate::races::{Measurements, Race};
use crate::report::report;
use crate::{Result, read};

/// Estimates within about this ratio of each other count as a toss-up.
const TOSS_UP: f64 = 0.02;
/// What time lost by a wrong choice counts for, beside as large an error in an estimate.
const REGRET_WEIGHT: f64 = 2.0;

#[derive(clap::Args)]
pub struct Fit {
    /// What `measure` printed. The lines of several runs may be joined
    file: PathBuf,
    /// Fit these coefficients, and leave the others as they are [default: all]
    #[arg(long, value_name = "NAME,...", value_delimiter = ',')]
    only: Vec<String>,
}

impl Fit {
    pub fn run(&self) -> Result<()> {
        let free = self.free_coefficients()?;
        run(&read(&self.file)?, &free)
    }

    /// Indices into [`CostModel::coefficients`].
    fn free_coefficients(&self) -> Result<Vec<usize>> {
        let mut model = CostModel::H100;
        let names = Vec::from_iter(model.coefficients().into_iter().map(|(name, _)| name));
        if self.only.is_empty() {
            return Ok((0..names.len()).collect());
        }
        let index = |name: &String| {
            let unknown = || format!("there is no coefficient `{name}`: use {}", names.join(", "));
            Ok(names
                .iter()
                .position(|known| *known == name.trim())
                .ok_or_else(unknown)?)
        };
        self.only.iter().map(index).collect()
    }
}

fn run(text: &str, free: &[usize]) -> Result<()> {
    let measurements = Measurements::parse(text)?;
    let races = measurements.races()?;
    let races = Vec::from_iter(&races);

    let report = |title, races: &[&Race], model: CostModel| {
        report(title, races, |race, lap| race.visible_us(lap, &model));
    };

    report("the present formula", &races, CostModel::H100);
    if races.len() > 1 {
        let half = |first| Vec::from_iter(races.iter().copied().skip(first).step_by(2));
        let model = fit(&half(0), free);
        report(
            "fitted to half of the shapes, on the other half",
            &half(1),
            model,
        );
    }
    let mut model = fit(&races, free);
    report("fitted to all", &races, model);
    for (name, value) in model.coefficients() {
        println!("{name}: {value:.3e},");
    }
    Ok(())
}

/// Scales one coefficient at a time, in ever smaller steps, for as long as that helps.
fn fit(races: &[&Race], free: &[usize]) -> CostModel {
    let total = |model: &CostModel| {
        // Summed in order, so that a fit repeats.
        let losses: Vec<_> = races.par_iter().map(|race| loss(race, model)).collect();
        losses.iter().sum::<f64>()
    };
    let mut best = CostModel::H100;
    let mut least = total(&best);
    for step in [1.3, 1.1, 1.04, 1.015, 1.005] {
        let mut before = f64::INFINITY;
        while least < before * 0.9998 {
            before = least;
            for (index, factor) in free
                .iter()
                .flat_map(|&index| [(index, step), (index, 1.0 / step)])
            {
                let mut trial = best;
                *trial.coefficients()[index].1 *= factor;
                let loss = total(&trial);
                if loss < least {
                    (best, least) = (trial, loss);
                }
            }
        }
    }
    best
}

/// The error of the estimates, mostly of the fast choices, plus the time lost by trusting them.
fn loss(race: &Race, model: &CostModel) -> f64 {
    let pairs = Vec::from_iter(
        race.laps
            .iter()
            .map(|lap| (race.visible_us(lap, model), lap.us)),
    );
    let fastest = race.fastest().us;
    let lowest = pairs
        .iter()
        .map(|pair| pair.0)
        .fold(f64::INFINITY, f64::min);
    let mean = |term: &dyn Fn(f64, f64) -> (f64, f64)| {
        let terms = pairs.iter().map(|&(estimate, time)| term(estimate, time));
        let (weights, sum) = terms.fold((0.0, 0.0), |sums, (weight, value)| {
            (sums.0 + weight, sums.1 + weight * value)
        });
        sum / weights
    };
    let error = mean(&|estimate, time| ((fastest / time).powi(3), (estimate / time).ln().abs()));
    let regret = mean(&|estimate, time| {
        (
            (lowest / estimate).powf(TOSS_UP.recip()),
            (time / fastest).ln(),
        )
    });
    error + REGRET_WEIGHT * regret
}
