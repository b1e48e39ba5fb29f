//! One tensor of a file, and the matrices that it can stand for.

use std::fmt;

use bytemuck::Pod;
use gemm_dsl::{DType, Shape};
use safetensors::Dtype;

use super::shard::Shard;
use super::stored::Stored;
use crate::checkpoint::any_buffer::host_zeros;
use crate::checkpoint::error::{CheckpointError, Result};
use crate::{E8M0, Element, bf16, f16};

/// The bytes of one MX block of e2m1.
const BLOCK_BYTES: usize = 16;

/// A tensor, or one expert's part of it.
#[derive(Clone, Copy)]
pub struct Tensor<'a> {
    /// Its whole name.
    pub name: &'a str,
    /// Its dimensions.
    pub shape: &'a [usize],
    pub(in crate::checkpoint) stored: Stored,
    pub(in crate::checkpoint) shard: &'a Shard,
    pub(in crate::checkpoint) offset: usize,
}

/// What a file calls a type. e2m1 may also be `F4`, and e8m0 `U8`.
pub fn stored_type(dtype: DType) -> Dtype {
    match dtype {
        DType::F16 => Dtype::F16,
        DType::Bf16 => Dtype::BF16,
        DType::F32 | DType::Tf32 | DType::F16x3 => Dtype::F32,
        DType::F64 => Dtype::F64,
        DType::E4m3 => Dtype::F8_E4M3,
        DType::E5m2 => Dtype::F8_E5M2,
        DType::E8m0 => Dtype::F8_E8M0,
        DType::I32 => Dtype::I32,
        DType::I8 => Dtype::I8,
        _ => Dtype::U8,
    }
}

impl Tensor<'_> {
    /// Whether its bytes are elements of this type.
    pub fn holds(&self, dtype: DType) -> bool {
        match (dtype, self.stored) {
            (DType::E2m1, Stored::Plain(Dtype::F4)) | (DType::E8m0, Stored::Plain(Dtype::U8)) => {
                true
            }
            (_, stored) => stored == stored_type(dtype) || stored.decoded() == Some(dtype),
        }
    }

    /// Whether it is of one of GGUF's quantised types.
    pub fn has_blocks(&self) -> bool {
        matches!(self.stored, Stored::Blocks(_))
    }

    /// Whether it is I32 or I64.
    pub fn is_index(&self) -> bool {
        self.stored == Dtype::I32 || self.stored == Dtype::I64
    }

    /// Its type, if that is f32, bf16 or f16.
    pub fn float_type(&self) -> Option<DType> {
        let floats = [DType::F32, DType::Bf16, DType::F16];
        floats.into_iter().find(|&dtype| self.holds(dtype))
    }

    /// The same, or f64, which no scale is.
    pub fn float_or_double_type(&self) -> Option<DType> {
        (self.float_type()).or(self.holds(DType::F64).then_some(DType::F64))
    }

    /// The number of its values. It saturates only for a part of an empty tensor.
    pub fn count(&self) -> usize {
        (self.shape.iter()).fold(1, |count, &side| side.saturating_mul(count))
    }

    /// Whether it is a scale that divides, and so is loaded as its reciprocal.
    pub fn divides(&self) -> bool {
        // `weight_global_scale` and `input_global_scale`, as compressed-tensors writes them.
        let owner = self.name.strip_suffix("_global_scale");
        owner.is_some_and(|it| it.ends_with("weight") || it.ends_with("input"))
    }

    /// The rows, and the values in each, if it is a matrix of this type that a kernel can take.
    pub fn matrix(&self, dtype: DType) -> Option<[u32; 2]> {
        let is_packed = dtype == DType::E2m1;
        // Bytes stand for runs of values, and the shapes of other types count the values themselves.
        let run = if self.stored == Dtype::U8 {
            dtype.run()
        } else {
            [1, 1]
        };
        let [values, bytes] = run.map(|count| count as usize);
        let (rows, cols) = match *self.shape {
            [rows, cols] => (rows, cols),
            [rows, blocks, last] if is_packed && last == BLOCK_BYTES * 2 / values => {
                (rows, blocks.checked_mul(last)?)
            }
            _ => return None,
        };
        let side = |size| {
            u32::try_from(size)
                .ok()
                .filter(|&it| it <= Shape::MAX_DIMENSION)
        };
        let runs = cols.is_multiple_of(bytes).then_some(cols / bytes)?;
        let (rows, cols) = (side(rows)?, side(runs.checked_mul(values)?)?);
        (self.holds(dtype) && cols.is_multiple_of(dtype.packing())).then_some([rows, cols])
    }

    /// The same values in another shape.
    pub fn reshaped<'b>(&'b self, shape: &'b [usize]) -> Tensor<'b> {
        Tensor { shape, ..*self }
    }

    /// One index of its leading dimension.
    pub(in crate::checkpoint) fn at(self, index: usize) -> Self {
        let shape = &self.shape[1..];
        let offset = self.offset + index * (self.stored_bytes() / self.shape[0].max(1));
        Self {
            shape,
            offset,
            ..self
        }
    }

    fn stored_bytes(&self) -> usize {
        (self.stored.run()).map_or(0, |[values, bytes]| self.count() / values * bytes)
    }

    /// Fills `bytes` with its own from `start` on, as they are stored.
    pub(in crate::checkpoint) fn read_raw(&self, start: usize, bytes: &mut [u8]) -> Result<()> {
        self.shard.read(self.offset + start, bytes)
    }

    /// Its bytes as they are stored, in any type whose size divides their number.
    pub(in crate::checkpoint) fn raw<T: Pod>(&self) -> Result<Vec<T>> {
        let mut values = host_zeros(self.stored_bytes() / size_of::<T>())?;
        self.read_raw(0, bytemuck::cast_slice_mut(&mut values))?;
        Ok(values)
    }

    /// Fills `bytes` with its values, which are `dtype` or numbers of its kind that it can hold.
    pub(in crate::checkpoint) fn read_as(&self, dtype: DType, bytes: &mut [u8]) -> Result<()> {
        match dtype {
            _ if self.holds(dtype) && !self.divides() => self.read_raw(0, bytes),
            DType::I32 if self.is_index() => {
                let slots = bytemuck::cast_slice_mut::<_, i32>(bytes).iter_mut();
                for (slot, value) in slots.zip(self.integers()?.unwrap_or_default()) {
                    *slot = (value.try_into()).map_err(|_| {
                        self.fault(format_args!("has the value {value}, which i32 cannot hold"))
                    })?;
                }
                Ok(())
            }
            DType::F64 => self.convert(bytes, f64::from, |value| value as f32),
            DType::F32 => self.convert(bytes, |value| value, |value| value),
            DType::Bf16 => self.convert(bytes, bf16::from_f32, bf16::to_f32),
            DType::F16 => self.convert(bytes, f16::from_f32, f16::to_f32),
            _ => Err(self.fault(format_args!("cannot be read as {dtype}"))),
        }
    }

    fn convert<T: Element>(
        &self,
        bytes: &mut [u8],
        narrow: fn(f32) -> T,
        widen: fn(T) -> f32,
    ) -> Result<()> {
        for (slot, value) in bytemuck::cast_slice_mut(bytes)
            .iter_mut()
            .zip(self.floats()?)
        {
            *slot = narrow(value);
            if widen(*slot) != value && !value.is_nan() {
                let dtype = T::DTYPE;
                return Err(self.fault(format_args!(
                    "has the value {value:e}, which {dtype} cannot hold: declare it as f32"
                )));
            }
        }
        Ok(())
    }

    /// Its values, or their reciprocals if it divides.
    pub fn floats(&self) -> Result<Vec<f32>> {
        let mut values = match self.float_type() {
            Some(DType::F32) => self.read(|value: f32| value),
            Some(DType::Bf16) => self.read(bf16::to_f32),
            Some(DType::F16) => self.read(f16::to_f32),
            None if self.stored == Dtype::F8_E8M0 => self.read(E8M0::to_f32),
            _ => Err(self.fault(format_args!("cannot be read as f32"))),
        }?;
        for value in values.iter_mut().filter(|_| self.divides()) {
            if !(value.is_finite() && value.recip().is_finite()) {
                return Err(self.fault(format_args!("divides, and is {value:e}")));
            }
            *value = value.recip();
        }
        Ok(values)
    }

    /// Its values, as f64 if they are not already.
    pub(in crate::checkpoint) fn doubles(&self) -> Result<Vec<f64>> {
        match self.stored {
            Stored::Plain(Dtype::F64) => self.read(|value: f64| value),
            _ => Ok(self.floats()?.into_iter().map(f64::from).collect()),
        }
    }

    /// Its values, if it is I32 or I64.
    pub fn integers(&self) -> Result<Option<Vec<i64>>> {
        match self.stored {
            Stored::Plain(Dtype::I32) => self.read(|value: i32| value.into()).map(Some),
            Stored::Plain(Dtype::I64) => self.read(|value: i64| value).map(Some),
            _ => Ok(None),
        }
    }

    /// Its only value as the nearest f64, if it is one of the numbers that PyTorch or NumPy save.
    pub fn number(&self) -> Result<Option<f64>> {
        let values = match self.float_or_double_type() {
            _ if self.count() != 1 => None,
            Some(_) => Some(self.doubles()?),
            None => self.integers()?.map(|values| vec![values[0] as f64]),
        };
        Ok(values.map(|values| values[0]))
    }

    /// Its bytes, if it is U8.
    pub(in crate::checkpoint) fn bytes(&self) -> Result<Vec<u8>> {
        match self.stored {
            Stored::Plain(Dtype::U8) => self.raw(),
            _ => Err(self.fault(format_args!("cannot be read as bytes"))),
        }
    }

    fn read<T: Pod, Wide>(&self, widen: fn(T) -> Wide) -> Result<Vec<Wide>> {
        Ok(self.raw()?.into_iter().map(widen).collect())
    }

    pub(in crate::checkpoint) fn fault(&self, what: fmt::Arguments) -> CheckpointError {
        let problem = format!("{self} {what}");
        CheckpointError::Tensor { problem }
    }
}

impl fmt::Display for Tensor<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (name, path) = (self.name, self.shard.path.display());
        write!(f, "{} {:?} (`{name}` in {path})", self.stored, self.shape)
    }
}
