//! How much is checked, and for how long contenders are timed.

use super::race::{CALIBRATION, Rounds};
use crate::size::{Batches, Problem};

/// Batches with more weights than this are checked on a sample, since the full reference widens
/// every weight to f64.
const MAX_FULLY_CHECKED_WEIGHTS: f64 = 1e8;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Method {
    /// Of `a`, `b` and the output together. A single product with more is checked on a sample.
    max_fully_checked: u64,
    /// The least length of our graph.
    pub graph_us: f64,
    /// The most copies of the inputs, over all the launches of one turn.
    pub max_input_sets: usize,
    pub scope: Scope,
    pub peer_trials: Rounds,
    pub final_race: Rounds,
    pub timing: Timed,
}

/// What races, and what is checked beforehand.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Scope {
    /// Ours, also serial and dense, and cuBLASLt's best choices. Ours is checked on each kind of data.
    Whole,
    /// Ours and cuBLASLt's first choice. Only samples of their graphs' results are checked.
    Duel,
}

/// How the contenders are timed in the end.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Timed {
    /// In a race of launches back to back.
    BackToBack,
    /// The same, and short launches then race again with a foreign kernel after each.
    AlsoWithForeign,
    /// Each by itself.
    Alone,
}

impl Method {
    pub const FULL: Self = Self {
        max_fully_checked: u64::MAX,
        graph_us: 4000.0,
        max_input_sets: usize::MAX,
        scope: Scope::Whole,
        peer_trials: Rounds {
            warm_up: 1,
            timed: 5,
        },
        final_race: Rounds {
            warm_up: 6,
            timed: 24,
        },
        timing: Timed::BackToBack,
    };

    pub const SUITE: Self = Self {
        max_fully_checked: 1 << 26,
        ..Self::FULL
    };

    /// For suites that survey many shapes, and hold none of them to a floor.
    pub const SURVEY: Self = Self {
        max_fully_checked: 1 << 24,
        graph_us: 2000.0,
        peer_trials: Rounds {
            warm_up: 1,
            timed: 3,
        },
        final_race: Rounds {
            warm_up: 4,
            timed: 12,
        },
        ..Self::FULL
    };

    /// For a list of hundreds of products, each with inputs of its own.
    pub const LIST: Self = Self {
        graph_us: 1000.0,
        max_input_sets: 256,
        scope: Scope::Duel,
        peer_trials: CALIBRATION,
        final_race: Rounds {
            warm_up: 2,
            timed: 6,
        },
        ..Self::SURVEY
    };

    pub fn samples(self, problem: Problem) -> bool {
        let [m, n, k] = [problem.shape.m, problem.shape.n, problem.shape.k].map(f64::from);
        match problem.batches {
            Batches::Single => m * k + k * n + m * n > self.max_fully_checked as f64,
            _ => f64::from(problem.size().batches) * n * k > MAX_FULLY_CHECKED_WEIGHTS,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_suites_sample_a_single_product_and_all_sample_many_weights() {
        for (shape, batches, sampled) in [
            ("2048x2048x2048", Batches::Single, [false, false, false]),
            ("4096x4096x4096", Batches::Single, [false, false, true]),
            ("1x128256x4096", Batches::Single, [false, true, true]),
            ("8192x8192x64", Batches::Single, [false, true, true]),
            ("512x512x512", Batches::Strided(64), [false, false, false]),
            ("8x4096x4096", Batches::Strided(8), [true, true, true]),
        ] {
            let problem = Problem {
                source_rows: None,
                shape: shape.parse().unwrap(),
                batches,
            };
            let methods = [Method::FULL, Method::SUITE, Method::SURVEY];
            assert_eq!(methods.map(|it| it.samples(problem)), sampled, "{shape}");
        }
    }
}
