//! The combination.

use gemm_runtime::experts::{self, CombineArgs};
use gemm_runtime::tools::RawMemory;
use gemm_runtime::{Device, Spec};
use pyo3::prelude::*;

use super::given::{Named, bind_epilogue, launch_in, wanted};
use crate::call::{Call, SIMULATOR, Views};
use crate::error::exception;
use crate::gpu::PerDevice;
use crate::packed::Form;

#[pyclass(frozen, module = "gemm_kernel._native")]
pub struct Combine {
    spec: Spec,
    top_k: usize,
    loaded: PerDevice<experts::Combine>,
}

#[pymethods]
impl Combine {
    #[new]
    fn new(py: Python<'_>, spec: &str, top_k: usize) -> PyResult<Self> {
        let check = || {
            let this = Self {
                spec: spec.parse()?,
                top_k,
                loaded: PerDevice::new(),
            };
            this.on(&SIMULATOR).map(|_| this)
        };
        py.detach(check).map_err(exception)
    }

    fn launch<'py>(
        &self,
        framework: &Bound<'py, PyAny>,
        names: Vec<String>,
        tensors: Vec<Bound<'py, PyAny>>,
        scalars: Vec<f64>,
        forms: Vec<Option<Form>>,
    ) -> PyResult<()> {
        debug_assert!(forms.iter().all(Option::is_none));
        let mut call = Call::new(framework);
        for (name, tensor) in names.iter().zip(&tensors) {
            call.bind([name; 2], wanted(name), tensor)?;
        }
        bind_epilogue(&mut call, &self.spec, &tensors[names.len()..])?;
        call.run(
            |device: &Device, views: Views<'_>, workspace: Option<&mut RawMemory>| {
                let combine = self.on(device)?;
                let (named, out) = Named::with_epilogue(views, names.len(), &self.spec, &scalars);
                let [results, places, weights] =
                    ["results", "places", "weights"].map(|name| named.required(name));
                let args = (named.view("shared_results").into_iter()).fold(
                    CombineArgs::new(results, places, weights, out),
                    CombineArgs::shared_results,
                );
                launch_in!(
                    workspace,
                    combine,
                    device,
                    args,
                    combine.workspace_bytes(&args)
                )
            },
        )
    }
}

impl Combine {
    fn on(&self, device: &Device) -> gemm_runtime::Result<experts::Combine> {
        let load = || experts::Combine::load(device, &self.spec, self.top_k);
        self.loaded.get(device, load)
    }
}
