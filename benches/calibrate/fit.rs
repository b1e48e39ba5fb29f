//! Finds the coefficients that best predict the measured times, and above all their order.

use std::path::PathBuf;

use gemm_dsl::CostModel;
use rayon::prelude::*;

use crate::races::{Lap, Measurements, Race};
use crate::{MACHINE, Result, label, read};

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
    /// Fit nothing, and list the present model's choice at each shape beside the best
    #[arg(long, conflicts_with = "only")]
    list: bool,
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
        if self.only.is_empty() && !self.list {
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
    if races.is_empty() {
        return Err("no line times a choice that its declaration still has".into());
    }
    let races = Vec::from_iter(&races);

    report("the present model", &races, &CostModel::H100);
    if free.is_empty() {
        let of_auto = races.iter().filter(|race| !race.is_stated);
        of_auto.for_each(|race| print_choice(race));
        return Ok(());
    }
    if races.len() > 1 {
        let half = |first| Vec::from_iter(races.iter().copied().skip(first).step_by(2));
        let model = fit(&half(0), free);
        report(
            "fitted to half of the shapes, on the other half",
            &half(1),
            &model,
        );
    }
    let mut model = fit(&races, free);
    report("fitted to all", &races, &model);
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
            .map(|lap| (race.estimate(lap, model), lap.us)),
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

/// What `auto` takes, and the fastest way of all.
fn print_choice(race: &Race) {
    let Race {
        product,
        size,
        laps,
        rival,
        ..
    } = race;
    let plan = laps[0].plan;
    let chosen = plan.select(*size, MACHINE);
    let us = (laps.iter().find(|lap| lap.choice == chosen)).map_or(f64::NAN, |lap| lap.us);
    let own = race.fastest();
    let best = rival.filter(|rival| rival.us < own.us).unwrap_or(own);
    println!(
        "{product}\t{}\t{:.3}\t{}\t{us:.2}\t{}\t{:.2}",
        size.shape,
        us / best.us,
        label(plan, *size, chosen),
        label(best.plan, *size, best.choice),
        best.us
    );
}

fn report(title: &str, races: &[&Race], model: &CostModel) {
    println!("{title}:");
    for races in races.chunk_by(|x, y| (&x.product, x.is_stated) == (&y.product, y.is_stated)) {
        let (mut error, mut behind_own, mut behind_rivals) = (0.0, Vec::new(), Vec::new());
        for race in races {
            let (chosen, Lap { us: fastest, .. }) = (race.chosen(model), race.fastest());
            error += (race.estimate(&chosen, model) / chosen.us - 1.0).abs();
            behind_own.extend(race.has_choice().then_some(chosen.us / fastest - 1.0));
            behind_rivals.extend(race.rival.map(|it| chosen.us / it.us.min(fastest) - 1.0));
        }
        println!(
            "  {}{}: the choice's estimate is off by {:.1}% on average",
            races[0].product,
            if races[0].is_stated { ", stated" } else { "" },
            100.0 * error / races.len() as f64
        );
        print_gaps("the best of its choices", &behind_own);
        print_gaps("the best of those and its rivals", &behind_rivals);
    }
}

fn print_gaps(best: &str, gaps: &[f64]) {
    if !gaps.is_empty() {
        println!(
            "    {:.1}% behind {best} on average, and over 5% behind on {} of {} shapes",
            100.0 * gaps.iter().sum::<f64>() / gaps.len() as f64,
            gaps.iter().filter(|&&gap| gap > 0.05).count(),
            gaps.len()
        );
    }
}
