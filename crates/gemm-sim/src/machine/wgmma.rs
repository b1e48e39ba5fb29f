//! Warpgroup matrix multiplication. Each warp computes its own 16 rows, some time before it waits.

use std::collections::VecDeque;
use std::ops::Range;

use super::cluster::{Cluster, Visit};
use super::dot::{
    Block, Encoding, Fp8Panel, HalfPanel, IntegerPanel, Panel, SIDE, Tf32Panel, Units, read_block,
    units_in_registers, write_block,
};
use super::execute::Step;
use super::fault::{Outcome, fault};
use super::held::HeldRegisters;
use super::order::{Event, Timeline};
use super::shared::{Access, Shared, UNIT, Use, swizzle};
use super::warp::Warp;
use crate::ptx::instruction::{Register, Type};
use crate::ptx::matrix::{Factor, MatrixOperand, MatrixSource, Wgmma};

/// An operand in shared memory, as its descriptor lays it out.
#[derive(Clone, Copy)]
struct Layout {
    start: u32,
    leading_bytes: u32,
    stride_bytes: u32,
    swizzle_bytes: u32,
    mn_major: bool,
}

impl Layout {
    fn new(descriptor: u64, operand: &MatrixOperand) -> Outcome<Self> {
        if descriptor >> 49 & 7 != 0 {
            return Err(fault!(
                IllegalInstruction,
                "the base offset in {descriptor:#x} is not modelled"
            ));
        }
        let field = |first_bit: u32| (descriptor >> first_bit & 0x3fff) as u32 * UNIT as u32;
        Ok(Self {
            start: field(0),
            leading_bytes: field(16),
            stride_bytes: field(32),
            swizzle_bytes: [0, 128, 64, 32][(descriptor >> 62) as usize],
            mn_major: operand.mn_major,
        })
    }

    /// The addresses of a panel's two core matrices, of eight units each.
    fn units(&self, panel: usize) -> [u32; 2 * SIDE] {
        const BYTES: u32 = UNIT as u32;
        let Self {
            leading_bytes: leading,
            stride_bytes: stride,
            ..
        } = *self;
        let (panel, pitch) = (panel as u32, self.swizzle_bytes.max(BYTES));
        let (panel_offset, half_offset) = if self.swizzle_bytes == 0 {
            (panel * stride, leading)
        } else if self.mn_major {
            let panels_per_row = pitch / BYTES;
            (
                panel / panels_per_row * leading + panel % panels_per_row * BYTES,
                stride,
            )
        } else {
            (panel * stride, BYTES)
        };
        std::array::from_fn(|index| {
            let (half, row) = ((index / SIDE) as u32, (index % SIDE) as u32);
            swizzle(
                self.start + panel_offset + half * half_offset + row * pitch,
                self.swizzle_bytes,
            )
        })
    }
}

#[derive(Clone, Copy)]
enum Source<'a> {
    Shared(Layout),
    Fragments(&'a [Register]),
}

impl Source<'_> {
    fn addresses(self, panels: Range<usize>) -> impl Iterator<Item = u32> + use<> {
        let layout = match self {
            Self::Shared(layout) => Some(layout),
            Self::Fragments(_) => None,
        };
        panels
            .filter_map(move |panel| Some(layout?.units(panel)))
            .flatten()
    }

    fn units(self, warp: &Warp, shared: &Shared, panel: usize) -> Units {
        match self {
            Self::Shared(layout) => {
                let mut units = Units::default();
                for (unit, address) in units.iter_mut().zip(layout.units(panel)) {
                    unit.copy_from_slice(shared.unit(address));
                }
                units
            }
            Self::Fragments(registers) => {
                units_in_registers([0, 2].map(|first| warp.register(registers[first + panel % 2])))
            }
        }
    }
}

fn encoding(operand: &MatrixOperand) -> Encoding {
    Encoding {
        factor: operand.factor,
        negated: operand.negated,
        mn_major: operand.mn_major,
    }
}

struct Multiplication<'a> {
    op: &'a Wgmma,
    group: u32,
    a: Source<'a>,
    b: Source<'a>,
    accumulates: bool,
}

impl Multiplication<'_> {
    fn run<P: Panel>(&self, warp: &mut Warp, shared: &Shared) {
        let first = a_panels(warp).start;
        let a = [first, first + 1]
            .map(|panel| P::new(&self.a.units(warp, shared, panel), encoding(&self.op.a)));
        for (panel, registers) in self.op.accumulators.chunks(4).enumerate() {
            let b = P::new(&self.b.units(warp, shared, panel), encoding(&self.op.b));
            for (a, pair) in a.iter().zip(registers.chunks(2)) {
                let mut block = Block::default();
                if self.accumulates {
                    read_block([0, 1].map(|i| warp.register(pair[i])), &mut block);
                }
                a.accumulate(&b, &mut block);
                write_block(warp, pair, &block);
            }
        }
    }
}

fn a_panels(warp: &Warp) -> Range<usize> {
    let first = warp.index_in_cta % 4 * 2;
    first..first + 2
}

/// A warp's multiplications. The timeline's ticks are the groups that it has waited for.
pub(super) struct WgmmaQueue<'a> {
    timeline: Timeline,
    committed: u32,
    pub registers: HeldRegisters,
    pending: VecDeque<Multiplication<'a>>,
}

impl WgmmaQueue<'_> {
    pub fn new(timeline: Timeline, register_count: usize) -> Self {
        Self {
            timeline,
            committed: 0,
            registers: HeldRegisters::new(register_count),
            pending: VecDeque::new(),
        }
    }
}

impl Cluster<'_> {
    pub fn finish_oldest_wgmma(&mut self, warp: usize) {
        let warp = &mut self.warps[warp];
        if let Some(multiplication) = warp.wgmmas.pending.pop_front() {
            let shared = &self.ctas[warp.rank].shared;
            let factor = multiplication.op.a.factor;
            match factor.bits() {
                8 if factor == Factor::S8 => multiplication.run::<IntegerPanel>(warp, shared),
                8 => multiplication.run::<Fp8Panel>(warp, shared),
                16 => multiplication.run::<HalfPanel>(warp, shared),
                _ => multiplication.run::<Tf32Panel>(warp, shared),
            }
        }
    }
}

impl<'a> Step<'_, 'a> {
    fn source(&self, operand: &'a MatrixOperand) -> Outcome<Source<'a>> {
        match &operand.source {
            MatrixSource::Descriptor(descriptor) => {
                Layout::new(self.read_uniform(*descriptor, Type::U64)?, operand).map(Source::Shared)
            }
            MatrixSource::Fragments(registers) => Ok(Source::Fragments(registers)),
        }
    }

    pub fn wgmma(&mut self, op: &'a Wgmma) -> Outcome {
        self.require_whole_warp()?;
        let (a, b) = (self.source(&op.a)?, self.source(&op.b)?);
        let accumulates = self.read_uniform(op.accumulate, Type::PRED)? != 0;
        let warp = &mut self.cluster.warps[usize::from(self.site.warp)];
        let cta = &mut self.cluster.ctas[warp.rank];
        if warp.index_in_cta | 3 >= cta.warps.len() {
            return Err(fault!(
                IllegalInstruction,
                "this warp's warpgroup has fewer than four warps"
            ));
        }
        let group = warp.wgmmas.committed + 1;
        warp.wgmmas.registers.claim(op, group, self.site)?;
        let event = Event {
            stamp: warp.wgmmas.timeline.at(group),
            site: self.site,
        };
        let access = Access {
            kind: Use::OperandRead,
            event,
            clock: &warp.clock,
            own_copies: None,
        };
        let b_units = b.addresses(0..op.accumulators.len() / 4);
        cta.shared
            .issue(a.addresses(a_panels(warp)).chain(b_units), access)?;
        cta.visit(Visit::Async(event))?;
        warp.wgmmas.pending.push_back(Multiplication {
            op,
            group,
            a,
            b,
            accumulates,
        });
        self.gpu.instructions_since_progress += 2 * op.accumulators.len() as u64;
        Ok(())
    }

    pub fn wgmma_fence(&mut self) -> Outcome {
        self.warp_mut().wgmmas.registers.fences += 1;
        self.require_whole_warp()
    }

    pub fn wgmma_commit(&mut self) -> Outcome {
        self.warp_mut().wgmmas.committed += 1;
        self.require_whole_warp()
    }

    pub fn wgmma_wait(&mut self, pending: u32) -> Outcome {
        self.require_whole_warp()?;
        let Warp { wgmmas, clock, .. } = self.warp_mut();
        let awaited = wgmmas
            .registers
            .awaited
            .max(wgmmas.committed.saturating_sub(pending));
        wgmmas.registers.awaited = awaited;
        clock.learn(wgmmas.timeline.at(awaited));
        let due = wgmmas
            .pending
            .iter()
            .take_while(|next| next.group <= awaited)
            .count();
        for _ in 0..due {
            self.cluster.finish_oldest_wgmma(self.warp_index());
        }
        Ok(())
    }
}
