//! What a row of the table of operations says, and the macro that reads the table.

use std::fmt;

use super::{Operation, Width};

/// The type of a value.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Kind {
    /// An f32 or an f64, as the expression's [`Width`] says.
    Number,
    /// A u32. Wherever operands and results are f32s, it travels as the f32 with the same bits.
    Integer,
    /// A bool, which is neither an operand nor a result.
    Truth,
}

/// The fields that a row may leave out. Each pair is for f32 and then for f64.
pub(super) struct Definition {
    /// The types of the operands, of which those past the last operand are ignored.
    pub takes: [Kind; 3],
    pub gives: Kind,
    /// `None` if it is exactly rounded. Otherwise it takes one operand.
    pub accuracy: Option<[Accuracy; 2]>,
    /// Where a function that is not exactly rounded stops falling and starts to rise, if it does.
    pub minimum_at: Option<f64>,
    pub cost: [Cost; 2],
}

impl Definition {
    /// One exactly rounded instruction on numbers.
    pub const DEFAULT: Self = Self {
        takes: [Kind::Number; 3],
        gives: Kind::Number,
        accuracy: None,
        minimum_at: None,
        cost: [cost(1, 0); 2],
    };
}

/// About what ptxas makes of an operation.
#[derive(Clone, Copy)]
pub(super) struct Cost {
    pub instructions: u32,
    /// How many numbers it holds beside its result.
    pub scratch: u32,
}

pub(super) const fn cost(instructions: u32, scratch: u32) -> Cost {
    Cost {
        instructions,
        scratch,
    }
}

/// How far a function of x may be from its true value y: `|y| * relative * unit + absolute`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Accuracy {
    /// The type whose [`Width::unit`] `relative` counts.
    pub width: Width,
    /// The part of `relative` that does not depend on x.
    pub units: f64,
    /// The part that does.
    pub growth: Growth,
    /// `absolute` is 2 to this power.
    pub floor: i32,
}

/// The rounding of an exponent is a relative error of the power, which grows with the exponent.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Growth {
    /// Nothing.
    None,
    /// 2|x|.
    Linear,
    /// 2|x| where x is negative.
    LinearTail,
    /// 4x² where x is negative.
    QuadraticTail,
}

impl Accuracy {
    pub(super) const fn f32(units: f64, growth: Growth, floor: i32) -> Self {
        Self {
            width: Width::F32,
            units,
            growth,
            floor,
        }
    }

    /// It must hold of the host's values too, which folded constants take.
    pub(super) const fn f64(units: f64, floor: i32) -> Self {
        Self {
            width: Width::F64,
            units,
            growth: Growth::None,
            floor,
        }
    }

    /// The largest error at `x`, where the true value is `y`.
    pub fn bound(&self, x: f64, y: f64) -> f64 {
        // Farther out, every function whose error grows has overflowed or underflowed.
        let x = x.clamp(-128.0, 128.0);
        let growth = match self.growth {
            Growth::Linear => 2.0 * x.abs(),
            Growth::LinearTail if x < 0.0 => -2.0 * x,
            Growth::QuadraticTail if x < 0.0 => 4.0 * x * x,
            _ => 0.0,
        };
        y.abs() * ((self.units + growth) * self.width.unit()) + libm::scalbn(1.0, self.floor)
    }
}

macro_rules! operations {
    ($(
        $(#[$doc:meta])*
        $variant:ident($($operand:ident),+) {
            name: $name:literal,
            $(in_closures: $spellings:literal,)?
            value: $value:expr
            $(, $field:ident: $setting:expr)* $(,)?
        }
    )*) => {
        /// One step of an expression.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub enum Operation {
            $($(#[$doc])* $variant,)*
        }

        impl Operation {
            /// Every operation.
            pub const ALL: &[Self] = &[$(Self::$variant,)*];

            /// Those that a closure can call, each with its spellings.
            pub(crate) const FUNCTIONS: &[(Self, &str)] = &[$($((Self::$variant, $spellings),)?)*];

            /// Its word in a stack program.
            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $name,)*
                }
            }

            /// The value in f64, within its [`accuracy`](Self::accuracy) at that width. Operands past
            /// its arity are ignored, and a truth is 0 or 1.
            pub fn true_value(self, operands: [f64; 3]) -> f64 {
                match (self, &operands[..]) {
                    $((Self::$variant, &[$($operand,)+ ..]) => $value,)*
                    _ => unreachable!("no operation takes over three operands"),
                }
            }

            pub(crate) fn operand_names(self) -> &'static [&'static str] {
                match self {
                    $(Self::$variant => &[$(stringify!($operand),)+],)*
                }
            }

            pub(super) fn definition(self) -> &'static Definition {
                match self {
                    $(Self::$variant => &const {
                        Definition { $($field: $setting,)* ..Definition::DEFAULT }
                    },)*
                }
            }
        }

        /// Hands every operation, with its documentation, to another macro.
        macro_rules! with_every_operation {
            ($callback:ident) => {
                $callback! {
                    $(
                        #[doc = concat!("`", $name, "` pops `", stringify!($($operand),+), "`.")]
                        $(#[$doc])* $variant,
                    )*
                }
            };
        }
        pub(super) use with_every_operation;
    };
}
pub(super) use operations;

impl Operation {
    /// How many operands it takes: 1, 2 or 3.
    pub fn arity(self) -> usize {
        self.operand_names().len()
    }

    /// The type of each operand.
    pub fn operand_kinds(self) -> &'static [Kind] {
        &self.definition().takes[..self.arity()]
    }

    /// The type of the result.
    pub fn kind(self) -> Kind {
        self.definition().gives
    }

    /// Whether it gives the number nearest to the true value, and so the same bits everywhere.
    pub fn is_exact(self) -> bool {
        self.definition().accuracy.is_none()
    }

    /// The stated bound of an operation that is not exactly rounded. Each such takes one operand.
    pub fn accuracy(self, width: Width) -> Option<Accuracy> {
        Some(self.definition().accuracy?[width as usize])
    }

    pub(super) fn cost(self, width: Width) -> Cost {
        self.definition().cost[width as usize]
    }
}

impl fmt::Display for Operation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}
