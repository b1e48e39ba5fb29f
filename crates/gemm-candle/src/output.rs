//! Tensors that a kernel writes.

use std::fmt;

use candle_core::{Device, Error, Result, Shape, Tensor, bail};
use gemm_runtime::{Buffer, ScalesMut, ViewMut};

use crate::element::{Element, Owned};
use crate::{SIMULATOR, unsupported};

/// The memory of a tensor to be. Nothing else can reach it until it is one.
pub struct Output<T: Element> {
    pub(crate) memory: Owned<T::Stored>,
    shape: Shape,
    size: [usize; 2],
}

impl<T: Element> Output<T> {
    /// Memory from candle's allocator. It is not cleared: an element that no launch writes has any value.
    pub fn new(shape: impl Into<Shape>, device: &Device) -> Result<Self> {
        let shape = shape.into();
        let (&cols, leading) = shape.dims().split_last().unwrap_or((&1, &[]));
        let product =
            |first, dims: &[usize]| dims.iter().copied().try_fold(first, usize::checked_mul);
        let (Some(rows), Some(_)) = (product(1, leading), product(size_of::<T>(), shape.dims()))
        else {
            bail!("a {shape:?} tensor is too large to address");
        };
        let memory = match device {
            Device::Cpu => {
                Owned::Simulator(Buffer::zeros(&SIMULATOR, rows, cols).map_err(Error::wrap)?)
            }
            #[cfg(feature = "cuda")]
            #[allow(unsafe_code)]
            Device::Cuda(cuda) => {
                // SAFETY: the stored type is `Pod`, so whatever bytes the memory holds are values of it.
                let slice = unsafe { cuda.alloc(rows * cols) }?;
                Owned::Cuda(slice, cuda.clone())
            }
            other => return unsupported(other),
        };
        Ok(Self {
            memory,
            shape,
            size: [rows, cols],
        })
    }

    /// One matrix, whose rows run over every dimension but the last. `ViewMut::batched` cuts it into several.
    pub fn view_mut(&mut self) -> ViewMut<'_, T> {
        T::view_mut(&mut self.memory, self.size).expect("the memory was made for this size")
    }

    /// One column of every element, for a reduction such as `row_sum`: `[B, T]` is `B·T × 1`.
    pub fn vector_mut(&mut self) -> ViewMut<'_, T> {
        let size = [self.shape.elem_count(), 1];
        T::view_mut(&mut self.memory, size).expect("the memory was made for this size")
    }

    /// [`view_mut`](Self::view_mut), as the scales of a quantised `out`.
    pub fn scales_mut(&mut self) -> ScalesMut<'_, T> {
        self.view_mut().into()
    }

    /// The tensor, over the same CUDA memory and without waiting for the launch. It has no gradient.
    pub fn into_tensor(self) -> Result<Tensor> {
        match self.memory {
            #[cfg(feature = "cuda")]
            Owned::Cuda(slice, device) => {
                use candle_core::{CudaStorage, Storage, op::BackpropOp};

                let slice = crate::element::Stored::into_cuda(slice);
                let storage = Storage::Cuda(CudaStorage { slice, device });
                Ok(Tensor::from_storage(
                    storage,
                    self.shape,
                    BackpropOp::none(),
                    false,
                ))
            }
            Owned::Simulator(buffer) => {
                let values = buffer.to_vec().map_err(Error::wrap)?;
                Tensor::from_vec(values, self.shape, &Device::Cpu)
            }
        }
    }
}

impl<T: Element> fmt::Debug for Output<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "Output<{}>({:?})",
            std::any::type_name::<T>(),
            self.shape
        )
    }
}
