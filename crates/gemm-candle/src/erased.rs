//! [`Input`] and [`Output`] for an argument whose type is known only from its signature.

use candle_core::{Device, Result, Tensor, bail};
use gemm_dsl::signature::{Arg, Storage};
use gemm_dsl::{DType, Major};
use gemm_runtime::tools::Value;
use gemm_runtime::{AnyView, E2M1x2, E8M0, F8E4M3, F8E5M2, bf16, f16};

use crate::{Element, Input, Output};

pub trait AnyInput {
    fn view(&self) -> AnyView<'_>;
    /// As an argument that is stored so takes it: a column-major one is the transpose.
    fn view_in(&self, storage: Storage) -> AnyView<'_>;
}

pub trait AnyOutput {
    fn value(&mut self, storage: Storage) -> Value<'_>;
    fn into_tensor(self: Box<Self>) -> Result<Tensor>;
}

/// Calls a function with the Rust type of such elements.
macro_rules! typed {
    ($dtype:expr, $function:ident $values:tt) => {
        match $dtype {
            DType::Bf16 => $function::<bf16> $values,
            DType::F16 => $function::<f16> $values,
            DType::F32 => $function::<f32> $values,
            DType::F64 => $function::<f64> $values,
            DType::I32 => $function::<i32> $values,
            DType::I8 => $function::<i8> $values,
            DType::E4m3 => $function::<F8E4M3> $values,
            DType::E5m2 => $function::<F8E5M2> $values,
            DType::E2m1 => $function::<E2M1x2> $values,
            DType::E8m0 => $function::<E8M0> $values,
            other => bail!("no tensor holds {other}"),
        }
    };
}

pub fn input<'a>(arg: &Arg, tensor: &'a Tensor) -> Result<Box<dyn AnyInput + 'a>> {
    fn borrow<'a, T: Element>(
        storage: Storage,
        tensor: &'a Tensor,
    ) -> Result<Box<dyn AnyInput + 'a>> {
        Ok(Box::new(match storage {
            Storage::Vector => Input::<T>::vector(tensor)?,
            _ => Input::<T>::rows(tensor)?,
        }))
    }
    typed!(arg.dtype, borrow(arg.storage, tensor))
}

/// An argument that may have a matrix for each expert.
pub fn batches<'a>(arg: &Arg, tensor: &'a Tensor) -> Result<Box<dyn AnyInput + 'a>> {
    fn borrow<'a, T: Element>(tensor: &'a Tensor) -> Result<Box<dyn AnyInput + 'a>> {
        Ok(Box::new(Input::<T>::batches(tensor)?))
    }
    typed!(arg.dtype, borrow(tensor))
}

/// The rows of activations or logits, in the tensor's own type.
pub fn floats<'a>(name: &str, tensor: &'a Tensor) -> Result<Box<dyn AnyInput + 'a>> {
    fn borrow<'a, T: Element>(tensor: &'a Tensor) -> Result<Box<dyn AnyInput + 'a>> {
        Ok(Box::new(Input::<T>::rows(tensor)?))
    }
    typed!(float(name, tensor.dtype())?, borrow(tensor))
}

pub fn float(name: &str, dtype: candle_core::DType) -> Result<DType> {
    match dtype {
        candle_core::DType::BF16 => Ok(DType::Bf16),
        candle_core::DType::F16 => Ok(DType::F16),
        candle_core::DType::F32 => Ok(DType::F32),
        _ => bail!("`{name}` is {dtype:?}, and needs to be BF16, F16 or F32"),
    }
}

pub fn output(arg: &Arg, dims: Vec<usize>, device: &Device) -> Result<Box<dyn AnyOutput>> {
    fn allocate<T: Element>(dims: Vec<usize>, device: &Device) -> Result<Box<dyn AnyOutput>> {
        Ok(Box::new(Output::<T>::new(dims, device)?))
    }
    typed!(arg.dtype, allocate(dims, device))
}

impl<T: Element> AnyInput for Input<'_, T> {
    fn view(&self) -> AnyView<'_> {
        Input::view(self).into()
    }

    fn view_in(&self, storage: Storage) -> AnyView<'_> {
        match storage {
            Storage::Matrix(Major::Col) => Input::view(self).t().into(),
            _ => AnyInput::view(self),
        }
    }
}

impl<T: Element> AnyOutput for Output<T> {
    fn value(&mut self, storage: Storage) -> Value<'_> {
        Value::Write(match storage {
            Storage::Vector => self.vector_mut().into(),
            _ => self.view_mut().into(),
        })
    }

    fn into_tensor(self: Box<Self>) -> Result<Tensor> {
        Output::into_tensor(*self)
    }
}
