//! The form that closures and stack programs share.

use super::{Kind, Operation, Width};

/// Operations on operands and constants, each after those that it reads, and none of them dead.
///
/// A [`Builder`](super::Builder) makes one.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Expression {
    pub(super) width: Width,
    pub(super) nodes: Vec<Node>,
    pub(super) results: Vec<Value>,
}

/// An operand, a constant, or the result of an operation.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Value {
    pub(super) source: Source,
    pub(super) kind: Kind,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Source {
    Operand(usize),
    /// The bits of its value as an f64, whatever its type. A truth is 0 or 1.
    Constant(u64),
    Node(usize),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Node {
    pub operation: Operation,
    /// The last one repeats, in the places that the operation does not use.
    pub arguments: [Value; 3],
}

impl Value {
    /// The operand at `index`, which is a number.
    pub fn operand(index: usize) -> Self {
        Self {
            source: Source::Operand(index),
            kind: Kind::Number,
        }
    }

    /// The operand at `index`, which is a u32.
    pub fn integer_operand(index: usize) -> Self {
        Self {
            source: Source::Operand(index),
            kind: Kind::Integer,
        }
    }

    /// Its type.
    pub fn kind(self) -> Kind {
        self.kind
    }

    /// The number of this width that is nearest to `value`.
    pub fn number(value: f64, width: Width) -> Self {
        Self::constant(width.round(value), Kind::Number)
    }

    /// Every NaN becomes the same one, so that the PTX does not depend on the host.
    pub(super) fn constant(value: f64, kind: Kind) -> Self {
        let quiet = u64::MAX >> 1;
        Self {
            source: Source::Constant(if value.is_nan() {
                quiet
            } else {
                value.to_bits()
            }),
            kind,
        }
    }

    pub(super) fn as_constant(self) -> Option<f64> {
        match self.source {
            Source::Constant(bits) => Some(f64::from_bits(bits)),
            _ => None,
        }
    }

    pub(super) fn node(self) -> Option<usize> {
        match self.source {
            Source::Node(index) => Some(index),
            _ => None,
        }
    }
}

impl From<f32> for Value {
    fn from(value: f32) -> Self {
        Self::constant(value.into(), Kind::Number)
    }
}

impl From<u32> for Value {
    fn from(value: u32) -> Self {
        Self::constant(value.into(), Kind::Integer)
    }
}

impl From<bool> for Value {
    fn from(value: bool) -> Self {
        Self::constant(value.into(), Kind::Truth)
    }
}

impl Node {
    pub fn arguments(&self) -> &[Value] {
        &self.arguments[..self.operation.arity()]
    }
}

impl Expression {
    pub(crate) const MOST_AT_ONCE: usize = 8;

    /// The type of its numbers.
    pub fn width(&self) -> Width {
        self.width
    }

    /// What it gives.
    pub fn results(&self) -> &[Value] {
        &self.results
    }

    /// Its operations, in the order in which they run.
    pub fn operations(&self) -> impl ExactSizeIterator<Item = Operation> {
        self.nodes.iter().map(|node| node.operation)
    }

    /// Whether it reads the operand at `index`.
    pub fn uses(&self, index: usize) -> bool {
        let arguments = self.nodes.iter().flat_map(Node::arguments);
        arguments
            .chain(&self.results)
            .any(|value| value.source == Source::Operand(index))
    }

    /// Has it read the operand at `place(index)` wherever it read the one at `index`.
    pub(crate) fn renumber(&mut self, place: impl Fn(usize) -> usize) {
        let arguments = self.nodes.iter_mut().flat_map(|node| &mut node.arguments);
        for value in arguments.chain(&mut self.results) {
            if let Source::Operand(index) = &mut value.source {
                *index = place(*index);
            }
        }
    }

    /// About how many machine instructions one evaluation takes.
    pub fn instructions(&self) -> u32 {
        self.operations()
            .map(|operation| operation.cost(self.width).instructions)
            .sum()
    }

    /// About the most 32-bit registers that evaluating it holds at once, beside its operands.
    pub fn registers(&self) -> u32 {
        let mut last_uses = vec![0; self.nodes.len()];
        for (at, node) in self.nodes.iter().enumerate() {
            for index in node.arguments.iter().filter_map(|value| value.node()) {
                last_uses[index] = at;
            }
        }
        for index in self.results.iter().filter_map(|value| value.node()) {
            last_uses[index] = self.nodes.len();
        }
        let mut deaths = vec![0; self.nodes.len() + 1];
        let (mut live, mut most) = (0, 0);
        for (at, node) in self.nodes.iter().enumerate() {
            live = live - deaths[at] + 1;
            deaths[last_uses[at]] += 1;
            most = most.max(live + node.operation.cost(self.width).scratch);
        }
        most * self.width.registers() * self.least_at_once() as u32
    }

    /// How many evaluations an unrolled epilogue emits together, given some free registers. `sin` and
    /// `cos` branch for large angles, and ptxas cannot overlap evaluations that have a branch between them.
    pub(crate) fn at_once(&self, free_registers: u32) -> usize {
        match self.least_at_once() {
            least @ 2.. if free_registers >= 3 * self.registers() => 2 * least,
            least => least,
        }
    }

    fn least_at_once(&self) -> usize {
        let is_wave = |operation| matches!(operation, Operation::Sin | Operation::Cos);
        match self.operations().any(is_wave) {
            true => Self::MOST_AT_ONCE / 2 / self.width.registers() as usize,
            false => 1,
        }
    }

    /// Whether its usual path has loops, at which the lanes of a warp may part.
    pub fn has_branches(&self) -> bool {
        self.operations()
            .any(|operation| operation == Operation::Rem)
    }

    /// Runs it over values of any type: `leaf` gives operands and constants, and `apply` the rest.
    pub(crate) fn fold<T: Clone>(
        &self,
        leaf: impl Fn(Leaf, Kind) -> T,
        apply: impl Fn(Operation, [T; 3]) -> T,
    ) -> impl Iterator<Item = T> {
        let fetch = move |value: Value, computed: &[T]| match value.source {
            Source::Operand(index) => leaf(Leaf::Operand(index), value.kind),
            Source::Constant(bits) => leaf(Leaf::Constant(f64::from_bits(bits)), value.kind),
            Source::Node(index) => computed[index].clone(),
        };
        let mut computed = Vec::with_capacity(self.nodes.len());
        for node in &self.nodes {
            let arguments = node.arguments.map(|value| fetch(value, &computed));
            computed.push(apply(node.operation, arguments));
        }
        self.results
            .iter()
            .map(move |&value| fetch(value, &computed))
    }
}

/// A value that no operation makes.
pub(crate) enum Leaf {
    Operand(usize),
    Constant(f64),
}

/// A constant among f32s, where a u32 travels as the f32 with the same bits.
pub(crate) fn single_constant(value: f64, kind: Kind) -> f32 {
    match kind {
        Kind::Integer => f32::from_bits(value as u32),
        _ if value.is_nan() => f32::from_bits(u32::MAX >> 1),
        _ => value as f32,
    }
}
