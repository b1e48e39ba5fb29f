//! Each quantiser's bandwidth beside a copy's. It needs a GPU: `cargo bench --bench quantise`.
//!
//! A quantiser is credited with the bytes that its passes must move: the input, once or twice, the
//! elements and the scales. Its results are checked against the host's after it is timed.

mod support {
    pub mod stopwatch;
}

use anyhow::{Context, Result, ensure};
use bytemuck::cast_slice;
use gemm_runtime::quantise::host::{self, Quantised};
use gemm_runtime::quantise::{
    Fp8Rule, MxRule, Narrow, QuantiseArgs, Quantiser, Recipe, ScaleLayout,
};
use gemm_runtime::{Buffer, Device, E2M1x2, E8M0, Element, F8E4M3, ViewMut, bf16};
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use support::stopwatch::{LAUNCHES, MATRICES, Stopwatch};

const SIDE: usize = 8192;
const INPUT_BYTES: usize = SIDE * SIDE * size_of::<bf16>();
/// The input repeats after this many rows, so that the host need quantise no more.
const PERIOD: usize = 256;

#[derive(Clone, Copy, PartialEq)]
enum Variant {
    Plain,
    Given,
    Transposed,
    ColMajor,
}

struct Track {
    device: Device,
    stopwatch: Stopwatch,
    values: Vec<bf16>,
    inputs: Vec<Buffer<bf16>>,
    /// Their transposes.
    columns: Vec<Buffer<bf16>>,
}

fn main() -> Result<()> {
    use Fp8Rule::{Amax, PowerOfTwo};
    use ScaleLayout::{Strided, Swizzled};
    use Variant::{ColMajor, Given, Plain, Transposed};

    let track = Track::new()?;
    let copy = track.copy_rate()?;
    println!(
        "{}, {SIDE}x{SIDE} bf16: a copy moves {copy:.0} GB/s",
        track.device
    );
    println!("| Recipe | Elements | Passes | µs | GB/s | Of a copy |\n|---|---|---|---|---|---|");
    for (recipe, variant) in [
        (Recipe::Tensor(Amax), Plain),
        (Recipe::Tensor(Amax), Given),
        (Recipe::Row(Amax), Plain),
        (Recipe::Block1x128(Amax), Plain),
        (Recipe::Block1x128(PowerOfTwo), Transposed),
        (Recipe::Block128x128(Amax), Plain),
        (Recipe::Tensor(Amax), ColMajor),
        (Recipe::Row(Amax), ColMajor),
        (Recipe::Block1x128(Amax), ColMajor),
        (Recipe::Block128x128(Amax), ColMajor),
    ] {
        track.report::<F8E4M3, f32>(recipe, variant, copy)?;
    }
    for recipe in [
        Recipe::Mx(MxRule::Ocp, Strided),
        Recipe::Mx(MxRule::RoundUp, Swizzled),
    ] {
        track.report::<F8E4M3, E8M0>(recipe, Plain, copy)?;
        track.report::<E2M1x2, E8M0>(recipe, Plain, copy)?;
    }
    track.report::<F8E4M3, E8M0>(Recipe::Mx(MxRule::RoundUp, Swizzled), ColMajor, copy)?;
    track.report::<E2M1x2, F8E4M3>(Recipe::Nvfp4(Swizzled), ColMajor, copy)?;
    for layout in [Strided, Swizzled] {
        track.report::<E2M1x2, F8E4M3>(Recipe::Nvfp4(layout), Plain, copy)?;
        track.report::<E2M1x2, F8E4M3>(Recipe::Nvfp4(layout), Given, copy)?;
        track.report::<E2M1x2, F8E4M3>(Recipe::Nvfp4SingleScale(layout), Plain, copy)?;
    }
    Ok(())
}

impl Track {
    fn new() -> Result<Self> {
        Device::cuda(0)?;
        let device = gemm_test_support::devices::untracked_stream();
        let mut rng = Xoshiro256PlusPlus::seed_from_u64(0);
        let normal = |_| bf16::from_f32(rng.sample(rand_distr::StandardNormal));
        let values: Vec<_> = (0..PERIOD * SIDE).map(normal).collect();
        let whole = values.repeat(SIDE / PERIOD);
        let column = |k| (0..SIDE).map(move |row| row % PERIOD * SIDE + k);
        let turned = Vec::from_iter((0..SIDE).flat_map(column).map(|at| values[at]));
        let copies = |values: &[bf16]| {
            let copy = |_| Buffer::from_slice(&device, SIDE, SIDE, values);
            (0..MATRICES).map(copy).collect::<Result<_, _>>()
        };
        Ok(Self {
            stopwatch: Stopwatch::new(&device)?,
            inputs: copies(&whole)?,
            columns: copies(&turned)?,
            device,
            values,
        })
    }

    /// In GB/s, read and written: the better of copies in a graph and copies queued one by one.
    fn copy_rate(&self) -> Result<f64> {
        let mut copies = self.buffers::<bf16>([SIDE, SIDE])?;
        let mut copy = |turn: usize| {
            let from = self.inputs[turn].cuda_slice().context("a GPU's buffer")?;
            let mut to = copies[turn].cuda_slice_mut().context("a GPU's buffer")?;
            Ok(self.stopwatch.stream.memcpy_dtod(from, &mut to)?)
        };
        let queued = self
            .stopwatch
            .micros(|| (0..LAUNCHES).try_for_each(|launch| copy(launch % MATRICES)))?;
        let graph = self.stopwatch.capture(copy)?;
        let replayed = self.stopwatch.micros(|| Ok(graph.launch()?))?;
        Ok(2.0 * INPUT_BYTES as f64 / queued.min(replayed) / 1e3)
    }

    fn report<Out: Narrow, S: Element>(
        &self,
        recipe: Recipe,
        variant: Variant,
        copy_rate: f64,
    ) -> Result<()> {
        let given = (variant == Variant::Given).then_some(0.01);
        let wanted: Quantised<Out, S> =
            host::quantise(recipe, [PERIOD, SIDE], &self.values, given)?;
        let (columns, [down, across]) = (
            wanted.elements.len() / PERIOD,
            recipe.scale_shape(SIDE, SIDE),
        );
        let is_tensor = matches!(recipe, Recipe::Tensor(_));
        let writes_scales = !(is_tensor && given.is_some());
        let has_amax_pass = given.is_none() && (is_tensor || wanted.global_scale.is_some())
            || variant == Variant::ColMajor && matches!(recipe, Recipe::Row(_));

        let quantiser = Quantiser::load(&self.device, recipe)?;
        let (mut outs, mut scales) = (
            self.buffers::<Out>([SIDE, columns])?,
            self.buffers::<S>([down, across])?,
        );
        let mut global = Buffer::from_slice(&self.device, 1, 1, &[given.unwrap_or(f32::NAN)])?;
        let graph = self.stopwatch.capture(|turn| {
            let out = outs[turn].view_mut();
            let args = match variant {
                Variant::ColMajor => QuantiseArgs::new(self.columns[turn].view().t(), out),
                _ => QuantiseArgs::new(self.inputs[turn].view(), out),
            };
            let args = match variant {
                Variant::Transposed => {
                    args.scales(ViewMut::new(&mut scales[turn], across, down)?.t())
                }
                _ if writes_scales => args.scales(scales[turn].view_mut()),
                _ => args,
            };
            let args = match (given, wanted.global_scale) {
                (Some(_), _) => args.given_scale(global.view()),
                (None, Some(_)) => args.global_scale(global.view_mut()),
                (None, None) => args,
            };
            Ok(quantiser.launch(&self.device, args)?)
        })?;
        let micros = self.stopwatch.micros(|| Ok(graph.launch()?))?;

        let mut stored = scales[0].to_vec()?;
        if variant == Variant::Transposed {
            stored = (0..down * across)
                .map(|at| stored[at % across * down + at / across])
                .collect();
        }
        ensure!(
            repeats(&outs[0].to_vec()?, &wanted.elements),
            "{recipe:?} gave wrong elements"
        );
        ensure!(
            !writes_scales || repeats(&stored, &wanted.scales),
            "{recipe:?} gave wrong scales"
        );
        let global = global.to_vec()?[0];
        ensure!(
            wanted.global_scale.is_none_or(|it| it == global),
            "{recipe:?} gave a wrong global scale"
        );

        let passes = 1 + usize::from(has_amax_pass);
        let bytes = passes * INPUT_BYTES + SIDE * columns + size_of_val(&stored[..]);
        let rate = bytes as f64 / micros / 1e3;
        let note = ["", ", given scale", ", transposed scales", ", column-major"][variant as usize];
        let elements = if columns == SIDE { "e4m3" } else { "e2m1" };
        let percent = 100.0 * rate / copy_rate;
        println!(
            "| `{recipe:?}`{note} | {elements} | {passes} | {micros:.1} | {rate:.0} | {percent:.0}% |"
        );
        Ok(())
    }

    fn buffers<T: Element>(&self, [rows, cols]: [usize; 2]) -> Result<Vec<Buffer<T>>> {
        (0..MATRICES)
            .map(|_| Ok(Buffer::zeros(&self.device, rows, cols)?))
            .collect()
    }
}

/// Whether `all` is `period` over and over.
fn repeats<T: Element>(all: &[T], period: &[T]) -> bool {
    let period: &[u8] = cast_slice(period);
    cast_slice::<T, u8>(all)
        .chunks(period.len())
        .all(|chunk| chunk == period)
}
