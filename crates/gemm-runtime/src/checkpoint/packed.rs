//! A quantised layer on a device, packed.

use gemm_dsl::signature::Role;
use gemm_dsl::{Major, ScaleLayout, Side, Spec};

use super::array::Array;
use super::declaration::check_packable;
use super::error::{self, CheckpointError};
use super::guards::Guards;
use super::layer::Layer;
use crate::tools::SpecExt;
use crate::{
    AnyView, AnyViewMut, Args, Device, Element, GemmKernel, Kernel, PackArgs, Packed, PackedView,
    Result, View,
};

/// A [`Kernel`], or a struct from [`gemm_kernel!`](crate::gemm_kernel).
pub trait AsKernel {
    /// The kernel, with its types checked at run time.
    fn as_kernel(&self) -> &Kernel;
}

impl AsKernel for Kernel {
    fn as_kernel(&self) -> &Kernel {
        self
    }
}

impl<K: GemmKernel> AsKernel for K {
    fn as_kernel(&self) -> &Kernel {
        self.kernel()
    }
}

/// A layer's [`Packed`] weights and its bias, with a batch for each expert. [`Layer::pack`] makes them.
///
/// A launch with these as `b` is refused if it would leave out the bias or the input scale.
#[derive(Debug)]
pub struct PackedWeights {
    packed: Packed,
    guards: Guards,
}

impl PackedWeights {
    pub(super) fn new(layer: &Layer<'_>, device: &Device, kernel: &Kernel) -> error::Result<Self> {
        let layer = packable(layer, kernel.spec().declared())?;
        Ok(Self {
            packed: pack(device, kernel, |role| layer.parts.array(role))?,
            guards: Guards::upload(&layer, device)?,
        })
    }

    /// Lets launches leave the bias out, as when it is added after an all-reduce.
    /// [`bias`](Self::bias) still gives it.
    #[must_use]
    pub fn without_bias(mut self) -> Self {
        self.guards.needs_bias = false;
        self
    }

    /// The `b` of a launch.
    pub fn view(&self) -> PackedView<'_> {
        PackedView(self.packed.view().0.of(&self.guards))
    }

    /// Its N biases, as a `per_col` input of an epilogue. `T` must be their stored type.
    pub fn bias<T: Element>(&self) -> Result<View<'_, T>> {
        self.guards.bias()
    }

    /// The arguments of [`Kernel::launch`], with this layer as `b`. Unless you add others, its bias is
    /// the epilogue's input `bias`, and its input scale is that of narrow activations.
    pub fn args<'a>(
        &'a self,
        a: impl Into<AnyView<'a>>,
        out: impl Into<AnyViewMut<'a>>,
    ) -> Args<'a> {
        Args::new(a, self.view(), out)
    }

    /// The same, for an epilogue with no final value.
    pub fn args_without_out<'a>(&'a self, a: impl Into<AnyView<'a>>) -> Args<'a> {
        Args::without_out(a, self.view())
    }

    /// The device memory that the weights take, without the bias.
    pub fn bytes(&self) -> usize {
        self.packed.bytes()
    }
}

/// The layer in the types and the layout that a declaration packs, unless that does not fit it.
pub fn packable<'a>(layer: &Layer<'a>, spec: &Spec) -> error::Result<Layer<'a>> {
    let mut layer = layer.clone();
    if spec.scale_layout[1] == ScaleLayout::Strided {
        layer.parts = layer.parts.in_default_layout();
    }
    check_packable(spec, layer)
}

/// Reads the `g_idx` with which a declaration packs these elements, if it needs one.
pub fn act_order(
    spec: &Spec,
    elements: &Array<'_>,
    g_idx: Option<&Array<'_>>,
) -> error::Result<Option<Vec<i32>>> {
    let is_ordered = |groups: &Vec<i32>| {
        let mut lists = groups.chunks(elements.size[1].max(1) as usize);
        !spec.allows_act_order() && lists.all(<[i32]>::is_sorted)
    };
    let g_idx = g_idx.map(Array::values).transpose()?;
    let g_idx = g_idx.filter(|it| !is_ordered(it));
    if g_idx.is_some() && !spec.allows_act_order() {
        let problem = format!(
            "{} is in act-order, which the `{}` scales of `a` cannot follow: give `a` `row` or \
             `tensor` scales",
            elements.stack, spec.scaling[0]
        );
        return Err(CheckpointError::Tensor { problem });
    }
    Ok(g_idx)
}

/// Uploads the array that each role of packing has, and packs them.
pub fn pack<'a>(
    device: &Device,
    kernel: &Kernel,
    array: impl Fn(Role) -> Option<&'a Array<'a>>,
) -> error::Result<Packed> {
    let elements = array(Role::Operand(Side::B)).expect("there are weights to pack");
    let g_idx = act_order(kernel.spec().declared(), elements, array(Role::GroupIndex))?;
    let upload = |role| array(role).map(|it| it.upload(device)).transpose();
    let scales = upload(Role::Scale(Side::B))?;
    let global_scale = upload(Role::GlobalScale(Side::B))?;
    let (zeros, elements) = (upload(Role::ZeroPoints)?, elements.upload(device)?);
    let mut args = PackArgs::new(elements.view(Major::Row));
    if let Some(scales) = &scales {
        args = args.scale_b(scales.view(Major::Row));
    }
    if let Some(scale) = &global_scale {
        args = args.global_scale_b(scale.view(Major::Row));
    }
    if let Some(zeros) = &zeros {
        args = args.zero_b(zeros.view(Major::Row));
    }
    if let Some(groups) = &g_idx {
        args = args.g_idx(groups);
    }
    Ok(kernel.pack(device, args)?)
}
