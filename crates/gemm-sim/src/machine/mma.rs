//! `mma.sync`: one warp multiplies matrices that its registers hold.
//!
//! A register of A holds 8 rows and one of B holds 8 columns, with four lanes to each, in the order
//! of k. The registers of A go down its rows first, and then along K.

use super::dot::{
    Block, Encoding, Fp8Panel, HalfPanel, IntegerPanel, Panel, SIDE, Tf32Panel, read_block,
    units_in_registers, write_block,
};
use super::execute::Step;
use super::fault::Outcome;
use crate::ptx::instruction::Operand;
use crate::ptx::matrix::{Factor, Mma};

impl Step<'_, '_> {
    #[inline(never)]
    pub fn mma(&mut self, op: &Mma) -> Outcome {
        self.require_whole_warp()?;
        match op.factors {
            None => self.multiply_doubles(op),
            Some(factors) => match factors[0].bits() {
                8 if factors[0] == Factor::S8 => self.multiply::<IntegerPanel>(op, factors),
                8 => self.multiply::<Fp8Panel>(op, factors),
                16 => self.multiply::<HalfPanel>(op, factors),
                _ => self.multiply::<Tf32Panel>(op, factors),
            },
        }
        self.gpu.instructions_since_progress += SIDE as u64 - 1;
        Ok(())
    }

    fn panel<P: Panel>(&self, [first, second]: [Operand; 2], factor: Factor) -> P {
        let units = units_in_registers([self.peek(first, &mut None), self.peek(second, &mut None)]);
        P::new(
            &units,
            Encoding {
                factor,
                negated: false,
                mn_major: false,
            },
        )
    }

    fn multiply<P: Panel>(&mut self, op: &Mma, [a, b]: [Factor; 2]) {
        let b: P = self.panel([op.b[0], op.b[1]], b);
        // D may share registers with any operand, so it is written last.
        let mut blocks = [Block::default(); 2];
        for (half, (block, c)) in blocks.iter_mut().zip(op.c.chunks(2)).enumerate() {
            read_block(
                [self.peek(c[0], &mut None), self.peek(c[1], &mut None)],
                block,
            );
            let a: P = self.panel([op.a[half], op.a[half + 2]], a);
            a.accumulate(&b, block);
        }
        for (block, pair) in blocks.iter().zip(op.d.chunks(2)) {
            write_block(self.warp_mut(), pair, block);
        }
    }

    /// Each sum is a chain of fused multiply-adds, in the order of k.
    fn multiply_doubles(&mut self, op: &Mma) {
        let read = |operand: Operand| self.peek(operand, &mut None).map(f64::from_bits);
        let mut sums = [[0.0; 32]; 4];
        for (sums, &c) in sums.iter_mut().zip(&op.c) {
            *sums = read(c);
        }
        for (a, &b) in op.a.chunks(op.d.len() / 2).zip(&op.b) {
            let b = read(b);
            for (&a, pair) in a.iter().zip(sums.chunks_mut(2)) {
                let a = read(a);
                for (parity, sums) in pair.iter_mut().enumerate() {
                    for (lane, sum) in sums.iter_mut().enumerate() {
                        let (row, column) = (lane / 4, lane % 4 * 2 + parity);
                        let factors = a[4 * row..][..4].iter().zip(&b[4 * column..][..4]);
                        *sum = factors.fold(*sum, |sum, (a, b)| a.mul_add(*b, sum));
                    }
                }
            }
        }
        for (&register, sums) in op.d.iter().zip(sums) {
            self.write(register, &sums.map(f64::to_bits));
        }
    }
}
