//! Holds a device to the host, byte for byte, and the host to the reference.

use bytemuck::{Pod, cast_slice};
use gemm_runtime::quantise::host::{self, Quantised};
use gemm_runtime::quantise::{Fp8Rule, MxRule, QuantiseArgs, Quantiser, Recipe, ScaleLayout};
use gemm_runtime::{Buffer, Device, Element, Layout, View, ViewMut};

use crate::data::Input;
use crate::reference::{self, Output};

const POISON: u8 = 0xa5;
const LAYOUTS: [ScaleLayout; 2] = [ScaleLayout::Strided, ScaleLayout::Swizzled];

pub fn fp8_recipes() -> Vec<Recipe> {
    let recipes = [
        Recipe::Tensor,
        Recipe::Row,
        Recipe::Block1x128,
        Recipe::Block128x128,
    ];
    let with_each_rule = |recipe| [Fp8Rule::Amax, Fp8Rule::PowerOfTwo].map(recipe);
    recipes.into_iter().flat_map(with_each_rule).collect()
}

pub fn i8_recipes() -> Vec<Recipe> {
    let mut recipes = fp8_recipes();
    recipes.retain(|it| matches!(it, Recipe::Tensor(_) | Recipe::Row(_)));
    recipes
}

pub fn mx_recipes() -> Vec<Recipe> {
    let with_each_layout = |rule| LAYOUTS.map(|layout| Recipe::Mx(rule, layout));
    [MxRule::Ocp, MxRule::RoundUp]
        .map(with_each_layout)
        .concat()
}

pub fn nvfp4_recipes() -> Vec<Recipe> {
    [
        LAYOUTS.map(Recipe::Nvfp4),
        LAYOUTS.map(Recipe::Nvfp4SingleScale),
    ]
    .concat()
}

pub fn is_swizzled(recipe: Recipe) -> bool {
    recipe.scale_shape(1, 1) != [1, 1]
}

/// Where the matrices lie in their memory.
#[derive(Clone, Copy, Debug)]
pub enum Placement {
    Dense,
    /// Aligned, with padding on every side, and transposed scales.
    Padded,
    /// Only the input, or only the outputs, lie at odd offsets and pitches.
    OddInput,
    OddOutput,
}

impl Placement {
    pub const ALL: [Self; 4] = [Self::Dense, Self::Padded, Self::OddInput, Self::OddOutput];

    fn frame(self, [rows, cols]: [usize; 2], is_input: bool) -> Frame {
        let (offset, pitch) = match (self, is_input) {
            (Self::Dense, _) => (0, cols),
            (Self::OddInput, true) | (Self::OddOutput, false) => (3, (cols + 1) | 1),
            _ => (32, (cols + 1).next_multiple_of(16)),
        };
        Frame {
            offset,
            rows,
            cols,
            pitch,
        }
    }
}

#[derive(Clone, Copy)]
struct Frame {
    offset: usize,
    rows: usize,
    cols: usize,
    pitch: usize,
}

impl Frame {
    /// Memory that holds `values` in the frame, and `filler` in every other byte.
    fn memory<T: Pod>(self, values: &[T], filler: u8) -> Vec<T> {
        let len = self.offset + self.rows * self.pitch + 64;
        let mut memory: Vec<T> = bytemuck::pod_collect_to_vec(&vec![filler; len * size_of::<T>()]);
        for (row, values) in values.chunks(self.cols.max(1)).enumerate() {
            memory[self.offset + row * self.pitch..][..self.cols].copy_from_slice(values);
        }
        memory
    }

    fn upload<T: Element>(self, device: &Device, values: &[T], filler: u8) -> Buffer<T> {
        let memory = self.memory(values, filler);
        Buffer::from_slice(device, 1, memory.len(), &memory).unwrap()
    }

    fn view_mut<T: Element>(self, buffer: &mut Buffer<T>) -> ViewMut<'_, T> {
        ViewMut::strided(buffer, self.offset, self.rows, self.cols, self.pitch).unwrap()
    }

    fn assert_holds<T: Element>(self, buffer: &Buffer<T>, values: &[T], what: &str) {
        let (got, wanted) = (buffer.to_vec().unwrap(), self.memory(values, POISON));
        let what = format!(
            "{what} at offset {} with a pitch of {}",
            self.offset, self.pitch
        );
        assert_same_bytes(cast_slice(&got), cast_slice(&wanted), &what);
    }
}

pub fn assert_same_bytes(got: &[u8], wanted: &[u8], what: &str) {
    assert_eq!(got.len(), wanted.len(), "the length of {what}");
    if got != wanted {
        let at = got.iter().zip(wanted).position(|(a, b)| a != b).unwrap();
        panic!(
            "byte {at} of {what} is {:#04x}, and not {:#04x}",
            got[at], wanted[at]
        );
    }
}

/// One quantisation. `label` says which, in a failure.
pub struct Case<'a, In> {
    pub shape: [usize; 2],
    pub values: &'a [In],
    pub given: Option<f32>,
    pub label: String,
}

impl<In: Input> Case<'_, In> {
    /// Compares the host's elements, scales and dequantised values with the reference's.
    pub fn check_host<Out: Output, S: Element>(&self, recipe: Recipe) {
        let label = self.describe::<Out>(recipe);
        let got: Quantised<Out, S> =
            host::quantise(recipe, self.shape, self.values, self.given).unwrap();
        let values: Vec<_> = self.values.iter().map(|&it| f64::from(it.into())).collect();
        let wanted = reference::expected(
            recipe,
            &Out::format(),
            self.shape,
            &values,
            self.given.map(f64::from),
        );
        let pack = |codes: &[u8]| {
            codes
                .iter()
                .rev()
                .fold(0, |byte, &code| byte << 4 | Out::stored(code))
        };
        let elements: Vec<_> = wanted.codes.chunks(Out::PACKING).map(pack).collect();
        assert_same_bytes(
            cast_slice(&got.scales),
            &wanted.scale_bytes,
            &format!("the host's scales of {label}"),
        );
        assert_same_bytes(
            cast_slice(&got.elements),
            &elements,
            &format!("the host's elements of {label}"),
        );

        let values = host::dequantise(
            recipe,
            self.shape,
            &got.elements,
            &got.scales,
            got.global_scale,
        )
        .unwrap();
        assert_eq!(
            (values.len(), got.global_scale.is_some()),
            (wanted.dequantised.len(), wanted.global_scale.is_some())
        );
        let globals = got.global_scale.zip(wanted.global_scale);
        for (index, (got, wanted)) in values
            .into_iter()
            .zip(wanted.dequantised)
            .chain(globals)
            .enumerate()
        {
            let is_same = f64::from(got) == wanted || (got.is_nan() && wanted.is_nan());
            assert!(
                is_same,
                "value {index} of {label} is {got}, and not {wanted}"
            );
        }
    }

    /// Compares all of the device's memory with the host's result amid poison, for a row-major input
    /// and for a column-major one. The input lies amid NaN.
    pub fn check_device<Out: Output, S: Element>(
        &self,
        device: &Device,
        quantiser: &Quantiser<In, Out>,
        placement: Placement,
    ) {
        let (recipe, [rows, k]) = (quantiser.recipe(), self.shape);
        let wanted = host::quantise(recipe, self.shape, self.values, self.given).unwrap();
        let frame = placement.frame(self.shape, true);
        let memory = frame.upload(device, self.values, 0xff);
        let input = View::strided(&memory, frame.offset, rows, k, frame.pitch).unwrap();
        self.check_launch::<Out, S, _>(device, quantiser, placement, input, &wanted);

        let columns =
            Vec::from_iter((0..rows * k).map(|at| self.values[at % rows * k + at / rows]));
        let of_host: Quantised<Out, S> =
            host::quantise_col_major(recipe, self.shape, &columns, self.given).unwrap();
        assert_same_bytes(
            cast_slice(&of_host.elements),
            cast_slice(&wanted.elements),
            &self.label,
        );
        let frame = placement.frame([k, rows], true);
        let memory = frame.upload(device, &columns, 0xff);
        let input = View::strided(&memory, frame.offset, k, rows, frame.pitch).unwrap();
        self.check_launch(device, quantiser, placement, input.t(), &of_host);
    }

    fn check_launch<Out: Output, S: Element, L: Layout>(
        &self,
        device: &Device,
        quantiser: &Quantiser<In, Out>,
        placement: Placement,
        input: View<'_, In, L>,
        wanted: &Quantised<Out, S>,
    ) {
        let (recipe, [rows, k]) = (quantiser.recipe(), self.shape);
        let layout = std::any::type_name::<L>();
        let label = format!("{}, {placement:?}, {layout}", self.describe::<Out>(recipe));

        let [down, across] = recipe.scale_shape(rows, k);
        let is_transposed = matches!(placement, Placement::Padded) && !is_swizzled(recipe);
        let mut scale_frame = placement.frame(
            if is_transposed {
                [across, down]
            } else {
                [down, across]
            },
            false,
        );
        if is_swizzled(recipe) {
            scale_frame.pitch = across;
        }
        let out_frame = placement.frame([rows, k / Out::PACKING], false);
        let one = placement.frame([1, 1], false);
        let given = one.upload(device, self.given.as_slice(), 0xff);
        let mut out = out_frame.upload(device, &[], POISON);
        let mut scales = scale_frame.upload::<S>(device, &[], POISON);
        let mut global = one.upload(device, &[], POISON);

        let mut args = QuantiseArgs::new(input, out_frame.view_mut(&mut out));
        let writes_scales = !matches!((recipe, self.given), (Recipe::Tensor(_), Some(_)));
        let global_scale = wanted.global_scale.filter(|_| self.given.is_none());
        if writes_scales {
            let view = scale_frame.view_mut(&mut scales);
            args = if is_transposed {
                args.scales(view.t())
            } else {
                args.scales(view)
            };
        }
        if global_scale.is_some() {
            args = args.global_scale(one.view_mut(&mut global));
        }
        if self.given.is_some() {
            args = args.given_scale(View::strided(&given, one.offset, 1, 1, 1).unwrap());
        }
        quantiser
            .launch(device, args)
            .unwrap_or_else(|error| panic!("{label}: {error}"));

        let source = |at: usize| {
            if is_transposed {
                at % down * across + at / down
            } else {
                at
            }
        };
        let count = if writes_scales { down * across } else { 0 };
        let stored: Vec<_> = (0..count).map(|at| wanted.scales[source(at)]).collect();
        one.assert_holds(
            &global,
            global_scale.as_slice(),
            &format!("the global scale of {label}"),
        );
        scale_frame.assert_holds(&scales, &stored, &format!("the scales of {label}"));
        out_frame.assert_holds(&out, &wanted.elements, &format!("the elements of {label}"));
    }

    fn describe<Out>(&self, recipe: Recipe) -> String {
        let [input, output] = [std::any::type_name::<In>(), std::any::type_name::<Out>()];
        format!(
            "{input} -> {output}, {recipe:?}, {:?}, given {:?}, {}",
            self.shape, self.given, self.label
        )
    }
}
