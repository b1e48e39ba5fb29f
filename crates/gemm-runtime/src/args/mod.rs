//! The arguments of a launch, and their checks against the declaration's signature.

mod binding;
mod check;
mod operands;
mod value;

use gemm_dsl::Side;
use gemm_dsl::signature::{Role, Signature};

pub use binding::{Binding, Leases, Origin, undeclared};
pub use check::{Checked, Wanted, refusal};
pub use value::Value;

use crate::{AnyScales, AnyScalesMut, AnyView, AnyViewMut, GroupEnds};

/// The arguments of [`Kernel::launch`](crate::Kernel::launch). They must have exactly the scales,
/// inputs, outputs and group ends that the declaration calls for.
#[derive(Debug)]
pub struct Args<'a> {
    /// An `ArrayVec` has a destructor, and would hold the caller's borrows to the end of the scope.
    built_in: [Option<(Role, Value<'a>)>; Signature::MAX_BUILT_IN],
    /// The parameters of the epilogue.
    named: Vec<(&'a str, Value<'a>)>,
}

impl<'a> Args<'a> {
    /// For `out[M,N] = a[M,K] · b[K,N]`.
    pub fn new(
        a: impl Into<AnyView<'a>>,
        b: impl Into<AnyView<'a>>,
        out: impl Into<AnyViewMut<'a>>,
    ) -> Self {
        let mut args = Self::without_out(a, b);
        args.built_in[2] = Some((Role::Out, Value::Write(out.into())));
        args
    }

    /// For an epilogue with no final value, which writes only its [further outputs](Self::output).
    pub fn without_out(a: impl Into<AnyView<'a>>, b: impl Into<AnyView<'a>>) -> Self {
        let mut args = Self::empty();
        args.built_in[0] = Some((Role::Operand(Side::A), Value::Read(a.into())));
        args.built_in[1] = Some((Role::Operand(Side::B), Value::Read(b.into())));
        args
    }

    /// Adds the [scales](crate::Scales) of `a`.
    #[must_use]
    pub fn scale_a(self, scales: impl Into<AnyScales<'a>>) -> Self {
        self.with(Role::Scale(Side::A), Value::Strided(scales.into()))
    }

    /// Adds the [scales](crate::Scales) of `b`. Their rows run along N.
    #[must_use]
    pub fn scale_b(self, scales: impl Into<AnyScales<'a>>) -> Self {
        self.with(Role::Scale(Side::B), Value::Strided(scales.into()))
    }

    /// Adds the one f32 that multiplies all of an `nvfp4` operand `a`.
    #[must_use]
    pub fn global_scale_a(self, scale: impl Into<AnyScales<'a>>) -> Self {
        self.with(Role::GlobalScale(Side::A), Value::Strided(scale.into()))
    }

    /// Adds the one f32 that multiplies all of an `nvfp4` operand `b`.
    #[must_use]
    pub fn global_scale_b(self, scale: impl Into<AnyScales<'a>>) -> Self {
        self.with(Role::GlobalScale(Side::B), Value::Strided(scale.into()))
    }

    /// Adds the [scales](crate::ScalesMut) that the launch gives a quantised `out`.
    #[must_use]
    pub fn scale_out(self, scales: impl Into<AnyScalesMut<'a>>) -> Self {
        self.with(Role::ScaleOut, Value::WriteStrided(scales.into()))
    }

    /// Adds the ends of the experts' groups, for `batch: grouped` or `grouped_k`.
    #[must_use]
    pub fn group_ends(self, ends: GroupEnds<'a>) -> Self {
        self.with(Role::GroupEnds, Value::Groups(ends))
    }

    /// Adds the row of `a` that each row of the product takes, for `gather: a`. It is a vector of M `i32`.
    #[must_use]
    pub fn gather(self, rows: impl Into<AnyView<'a>>) -> Self {
        self.with(Role::Gather, Value::Read(rows.into()))
    }

    /// Adds an input of the epilogue that is in device memory: a `device_scalar`, `per_row`, `per_col`
    /// or `matrix`.
    #[must_use]
    pub fn input(self, name: &'a str, view: impl Into<AnyView<'a>>) -> Self {
        self.with_named(name, Value::Read(view.into()))
    }

    /// Adds a `scalar` input of the epilogue. A CUDA graph keeps the value that it captured.
    #[must_use]
    pub fn scalar(self, name: &'a str, value: impl Into<f64>) -> Self {
        self.with_named(name, Value::Scalar(value.into()))
    }

    /// Adds a further output of the epilogue: a `matrix`, or a reduction such as `row_sum`.
    #[must_use]
    pub fn output(self, name: &'a str, view: impl Into<AnyViewMut<'a>>) -> Self {
        self.with_named(name, Value::Write(view.into()))
    }

    #[cfg(feature = "safetensors")]
    pub(crate) fn out(self, out: AnyViewMut<'a>) -> Self {
        self.with(Role::Out, Value::Write(out))
    }

    pub(crate) fn get(&self, role: Role) -> Option<&Value<'a>> {
        let mut values = self.built_in.iter().flatten();
        values.find(|it| it.0 == role).map(|it| &it.1)
    }

    pub(crate) fn get_input(&self, name: &str) -> Option<&Value<'a>> {
        self.named.iter().find(|it| it.0 == name).map(|it| &it.1)
    }

    /// Second handles to the values, for `outᵀ = bᵀ · aᵀ`. Scales and inputs keep their shapes.
    pub(crate) fn transposed(&self) -> Self {
        let other = |side: Side| side.of([Side::B, Side::A]);
        let transpose = |(role, value): &(Role, Value<'a>)| {
            let mut value = value.duplicate();
            if let (Role::Operand(_) | Role::Out, Some(extent)) = (role, value.extent_mut()) {
                *extent = extent.transposed();
            }
            let role = match *role {
                Role::Operand(side) => Role::Operand(other(side)),
                Role::Scale(side) => Role::Scale(other(side)),
                Role::GlobalScale(side) => Role::GlobalScale(other(side)),
                role => role,
            };
            (role, value)
        };
        let named = self.named.iter();
        Self {
            built_in: (self.built_in.each_ref()).map(|it| it.as_ref().map(transpose)),
            named: named.map(|(name, it)| (*name, it.duplicate())).collect(),
        }
    }

    fn empty() -> Self {
        Self {
            built_in: [const { None }; _],
            named: Vec::new(),
        }
    }

    #[inline]
    fn with(mut self, role: Role, value: Value<'a>) -> Self {
        let mut places = self.built_in.iter_mut();
        let place = places.find(|place| place.as_ref().is_none_or(|it| it.0 == role));
        *place.expect("there is room for every role") = Some((role, value));
        self
    }

    fn with_named(mut self, name: &'a str, value: Value<'a>) -> Self {
        self.named.retain(|it| it.0 != name);
        self.named.push((name, value));
        self
    }
}

/// Binds each value to the argument of that name. This is for [tools](crate::tools), which read the
/// names from a signature.
impl<'a> FromIterator<(&'a str, Value<'a>)> for Args<'a> {
    fn from_iter<I: IntoIterator<Item = (&'a str, Value<'a>)>>(values: I) -> Self {
        let bind = |args: Self, (name, value)| match Role::named(name) {
            Some(role) => args.with(role, value),
            None => args.with_named(name, value),
        };
        values.into_iter().fold(Self::empty(), bind)
    }
}
