//! Warpgroup matrix multiplication. Each warp computes its own 16 rows, some time before it waits.

use std::collections::VecDeque;

use super::cluster::{Cluster, Visit};
use super::execute::Step;
use super::fault::{Outcome, Site, fault};
use super::order::{Event, Timeline};
use super::shared::{Access, Shared, UNIT, Use, swizzle};
use super::warp::Warp;
use crate::ptx::instruction::{Element, MatrixOperand, Register, Type, Wgmma};
use crate::ptx::{float, float_bits};

const K: usize = 16;
/// The elements in a unit of shared memory, and the rows in a core matrix.
const SIDE: usize = 8;

/// Eight rows of A or columns of B, indexed by k and then by row or column.
type Panel = [[f32; SIDE]; K];

/// An operand in shared memory, as its descriptor lays it out.
#[derive(Clone, Copy)]
struct Layout {
    start: u32,
    leading_bytes: u32,
    stride_bytes: u32,
    swizzle_bytes: u32,
    mn_major: bool,
    negated: bool,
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
            negated: operand.negated,
        })
    }

    /// The addresses of a panel's two core matrices, of eight units each. A unit runs along K if
    /// the operand is K-major, and along M or N otherwise.
    fn units(&self, panel: usize) -> [u32; K] {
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

    fn panel(&self, shared: &Shared, element: Element, panel: usize) -> Panel {
        let sign = if self.negated { -1.0 } else { 1.0 };
        let mut values = [[0.0; SIDE]; K];
        for (index, address) in self.units(panel).into_iter().enumerate() {
            let (elements, _) = shared.unit(address).as_chunks();
            let unit: [f32; SIDE] =
                std::array::from_fn(|i| sign * element.widen(u16::from_le_bytes(elements[i])));
            if self.mn_major {
                values[index] = unit;
            } else {
                for (k, value) in unit.into_iter().enumerate() {
                    values[index / SIDE * SIDE + k][index % SIDE] = value;
                }
            }
        }
        values
    }
}

fn product(a: &Panel, b: &Panel) -> [[f32; SIDE]; SIDE] {
    let mut sums = [[0.0; SIDE]; SIDE];
    // Four rows of sums at a time fit the host's vector registers.
    for (half, sums) in sums.as_chunks_mut::<4>().0.iter_mut().enumerate() {
        for (a, b) in a.iter().zip(b) {
            for (sums, a) in sums.iter_mut().zip(&a[4 * half..]) {
                sums.iter_mut().zip(b).for_each(|(sum, b)| *sum += a * b);
            }
        }
    }
    sums
}

struct Multiplication<'a> {
    op: &'a Wgmma,
    group: u32,
    a: Layout,
    b: Layout,
    accumulates: bool,
}

impl Multiplication<'_> {
    /// Of each 8×8 block of the result, lane 4i + j holds elements 2j and 2j + 1 of row i.
    fn run(&self, warp: &mut Warp, shared: &Shared) {
        let a = a_panels(warp).map(|panel| self.a.panel(shared, self.op.element, panel));
        for (panel, registers) in self.op.accumulators.chunks(4).enumerate() {
            let b = self.b.panel(shared, self.op.element, panel);
            for (a, pair) in a.iter().zip(registers.chunks(2)) {
                let sums = product(a, &b);
                let (sums, _) = sums.as_flattened().as_chunks::<2>();
                for (column, &register) in pair.iter().enumerate() {
                    for (value, sum) in warp.register_mut(register).iter_mut().zip(sums) {
                        let old = if self.accumulates { float(*value) } else { 0.0 };
                        *value = float_bits(old + sum[column]);
                    }
                }
            }
        }
    }
}

fn a_panels(warp: &Warp) -> [usize; 2] {
    [0, 1].map(|half| warp.index_in_cta % 4 * 2 + half)
}

#[derive(Clone, Copy, Default)]
struct AccumulatorState {
    /// The last group to accumulate here, and its instruction.
    owner: Option<(u32, Site)>,
    /// How many fences there had been when another instruction last used it.
    fences_at_use: u64,
}

/// A warp's multiplications. The timeline's ticks are the groups that it has waited for.
pub(super) struct WgmmaQueue<'a> {
    timeline: Timeline,
    committed: u32,
    awaited: u32,
    fences: u64,
    registers: Vec<AccumulatorState>,
    pending: VecDeque<Multiplication<'a>>,
}

impl WgmmaQueue<'_> {
    pub fn new(timeline: Timeline, register_count: usize) -> Self {
        Self {
            timeline,
            committed: 0,
            awaited: 0,
            fences: 0,
            registers: vec![AccumulatorState::default(); register_count],
            pending: VecDeque::new(),
        }
    }

    /// Notes that an instruction other than a `wgmma` uses these accumulators.
    pub fn touch(&mut self, accumulators: &[Register]) -> Outcome {
        for register in accumulators {
            let state = &mut self.registers[register.0];
            if let Some((_, site)) = state.owner.filter(|&(group, _)| group > self.awaited) {
                return Err(fault!(
                    AccumulatorInFlight,
                    "no `wgmma.wait_group` has freed this register"
                )
                .with("it is accumulated in", site));
            }
            state.fences_at_use = self.fences;
        }
        Ok(())
    }

    fn claim(&mut self, accumulators: &[Register], site: Site) -> Outcome {
        for register in accumulators {
            let state = &mut self.registers[register.0];
            if state.fences_at_use == self.fences {
                return Err(fault!(
                    AccumulatorInFlight,
                    "no `wgmma.fence` lies between this and the last other use of its accumulators"
                ));
            }
            state.owner = Some((self.committed + 1, site));
        }
        Ok(())
    }
}

impl Cluster<'_> {
    pub fn finish_oldest_wgmma(&mut self, warp: usize) {
        let warp = &mut self.warps[warp];
        if let Some(multiplication) = warp.wgmmas.pending.pop_front() {
            multiplication.run(warp, &self.ctas[warp.rank].shared);
        }
    }
}

impl<'a> Step<'_, 'a> {
    pub fn wgmma(&mut self, op: &'a Wgmma) -> Outcome {
        self.require_whole_warp()?;
        let layout = |operand: &MatrixOperand| {
            Layout::new(self.read_uniform(operand.descriptor, Type::U64)?, operand)
        };
        let (a, b) = (layout(&op.a)?, layout(&op.b)?);
        let accumulates = self.read_uniform(op.accumulate, Type::PRED)? != 0;
        let warp = &mut self.cluster.warps[usize::from(self.site.warp)];
        let cta = &mut self.cluster.ctas[warp.rank];
        if warp.index_in_cta | 3 >= cta.warps.len() {
            return Err(fault!(
                IllegalInstruction,
                "this warp's warpgroup has fewer than four warps"
            ));
        }
        warp.wgmmas.claim(&op.accumulators, self.site)?;
        let group = warp.wgmmas.committed + 1;
        let event = Event {
            stamp: warp.wgmmas.timeline.at(group),
            site: self.site,
        };
        let access = Access {
            kind: Use::AsyncRead,
            event,
            clock: &warp.clock,
        };
        let b_panels = 0..op.accumulators.len() / 4;
        let a_units = a_panels(warp).into_iter().map(|panel| a.units(panel));
        let b_units = b_panels.map(|panel| b.units(panel));
        cta.shared.issue(a_units.chain(b_units).flatten(), access)?;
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
        self.warp_mut().wgmmas.fences += 1;
        self.require_whole_warp()
    }

    pub fn wgmma_commit(&mut self) -> Outcome {
        self.warp_mut().wgmmas.committed += 1;
        self.require_whole_warp()
    }

    pub fn wgmma_wait(&mut self, pending: u32) -> Outcome {
        self.require_whole_warp()?;
        let Warp { wgmmas, clock, .. } = self.warp_mut();
        wgmmas.awaited = wgmmas.awaited.max(wgmmas.committed.saturating_sub(pending));
        clock.learn(wgmmas.timeline.at(wgmmas.awaited));
        let due = wgmmas
            .pending
            .iter()
            .take_while(|next| next.group <= wgmmas.awaited)
            .count();
        for _ in 0..due {
            self.cluster.finish_oldest_wgmma(self.warp_index());
        }
        Ok(())
    }
}
