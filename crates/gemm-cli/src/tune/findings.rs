//! What a sweep's numbers say, in words.

use gemm_dsl::Plan;
use gemm_runtime::Spec;
use gemm_runtime::tools::SpecExt;

use super::candidate::Candidate;
use super::stopwatch::{Basis, Lap};
use super::sweep::{NOISE, Sweep};
use crate::bench::roofline::flops;
use crate::bench::timing::Peer;
use crate::programs::Programs;
use crate::size::Problem;

/// A winner that is this far behind the baseline at another size is worth a warning.
const CLEAR_LOSS: f64 = 0.95;

/// A candidate that beat all before it.
pub struct Step {
    pub change: String,
    /// Over the step before.
    pub gain: f64,
    /// Over the baseline.
    pub speedup: f64,
}

pub fn title(problem: Problem) -> String {
    match problem.batches_in_words() {
        Some(batches) => format!("{} ({batches})", problem.shape),
        None => problem.shape.to_string(),
    }
}

/// What the user should know before pasting a winner for this build.
pub fn caveats(spec: &Spec, plan: &Plan) -> Vec<String> {
    let mut caveats = Vec::new();
    if plan.spec != spec.builds().spec {
        caveats.push(format!(
            "only the {} build is tuned, and the winner names no other arch. The baseline is `{}`",
            plan.arch, plan.spec
        ));
    }
    if !Programs::random(spec, 0).0.is_empty() {
        caveats.push(
            "the epilogue runs seeded random programs, and yours may take another time".to_owned(),
        );
    }
    if plan.spec.fixes_order() {
        caveats.push("a row's bits are the same at every M only within one declaration, so use one winner for all M".to_owned());
    }
    caveats
}

pub fn tflops(problem: Problem, us: f64) -> f64 {
    flops(problem) / us / 1e6
}

pub fn versus_peer(lap: Lap) -> Option<String> {
    let timing = lap.peer?;
    let [first, tuned] = [timing.peer_us, timing.tuned_peer_us].map(|us| us / lap.us);
    Some(format!(
        "{first:.3}x {} ({tuned:.3}x the best of its first eight choices)",
        peer_name(timing.peer)
    ))
}

pub fn peer_name(peer: Peer) -> String {
    match peer {
        Peer::Same => "cuBLASLt".to_owned(),
        Peer::Plain(precision) => format!("cuBLASLt in {precision}"),
    }
}

/// In the order of the search, and leaving out gains that are within the noise.
pub fn steps(sweep: &Sweep) -> Vec<Step> {
    let (mut leader, mut lead) = (&sweep.baseline, 1.0);
    let mut steps = Vec::new();
    for (candidate, score) in sweep.timed() {
        let speedup = score.speedup();
        if speedup > lead * NOISE {
            steps.push(Step {
                change: change(leader, candidate),
                gain: speedup / lead,
                speedup,
            });
            (leader, lead) = (candidate, speedup);
        }
    }
    steps
}

fn change(from: &Candidate, to: &Candidate) -> String {
    let pairs = from.settings().into_iter().zip(to.settings());
    let changes = pairs
        .filter(|(old, new)| old != new)
        .map(|((key, old), (_, new))| format!("{key} {old} to {new}"));
    match Vec::from_iter(changes).join(", ") {
        changes if changes.is_empty() => "the baseline's own settings, stated".to_owned(),
        changes => changes,
    }
}

pub fn takeaways(sweep: &Sweep, basis: Basis) -> Vec<String> {
    let Some((winner, score)) = sweep.winner() else {
        return Vec::new();
    };
    let percent = |ratio: f64| format!("{:.1}%", 100.0 * (ratio - 1.0));
    let mut takeaways = vec![match score.speedup() {
        speedup if speedup > NOISE => {
            format!("The winner is {} faster than the baseline: {}.", percent(speedup), change(&sweep.baseline, winner))
        }
        _ => "Nothing is more than 1% faster than the baseline, so the declaration may stay as it is.".to_owned(),
    }];
    if basis == Basis::Estimated {
        takeaways.push("Nothing was run. Tune on the GPU before you rely on a gain.".to_owned());
    }
    takeaways.extend(versus_peer(score.lap).map(|it| format!("The winner's speed is {it}.")));
    let standings = sweep.standings();
    if let [(_, best), .., (_, worst)] = standings[..] {
        let level = standings
            .iter()
            .filter(|it| it.1.speedup() * NOISE > best.speedup());
        takeaways.push(format!(
            "Within 1% of the best: {} of {} candidates. The slowest takes {} longer.",
            level.count(),
            standings.len(),
            percent(best.speedup() / worst.speedup())
        ));
    }
    for (problem, score) in &sweep.scaling {
        if let Some(score) = score.as_ref().ok().filter(|it| it.speedup() < CLEAR_LOSS) {
            takeaways.push(format!(
                "At M = {} the winner has {:.0}% of the baseline's speed. Tune that shape too if you launch it.",
                problem.shape.m, 100.0 * score.speedup()
            ));
        }
    }
    if sweep.ran_out_of_time {
        takeaways.push(
            "The search used up its time. State the winner's tile and tune again to go further."
                .to_owned(),
        );
    }
    takeaways
}
