//! A linear layer with an epilogue.

use std::fmt;

use candle_core::{Error, Result, Tensor, bail};
use gemm_dsl::signature::{Arg, Role, Storage};
use gemm_dsl::{Batch, Side};
use gemm_runtime::Kernel;
use gemm_runtime::tools::{SpecExt, Value};

use crate::linear::Launch;
use crate::{Linear, epilogue};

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
        epilogue::check_signature(signature)?;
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
        epilogue::check_names(inputs, self.inputs().map(|arg| &*arg.name))?;
        let read = (signature.iter())
            .filter(|arg| !arg.is_output() && arg.storage != Storage::Packed)
            .map(|arg| Ok((arg, self.tensor(arg, x, inputs)?)));
        let (rows, n) = (&x.dims()[..x.rank() - 1], layer.weight().dim(0)?);
        epilogue::run(&layer.kernels, signature, read, rows, n, |values| {
            let packed = match &layer.weights.launch {
                Launch::Packed(product, _) => {
                    Some((Side::B.name(), Value::Read(product.b.view().into())))
                }
                Launch::Stored(_) => None,
            };
            let args = values.into_iter().chain(packed).collect();
            (self.kernel.launch(&layer.kernels.device, args)).map_err(Error::wrap)
        })
    }

    /// The arguments that the caller gives by name.
    fn inputs(&self) -> impl Iterator<Item = &Arg> {
        let is_own = |arg: &Arg| arg.name == BIAS && self.layer.bias().is_some();
        let args = self.kernel.spec().signature().iter();
        args.filter(move |arg| matches!(arg.role, Role::Input(_)) && !is_own(arg))
    }

    fn tensor<'a>(
        &'a self,
        arg: &Arg,
        x: &'a Tensor,
        inputs: &[(&str, &'a Tensor)],
    ) -> Result<&'a Tensor> {
        let given = epilogue::given(inputs, &arg.name);
        let tensor = match arg.role {
            Role::Operand(side) => Some(side.of([x, self.layer.weight()])),
            Role::Scale(Side::B) => self.layer.scales(),
            _ => given.or(self.layer.bias().filter(|_| arg.name == BIAS)),
        };
        epilogue::required(arg, tensor)
    }
}

impl fmt::Debug for Fused {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (n, k) = (self.layer.weight().dims()[0], self.layer.weights.k);
        write!(f, "Fused({k} to {n}, {})", self.kernel.spec())
    }
}
