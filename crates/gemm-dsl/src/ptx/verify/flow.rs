//! Walks every path through a kernel.

use super::Fault;
use crate::ptx::ir::{Entry, Instruction, Operand, Statement};
use crate::ptx::op::Op;

pub struct Graph<'a> {
    body: &'a [Statement],
    /// Where each label stands.
    labels: Vec<usize>,
}

impl<'a> Graph<'a> {
    pub fn new(entry: &'a Entry) -> Self {
        let mut labels = vec![0; entry.labels.len()];
        for (at, statement) in entry.body.iter().enumerate() {
            if let Statement::Label(label) = statement {
                labels[label.0] = at;
            }
        }
        let body = &entry.body;
        Self { body, labels }
    }

    /// Calls `step` on each instruction, in every state that can reach it. States must be few.
    pub fn explore<State: Copy + PartialEq>(
        &self,
        start: State,
        mut step: impl FnMut(usize, &Instruction, State) -> Result<State, String>,
    ) -> Result<(), Fault> {
        let mut seen = vec![Vec::new(); self.labels.len()];
        let mut paths = vec![(0, start)];
        while let Some((from, mut state)) = paths.pop() {
            for (at, statement) in self.body.iter().enumerate().skip(from) {
                let instruction = match statement {
                    Statement::Instruction(instruction) => instruction,
                    Statement::Comment(_) | Statement::Marker(_) => continue,
                    Statement::Label(label) if seen[label.0].contains(&state) => break,
                    Statement::Label(label) => {
                        seen[label.0].push(state);
                        continue;
                    }
                };
                let next = step(at, instruction, state).map_err(|problem| (at, problem))?;
                let always = instruction.guard.is_none();
                if let Some(Operand::Label(target)) = instruction.operands.first() {
                    paths.push((self.labels[target.0], next));
                }
                if always && matches!(instruction.op, Op::Branch { .. } | Op::Return) {
                    break;
                }
                if !always && next != state {
                    paths.push((at + 1, state));
                }
                state = next;
            }
        }
        Ok(())
    }
}
