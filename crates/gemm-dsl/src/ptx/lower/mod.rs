//! [`Expression`] -> PTX.

mod functions;

use arrayvec::ArrayVec;

use self::functions::{Functions, Wave};
use super::{FloatCmp, Number, Ptx, Real, Reg};
use crate::expr::{Expression, Leaf, Operation, Width};
use crate::format::DType;

#[derive(Clone, Copy)]
enum Lowered<'a, S> {
    Number(Real<'a, S>),
    Truth(Reg<bool>),
}

impl<'a, S> Lowered<'a, S> {
    fn number(self) -> Real<'a, S> {
        match self {
            Self::Number(number) => number,
            Self::Truth(_) => unreachable!("the builder checks every type"),
        }
    }

    fn truth(self) -> Reg<bool> {
        match self {
            Self::Truth(truth) => truth,
            Self::Number(_) => unreachable!("the builder checks every type"),
        }
    }
}

/// One value in each of the evaluations that are emitted together.
type Lanes<'a, S> = ArrayVec<Lowered<'a, S>, { Expression::MOST_AT_ONCE }>;

impl Expression {
    /// Emits one evaluation. It changes no operand, but a result may be an operand's own register.
    pub(super) fn lower<S: Number>(&self, ptx: &Ptx, operands: &[Reg<S>]) -> Vec<Reg<S>> {
        self.lower_each(ptx, &[operands.to_vec()])
    }

    /// Emits an evaluation for each set of operands, an operation at a time. It gives their first
    /// results, then their second ones, and so on.
    pub(crate) fn lower_each<S: Number>(&self, ptx: &Ptx, sets: &[Vec<Reg<S>>]) -> Vec<Reg<S>> {
        assert_eq!(
            S::DTYPE,
            self.width().dtype(),
            "an epilogue has its accumulators' type"
        );
        match self.width() {
            Width::F32 => self.lower_in::<f32, S>(ptx, sets),
            Width::F64 => self.lower_in::<f64, S>(ptx, sets),
        }
    }

    /// `F` is `S`, so the conversions emit nothing.
    fn lower_in<F: Functions, S: Number>(&self, ptx: &Ptx, sets: &[Vec<Reg<S>>]) -> Vec<Reg<S>> {
        let leaf = |leaf, kind| -> Lanes<F> {
            let lane = |operands: &Vec<Reg<S>>| match leaf {
                Leaf::Operand(index) => ptx.real::<F>(ptx.convert::<F, S>(operands[index])),
                Leaf::Constant(value) => ptx.real(F::constant(value, kind)),
            };
            sets.iter().map(lane).map(Lowered::Number).collect()
        };
        let results = self.fold(leaf, |operation, arguments| {
            lower_operation(ptx, operation, arguments)
        });
        let register = |result: Lowered<F>| ptx.convert(result.number().register());
        results.flatten().map(register).collect()
    }
}

impl Operation {
    /// Emits a function of one number.
    pub(crate) fn lower<S: Number>(self, ptx: &Ptx, x: Reg<S>) -> Reg<S> {
        match S::DTYPE {
            DType::F64 => {
                ptx.convert(f64::unary(self, ptx.real(ptx.convert::<f64, S>(x))).register())
            }
            _ => ptx.convert(f32::unary(self, ptx.real(ptx.convert::<f32, S>(x))).register()),
        }
    }
}

/// The instructions of each operation. An operator or a method of [`Real`] is one instruction, in f32
/// and in f64 alike. `yes.only_if(test, no)` selects, and `ptx.real(one)` makes a constant a [`Real`].
fn lower_operation<'a, S: Functions>(
    ptx: &'a Ptx,
    operation: Operation,
    [a, b, c]: [Lanes<'a, S>; 3],
) -> Lanes<'a, S> {
    use Lowered::{Number, Truth};
    let [zero, one] = [0.0, 1.0].map(S::from);
    let each = |lower: &dyn Fn([Lowered<'a, S>; 3]) -> Lowered<'a, S>| -> Lanes<'a, S> {
        (0..a.len())
            .map(|at| lower([a[at], b[at], c[at]]))
            .collect()
    };
    let arithmetic = |lower: &dyn Fn([Real<'a, S>; 3]) -> Real<'a, S>| {
        each(&|operands| Number(lower(operands.map(Lowered::number))))
    };
    let compare = |cmp| each(&|[x, y, _]| Truth(x.number().test(cmp, y.number())));
    let wave = |wave: Wave| {
        let xs = Vec::from_iter(a.iter().map(|x| x.number()));
        wave.of_each(&xs).into_iter().map(Number).collect()
    };
    match operation {
        Operation::Add => arithmetic(&|[x, y, _]| x + y),
        Operation::Sub => arithmetic(&|[x, y, _]| x - y),
        Operation::Mul => arithmetic(&|[x, y, _]| x * y),
        Operation::Div => arithmetic(&|[x, y, _]| x / y),
        Operation::Rem => arithmetic(&|[x, y, _]| functions::remainder(x, y)),
        Operation::Neg => arithmetic(&|[x, ..]| -x),
        Operation::Fma => arithmetic(&|[x, y, z]| x.fma(y, z)),
        Operation::Rcp => arithmetic(&|[x, ..]| x.reciprocal()),
        Operation::Abs => arithmetic(&|[x, ..]| x.abs()),
        Operation::Min => arithmetic(&|[x, y, _]| x.min(y)),
        Operation::Max => arithmetic(&|[x, y, _]| x.max(y)),
        Operation::Clamp => arithmetic(&|[x, low, high]| S::clamp(x, [low, high])),
        Operation::Sqrt => arithmetic(&|[x, ..]| x.sqrt()),
        // The minimum keeps every sign, and turns NaN into 1.
        Operation::Copysign => arithmetic(&|[x, y, _]| x.with_sign_of(y.min(one))),
        Operation::Scaled => {
            arithmetic(&|[beta, x, _]| (beta * x).only_if(beta.test(FloatCmp::Ne, zero), zero))
        }
        Operation::Sin => wave(Wave::Sine),
        Operation::Cos => wave(Wave::Cosine),
        // These have one form in `functions/single.rs`, and another in `functions/double.rs`.
        Operation::Rsqrt
        | Operation::Exp
        | Operation::Exp2
        | Operation::Ln
        | Operation::Tanh
        | Operation::Relu
        | Operation::Gelu
        | Operation::GeluTanh
        | Operation::Silu
        | Operation::Sigmoid
        | Operation::FromU32 => arithmetic(&|[x, ..]| S::unary(operation, x)),
        Operation::Less => compare(FloatCmp::Lt),
        Operation::LessOrEqual => compare(FloatCmp::Le),
        Operation::Equal => compare(FloatCmp::Eq),
        Operation::NotEqual => compare(FloatCmp::Ne),
        Operation::And => each(&|[p, q, _]| Truth(ptx.and(p.truth(), q.truth()))),
        Operation::Or => each(&|[p, q, _]| Truth(ptx.or(p.truth(), q.truth()))),
        Operation::Not => each(&|[p, ..]| Truth(ptx.not(p.truth()))),
        Operation::Select => {
            each(&|[p, yes, no]| Number(yes.number().only_if(p.truth(), no.number())))
        }
    }
}
