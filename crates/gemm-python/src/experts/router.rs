//! The router.

use gemm_dsl::DType;
use gemm_dsl::signature::Access;
use gemm_runtime::Device;
use gemm_runtime::experts::{self, RouterArgs, Routing};
use gemm_runtime::tools::{RawMemory, Value};
use pyo3::prelude::*;

use super::given::{Named, launch_in, rows, vector, wanted};
use super::settings::RoutingSettings;
use crate::call::{Call, SIMULATOR, Views};
use crate::error::exception;
use crate::gpu::PerDevice;
use crate::packed::Form;
use crate::place::Wanted;
use crate::tensor::Tensor;

#[pyclass(frozen, module = "gemm_kernel._native")]
pub struct Router {
    routing: Routing,
    loaded: PerDevice<experts::Router>,
}

#[pymethods]
impl Router {
    #[new]
    fn new(py: Python<'_>, settings: RoutingSettings) -> PyResult<Self> {
        let (routing, loaded) = (settings.routing()?, PerDevice::new());
        let this = Self { routing, loaded };
        py.detach(|| this.on(&SIMULATOR)).map_err(exception)?;
        Ok(this)
    }

    /// The first tensor is the logits or the ids.
    fn launch<'py>(
        &self,
        framework: &Bound<'py, PyAny>,
        names: Vec<String>,
        tensors: Vec<Bound<'py, PyAny>>,
        scalars: Vec<f64>,
        forms: Vec<Option<Form>>,
    ) -> PyResult<()> {
        debug_assert!(forms.iter().all(Option::is_none) && scalars.is_empty());
        let mut call = Call::new(framework);
        for (name, tensor) in names.iter().zip(&tensors) {
            let own = name.strip_prefix("correction_").unwrap_or(name);
            call.bind([own, name], wanted(name), tensor)?;
        }
        let has = |name: &str| names.iter().any(|it| it == name);
        let outputs = [
            ("group_ends", vector(DType::I32), true),
            ("gather", vector(DType::I32), true),
            ("places", rows(Some(DType::I32)), true),
            ("weights", rows(Some(DType::F32)), has("logits")),
            ("chosen_ids", rows(Some(DType::I32)), has("logits")),
            ("row_scales", vector(DType::F32), has("token_scales")),
        ];
        let outputs = outputs.into_iter().filter(|it| it.2);
        for ((name, wanted, _), tensor) in outputs.zip(&tensors[names.len()..]) {
            let access = Access::Write;
            call.bind([name; 2], Wanted { access, ..wanted }, tensor)?;
        }
        let dims = Tensor::of(&names[0], &tensors[0])?.dims;
        let tokens = dims.iter().rev().skip(1).map(|dim| dim.len).product();
        call.run(
            |device: &Device, mut views: Views<'_>, workspace: Option<&mut RawMemory>| {
                let (router, outputs) = (self.on(device)?, views.split_off(names.len()));
                let (args, needed) = (
                    arguments(&Named(views), outputs),
                    router.workspace_bytes(tokens),
                );
                launch_in!(workspace, router, device, args, needed)
            },
        )
    }
}

impl Router {
    fn on(&self, device: &Device) -> gemm_runtime::Result<experts::Router> {
        (self.loaded).get(device, || experts::Router::load(device, &self.routing))
    }
}

fn arguments<'v>(inputs: &Named<'v>, outputs: Views<'v>) -> RouterArgs<'v> {
    let mut args = match inputs.view("logits") {
        Some(logits) => RouterArgs::from_logits(logits),
        None => RouterArgs::from_ids(inputs.required("ids")),
    };
    args = inputs.view("bias").into_iter().fold(args, RouterArgs::bias);
    for (name, value) in outputs {
        let Value::Write(view) = value else {
            unreachable!("`{name}` was bound as a row-major output");
        };
        args = match name {
            "group_ends" => args.group_ends(view),
            "gather" => args.gather(view),
            "places" => args.places(view),
            "weights" => args.weights(view),
            "chosen_ids" => args.chosen_ids(view),
            _ => args.scales(inputs.required("token_scales"), view),
        };
    }
    args
}
