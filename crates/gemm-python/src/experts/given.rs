//! The arguments of a launch.
//!
//! The first tensors have names. The others are a router's outputs, or else those of the epilogue, in
//! the order of its signature. The scalars are the epilogue's too.

use gemm_dsl::signature::{Access, Arg, Role, Storage};
use gemm_dsl::{DType, Major};
use gemm_runtime::experts::EpilogueArgs;
use gemm_runtime::tools::{SpecExt, Value};
use gemm_runtime::{AnyScales, AnyView, Spec};
use pyo3::prelude::*;

use crate::call::{Call, Views};
use crate::kernel;
use crate::place::{Fold, Order, Wanted};

/// A row-major input with a row for each token. `None` takes any type.
pub fn rows(dtype: Option<DType>) -> Wanted {
    Wanted {
        dtype,
        fold: Fold::Rows,
        is_gathered: false,
        order: Order::Only(Major::Row),
        access: Access::Read,
    }
}

/// A dense input, of any shape.
pub fn vector(dtype: DType) -> Wanted {
    Wanted {
        fold: Fold::Flat,
        order: Order::Dense,
        ..rows(Some(dtype))
    }
}

/// For the inputs that a router, a combination and a layer have in common.
pub fn wanted(name: &str) -> Wanted {
    match name {
        "ids" | "places" => rows(Some(DType::I32)),
        "weights" => rows(Some(DType::F32)),
        "correction_bias" | "token_scales" => vector(DType::F32),
        _ => rows(None),
    }
}

/// Each argument of a combination's declaration, but for the operands that it lacks.
fn of_epilogue(spec: &Spec, storage: fn(Storage) -> bool) -> impl Iterator<Item = &Arg> {
    let args = spec.signature().iter();
    args.filter(move |arg| !matches!(arg.role, Role::Operand(_)) && storage(arg.storage))
}

pub fn bind_epilogue<'a, 'py>(
    call: &mut Call<'a, 'py>,
    spec: &'a Spec,
    tensors: &[Bound<'py, PyAny>],
) -> PyResult<()> {
    let mut args = of_epilogue(spec, |it| it != Storage::ByValue).zip(tensors);
    args.try_for_each(|(arg, tensor)| call.bind([&arg.name; 2], kernel::wanted(arg), tensor))
}

/// The views of the inputs that have names.
pub struct Named<'v>(pub Views<'v>);

impl<'v> Named<'v> {
    /// Keeps the first `count` views. The others are an epilogue's.
    pub fn with_epilogue(
        mut views: Views<'v>,
        count: usize,
        spec: &'v Spec,
        scalars: &[f64],
    ) -> (Self, EpilogueArgs<'v>) {
        let scalars = of_epilogue(spec, |it| it == Storage::ByValue).zip(scalars);
        let scalars = scalars.map(|(arg, &number)| (arg.name.as_str(), Value::Scalar(number)));
        let epilogue = views.drain(count..).chain(scalars).collect();
        (Self(views), epilogue)
    }

    fn get(&self, name: &str) -> Option<&Value<'v>> {
        self.0.iter().find(|it| it.0 == name).map(|it| &it.1)
    }

    pub fn view(&self, name: &str) -> Option<AnyView<'v>> {
        self.get(name).map(|value| match value {
            Value::Read(view) => *view,
            _ => unreachable!("`{name}` was bound as an input with contiguous lines"),
        })
    }

    pub fn required(&self, name: &str) -> AnyView<'v> {
        self.view(name).expect("the package always passes it")
    }

    pub fn scales(&self, name: &str) -> Option<AnyScales<'v>> {
        match self.get(name)? {
            Value::Strided(scales) => Some(*scales),
            _ => self.view(name).map(Into::into),
        }
    }
}

/// Launches in the workspace that a [`Launch`](crate::call::Launch) was given, or on the simulator in
/// a new one.
macro_rules! launch_in {
    ($workspace:expr, $part:expr, $device:expr, $args:expr, $needed:expr) => {
        match $workspace {
            Some(workspace) => $part.launch($device, $args, workspace),
            None => {
                let mut workspace = gemm_runtime::Buffer::<u8>::zeros($device, 1, $needed?)?;
                $part.launch($device, $args, &mut workspace)
            }
        }
    };
}
pub(super) use launch_in;
