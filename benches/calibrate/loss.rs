//! What learning makes small in one race: the errors of the estimates, and the time lost by trusting them.

use gemm_dsl::{CostModel, Forecast, Traits};

use crate::races::{Lap, Race};

/// What a race counts for if it has rivals, as the real layers do, and if it is among stated tiles.
const RIVALLED_WEIGHT: f32 = 2.0;
const STATED_WEIGHT: f32 = 0.3;
/// An error that all estimates of a race share changes no choice, and counts for this much.
const SHARED_ERROR_WEIGHT: f32 = 0.4;
/// What time lost by a wrong choice counts for, beside as large an error in an estimate.
const REGRET_WEIGHT: f32 = 1.2;
/// Time lost beyond this share, against the rivals too, counts this many times more.
const TOLERATED: f32 = 0.03;
const INTOLERANCE: f32 = 2.0;
/// Estimates within about this share of each other count as a toss-up.
const TOSS_UP: f32 = 0.007;
/// Errors under this count as their squares, so that the loss has a slope everywhere.
const SMALL_ERROR: f32 = 0.01;

/// A race, as the loss sees it. All times are logarithms.
pub struct Example {
    pub weight: f32,
    pub entries: Vec<Entry>,
}

pub struct Entry {
    pub traits: Option<Traits>,
    formula: f32,
    measured: f32,
    /// Its share of the race's error, most of which falls to the fast choices.
    share: f32,
    /// What choosing it would cost.
    regret: f32,
}

impl Example {
    pub fn of(race: &Race) -> Self {
        let fastest = race.fastest().us;
        let best = race.rival.map_or(fastest, |rival| rival.us.min(fastest));
        let share = |lap: &Lap| (fastest / lap.us).powi(3);
        let shares: f64 = race.laps.iter().map(share).sum();
        let entry = |lap: &Lap| {
            let Forecast {
                us,
                handicap_us,
                traits,
            } = race.forecast(lap, &CostModel::H100);
            // A time is given its handicap too, or else the correction would learn to undo that.
            let handicapped_us = lap.us * us / (us - handicap_us);
            let excess = ((lap.us / best).ln() as f32 - TOLERATED).max(0.0);
            Entry {
                traits,
                formula: us.ln() as f32,
                measured: handicapped_us.ln() as f32,
                share: (share(lap) / shares) as f32,
                regret: (handicapped_us / fastest).ln() as f32 + INTOLERANCE * excess,
            }
        };
        Self {
            weight: match race.rival {
                Some(_) => RIVALLED_WEIGHT,
                None if race.is_stated => STATED_WEIGHT,
                None => 1.0,
            },
            entries: race.laps.iter().map(entry).collect(),
        }
    }

    /// The slope of the loss in the logarithm of each entry's correction, at these.
    pub fn slopes(&self, corrections: &[f32]) -> Vec<f32> {
        let estimates = (self.entries.iter().zip(corrections))
            .map(|(entry, correction)| (entry, entry.formula + correction));
        let each = |term: &dyn Fn(&Entry, f32) -> f32| {
            Vec::from_iter(
                estimates
                    .clone()
                    .map(|(entry, estimate)| term(entry, estimate)),
            )
        };
        let sum = |term: &dyn Fn(&Entry, f32) -> f32| each(term).iter().sum::<f32>();

        let sign = |error: f32| error / error.hypot(SMALL_ERROR);
        let shared = sum(&|entry, estimate| entry.share * (estimate - entry.measured));
        let own = |entry: &Entry, estimate: f32| sign(estimate - entry.measured - shared);
        let through_shared = SHARED_ERROR_WEIGHT * sign(shared)
            - sum(&|entry, estimate| entry.share * own(entry, estimate));

        let lowest = each(&|_, it| it).into_iter().fold(f32::INFINITY, f32::min);
        let odds = |estimate: f32| ((lowest - estimate) / TOSS_UP).exp();
        let all_odds = sum(&|_, estimate| odds(estimate));
        let regret = sum(&|entry, estimate| odds(estimate) / all_odds * entry.regret);
        each(&|entry, estimate| {
            entry.share * (own(entry, estimate) + through_shared)
                + REGRET_WEIGHT * odds(estimate) / all_odds * (regret - entry.regret) / TOSS_UP
        })
    }
}
