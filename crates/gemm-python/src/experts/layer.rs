//! A whole layer of experts.

use std::collections::BTreeMap;

use gemm_dsl::Major;
use gemm_runtime::experts::{
    self, Choices, EpilogueArgs, ExpertsArgs, ExpertsSpec, Projection, ProjectionView,
};
use gemm_runtime::tools::{RawMemory, SpecExt, Value};
use gemm_runtime::{Device, Spec};
use pyo3::prelude::*;

use super::given::{Named, bind_epilogue, launch_in, rows, wanted};
use super::settings::LayerSettings;
use crate::call::{Call, SIMULATOR, Views};
use crate::error::{exception, wrong_type};
use crate::gpu::PerDevice;
use crate::kernel;
use crate::packed::Form;
use crate::place::{Order, Wanted};

/// The arguments of a product that are its weights. A call has them as in `gate_up.scale_b`.
const PARTS: [&str; 4] = ["b", "scale_b", "global_scale_b", "bias"];

#[pyclass(frozen, module = "gemm_kernel._native")]
pub struct Experts {
    spec: ExpertsSpec,
    products: Vec<Product>,
    combination: Spec,
    loaded: PerDevice<experts::Experts>,
}

struct Product {
    projection: Projection,
    spec: Spec,
    /// A call's name for each of [`PARTS`].
    names: [String; PARTS.len()],
}

#[pymethods]
impl Experts {
    #[new]
    fn new(py: Python<'_>, settings: LayerSettings) -> PyResult<Self> {
        let (spec, loaded) = (settings.spec()?, PerDevice::new());
        let checked = py.detach(|| on(&loaded, &SIMULATOR, &spec));
        let checked = checked.map_err(exception)?;
        let product = |&projection: &Projection| {
            Some(Product {
                projection,
                spec: checked.kernel(projection)?.spec().clone(),
                names: PARTS.map(|part| format!("{projection}.{part}")),
            })
        };
        Ok(Self {
            spec,
            products: Projection::ALL.iter().filter_map(product).collect(),
            combination: checked.combine().spec().clone(),
            loaded,
        })
    }

    /// The declaration of each projection's product.
    fn products(&self) -> BTreeMap<&'static str, String> {
        let entry = |it: &Product| (it.projection.name(), it.spec.to_string());
        self.products.iter().map(entry).collect()
    }

    fn combination(&self) -> String {
        self.combination.to_string()
    }

    /// A tensor that has a form is the memory that `pack` gave with it.
    fn launch<'py>(
        &self,
        framework: &Bound<'py, PyAny>,
        names: Vec<String>,
        tensors: Vec<Bound<'py, PyAny>>,
        scalars: Vec<f64>,
        forms: Vec<Option<Form>>,
    ) -> PyResult<()> {
        let mut call = Call::new(framework);
        for ((name, tensor), form) in names.iter().zip(&tensors).zip(&forms) {
            match form {
                Some(_) => call.bind_packed(name, tensor)?,
                None => call.bind([name; 2], self.wanted(name)?, tensor)?,
            }
        }
        bind_epilogue(&mut call, &self.combination, &tensors[names.len()..])?;
        call.run(
            |device: &Device, views: Views<'_>, workspace: Option<&mut RawMemory>| {
                let layer = on(&self.loaded, device, &self.spec)?;
                let (mut forms, mut views): (_, Views<'_>) = (forms.clone(), views);
                for (form, (_, value)) in forms.iter_mut().zip(&mut views) {
                    if let (Some(Form(form)), Value::Read(b)) = (form, value) {
                        // SAFETY: a `Packed` keeps its memory private, and pairs it with its own form.
                        *b = unsafe { form.view(*b) }?.into();
                    }
                }
                let (named, out) =
                    Named::with_epilogue(views, names.len(), &self.combination, &scalars);
                let args = self.arguments(&named, out);
                launch_in!(workspace, layer, device, args, layer.workspace_bytes(&args))
            },
        )
    }
}

fn on(
    loaded: &PerDevice<experts::Experts>,
    device: &Device,
    spec: &ExpertsSpec,
) -> gemm_runtime::Result<experts::Experts> {
    loaded.get(device, || experts::Experts::load_lazy(device, spec))
}

impl Experts {
    fn wanted(&self, name: &str) -> PyResult<Wanted> {
        if name == "scale_x" {
            let order = Order::Strided;
            return Ok(Wanted {
                order,
                ..rows(None)
            });
        }
        if !name.contains('.') {
            return Ok(wanted(name));
        }
        let arg = self.products.iter().find_map(|it| {
            let part = it.names.iter().position(|it| it == name)?;
            it.spec.signature().named(PARTS[part])
        });
        let needed = "left out, since the layer does not take it";
        let arg = arg.ok_or_else(|| wrong_type(name, "given", needed))?;
        let mut wanted = kernel::wanted(arg);
        if arg.name == "bias" {
            wanted.order = Order::Only(Major::Row);
        }
        Ok(wanted)
    }

    fn arguments<'v>(&self, named: &Named<'v>, out: EpilogueArgs<'v>) -> ExpertsArgs<'v> {
        let choices = match named.view("logits") {
            Some(logits) => Choices::logits(logits),
            None => Choices::ids(named.required("ids"), named.required("weights")),
        };
        let mut args = ExpertsArgs::new(named.required("x"), choices, out);
        args = (named.view("correction_bias").into_iter()).fold(args, ExpertsArgs::correction_bias);
        args = (named.view("token_scales").into_iter()).fold(args, ExpertsArgs::token_scales);
        args = (named.scales("scale_x").into_iter()).fold(args, ExpertsArgs::scale_x);
        for product in &self.products {
            let [b, scale_b, global_scale_b, bias] = &product.names;
            let mut view = ProjectionView::new(named.required(b));
            view = (named.scales(scale_b).into_iter()).fold(view, ProjectionView::scale_b);
            view = (named.scales(global_scale_b).into_iter())
                .fold(view, ProjectionView::global_scale_b);
            view = (named.view(bias).into_iter()).fold(view, ProjectionView::bias);
            args = args.projection(product.projection, view);
        }
        args
    }
}
