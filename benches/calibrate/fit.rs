//! Finds the coefficients that best predict the measured times, and above all their order.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::path::PathBuf;

use gemm_dsl::{Builds, Choice, CostModel, Plan, Size};

use crate::{MACHINE, Result, label, read};

/// Estimates within about this ratio of each other count as a toss-up.
const TOSS_UP: f64 = 0.02;

/// The times of the choices of one declaration at one shape.
struct Race<'a> {
    plan: &'a Plan,
    size: Size,
    times: Vec<(Choice, f64)>,
}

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

fn run(measurements: &str, free: &[usize]) -> Result<()> {
    let mut builds = BTreeMap::new();
    let mut rows: BTreeMap<_, BTreeMap<_, f64>> = BTreeMap::new();
    for line in measurements.lines() {
        let [spec, shape, label, micros] = line.split('\t').collect::<Vec<_>>()[..] else {
            return Err(format!("not a measurement: {line}").into());
        };
        if let Entry::Vacant(entry) = builds.entry(spec) {
            entry.insert(spec.parse::<Builds>()?);
        }
        rows.entry((spec, shape))
            .or_default()
            .insert(label, micros.parse()?);
    }
    let mut races = Vec::new();
    for ((spec, shape), rows) in rows {
        let (shape, batches) = shape.split_once('*').unwrap_or((shape, "1"));
        let (shape, batches) = (shape.parse()?, batches.parse()?);
        let size = Size { shape, batches };
        // The kernels' names say which build was timed.
        for plan in &builds[spec].plans {
            let timed = |choice| Some((choice, *rows.get(&*label(plan, size, choice))?));
            let times: Vec<_> = plan.choices(size, MACHINE).filter_map(timed).collect();
            races.extend((!times.is_empty()).then_some(Race { plan, size, times }));
        }
    }

    if races.is_empty() {
        return Err("no line times a choice that its declaration still has".into());
    }

    report("the present model", &races, &CostModel::H100);
    if free.is_empty() {
        races.iter().for_each(Race::print_choice);
        return Ok(());
    }
    let (even, odd) = (races.iter().step_by(2), races.iter().skip(1).step_by(2));
    report(
        "fitted to half of the shapes, on the other half",
        odd,
        &fit(&even.collect::<Vec<_>>(), free),
    );
    let mut model = fit(&races.iter().collect::<Vec<_>>(), free);
    report("fitted to all", &races, &model);
    for races in races.chunk_by(|x, y| std::ptr::eq(x.plan, y.plan)) {
        report(&format!("  {}", races[0].plan.spec), races, &model);
    }
    for (name, value) in model.coefficients() {
        println!("{name}: {value:.3e},");
    }
    Ok(())
}

/// Scales one coefficient at a time, in ever smaller steps, for as long as that helps.
fn fit(races: &[&Race], free: &[usize]) -> CostModel {
    let loss = |model: &CostModel| races.iter().map(|race| race.loss(model)).sum::<f64>();
    let mut best = CostModel::H100;
    let mut least = loss(&best);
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
                let loss = loss(&trial);
                if loss < least {
                    (best, least) = (trial, loss);
                }
            }
        }
    }
    best
}

impl Race<'_> {
    fn fastest(&self) -> f64 {
        self.times
            .iter()
            .map(|entry| entry.1)
            .fold(f64::INFINITY, f64::min)
    }

    /// Each choice's estimate and its measured time.
    fn compare(&self, model: &CostModel) -> Vec<(f64, f64)> {
        let estimate = |choice| self.plan.estimate(self.size, choice, MACHINE, model);
        self.times
            .iter()
            .map(|&(choice, time)| (estimate(choice), time))
            .collect()
    }

    fn print_choice(&self) {
        let Self { plan, size, times } = self;
        let chosen = plan.select(*size, MACHINE);
        let time = times
            .iter()
            .find(|it| it.0 == chosen)
            .map_or(f64::NAN, |it| it.1);
        let best = times.iter().min_by(|x, y| x.1.total_cmp(&y.1));
        let &(best, least) = best.expect("a race has entrants");
        let [chosen, best] = [chosen, best].map(|choice| label(plan, *size, choice));
        println!(
            "{}\t{}\t{:.3}\t{chosen}\t{time}\t{best}\t{least}",
            plan.spec,
            size.shape,
            time / least
        );
    }

    /// The error of the estimates, mostly of the fast choices, plus the time lost by trusting them.
    fn loss(&self, model: &CostModel) -> f64 {
        let (pairs, fastest) = (self.compare(model), self.fastest());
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
        let error =
            mean(&|estimate, time| ((fastest / time).powi(3), (estimate / time).ln().abs()));
        let regret = mean(&|estimate, time| {
            (
                (lowest / estimate).powf(TOSS_UP.recip()),
                (time / fastest).ln(),
            )
        });
        error + 2.0 * regret
    }
}

fn report<'a>(label: &str, races: impl IntoIterator<Item = &'a Race<'a>>, model: &CostModel) {
    let (mut errors, mut regrets) = (Vec::new(), Vec::new());
    for race in races {
        let chosen = race
            .compare(model)
            .into_iter()
            .min_by(|x, y| x.0.total_cmp(&y.0));
        let (estimate, time) = chosen.expect("a race has entrants");
        errors.push((estimate / time - 1.0).abs());
        // With one way to run a shape there is no choice to get wrong.
        if race.plan.choices(race.size, MACHINE).count() > 1 {
            regrets.push(time / race.fastest() - 1.0);
        }
    }
    let percent = |values: &[f64]| 100.0 * values.iter().sum::<f64>() / values.len() as f64;
    let behind = regrets.iter().filter(|&&regret| regret > 0.05).count();
    println!(
        "{label}: the choice is {:.1}% behind the best on average, and over 5% behind on {behind} of {} \
         shapes; its estimate is off by {:.1}% on average",
        percent(&regrets),
        regrets.len(),
        percent(&errors),
    );
}
