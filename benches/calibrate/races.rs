//! The lines that `measure` printed, gathered into the races that they came from.

use std::collections::BTreeMap;

use gemm_dsl::{Builds, Choice, CostModel, Forecast, Plan, Size, Spec};

use crate::{MACHINE, Result, label, median};

/// Every time of every choice: by declaration, by size, and by label.
pub struct Measurements<'a>(BTreeMap<&'a str, (Builds, BTreeMap<&'a str, Times<'a>>)>);

type Times<'a> = BTreeMap<&'a str, Vec<f64>>;

/// The ways to run one product at one size: either those of `auto`, or those that are stated.
pub struct Race<'a> {
    /// The declaration, less all that the tuner sweeps.
    pub product: String,
    pub is_stated: bool,
    pub size: Size,
    /// There is at least one.
    pub laps: Vec<Lap<'a>>,
    /// For a race of `auto`, the fastest stated way.
    pub rival: Option<Lap<'a>>,
}

/// A choice, and the median of its times.
#[derive(Clone, Copy)]
pub struct Lap<'a> {
    pub plan: &'a Plan,
    pub choice: Choice,
    pub us: f64,
}

impl<'a> Measurements<'a> {
    pub fn parse(text: &'a str) -> Result<Self> {
        let mut declarations = BTreeMap::new();
        for line in text.lines() {
            let [spec, size, label, us] = line.split('\t').collect::<Vec<_>>()[..] else {
                return Err(format!("not a measurement: {line}").into());
            };
            let (_, sizes) = match declarations.get_mut(spec) {
                Some(known) => known,
                None => (declarations.entry(spec)).or_insert((spec.parse()?, BTreeMap::new())),
            };
            let times: &mut Times = sizes.entry(size).or_default();
            times.entry(label).or_default().push(us.parse()?);
        }
        Ok(Self(declarations))
    }

    /// Those of one product are together. Choices that a declaration no longer has are left out.
    pub fn races(&self) -> Result<Vec<Race<'_>>> {
        let mut races = BTreeMap::new();
        for (builds, sizes) in self.0.values() {
            let open = Spec {
                tile: None,
                cluster: None,
                stages: None,
                reduction: None,
                ..builds.spec.clone()
            };
            let (product, is_stated) = (open.to_string(), open != builds.spec);
            for (&text, times) in sizes {
                let (shape, batches) = text.split_once('*').unwrap_or((text, "1"));
                let (shape, batches) = (shape.parse()?, batches.parse()?);
                let size = Size { shape, batches };
                // The kernels' names say which build was timed.
                for (build, plan) in builds.plans.iter().enumerate() {
                    for choice in plan.choices(size, MACHINE) {
                        let Some(times) = times.get(&*label(plan, size, choice)) else {
                            continue;
                        };
                        let race = races.entry((product.clone(), is_stated, text, build));
                        let race = race.or_insert_with(|| Race {
                            product: product.clone(),
                            is_stated,
                            size,
                            laps: Vec::new(),
                            rival: None,
                        });
                        let us = median(times.clone());
                        race.laps.push(Lap { plan, choice, us });
                    }
                }
            }
        }
        let mut rivals = Vec::new();
        for ((product, _, text, build), race) in races.iter().filter(|it| it.1.is_stated) {
            rivals.push(((product.clone(), false, *text, *build), race.fastest()));
        }
        for (key, rival) in rivals {
            races.entry(key).and_modify(|race| race.rival = Some(rival));
        }
        if races.is_empty() {
            return Err("no line times a choice that its declaration still has".into());
        }
        Ok(races.into_values().collect())
    }
}

impl<'a> Race<'a> {
    pub fn fastest(&self) -> Lap<'a> {
        self.least(|lap| lap.us)
    }

    pub fn forecast(&self, lap: &Lap, model: &CostModel) -> Forecast {
        lap.plan.forecast(self.size, lap.choice, MACHINE, model)
    }

    /// The part of the formula's time that a race can show.
    pub fn visible_us(&self, lap: &Lap, model: &CostModel) -> f64 {
        let forecast = self.forecast(lap, model);
        forecast.us - forecast.handicap_us
    }

    /// With one way to run a shape there is no choice to get wrong.
    pub fn has_choice(&self) -> bool {
        self.laps.len() > 1 || self.laps[0].plan.choices(self.size, MACHINE).count() > 1
    }

    pub fn least(&self, time: impl Fn(&Lap) -> f64) -> Lap<'a> {
        let laps = self.laps.iter().copied();
        laps.min_by(|x, y| time(x).total_cmp(&time(y)))
            .expect("a race has entrants")
    }
}
