//! Every recipe and type, over awkward data, shapes and placements.

use gemm_runtime::quantise::{Fp8Rule, MxRule, Quantiser, Recipe, ScaleLayout};
use gemm_runtime::{Buffer, Device, E2M1x2, E8M0, Element, F8E4M3, F8E5M2, bf16, f16};
use gemm_test_support::devices;

use crate::data::{Data, Input};
use crate::harness::{Case, Placement, fp8_recipes, i8_recipes, mx_recipes, nvfp4_recipes};
use crate::reference::Output;

/// Each ends within a unit, a block or a tile, or has nothing in it.
const SHAPES: [[usize; 2]; 11] = [
    [1, 1],
    [3, 15],
    [33, 48],
    [130, 150],
    [2, 657],
    [5, 2100],
    [128, 128],
    [257, 16],
    [0, 64],
    [5, 0],
    [0, 0],
];

pub struct Subject<In, Out> {
    pub device: Device,
    pub quantiser: Quantiser<In, Out>,
}

impl<In: Input, Out: Output> Subject<In, Out> {
    fn new(recipe: Recipe) -> Self {
        Self::on(devices::named(), recipe)
    }

    pub fn on(device: Device, recipe: Recipe) -> Self {
        let quantiser = Quantiser::load(&device, recipe).unwrap();
        Self { device, quantiser }
    }

    pub fn check<S: Element>(&self, case: &Case<In>, placement: Placement) {
        case.check_host::<Out, S>(self.quantiser.recipe());
        case.check_device::<Out, S>(&self.device, &self.quantiser, placement);
    }

    pub fn check_random<S: Element>(
        &self,
        [rows, k]: [usize; 2],
        data: Data,
        seed: usize,
        given: Option<f32>,
    ) {
        let shape = [rows, k.next_multiple_of(Out::PACKING)];
        let values = &data.values(shape, seed as u64);
        let label = format!("{data:?} data of seed {seed}");
        self.check::<S>(
            &Case {
                shape,
                values,
                given,
                label,
            },
            Placement::ALL[seed % 4],
        );
    }
}

fn check_recipes<In: Input, Out: Output, S: Element>(recipes: Vec<Recipe>) {
    for (turn, recipe) in recipes.into_iter().enumerate() {
        let subject = Subject::<In, Out>::new(recipe);
        // The simulator takes each shape in one placement, which changes with the recipe and type.
        let seeds = if subject.device.is_simulator() { 1 } else { 4 };
        let first = turn + size_of::<In>() / 2 + In::EXPONENTS[0] as usize % 2;
        for seed in first..first + seeds {
            for (index, shape) in SHAPES.into_iter().enumerate() {
                subject.check_random::<S>(shape, Data::Ordinary, seed + index, None);
            }
            for (index, data) in Data::ALL.into_iter().enumerate() {
                subject.check_random::<S>([35, 144], data, seed + index, None);
            }
        }
    }
}

macro_rules! for_each_input {
    ($($name:ident: $input:ty),*) => {$(
        mod $name {
            use super::*;

            #[test]
            fn to_fp8_with_f32_scales() {
                check_recipes::<$input, F8E4M3, f32>(fp8_recipes());
                check_recipes::<$input, F8E5M2, f32>(fp8_recipes());
            }

            #[test]
            fn to_i8() {
                check_recipes::<$input, i8, f32>(i8_recipes());
            }

            #[test]
            fn to_mx() {
                check_recipes::<$input, F8E4M3, E8M0>(mx_recipes());
                check_recipes::<$input, F8E5M2, E8M0>(mx_recipes());
                check_recipes::<$input, E2M1x2, E8M0>(mx_recipes());
            }

            #[test]
            fn to_nvfp4() {
                check_recipes::<$input, E2M1x2, F8E4M3>(nvfp4_recipes());
            }
        }
    )*};
}

for_each_input!(from_f16: f16, from_bf16: bf16, from_f32: f32);

#[test]
fn rows_of_every_length_class() {
    let subject = Subject::<bf16, F8E4M3>::new(Recipe::Row(Fp8Rule::Amax));
    // From one thread a row to a whole CTA, and then rows that are read twice.
    for (seed, k) in (6..=14)
        .map(|bits| 1 << bits)
        .chain([16_385, 40_007])
        .enumerate()
    {
        subject.check_random::<f32>([3, k], Data::Ordinary, seed, None);
    }
    for (seed, column) in [0, 16_383, 16_384, 32_999].into_iter().enumerate() {
        let mut values = vec![bf16::ONE; 33_000];
        values[column] = bf16::from_f32(-100.0);
        let label = format!("an outlier at {column}");
        let case = Case {
            shape: [1, 33_000],
            values: &values,
            given: None,
            label,
        };
        subject.check::<f32>(&case, Placement::ALL[seed]);
    }
}

#[test]
fn given_scales_are_used_and_unusable_ones_give_nan() {
    let tensor = Subject::<bf16, F8E4M3>::new(Recipe::Tensor(Fp8Rule::Amax));
    let integers = Subject::<f32, i8>::new(Recipe::Tensor(Fp8Rule::Amax));
    let nvfp4 = Subject::<f32, E2M1x2>::new(Recipe::Nvfp4(ScaleLayout::Swizzled));
    let least = 2_f32.powi(-126) / 2.0;
    let scales = [
        0.013,
        1e-5,
        300.0,
        9.7e36,
        least,
        3e38,
        least.next_down(),
        0.0,
        -1.0,
        f32::INFINITY,
        f32::NAN,
    ];
    for (seed, scale) in scales.into_iter().enumerate() {
        for data in [Data::Ordinary, Data::Extreme, Data::Broken] {
            tensor.check_random::<f32>([20, 140], data, seed, Some(scale));
            integers.check_random::<f32>([20, 140], data, seed, Some(scale));
            nvfp4.check_random::<F8E4M3>([20, 140], data, seed, Some(scale));
        }
    }
}

#[test]
fn every_f16_rounds_to_the_nearest_element() {
    let every = || (0..=u16::MAX).map(f16::from_bits);
    let values: Vec<_> = every().collect();
    let label = "every value".to_owned();
    let case = Case {
        shape: [256, 256],
        values: &values,
        given: Some(1.0),
        label,
    };
    Subject::<f16, F8E4M3>::new(Recipe::Tensor(Fp8Rule::Amax))
        .check::<f32>(&case, Placement::Dense);
    Subject::<f16, F8E5M2>::new(Recipe::Tensor(Fp8Rule::Amax))
        .check::<f32>(&case, Placement::Dense);
    Subject::<f16, i8>::new(Recipe::Tensor(Fp8Rule::Amax)).check::<f32>(&case, Placement::Dense);

    // A 4 in each block keeps its scale at 1.
    let small: Vec<_> = every().filter(|it| it.to_f32().abs() < 8.0).collect();
    let block = |chunk: &[f16]| [chunk, &[f16::from_f32(4.0); 16]].concat();
    let values: Vec<_> = small.chunks_exact(16).flat_map(block).collect();
    let case = Case {
        shape: [values.len() / 128, 128],
        values: &values,
        given: None,
        ..case
    };
    Subject::<f16, E2M1x2>::new(Recipe::Mx(MxRule::Ocp, ScaleLayout::Strided))
        .check::<E8M0>(&case, Placement::Dense);
}

#[test]
fn amaxes_on_either_side_of_each_boundary() {
    let near = |value: f32| [value.next_down(), value, value.next_up()];
    let sizes = (-149..=127).map(|exponent| 2_f64.powi(exponent));
    let amaxes = sizes.flat_map(|size| [1.0, 1.5, 1.75].map(|it| (it * size) as f32));
    let values: Vec<_> = amaxes.chain([3.39e38, f32::MAX]).flat_map(near).collect();
    let label = "one value a block".to_owned();
    let case = Case {
        shape: [values.len(), 1],
        values: &values,
        given: None,
        label,
    };
    for rule in [Fp8Rule::Amax, Fp8Rule::PowerOfTwo] {
        Subject::<f32, F8E4M3>::new(Recipe::Row(rule)).check::<f32>(&case, Placement::Dense);
        Subject::<f32, i8>::new(Recipe::Row(rule)).check::<f32>(&case, Placement::Dense);
    }
    let pairs: Vec<_> = values.iter().flat_map(|&it| [it, -it / 3.0]).collect();
    let case = Case {
        shape: [values.len(), 2],
        values: &pairs,
        ..case
    };
    for rule in [MxRule::Ocp, MxRule::RoundUp] {
        let recipe = Recipe::Mx(rule, ScaleLayout::Strided);
        Subject::<f32, F8E4M3>::new(recipe).check::<E8M0>(&case, Placement::Dense);
        Subject::<f32, F8E5M2>::new(recipe).check::<E8M0>(&case, Placement::Dense);
        Subject::<f32, E2M1x2>::new(recipe).check::<E8M0>(&case, Placement::Dense);
    }
}

#[test]
fn tensors_of_the_least_and_the_largest_values() {
    fn check<Out: Output, S: Element>(recipes: Vec<Recipe>) {
        for recipe in recipes {
            let subject = Subject::<f32, Out>::new(recipe);
            for amax in [1e-40, 6e-38, 1e-35, 1e-10, 3.39e38, f32::MAX] {
                // The second run of 16 is a block of NVFP4 with a far smaller scale.
                let values = [[amax, -amax, 0.0, amax / 3.0], [amax / 4096.0; 4]];
                let case = Case {
                    shape: [1, 32],
                    values: &values.map(|it| it.repeat(4)).concat(),
                    given: None,
                    label: format!("an amax of {amax:e}"),
                };
                subject.check::<S>(&case, Placement::Dense);
            }
        }
    }
    check::<F8E4M3, f32>(fp8_recipes());
    check::<F8E5M2, f32>(fp8_recipes());
    check::<E2M1x2, F8E4M3>(nvfp4_recipes());
}

#[test]
fn many_tiles() {
    let shape = if devices::named().is_simulator() {
        [260, 400]
    } else {
        [1100, 2896]
    };
    for (seed, recipe) in fp8_recipes().into_iter().step_by(2).enumerate() {
        Subject::<bf16, F8E4M3>::new(recipe).check_random::<f32>(
            shape,
            Data::Ordinary,
            seed / 2,
            None,
        );
    }
    for (seed, recipe) in mx_recipes().into_iter().skip(2).enumerate() {
        Subject::<bf16, E2M1x2>::new(recipe).check_random::<E8M0>(
            shape,
            Data::Ordinary,
            seed,
            None,
        );
    }
    for (seed, recipe) in nvfp4_recipes().into_iter().take(2).enumerate() {
        Subject::<bf16, E2M1x2>::new(recipe).check_random::<F8E4M3>(
            shape,
            Data::Ordinary,
            seed,
            None,
        );
    }
}

#[test]
#[ignore = "needs a GPU"]
fn heavy_offsets_past_four_gibibytes() {
    use gemm_runtime::quantise::QuantiseArgs;
    use gemm_runtime::{View, ViewMut};

    // One row, repeated by a pitch of 0, fills an output of 4.25 GiB.
    let (device, [rows, k]) = (devices::named(), [139_264, 32_768]);
    let values = Data::Ordinary.values::<bf16>([1, k], 0);
    let row = Buffer::from_slice(&device, 1, k, &values).unwrap();
    for recipe in [
        Recipe::Row(Fp8Rule::Amax),
        Recipe::Block1x128(Fp8Rule::Amax),
    ] {
        let wanted =
            gemm_runtime::quantise::host::quantise::<F8E4M3, f32>(recipe, [1, k], &values, None)
                .unwrap();
        let mut out = Buffer::<u8>::zeros(&device, rows, k).unwrap();
        let mut scales = Buffer::<f32>::zeros(&device, rows, wanted.scales.len()).unwrap();
        let input = View::strided(&row, 0, rows, k, 0).unwrap();
        let args = QuantiseArgs::<_, F8E4M3>::new(input, ViewMut::new(&mut out, rows, k).unwrap());
        let quantiser = Quantiser::load(&device, recipe).unwrap();
        quantiser
            .launch(&device, args.scales(scales.view_mut()))
            .unwrap();
        let elements: &[u8] = bytemuck::cast_slice(&wanted.elements);
        assert!(
            out.to_vec().unwrap().chunks(k).all(|row| row == elements),
            "{recipe}"
        );
        assert!(
            scales
                .to_vec()
                .unwrap()
                .chunks(wanted.scales.len())
                .all(|row| row == wanted.scales),
            "{recipe}"
        );
    }
}
