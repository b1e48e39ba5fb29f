//! The builder. This file has its registers and its structured control flow, and the others have a
//! typed method for each instruction.

mod arithmetic;
mod convert;
mod emulate;
mod float;
mod memory;
mod mma;
mod site;
mod sync;
mod tma;

use std::cell::{Cell, RefCell};
use std::marker::PhantomData;
use std::ops::Range;

use crate::ptx::ir::{
    Entry, Guard, Instruction, Label, Name, Operand, ParamKind, Reg, RegId, Register, Scalar,
    Statement, Value,
};
use crate::ptx::op::{Cmp, Op};
use crate::target::Arch;

pub use arithmetic::{Logic, reciprocal};
pub use float::Real;
pub use memory::{Address, Global, Peer, Shared};
pub use mma::WgmmaRows;
pub use site::SiteOperands;
pub use tma::{TensorBox, TensorMap};

/// Whether all the active lanes of a warp take a branch the same way.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Branch {
    Uniform,
    Divergent,
}

/// Builds one kernel. Its methods take `&self`, so that calls nest like expressions.
pub struct Ptx {
    entry: RefCell<Entry>,
    guard: Cell<Option<Guard>>,
    param_suffix: Cell<&'static str>,
}

impl<T: Scalar> From<Value<T>> for Operand {
    fn from(value: Value<T>) -> Self {
        match value {
            Value::Reg(register) => Self::Reg(register.0),
            Value::Immediate(value) => value.immediate(),
        }
    }
}

fn operand<T: Scalar>(value: impl Into<Value<T>>) -> Operand {
    value.into().into()
}

fn vector<T>(registers: &[Reg<T>]) -> Operand {
    Operand::Vector(registers.iter().map(|register| register.0).collect())
}

fn constant(value: u32) -> Operand {
    Operand::Integer(value.into())
}

/// Methods for the instructions that have no operands.
macro_rules! plain {
    ($($(#[$doc:meta])* $name:ident => $op:ident,)*) => {$(
        $(#[$doc])*
        pub fn $name(&self) {
            self.emit(Op::$op, vec![]);
        }
    )*};
}

use plain;

impl Ptx {
    pub fn new(
        name: String,
        summary: String,
        arch: Arch,
        threads: u32,
        params: Vec<(impl Into<String>, ParamKind)>,
    ) -> Self {
        let entry = Entry {
            name,
            summary,
            arch,
            threads,
            ctas_per_sm: 1,
            continues_launch: false,
            params: params
                .into_iter()
                .map(|(name, kind)| (name.into(), kind))
                .collect(),
            registers: Vec::new(),
            labels: Vec::new(),
            body: Vec::new(),
        };
        Self {
            entry: RefCell::new(entry),
            guard: Cell::new(None),
            param_suffix: Cell::new(""),
        }
    }

    pub fn finish(self) -> Entry {
        self.emit(Op::Return, vec![]);
        self.entry.into_inner()
    }

    /// Lets the next kernel start at once. Only for a kernel that always follows another of the same
    /// launch: this one did not start until that one had waited, so all older work has ended.
    pub fn continue_launch(&self) {
        self.entry.borrow_mut().continues_launch = true;
        self.emit_if_present(Op::LaunchDependents);
    }

    /// Has ptxas use so few registers that this many CTAs fit on an SM.
    pub fn share_sm(&self, ctas: u32) {
        self.entry.borrow_mut().ctas_per_sm = ctas;
    }

    /// Adds a suffix to the name of each parameter that `body` reads. So one emitter serves several sets of them.
    pub fn with_param_suffix(&self, suffix: &'static str, body: impl FnOnce()) {
        let outer = self.param_suffix.replace(suffix);
        body();
        self.param_suffix.set(outer);
    }

    pub fn comment(&self, text: &'static str) {
        self.push(Statement::Comment(text));
    }

    /// Gives a register the name that it prints under.
    pub fn named<T: Scalar>(&self, name: &'static str, register: Reg<T>) -> Reg<T> {
        self.entry.borrow_mut().registers[register.0.0].name = Name::Single(name);
        register
    }

    /// A named register that starts as `value`, for [`Ptx::set`] to change.
    pub fn variable<T: Scalar>(&self, name: &'static str, value: impl Into<Value<T>>) -> Reg<T> {
        self.named(name, self.copy(value))
    }

    /// Registers that hold part of a tile. They count against the register budget.
    pub fn array<T: Scalar>(&self, array: &'static str, len: usize) -> Vec<Reg<T>> {
        let element = |index| self.register(Name::Element { array, index, len });
        (0..len).map(element).collect()
    }

    /// The array itself if it has this length, and else fewer registers for a path that never uses
    /// it. So those do not count against the budget again.
    pub fn in_place_of<T: Scalar>(&self, array: &[Reg<T>], len: usize) -> Vec<Reg<T>> {
        match len < array.len() {
            true => (0..len).map(|_| self.register(Name::Temporary)).collect(),
            false => array.to_vec(),
        }
    }

    /// Predicates the effects in `body`. Values that it computes are computed regardless.
    pub fn when(&self, condition: Reg<bool>, body: impl FnOnce()) {
        let outer = self.guard.get();
        let predicate = match outer {
            Some(guard) => self.and(Reg(guard.predicate, PhantomData), condition),
            None => condition,
        };
        self.guard.set(Some(Guard {
            predicate: predicate.0,
            sense: true,
        }));
        body();
        self.guard.set(outer);
    }

    /// Lifts any enclosing [`Ptx::when`], for a `body` that changes only its own variables.
    pub fn regardless<T>(&self, body: impl FnOnce() -> T) -> T {
        let outer = self.guard.take();
        let result = body();
        self.guard.set(outer);
        result
    }

    /// Branches around `body` unless `condition` holds. `after` names the label that follows it.
    pub fn if_then(
        &self,
        after: &'static str,
        branch: Branch,
        condition: Reg<bool>,
        body: impl FnOnce(),
    ) {
        let after = self.label(after);
        self.jump_if(branch, condition, false, after);
        body();
        self.place(after);
    }

    /// Runs one of two bodies. `otherwise` names the label of the second.
    pub fn if_else(
        &self,
        otherwise: &'static str,
        condition: Reg<bool>,
        yes: impl FnOnce(),
        no: impl FnOnce(),
    ) {
        let after = self.label("joined");
        self.if_then(otherwise, Branch::Uniform, condition, || {
            yes();
            self.emit(Op::Branch { uniform: true }, vec![Operand::Label(after)]);
        });
        no();
        self.place(after);
    }

    /// Runs `body` once, and again for as long as it returns true.
    pub fn repeat(&self, name: &'static str, branch: Branch, body: impl FnOnce() -> Reg<bool>) {
        self.repeat_while(name, branch, true, body);
    }

    /// Runs `body` on each of some numbers, of which there is at least one, in a loop that stays one.
    pub fn for_each(
        &self,
        name: &'static str,
        range: Range<u32>,
        step: u32,
        body: impl FnOnce(Reg<u32>),
    ) {
        self.for_each_from(name, range.start, range.end, step, body);
    }

    /// The same, between numbers that may be known only at run time.
    pub fn for_each_from(
        &self,
        name: &'static str,
        start: impl Into<Value<u32>>,
        end: impl Into<Value<u32>>,
        step: u32,
        body: impl FnOnce(Reg<u32>),
    ) {
        let next = self.variable(name, start);
        self.repeat(name, Branch::Uniform, || {
            self.keep_rolled();
            body(next);
            self.increase(next, step);
            self.test(next, Cmp::Lt, end)
        });
    }

    /// Runs `body` for as long as `condition` holds, which may be never.
    pub fn while_loop(
        &self,
        name: &'static str,
        branch: Branch,
        condition: impl Fn() -> Reg<bool>,
        body: impl FnOnce(),
    ) {
        self.if_then("done", branch, condition(), || {
            self.repeat(name, branch, || {
                body();
                condition()
            });
        });
    }

    /// Opens the body of a loop that ptxas is not to unroll.
    pub fn keep_rolled(&self) {
        self.instruction(None, Op::NoUnroll, vec![]);
    }

    /// Ends the thread.
    pub fn exit(&self) {
        self.emit(Op::Return, vec![]);
    }

    fn repeat_while(
        &self,
        name: &'static str,
        branch: Branch,
        sense: bool,
        body: impl FnOnce() -> Reg<bool>,
    ) {
        let top = self.label(name);
        self.place(top);
        self.jump_if(branch, body(), sense, top);
    }

    /// Whether the target has an instruction for an operation.
    fn has(&self, op: Op) -> bool {
        let arch = self.entry.borrow().arch;
        op.feature().is_none_or(|feature| arch.has(feature))
    }

    /// The index of a parameter. An unknown name gives an index that the verifier refuses.
    fn param_index(&self, name: &str) -> usize {
        let params = &self.entry.borrow().params;
        let suffix = Some(self.param_suffix.get());
        let found = (params.iter()).position(|param| param.0.strip_prefix(name) == suffix);
        found.unwrap_or(params.len())
    }

    /// Emits an effect, under the predicate of any enclosing [`Ptx::when`].
    pub(super) fn emit(&self, op: Op, operands: Vec<Operand>) {
        self.instruction(self.guard.get(), op, operands);
    }

    /// Emits a pure operation into a new register.
    fn compute<T: Scalar>(&self, op: Op, mut operands: Vec<Operand>) -> Reg<T> {
        let result = self.temporary::<T>();
        operands.insert(0, Operand::Reg(result.0));
        self.instruction(None, op, operands);
        result
    }

    fn temporary<T: Scalar>(&self) -> Reg<T> {
        self.register(Name::Temporary)
    }

    pub(super) fn register<T: Scalar>(&self, name: Name) -> Reg<T> {
        let registers = &mut self.entry.borrow_mut().registers;
        registers.push(Register { ty: T::TYPE, name });
        Reg(RegId(registers.len() - 1), PhantomData)
    }

    fn label(&self, name: &'static str) -> Label {
        let labels = &mut self.entry.borrow_mut().labels;
        labels.push(name);
        Label(labels.len() - 1)
    }

    fn place(&self, label: Label) {
        self.push(Statement::Label(label));
    }

    fn jump_if(&self, branch: Branch, condition: Reg<bool>, sense: bool, target: Label) {
        let guard = Guard {
            predicate: condition.0,
            sense,
        };
        let uniform = branch == Branch::Uniform;
        let target = vec![Operand::Label(target)];
        self.instruction(Some(guard), Op::Branch { uniform }, target);
    }

    fn instruction(&self, guard: Option<Guard>, op: Op, operands: Vec<Operand>) {
        self.push(Statement::Instruction(Instruction {
            guard,
            op,
            operands,
        }));
    }

    fn push(&self, statement: Statement) {
        self.entry.borrow_mut().body.push(statement);
    }
}
