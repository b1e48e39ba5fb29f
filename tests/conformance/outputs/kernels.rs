//! Each feature works in every kernel, by every way to the output, and on every format.

use gemm_check::{Data, Inputs};
use gemm_test_support::builds::{available, by_build};
use rayon::prelude::*;

use super::*;
use crate::routes::{EVERY_REDUCTION, LAYOUTS, cross};

#[test]
fn every_reduction() {
    let keys = cross(&[""], ", reduction: ", &available(&EVERY_REDUCTION));
    for_each_tile(&LAYERS, BF16, &keys, |subject| {
        // The splits are uneven in the first, and outnumber the K blocks in the second.
        subject.verify_exactly(ragged(subject, 4 * 128 + 42));
        subject.run_edited(case(subject, 9, 24, 130), Inputs::add_extremes);
        subject.run(case(subject, 5, 70, 200).data(Data::Normal));
    });
}

#[test]
fn every_choice_of_auto() {
    LAYERS.par_iter().for_each(|&layer| {
        let subject = subject(layer);
        for (m, n, k) in [(3, 264, 522), (141, 134, 138)] {
            subject.run_every_choice(case(&subject, m, n, k));
        }
    });
}

/// One for each way to compute.
const FORMATS: [Format; 15] = [
    ["f16", "none * none", ", layout: col * row"],
    ["e4m3", "row * row", ""],
    ["e4m3", "block_1x128 * block_128x128", ""],
    ["e5m2 * e4m3", "block_1x128 * block_1x128", ""],
    ["e4m3", "tensor * tensor", ", accumulate: fast"],
    ["e2m1", "nvfp4 * nvfp4", ""],
    ["bf16 * e2m1", "none * mx", ""],
    [
        "bf16 * e4m3",
        "none * block_128x128",
        ", layout: row * packed",
    ],
    ["bf16 * u4", "none * group_64<bf16>", ""],
    ["e4m3 * i4", "row * group_128", ""],
    ["f16 * q4_k", "none * none", ""],
    ["i8", "row * row", ""],
    ["tf32", "none * none", ""],
    ["f32", "none * none", ""],
    ["f64", "none * none", ""],
];

/// The formats take turns at the layers.
#[test]
fn every_kernel_of_every_format() {
    FORMATS.par_iter().enumerate().for_each(|(index, &format)| {
        let layer = LAYERS[index % LAYERS.len()];
        let subject = Subject::of(&spec(&layer.recipe(format, "")));
        let case = case(&subject, 19, 139, 266);
        subject.run_choices(case, &crate::packed::kernels(&subject, case, usize::MAX));
        verify(&subject, case);
    });
}

#[test]
fn heavy_every_format_with_every_layer() {
    let formats = FORMATS.par_iter();
    formats.for_each(|&format| {
        let recipes = LAYERS.map(|layer| layer.recipe(format, ""));
        for_each(&recipes, |subject| {
            subject.verify_exactly(case(subject, 70, 75, 42));
            subject.run(case(subject, 3, 139, 138).data(Data::Normal));
        });
    });
}

#[test]
fn reductions_of_f64_keep_every_bit() {
    let closure = "|acc, x: matrix<f64>, sum: &mut row_sum<f64>, top: &mut row_max<f64>, \
        lse: &mut row_logsumexp<f64>, best: &mut row_argmax, columns: &mut col_sum<f64>, \
        amax: &mut max_abs<f64>, h: &mut matrix<f64>| { let v = acc + x; *sum = v; *top = v; *lse = v; \
        *best = v; *columns = v; *amax = v; *h = v - block_max(v, 32); block_sum(v, 64) }";
    let keys = ["none", "two_phase(2)"].map(|it| format!(", reduction: {it}"));
    let recipes = keys.map(|keys| Layer::of(closure).recipe(["f64", "none * none", ""], &keys));
    for_each(&recipes, |subject| {
        verify(subject, case(subject, 37, 139, 40))
    });
}

#[test]
fn every_layout() {
    let keys = cross(&UNSPLIT, ", layout: ", &LAYOUTS[1..]);
    for_each_tile(&[REDUCTIONS, MIXTURE], BF16, &keys, |subject| {
        subject.verify_exactly(ragged(subject, 40));
    });
}

#[test]
fn each_distance_of_a_pair() {
    let gated = Layer::of(
        "|[gate, up], bias @ [bg, bu]: per_col<f32>, c: per_col<f16>| (gate + bg) * c - up * bu",
    );
    let layers =
        [1, 32, 64, 128].map(|by| [gated.apart(by), ROTATION.apart(by), MIXTURE.apart(by)]);
    let keys = cross(&[""], ", reduction: ", &["none", "two_phase(2)"]);
    for_each_tile(layers.as_flattened(), BF16, &keys, |subject| {
        subject.verify_exactly(case(subject, 21, 300, 136));
    });
}

#[test]
fn each_width_of_a_fold() {
    let layers = [
        "|acc| block_sum(acc + 1.0, 32) - block_max(-abs(acc), 64)",
        "|acc| block_sum(acc + 1.0, 64) - block_max(-abs(acc), 128)",
        "|[x, y]| block_sum(x + 1.0, 128) - y * block_max(-abs(y), 32)",
    ];
    let layers = layers.map(|it| Layer::of(it).with(Out::Rounded("f32")));
    for_each_tile(&layers, BF16, &UNSPLIT, |subject| {
        verify(subject, ragged(subject, 24))
    });
}

#[test]
fn batches_and_groups() {
    let reductions = available(&["none", "cluster(2)", "two_phase(2)"]);
    let keys = |mode| cross(&[format!(", batch: {mode}")], ", reduction: ", &reductions);
    let layers = [NORM, REDUCTIONS, QUANTISED, MIXTURE];
    for_each_tile(&layers, BF16, &keys("strided"), |subject| {
        subject.verify_exactly(case(subject, 19, 70, 136).batches(3));
        subject.verify_exactly(case(subject, 3, 8, 8).batches(0));
    });
    for_each_tile(&layers, BF16, &keys("grouped"), |subject| {
        // Groups start inside a run of eight rows. Some are empty, and the last rows have none.
        let ends = &[0, 1, 1, 3, 4, 13, 9, 144];
        subject.verify_exactly(case(subject, 150, 70, 136).group_ends(ends));
        subject.verify_exactly(case(subject, 5, 8, 8).group_ends(&[0, 0]));
    });
}

#[test]
fn gathered_rows() {
    let keys = ["single", "grouped"].map(|it| format!(", gather: a, batch: {it}"));
    let recipes =
        keys.map(|keys| [REDUCTIONS, ROTATION, QUANTISED].map(|it| it.recipe(BF16, &keys)));
    for_each(recipes.as_flattened(), |subject| {
        for m in [5, 139] {
            subject.verify_exactly(case(subject, m, 70, 136).batches(3));
        }
    });
}

#[test]
fn groups_along_k() {
    let recipes = LAYERS.map(|it| it.recipe(BF16, ", layout: col * row, batch: grouped_k"));
    for_each(&recipes, |subject| {
        subject.verify_exactly(case(subject, 70, 75, 136).group_ends(&[9, 9, 130]));
        subject.verify_exactly(case(subject, 9, 75, 0).batches(2));
    });
}

#[test]
fn hopper_tiles_past_the_edge_in_a_cluster_enter_no_reduction() {
    let keys =
        ["2x1", "1x2", "2x2x2"].map(|it| format!(", tile: 64x128x64, cluster: {it}, arch: sm_90a"));
    let recipes = keys.map(|keys| [NORM, REDUCTIONS, MIXTURE].map(|it| it.recipe(BF16, &keys)));
    for_each(recipes.as_flattened(), |subject| {
        for (m, n) in [(5, 40), (133, 300)] {
            subject.verify_exactly(case(subject, m, n, 136));
        }
    });
}

#[test]
fn several_tiles_for_each_cta() {
    let keys = cross(&[""], ", reduction: ", &["none", "stream_k"]);
    for_each_tile(&[NORM, REDUCTIONS, MIXTURE], BF16, &keys, |subject| {
        let shape = match subject.device.is_simulator() {
            true => shape(270, 394, 24),
            false => subject.busy_shape(136),
        };
        subject.run(case(subject, shape.m, shape.n, shape.k));
    });
}

#[test]
fn the_largest_tiles() {
    let tiles = by_build(["128x256x64", "256x128x64"], ["128x128x32", "64x256x32"]);
    let recipes = tiles.map(|tile| {
        let keys = format!(", reduction: none, tile: {tile}");
        [NORM, REDUCTIONS, ROTATION, HEADS].map(|layer| layer.recipe(BF16, &keys))
    });
    for_each(recipes.as_flattened(), |subject| {
        subject.verify_exactly(ragged(subject, 24))
    });
}

#[test]
fn shapes_around_the_edges_of_tiles_and_empty_ones() {
    for_each_tile(&LAYERS, BF16, &UNSPLIT, |subject| {
        for (m, n) in [
            (0, 8),
            (8, 0),
            (0, 0),
            (1, 1),
            (7, 3),
            (16, 64),
            (17, 65),
            (9, 129),
        ] {
            subject.verify_exactly(case(subject, m, n, 24));
        }
    });
}

#[test]
fn heavy_reductions_of_many_parts() {
    let subject = subject(REDUCTIONS);
    let long = if subject.device.is_simulator() {
        5_000
    } else {
        600_000
    };
    for (m, n) in [(2, 4 * long + 1), (long + 1, 3)] {
        subject.verify(case(&subject, m, n, 8));
    }
}

#[test]
fn an_empty_k_runs_the_epilogue_on_its_inputs() {
    let formats = [BF16, FORMATS[2], FORMATS[8], FORMATS[14]];
    let recipes = formats.map(|format| LAYERS.map(|layer| layer.recipe(format, "")));
    for_each(recipes.as_flattened(), |subject| {
        verify(subject, case(subject, 19, 300, 0))
    });
    let recipes = ["strided", "grouped"]
        .map(|mode| LAYERS.map(|it| it.recipe(BF16, &format!(", batch: {mode}"))));
    for_each(recipes.as_flattened(), |subject| {
        subject.verify_exactly(case(subject, 21, 70, 0).group_ends(&[3, 3, 18]));
    });
}

#[test]
fn long_closures_and_approximate_functions() {
    let layers = [
        Layer::of(
            "|[x, y], squares: per_row<f32>, position: per_row<i32>, freq: per_col<f32>| { \
            let r = rsqrt(abs(squares) / 4096.0 + 1e-5); let angle = position * freq; \
            [r * (x * cos(angle) - y * sin(angle)), r * (x * sin(angle) + y * cos(angle))] }",
        )
        .apart(64),
        Layer::of(
            "|acc, r: per_row<f32>, h: &mut matrix<f16>, lse: &mut row_logsumexp, columns: &mut col_sum| { \
            let v = acc * rsqrt(block_sum(acc * acc, 64) / 64.0 + 1e-6); \
            let w = gelu(tanh(v) + sin(v)) + gelu(cos(v) + r) + ln(1.0 + exp(v)) + col_index % 3.0; \
            *h = w; *lse = w; *columns = w; v }",
        )
        .with(Out::Quantised("e4m3")),
    ];
    let keys = cross(&[""], ", reduction: ", &["none", "two_phase(2)"]);
    for_each_tile(&layers, BF16, &keys, |subject| {
        subject.verify(case(subject, 21, 139, 136))
    });
}

#[test]
fn many_inputs_and_the_most_outputs() {
    let kinds = [
        "matrix<bf16>",
        "per_col<f32>",
        "per_row<i32>",
        "matrix<e4m3>",
    ];
    let outputs = [
        "matrix<f32>",
        "matrix<e4m3>",
        "matrix<f16>",
        "row_sum",
        "row_sum",
        "col_sum",
        "row_argmax",
        "max_abs",
    ];
    let inputs = String::from_iter((0..16).map(|it| format!(", v{it}: {}", kinds[it % 4])));
    let parameters = String::from_iter((0..8).map(|it| format!(", o{it}: &mut {}", outputs[it])));
    let assign = |it| format!("*o{it} = acc * v{it} + v{}; ", it + 8);
    let closure = format!(
        "|acc{inputs}{parameters}| {{ {}acc }}",
        String::from_iter((0..8).map(assign))
    );
    let subject = subject(Layer::of(closure.leak()));
    let case = case(&subject, 21, 75, 136);
    subject.run_choices(case, &crate::packed::kernels(&subject, case, usize::MAX));
}
