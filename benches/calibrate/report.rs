//! How far behind the fastest way a model's choices are.

use std::path::PathBuf;

use gemm_dsl::Choice;

use crate::races::{Lap, Measurements, Race};
use crate::{MACHINE, Result, label, read};

#[derive(clap::Args)]
pub struct Check {
    /// What `measure` printed. The lines of runs with the same entrants may be joined
    file: PathBuf,
}

impl Check {
    pub fn run(&self) -> Result<()> {
        let text = read(&self.file)?;
        let measurements = Measurements::parse(&text)?;
        let races = measurements.races()?;
        report("the present model", &Vec::from_iter(&races), |race, lap| {
            lap.plan.estimate(race.size, lap.choice, MACHINE)
        });
        let of_auto = races.iter().filter(|race| !race.is_stated);
        let untimed = of_auto
            .clone()
            .filter(|race| selected(race).1.is_none())
            .count();
        if untimed > 0 {
            println!(
                "  at {untimed} shapes `auto`'s choice was not timed, and its next best stood in"
            );
        }
        of_auto.for_each(print_choice);
        Ok(())
    }
}

/// What `auto` takes, and its time if it has one.
fn selected(race: &Race) -> (Choice, Option<f64>) {
    let choice = race.laps[0].plan.select(race.size, MACHINE);
    let lap = race.laps.iter().find(|lap| lap.choice == choice);
    (choice, lap.map(|lap| lap.us))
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
    let (plan, (chosen, us)) = (laps[0].plan, selected(race));
    let us = us.unwrap_or(f64::NAN);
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

pub fn report(title: &str, races: &[&Race], estimate: impl Fn(&Race, &Lap) -> f64) {
    println!("{title}:");
    for races in races.chunk_by(|x, y| (&x.product, x.is_stated) == (&y.product, y.is_stated)) {
        let (mut error, mut behind_own, mut behind_rivals) = (0.0, Vec::new(), Vec::new());
        for race in races {
            let (chosen, Lap { us: fastest, .. }) =
                (race.least(|lap| estimate(race, lap)), race.fastest());
            error += (estimate(race, &chosen) / chosen.us - 1.0).abs();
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
