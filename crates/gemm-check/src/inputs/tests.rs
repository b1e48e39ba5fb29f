use std::collections::BTreeSet;

use gemm_dsl::Shape;

use super::*;
use crate::reference::Factor;

const SHAPE: Shape = Shape {
    m: 130,
    n: 260,
    k: 300,
};
const RECIPES: [&str; 6] = [
    "e4m3 * e5m2, scaling: tensor * row<f16>",
    "e5m2 * e4m3, scaling: block_1x128<bf16> * block_128x128, layout: col * row",
    "e4m3 * e2m1, scaling: mx * mx, scale_layout: swizzled * strided",
    "e2m1, scaling: nvfp4, layout: col * row, scale_layout: swizzled",
    "e2m1, scaling: nvfp4_single_scale",
    "bf16 * e2m1, scaling: none * mx",
];
const SCATTERED: ScalePlacement = ScalePlacement {
    major: Major::Col,
    offset: 3,
    padding: 5,
    gap: 2,
};

fn generate(declaration: &str, case: Case) -> Result<Inputs, CheckError> {
    let spec = format!("precision: {declaration}").parse().unwrap();
    Inputs::of(&spec, &case)
}

fn values(matrix: Matrix<'_>) -> Vec<f64> {
    let mut values = Vec::new();
    Factor::of(matrix).widen_into(&mut values).unwrap();
    values
}

#[test]
fn a_value_is_its_nibble_times_its_scales() {
    let mut b = generate("e2m1, scaling: nvfp4", Case::new(SHAPE))
        .unwrap()
        .b;
    b.memory.bytes_mut()[b.frame.index(17, 200)] = 0xD3;
    let scale = |row, col| if (row, col) == (200, 2) { 5.0 } else { 1.0 };
    b.scales.as_mut().unwrap().fill_with(scale);
    b.global_scale.as_mut().unwrap().fill_with(|_, _| 0.25);
    let b = b.matrix().unwrap();
    assert_eq!([b.get(34, 200), b.t().get(200, 35)], [1.875, -3.75]);
}

#[test]
fn normal_values_are_near_unit_size_wherever_their_scales_lie() {
    for declaration in RECIPES {
        let [dense, scattered] = [ScalePlacement::default(), SCATTERED]
            .map(|at| generate(declaration, Case::new(SHAPE).scales(at)).unwrap());
        for (dense, scattered) in [(dense.a, scattered.a), (dense.b, scattered.b)] {
            let [dense, scattered] = [dense, scattered].map(|it| values(it.matrix().unwrap()));
            let variance = dense.iter().map(|x| x * x).sum::<f64>() / dense.len() as f64;
            assert!((0.02..4.0).contains(&variance), "{declaration}: {variance}");
            assert!(dense == scattered, "{declaration}");
        }
    }
}

#[test]
fn a_band_of_rows_keeps_its_scales() {
    for declaration in RECIPES {
        let inputs = generate(declaration, Case::new(SHAPE)).unwrap();
        for whole in [inputs.a.matrix(), inputs.b.matrix()].map(Result::unwrap) {
            let band = whole.select_rows(17..130).t().select_rows(5..140).t();
            let (frame, values) = (Factor::of(band).frame(), values(band));
            for (row, col) in (0..113).flat_map(|row| (0..135).map(move |col| (row, col))) {
                assert_eq!(values[frame.index(row, col)], whole.get(row + 17, col + 5));
            }
        }
    }
}

#[test]
fn scales_vary_and_all_around_them_is_nan() {
    for declaration in RECIPES {
        for data in [Data::Normal, Data::Integers] {
            let case = Case::new(SHAPE).data(data).scales(SCATTERED);
            let InputScales { memory, grid } =
                generate(declaration, case).unwrap().b.scales.unwrap();
            let all = (0..grid.end() + GUARD_LEN).map(|index| memory.get(index));
            let scales: Vec<_> = all.filter(|it| !it.is_nan()).map(f64::to_bits).collect();
            assert_eq!(scales.len(), grid.rows * grid.cols, "{declaration}");
            assert!(BTreeSet::from_iter(scales).len() >= 3, "{declaration}");
        }
    }
}

#[test]
fn an_odd_packed_side_is_named() {
    let case = Case::new(Shape { m: 4, n: 7, k: 33 });
    let refusal = |declaration| generate(declaration, case).unwrap_err().to_string();
    assert_eq!(
        refusal("e2m1"),
        "`a` packs two e2m1 values in a byte along K, so K must be even, and it is 33"
    );
    assert!(refusal("e2m1, layout: col * row").ends_with("N must be even, and it is 7"));
    assert_eq!(
        refusal("f16 * q4_k"),
        "`b` has blocks of 256 q4_k values, so K must be a multiple of that, and it is 33"
    );
}
