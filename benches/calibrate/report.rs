//! How far behind the fastest way the cost model's choices are.

use std::collections::BTreeMap;

use crate::timings::{Lap, MACHINE, Race};

/// A declaration with fewer races than this has no figures of its own.
const FEWEST_RACES: usize = 30;

/// The races of each declaration that has enough of them.
pub fn by_declaration(races: &[Race]) -> BTreeMap<String, Vec<&Race>> {
    let mut declarations = BTreeMap::<_, Vec<_>>::new();
    for race in races {
        let declaration = race.plan.spec.to_string();
        declarations.entry(declaration).or_default().push(race);
    }
    declarations.retain(|_, races| races.len() >= FEWEST_RACES);
    declarations
}

/// A table in Markdown, with a row for each declaration that has no epilogue, one for all that have, and one
/// for all races.
pub fn table(races: &[Race]) -> String {
    let mut text =
        "| Declaration | Races | Behind | Over 5% behind on | The estimate is off by |\n\
        |---|---|---|---|---|\n"
            .to_owned();
    let has_epilogue = |race: &&Race| race.plan.spec.epilogue.is_some();
    for (declaration, races) in by_declaration(races) {
        if !has_epilogue(&races[0]) {
            text += &row(&format!("`{declaration}`"), &races);
        }
    }
    text += &row(
        "With an epilogue",
        &Vec::from_iter(races.iter().filter(has_epilogue)),
    );
    text + &row("All races", &Vec::from_iter(races))
}

fn row(title: &str, races: &[&Race]) -> String {
    let (mut behind, mut far_behind, mut error) = (0.0, 0, 0.0);
    for race in races {
        let estimate = |lap: &Lap| (race.plan.estimate(race.size, lap.choice, MACHINE), lap.us);
        let estimates = race.laps.iter().map(estimate);
        let least = estimates.min_by(|x, y| x.0.total_cmp(&y.0));
        let (estimate_us, us) = least.expect("a race has entrants");
        behind += (us / race.laps[0].us).ln();
        far_behind += usize::from(us > 1.05 * race.laps[0].us);
        error += (estimate_us / us).ln().abs();
    }
    let [behind, error] = [behind, error].map(|sum| 100.0 * (sum / races.len() as f64).exp_m1());
    let count = races.len();
    format!("| {title} | {count} | {behind:.1}% | {far_behind} | {error:.0}% |\n")
}
