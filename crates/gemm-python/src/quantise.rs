//! The quantisers.

use gemm_dsl::signature::Access;
use gemm_dsl::{DType, Major, Scale};
use gemm_runtime::Device;
use gemm_runtime::quantise::{Fp8Rule, MxRule, Recipe, ScaleLayout};
use gemm_runtime::tools::{AnyQuantiseArgs, AnyQuantiser, RawMemory, Value};
use pyo3::prelude::*;

use crate::call::{Call, Views};
use crate::dtype;
use crate::error::{wrong_type, wrong_value};
use crate::gpu::PerDevice;
use crate::place::{Fold, Order, Wanted};

type Object<'py> = Bound<'py, PyAny>;

#[pyclass(frozen, module = "gemm_kernel._native")]
pub struct Quantiser {
    recipe: Recipe,
    scale: Scale,
    types: [DType; 2],
    is_swizzled: bool,
    loaded: PerDevice<AnyQuantiser>,
}

/// The types of the elements and of the scales, the values in an element, the rows and the run of K
/// that share a scale, the multiples that the scales are padded to, and whether there is a global one.
type Format = (
    &'static str,
    &'static str,
    u32,
    Option<u32>,
    Option<u32>,
    (u32, u32),
    bool,
);

#[pymethods]
impl Quantiser {
    #[new]
    fn new(
        input: &str,
        scaling: &str,
        output: Option<&str>,
        rule: Option<&str>,
        scale_layout: &str,
    ) -> PyResult<Self> {
        let layout = match scale_layout {
            "strided" => ScaleLayout::Strided,
            "swizzled" => ScaleLayout::Swizzled,
            other => {
                return Err(wrong_value(
                    "scale_layout",
                    format!("{other:?}"),
                    "\"strided\" or \"swizzled\"",
                ));
            }
        };
        let unknown = || {
            let known = "tensor, row, block_1x128, block_128x128, mx, mxfp8, mxfp4, nvfp4 or nvfp4_single_scale";
            wrong_value("scaling", format!("{scaling:?}"), known)
        };
        let (scale, elements) = Scale::with_elements(scaling).map_err(|_| unknown())?;
        let recipe = recipe(scale, rule, layout)?.ok_or_else(unknown)?;
        if layout == ScaleLayout::Swizzled && !scale.is_micro() {
            return Err(wrong_value(
                "scale_layout",
                "\"swizzled\"",
                format!("\"strided\" for `{scale}` scaling"),
            ));
        }
        let name = output.unwrap_or(match elements.include(DType::E4m3) {
            true => dtype::name(DType::E4m3),
            false => dtype::name(DType::E2m1),
        });
        let output = dtype::named("dtype", name)
            .ok()
            .filter(|it| elements.include(*it));
        let needed = || format!("{elements}, for `{scaling}` scaling");
        let output = output.ok_or_else(|| wrong_type("dtype", name, needed()))?;
        let wide = dtype::named("input", input)
            .ok()
            .filter(|it| it.is_16_bit() || *it == DType::F32);
        let input =
            wide.ok_or_else(|| wrong_type("input", input, "float16, bfloat16 or float32"))?;
        Ok(Self {
            recipe,
            scale,
            types: [input, output],
            is_swizzled: layout == ScaleLayout::Swizzled,
            loaded: PerDevice::new(),
        })
    }

    fn format(&self) -> Format {
        let (scale, output) = (self.scale, self.types[1]);
        let padding = if self.is_swizzled {
            gemm_dsl::ScaleLayout::ATOM
        } else {
            [1, 1]
        };
        (
            dtype::name(output),
            dtype::name(self.scale_dtype()),
            output.packing(),
            scale.block_rows(),
            scale.block_depth(),
            padding.into(),
            scale.has_global(),
        )
    }

    fn launch<'py>(
        &self,
        framework: &Object<'py>,
        input: Object<'py>,
        given_scale: Option<Object<'py>>,
        outputs: (Object<'py>, Option<Object<'py>>, Option<Object<'py>>),
    ) -> PyResult<()> {
        let (rows, [wide, narrow]) = (Order::Only(Major::Row), self.types);
        let (out, scales, global_scale) = outputs;
        let args = [
            (
                "input",
                Some(input),
                wide,
                Order::Either(Major::Row),
                Access::Read,
            ),
            (
                "given_scale",
                given_scale,
                DType::F32,
                Order::Strided,
                Access::Read,
            ),
            ("out", Some(out), narrow, rows, Access::Write),
            (
                "scales",
                scales,
                self.scale_dtype(),
                Order::Either(Major::Row),
                Access::Write,
            ),
            (
                "global_scale",
                global_scale,
                DType::F32,
                rows,
                Access::Write,
            ),
        ];
        let mut call = Call::new(framework);
        for (name, object, dtype, order, access) in args {
            let wanted = Wanted {
                dtype: Some(dtype),
                fold: Fold::Rows,
                is_gathered: false,
                order,
                access,
            };
            object.map_or(Ok(()), |object| call.bind([name; 2], wanted, &object))?;
        }
        call.run(
            |device: &Device, views: Views<'_>, _: Option<&mut RawMemory>| {
                let load = || AnyQuantiser::load(device, self.recipe, wide, narrow);
                self.loaded
                    .get(device, load)?
                    .launch(device, arguments(views))
            },
        )
    }
}

impl Quantiser {
    fn scale_dtype(&self) -> DType {
        self.scale.dtype().expect("every recipe has scales")
    }
}

/// `None` if no quantiser makes such scales.
fn recipe(scale: Scale, rule: Option<&str>, layout: ScaleLayout) -> PyResult<Option<Recipe>> {
    let refuse = |needed| {
        let (got, needed) = (
            rule.unwrap_or_default(),
            format!("{needed}, for `{scale}` scaling"),
        );
        wrong_value("rule", format!("{got:?}"), needed)
    };
    let fp8 = || match rule {
        None | Some("amax") => Ok(Fp8Rule::Amax),
        Some("power_of_two") => Ok(Fp8Rule::PowerOfTwo),
        _ => Err(refuse("\"amax\" or \"power_of_two\"")),
    };
    Ok(Some(match (scale, rule) {
        (Scale::TENSOR, _) => Recipe::Tensor(fp8()?),
        (Scale::ROW, _) => Recipe::Row(fp8()?),
        (Scale::BLOCK_1X128, _) => Recipe::Block1x128(fp8()?),
        (Scale::BLOCK_128X128, _) => Recipe::Block128x128(fp8()?),
        (Scale::MX, None | Some("ocp")) => Recipe::Mx(MxRule::Ocp, layout),
        (Scale::MX, Some("round_up")) => Recipe::Mx(MxRule::RoundUp, layout),
        (Scale::MX, _) => return Err(refuse("\"ocp\" or \"round_up\"")),
        (Scale::NVFP4, None) => Recipe::Nvfp4(layout),
        (Scale::NVFP4_SINGLE_SCALE, None) => Recipe::Nvfp4SingleScale(layout),
        (Scale::NVFP4 | Scale::NVFP4_SINGLE_SCALE, _) => return Err(refuse("left out")),
        _ => return Ok(None),
    }))
}

fn arguments(views: Views<'_>) -> AnyQuantiseArgs<'_> {
    let (mut input, mut out, mut scales, mut global_scale, mut given_scale) = Default::default();
    for (name, view) in views {
        match (name, view) {
            (_, Value::Read(view)) => input = Some(view),
            (_, Value::Strided(scale)) => given_scale = Some(scale),
            ("out", Value::Write(view)) => out = Some(view),
            ("scales", Value::Write(view)) => scales = Some(view),
            (_, Value::Write(view)) => global_scale = Some(view),
            _ => unreachable!("tensors make no other values"),
        }
    }
    let (input, out) = Option::zip(input, out).expect("both were bound");
    AnyQuantiseArgs {
        input,
        out,
        scales,
        global_scale,
        given_scale,
    }
}
