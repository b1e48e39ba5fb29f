//! Packs weights into a tensor of bytes from the framework's allocator.

use std::sync::OnceLock;

use gemm_dsl::signature::{Access, Role, Signature};
use gemm_dsl::{DType, Major};
use gemm_runtime::tools::{PackedForm, RawMemory, SpecExt, Value};
use gemm_runtime::{AnyScales, Device, PackArgs};
use pyo3::prelude::*;

use crate::call::{Call, Views};
use crate::dtype;
use crate::kernel::{Kernel, wanted};
use crate::place::{Fold, Order, Wanted};

/// What the bytes of packed weights mean.
#[pyclass(frozen, from_py_object, module = "gemm_kernel._native")]
#[derive(Clone)]
pub struct Form(pub PackedForm);

#[pymethods]
impl Form {
    /// The number of matrices, K and N.
    fn size(&self) -> [usize; 3] {
        self.0.size()
    }

    /// It differs between any two forms.
    fn __repr__(&self) -> String {
        format!("{:?}", self.0)
    }
}

/// The tensor that holds packed weights.
pub fn memory(access: Access) -> Wanted {
    Wanted {
        dtype: Some(DType::U8),
        fold: Fold::Rows,
        is_gathered: false,
        order: Order::Only(Major::Row),
        access,
    }
}

pub fn pack<'py>(
    kernel: &Kernel,
    framework: &Bound<'py, PyAny>,
    tensors: &[Bound<'py, PyAny>],
    g_idx: Option<&[i32]>,
) -> PyResult<(Form, Bound<'py, PyAny>)> {
    let signature = kernel.spec.declared().pack_signature();
    let mut call = Call::new(framework);
    for (arg, tensor) in signature.iter().zip(tensors) {
        call.bind([arg.name.as_str(); 2], wanted(arg), tensor)?;
    }
    let form = OnceLock::new();
    call.run(
        |device: &Device, views: Views<'_>, _: Option<&mut RawMemory>| {
            let args = arguments(&signature, views, g_idx);
            let found = PackedForm::of(&kernel.on(device)?, device, args)?;
            form.get_or_init(|| found);
            Ok(())
        },
    )?;
    let form = form.into_inner().expect("the call succeeded");

    let target = framework.call_method1("empty", (&tensors[0], (form.bytes(),), dtype::BYTES))?;
    framework.call_method1("clear", (&target,))?;
    call.bind(["packed"; 2], memory(Access::Write), &target)?;
    call.run(
        |device: &Device, mut views: Views<'_>, _: Option<&mut RawMemory>| {
            let Some((_, Value::Write(target))) = views.pop() else {
                unreachable!("the target was bound last");
            };
            let args = arguments(&signature, views, g_idx);
            PackedForm::pack_into(&kernel.on(device)?, device, args, target)
        },
    )?;
    Ok((Form(form), target))
}

fn arguments<'a>(
    signature: &Signature,
    views: Views<'a>,
    g_idx: Option<&'a [i32]>,
) -> PackArgs<'a> {
    let (_, Value::Read(b)) = views[0] else {
        unreachable!("`b` is a matrix, and comes first");
    };
    let mut args = PackArgs::new(b);
    for (arg, (_, view)) in signature.iter().zip(views).skip(1) {
        let grid: AnyScales<'_> = match view {
            Value::Read(swizzled) => swizzled.into(),
            Value::Strided(grid) => grid,
            _ => unreachable!("packing only reads its tensors"),
        };
        args = match arg.role {
            Role::Scale(_) => args.scale_b(grid),
            Role::GlobalScale(_) => args.global_scale_b(grid),
            _ => args.zero_b(grid),
        };
    }
    g_idx.map_or(args, |groups| args.g_idx(groups))
}
