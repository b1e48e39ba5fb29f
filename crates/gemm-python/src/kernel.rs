//! Any declaration, bound to tensors by its signature.

use gemm_dsl::expr::Body;
use gemm_dsl::signature::{Access, Arg, Axis, Batching, Dim, Storage};
use gemm_dsl::{Major, Side};
use gemm_runtime::tools::{RawMemory, SpecExt, Value};
use gemm_runtime::{Device, Spec};
use pyo3::prelude::*;

use crate::call::{Call, Views};
use crate::dtype;
use crate::error::{exception, wrong_value};
use crate::gpu::PerDevice;
use crate::packed::{self, Form};
use crate::place::{Fold, Order, Wanted};

#[pyclass(frozen, module = "gemm_kernel._native")]
pub struct Kernel {
    pub spec: Spec,
    loaded: PerDevice<gemm_runtime::Kernel>,
}

/// What Python needs to know of an argument, to take it by name or to allocate it.
#[pyclass(frozen, get_all, module = "gemm_kernel._native")]
pub struct Argument {
    name: String,
    dtype: &'static str,
    /// For each dimension, its axis, and how many values along that make one of its elements.
    dims: Vec<(&'static str, u32)>,
    /// `scalar`, `input`, `output`, `partial` for an output of which a launch may leave rows as they
    /// are, or `updated` for one that it reads.
    kind: &'static str,
    is_batched: bool,
    /// Whether it is a matrix that may have any strides.
    is_strided: bool,
}

#[pymethods]
impl Kernel {
    #[new]
    fn new(py: Python<'_>, spec: &str) -> PyResult<Self> {
        let spec = py.detach(|| spec.parse::<Spec>()).map_err(exception)?;
        let epilogue = spec.declared().epilogue.as_ref();
        if epilogue.is_some_and(|it| matches!(it.body, Body::Injected(_))) {
            let needed = "an expression, since only Rust can load programs";
            return Err(wrong_value("epilogue", "`injected`", needed));
        }
        let loaded = PerDevice::new();
        Ok(Self { spec, loaded })
    }

    #[getter]
    fn spec(&self) -> String {
        self.spec.to_string()
    }

    fn arguments(&self) -> Vec<Argument> {
        self.spec.signature().iter().map(Argument::of).collect()
    }

    /// Those of `pack`, which are none unless the layout is `packed`.
    fn pack_arguments(&self) -> Vec<String> {
        let signature = self.spec.declared().pack_signature();
        signature.iter().map(|arg| arg.name.clone()).collect()
    }

    fn summary(&self, py: Python<'_>) -> PyResult<String> {
        py.detach(|| self.spec.summary()).map_err(exception)
    }

    fn ptx(&self, py: Python<'_>) -> PyResult<String> {
        py.detach(|| self.spec.ptx()).map_err(exception)
    }

    /// `tensors` are in the order of `pack_arguments`. It returns the form and its memory.
    fn pack<'py>(
        &self,
        framework: &Bound<'py, PyAny>,
        tensors: Vec<Bound<'py, PyAny>>,
        g_idx: Option<Vec<i32>>,
    ) -> PyResult<(Form, Bound<'py, PyAny>)> {
        packed::pack(self, framework, &tensors, g_idx.as_deref())
    }

    /// `tensors` and `scalars` are each in the order of the signature. With a `form`, `b` is the memory
    /// that `pack` gave with it.
    fn launch<'py>(
        &self,
        framework: &Bound<'py, PyAny>,
        tensors: Vec<Bound<'py, PyAny>>,
        scalars: Vec<f64>,
        form: Option<&Form>,
    ) -> PyResult<()> {
        let args = self.spec.signature().iter();
        let is_scalar = |arg: &&Arg| arg.storage == Storage::ByValue;
        let mut call = Call::new(framework);
        for (arg, tensor) in args.clone().filter(|arg| !is_scalar(arg)).zip(&tensors) {
            match arg.storage {
                Storage::Packed => call.bind_packed(&arg.name, tensor)?,
                _ => call.bind([&arg.name; 2], wanted(arg), tensor)?,
            }
        }
        call.run(
            |device: &Device, views: Views<'_>, workspace: Option<&mut RawMemory>| {
                let (kernel, mut form) = (self.on(device)?, form.map(|it| it.0));
                let mut views: Views<'_> = views;
                if let (Some(form), (_, Value::Read(b))) = (&mut form, &mut views[Side::B as usize])
                {
                    // SAFETY: a `Packed` keeps its memory private, and pairs it with its own form.
                    *b = unsafe { form.view(*b) }?.into();
                }
                let scalars = args.clone().filter(is_scalar).zip(&scalars);
                let scalars =
                    scalars.map(|(arg, &number)| (arg.name.as_str(), Value::Scalar(number)));
                let args = views.into_iter().chain(scalars).collect();
                match workspace {
                    Some(workspace) => kernel.launch_with_workspace(device, args, workspace),
                    None => kernel.launch(device, args),
                }
            },
        )
    }
}

impl Kernel {
    /// The caller must not hold the GIL.
    pub fn on(&self, device: &Device) -> gemm_runtime::Result<gemm_runtime::Kernel> {
        (self.loaded).get(device, || {
            gemm_runtime::Kernel::load_lazy(device, &self.spec)
        })
    }
}

pub fn wanted(arg: &Arg) -> Wanted {
    let has_rows_of_a =
        matches!(arg.dims[0], Dim::Blocks(Axis::M | Axis::R, 1)) && !arg.batching.repeats();
    let fold = match arg.storage {
        Storage::Vector if has_rows_of_a => Fold::PerRow,
        Storage::Matrix(_) | Storage::Strided if has_rows_of_a => Fold::Rows,
        Storage::Swizzled if !arg.batching.repeats() => Fold::Flat,
        _ => Fold::Batches,
    };
    let order = match arg.storage {
        Storage::Matrix(major) => Order::Only(major),
        Storage::Swizzled => Order::Dense,
        _ if arg.dims[0] == Dim::Experts => Order::Dense,
        _ => Order::Strided,
    };
    let (dtype, access) = (Some(arg.dtype), arg.access);
    Wanted {
        dtype,
        fold,
        is_gathered: matches!(arg.dims[0], Dim::Blocks(Axis::R, _)),
        order,
        access,
    }
}

impl Argument {
    fn of(arg: &Arg) -> Self {
        let packing = match arg.storage {
            Storage::Matrix(Major::Row) => [1, arg.dtype.packing()],
            Storage::Matrix(Major::Col) => [arg.dtype.packing(), 1],
            _ => [1, 1],
        };
        let dim = |(dim, packing): (Dim, u32)| match dim {
            Dim::One => ("1", 1),
            Dim::Blocks(axis, len) => (["M", "N", "K", "R"][axis as usize], len * packing),
            Dim::Experts => ("E", 1),
            Dim::BytesOfK(_) => unreachable!("only packing takes such an argument"),
        };
        let rank = if arg.storage == Storage::Vector { 1 } else { 2 };
        Self {
            name: arg.name.clone(),
            dtype: dtype::name(arg.dtype),
            dims: arg
                .dims
                .into_iter()
                .zip(packing)
                .take(rank)
                .map(dim)
                .collect(),
            kind: match (arg.access, arg.batching) {
                _ if arg.storage == Storage::ByValue => "scalar",
                (Access::Read, _) => "input",
                (Access::ReadWrite, _) => "updated",
                (Access::Write, Batching::GroupedRows) => "partial",
                (Access::Write, _) => "output",
            },
            is_batched: arg.batching.repeats(),
            is_strided: arg.storage == Storage::Strided,
        }
    }
}
