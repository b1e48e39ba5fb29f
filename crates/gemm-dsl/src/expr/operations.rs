//! The table of operations, which closures, stack programs, the host and the error bounds all read.
//!
//! To add a function, give it a row here, and then the arm that the compiler asks for in
//! `ptx/lower/mod.rs`. Closures, stack programs and `gemm check` then have it. A row has:
//!
//! - `name`: its word in a stack program.
//! - `in_closures`: the spellings by which a closure calls it, the canonical one first.
//! - `value`: what it means, in f64, at infinities too. Use `libm`, which gives the same bits on
//!   every host.
//! - Any fields of [`Definition`] that differ from the default. A function that rounds more than
//!   once needs an `accuracy`, and then `minimum_at` unless it is monotonic.
//!   `Accuracy::f32(r, Growth::None, a)` allows an error of |y| · r · 2⁻²⁴ + 2^a.
//! - `cost`, unless it is one instruction: its instructions and scratch registers, in f32 and then
//!   in f64. Add up the rows of the operations that its arm uses.
//!
//! `cargo test --test functions --test injection` holds the function to its row, and asks for what
//! else it needs: an independent reference, and its bounds in `docs/epilogues.md`. A new row changes
//! which programs a seeded `Generator` makes.

use super::definition::{Definition, cost, operations};
use super::{Accuracy, Growth, Kind, host};

operations! {
    /// `a + b`.
    Add(a, b) { name: "add", value: a + b }
    /// `a - b`.
    Sub(a, b) { name: "sub", value: a - b }
    /// `a * b`.
    Mul(a, b) { name: "mul", value: a * b }
    /// `a / b`.
    Div(a, b) {
        name: "div",
        value: a / b,
        // Like `rcp` and `sqrt`, it calls a subroutine for extreme operands, with registers of its own.
        cost: [cost(14, 10), cost(22, 7)],
    }
    /// `a % b`, which has the sign of `a`.
    Rem(a, b) { name: "rem", value: a % b, cost: [cost(24, 4), cost(27, 3)] }
    /// `-x`.
    Neg(x) { name: "neg", value: -x }
    /// `x * y + z`, rounded once.
    Fma(x, y, z) { name: "fma", in_closures: "mul_add fma", value: x.mul_add(y, z) }
    /// `1 / x`.
    Rcp(x) {
        name: "rcp",
        in_closures: "recip rcp reciprocal",
        value: 1.0 / x,
        cost: [cost(13, 8), cost(16, 4)],
    }
    /// The magnitude.
    Abs(x) { name: "abs", in_closures: "abs fabs", value: x.abs() }
    /// The lesser. A number wins against NaN, and -0 is less than 0.
    Min(x, y) {
        name: "min",
        in_closures: "min fmin",
        value: host::lesser(x, y),
        cost: [cost(1, 0), cost(7, 1)],
    }
    /// The greater. A number wins against NaN, and -0 is less than 0.
    Max(x, y) {
        name: "max",
        in_closures: "max fmax",
        value: host::greater(x, y),
        cost: [cost(1, 0), cost(7, 1)],
    }
    /// `min(max(x, low), high)`, but NaN if any of the three is.
    Clamp(x, low, high) {
        name: "clamp",
        in_closures: "clamp clip",
        value: host::clamp(x, low, high),
        cost: [cost(2, 0), cost(22, 2)],
    }
    /// The square root.
    Sqrt(x) { name: "sqrt", in_closures: "sqrt", value: x.sqrt(), cost: [cost(14, 6), cost(25, 6)] }
    /// `1 / sqrt(x)`.
    Rsqrt(x) {
        name: "rsqrt",
        in_closures: "rsqrt",
        value: 1.0 / x.sqrt(),
        accuracy: Some([Accuracy::f32(8.0, Growth::None, -149), Accuracy::f64(3.0, -1074)]),
        cost: [cost(4, 0), cost(42, 6)],
    }
    /// e to the x.
    Exp(x) {
        name: "exp",
        in_closures: "exp",
        value: libm::exp(x),
        accuracy: Some([Accuracy::f32(8.0, Growth::Linear, -125), Accuracy::f64(3.0, -1074)]),
        cost: [cost(2, 0), cost(28, 4)],
    }
    /// 2 to the x.
    Exp2(x) {
        name: "exp2",
        in_closures: "exp2",
        value: libm::exp2(x),
        accuracy: Some([Accuracy::f32(8.0, Growth::None, -125), Accuracy::f64(3.0, -1074)]),
        cost: [cost(1, 0), cost(28, 4)],
    }
    /// The natural logarithm.
    Ln(x) {
        name: "ln",
        in_closures: "ln log",
        value: libm::log(x),
        accuracy: Some([Accuracy::f32(16.0, Growth::None, -149), Accuracy::f64(3.0, -1074)]),
        cost: [cost(16, 3), cost(44, 6)],
    }
    /// The sine.
    Sin(x) {
        name: "sin",
        in_closures: "sin",
        value: libm::sin(x),
        accuracy: Some([Accuracy::f32(8.0, Growth::None, -48), Accuracy::f64(6.0, -1074)]),
        cost: [cost(17, 3), cost(34, 4)],
    }
    /// The cosine.
    Cos(x) {
        name: "cos",
        in_closures: "cos",
        value: libm::cos(x),
        accuracy: Some([Accuracy::f32(8.0, Growth::None, -48), Accuracy::f64(6.0, -1074)]),
        cost: [cost(19, 3), cost(36, 4)],
    }
    /// The hyperbolic tangent.
    Tanh(x) {
        name: "tanh",
        in_closures: "tanh",
        value: libm::tanh(x),
        accuracy: Some([Accuracy::f32(16.0, Growth::None, -149), Accuracy::f64(6.0, -1074)]),
        cost: [cost(13, 3), cost(39, 5)],
    }
    /// The magnitude of `x` with the sign of `y`. NaN counts as positive, since its sign varies.
    Copysign(x, y) {
        name: "copysign",
        in_closures: "copysign",
        value: if y.is_nan() { x.abs() } else { x.copysign(y) },
        cost: [cost(2, 0), cost(8, 1)],
    }
    /// `max(x, 0)`, but NaN for NaN.
    Relu(x) {
        name: "relu",
        in_closures: "relu",
        value: if x <= 0.0 { 0.0 } else { x },
        cost: [cost(1, 0), cost(3, 0)],
    }
    /// `x * (1 + erf(x / sqrt(2))) / 2`.
    Gelu(x) {
        name: "gelu",
        in_closures: "gelu gelu_erf",
        value: host::gelu(x),
        accuracy: Some([Accuracy::f32(48.0, Growth::QuadraticTail, -125), Accuracy::f64(12.0, -1068)]),
        minimum_at: Some(-0.751_791_524_693_564_5),
        cost: [cost(13, 3), cost(96, 9)],
    }
    /// `x * (1 + tanh(sqrt(2 / pi) * (x + 0.044715 * x^3))) / 2`.
    GeluTanh(x) {
        name: "gelu_tanh",
        in_closures: "gelu_tanh gelu_new gelu_pytorch_tanh",
        value: host::gelu_tanh(x),
        accuracy: Some([Accuracy::f32(16.0, Growth::QuadraticTail, -122), Accuracy::f64(8.0, -1074)]),
        minimum_at: Some(-0.752_461_422_071_016_3),
        cost: [cost(8, 1), cost(64, 7)],
    }
    /// `x * sigmoid(x)`.
    Silu(x) {
        name: "silu",
        in_closures: "silu swish",
        value: if x == f64::NEG_INFINITY { -0.0 } else { host::times_sigmoid(x, x, 0.0) },
        accuracy: Some([Accuracy::f32(16.0, Growth::LinearTail, -119), Accuracy::f64(8.0, -1074)]),
        minimum_at: Some(-1.278_464_542_761_074),
        cost: [cost(6, 1), cost(47, 6)],
    }
    /// `1 / (1 + exp(-x))`.
    Sigmoid(x) {
        name: "sigmoid",
        in_closures: "sigmoid",
        value: host::times_sigmoid(1.0, x, 0.0),
        accuracy: Some([Accuracy::f32(16.0, Growth::LinearTail, -125), Accuracy::f64(6.0, -1074)]),
        cost: [cost(4, 0), cost(43, 5)],
    }
    /// `beta * x`, but 0 if `beta` is 0, whatever `x` holds.
    Scaled(beta, x) {
        name: "scaled",
        in_closures: "scaled",
        value: if beta == 0.0 { 0.0 } else { beta * x },
        cost: [cost(2, 0), cost(4, 0)],
    }
    /// `x as f32`, of a u32.
    FromU32(x) { name: "from_u32", value: x, takes: [Kind::Integer; 3] }
    /// `a < b`.
    Less(a, b) { name: "lt", value: (a < b).into(), gives: Kind::Truth }
    /// `a <= b`.
    LessOrEqual(a, b) { name: "le", value: (a <= b).into(), gives: Kind::Truth }
    /// `a == b`.
    Equal(a, b) { name: "eq", value: (a == b).into(), gives: Kind::Truth }
    /// `a != b`, which holds for NaN.
    NotEqual(a, b) { name: "ne", value: (a != b).into(), gives: Kind::Truth }
    /// `a && b`.
    And(a, b) {
        name: "and",
        value: (a != 0.0 && b != 0.0).into(),
        takes: [Kind::Truth; 3],
        gives: Kind::Truth,
    }
    /// `a || b`.
    Or(a, b) {
        name: "or",
        value: (a != 0.0 || b != 0.0).into(),
        takes: [Kind::Truth; 3],
        gives: Kind::Truth,
    }
    /// `!a`.
    Not(a) { name: "not", value: (a == 0.0).into(), takes: [Kind::Truth; 3], gives: Kind::Truth }
    /// `if condition { yes } else { no }`.
    Select(condition, yes, no) {
        name: "select",
        value: if condition == 0.0 { no } else { yes },
        takes: [Kind::Truth, Kind::Number, Kind::Number],
        cost: [cost(1, 0), cost(2, 0)],
    }
}
