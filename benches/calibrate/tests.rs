//! Holds the committed coefficients, and the manual's figures, to the committed timings.

mod fit;
mod report;
mod timings;

use std::fs;
use std::sync::LazyLock;

use timings::Race;

static RACES: LazyLock<Vec<Race>> =
    LazyLock::new(|| timings::read(timings::COMMITTED.as_ref()).unwrap());

#[test]
fn the_coefficients_are_what_the_fit_gives() {
    for (path, text) in fit::files(&RACES) {
        assert!(
            fs::read_to_string(path).unwrap() == text,
            "run `cargo bench --bench calibrate -- fit`"
        );
    }
}

#[test]
fn the_manual_says_how_well_they_choose() {
    let table = report::table(&RACES);
    assert!(
        include_str!("../../docs/calibration.md").contains(&table),
        "docs/calibration.md should have:\n{table}"
    );
}
