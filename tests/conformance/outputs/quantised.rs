//! A quantised `out` has the bytes and the scales that a `Quantiser` gives for the same f32 values.

use gemm_check::{Batch, Scalar, Trial};
use gemm_runtime::quantise::{Fp8Rule, QuantiseArgs, Quantiser, Recipe};
use gemm_runtime::tools::SpecExt;
use gemm_runtime::{Buffer, F8E4M3, F8E5M2};
use gemm_test_support::builds::available;
use gemm_test_support::sample::{buffer, poisoned};

use super::*;
use crate::routes::cross;

/// What multiplies each row: from subnormal values to infinite ones.
const GAINS: [f32; 9] = [1.0, 0.0, 1e-43, 1e-38, 1e-10, 3e4, 1e36, 3e38, f32::NAN];

/// The bits of every element of an output, with all NaNs alike.
fn bits(values: impl IntoIterator<Item = f64>) -> Vec<Option<u64>> {
    Vec::from_iter(
        values
            .into_iter()
            .map(|it| (!it.is_nan()).then(|| it.to_bits())),
    )
}

fn assert_matches_the_quantiser<T: Scalar + gemm_runtime::quantise::Narrow>(layers: &[Layer]) {
    let keys = cross(
        &[""],
        ", reduction: ",
        &available(&["none", "cluster(2)", "two_phase(2)"]),
    );
    for_each_tile(layers, BF16, &keys, |subject| {
        let (device, case) = (
            &subject.device,
            case(subject, 19, 300, 136).data(Data::Normal),
        );
        let mut inputs = Inputs::of(subject.kernel.spec(), &case).unwrap();
        let gain = inputs.epilogue.as_mut().unwrap().input_mut("gain").unwrap();
        gain.fill_with(|at| GAINS[at.row % GAINS.len()]);
        let outputs = Trial::of(device, inputs)
            .unwrap()
            .outputs(&subject.kernel)
            .unwrap();
        let size = |name| outputs.named(name).0.grid;
        let get = |name, row, col| outputs.get(name, Position { batch: 0, row, col });
        let all = |name| {
            let cols = size(name).cols;
            bits((0..19 * cols).map(|it| get(name, it / cols, it % cols)))
        };

        let values = buffer::<f32>(device, [19, size("h").cols], |row, col| {
            get("h", row, col) as f32
        });
        let mut elements = Buffer::<T>::zeros(device, 19, size("h").cols).unwrap();
        let mut scales = poisoned(device, 19, size("scale_out").cols);
        let args = QuantiseArgs::new(values.view(), elements.view_mut()).scales(scales.view_mut());
        let quantiser = Quantiser::load(device, Recipe::Block1x128(Fp8Rule::Amax)).unwrap();
        quantiser.launch(device, args).unwrap();
        let scales = bits(scales.to_vec().unwrap().into_iter().map(f64::from));
        assert!(all("scale_out") == scales, "{:?}", subject.kernel);
        let elements = bits(elements.to_vec().unwrap().into_iter().map(T::widen));
        assert!(all("out") == elements, "{:?}", subject.kernel);
    });
}

#[test]
fn of_e4m3() {
    let layers = [
        "|acc, gain: per_row<f32>, h: &mut matrix<f32>| { let v = gain * acc.clamp(-1.134, 30.0); *h = v; v }",
        "|[g, u], gain: per_row<f32>, h: &mut matrix<f32>| { let v = gain * tanh(silu(g) * u) * 1.13427; *h = v; v }",
    ];
    assert_matches_the_quantiser::<F8E4M3>(
        &layers.map(|it| Layer::of(it).with(Out::Quantised("e4m3"))),
    );
}

#[test]
fn of_e5m2_in_pairs() {
    let closure = "|[x, y], gain: per_row<f32>, h: &mut matrix<f32>| { *h = [y * gain, x * gain]; [y * gain, x * gain] }";
    let layer = Layer::of(closure).with(Out::Quantised("e5m2"));
    assert_matches_the_quantiser::<F8E5M2>(&[layer, layer.apart(128)]);
}

#[test]
fn with_no_epilogue() {
    let recipes = [
        "bf16 -> e4m3, scaling: none * none -> block_1x128",
        "e4m3 -> e4m3, scaling: block_1x128 * block_128x128 -> block_1x128, batch: grouped",
    ];
    for_each(&recipes, |subject| {
        let is_single = subject.kernel.spec().declared().batch == Batch::Single;
        let case = case(subject, 21, 300, 136).batches(if is_single { 1 } else { 3 });
        subject.run_choices(case, &crate::packed::kernels(subject, case, usize::MAX));
        verify(subject, case);
    });
}
