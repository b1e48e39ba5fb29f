//! Worked examples of the rules and the swizzle, on the host.

use gemm_runtime::quantise::host::{self, Quantised};
use gemm_runtime::quantise::{
    Fp8Rule, MxRule, Narrow, Recipe, ScaleLayout::Strided, ScaleLayout::Swizzled,
};
use gemm_runtime::{E2M1x2, E8M0, Element, F8E4M3, F8E5M2, Fp8, bf16};

use crate::harness::{fp8_recipes, i8_recipes, mx_recipes, nvfp4_recipes};

/// The scales of one row, and its values once quantised.
fn round_trip<T: Narrow, S: Element>(
    recipe: Recipe,
    values: &[f32],
) -> (Quantised<T, S>, Vec<f32>) {
    let shape = [1, values.len()];
    let it = host::quantise(recipe, shape, values, None).unwrap();
    let values = host::dequantise(recipe, shape, &it.elements, &it.scales, it.global_scale);
    (it, values.unwrap())
}

#[test]
fn fp8_scales() {
    let scale = |rule, amax: f32| {
        round_trip::<F8E4M3, f32>(Recipe::Row(rule), &[-amax])
            .0
            .scales[0]
    };
    assert_eq!(scale(Fp8Rule::Amax, 1344.0), 3.0);
    assert_eq!(scale(Fp8Rule::Amax, 0.0), f32::MIN_POSITIVE / 2.0);
    assert_eq!(scale(Fp8Rule::PowerOfTwo, 896.0), 2.0);
    assert_eq!(scale(Fp8Rule::PowerOfTwo, 897.0), 4.0);
    let (e5m2, _) = round_trip::<F8E5M2, f32>(Recipe::Tensor(Fp8Rule::Amax), &[57_344.0]);
    assert_eq!(e5m2.scales, [1.0]);
}

#[test]
fn integers_are_symmetric_and_ties_go_to_even() {
    let values = [-254.0, 254.0, 1.0, 3.0, -5.0, 6.9];
    let (it, _) = round_trip::<i8, f32>(Recipe::Row(Fp8Rule::Amax), &values);
    assert_eq!(
        (it.scales, it.elements),
        (vec![2.0], vec![-127, 127, 0, 2, -2, 3])
    );
    let (recipe, values) = (
        Recipe::Tensor(Fp8Rule::Amax),
        [-1e3, f32::INFINITY, f32::NAN],
    );
    let given = host::quantise::<i8, f32>(recipe, [1, 3], &values, Some(1.0)).unwrap();
    assert_eq!(given.elements, [-127, 127, 0]);
    let blocks =
        host::quantise::<i8, f32>(Recipe::Block1x128(Fp8Rule::Amax), [1, 3], &values, None);
    assert!(
        blocks
            .unwrap_err()
            .to_string()
            .contains("is i8, and needs to be e4m3 or e5m2")
    );
}

/// Holds every recipe with an f32 or e8m0 scale to half a step of its elements.
fn assert_round_trips(amax: f32) {
    fn check<T: Narrow, S: Element>(recipes: Vec<Recipe>, amax: f32, error: f32) {
        for recipe in recipes {
            // This rule saturates by design.
            let is_ocp = matches!(recipe, Recipe::Mx(MxRule::Ocp, _));
            let error = if is_ocp { 2.0 * error } else { error };
            let values = round_trip::<T, S>(recipe, &[amax, -amax, 0.0, 0.0]).1;
            assert!(
                (values[0] / amax - 1.0).abs() <= error && values[1..] == [-values[0], 0.0, 0.0],
                "{recipe:?} makes {values:?} of {amax:e}"
            );
        }
    }
    check::<F8E4M3, f32>(fp8_recipes(), amax, 1.0 / 16.0);
    check::<F8E5M2, f32>(fp8_recipes(), amax, 1.0 / 8.0);
    check::<i8, f32>(i8_recipes(), amax.max(1e-36), 1.0 / 60.0);
    check::<F8E4M3, E8M0>(mx_recipes(), amax, 1.0 / 16.0);
    check::<F8E5M2, E8M0>(mx_recipes(), amax, 1.0 / 8.0);
    check::<E2M1x2, E8M0>(mx_recipes(), amax, 1.0 / 4.0);
    check::<E2M1x2, F8E4M3>(vec![Recipe::Nvfp4(Strided)], amax, 1.0 / 4.0);
}

#[test]
fn tiny_blocks_are_as_accurate_as_any() {
    for amax in [1.3, 1e-10, 1e-30, 1e-35, 6e-38, 1e-38] {
        assert_round_trips(amax);
    }
    let (_, subnormal) = round_trip::<F8E4M3, f32>(Recipe::Row(Fp8Rule::Amax), &[1e-40]);
    assert!((subnormal[0] / 1e-40 - 1.0).abs() < 1.0 / 16.0);
}

#[test]
fn the_largest_values_stay_finite() {
    for amax in [2.9e38, 3.2e38, 3.39e38, f32::MAX] {
        assert_round_trips(amax);
    }
    // The nearest element is 36, and the product of that and the scale is too large.
    let (recipe, scale) = (Recipe::Tensor(Fp8Rule::Amax), Some(9.7e36));
    let it = host::quantise::<F8E4M3, f32>(recipe, [1, 1], &[3.39e38_f32], scale).unwrap();
    assert_eq!(it.elements[0].value(), 32.0);
}

#[test]
fn the_mx_rules_differ_where_the_amax_would_saturate() {
    let values = [7.0, 2.5, -0.25, 0.75];
    let quantised = |rule| round_trip::<E2M1x2, E8M0>(Recipe::Mx(rule, Strided), &values).1;
    assert_eq!(quantised(MxRule::Ocp), [6.0, 2.0, -0.0, 1.0]);
    assert_eq!(quantised(MxRule::RoundUp), [8.0, 2.0, -0.0, 1.0]);
}

#[test]
fn nvfp4_scales() {
    let mut values = [0.0; 64];
    (values[0], values[16], values[48]) = (5376.0, 36.0, 1e-6);
    let (it, quantised) = round_trip::<E2M1x2, F8E4M3>(Recipe::Nvfp4(Strided), &values);
    let scales: Vec<_> = it.scales.into_iter().map(Fp8::value).collect();
    assert_eq!(
        (it.global_scale, &scales[..]),
        (Some(2.0), &[448.0, 3.0, 1.0, 1.0 / 512.0][..])
    );
    assert_eq!([0, 16, 48].map(|at| quantised[at]), [5376.0, 36.0, 0.0]);
}

#[test]
fn zeros_stay_zero_and_nothing_else_hides_a_nan_or_an_infinity() {
    fn check<T: Narrow, S: Element>(recipes: Vec<Recipe>) {
        for recipe in recipes {
            assert_eq!(
                round_trip::<T, S>(recipe, &[0.0; 2]).1,
                [0.0; 2],
                "{recipe:?}"
            );
            for special in [f32::NAN, f32::INFINITY, f32::NEG_INFINITY] {
                let values = round_trip::<T, S>(recipe, &[1.0, special]).1;
                assert!(
                    values.iter().all(|it| it.is_nan()),
                    "{recipe:?} gives {values:?}"
                );
            }
        }
    }
    check::<F8E4M3, f32>(fp8_recipes());
    check::<i8, f32>(i8_recipes());
    check::<F8E5M2, E8M0>(mx_recipes());
    check::<E2M1x2, E8M0>(mx_recipes());
    check::<E2M1x2, F8E4M3>(nvfp4_recipes());
}

#[test]
fn scales_stored_narrower_dequantise() {
    let (elements, scales) = (
        [2.0, -3.0].map(F8E4M3::nearest),
        [0.5, 8.0].map(bf16::from_f32),
    );
    let values = host::dequantise(Recipe::Row(Fp8Rule::Amax), [2, 1], &elements, &scales, None);
    assert_eq!(values.unwrap(), [1.0, -24.0]);
}

#[test]
fn the_swizzle_puts_scales_in_their_known_places() {
    let grid = [130, 5];
    let scales: Vec<_> = (1..=650).map(|number| number as f32).collect();
    let swizzled = host::swizzle(grid, &scales).unwrap();
    assert_eq!([swizzled.len(), host::swizzled_len(grid)], [2048; 2]);
    assert_eq!(Recipe::Nvfp4(Swizzled).scale_shape(130, 66), [256, 8]);
    for (row, column, place) in [
        (1, 0, 16),
        (32, 0, 4),
        (127, 3, 511),
        (0, 4, 512),
        (129, 4, 1552),
    ] {
        assert_eq!(swizzled[place], scales[row * 5 + column]);
    }
    assert_eq!(swizzled.iter().filter(|&&it| it == 0.0).count(), 2048 - 650);
    assert_eq!(host::unswizzle(grid, &swizzled).unwrap(), scales);
}
