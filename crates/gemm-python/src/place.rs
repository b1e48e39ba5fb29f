//! A tensor of any rank and strides, as a batch of matrices that a view can describe.

use gemm_dsl::signature::Access;
use gemm_dsl::{DType, Major};
use gemm_runtime::Result;
use gemm_runtime::tools::{BufferExt, Value};

use crate::tensor::{Dim, Tensor, stepped};

/// What one argument must be.
#[derive(Clone, Copy)]
pub struct Wanted {
    /// `None` takes the tensor's own type.
    pub dtype: Option<DType>,
    pub fold: Fold,
    /// Whether its rows are those that `gather` picks from, and not the product's.
    pub is_gathered: bool,
    pub order: Order,
    pub access: Access,
}

/// Which dimensions are batches, rows and columns.
#[derive(Clone, Copy, PartialEq)]
pub enum Fold {
    /// The last is columns, and the others are the rows of `a`.
    Rows,
    /// All are the rows of `a`.
    PerRow,
    /// All are one column.
    Flat,
    /// The last two are a matrix, and one before them is batches. A vector is a column.
    Batches,
    /// The same, but the matrix is transposed.
    Transposed,
}

/// The strides that a launch takes.
#[derive(Clone, Copy, PartialEq)]
pub enum Order {
    Only(Major),
    /// Contiguous rows or columns, and these for choice.
    Either(Major),
    Dense,
    Strided,
}

/// A view of the memory that starts at a tensor's address.
#[derive(Clone, Copy)]
pub struct Place {
    dtype: DType,
    /// Batches, rows and columns.
    size: [usize; 3],
    /// In elements.
    strides: [usize; 3],
    /// `None` for any strides.
    major: Option<Major>,
    access: Access,
}

impl Fold {
    /// The dimensions of the batches, of the rows and of the columns.
    pub fn split(self, dims: &[Dim]) -> [&[Dim]; 3] {
        let (leading, last) = dims.split_at(dims.len().saturating_sub(1));
        let (batches, rows) = leading.split_at(leading.len().saturating_sub(1));
        match self {
            Self::Rows => [&[], leading, last],
            Self::Batches if dims.len() > 1 => [batches, rows, last],
            Self::Transposed if dims.len() > 1 => [batches, last, rows],
            _ => [&[], dims, &[]],
        }
    }
}

impl Wanted {
    /// The order in which a dense copy should store a tensor's dimensions, the outermost first.
    pub fn axes_of_copy(self, rank: usize) -> Vec<usize> {
        let mut axes = Vec::from_iter(0..rank);
        if matches!(
            self.order,
            Order::Only(Major::Col) | Order::Either(Major::Col)
        ) && rank > 1
        {
            let first_row = if self.fold == Fold::Rows { 0 } else { rank - 2 };
            axes[first_row..].rotate_right(1);
        }
        axes
    }
}

impl Place {
    /// `None` if the tensor has to be copied first.
    pub fn of(tensor: &Tensor, dtype: DType, wanted: Wanted) -> Option<Self> {
        let parts = wanted.fold.split(&tensor.dims);
        let size @ [_, rows, cols] = parts.map(|dims| dims.iter().map(|dim| dim.len).product());
        let (mut strides, unit) = ([0; 3], tensor.element_bytes);
        let is_empty = size.contains(&0);
        if !is_empty {
            for (stride, dims) in strides.iter_mut().zip(parts) {
                *stride = merged(dims).filter(|bytes| bytes.is_multiple_of(unit))? / unit;
            }
        }
        let fits = |major| match major {
            Major::Row => is_empty || cols == 1 || strides[2] == 1,
            Major::Col => is_empty || rows == 1 || strides[1] == 1,
        };
        let first = |majors: &[Major]| majors.iter().copied().find(|major| fits(*major));
        let major = match wanted.order {
            Order::Strided => None,
            Order::Dense if !is_empty && rows > 1 && strides[1] != cols => return None,
            Order::Dense => Some(first(&[Major::Row])?),
            // The layout also says which way a byte's values are paired.
            Order::Either(major) if dtype.packing() == 1 => {
                Some(first(&[major, Major::Row, Major::Col])?)
            }
            Order::Only(major) | Order::Either(major) => Some(first(&[major])?),
        };
        let access = wanted.access;
        let place = Self {
            dtype,
            size,
            strides,
            major,
            access,
        };
        let is_usable = tensor.address.is_multiple_of(unit as u64)
            && (!place.is_output() || place.is_disjoint());
        (is_empty || is_usable).then_some(place)
    }

    pub fn is_output(&self) -> bool {
        self.access != Access::Read
    }

    /// Whether each dimension steps over all of those with shorter strides.
    fn is_disjoint(&self) -> bool {
        let mut dims = [0, 1, 2].map(|dim| (self.strides[dim], self.size[dim]));
        dims.sort_unstable();
        let nest = |span, (stride, len)| (stride >= span).then(|| span + (len - 1) * stride);
        dims.into_iter()
            .filter(|dim| dim.1 > 1)
            .try_fold(1, nest)
            .is_some()
    }

    /// The offset in bytes of each element.
    pub fn offsets(&self) -> impl Iterator<Item = usize> {
        let Self {
            size: [batches, rows, cols],
            strides,
            dtype,
            ..
        } = *self;
        (0..batches * rows * cols).map(move |index| {
            let (line, col) = (index / cols, index % cols);
            (line / rows * strides[0] + line % rows * strides[1] + col * strides[2])
                * dtype.bytes() as usize
        })
    }

    /// The view of `memory`, in which the tensor starts after `offset_bytes`.
    pub fn view<'m>(
        &self,
        memory: &'m mut impl BufferExt,
        offset_bytes: usize,
    ) -> Result<Value<'m>> {
        let Self {
            dtype,
            size: [batches, rows, cols],
            strides,
            ..
        } = *self;
        let offset = offset_bytes / dtype.bytes() as usize;
        let Some(major) = self.major else {
            return match self.is_output() {
                true => (memory.scales_mut_as(dtype, offset, self.size, strides))
                    .map(Value::WriteStrided),
                false => (memory.scales_as(dtype, offset, self.size, strides)).map(Value::Strided),
            };
        };
        let (size, strides) = match major {
            Major::Row => ([batches, rows, cols], [strides[0], strides[1]]),
            Major::Col => ([batches, cols, rows], [strides[0], strides[2]]),
        };
        if !self.is_output() {
            return (memory.view_as(dtype, major, offset, size, strides)).map(Value::Read);
        }
        let view = memory.view_mut_as(dtype, offset, size, strides)?;
        Ok(Value::Write(if major == Major::Row {
            view
        } else {
            view.t()
        }))
    }
}

/// The one stride in bytes that steps forwards through these dimensions in order, if there is one.
fn merged(dims: &[Dim]) -> Option<usize> {
    let mut dims = stepped(dims).rev();
    let Some(inner) = dims.next() else {
        return Some(0);
    };
    let span = |dim: &Dim| dim.stride_bytes.checked_mul(dim.len as isize);
    dims.try_fold(inner, |inner, outer| {
        (Some(outer.stride_bytes) == span(inner)).then_some(outer)
    })?;
    inner.stride_bytes.try_into().ok()
}
