//! What a quantiser writes goes straight into a multiplication.

use gemm_runtime::quantise::{Fp8Rule, MxRule, QuantiseArgs, Quantiser, Recipe, ScaleLayout, host};
use gemm_runtime::{Args, Buffer, Device, E2M1x2, E8M0, Element, F8E4M3, F8E5M2, Kernel, bf16};
use gemm_test_support::devices;

use crate::data::Data;
use crate::harness::is_swizzled;
use crate::reference::Output;

const M: usize = 40;
const N: usize = 136;
const K: usize = 304;

/// A matrix that was quantised on the device, and its values by the host's quantiser.
struct Operand<T, S> {
    elements: Buffer<T>,
    scales: Buffer<S>,
    global: Option<Buffer<f32>>,
    values: Vec<f32>,
}

impl<T: Output, S: Element> Operand<T, S> {
    fn new(device: &Device, recipe: Recipe, rows: usize) -> Self {
        let wide = Data::Ordinary.values::<bf16>([rows, K], rows as u64);
        let it = host::quantise::<T, S>(recipe, [rows, K], &wide, None).unwrap();
        let values = host::dequantise(recipe, [rows, K], &it.elements, &it.scales, it.global_scale);

        let [down, across] = recipe.scale_shape(rows, K);
        let input = Buffer::from_slice(device, rows, K, &wide).unwrap();
        let mut elements = Buffer::zeros(device, rows, K / T::PACKING).unwrap();
        let mut scales = Buffer::zeros(device, down, across).unwrap();
        let mut global = it
            .global_scale
            .map(|_| Buffer::zeros(device, 1, 1).unwrap());
        let mut args =
            QuantiseArgs::new(input.view(), elements.view_mut()).scales(scales.view_mut());
        if let Some(global) = &mut global {
            args = args.global_scale(global.view_mut());
        }
        Quantiser::load(device, recipe)
            .unwrap()
            .launch(device, args)
            .unwrap();
        Self {
            elements,
            scales,
            global,
            values: values.unwrap(),
        }
    }
}

fn check<A: Output, B: Output, S: Element>(precision: &str, recipes: [Recipe; 2]) {
    let device = devices::named();
    let [of_a, of_b] = recipes;
    let [layout_a, layout_b] = recipes.map(|it| {
        if is_swizzled(it) {
            "swizzled"
        } else {
            "strided"
        }
    });
    let declaration = format!(
        "precision: {precision} -> f32, scaling: {of_a} * {of_b}, scale_layout: {layout_a} * {layout_b}"
    );
    let kernel = Kernel::load_lazy(&device, &declaration.parse().unwrap()).unwrap();
    let (a, b) = (
        Operand::<A, S>::new(&device, of_a, M),
        Operand::<B, S>::new(&device, of_b, N),
    );
    let mut out = Buffer::from_slice(&device, M, N, &[f32::NAN; M * N]).unwrap();
    let mut args = Args::new(a.elements.view(), b.elements.view().t(), out.view_mut())
        .scale_a(a.scales.view())
        .scale_b(b.scales.view());
    if let Some(global) = &a.global {
        args = args.global_scale_a(global.view());
    }
    if let Some(global) = &b.global {
        args = args.global_scale_b(global.view());
    }
    kernel.launch(&device, args).unwrap();

    // Only f32 scales come with the FP8 tensor cores, whose sums are truncated.
    let bound = if size_of::<S>() == 4 && precision != "i8" {
        2_f64.powi(-8)
    } else {
        2_f64.powi(-15)
    };
    for (index, got) in out.to_vec().unwrap().into_iter().enumerate() {
        let (row, column) = (
            &a.values[index / N * K..][..K],
            &b.values[index % N * K..][..K],
        );
        let terms = row
            .iter()
            .zip(column)
            .map(|(&a, &b)| f64::from(a) * f64::from(b));
        let (exact, size) = terms.fold((0.0, 0.0), |(sum, size), term| {
            (sum + term, size + term.abs())
        });
        assert!(
            (f64::from(got) - exact).abs() <= bound * size,
            "{declaration}: element {index} is {got}, and not {exact}"
        );
    }
}

#[test]
fn fp8() {
    let rule = Fp8Rule::Amax;
    check::<F8E4M3, F8E5M2, f32>("e4m3 * e5m2", [Recipe::Tensor(rule), Recipe::Row(rule)]);
    check::<F8E4M3, F8E4M3, f32>(
        "e4m3",
        [Recipe::Block1x128(rule), Recipe::Block128x128(rule)],
    );
}

#[test]
fn integers() {
    let rule = Fp8Rule::Amax;
    check::<i8, i8, f32>("i8", [Recipe::Row(rule); 2]);
    check::<i8, i8, f32>("i8", [Recipe::Tensor(rule), Recipe::Row(rule)]);
}

#[test]
fn mx() {
    let recipes = [
        Recipe::Mx(MxRule::RoundUp, ScaleLayout::Strided),
        Recipe::Mx(MxRule::Ocp, ScaleLayout::Swizzled),
    ];
    check::<F8E4M3, E2M1x2, E8M0>("e4m3 * e2m1", recipes);
}

#[test]
fn nvfp4() {
    let recipes = [
        Recipe::Nvfp4(ScaleLayout::Swizzled),
        Recipe::Nvfp4SingleScale(ScaleLayout::Strided),
    ];
    check::<E2M1x2, E2M1x2, F8E4M3>("e2m1", recipes);
    check::<E2M1x2, E2M1x2, F8E4M3>("e2m1", [recipes[1], recipes[0]]);
}
