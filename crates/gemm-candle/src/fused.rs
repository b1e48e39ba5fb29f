//! A linear layer with an epilogue.

use std::fmt;

use candle_core::{Error, Result, Tensor, bail};
use gemm_dsl::signature::{Access, Arg, Axis, Dim, Role, Storage};
use gemm_dsl::{Batch, Shape, Side};
use gemm_runtime::Kernel;
use gemm_runtime::tools::{SpecExt, Value};

use crate::checks::{borrowable, expect_device};
use crate::linear::Launch;
use crate::place::Place;
use crate::{Linear, erased};

const BIAS: &str = "bias";

/// A [`Linear`]'s weights under an epilogue, from [`Linear::fuse`]. It takes the epilogue's inputs by
/// name, and allocates its outputs. Clones share the weights and the kernel.
#[derive(Clone)]
pub struct Fused {
    layer: Linear,
    kernel: Kernel,
}

impl Linear {
    /// The same weights under more keys of a declaration, such as `epilogue: |acc| gelu(acc)`. The layer
    /// gives `precision`, `scaling` and `layout`, and `out` has the type of its activations.
    ///
    /// If the layer has a bias, the epilogue must have an input called `bias`, which is given that.
    pub fn fuse(&self, keys: &str) -> Result<Fused> {
        let kernel = (self.kernels).product(format!("{},\n{keys}", self.declaration()?))?;
        let (spec, signature) = (kernel.spec().declared(), kernel.spec().signature());
        if spec.batch != Batch::Single {
            bail!(
                "`batch` is `{}`, and a layer has one matrix of weights",
                spec.batch
            );
        }
        if signature.with_role(Role::Gather).is_some() {
            bail!("`gather` is stated, and a layer multiplies every row of `x`: select them first");
        }
        let fix = "Load it from `Layer::pair` or `Layer::pair_halves`. If the rows alternate already, \
                   state that with `Layer::interleaved()`";
        if let Some(problem) = self.pairs.problem(spec, fix) {
            bail!("the layer {problem}");
        }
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
        if let Some(bias) = self.bias()
            && signature.named(BIAS).is_none_or(Arg::is_output)
        {
            let dtype = bias.dtype().as_str();
            bail!(
                "the layer has a bias, which would be left out: give the epilogue `{BIAS}: per_col<{dtype}>`"
            );
        }
        let layer = self.clone();
        Ok(Fused { layer, kernel })
    }
}

impl Fused {
    /// Multiplies `x`, which is `[.., K]`, and gives `out` if there is one, and then each `&mut`
    /// parameter in turn. `COUNT` must be their number. They have no gradient.
    ///
    /// What has a value or a row for each row of `x` has its leading dimensions: a `per_row` input
    /// and a `row_sum` are `[..]`, and a `matrix` is `[.., N]`.
    pub fn forward<const COUNT: usize>(
        &self,
        x: &Tensor,
        inputs: &[(&str, &Tensor)],
    ) -> Result<[Tensor; COUNT]> {
        let (layer, signature) = (&self.layer, self.kernel.spec().signature());
        layer.check_input(x)?;
        self.check_names(inputs)?;
        let written = || signature.iter().filter(|arg| arg.is_output());
        if written().count() != COUNT {
            bail!(
                "the epilogue gives {}, and the caller takes {COUNT} tensors",
                names(written())
            );
        }
        let rows = &x.dims()[..x.rank() - 1];
        let read = || {
            signature
                .iter()
                .filter(|arg| !arg.is_output() && arg.storage != Storage::Packed)
        };
        let tensors = read().map(|arg| {
            let tensor = self.tensor(arg, x, inputs)?;
            expect_device(&arg.name, tensor, &layer.kernels)?;
            check_rows(arg, tensor, rows)?;
            match arg.storage {
                Storage::Vector if Place::vector(tensor.layout()).is_some() => Ok(tensor.clone()),
                Storage::Vector => tensor.contiguous(),
                _ => borrowable(tensor),
            }
        });
        let tensors = tensors.collect::<Result<Vec<_>>>()?;
        let borrow = |(arg, tensor): (&Arg, _)| {
            erased::input(arg, tensor)
                .map_err(|error| error.context(format!("cannot take `{}`", arg.name)))
        };
        let borrowed = read()
            .zip(&tensors)
            .map(borrow)
            .collect::<Result<Vec<_>>>()?;
        // The launch refuses an N that does not fit.
        let n = layer.weight().dim(0)?.try_into().unwrap_or(0);
        let allocate = |arg| erased::output(arg, dims(arg, rows, n), x.device());
        let mut outputs = written().map(allocate).collect::<Result<Vec<_>>>()?;

        let packed = match &layer.weights.launch {
            Launch::Packed(product, _) => {
                Some((Side::B.name(), Value::Read(product.b.view().into())))
            }
            Launch::Stored(_) => None,
        };
        let read = read()
            .zip(&borrowed)
            .map(|(arg, it)| (&*arg.name, it.value(arg.storage)));
        let written = written()
            .zip(&mut outputs)
            .map(|(arg, it)| (&*arg.name, it.value(arg.storage)));
        let args = read.chain(packed).chain(written).collect();
        (self.kernel.launch(&layer.kernels.device, args)).map_err(Error::wrap)?;
        let outputs = outputs.into_iter().map(|it| it.into_tensor());
        let outputs = outputs.collect::<Result<Vec<_>>>()?;
        Ok(outputs.try_into().expect("they were counted"))
    }

    /// The arguments that the caller gives by name.
    fn inputs(&self) -> impl Iterator<Item = &Arg> {
        let is_own = |arg: &Arg| arg.name == BIAS && self.layer.bias().is_some();
        let args = self.kernel.spec().signature().iter();
        args.filter(move |arg| matches!(arg.role, Role::Input(_)) && !is_own(arg))
    }

    fn check_names(&self, inputs: &[(&str, &Tensor)]) -> Result<()> {
        for (index, (name, _)) in inputs.iter().enumerate() {
            if !self.inputs().any(|arg| arg.name == *name) {
                bail!(
                    "`{name}` is given, and the layer takes {}",
                    names(self.inputs())
                );
            }
            if inputs[..index].iter().any(|it| it.0 == *name) {
                bail!("`{name}` is given twice");
            }
        }
        Ok(())
    }

    fn tensor<'a>(
        &'a self,
        arg: &Arg,
        x: &'a Tensor,
        inputs: &[(&str, &'a Tensor)],
    ) -> Result<&'a Tensor> {
        let given = inputs.iter().find(|it| it.0 == arg.name).map(|it| it.1);
        let tensor = match arg.role {
            Role::Operand(side) => Some(side.of([x, self.layer.weight()])),
            Role::Scale(Side::B) => self.layer.scales(),
            _ => given.or(self.layer.bias().filter(|_| arg.name == BIAS)),
        };
        tensor.ok_or_else(|| Error::msg(format!("the epilogue's input `{}` is missing", arg.name)))
    }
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

/// The launch sees only how many rows there are, so it would take `[T, B]` for `[B, T]`.
fn check_rows(arg: &Arg, tensor: &Tensor, rows: &[usize]) -> Result<()> {
    let columns = usize::from(arg.storage != Storage::Vector);
    let own = &tensor.dims()[..tensor.rank().saturating_sub(columns)];
    let [own, rows_of_x] = [own, rows].map(|dims| dims.iter().filter(|&&dim| dim != 1));
    let are_several = [&own, &rows_of_x].map(|dims| dims.clone().count() > 1);
    if has_rows(arg) && are_several == [true; 2] && !own.eq(rows_of_x) {
        bail!(
            "`{}` is {:?}, and needs to be led by {rows:?}, as `x` is",
            arg.name,
            tensor.dims()
        );
    }
    Ok(())
}

fn names<'a>(args: impl Iterator<Item = &'a Arg>) -> String {
    match Vec::from_iter(args.map(|arg| format!("`{}`", arg.name))) {
        names if names.is_empty() => "no inputs".to_owned(),
        names => names.join(", "),
    }
}

impl fmt::Debug for Fused {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (n, k) = (self.layer.weight().dims()[0], self.layer.weights.k);
        write!(f, "Fused({k} to {n}, {})", self.kernel.spec())
    }
}
