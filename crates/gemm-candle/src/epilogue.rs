//! The named inputs and the new outputs of a layer that has an epilogue.

use candle_core::{Error, Result, Tensor, bail};
use gemm_dsl::Shape;
use gemm_dsl::signature::{Access, Arg, Axis, Dim, Signature, Storage};
use gemm_runtime::tools::Value;

use crate::checks::{borrowable, expect_device, expect_rows};
use crate::erased;
use crate::kernels::Kernels;
use crate::place::Place;

/// Refuses the arguments that a layer cannot pass.
pub fn check_signature(signature: &Signature) -> Result<()> {
    for Arg {
        name,
        storage,
        access,
        ..
    } in signature.iter()
    {
        if *storage == Storage::ByValue {
            bail!(
                "`{name}` is a `scalar`, and a layer takes only tensors: write the number, or use `device_scalar`"
            );
        }
        if *access == Access::ReadWrite {
            bail!(
                "the epilogue reads `{name}`, which is a new tensor: use an input such as `old: matrix<bf16>`"
            );
        }
    }
    Ok(())
}

/// Refuses an input that is not `taken`, or is given twice.
pub fn check_names<'a>(
    inputs: &[(&str, &Tensor)],
    taken: impl Iterator<Item = &'a str>,
) -> Result<()> {
    let taken = Vec::from_iter(taken);
    for (index, (name, _)) in inputs.iter().enumerate() {
        if !taken.contains(name) {
            bail!("`{name}` is given, and the layer takes {}", listed(taken));
        }
        if inputs[..index].iter().any(|it| it.0 == *name) {
            bail!("`{name}` is given twice");
        }
    }
    Ok(())
}

pub fn given<'a>(inputs: &[(&str, &'a Tensor)], name: &str) -> Option<&'a Tensor> {
    inputs.iter().find(|it| it.0 == name).map(|it| it.1)
}

pub fn required<'a>(arg: &Arg, tensor: Option<&'a Tensor>) -> Result<&'a Tensor> {
    tensor.ok_or_else(|| Error::msg(format!("the epilogue's input `{}` is missing", arg.name)))
}

/// Borrows what is `read`, allocates the signature's outputs, and has `launch` compute those. `rows` are
/// the leading dimensions of `x`.
pub fn run<'a, const COUNT: usize>(
    kernels: &Kernels,
    signature: &Signature,
    read: impl Iterator<Item = Result<(&'a Arg, &'a Tensor)>>,
    rows: &[usize],
    n: usize,
    launch: impl FnOnce(Vec<(&str, Value<'_>)>) -> Result<()>,
) -> Result<[Tensor; COUNT]> {
    let written = || signature.iter().filter(|arg| arg.is_output());
    if written().count() != COUNT {
        bail!(
            "the epilogue gives {}, and the caller takes {COUNT} tensors",
            listed(written().map(|arg| &*arg.name))
        );
    }
    let read = read.collect::<Result<Vec<_>>>()?;
    let tensors = read.iter().map(|&(arg, tensor)| {
        expect_device(&arg.name, tensor, kernels)?;
        if has_rows(arg) {
            let columns = usize::from(arg.storage != Storage::Vector);
            expect_rows(&arg.name, tensor, columns, rows)?;
        }
        match arg.storage {
            Storage::Vector if Place::vector(tensor.layout()).is_some() => Ok(tensor.clone()),
            Storage::Vector => tensor.contiguous(),
            _ => borrowable(tensor),
        }
    });
    let tensors = tensors.collect::<Result<Vec<_>>>()?;
    let args = || read.iter().map(|it| it.0);
    let borrow = |(arg, tensor): (&Arg, _)| {
        erased::input(arg, tensor)
            .map_err(|error| error.context(format!("cannot take `{}`", arg.name)))
    };
    let borrowed = args()
        .zip(&tensors)
        .map(borrow)
        .collect::<Result<Vec<_>>>()?;
    // The launch refuses an N that does not fit.
    let n = n.try_into().unwrap_or(0);
    let allocate = |arg| erased::output(arg, dims(arg, rows, n), &kernels.candle);
    let mut outputs = written().map(allocate).collect::<Result<Vec<_>>>()?;

    let read = args()
        .zip(&borrowed)
        .map(|(arg, it)| (&*arg.name, Value::Read(it.view_in(arg.storage))));
    let written = written()
        .zip(&mut outputs)
        .map(|(arg, it)| (&*arg.name, it.value(arg.storage)));
    launch(read.chain(written).collect())?;
    let outputs = outputs.into_iter().map(|it| it.into_tensor());
    let outputs = outputs.collect::<Result<Vec<_>>>()?;
    Ok(outputs.try_into().expect("they were counted"))
}

fn has_rows(arg: &Arg) -> bool {
    arg.dims[0] == Dim::Blocks(Axis::M, 1)
}

/// The shape of an output, for an `x` with these leading dimensions.
fn dims(arg: &Arg, rows: &[usize], n: u32) -> Vec<usize> {
    let [len, columns] = arg.size(Shape { m: 1, n, k: 1 }, 1).map(|it| it as usize);
    match arg.storage {
        Storage::Vector if has_rows(arg) => rows.to_vec(),
        Storage::Vector => vec![len],
        _ => [rows, &[columns]].concat(),
    }
}

fn listed<'a>(names: impl IntoIterator<Item = &'a str>) -> String {
    match Vec::from_iter(names.into_iter().map(|name| format!("`{name}`"))) {
        names if names.is_empty() => "no inputs".to_owned(),
        names => names.join(", "),
    }
}
