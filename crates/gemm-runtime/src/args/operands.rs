//! Finds a launch's size from the arguments that decide it: `a`, `b`, `out` and `group_ends`.

use gemm_dsl::signature::{Role, Storage};
use gemm_dsl::{Batch, Shape, Side, Size};

use super::check::refusal;
use super::{Binding, Value};
use crate::Result;
use crate::error::mismatch;
use crate::tools::SpecExt;
use crate::view::{Extent, describe};

const MAX: usize = Shape::MAX_DIMENSION as usize;

impl Binding<'_, '_> {
    /// The size, if the matrices have their declared types and layouts, and can be multiplied.
    pub fn size(&self) -> Result<Size> {
        let spec = self.spec.declared();
        let a = self.matrix(Role::Operand(Side::A))?;
        let b = self.matrix(Role::Operand(Side::B))?;
        let out = self.matrix(Role::Out)?;
        let ((m, k), (b_rows, n)) = (a.values(), b.values());
        if b_rows != k {
            let needed = format!("{k}xN, since `a` is {}", size(a));
            return Err(mismatch("b", size(b), needed));
        }
        if k > spec.precision.max_k() as usize {
            let most = spec.precision.max_k();
            let needed = format!("at most {most} columns wide, or its sums could overflow i32");
            return Err(mismatch("a", size(a), needed));
        }
        if spec.is_gated() && !n.is_multiple_of(2) {
            let needed = "of an even number of columns, which the epilogue takes in pairs";
            return Err(mismatch("b", size(b), needed));
        }
        let columns = spec.output_columns(n as u32) as usize;
        if (out.rows, out.cols) != (m, columns) {
            let mut needed = format!(
                "{m}x{columns}, since `a` is {} and `b` is {}",
                size(a),
                size(b)
            );
            if spec.is_gated() {
                needed += ", whose columns the epilogue takes in pairs";
            }
            return Err(mismatch("out", size(out), needed));
        }
        let (name, batches) = match spec.batch {
            Batch::Single => ("out", 1),
            Batch::Strided => ("out", out.batches.count),
            Batch::Grouped => ("group_ends", self.experts()?),
        };
        if batches > MAX {
            let got = format!("{batches} batches");
            return Err(mismatch(name, got, format!("at most {MAX}")));
        }
        let [m, n, k, batches] = [m, n, k, batches].map(|count| count as u32);
        let shape = Shape { m, n, k };
        Ok(Size { shape, batches })
    }

    fn experts(&self) -> Result<usize> {
        let refuse = |got| mismatch("group_ends", got, "an i32 for each expert");
        let ends = self
            .with_role(Role::GroupEnds)
            .and_then(|(_, value)| value?.strided());
        match ends.ok_or_else(|| refuse("missing".to_owned()))? {
            ends if ends.is_dense() => Ok(ends.size[0].saturating_mul(ends.size[1])),
            ends => Err(refuse(ends.describe() + " and not dense")),
        }
    }

    fn matrix(&self, role: Role) -> Result<&Extent> {
        let (arg, value) =
            (self.with_role(role)).expect("every declaration has `a`, `b` and `out`");
        let Some(extent) = value.and_then(Value::extent) else {
            let got = value.map_or("missing", |_| "not a view");
            return Err(refusal(arg, got, format!("a view of {}", arg.dtype)));
        };
        let (rows, cols) = extent.values();
        let is_packed = matches!(value, Some(Value::Read(view)) if view.packed.is_some());
        match arg.storage {
            Storage::Packed if is_packed => Ok(extent),
            Storage::Packed => Err(refusal(
                arg,
                "a view of stored weights",
                "packed: make that once with `pack`",
            )),
            _ if is_packed => Err(refusal(
                arg,
                "packed weights",
                format!("a view of {}, as the layout is not `packed`", arg.dtype),
            )),
            _ if extent.dtype != arg.dtype => Err(refusal(arg, extent.dtype, arg.dtype)),
            Storage::Matrix(major) if extent.major != major => {
                Err(refusal(arg, describe(extent.major), describe(major)))
            }
            _ if rows.max(cols) > MAX => {
                Err(refusal(arg, size(extent), format!("at most {MAX} a side")))
            }
            _ => Ok(extent),
        }
    }
}

fn size(extent: &Extent) -> String {
    let (rows, cols) = extent.values();
    match extent.dtype.packing() {
        1 => format!("{rows}x{cols}"),
        _ => format!(
            "{rows}x{cols} (packed in {}x{} bytes)",
            extent.rows, extent.cols
        ),
    }
}
