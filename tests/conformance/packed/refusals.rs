//! What `pack` and a launch refuse, and how they say so.

use gemm_runtime::{AnyView, Args, Buffer, Device, Element, Error, Kernel, PackArgs, Packed, bf16};
use gemm_test_support::sample::{garbage, poisoned};

use crate::harness::{assert_refuses, device, load};

const N: usize = 6;
const K: usize = 40;
const U4: &str = "precision: bf16 * u4 -> f32, scaling: none * group_16";

/// Weights for [`U4`], and a kernel for them.
struct Layer {
    device: Device,
    kernel: Kernel,
    codes: Buffer<u8>,
    scales: Buffer<f32>,
    zeros: Buffer<u8>,
}

impl Layer {
    fn new(device: Device) -> Self {
        Self {
            kernel: load(&device, U4),
            codes: zeros(&device, N, K / 2),
            scales: zeros(&device, N, 3),
            zeros: zeros(&device, N, 3),
            device,
        }
    }

    fn args(&self) -> PackArgs<'_> {
        self.with_codes(self.codes.view())
    }

    fn with_codes<'a>(&'a self, codes: impl Into<AnyView<'a>>) -> PackArgs<'a> {
        let args = PackArgs::new(codes).scale_b(self.scales.view());
        args.zero_b(self.zeros.view())
    }

    fn pack(&self, args: PackArgs<'_>) -> Packed {
        self.kernel.pack(&self.device, args).unwrap()
    }

    #[track_caller]
    fn assert_not_packed(&self, args: PackArgs<'_>, culprit: &str, says: &str) {
        assert_not_packed(&self.device, &self.kernel, args, culprit, says);
    }
}

fn zeros<T: Element>(device: &Device, rows: usize, cols: usize) -> Buffer<T> {
    Buffer::zeros(device, rows, cols).unwrap()
}

#[track_caller]
fn assert_not_packed(
    device: &Device,
    kernel: &Kernel,
    args: PackArgs<'_>,
    culprit: &str,
    says: &str,
) {
    let message = kernel.pack(device, args).expect_err(says).to_string();
    assert!(
        message.contains(&format!("`{culprit}` is")) && message.contains(says),
        "not of `{culprit}` and `{says}`: {message}"
    );
}

#[test]
fn pack_takes_weights_only_as_they_are_stored() {
    let layer = Layer::new(device());
    let (device, packed) = (&layer.device, layer.pack(layer.args()));
    let (signed, turned) = (zeros::<i8>(device, N, K / 2), zeros::<u8>(device, K / 2, N));
    let (stacked, endless) = (
        zeros::<u8>(device, 2 * N, K / 2),
        zeros::<u8>(device, 0, 1 << 30),
    );
    let batches = stacked.view().batched(2).unwrap();
    for (codes, says) in [
        (AnyView::from(packed.view()), "packed already"),
        (signed.view().into(), "u8, for u4 weights"),
        (turned.view().t().into(), "a row for each of N"),
        (batches.into(), "has no `batch`"),
        (endless.view().into(), "at most 2147483647 a side"),
    ] {
        layer.assert_not_packed(layer.with_codes(codes), "b", says);
    }
    let gguf = load(device, "precision: bf16 * q4_0");
    let bare = PackArgs::new(layer.codes.view());
    assert_not_packed(device, &gguf, bare, "b", "which have 18 bytes");
    let unpacked = load(device, "precision: bf16 * e4m3");
    assert_not_packed(device, &unpacked, bare, "kernel", "`layout: row * packed`");
}

#[test]
fn pack_takes_exactly_the_scales_and_zero_points_that_are_declared() {
    let layer = Layer::new(device());
    let (device, bare) = (&layer.device, PackArgs::new(layer.codes.view()));
    let (short, halves) = (zeros::<f32>(device, N, 2), zeros::<bf16>(device, N, 3));
    let (one, few) = (zeros::<f32>(device, 1, 1), zeros::<u8>(device, N - 1, 3));
    for (args, culprit, says) in [
        (bare.zero_b(layer.zeros.view()), "scale_b", "missing"),
        (bare.scale_b(layer.scales.view()), "zero_b", "missing"),
        (layer.args().scale_b(short.view()), "scale_b", "6x3"),
        (layer.args().scale_b(halves.view()), "scale_b", "f32"),
        (layer.args().zero_b(few.view()), "zero_b", "6x3"),
        (layer.args().zero_b(layer.scales.view()), "zero_b", "u8"),
        (
            layer.args().global_scale_b(one.view()),
            "global_scale_b",
            "group_16",
        ),
    ] {
        layer.assert_not_packed(args, culprit, says);
    }
    let signed = load(device, &U4.replace("u4", "i4"));
    assert_not_packed(device, &signed, layer.args(), "zero_b", "`b` is i4");
    let unscaled = load(device, "precision: bf16 * u4");
    let scaled = bare.scale_b(layer.scales.view());
    assert_not_packed(device, &unscaled, scaled, "scale_b", "none");
    assert_not_packed(
        device,
        &unscaled,
        bare.g_idx(&[0; K]),
        "g_idx",
        "none * none",
    );
}

#[test]
fn a_zero_point_that_no_code_can_equal_is_found_anywhere() {
    let mut layer = Layer::new(device());
    for at in [0, 10, 3 * N - 1] {
        let values = Vec::from_iter((0..3 * N).map(|index| if index == at { 16 } else { 15 }));
        layer.zeros.copy_from_slice(&values).unwrap();
        layer.assert_not_packed(layer.args(), "zero_b", "16 somewhere");
    }
}

#[test]
fn g_idx_must_give_each_group_its_size() {
    let layer = Layer::new(device());
    let edited = |k: usize, group| {
        let mut groups = Vec::from_iter((0..K as i32).map(|k| k / 16));
        groups[k] = group;
        groups
    };
    for (groups, says) in [
        (vec![0; K - 1], "39 values"),
        (edited(0, 0).repeat(2), "80 values"),
        (edited(20, 0), "17 values in group 0"),
        (edited(3, 2), "15 values in group 0"),
        (edited(39, 3), "7 values in group 2"),
        (edited(0, -1), "in group -1"),
        (edited(0, i32::MAX), "groups 0 to 2"),
    ] {
        layer.assert_not_packed(layer.args().g_idx(&groups), "g_idx", says);
    }
}

#[test]
fn memory_of_another_device_is_refused() {
    let (layer, other) = (Layer::new(device()), Layer::new(Device::simulator()));
    for (args, culprit) in [
        (layer.with_codes(other.codes.view()), "b"),
        (layer.args().scale_b(other.scales.view()), "scale_b"),
        (layer.args().zero_b(other.zeros.view()), "zero_b"),
    ] {
        layer.assert_not_packed(args, culprit, "");
    }
    let (x, mut y) = (
        zeros::<bf16>(&layer.device, 2, K),
        poisoned(&layer.device, 2, N),
    );
    let foreign = other.pack(other.args());
    let args = Args::new(x.view(), foreign.view(), y.view_mut());
    assert_refuses(layer.kernel.launch(&layer.device, args), &y, "b", "");
}

#[test]
fn a_launch_takes_only_weights_that_were_packed_for_its_types() {
    let layer = Layer::new(device());
    let (device, w) = (&layer.device, layer.pack(layer.args()));
    let (x, mut y) = (zeros::<bf16>(device, 2, K), poisoned(device, 2, N));
    for (declaration, says) in [
        (U4.replace("u4", "i4"), "needs to be i4"),
        (U4.replace("group_16", "group_32"), "group_32"),
        (U4.replace("group_16", "group_16<bf16>"), "group_16<bf16>"),
        (
            "precision: bf16 -> f32".to_owned(),
            "the layout is not `packed`",
        ),
    ] {
        let args = Args::new(x.view(), w.view(), y.view_mut());
        assert_refuses(
            load(device, &declaration).launch(device, args),
            &y,
            "b",
            says,
        );
    }
    let halves = zeros::<gemm_runtime::f16>(device, 2, K);
    let args = Args::new(halves.view(), w.view(), y.view_mut());
    let launched = load(device, &U4.replace("bf16", "f16")).launch(device, args);
    assert_refuses(launched, &y, "b", "packed to multiply in bf16");

    let args = Args::new(x.view(), layer.codes.view().t(), y.view_mut());
    assert_refuses(layer.kernel.launch(device, args), &y, "b", "`pack`");
    let args = Args::new(x.view(), w.view(), y.view_mut()).scale_b(layer.scales.view());
    assert_refuses(
        layer.kernel.launch(device, args),
        &y,
        "scale_b",
        "hold their own",
    );
    let args = Args::new(w.view(), w.view(), y.view_mut());
    assert_refuses(layer.kernel.launch(device, args), &y, "a", "packed weights");
    let biased = load(
        device,
        &format!("{U4}, epilogue: |acc, c: matrix<f32>| acc + c"),
    );
    let args = Args::new(x.view(), w.view(), y.view_mut()).input("c", w.view());
    assert_refuses(biased.launch(device, args), &y, "c", "packed weights");
}

#[test]
fn a_launch_holds_the_weights_to_its_size() {
    let layer = Layer::new(device());
    let (device, w) = (&layer.device, layer.pack(layer.args()));
    for (k, n, culprit, says) in [(K + 2, N, "b", "42"), (K, N + 1, "out", "2x6")] {
        let (x, mut y) = (zeros::<bf16>(device, 2, k), poisoned(device, 2, n));
        let launched = layer
            .kernel
            .launch(device, Args::new(x.view(), w.view(), y.view_mut()));
        assert_refuses(launched, &y, culprit, says);
    }

    let grouped = load(device, &format!("{U4}, batch: grouped"));
    let stacked = zeros::<u8>(device, 2 * N, K / 2);
    let batches = stacked.view().batched(2).unwrap();
    let experts = grouped.pack(device, layer.with_codes(batches)).unwrap();
    let (x, mut y) = (zeros::<bf16>(device, 2, K), poisoned(device, 2, N));
    let ends = zeros::<i32>(device, 1, 3);
    let args = Args::new(x.view(), experts.view(), y.view_mut()).group_ends(ends.group_ends());
    assert_refuses(grouped.launch(device, args), &y, "b", "3");
    let args = Args::new(x.view(), experts.view(), y.view_mut());
    assert_refuses(layer.kernel.launch(device, args), &y, "b", "batch");
}

#[test]
fn act_order_needs_a_workspace_unless_it_moves_nothing() {
    let layer = Layer::new(device());
    let kernel = load(&layer.device, &format!("{U4}, reduction: none"));
    let (x, mut y) = (
        zeros::<bf16>(&layer.device, 2, K),
        poisoned(&layer.device, 2, N),
    );
    let mut groups = Vec::from_iter((0..K as i32).map(|k| k / 16));
    let mut launch = |groups: &[i32]| {
        let w = layer.pack(layer.args().g_idx(groups));
        let args = Args::new(x.view(), w.view(), y.view_mut());
        kernel.launch_with_workspace(&layer.device, args, &mut garbage(&layer.device, 0))
    };
    launch(&groups).unwrap();
    groups.reverse();
    assert!(matches!(
        launch(&groups),
        Err(Error::Workspace { given: 0, .. })
    ));
}

#[test]
fn hopper_and_portable_builds_do_not_misread_each_others_weights() {
    let device = device();
    let [hopper, portable] = ["sm_90a", "sm_80"].map(|arch| {
        load(
            &device,
            &format!("precision: e4m3 * i4 -> f32, arch: {arch}"),
        )
    });
    let codes = zeros::<u8>(&device, N, K / 2);
    let w = hopper.pack(&device, PackArgs::new(codes.view())).unwrap();
    let (x, mut y) = (
        zeros::<gemm_runtime::F8E4M3>(&device, 2, K),
        poisoned(&device, 2, N),
    );
    let launched = portable.launch(&device, Args::new(x.view(), w.view(), y.view_mut()));
    assert_refuses(launched, &y, "b", "packed to multiply in e4m3");
}
