//! A layer on a device.

use gemm_dsl::Major;

use super::any_buffer::AnyBuffer;
use crate::{AnyView, AnyViewMut, Args, ColMajor, Element, Error, Result, Scales, View};

/// A layer's elements, scales and bias, on a device. Each method gives the argument of its name,
/// with a batch for each expert.
#[derive(Debug)]
pub struct Weights {
    pub(super) description: String,
    pub(super) elements: AnyBuffer,
    pub(super) scales: Option<AnyBuffer>,
    pub(super) global_scale: Option<AnyBuffer>,
    pub(super) bias: Option<AnyBuffer>,
}

impl Weights {
    /// The `[K,N]` operand of the default layout. `T` must be the stored type.
    pub fn b<T: Element>(&self) -> Result<View<'_, T, ColMajor>> {
        Ok(self.typed("b", Some(&self.elements))?.t())
    }

    /// Its scales. `T` must be their stored type.
    pub fn scale_b<T: Element>(&self) -> Result<Scales<'_, T>> {
        Ok(self.typed("scale_b", self.scales.as_ref())?.into())
    }

    /// The value that multiplies all of an NVFP4 layer.
    pub fn global_scale_b(&self) -> Result<Scales<'_, f32>> {
        Ok(self
            .typed("global_scale_b", self.global_scale.as_ref())?
            .into())
    }

    /// Its N biases, as a `per_col` input of an epilogue. `T` must be their stored type.
    pub fn bias<T: Element>(&self) -> Result<View<'_, T>> {
        self.typed("bias", self.bias.as_ref())
    }

    /// The arguments of [`Kernel::launch`](crate::Kernel::launch), with this layer as `b` and with
    /// all of its scales. Add those of `a`, and any inputs of the epilogue, the bias among them.
    pub fn args<'a>(
        &'a self,
        a: impl Into<AnyView<'a>>,
        out: impl Into<AnyViewMut<'a>>,
    ) -> Args<'a> {
        let mut args = Args::new(a, self.elements.view(Major::Col), out);
        if let Some(scales) = &self.scales {
            args = args.scale_b(scales.view(Major::Row));
        }
        if let Some(scale) = &self.global_scale {
            args = args.global_scale_b(scale.view(Major::Row));
        }
        args
    }

    fn typed<'a, T: Element>(
        &self,
        operand: &'static str,
        buffer: Option<&'a AnyBuffer>,
    ) -> Result<View<'a, T>> {
        buffer.and_then(AnyBuffer::typed).ok_or_else(|| {
            let found = buffer.map_or("missing".to_owned(), |it| it.dtype.to_string());
            Error::Mismatch {
                operand,
                got: format!("{found} in the layer {}", self.description),
                needed: T::DTYPE.to_string(),
            }
        })
    }
}
