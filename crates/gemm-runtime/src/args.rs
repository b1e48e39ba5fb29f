//! The arguments of a launch, and their checks.

use gemm_dsl::{DType, Major, Problem, Shape};

use crate::view::{Extent, describe};
use crate::{AnyView, AnyViewMut, Device, Error, Result};

/// The arguments of [`Kernel::launch`](crate::Kernel::launch).
#[derive(Debug)]
pub struct Args<'a> {
    pub(crate) a: AnyView<'a>,
    pub(crate) b: AnyView<'a>,
    pub(crate) out: AnyViewMut<'a>,
}

impl<'a> Args<'a> {
    /// For `out[M,N] = a[M,K] · b[K,N]`.
    pub fn new(
        a: impl Into<AnyView<'a>>,
        b: impl Into<AnyView<'a>>,
        out: impl Into<AnyViewMut<'a>>,
    ) -> Self {
        Self {
            a: a.into(),
            b: b.into(),
            out: out.into(),
        }
    }

    pub(crate) fn operands(&self) -> Operands<'_> {
        let out = AnyView {
            source: self.out.sink.source(),
            extent: self.out.extent,
        };
        Operands {
            a: self.a,
            b: self.b,
            out,
        }
    }
}

/// The arguments of a launch, for looking at only.
#[doc(hidden)]
#[derive(Clone, Copy)]
pub struct Operands<'a> {
    pub a: AnyView<'a>,
    pub b: AnyView<'a>,
    pub out: AnyView<'a>,
}

impl Operands<'_> {
    /// Checks the operands against a declaration and each other, and gives the problem's shape.
    pub(crate) fn check(&self, spec: &gemm_dsl::Spec) -> Result<Shape> {
        let (a, b, out) = (self.a.extent, self.b.extent, self.out.extent);
        check_operand("a", a, spec.precision.a, spec.layout.a)?;
        check_operand("b", b, spec.precision.b, spec.layout.b)?;
        check_operand("out", out, spec.precision.out, Major::Row)?;
        let (m, n, k) = (a.rows, b.cols, a.cols);
        if b.rows != k {
            return Err(mismatch(
                "b",
                size(b),
                format!("{k}xN, since `a` is {m}x{k}"),
            ));
        }
        if (out.rows, out.cols) != (m, n) {
            let needed = format!("{m}x{n}, since `a` is {m}x{k} and `b` is {k}x{n}");
            return Err(mismatch("out", size(out), needed));
        }
        let [m, n, k] = [m, n, k].map(|side| side as u32);
        Ok(Shape { m, n, k })
    }

    /// The checked operands, for sizing a workspace.
    pub(crate) fn problem(&self, spec: &gemm_dsl::Spec) -> Result<Problem> {
        Ok(Problem {
            shape: self.check(spec)?,
            a: self.a.extent.at(self.a.source.address()),
            b: self.b.extent.at(self.b.source.address()),
            out: self.out.extent.at(self.out.source.address()),
        })
    }

    pub(crate) fn check_memory(&self, device: &Device) -> Result<()> {
        self.a.source.check("a", device)?;
        self.b.source.check("b", device)?;
        self.out.source.check("out", device)
    }
}

fn check_operand(name: &'static str, extent: Extent, dtype: DType, major: Major) -> Result<()> {
    if extent.dtype != dtype {
        Err(mismatch(name, extent.dtype, dtype))
    } else if extent.major != major {
        Err(mismatch(name, describe(extent.major), describe(major)))
    } else if extent.rows.max(extent.cols) > Shape::MAX_DIMENSION as usize {
        Err(mismatch(
            name,
            size(extent),
            format!("at most {} a side", Shape::MAX_DIMENSION),
        ))
    } else {
        Ok(())
    }
}

fn size(extent: Extent) -> String {
    format!("{}x{}", extent.rows, extent.cols)
}

fn mismatch(operand: &'static str, got: impl ToString, needed: impl ToString) -> Error {
    let (got, needed) = (got.to_string(), needed.to_string());
    Error::Mismatch {
        operand,
        got,
        needed,
    }
}
