//! Epilogues give right answers in every kernel, wherever their inputs lie.

mod arguments;
mod closures;
mod injected;
mod kernels;
mod ping_pong;
mod placements;
mod recipes;
mod refusals;
mod typed;

use gemm_check::{Case, Inputs, Position};

use crate::harness::{Subject, shape};
use crate::routes::{cross, for_each, two_tiles, with_each_closure};

/// The two kernels, each with a tile that the tests' shapes leave ragged.
const TILES: [&str; 2] = [
    "tile: 128x128x64, reduction: none",
    "tile: 16x64x64, reduction: none",
];

/// Runs `verify` on each closure in both kernels.
fn for_each_closure(precision: &str, closures: &[&str], verify: impl Fn(&Subject) + Sync) {
    for_each(
        &with_each_closure(&cross(&[precision], ", ", &TILES), closures),
        verify,
    );
}

fn ragged(subject: &Subject) -> Case {
    Case::new(two_tiles(subject, 139, 74))
}

/// Several tiles for each CTA.
fn busy(subject: &Subject, k: u32) -> Case {
    let is_simulator = subject.device.is_simulator();
    Case::new(if is_simulator {
        shape(390, 394, k)
    } else {
        subject.busy_shape(k)
    })
}

fn fill(inputs: &mut Inputs, name: &str, value: impl FnMut(Position) -> f32) {
    let epilogue = inputs.epilogue.as_mut().unwrap();
    epilogue.input_mut(name).unwrap().fill_with(value);
}
