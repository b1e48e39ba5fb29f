//! Finds a launch's size from the arguments that decide it: `a`, `b`, an output, `gather` and `group_ends`.

use gemm_dsl::signature::{Role, Storage};
use gemm_dsl::{Batch, Shape, Side, Size};

use super::check::refusal;
use super::{Binding, Value};
use crate::error::mismatch;
use crate::tools::SpecExt;
use crate::view::{Extent, describe};
use crate::{Error, Result};

const MAX: usize = Shape::MAX_DIMENSION as usize;

impl Binding<'_, '_> {
    /// The size, if the matrices have their declared types and layouts, and can be multiplied.
    pub fn size(&self) -> Result<Size> {
        let spec = self.spec.declared();
        let a = self.matrix(Role::Operand(Side::A))?;
        let b = self.matrix(Role::Operand(Side::B))?;
        let out = spec.has_out().then(|| self.matrix(Role::Out)).transpose()?;
        let ((a_rows, k), (b_rows, n)) = (a.values(), b.values());
        let m = match spec.gathers {
            true => self.gathered_rows(a, out)?,
            false => a_rows,
        };
        if b_rows != k {
            let needed = format!("{k}xN, since `a` is {}", size(a));
            return Err(mismatch("b", size(b), needed));
        }
        if k > spec.precision.max_k() as usize {
            let most = spec.precision.max_k();
            let needed = format!("at most {most} columns wide, or its sums could overflow i32");
            return Err(mismatch("a", size(a), needed));
        }
        let multiple = spec.column_multiple();
        if !n.is_multiple_of(multiple as usize) {
            let needed = match spec.pair_distance {
                1 => "of an even number of columns, which the epilogue takes in pairs".to_owned(),
                distance => format!(
                    "of a multiple of {multiple} columns, since the epilogue pairs those that are {distance} apart"
                ),
            };
            return Err(mismatch("b", size(b), needed));
        }
        if let Some(most) = spec.index_limit().filter(|&most| m.max(n) > most as usize) {
            let (name, operand, sides) = if m >= n {
                ("a", a, "rows")
            } else {
                ("b", b, "columns")
            };
            let needed = format!(
                "of at most {most} {sides}, past which the epilogue's index would be rounded"
            );
            return Err(mismatch(name, size(operand), needed));
        }
        let columns = spec.output_columns(n as u32) as usize;
        if let Some(out) = out.filter(|out| (out.rows, out.cols) != (m, columns)) {
            let mut needed = format!(
                "{m}x{columns}, since {} and `b` is {}",
                match spec.gathers {
                    true => format!("`gather` lists {m} rows"),
                    false => format!("`a` is {}", size(a)),
                },
                size(b)
            );
            if spec.columns_per_output() > 1 {
                needed += ", whose columns the epilogue takes in pairs";
            }
            return Err(mismatch("out", size(out), needed));
        }
        let [m, n, k] = [m, n, k].map(|count| count as u32);
        let shape = Shape { m, n, k };
        let batches = match spec.batch {
            Batch::Single => 1,
            Batch::Strided => self.batches(shape)?,
            Batch::Grouped | Batch::GroupedK => within_limit(self.experts()?, |got, needed| {
                mismatch("group_ends", got, needed)
            })?,
        };
        Ok(Size { shape, batches })
    }

    /// The length of `gather`, which is M.
    fn gathered_rows(&self, a: &Extent, out: Option<&Extent>) -> Result<usize> {
        // The threads that gather multiply each index by the pitch, in 32 bits.
        let stored = a.at(0);
        if stored.lines > 1 && stored.pitch_bytes > u32::MAX.into() {
            let got = format!("at a pitch of {} bytes", stored.pitch_bytes);
            return Err(mismatch(
                "a",
                got,
                "at one under 4 GiB, to be gathered from",
            ));
        }
        let refuse = |got| {
            mismatch(
                "gather",
                got,
                "a vector with an i32 for each row of the product",
            )
        };
        let list = self
            .with_role(Role::Gather)
            .and_then(|(_, value)| value?.strided());
        let list = list.ok_or_else(|| refuse("missing".to_owned()))?;
        // A lone matrix may have a list for each batch, and then only `out` can tell a column of those from a list.
        let has_table = self.spec.declared().batch == Batch::Strided && list.batches.count == 1;
        let rows = match list.size {
            [_, 1] if has_table && out.is_some_and(|it| it.rows == 1) => 1,
            [1, len] | [len, 1] => len,
            [_, len] if has_table => len,
            _ => return Err(refuse(list.describe())),
        };
        match rows {
            0..=MAX => Ok(rows),
            _ => Err(mismatch(
                "gather",
                list.describe(),
                format!("at most {MAX} long"),
            )),
        }
    }

    /// The rows of `a`, once [`size`](Self::size) has passed it.
    pub(super) fn rows_of_a(&self) -> u32 {
        let a = self.values[Side::A as usize]
            .as_ref()
            .and_then(Value::extent);
        a.map_or(0, |a| a.values().0 as u32)
    }

    /// How many batches the first output has. That is `out`, if there is one.
    fn batches(&self, shape: Shape) -> Result<u32> {
        let (arg, value) =
            (self.iter().find(|(arg, _)| arg.is_output())).expect("a launch writes something");
        let given = value.and_then(Value::strided);
        let given = given
            .ok_or_else(|| refusal(arg, value.map_or("missing", |_| "a scalar"), "a `ViewMut`"))?;
        let count = match (arg.storage, given.size) {
            // A lone matrix may have a vector for each batch.
            (Storage::Vector, [rows, cols]) if given.batches.count == 1 => {
                let len = arg.size(shape, 1)[0] as usize;
                let fits = |&count: &usize| given.as_vectors(len, Some(count)).is_some();
                [1, rows, cols].into_iter().find(fits).unwrap_or(1)
            }
            _ => given.batches.count,
        };
        within_limit(count, |got, needed| refusal(arg, got, needed))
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
        let (arg, value) = (self.with_role(role)).expect("the declaration has this matrix");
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

fn within_limit(batches: usize, refuse: impl FnOnce(String, String) -> Error) -> Result<u32> {
    match batches {
        0..=MAX => Ok(batches as u32),
        _ => Err(refuse(
            format!("{batches} batches"),
            format!("at most {MAX}"),
        )),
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
