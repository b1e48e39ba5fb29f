//! The weights of one projection, from candle's tensors.

use candle_core::quantized::QTensor;
use candle_core::{Device, Error, Result, Tensor, bail};
use gemm_dsl::signature::{Arg, Signature, Storage};
use gemm_dsl::{Major, Side};
use gemm_runtime::experts::{self, ExpertsArgs, Projection, ProjectionView};
use gemm_runtime::tools::SpecExt;
use gemm_runtime::{Kernel, PackArgs, Packed};

use crate::checks::expect_device;
use crate::erased::{self, AnyInput};
use crate::kernels::Kernels;
use crate::packed::{gguf_precision, pack_gguf};
use crate::place::Place;

/// The arguments that a projection's tensors are, in the order of [`Parts`], and the caller's names.
const NAMES: [[&str; 2]; 4] = [
    ["b", "weight"],
    ["scale_b", "scales"],
    ["global_scale_b", "global_scale"],
    ["bias", "bias"],
];

type Parts<T> = [Option<T>; NAMES.len()];

/// The tensors of one [`Projection`], in the types that it is declared with. Those of a routed one have
/// a leading dimension for the local experts.
#[derive(Clone, Copy, Debug)]
pub struct ProjectionTensors<'a> {
    parts: Parts<&'a Tensor>,
    gguf: Option<&'a QTensor>,
}

impl<'a> ProjectionTensors<'a> {
    /// `[E, N, K]` weights, as checkpoints store them. FP4 is `U8` `[E, N, K/2]`.
    pub fn new(weight: &'a Tensor) -> Self {
        let parts = [Some(weight), None, None, None];
        Self { parts, gguf: None }
    }

    /// `[E, N, K]` weights in the GGUF type that the projection is declared with.
    pub fn from_qtensor(weight: &'a QTensor) -> Self {
        let (parts, gguf) = ([None; _], Some(weight));
        Self { parts, gguf }
    }

    /// Adds their scales: a matrix for each expert, with its rows along N.
    #[must_use]
    pub fn scales(mut self, scales: &'a Tensor) -> Self {
        self.parts[1] = Some(scales);
        self
    }

    /// Adds the `F32` `[E, 1, 1]` that multiplies `nvfp4` weights.
    #[must_use]
    pub fn global_scale(mut self, scale: &'a Tensor) -> Self {
        self.parts[2] = Some(scale);
        self
    }

    /// Adds their `[E, N]` biases.
    #[must_use]
    pub fn bias(mut self, bias: &'a Tensor) -> Self {
        self.parts[3] = Some(bias);
        self
    }

    pub(super) fn device(&self) -> Device {
        let of_weight = || self.parts[0].expect("there are weights").device().clone();
        self.gguf.map_or_else(of_weight, QTensor::device)
    }

    /// The tensor of each argument of a signature that is one of these parts. They are taken out.
    fn take(&mut self, signature: &Signature, kernels: &Kernels) -> Result<Parts<(Arg, Tensor)>> {
        let mut taken = Parts::default();
        for (([own, name], given), slot) in NAMES.iter().zip(&mut self.parts).zip(&mut taken) {
            let Some(arg) = signature
                .named(own)
                .filter(|it| it.storage != Storage::Packed)
            else {
                continue;
            };
            let Some(tensor) = given.take() else {
                bail!(
                    "`{name}` is missing, and the declaration takes a tensor of {}",
                    arg.dtype
                );
            };
            expect_device(name, tensor, kernels)?;
            // A tensor has a row for each of N, whichever way the kernel wants it to lie.
            let tensor = match arg.storage {
                Storage::Matrix(Major::Row) if signature.named(Side::A.name()).is_some() => {
                    tensor.t()?
                }
                _ => tensor.clone(),
            };
            let tensor = match Place::batches(tensor.layout()) {
                Some(_) => tensor,
                None => tensor.contiguous()?,
            };
            erased::batches(arg, &tensor)
                .map_err(|it| it.context(format!("cannot take `{name}`")))?;
            *slot = Some((arg.clone(), tensor));
        }
        Ok(taken)
    }
}

/// A projection's weights, for as long as their layer lives.
pub struct Held {
    pub projection: Projection,
    pub n: usize,
    packed: Option<Packed>,
    /// The others that a launch takes.
    parts: Parts<(Arg, Tensor)>,
}

/// The same, for one launch.
pub struct Borrowed<'a> {
    held: &'a Held,
    parts: Parts<Box<dyn AnyInput + 'a>>,
}

impl Held {
    /// The layer must have this projection.
    pub fn new(
        kernels: &Kernels,
        layer: &experts::Experts,
        projection: Projection,
        mut tensors: ProjectionTensors<'_>,
    ) -> Result<Self> {
        let kernel = layer.kernel(projection).expect("it is declared");
        let dims = match tensors.gguf {
            Some(weight) => weight.shape().dims(),
            None => tensors.parts[0].expect("there are weights").dims(),
        };
        let local = layer.spec().routing().local_experts().len();
        let n = match (dims, projection.is_routed()) {
            (&[n, _], false) => n,
            (&[experts, n, _], true) if experts == local => n,
            (_, false) => bail!("`weight` is {dims:?}, and needs to be [N, K]"),
            (_, true) => bail!("`weight` is {dims:?}, and needs to be [{local}, N, K]"),
        };
        let packed = pack(kernels, kernel, &mut tensors)?;
        let parts = tensors.take(kernel.spec().signature(), kernels)?;
        if let Some(([_, name], _)) = NAMES.iter().zip(tensors.parts).find(|it| it.1.is_some()) {
            bail!("`{name}` is given, and the declaration would leave it out");
        }
        Ok(Self {
            projection,
            n,
            packed,
            parts,
        })
    }

    pub fn borrow(&self) -> Result<Borrowed<'_>> {
        let parts = borrow(&self.parts)?;
        Ok(Borrowed { held: self, parts })
    }
}

impl Borrowed<'_> {
    pub fn add_to<'a>(&'a self, args: ExpertsArgs<'a>) -> ExpertsArgs<'a> {
        let [_, scales, global_scale, bias] =
            self.parts.each_ref().map(|it| Some(it.as_ref()?.view()));
        let mut view = match (&self.held.packed, &self.held.parts[0], &self.parts[0]) {
            (Some(packed), ..) => ProjectionView::new(packed.view()),
            (_, Some((arg, _)), Some(b)) => ProjectionView::new(b.view_in(arg.storage)),
            _ => unreachable!("weights are packed or in a tensor"),
        };
        view = scales.into_iter().fold(view, ProjectionView::scale_b);
        view = global_scale
            .into_iter()
            .fold(view, ProjectionView::global_scale_b);
        view = bias.into_iter().fold(view, ProjectionView::bias);
        args.projection(self.held.projection, view)
    }
}

fn borrow(parts: &Parts<(Arg, Tensor)>) -> Result<Parts<Box<dyn AnyInput + '_>>> {
    let mut borrowed = Parts::default();
    for (part, slot) in parts.iter().zip(&mut borrowed) {
        *slot = (part
            .as_ref()
            .map(|(arg, tensor)| erased::batches(arg, tensor)))
        .transpose()?;
    }
    Ok(borrowed)
}

/// Takes out the tensors that packing needs, if the layout is `packed`.
fn pack(
    kernels: &Kernels,
    kernel: &Kernel,
    tensors: &mut ProjectionTensors<'_>,
) -> Result<Option<Packed>> {
    let spec = kernel.spec().declared();
    if let Some(weight) = tensors.gguf {
        let (stored, declared) = (gguf_precision(weight.dtype())?, spec.precision.b);
        if stored != declared.to_string() {
            bail!("`weight` is {stored}, and is declared as {declared}");
        }
        return pack_gguf(kernels, kernel, weight).map(Some);
    }
    if !spec.layout.is_packed {
        return Ok(None);
    }
    let parts = tensors.take(&spec.pack_signature(), kernels)?;
    let borrowed = borrow(&parts)?;
    let [b, scales, global_scale, _] = borrowed.each_ref().map(|it| Some(it.as_ref()?.view()));
    let mut args = PackArgs::new(b.expect("packing takes it"));
    args = scales.into_iter().fold(args, PackArgs::scale_b);
    args = global_scale
        .into_iter()
        .fold(args, PackArgs::global_scale_b);
    (kernel.pack(&kernels.device, args).map(Some)).map_err(Error::wrap)
}
