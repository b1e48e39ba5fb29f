//! Reads where a tensor lies.

use std::borrow::Cow;
use std::fmt;
use std::ops::Range;

use dlpark::TensorRef;
use dlpark::ffi::DLDeviceType;
use dlpark::python::consumer::exchange::ExchangeApi;
use pyo3::prelude::*;
use pyo3::{intern, types::PyDict};

use crate::dtype;
use crate::error::{wrong_type, wrong_value};

/// A description that is valid for as long as the Python object lives.
pub struct Tensor {
    pub location: Location,
    /// The framework's current stream on that GPU.
    pub stream: usize,
    pub address: u64,
    pub dtype: Cow<'static, str>,
    pub element_bytes: usize,
    pub dims: Vec<Dim>,
    pub is_read_only: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Location {
    Host,
    Gpu(usize),
}

#[derive(Clone, Copy)]
pub struct Dim {
    pub len: usize,
    pub stride_bytes: isize,
}

impl Tensor {
    /// `object` is a tensor of PyTorch, or an array of NumPy.
    pub fn of(name: &str, object: &Bound<'_, PyAny>) -> PyResult<Self> {
        let tensor = match ExchangeApi::from_object(object.as_borrowed())? {
            Some(api) => Self::of_dlpack(name, &api, object),
            None => Self::of_array(name, object),
        }?;
        match tensor.address == 0 && !tensor.span().is_empty() {
            true => Err(wrong_value(name, "without storage", "allocated")),
            false => Ok(tensor),
        }
    }

    /// DLPack's C interface lends a description, which is far quicker than `__dlpack__`.
    fn of_dlpack(name: &str, api: &ExchangeApi, object: &Bound<'_, PyAny>) -> PyResult<Self> {
        let refuse = |cause: &dyn fmt::Display| {
            let cause = cause.to_string();
            let got = format!("unreadable ({})", cause.lines().next().unwrap_or_default());
            wrong_type(name, got, "a strided tensor on a CUDA device or the CPU")
        };
        let read = api.with_tensor_view_no_sync(object.as_borrowed(), |tensor, stream| {
            // SAFETY: the producer keeps the description valid until this closure returns.
            let tensor = unsafe { TensorRef::from_raw(tensor) }.map_err(|it| refuse(&it))?;
            let location = match tensor.device().device_type {
                DLDeviceType::CPU | DLDeviceType::CUDAHOST => Location::Host,
                DLDeviceType::CUDA => Location::Gpu(tensor.device().device_id as usize),
                other => return Err(refuse(&format!("on DLPack's device {}", other.0))),
            };
            let element_bytes = tensor.dtype().element_size();
            let strides = tensor.strides_or_compact().map_err(|it| refuse(&it))?;
            let dim = |(&len, &stride): (&i64, &i64)| Dim {
                len: len as usize,
                stride_bytes: (stride as isize).wrapping_mul(element_bytes as isize),
            };
            Ok(Self {
                location,
                stream: stream as usize,
                address: tensor.data_ptr() as u64 + tensor.byte_offset(),
                dtype: dtype::of_dlpack(tensor.dtype()),
                element_bytes,
                dims: tensor.shape().iter().zip(&*strides).map(dim).collect(),
                is_read_only: false,
            })
        });
        read.map_err(|error| refuse(&error.value(object.py())))?
    }

    /// NumPy's DLPack has none of the types of ml_dtypes.
    fn of_array(name: &str, array: &Bound<'_, PyAny>) -> PyResult<Self> {
        let py = array.py();
        let interface = (array.getattr(intern!(py, "__array_interface__"))).map_err(|_| {
            wrong_type(
                name,
                array.get_type(),
                "an array, or a tensor of PyTorch 2.11 or later",
            )
        })?;
        let (address, is_read_only) = interface
            .cast::<PyDict>()?
            .as_any()
            .get_item("data")?
            .extract()?;
        let shape: Vec<usize> = array.getattr("shape")?.extract()?;
        let strides: Vec<isize> = array.getattr("strides")?.extract()?;
        let dim = |(len, stride_bytes)| Dim { len, stride_bytes };
        Ok(Self {
            location: Location::Host,
            stream: 0,
            address,
            // Unlike its `name`, this tells of another byte order.
            dtype: array.getattr("dtype")?.to_string().into(),
            element_bytes: array.getattr("itemsize")?.extract()?,
            dims: shape.into_iter().zip(strides).map(dim).collect(),
            is_read_only,
        })
    }

    /// The addresses from its lowest byte to its highest.
    pub fn span(&self) -> Range<u64> {
        let first = self.address..self.address + self.element_bytes as u64;
        let extend = |span: Range<u64>, dim: &Dim| {
            let reach = dim.len.checked_sub(1)? as i64 * dim.stride_bytes as i64;
            let start = span.start.wrapping_add_signed(reach.min(0));
            Some(start..span.end.wrapping_add_signed(reach.max(0)))
        };
        let span = self.dims.iter().try_fold(first, extend);
        span.unwrap_or(self.address..self.address)
    }

    /// False if their spans are apart, or if they lie side by side, as columns of one matrix do.
    pub fn may_overlap(&self, other: &Self) -> bool {
        let (ours, theirs) = (self.span(), other.span());
        let are_side_by_side = |dim: &Dim| {
            let period = dim.stride_bytes.unsigned_abs() as u64;
            let gap = (theirs.start % period + period - ours.start % period) % period;
            self.width(period) <= gap && gap + other.width(period) <= period
        };
        let mut dims = stepped(&self.dims)
            .chain(stepped(&other.dims))
            .filter(|dim| dim.stride_bytes != 0);
        ours.start.max(theirs.start) < ours.end.min(theirs.end) && !dims.any(are_side_by_side)
    }

    /// The bytes that it spans, without the steps that are whole periods.
    fn width(&self, period: u64) -> u64 {
        let steps = stepped(&self.dims)
            .map(|dim| (dim.stride_bytes.unsigned_abs() as u64, dim.len as u64 - 1));
        let within = steps.filter(|(stride, _)| !stride.is_multiple_of(period));
        within.map(|(stride, count)| stride * count).sum::<u64>() + self.element_bytes as u64
    }

    pub fn shape(&self) -> String {
        format!("{:?}", Vec::from_iter(self.dims.iter().map(|dim| dim.len)))
    }
}

/// The dimensions that are stepped along. The stride of any other means nothing.
pub fn stepped(dims: &[Dim]) -> impl DoubleEndedIterator<Item = &Dim> {
    dims.iter().filter(|dim| dim.len > 1)
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Host => f.write_str("the CPU"),
            Self::Gpu(ordinal) => write!(f, "cuda:{ordinal}"),
        }
    }
}
