//! The instruction set. One row of `table` has all that the builder, the verifier and the printer
//! know of an instruction.

mod mma;
mod table;

use std::fmt;

use super::ir::Type;
use crate::target::Feature;

pub use mma::{WarpMma, Wgmma};
pub use table::Op;

/// Makes [`Op`] from rows of this form, in which the last three parts may be left out:
///
/// ```text
/// Name(fields) => (its spelling, as for `format!`), the slots of its operands,
///     exists: whether PTX has it with these fields,
///     needs: the feature that a target must have,
///     since: the first PTX version with it, if that is later than its oldest target's;
/// ```
macro_rules! operations {
    ($(
        $(#[$doc:meta])*
        $name:ident $(($($position:ident: $position_type:ty),*))? $({ $($field:ident: $field_type:ty),* })? =>
            ($($spelling:tt)*), $slots:expr
            $(, exists: $exists:expr)? $(, needs: $feature:expr)? $(, since: $isa:expr)?;
    )*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Op {
            $($(#[$doc])* $name $(($($position_type),*))? $({ $($field: $field_type),* })?,)*
        }

        #[expect(unused_variables, reason = "a column need not read all of a row's fields")]
        const _: () = {
            impl fmt::Display for Op {
                fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                    match *self {
                        $(Self::$name $(($($position),*))? $({ $($field),* })? => write!(f, $($spelling)*),)*
                    }
                }
            }

            impl Op {
                /// Shows what each of its operands must be. Returning a list would take an allocation.
                pub fn with_slots<T>(self, read: impl FnOnce(&[Slot]) -> T) -> T {
                    match self {
                        $(Self::$name $(($($position),*))? $({ $($field),* })? => read(&$slots),)*
                    }
                }

                /// Whether PTX has this form of the instruction.
                pub fn exists(self) -> bool {
                    match self {
                        $(Self::$name $(($($position),*))? $({ $($field),* })? => true $(&& $exists)?,)*
                    }
                }

                /// The feature that a target must have for it.
                pub fn feature(self) -> Option<Feature> {
                    match self {
                        $(Self::$name $(($($position),*))? $({ $($field),* })? => None$(.or($feature.into()))?,)*
                    }
                }

                /// The first PTX version with it, if that is later than its oldest target's.
                pub fn since(self) -> Option<Isa> {
                    match self {
                        $(Self::$name $(($($position),*))? $({ $($field),* })? => None$(.or($isa.into()))?,)*
                    }
                }
            }
        };
    };
}

use operations;

impl Op {
    /// Whether it is an MMA whose accumulators are s32. Those are [`Type::F32`] registers here, since the
    /// epilogue's results replace them, and so PTX must declare them without a type.
    pub(super) fn accumulates_integers(self) -> bool {
        match self {
            Self::Wgmma { mma, .. } => mma::are_integers(mma.inputs),
            Self::WarpMma(mma) => mma::are_integers(mma.inputs),
            _ => false,
        }
    }
}

/// What one operand of an operation must be.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Slot {
    Write(Type),
    Read(Type),
    WriteVector(Type, usize),
    ReadVector(Type, usize),
    Accumulators(usize),
    Address(Type),
    Param(Type),
    Tensor(usize),
    Constant,
    Label,
    Sink,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cmp {
    Eq,
    Ne,
    Lt,
    Ge,
}

impl fmt::Display for Cmp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(["eq", "ne", "lt", "ge"][*self as usize])
    }
}

/// A comparison of floats. Only `Ne` holds for NaN.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FloatCmp {
    Eq,
    Ne,
    Lt,
    Le,
}

impl fmt::Display for FloatCmp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(["eq", "neu", "lt", "le"][*self as usize])
    }
}

/// A way to fold unsigned words into one, whose result does not depend on their order.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum IntegerFold {
    Add,
    Min,
    Max,
    Or,
}

impl fmt::Display for IntegerFold {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(["add.u32", "min.u32", "max.u32", "or.b32"][*self as usize])
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Space {
    Global,
    Shared,
    /// The shared memory of any CTA in the cluster.
    Cluster,
}

impl Space {
    fn address(self) -> Slot {
        Slot::Address(match self {
            Self::Global => Type::U64,
            Self::Shared | Self::Cluster => Type::U32,
        })
    }

    fn feature(self) -> Option<Feature> {
        (self == Self::Cluster).then_some(Feature::Clusters)
    }
}

impl fmt::Display for Space {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(["global", "shared", "shared::cluster"][*self as usize])
    }
}
