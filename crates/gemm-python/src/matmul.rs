//! `matmul`, `linear` and `scaled_mm`, whose declarations the runtime's `Matmul` picks.

use gemm_dsl::Major;
use gemm_dsl::signature::Access;
use gemm_runtime::tools::RawMemory;
use gemm_runtime::{Device, Matmul};
use pyo3::prelude::*;

use crate::call::{Call, Views};
use crate::gpu::PerDevice;
use crate::place::{Fold, Order, Wanted};
use crate::tensor::Tensor;

type Object<'py> = Bound<'py, PyAny>;

/// Computes `out = (a · b + bias) * scale_result`. The caller knows `a` as `input`, and `b` as `b_name`.
///
/// Either `b` is one matrix and the leading dimensions of `a` are rows, or both have one dimension
/// of batches. `scales` are those of `torch._scaled_mm`, and `is_fast` allows tf32 for f32 operands
/// and fast accumulation for FP8 ones.
#[pyfunction]
pub fn multiply<'py>(
    framework: &Object<'py>,
    b_name: &str,
    operands: (Object<'py>, Object<'py>, Object<'py>),
    scales: Option<(Object<'py>, Object<'py>, Option<Object<'py>>)>,
    bias: Option<Object<'py>>,
    is_fast: bool,
) -> PyResult<()> {
    static MATMULS: PerDevice<Matmul> = PerDevice::new();
    let (a, b, out) = operands;
    let b_tensor = Tensor::of(b_name, &b)?;
    let rows = match b_tensor.dims.len() {
        2 => Fold::Rows,
        _ => Fold::Batches,
    };
    let wanted = |fold, order| Wanted {
        dtype: None,
        fold,
        is_gathered: false,
        order,
        access: Access::Read,
    };
    let mut call = Call::new(framework);
    call.bind(["a", "input"], wanted(rows, Order::Either(Major::Row)), &a)?;
    let columns = wanted(Fold::Batches, Order::Either(Major::Col));
    call.bind_read(["b", b_name], columns, &b, b_tensor)?;
    let vector = wanted(Fold::Flat, Order::Strided);
    if let Some((scale_a, scale_b, scale_result)) = &scales {
        for (name, fold, scales) in [
            ("scale_a", Fold::Batches, scale_a),
            ("scale_b", Fold::Transposed, scale_b),
        ] {
            // PyTorch takes scales of one byte only swizzled.
            let tensor = Tensor::of(name, scales)?;
            let wanted = match tensor.element_bytes {
                1 => wanted(Fold::Flat, Order::Dense),
                _ => wanted(fold, Order::Strided),
            };
            // An error gives the sizes that the runtime sees.
            let is_transposed = wanted.fold == Fold::Transposed && tensor.dims.len() > 1;
            let shown = if is_transposed { "scale_b.T" } else { name };
            call.bind_read([name, shown], wanted, scales, tensor)?;
        }
        if let Some(scale) = scale_result {
            call.bind(["scale_result"; 2], vector, scale)?;
        }
    }
    if let Some(bias) = &bias {
        call.bind(["bias"; 2], vector, bias)?;
    }
    let output = Wanted {
        access: Access::Write,
        ..wanted(rows, Order::Either(Major::Row))
    };
    call.bind(["out"; 2], output, &out)?;
    call.run(
        |device: &Device, views: Views<'_>, workspace: Option<&mut RawMemory>| {
            let mut matmul =
                MATMULS.get(device, || Ok(Matmul::new(device).with_swizzled_scales()))?;
            if is_fast {
                matmul = matmul.with_tf32().with_fast_accumulation();
            }
            let args = views.into_iter().collect();
            match workspace {
                Some(workspace) => matmul.launch_with_workspace(device, args, workspace),
                None => matmul.launch(device, args),
            }
        },
    )
}
