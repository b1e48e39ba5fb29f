//! Epilogues that finish a layer: further outputs, reductions, indices, pairs out, folds and a
//! quantised `out`. Every element of every output is checked.

mod determinism;
mod kernels;
mod known;
mod placements;
mod quantised;
mod typed;

use gemm_check::{Case, Data, Inputs, Outputs, Position};
use gemm_runtime::Spec;
use gemm_runtime::tools::SpecExt;
use gemm_test_support::builds::by_build;
use gemm_test_support::devices::forced_arch;
use rayon::prelude::*;

use crate::harness::{Subject, shape};
use crate::routes::{for_each, spec};

/// An epilogue, with the keys that belong to it.
#[derive(Clone, Copy)]
struct Layer {
    closure: &'static str,
    pair_distance: u32,
    out: Out,
}

#[derive(Clone, Copy, PartialEq)]
enum Out {
    Rounded(&'static str),
    Quantised(&'static str),
}

/// The types of `a` and `b`, and their scales with any other keys that say how they are stored.
type Format = [&'static str; 3];

const BF16: Format = ["bf16", "none * none", ""];

// These have only exactly rounded operations, so that integers leave one right answer.
const NORM: Layer = Layer::of(
    "|acc, x: matrix<bf16>, gamma: per_col<bf16>, h: &mut matrix<bf16>, squares: &mut row_sum| \
    { let v = 0.0625 * acc + x; *h = v; *squares = v * v; v * gamma }",
);
/// It has no `out`. A column or a row of padding would win each maximum, and add to each sum.
const REDUCTIONS: Layer = Layer::of(
    "|acc, x: matrix<f16>, sum: &mut row_sum, top: &mut row_max, lse: &mut row_logsumexp, \
    best: &mut row_argmax, columns: &mut col_sum, amax: &mut max_abs| { let v = acc + x; \
    *sum = v + 1.0; *top = -abs(v); *lse = -0.03125 * abs(v); *best = -abs(v); \
    *columns = v + row_index + 1.0; *amax = col_index / (abs(v) + 0.5); }",
);
const ROTATION: Layer = Layer::of(
    "|[x, y], position: per_row<i32>, c: per_col<f32>, bias @ [bx, by]: per_col<bf16>, h: &mut matrix<f32>| \
    { *h = [y + by, x + col_index]; [x * c - y * position + bx, x + y * c + row_index] }",
)
.apart(64);
const HEADS: Layer = Layer::of(
    "|acc, w: per_col<f16>| { let v = acc - block_max(-abs(acc), 32); v * w + block_sum(v + 1.0, 128) }",
)
.with(Out::Rounded("f32"));
const QUANTISED: Layer = Layer::of(
    "|[gate, up], r: per_row<f32>, amax: &mut max_abs| { let v = relu(gate) * up * r + 1.0; *amax = v; v }",
)
.with(Out::Quantised("e4m3"));
const MIXTURE: Layer = Layer::of(
    "|[x, y], m @ [mx, my]: matrix<bf16>, label: per_col<i32>, h: &mut matrix<f16>, best: &mut row_argmax, \
    columns: &mut col_sum| { let s = block_sum(x + 1.0, 32); *h = [s + label, x]; *best = y - mx; \
    *columns = y + my + 1.0; [x + s, y - block_max(my, 64)] }",
)
.apart(32)
.with(Out::Quantised("e5m2"));

const LAYERS: [Layer; 6] = [NORM, REDUCTIONS, ROTATION, HEADS, QUANTISED, MIXTURE];

impl Layer {
    const fn of(closure: &'static str) -> Self {
        Self {
            closure,
            pair_distance: 1,
            out: Out::Rounded("bf16"),
        }
    }

    const fn apart(self, pair_distance: u32) -> Self {
        Self {
            pair_distance,
            ..self
        }
    }

    const fn with(self, out: Out) -> Self {
        Self { out, ..self }
    }

    /// What follows `precision:`, with `keys`, each after its comma. f64 has no quantised `out`.
    fn recipe(self, [types, scaling, stored]: Format, keys: &str) -> String {
        let (out, scales) = match self.out {
            _ if types == "f64" => ("f64", ""),
            Out::Rounded(out) => (out, ""),
            Out::Quantised(out) => (out, " -> block_1x128"),
        };
        format!(
            "{types} -> {out}, scaling: {scaling}{scales}{stored}{keys}, pair_distance: {}, epilogue: {}",
            self.pair_distance, self.closure
        )
    }

    /// The same with a tile of at most these rows, and the first of a few widths and depths that it allows.
    fn tiled(self, format: Format, keys: &str, rows: u32) -> String {
        let arch = forced_arch().map_or(String::new(), |arch| format!(", arch: {arch}"));
        let sizes = [rows, rows / 2].into_iter().flat_map(|m| {
            [64, 128, 256]
                .into_iter()
                .flat_map(move |n| [128, 64, 32, 16].map(|k| [m, n, k]))
        });
        let recipes =
            sizes.map(|[m, n, k]| self.recipe(format, &format!("{keys}, tile: {m}x{n}x{k}{arch}")));
        let mut refusals = String::new();
        for recipe in recipes {
            match format!("precision: {recipe}").parse::<Spec>() {
                Ok(_) => return recipe,
                Err(refusal) => refusals += &format!("{refusal}\n"),
            }
        }
        panic!("no tile takes this epilogue:\n{refusals}")
    }
}

/// The rows of a large tile and of a small one.
fn heights() -> [u32; 2] {
    [by_build(128, 64), 16]
}

/// Runs `verify` on each layer with each of `keys`, in a large tile and in a small one.
fn for_each_tile(
    layers: &[Layer],
    format: Format,
    keys: &[impl AsRef<str> + Sync],
    verify: impl Fn(&Subject) + Sync,
) {
    let each = (layers.par_iter())
        .flat_map(|layer| keys.par_iter().map(move |keys| (layer, keys.as_ref())));
    each.for_each(|(layer, keys)| {
        for_each(
            &heights().map(|rows| layer.tiled(format, keys, rows)),
            &verify,
        );
    });
}

const UNSPLIT: [&str; 1] = [", reduction: none"];

/// The layer with every key left to `auto`.
fn subject(layer: Layer) -> Subject {
    Subject::of(&spec(&layer.recipe(BF16, "")))
}

/// Two tiles along each side, of which the last is ragged.
fn ragged(subject: &Subject, k: u32) -> Case {
    let tile = subject.kernel.spec().declared().tile.unwrap();
    case(subject, tile.m + 5, tile.n + 11, k)
}

/// The least shape from this one up that the subject takes, on integers.
fn case(subject: &Subject, m: u32, n: u32, k: u32) -> Case {
    Case::new(subject.whole_bytes(shape(m, n, k))).data(Data::Integers)
}

/// On normal data, on integers, and on ties, NaNs and infinities.
fn verify(subject: &Subject, case: Case) {
    subject.verify(case);
    subject.run_edited(case.data(Data::Integers), Inputs::add_extremes);
}

fn first_row(outputs: &Outputs, name: &str, col: usize) -> f64 {
    let (batch, row) = (0, 0);
    outputs.get(name, Position { batch, row, col })
}
