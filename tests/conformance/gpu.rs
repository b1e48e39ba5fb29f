//! What only a GPU has: cudarc's memory, streams, graphs, real races and gigabytes.
#![allow(unsafe_code)]

use std::sync::Arc;

use cudarc::driver::sys::{CUgraphInstantiate_flags, CUstreamCaptureMode};
use cudarc::driver::{CudaContext, CudaGraph, DevicePtr};
use gemm_runtime::{Args, Buffer, Device, Error, Kernel, View, ViewMut, bf16, cudarc};

use crate::harness::{Linear, LinearArgs, Sample, device, poisoned};

fn context() -> Arc<CudaContext> {
    let device = device();
    Arc::clone(device.stream().expect("this test needs a GPU").context())
}

fn new_stream(context: &Arc<CudaContext>) -> Device {
    Device::from_stream(context.new_stream().unwrap()).unwrap()
}

/// A stream whose work can be captured.
fn untracked_stream() -> Device {
    let context = context();
    // SAFETY: this handle's memory is used on one stream only.
    unsafe { context.disable_event_tracking() };
    new_stream(&context)
}

fn capture(device: &Device, work: impl FnOnce()) -> CudaGraph {
    let stream = device.stream().unwrap();
    stream
        .begin_capture(CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_THREAD_LOCAL)
        .unwrap();
    work();
    stream
        .end_capture(CUgraphInstantiate_flags(0))
        .unwrap()
        .unwrap()
}

#[test]
#[ignore = "needs a GPU"]
fn cudarc_slices_views_and_raw_parts() {
    let device = new_stream(&context());
    let stream = device.stream().unwrap();
    let (x, w) = (
        Sample::new(&device, 40, 64, 1),
        Sample::new(&device, 24, 64, 2),
    );
    let both = stream
        .clone_htod(&[&x.values[..], &w.values[..]].concat())
        .unwrap();
    let mut y = stream.clone_htod(&[f32::NAN; 8 + 2 * 40 * 24]).unwrap();
    let linear = Linear::load(&device).unwrap();

    let (weights, mut first) = (both.slice(40 * 64..), y.slice_mut(8..));
    let (a, b) = (
        View::new(&both, 40, 64).unwrap(),
        View::new(&weights, 24, 64).unwrap().t(),
    );
    linear
        .launch(
            &device,
            LinearArgs {
                a,
                b,
                out: ViewMut::new(&mut first, 40, 24).unwrap(),
            },
        )
        .unwrap();
    // SAFETY: `both` holds these rows, and outlives the copy back that follows the launch.
    let a =
        unsafe { View::from_raw_parts(&device, both.device_ptr(stream).0, 40, 64, 64) }.unwrap();
    let out = ViewMut::strided(&mut y, 8 + 40 * 24, 40, 24, 24).unwrap();
    linear.launch(&device, LinearArgs { a, b, out }).unwrap();

    let y = stream.clone_dtoh(&y).unwrap();
    assert!(y[..8].iter().all(|value| value.is_nan()));
    y[8..]
        .chunks(40 * 24)
        .for_each(|out| x.assert_product(&w, out));
}

#[test]
#[ignore = "needs a GPU"]
fn a_kernel_belongs_to_its_device() {
    let (gpu, simulator) = (new_stream(&context()), Device::simulator());
    let (x, mut y) = (Sample::new(&gpu, 8, 8, 1), poisoned(&gpu, 8, 8));
    let error = Linear::load(&simulator)
        .unwrap()
        .apply(&gpu, &x.buffer, &x.buffer, &mut y)
        .unwrap_err();
    assert!(
        matches!(
            error,
            Error::WrongDevice {
                operand: "kernel",
                ..
            }
        ),
        "{error}"
    );
}

/// Each launch reverses the columns that the one before it wrote, so one that starts early, or on
/// a stream that did not wait, reads stale values.
#[test]
#[ignore = "needs a GPU"]
fn each_launch_sees_the_one_before() {
    let context = context();
    let devices = [new_stream(&context), new_stream(&context)];
    let kernel = Kernel::load(&devices[0], &"precision: bf16".parse().unwrap()).unwrap();
    let side = 1024;
    let is_antidiagonal = |index: usize| index / side + index % side == side - 1;
    let reversal: Vec<_> = (0..side * side)
        .map(|it| bf16::from(u8::from(is_antidiagonal(it))))
        .collect();
    let reversal = Buffer::from_slice(&devices[0], side, side, &reversal).unwrap();
    for (rows, streams) in [(16, 1), (300, 1), (5000, 1), (5000, 2)] {
        let Sample { values, buffer } = Sample::new(&devices[0], rows, side, 1);
        let zeros = || Buffer::zeros(&devices[0], rows, side).unwrap();
        let mut buffers = [buffer, zeros(), zeros()];
        for step in 0..60 {
            let [from, to, _] = &mut buffers;
            let args = Args::new(from.view(), reversal.view().t(), to.view_mut());
            kernel.launch(&devices[step % streams], args).unwrap();
            buffers.rotate_left(1);
        }
        assert!(
            buffers[0].to_vec().unwrap() == values,
            "{rows} rows on {streams} streams"
        );
    }
}

#[test]
#[ignore = "needs a GPU"]
fn a_thousand_launches_give_the_same_bits() {
    let device = new_stream(&context());
    let linear = Linear::load(&device).unwrap();
    let fractions = |rows: usize| {
        let values: Vec<_> = (0..rows * 1000)
            .map(|it| bf16::from_f32((it as f32).sin()))
            .collect();
        Buffer::from_slice(&device, rows, 1000, &values).unwrap()
    };
    let (x, w, mut y) = (fractions(300), fractions(520), poisoned(&device, 300, 520));
    let mut launch = || {
        linear.apply(&device, &x, &w, &mut y).unwrap();
        y.to_vec().unwrap()
    };
    let first = launch();
    assert!((1..1000).all(|_| launch() == first));
}

#[test]
#[ignore = "needs a GPU"]
fn a_graph_replays_with_new_inputs_after_another_is_destroyed() {
    let device = untracked_stream();
    let linear = Linear::load(&device).unwrap();
    let (mut x, w) = (
        Sample::new(&device, 200, 136, 1),
        Sample::new(&device, 264, 136, 2),
    );
    let mut y = poisoned(&device, 200, 264);
    let mut graph = || {
        capture(&device, || {
            linear.apply(&device, &x.buffer, &w.buffer, &mut y).unwrap()
        })
    };
    let (first, second) = (graph(), graph());
    drop(first);
    for seed in 3..6 {
        x.values = Sample::new(&device, 200, 136, seed).values;
        x.buffer.copy_from_slice(&x.values).unwrap();
        second.launch().unwrap();
        x.assert_product(&w, &y.to_vec().unwrap());
    }
}

#[test]
#[ignore = "needs a GPU"]
fn offsets_past_two_to_the_31() {
    let device = new_stream(&context());
    let (x, w) = (
        Sample::new(&device, 32_769, 16, 1),
        Sample::new(&device, 65_536, 16, 2),
    );
    let kernel = Kernel::load(&device, &"precision: bf16".parse().unwrap()).unwrap();
    let mut y = Buffer::<bf16>::zeros(&device, 32_769, 65_536).unwrap();
    kernel
        .launch(
            &device,
            Args::new(x.buffer.view(), w.buffer.view().t(), y.view_mut()),
        )
        .unwrap();
    x.assert_product(&w, &y.to_vec().unwrap());
}
