//! Tiles of packed weights, which fit their wgmmas to their groups, and their columns to the last wave.

use gemm_check::{Case, Data};
use gemm_test_support::builds::by_build;

use crate::harness::shape;
use crate::routes::closures::GATED;
use crate::routes::{cross, for_each, with_each_closure};

const WEIGHTS: &str =
    "bf16 * e2m1, scaling: none * mx, layout: row * packed, batch: grouped, reduction: none";

/// Each of these tiles with and without a gated epilogue, which is also given gathered rows.
fn recipes(tiles: &[&str]) -> Vec<String> {
    let mut recipes = cross(&[WEIGHTS], ", tile: ", by_build(tiles, &["32x64x128"]));
    let gathering = cross(&recipes, ", ", &["gather: a"]);
    recipes.extend(with_each_closure(&gathering, &[GATED]));
    recipes
}

fn ends_of(sizes: impl IntoIterator<Item = i32>) -> &'static [i32] {
    let totals = sizes.into_iter().scan(0, |end, size| {
        *end += size;
        Some(*end)
    });
    Vec::from_iter(totals).leak()
}

#[test]
fn a_group_on_either_side_of_each_width() {
    for (tile, rows) in [("24x192x128", 24), ("96x192x128", 96), ("144x192x128", 144)] {
        let third = rows / 3;
        let ends = ends_of([rows + 1, third, 0, third + 1, 2 * third, 2 * third + 1]);
        for_each(&recipes(&[tile]), |subject| {
            let case = Case::new(shape(ends[5] as u32, 200, 160)).group_ends(ends);
            subject.verify_exactly(case.data(Data::Integers));
        });
    }
}

#[test]
fn the_lowest_tiles_of_auto_take_a_column_major_a() {
    for_each(&["bf16, layout: col * row, batch: grouped"], |subject| {
        let case = Case::new(shape(5, 40, 70)).group_ends(&[1, 5]);
        subject.run_every_choice(case.data(Data::Integers));
    });
}

#[test]
fn any_number_of_tiles_in_the_last_wave() {
    for_each(&recipes(&["24x192x128"]), |subject| {
        for (experts, n) in [(1, 584), (2, 392), (3, 200), (7, 392), (140, 24)] {
            let ends = ends_of((0..experts).map(|expert| 1 + expert % 3));
            let case = Case::new(shape(ends[ends.len() - 1] as u32, n, 96)).group_ends(ends);
            subject.verify_exactly(case.data(Data::Integers));
        }
    });
}
