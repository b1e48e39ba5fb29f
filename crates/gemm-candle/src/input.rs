//! Tensors that a kernel reads.

use std::any::type_name;
use std::fmt;

use candle_core::{DType, Error, Result, Storage, StorageRef, Tensor, WithDType, bail};
use gemm_runtime::{Buffer, GroupEnds, Scales, View};

use crate::element::{Element, Lent, Stored};
use crate::place::Place;
use crate::{SIMULATOR, unsupported};

/// A tensor, borrowed as an operand, as scales, or as an input of an epilogue.
///
/// Any offset and pitch works, as `narrow` and `broadcast_as` make them. The last dimension must be
/// contiguous, so borrow a transposed tensor as `tensor.t()`, and pass `view().t()`.
///
/// It holds the lock that readers of the tensor's storage take. Drop it once the launch is queued,
/// and before an in-place operation on that storage, which would wait for it.
pub struct Input<'a, T: Element> {
    memory: Held<'a, T::Stored>,
    place: Place,
}

/// An `I32` tensor, borrowed as the `group_ends` of a grouped GEMM. It holds a lock as [`Input`] does.
pub struct Ends<'a>(Held<'a, i32>);

/// A tensor's whole storage.
enum Held<'a, S> {
    #[cfg_attr(not(feature = "cuda"), expect(dead_code))]
    Cuda(StorageRef<'a>),
    Simulator(Buffer<S>),
}

impl<'a, T: Element> Input<'a, T> {
    /// One matrix, whose rows run over every dimension but the last: `[B, T, K]` is `B·T × K`.
    /// A vector or a scalar is one row.
    pub fn rows(tensor: &'a Tensor) -> Result<Self> {
        Self::new(tensor, Place::rows(tensor.layout()))
    }

    /// A matrix of the last two dimensions for each index of the others, for `batch: strided`, or
    /// for the experts of `batch: grouped`.
    pub fn batches(tensor: &'a Tensor) -> Result<Self> {
        Self::new(tensor, Place::batches(tensor.layout()))
    }

    /// One column of every element, for a `per_row` input: `[B, T]` is `B·T × 1`.
    pub fn vector(tensor: &'a Tensor) -> Result<Self> {
        Self::new(tensor, Place::vector(tensor.layout()))
    }

    fn new(tensor: &'a Tensor, place: Option<Place>) -> Result<Self> {
        if T::ALIAS != Some(tensor.dtype()) {
            expect_dtype::<T>(tensor, T::Stored::DTYPE)?;
        }
        let Some(place) = place else {
            bail!(
                "a {:?} tensor with strides of {:?} needs to have contiguous rows that are evenly \
                 spaced: borrow its `t()` and transpose the view, or copy it with `contiguous()`",
                tensor.dims(),
                tensor.stride()
            );
        };
        let memory = Held::of(tensor)?;
        T::view(memory.lend(), place).map_err(Error::wrap)?;
        Ok(Self { memory, place })
    }

    /// The elements, row-major.
    pub fn view(&self) -> View<'_, T> {
        T::view(self.memory.lend(), self.place).expect("`new` made the same view")
    }

    /// The elements, as the scales of an operand.
    pub fn scales(&self) -> Scales<'_, T> {
        self.view().into()
    }
}

impl<'a> Ends<'a> {
    /// The tensor has an end for each expert, and is not part of a larger one.
    pub fn new(tensor: &'a Tensor) -> Result<Self> {
        expect_dtype::<i32>(tensor, DType::I32)?;
        let ends = Self(Held::of(tensor)?);
        if !tensor.is_contiguous() || ends.group_ends().experts() != tensor.elem_count() {
            bail!(
                "the ends of groups need to be all of their storage: copy them with \
                 `force_contiguous()`"
            );
        }
        Ok(ends)
    }

    /// The argument.
    pub fn group_ends(&self) -> GroupEnds<'_> {
        match self.0.lend() {
            #[cfg(feature = "cuda")]
            Lent::Cuda(slice) => GroupEnds::new(slice),
            Lent::Simulator(buffer) => buffer.group_ends(),
        }
    }
}

fn expect_dtype<T>(tensor: &Tensor, needed: DType) -> Result<()> {
    if tensor.dtype() != needed {
        bail!(
            "a {:?} tensor is {:?}, and needs to be {needed:?} to be taken as `{}`",
            tensor.dims(),
            tensor.dtype(),
            type_name::<T>().rsplit(':').next().unwrap_or_default()
        );
    }
    Ok(())
}

impl<'a, S: Stored> Held<'a, S> {
    /// The tensor's type must have been checked.
    fn of(tensor: &'a Tensor) -> Result<Self> {
        let (storage, _) = tensor.storage_and_layout();
        match &*storage {
            Storage::Cpu(values) => {
                let values = S::of_cpu(values).expect("the type was checked");
                Buffer::from_slice(&SIMULATOR, 1, values.len(), values)
                    .map(Self::Simulator)
                    .map_err(Error::wrap)
            }
            #[cfg(feature = "cuda")]
            Storage::Cuda(_) => Ok(Self::Cuda(storage)),
            _ => unsupported(tensor.device()),
        }
    }

    fn lend(&self) -> Lent<'_, S> {
        match self {
            Self::Simulator(buffer) => Lent::Simulator(buffer),
            Self::Cuda(storage) => match &**storage {
                #[cfg(feature = "cuda")]
                Storage::Cuda(cuda) => {
                    Lent::Cuda(S::of_cuda(&cuda.slice).expect("the type was checked"))
                }
                _ => unreachable!("only CUDA storage is held"),
            },
        }
    }
}

impl<T: Element> fmt::Debug for Input<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.view().fmt(f)
    }
}

impl fmt::Debug for Ends<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.group_ends().fmt(f)
    }
}
