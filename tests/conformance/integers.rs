//! `i8 * i8`: every result comes from the exact sum, however K is split.

use gemm_check::{Case, Placement, ScalePlacement};
use gemm_runtime::tools::KernelExt;
use gemm_runtime::{Args, Buffer, Device, Element, Matmul, gemm_kernel};
use gemm_test_support::builds::by_build;
use gemm_test_support::sample::{elements, garbage, poisoned, same_bits};

use crate::harness::{Subject, assert_refuses, device, kernels_and_splits, shape};
use crate::routes::closures::{BIAS, EVERY_INPUT, GATED};
use crate::routes::{
    EVERY_REDUCTION, LAYOUTS, RAGGED_K, cross, for_each, two_tiles, with_each_closure,
    with_each_reduction, with_each_tile,
};

const EXACT: &str = "i8 -> i32";
const ROWWISE: &str = "i8 -> f32, scaling: rowwise";
const MAX_K: usize = 131_071;

gemm_kernel! {
    struct Exact { precision: i8 -> i32, tile: 16x64x128 }
}

/// Large values, with one sign in each row. Their sums pass 2²⁴ at a K of 1,400, and half are negative.
fn value(row: usize, k: usize) -> i8 {
    let magnitude = ((row * 7 + k * k + row * k) % 101 % 16) as i8;
    [i8::MAX - magnitude, i8::MIN + magnitude][row % 2]
}

fn scale(row: usize) -> f32 {
    0.013 * (1 + row % 11) as f32
}

/// Operands of [`value`], their [`scale`]s, and their product.
struct Product {
    size: [usize; 3],
    operands: [Buffer<i8>; 2],
    scales: [Buffer<f32>; 2],
    sums: Vec<i32>,
}

impl Product {
    fn new(device: &Device, size @ [m, n, k]: [usize; 3]) -> Self {
        let values = |rows| Vec::from_iter((0..rows * k).map(|at| value(at / k, at % k)));
        let [a, b] = [m, n].map(values);
        let sum = |at: usize| {
            let terms = a[at / n * k..][..k].iter().zip(&b[at % n * k..][..k]);
            terms.map(|(&a, &b)| i32::from(a) * i32::from(b)).sum()
        };
        let scales =
            |rows| Buffer::from_slice(device, rows, 1, &elements(rows, 1, |row, _| scale(row)));
        Self {
            size,
            sums: (0..m * n).map(sum).collect(),
            operands: [(m, &a), (n, &b)]
                .map(|(rows, it)| Buffer::from_slice(device, rows, k, it).unwrap()),
            scales: [m, n].map(|rows| scales(rows).unwrap()),
        }
    }

    /// The manual's formula, to the bit.
    fn scaled(&self) -> Vec<f32> {
        let [m, n, _] = self.size;
        let element = |at: usize| self.sums[at] as f32 * scale(at / n) * scale(at % n);
        (0..m * n).map(element).collect()
    }

    fn args<'a, T: Element>(&'a self, out: &'a mut Buffer<T>) -> Args<'a> {
        let ([a, b], [scale_a, scale_b]) = (&self.operands, &self.scales);
        let args = Args::new(a.view(), b.view().t(), out.view_mut());
        match std::any::TypeId::of::<T>() == std::any::TypeId::of::<i32>() {
            true => args,
            false => args.scale_a(scale_a.view()).scale_b(scale_b.view()),
        }
    }

    fn output<T: Element>(&self, device: &Device, poison: T) -> Buffer<T> {
        let [m, n, _] = self.size;
        Buffer::from_slice(device, m, n, &vec![poison; m * n]).unwrap()
    }

    fn assert_every_choice_gives<T: Element>(&self, subject: &Subject, expected: &[T], poison: T) {
        let (Subject { device, kernel, .. }, [m, n, k]) = (subject, self.size);
        let bytes = kernel.max_workspace_bytes(&self.args(&mut self.output(device, poison)), m);
        let mut workspace = garbage(device, bytes.unwrap());
        for choice in kernels_and_splits(kernel, shape(m as u32, n as u32, k as u32)) {
            let mut out = self.output(device, poison);
            let launch = kernel.launch_choice(device, self.args(&mut out), &mut workspace, choice);
            launch.unwrap_or_else(|error| panic!("{kernel:?}, {choice:?}: {error}"));
            assert!(
                same_bits(&out.to_vec().unwrap(), expected),
                "{kernel:?}, {choice:?}"
            );
        }
    }
}

/// `auto`, and each reduction with each tile.
fn every_way(recipe: &str) -> Vec<String> {
    let mut recipes = with_each_reduction(&with_each_tile(&[recipe]), &EVERY_REDUCTION);
    recipes.push(recipe.to_owned());
    recipes
}

const LONG: [usize; 3] = [70, 75, 2100];

#[test]
fn sums_that_f32_cannot_hold_are_exact_under_every_reduction() {
    for_each(&every_way(EXACT), |subject| {
        let product = Product::new(&subject.device, LONG);
        let is_inexact = |sum: &&i32| **sum as f32 as i32 != **sum;
        assert!(product.sums.iter().filter(is_inexact).count() > product.sums.len() / 4);
        product.assert_every_choice_gives(subject, &product.sums, i32::MIN);
    });
}

#[test]
fn every_reduction_scales_the_whole_sum_and_gives_the_same_bits() {
    let recipe = format!("{ROWWISE}, determinism: batch_invariant");
    for_each(&every_way(&recipe), |subject| {
        let product = Product::new(&subject.device, LONG);
        product.assert_every_choice_gives(subject, &product.scaled(), f32::NAN);
    });
}

#[test]
fn the_largest_sums_fit_and_a_longer_k_is_refused() {
    let device = device();
    let kernel = Exact::load_lazy(&device).unwrap();
    let multiply = |k: usize| {
        let rows = [vec![i8::MIN; k], vec![i8::MAX; k]].concat();
        let x = Buffer::from_slice(&device, 2, k, &rows).unwrap();
        let mut y = Buffer::from_slice(&device, 2, 2, &[7; 4]).unwrap();
        let (a, b, out) = (x.view(), x.view().t(), y.view_mut());
        let launch = kernel.launch(&device, ExactArgs { a, b, out });
        (launch.map_err(|it| it.to_string()), y.to_vec().unwrap())
    };
    let sums = [128 * 128, -128 * 127, -128 * 127, 127 * 127].map(|it| it * MAX_K as i32);
    assert_eq!(multiply(MAX_K), (Ok(()), sums.into()));
    let (refusal, untouched) = multiply(MAX_K + 1);
    assert!(refusal.unwrap_err().contains("at most 131071 columns"));
    assert_eq!(untouched, [7; 4]);
}

#[test]
fn matmul_takes_integers_with_and_without_scales() {
    let device = device();
    let (matmul, product) = (Matmul::new(&device), Product::new(&device, [5, 40, 2100]));
    let (mut sums, mut scaled) = (product.output(&device, i32::MIN), poisoned(&device, 5, 40));
    let [scale_a, scale_b] = &product.scales;
    let swapped = product
        .args(&mut scaled)
        .scale_a(scale_b.view())
        .scale_b(scale_a.view());
    let refusal = matmul.launch(&device, swapped);
    assert_refuses(refusal, &scaled, "scale_a", "5x1 f32 for `row`");
    matmul.launch(&device, product.args(&mut sums)).unwrap();
    matmul.launch(&device, product.args(&mut scaled)).unwrap();
    assert_eq!(sums.to_vec().unwrap(), product.sums);
    assert_eq!(scaled.to_vec().unwrap(), product.scaled());
}

#[test]
fn every_scaling_and_output() {
    let recipes = [
        "i8",
        EXACT,
        "i8 -> f16, scaling: tensorwise",
        "i8 -> f64, scaling: none * row",
        "i8 -> e4m3, scaling: row<f16> * tensor<bf16>",
        "i8 -> f32, scaling: tensor * row<bf16>",
    ];
    for_each(&with_each_tile(&recipes), |subject| {
        for k in [0, RAGGED_K] {
            subject.verify(Case::new(two_tiles(subject, 139, k)));
        }
    });
}

#[test]
fn every_layout_at_any_alignment() {
    let recipes = cross(&[EXACT, "i8, scaling: rowwise"], ", layout: ", &LAYOUTS);
    for_each(&recipes, |subject| {
        let case = Case::new(shape(75, 131, 203));
        subject.verify(case);
        let odd = Placement {
            offset: 1,
            padding: 3,
        };
        let sparse = ScalePlacement {
            offset: 1,
            padding: 2,
            ..Default::default()
        };
        subject.verify(case.all(odd).scales(sparse));
    });
}

#[test]
fn every_kernel_of_auto_gives_the_same_bits() {
    for_each(&[EXACT, "i8, scaling: rowwise"], |subject| {
        let mut shapes = vec![shape(3, 200, 1100), shape(229, 300, 330)];
        shapes.extend((!subject.device.is_simulator()).then(|| shape(2100, 2600, 1100)));
        for shape in shapes {
            let hashes = subject.run_every_choice(Case::new(shape));
            assert!(hashes.iter().all(|&it| it == hashes[0]), "{shape}");
        }
    });
}

#[test]
fn epilogues_see_the_scaled_sums() {
    let recipes = with_each_closure(&[ROWWISE], &[BIAS, EVERY_INPUT, GATED]);
    let others = [
        format!("i8, epilogue: {BIAS}"),
        "i8, scaling: row * tensor, epilogue: |[gate, up]| silu(gate) * up".to_owned(),
        "i8, scaling: rowwise, epilogue: |[gate, up]| silu(gate) * up".to_owned(),
        "i8, scaling: rowwise, epilogue: |acc| sin(acc / 64.0)".to_owned(),
    ];
    let recipes = with_each_tile(&[recipes, others.into()].concat());
    for_each(
        &with_each_reduction(&recipes, &["none", "two_phase(2)"]),
        |subject| {
            subject.verify(Case::new(two_tiles(subject, 139, 266)));
        },
    );
}

#[test]
fn batches_and_groups_have_their_own_scales() {
    let recipes = [EXACT, ROWWISE, "i8, scaling: tensorwise, layout: col * row"];
    let recipes = cross(&recipes, ", batch: ", &["strided", "grouped"]);
    let reductions = ["auto", by_build("cluster(2)", "none"), "atomic(2)"];
    for_each(&with_each_reduction(&recipes, &reductions), |subject| {
        for m in [9, 210] {
            subject.verify(Case::new(shape(m, 75, 266)).batches(3));
        }
    });
}
