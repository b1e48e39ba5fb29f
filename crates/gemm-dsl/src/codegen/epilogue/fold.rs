//! Sums and maxima of values that several lanes hold, and the steps of a logsumexp and of an argmax.

use crate::expr::{Fold, Operation};
use crate::ptx::{FloatCmp, Number, Ptx, Reg, Scalar};

impl Fold {
    /// The fold of no values.
    pub(crate) fn identity<S: Number>(self) -> S {
        S::from(match self {
            Self::Sum => 0.0,
            Self::Max => f32::NEG_INFINITY,
        })
    }

    pub(crate) fn combine<S: Number>(self, ptx: &Ptx, x: Reg<S>, y: Reg<S>) -> Reg<S> {
        match self {
            Self::Sum => (ptx.real::<S>(x) + y).register(),
            Self::Max if S::BYTES == 4 => {
                let [x, y] = [x, y].map(|it| ptx.convert::<f32, S>(it));
                ptx.convert(ptx.real::<f32>(x).max_or_nan(y).register())
            }
            // There is no such instruction for f64.
            Self::Max => {
                let are_numbers = ptx.and(is_number(ptx, x), is_number(ptx, y));
                let larger = ptx.real::<S>(x).max(y);
                larger.only_if(are_numbers, S::from(f32::NAN)).register()
            }
        }
    }
}

fn is_number<S: Number>(ptx: &Ptx, value: Reg<S>) -> Reg<bool> {
    ptx.real::<S>(value).test(FloatCmp::Eq, value)
}

/// Combines a value with those of the lanes whose numbers differ from this one's in the bits from `least`
/// to below `end`. All of them get the result.
pub fn across_lanes<T: Scalar>(
    ptx: &Ptx,
    value: Reg<T>,
    [least, end]: [u32; 2],
    combine: impl Fn(Reg<T>, Reg<T>) -> Reg<T>,
) -> Reg<T> {
    (least.ilog2()..end.ilog2()).fold(value, |total, bit| {
        combine(total, ptx.shuffle_xor(total, ptx.copy(1 << bit)))
    })
}

/// Folds values as a balanced tree while they arrive, and so holds few of them.
pub struct Tree<S> {
    count: u32,
    totals: Vec<Reg<S>>,
}

impl<S: Number> Tree<S> {
    pub fn new() -> Self {
        Self {
            count: 0,
            totals: Vec::new(),
        }
    }

    /// Adds a value, and gives the total once there are `all` of them, which is a power of two.
    pub fn push(&mut self, ptx: &Ptx, fold: Fold, mut value: Reg<S>, all: u32) -> Option<Reg<S>> {
        self.count += 1;
        for _ in 0..self.count.trailing_zeros() {
            value = fold.combine(ptx, self.totals.pop()?, value);
        }
        self.totals.push(value);
        (self.count == all).then_some(value)
    }
}

/// What a logsumexp takes from its values before it exponentiates them: the largest, if that is finite.
/// Infinities and NaN then give themselves.
pub fn shift_of<S: Number>(ptx: &Ptx, largest: Reg<S>) -> Reg<S> {
    let largest = ptx.real::<S>(largest);
    let is_finite = largest.abs().test(FloatCmp::Lt, S::from(f32::INFINITY));
    largest.only_if(is_finite, S::from(0.0)).register()
}

/// exp(value − shift).
pub fn shifted_exp<S: Number>(ptx: &Ptx, value: Reg<S>, shift: Reg<S>) -> Reg<S> {
    Operation::Exp.lower(ptx, (ptx.real::<S>(value) - shift).register())
}

/// Whether a value is the largest of some, of which NaN is.
pub fn is_largest<S: Number>(ptx: &Ptx, value: Reg<S>, largest: Reg<S>) -> Reg<bool> {
    let value = ptx.real::<S>(value);
    ptx.or(
        value.test(FloatCmp::Eq, largest),
        value.test(FloatCmp::Ne, value),
    )
}

/// The largest of a power of two of values, and the label of the first that is so large. Each bit of a
/// value's place must add a constant to its label.
///
/// It goes down the tree of maxima, which takes half the instructions of comparing every value.
pub fn first_largest<S: Number>(ptx: &Ptx, labelled: &[(u32, Reg<S>)]) -> (Reg<S>, Reg<u32>) {
    let mut levels = vec![Vec::from_iter(labelled.iter().map(|it| it.1))];
    while let [_, _, ..] = levels[levels.len() - 1][..] {
        let pairs = levels[levels.len() - 1].chunks(2);
        levels.push(
            pairs
                .map(|it| Fold::Max.combine(ptx, it[0], it[1]))
                .collect(),
        );
    }
    let largest = levels.remove(levels.len() - 1)[0];
    let (mut turns, mut label) = (Vec::new(), ptx.copy(labelled[0].0));
    for (height, level) in levels.iter().enumerate().rev() {
        let mut lefts = Vec::from_iter(level.iter().copied().step_by(2));
        for &is_left in turns.iter().rev() {
            lefts = lefts
                .chunks(2)
                .map(|it| ptx.select(is_left, it[0], it[1]))
                .collect();
        }
        let is_left = is_largest(ptx, lefts[0], largest);
        let step = labelled[1 << height].0 - labelled[0].0;
        label = ptx.add(label, ptx.select::<u32>(is_left, 0, step));
        turns.push(is_left);
    }
    (largest, label)
}

/// An index as the bits of an accumulator, so that it can lie beside one.
pub fn index_bits<S: Number>(ptx: &Ptx, index: Reg<u32>) -> Reg<S> {
    match S::BYTES {
        4 => ptx.reinterpret(index),
        _ => ptx.reinterpret(ptx.resize::<u64, u32>(index)),
    }
}

pub fn index_of<S: Number>(ptx: &Ptx, bits: Reg<S>) -> Reg<u32> {
    match S::BYTES {
        4 => ptx.reinterpret(bits),
        _ => ptx.resize::<u32, u64>(ptx.reinterpret(bits)),
    }
}
