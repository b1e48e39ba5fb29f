//! A whole layer of experts.

mod tensors;

use std::fmt;
use std::sync::Arc;

use candle_core::{DType, Device, Error, Result, Tensor, bail};
use gemm_dsl::signature::Role;
use gemm_runtime::checkpoint::tools::ExpertLayersExt;
use gemm_runtime::checkpoint::{ExpertLayers, ExpertWeights};
use gemm_runtime::experts::{self, EpilogueArgs, ExpertsArgs, ExpertsSpec, Projection};
use gemm_runtime::tools::SpecExt;

use crate::checks::{borrowable, expect_device, expect_dtype, expect_rows};
use crate::element::Owned;
use crate::kernels::Kernels;
use crate::{Input, Output, epilogue, erased};
use tensors::Held;
pub use tensors::ProjectionTensors;

const TOKEN_SCALES: &str = "token_scales";

/// A mixture of experts, from the router's logits to the output. It is for inference: its output has
/// no gradient.
///
/// It reads nothing back to the host. Clones share the weights, and all layers of a device that have
/// equal specs share their kernels.
#[derive(Clone)]
pub struct Experts {
    layer: experts::Experts,
    weights: Arc<Weights>,
    /// The columns of the output.
    width: usize,
    kernels: Arc<Kernels>,
}

enum Weights {
    Uploaded(Box<ExpertWeights>),
    Given {
        projections: Vec<Held>,
        correction_bias: Option<Tensor>,
    },
}

/// What says which of E experts each token takes. The tensors have the leading dimensions of `x`.
#[derive(Clone, Copy, Debug)]
pub enum Choices<'a> {
    /// The router's `[.., E]` logits, of `BF16`, `F16` or `F32`.
    Logits(&'a Tensor),
    /// Experts that you chose. An id that is not a local expert, such as −1, is skipped.
    Ids {
        /// `I32` or `U32` `[.., k]`.
        ids: &'a Tensor,
        /// `F32` `[.., k]`.
        weights: &'a Tensor,
    },
}

impl Experts {
    /// A checkpoint's experts in any convention, with any biases and shared expert, for activations of
    /// `dtype`. [`Linear::from_layer`](crate::Linear::from_layer) loads the `router()` that gives the logits.
    pub fn from_layers(layers: &ExpertLayers<'_>, dtype: DType, device: &Device) -> Result<Self> {
        let spec = layers.spec_for(erased::float("dtype", dtype)?);
        Self::from_spec(layers, &spec.map_err(Error::wrap)?, device)
    }

    /// The same under the layers' own `spec`, to which you have added a token scale, a combination or
    /// `batch_invariant`.
    pub fn from_spec(
        layers: &ExpertLayers<'_>,
        spec: &ExpertsSpec,
        device: &Device,
    ) -> Result<Self> {
        let kernels = Kernels::of(device)?;
        let layer = load(&kernels, spec)?;
        let weights = (layers.upload(&kernels.device, &layer)).map_err(Error::wrap)?;
        Ok(Self {
            layer,
            weights: Arc::new(Weights::Uploaded(Box::new(weights))),
            width: layers.width(),
            kernels,
        })
    }

    /// A layer over your own tensors, with those of each projection that `spec` declares. The tensors of
    /// a `packed` layout are packed, and can then be dropped. `correction_bias` is `F32` `[E]`.
    pub fn new(
        spec: &ExpertsSpec,
        projections: &[(Projection, ProjectionTensors<'_>)],
        correction_bias: Option<&Tensor>,
    ) -> Result<Self> {
        let Some((_, first)) = projections.first() else {
            bail!("`projections` is empty, and needs to have each one that is declared");
        };
        let kernels = Kernels::of(&first.device())?;
        let layer = load(&kernels, spec)?;
        for &projection in Projection::ALL {
            let given = projections.iter().filter(|it| it.0 == projection).count();
            let declared = usize::from(layer.kernel(projection).is_some());
            if given != declared {
                bail!("`{projection}` is given {given} times, and the spec has {declared} of it");
            }
        }
        if let Some(bias) = correction_bias {
            expect_device("correction_bias", bias, &kernels)?;
            expect_dtype("correction_bias", bias, &[DType::F32])?;
        }
        let hold = |&(projection, tensors): &(Projection, ProjectionTensors<'_>)| {
            let held = Held::new(&kernels, &layer, projection, tensors);
            held.map_err(|error| error.context(format!("cannot take `{projection}`")))
        };
        let projections = projections.iter().map(hold).collect::<Result<Vec<_>>>()?;
        let down = projections
            .iter()
            .find(|it| it.projection == Projection::Down);
        Ok(Self {
            layer,
            width: down.expect("every layer declares it").n,
            weights: Arc::new(Weights::Given {
                projections,
                correction_bias: correction_bias.map(Tensor::contiguous).transpose()?,
            }),
            kernels,
        })
    }

    /// What it computes.
    pub fn spec(&self) -> &ExpertsSpec {
        self.layer.spec()
    }

    /// Applies the layer to `x` of `[.., K]`, with the router's `[.., E]` logits.
    pub fn forward(&self, x: &Tensor, logits: &Tensor) -> Result<Tensor> {
        let [y] = self.forward_with(x, Choices::Logits(logits), &[])?;
        Ok(y)
    }

    /// As [`Fused::forward`](crate::Fused::forward), for the epilogue of the spec's combination. If the
    /// spec has a token scale, the inputs include `token_scales`, which is `F32` `[..]`.
    pub fn forward_with<const COUNT: usize>(
        &self,
        x: &Tensor,
        choices: Choices<'_>,
        inputs: &[(&str, &Tensor)],
    ) -> Result<[Tensor; COUNT]> {
        let Some((_, rows)) = x.dims().split_last() else {
            bail!("`x` is a scalar, and needs to be [.., K]");
        };
        let per_token = |name: &str, tensor: &Tensor, columns: usize| {
            expect_device(name, tensor, &self.kernels)?;
            expect_rows(name, tensor, columns, rows)?;
            match columns {
                0 => tensor.contiguous(),
                _ => borrowable(tensor),
            }
        };
        let (first, weights) = match choices {
            Choices::Logits(logits) => (per_token("logits", logits, 1)?, None),
            Choices::Ids { ids, weights } => {
                expect_dtype("ids", ids, &[DType::I32, DType::U32])?;
                expect_dtype("weights", weights, &[DType::F32])?;
                let weights = per_token("weights", weights, 1)?;
                (signed(&per_token("ids", ids, 1)?)?, Some(weights))
            }
        };
        let token_scales = epilogue::given(inputs, TOKEN_SCALES).map(|it| {
            expect_dtype(TOKEN_SCALES, it, &[DType::F32])?;
            per_token(TOKEN_SCALES, it, 0)
        });
        let (x, token_scales) = (per_token("x", x, 1)?, token_scales.transpose()?);
        let signature = self.layer.combine().spec().signature();
        let taken = || {
            signature
                .iter()
                .filter(|it| matches!(it.role, Role::Input(_)))
        };
        epilogue::check_names(inputs, taken().map(|it| &*it.name).chain([TOKEN_SCALES]))?;
        let read = taken().map(|arg| {
            let tensor = epilogue::given(inputs, &arg.name);
            Ok((arg, epilogue::required(arg, tensor)?))
        });

        let (x, first) = (
            erased::floats("x", &x)?,
            match weights {
                Some(_) => Box::new(Input::<i32>::rows(&first)?),
                None => erased::floats("logits", &first)?,
            },
        );
        let weights = weights.as_ref().map(Input::<f32>::rows).transpose()?;
        let token_scales = token_scales
            .as_ref()
            .map(Input::<f32>::vector)
            .transpose()?;
        let choices = match &weights {
            Some(weights) => experts::Choices::ids(first.view(), weights.view()),
            None => experts::Choices::logits(first.view()),
        };
        epilogue::run(&self.kernels, signature, read, rows, self.width, |values| {
            let token_scales = token_scales.as_ref().map(|it| it.view().into());
            self.launch(
                x.view(),
                choices,
                token_scales,
                values.into_iter().collect(),
            )
        })
    }

    fn launch<'a>(
        &self,
        x: gemm_runtime::AnyView<'a>,
        choices: experts::Choices<'a>,
        token_scales: Option<gemm_runtime::AnyView<'a>>,
        out: EpilogueArgs<'a>,
    ) -> Result<()> {
        let (borrowed, bias);
        let mut args = match &*self.weights {
            Weights::Uploaded(weights) => weights.args(x, choices, out),
            Weights::Given {
                projections,
                correction_bias,
            } => {
                borrowed = (projections.iter().map(Held::borrow)).collect::<Result<Vec<_>>>()?;
                bias = (correction_bias.as_ref().map(Input::<f32>::vector)).transpose()?;
                let args = ExpertsArgs::new(x, choices, out);
                let args = (borrowed.iter()).fold(args, |args, it| it.add_to(args));
                (bias.iter()).fold(args, |args, it| args.correction_bias(it.view()))
            }
        };
        args = token_scales
            .into_iter()
            .fold(args, ExpertsArgs::token_scales);
        let bytes = self.layer.workspace_bytes(&args).map_err(Error::wrap)?;
        let Kernels { candle, device, .. } = &*self.kernels;
        match &mut Output::<i8>::new(bytes, candle)?.memory {
            #[cfg(feature = "cuda")]
            Owned::Cuda(workspace, _) => self.layer.launch(device, args, workspace),
            Owned::Simulator(workspace) => self.layer.launch(device, args, workspace),
        }
        .map_err(Error::wrap)
    }
}

/// candle's sorts give `U32`, which its CUDA kernels cannot convert to `I32`.
fn signed(ids: &Tensor) -> Result<Tensor> {
    #[cfg(feature = "cuda")]
    if ids.dtype() == DType::U32 {
        let ids = ids.contiguous()?;
        let mut copy = Output::<i32>::new(ids.shape(), ids.device())?;
        let ((storage, layout), len) = (ids.storage_and_layout(), ids.elem_count());
        if let (candle_core::Storage::Cuda(storage), Owned::Cuda(target, device)) =
            (&*storage, &mut copy.memory)
        {
            if len > 0 {
                let source = storage
                    .as_cuda_slice::<u32>()?
                    .slice(layout.start_offset()..);
                #[allow(unsafe_code)]
                // SAFETY: any 32 bits are an `i32`.
                let source = unsafe { source.transmute::<i32>(len) };
                device.memcpy_dtod(&source.expect("the tensor has them"), target)?;
            }
            return copy.into_tensor();
        }
    }
    ids.to_dtype(DType::I32)
}

fn load(kernels: &Kernels, spec: &ExpertsSpec) -> Result<experts::Experts> {
    let layer = kernels.experts(spec)?;
    epilogue::check_signature(layer.combine().spec().signature())?;
    Ok(layer)
}

impl fmt::Debug for Experts {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.layer.fmt(f)
    }
}
