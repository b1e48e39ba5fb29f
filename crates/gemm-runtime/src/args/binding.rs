//! Pairs the caller's values with the arguments of a signature.

use arrayvec::ArrayVec;
use cudarc::driver::CudaStream;
use gemm_dsl::Side;
use gemm_dsl::signature::{Arg, Role, Signature, Storage};

use super::check::{Checked, parameter_refusal, refusal};
use super::{Args, Value};
use crate::error::mismatch;
use crate::tools::SpecExt;
use crate::view::Lease;
use crate::{Device, Error, Result, Spec};

/// A value for each argument of a declaration, in the order of its signature. The values are
/// borrowed from the stack, so a launch allocates nothing.
pub struct Binding<'s, 'a> {
    pub(super) spec: &'s Spec,
    pub(super) values: &'s mut [Option<Value<'a>>],
}

/// The checkpoint's layer that a view came from. Slicing or transposing the view forgets it.
pub trait Origin: Sync {
    /// Refuses a launch with the layer as `b` that would not mean what the layer does. Otherwise
    /// binds those of the layer's arguments that the launch needs and lacks.
    fn supply<'a>(&'a self, spec: &gemm_dsl::Spec, given: &mut Binding<'_, 'a>) -> Result<()>;
}

/// The memory of a launch's arguments, held until the launch has been queued.
pub type Leases<'a> = ArrayVec<Lease<'a>, { Signature::MAX_ARGS }>;

impl<'a> Args<'a> {
    /// Puts the values in the order of a signature, and refuses any that it does not have.
    pub(crate) fn bind<T>(
        &self,
        spec: &Spec,
        then: impl FnOnce(&mut [Option<Value<'a>>]) -> Result<T>,
    ) -> Result<T> {
        let signature = spec.signature();
        let mut values = ArrayVec::<_, { Signature::MAX_ARGS }>::new();
        values.extend(signature.iter().map(|_| None));
        for (role, value) in self.built_in.iter().flatten() {
            let place = signature.iter().position(|arg| arg.role == *role);
            values[place.ok_or_else(|| undeclared(spec.declared(), *role))?] =
                Some(value.duplicate());
        }
        for (name, value) in &self.named {
            let place =
                (signature.iter()).position(|arg| arg.name == *name && Role::named(name).is_none());
            values[place.ok_or_else(|| undeclared_parameter(signature, name, value))?] =
                Some(value.duplicate());
        }
        then(&mut values)
    }
}

/// The error for a built-in argument that a declaration does not take.
pub fn undeclared(spec: &gemm_dsl::Spec, role: Role) -> Error {
    let reason = match role {
        _ if spec.pack_signature().with_role(role).is_some() => {
            "packed weights hold their own".to_owned()
        }
        Role::ZeroPoints => format!(
            "`b` is {}, with `{}` scaling",
            spec.precision.b, spec.scaling[1]
        ),
        Role::GroupIndex => format!("`scaling` is `{} * {}`", spec.scaling[0], spec.scaling[1]),
        Role::Scale(side) | Role::GlobalScale(side) => {
            let (operand, recipe) = (side.name(), spec.operand(side).scale);
            format!("the scaling of `{operand}` is `{recipe}`")
        }
        Role::GroupEnds => format!("`batch` is `{}`", spec.batch),
        Role::Gather => "the declaration has no `gather: a`".to_owned(),
        Role::Out => "the epilogue has no final value".to_owned(),
        Role::ScaleOut => "`scaling` does not end in `-> block_1x128`".to_owned(),
        _ => "the declaration does not take it".to_owned(),
    };
    let name = role.name().unwrap_or_default();
    mismatch(name, "given", format!("left out, since {reason}"))
}

fn undeclared_parameter(signature: &Signature, name: &str, value: &Value<'_>) -> Error {
    let is_output = value.sink().is_some();
    let alike =
        (signature.iter()).filter(|arg| arg.role.name().is_none() && arg.is_output() == is_output);
    let names: Vec<_> = alike.map(|arg| format!("`{}`", arg.name)).collect();
    let takes = match names.is_empty() {
        true => "none".to_owned(),
        false => format!("only {}", names.join(", ")),
    };
    let needed = format!("left out, since the declaration takes {takes}");
    parameter_refusal(name, is_output, "given", needed)
}

impl<'s, 'a> Binding<'s, 'a> {
    /// Takes each of `values` in its declared layout if it fits that, and completes them with what the
    /// layer that `b` came from has for this declaration.
    pub fn new(spec: &'s Spec, values: &'s mut [Option<Value<'a>>]) -> Result<Self> {
        assert_eq!(values.len(), spec.signature().len());
        for (arg, value) in spec.signature().iter().zip(&mut *values) {
            if let Storage::Matrix(major) = arg.storage
                && let Some(extent) = value.as_mut().and_then(Value::extent_mut)
            {
                *extent = extent.in_layout(major).unwrap_or(*extent);
            }
        }
        let mut this = Self { spec, values };
        if let Some((_, Some(Value::Read(b)))) = this.with_role(Role::Operand(Side::B))
            && let Some(origin) = b.origin
        {
            origin.supply(spec.declared(), &mut this)?;
        }
        Ok(this)
    }

    /// Each argument, and its value unless that is missing.
    pub fn iter(&self) -> impl Iterator<Item = (&'s Arg, Option<&Value<'a>>)> {
        let values = self.values.iter().map(Option::as_ref);
        self.spec.signature().iter().zip(values)
    }

    pub(super) fn with_role(&self, role: Role) -> Option<(&'s Arg, Option<&Value<'a>>)> {
        self.iter().find(|(arg, _)| arg.role == role)
    }

    /// The place for an argument's value, if the declaration takes one of this name and has not got it.
    #[cfg(feature = "safetensors")]
    pub fn vacancy(&mut self, name: &str) -> Option<&mut Option<Value<'a>>> {
        let place = (self.spec.signature().iter()).position(|arg| arg.name == name)?;
        Some(&mut self.values[place]).filter(|value| value.is_none())
    }

    /// Refuses memory that a launch on `device` could not use as the signature says.
    pub fn check_memory(&self, device: &Device) -> Result<()> {
        for (arg, value) in self.iter() {
            if arg.is_output() && value.and_then(Value::sink).is_none() {
                return Err(refusal(arg, "a `View`", "a `ViewMut`"));
            }
            let Some(source) = value.and_then(Value::source) else {
                continue;
            };
            // Only an error needs the name, so it is not looked up before.
            source
                .check("", device)
                .map_err(|error| named(arg, error))?;
        }
        Ok(())
    }

    /// Orders `stream` after earlier uses of the memory, and turns the offsets into addresses.
    pub fn lease<'l>(
        &'l self,
        stream: Option<&'l CudaStream>,
        checked: &mut Checked,
        leases: &mut Leases<'l>,
    ) {
        for (value, (_, checked)) in self.values.iter().flatten().zip(checked) {
            if let Some(lease) = value.lease(stream) {
                checked.rebase(lease.address);
                leases.push(lease);
            }
        }
    }

    /// Turns the offsets into addresses that serve only to tell their alignment.
    pub fn locate(&self, checked: &mut Checked) {
        for (value, (_, checked)) in self.values.iter().flatten().zip(checked) {
            checked.rebase(value.source().map_or(0, |source| source.address()));
        }
    }
}

/// Says which argument is on the wrong device.
fn named(arg: &Arg, error: Error) -> Error {
    let Error::WrongDevice { found, launch, .. } = error else {
        return error;
    };
    match arg.role.name() {
        Some(operand) => Error::WrongDevice {
            operand,
            found,
            launch,
        },
        None => refusal(
            arg,
            format!("on {found}"),
            format!("with the launch, on {launch}"),
        ),
    }
}
