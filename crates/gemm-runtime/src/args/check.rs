//! Holds each value to its entry in the signature.

use arrayvec::ArrayVec;
use gemm_dsl::signature::{Arg, Batching, Role, Signature, Storage};
use gemm_dsl::{ArgValue, ScaleLayout, Size, Spec};

use super::{Binding, Value};
use crate::error::mismatch;
use crate::tools::SpecExt;
use crate::view::{Batches, describe};
use crate::{AnyScales, AnyView, Error, Result};

/// What [`gemm_dsl::Problem`] borrows. This is a few kilobytes, so the caller provides it.
pub type Checked = ArrayVec<(Role, ArgValue), { Signature::MAX_ARGS }>;

impl Binding<'_, '_> {
    /// Checks every argument against the declaration and the others, and appends it to `checked`.
    /// The addresses there are still offsets into each one's memory.
    pub fn check(&self, checked: &mut Checked) -> Result<Size> {
        let (spec, size) = (self.spec.declared(), self.size()?);
        let rows_of_a = self.rows_of_a();
        for (arg, value) in self.iter() {
            checked.push((
                arg.role,
                Wanted {
                    spec,
                    arg,
                    size,
                    rows_of_a,
                }
                .check(value)?,
            ));
        }
        Ok(size)
    }
}

/// What one argument must be in a launch of some size.
pub struct Wanted<'a> {
    pub spec: &'a Spec,
    pub arg: &'a Arg,
    pub size: Size,
    /// These are M, unless `a` is gathered from.
    pub rows_of_a: u32,
}

impl Wanted<'_> {
    pub fn check(&self, value: Option<&Value<'_>>) -> Result<ArgValue> {
        let Arg { role, storage, .. } = *self.arg;
        let value = value.ok_or_else(|| self.refuse("missing"))?;
        match (value, value.extent(), storage) {
            (
                &Value::Read(AnyView {
                    packed: Some(packed),
                    ..
                }),
                Some(extent),
                _,
            ) => {
                if storage != Storage::Packed {
                    return Err(self.refuse("packed weights"));
                }
                self.check_batches(extent.batches)?;
                return Ok(ArgValue::Packed(*packed));
            }
            (&Value::Scalar(number), _, Storage::ByValue) => return Ok(ArgValue::Scalar(number)),
            // `Binding::size` has checked all else about these.
            (_, Some(extent), _) if matches!(role, Role::Operand(_) | Role::Out) => {
                self.check_batches(extent.batches)?;
                return Ok(ArgValue::Matrix(extent.at(0)));
            }
            (_, Some(extent), Storage::Matrix(major)) if extent.major != major => {
                return Err(self.refuse(describe(extent.major)));
            }
            (Value::Strided(_) | Value::WriteStrided(_), _, Storage::Matrix(_)) => {
                return Err(self.refuse("`Scales`"));
            }
            _ => {}
        }
        let given = value.strided().ok_or_else(|| self.refuse("a scalar"))?;
        let Some(oriented) = self.orient(given).filter(|it| it.dtype == self.arg.dtype) else {
            let has_gaps = storage == Storage::Swizzled && !given.is_dense();
            let gaps = if has_gaps { " and not dense" } else { "" };
            return Err(self.refuse(given.describe() + gaps));
        };
        self.check_batches(oriented.batches)?;
        Ok(ArgValue::Strided(oriented.at(0)))
    }

    /// The value as the kernel takes it, if it has the argument's size.
    pub fn orient<'v>(&self, given: AnyScales<'v>) -> Option<AnyScales<'v>> {
        let wanted = self.dims();
        let [rows, cols] = wanted.map(|count| count as usize);
        match self.arg.storage {
            Storage::ByValue | Storage::Packed => None,
            Storage::Matrix(_) | Storage::Strided => (given.size == [rows, cols]).then_some(given),
            Storage::Vector => given.as_vectors(rows, self.batches()),
            Storage::Swizzled => {
                let len = given.size[0] as u128 * given.size[1] as u128;
                (len == ScaleLayout::swizzled_len(wanted).into() && given.is_dense())
                    .then_some(given)
            }
        }
    }

    fn dims(&self) -> [u32; 2] {
        let Size { shape, batches } = self.size;
        self.arg.size_with_rows(shape, batches, self.rows_of_a)
    }

    /// The launch's batches or experts, if the argument may differ between them.
    fn batches(&self) -> Option<usize> {
        (self.arg.batching.repeats()).then_some(self.size.batches as usize)
    }

    fn check_batches(&self, Batches { count, .. }: Batches) -> Result<()> {
        let is_output = self.arg.is_output();
        if count == self.batches().unwrap_or(1) || count == 1 && !is_output {
            return Ok(());
        }
        let batches = self.size.batches;
        let needed = match self.arg.batching {
            Batching::Single => "one matrix, since the declaration has no `batch`".to_owned(),
            Batching::PerBatch | Batching::PerExpert if is_output => {
                format!("{batches}, since an output cannot be broadcast")
            }
            Batching::PerBatch if !self.spec.has_out() => {
                format!("{batches}, as the outputs are, or 1 to broadcast")
            }
            Batching::PerBatch => format!("{batches}, as `out` is, or 1 to broadcast"),
            Batching::PerExpert => {
                format!("{batches}, one for each of `group_ends`, or 1 to broadcast")
            }
            Batching::GroupedRows => "one matrix, with the rows of every group".to_owned(),
            Batching::Shared => "one matrix, which the experts share".to_owned(),
        };
        let plural = if count == 1 { "" } else { "es" };
        Err(refusal(self.arg, format!("{count} batch{plural}"), needed))
    }

    #[cold]
    fn refuse(&self, got: impl ToString) -> Error {
        let (Size { shape, batches }, dtype) = (self.size, self.arg.dtype);
        let wanted @ [rows, cols] = self.dims();
        let each = match self.arg.batching {
            Batching::PerBatch => format!(" for each of {batches} batches"),
            Batching::PerExpert => format!(" for each of {batches} experts"),
            Batching::Single | Batching::GroupedRows | Batching::Shared => String::new(),
        };
        let scaling = match self.arg.role {
            Role::Scale(side) | Role::GlobalScale(side) => Some(format!(
                ", for `{}` scaling with {} = {} and K = {}",
                self.spec.operand(side).scale,
                side.of([if self.spec.gathers { "R" } else { "M" }, "N"]),
                side.of([self.rows_of_a, shape.n]),
                shape.k
            )),
            _ => None,
        };
        let needed = match (self.arg.storage, &scaling) {
            (Storage::ByValue, _) => "a scalar, passed by value".to_owned(),
            (Storage::Packed, _) => format!("{rows}x{cols} {dtype}{each}, packed"),
            (Storage::Matrix(major), _) => {
                format!("{rows}x{cols} {dtype}{each}, {}", describe(major))
            }
            (Storage::Vector, None) if rows == 1 => format!("a view of one {dtype}{each}"),
            (Storage::Vector, None) => format!("a vector of {rows} {dtype}{each}"),
            (Storage::Vector | Storage::Strided, _) => format!("{rows}x{cols} {dtype}{each}"),
            (Storage::Swizzled, _) => {
                let len = ScaleLayout::swizzled_len(wanted);
                format!("{len} dense {dtype} values, which is {rows}x{cols} swizzled{each}")
            }
        };
        refusal(self.arg, got, needed + &scaling.unwrap_or_default())
    }
}

/// The error for an argument that is `got`, and needs to be `needed`.
#[cold]
pub fn refusal(arg: &Arg, got: impl ToString, needed: impl ToString) -> Error {
    match arg.role.name() {
        Some(name) => mismatch(name, got, needed),
        None => parameter_refusal(&arg.name, arg.is_output(), got, needed),
    }
}

/// The same for an input or a further output of the epilogue.
pub fn parameter_refusal(
    name: &str,
    is_output: bool,
    got: impl ToString,
    needed: impl ToString,
) -> Error {
    let (name, got, needed) = (name.to_owned(), got.to_string(), needed.to_string());
    match is_output {
        true => Error::Output { name, got, needed },
        false => Error::Input { name, got, needed },
    }
}
