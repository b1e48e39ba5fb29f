//! The arguments of one multiplication, as addresses and strides.

use super::{Batches, Matrix, Notes, PackedMatrix, Summands};
use crate::format::{DType, OperandFormat, ScaleLayout};
use crate::plan::{ScaleField, Size};
use crate::spec::signature::Role;
use crate::spec::{Batch, Shape, Side, Spec};

/// One multiplication, whose arguments have been checked against the declaration's
/// [`Signature`](crate::signature::Signature).
#[derive(Clone, Copy, Debug)]
#[expect(missing_docs, reason = "the fields are named for the operands")]
pub struct Problem<'a> {
    pub shape: Shape,
    /// The batches, or the experts.
    pub batches: u32,
    pub a: Matrix,
    pub b: Matrix,
    /// If the declaration has none, one at address 0 with a column for each evaluation of a row.
    pub out: Matrix,
    /// The arguments as the caller gave them. `a` and `b` above may be copies in the workspace.
    pub args: &'a [(Role, ArgValue)],
    /// What stands in for the product, if this is a combination of experts' results.
    pub summands: Option<&'a Summands>,
    /// What has been noted of `a` and `b`, if they are copies that have been split.
    pub notes: Notes,
}

/// The value of one argument.
#[derive(Clone, Copy, Debug)]
pub enum ArgValue {
    /// A number that is passed by value.
    Scalar(f64),
    /// `a`, `b` or `out`, which TMA may copy.
    Matrix(Matrix),
    /// A `b` that is packed.
    Packed(PackedMatrix),
    /// Any other argument. A vector is a column.
    Strided(StridedMatrix),
}

/// A matrix at any two strides. Swizzled scales are dense, and their sides mean nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct StridedMatrix {
    /// The type of an element.
    pub dtype: DType,
    /// The address of the first element.
    pub address: u64,
    /// The rows and the columns.
    pub size: [u64; 2],
    /// The bytes from one row to the next, and from one column to the next.
    pub stride_bytes: [u64; 2],
    /// How many such matrices there are.
    pub batches: Batches,
}

impl<'a> Problem<'a> {
    /// `args` must have a [`Matrix`] for each of `a`, `b` and any `out`.
    pub fn new(spec: &Spec, Size { shape, batches }: Size, args: &'a [(Role, ArgValue)]) -> Self {
        let matrix = |role| match find(args, role) {
            Some(&ArgValue::Matrix(matrix)) => matrix,
            Some(ArgValue::Packed(packed)) => packed.tiles(),
            _ => panic!("every declaration has a matrix as its {role:?}"),
        };
        Self {
            shape,
            batches,
            a: matrix(Role::Operand(Side::A)),
            b: matrix(Role::Operand(Side::B)),
            out: match spec.has_out() {
                true => matrix(Role::Out),
                false => absent_out(spec, shape, batches),
            },
            args,
            summands: None,
            notes: Notes::default(),
        }
    }

    /// What the choice of a kernel depends on.
    pub fn size(&self) -> Size {
        Size {
            shape: self.shape,
            batches: self.batches,
        }
    }

    /// The argument with this role, if the declaration has one.
    pub(super) fn arg(&self, role: Role) -> Option<&'a ArgValue> {
        find(self.args, role)
    }

    /// The same, for an argument that may have any strides.
    pub(super) fn strided(&self, role: Role) -> Option<&'a StridedMatrix> {
        match self.arg(role)? {
            ArgValue::Strided(matrix) => Some(matrix),
            _ => None,
        }
    }

    pub(crate) fn operand(&self, side: Side) -> &Matrix {
        side.of([&self.a, &self.b])
    }

    /// One of the numbers that locate an operand's scales, or 0 if it has none.
    pub(super) fn scale(&self, side: Side, format: OperandFormat, field: ScaleField) -> u64 {
        let grid = match self.packed() {
            Some(packed) if side == Side::B => Some(packed.final_scales()),
            _ if self.notes.bytes() > 0 => Some(self.notes.of(side)),
            _ => self.strided(Role::Scale(side)).copied(),
        };
        grid.map_or(0, |grid| grid_field(&grid, format, self.shape.k, field))
    }

    /// The address of the list of rows to gather, its stride and its batch stride, or zeros if there is none.
    pub(super) fn gather(&self) -> [u64; 3] {
        let list = self.strided(Role::Gather);
        list.map_or([0; 3], |it| {
            [it.address, it.stride_bytes[0], it.batches.stride_bytes]
        })
    }

    /// The rows that it picks from, whatever copy has since been made of them.
    pub(super) fn source_rows(&self) -> u32 {
        match self.arg(Role::Operand(Side::A)) {
            Some(ArgValue::Matrix(a)) => a.lines,
            _ => self.a.lines,
        }
    }

    /// `b`, if it is packed.
    pub(super) fn packed(&self) -> Option<&'a PackedMatrix> {
        match self.arg(Role::Operand(Side::B))? {
            ArgValue::Packed(packed) => Some(packed),
            _ => None,
        }
    }

    /// An address on the device: that of an output.
    pub(super) fn somewhere(&self) -> u64 {
        let further = self.strided(Role::Output(0));
        further.map_or(self.out.address, |it| it.address)
    }

    pub(super) fn is_empty(&self) -> bool {
        self.out.is_empty() || self.batches == 0
    }
}

/// A dense `out` at address 0, which says only which evaluations there are.
fn absent_out(spec: &Spec, shape: Shape, batches: u32) -> Matrix {
    let (dtype, columns) = (spec.precision.out, spec.output_columns(shape.n));
    let pitch_bytes = u64::from(columns) * u64::from(dtype.bytes());
    Matrix {
        dtype,
        address: 0,
        lines: shape.m,
        line_length: columns,
        pitch_bytes,
        batches: match spec.batch.of_output() {
            Batch::Strided => Batches::new(batches, pitch_bytes.saturating_mul(shape.m.into())),
            _ => Batches::ONE,
        },
    }
}

/// One of the numbers that locate the scales of an operand with this K.
pub(super) fn grid_field(
    grid: &StridedMatrix,
    format: OperandFormat,
    k: u32,
    field: ScaleField,
) -> u64 {
    match (field, format.scale_layout) {
        (ScaleField::Address, _) => grid.address,
        (ScaleField::BatchStride, _) => grid.batches.stride_bytes,
        (ScaleField::RowStride, ScaleLayout::Strided) => grid.stride_bytes[0],
        (ScaleField::ColumnStride, ScaleLayout::Strided) => grid.stride_bytes[1],
        (ScaleField::RowStride, ScaleLayout::Swizzled) => {
            ScaleLayout::swizzled_len(format.scale.grid(1, k))
        }
        (ScaleField::ColumnStride, ScaleLayout::Swizzled) => 0,
    }
}

fn find(args: &[(Role, ArgValue)], role: Role) -> Option<&ArgValue> {
    args.iter().find(|arg| arg.0 == role).map(|arg| &arg.1)
}

impl ArgValue {
    /// Turns an offset into an address, within memory that starts at `base`.
    pub fn rebase(&mut self, base: u64) {
        match self {
            Self::Scalar(_) => {}
            Self::Matrix(Matrix { address, .. })
            | Self::Packed(PackedMatrix { address, .. })
            | Self::Strided(StridedMatrix { address, .. }) => {
                *address = address.wrapping_add(base);
            }
        }
    }
}
