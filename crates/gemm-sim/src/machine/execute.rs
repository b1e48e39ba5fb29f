//! Executes one instruction for one path of a warp.

use std::array;

use super::Gpu;
use super::cluster::Cluster;
use super::fault::{Outcome, Site, fault};
use super::order::Event;
use super::shared::RANK_SHIFT;
use super::warp::{GARBAGE, LaneMask, Path, Wait, Warp, each_lane};
use crate::ptx::instruction::{
    Function, Instruction, Lanes, Mentions, Op, Operand, Register, Type,
};

/// The longest that a warp rests after a poll that found nothing new, in rounds.
const POLL_ROUNDS: u64 = 16;

/// Where a path goes after an instruction.
pub(super) enum Flow {
    Next,
    Jump(usize),
    Exit,
    /// It stays at this instruction.
    Block(Wait),
    /// It goes on, having looked at this address for another warp's signal.
    Polled(u64),
}

/// One instruction, as the `lanes` whose guard is true execute it.
pub(super) struct Step<'s, 'a> {
    pub gpu: &'s mut Gpu<'a>,
    pub cluster: &'s mut Cluster<'a>,
    pub site: Site,
    pub lanes: LaneMask,
}

impl<'a> Cluster<'a> {
    /// Runs one or more of the `instructions` left in a warp's turn. False if it ends early.
    pub fn step(
        &mut self,
        gpu: &mut Gpu<'a>,
        warp: usize,
        instructions: &mut u64,
    ) -> Outcome<bool> {
        let Some(mut path) = self.warps[warp].take_path() else {
            return Ok(false);
        };
        let site = Site {
            pc: path.pc as u32,
            warp: warp as u16,
        };
        let mut step = Step {
            gpu,
            cluster: self,
            site,
            lanes: path.lanes,
        };
        *instructions -= 1;
        if step.warp().paths.is_empty() {
            let count = step.run_arithmetic(*instructions);
            *instructions -= count as u64;
            path.pc += count;
            step.site.pc = path.pc as u32;
        }
        let site = step.site;
        step.advance(path).map_err(|fault| fault.at(site))
    }
}

impl<'a> Step<'_, 'a> {
    pub fn warp_index(&self) -> usize {
        self.site.warp.into()
    }

    pub fn warp(&self) -> &Warp<'a> {
        &self.cluster.warps[self.warp_index()]
    }

    pub fn warp_mut(&mut self) -> &mut Warp<'a> {
        &mut self.cluster.warps[usize::from(self.site.warp)]
    }

    /// This instruction as an ordinary access.
    pub fn event(&self) -> Event {
        Event {
            stamp: self.warp().now(),
            site: self.site,
        }
    }

    pub fn first_lane(&self) -> usize {
        self.lanes.trailing_zeros() as usize
    }

    pub fn require_whole_warp(&self) -> Outcome {
        match self.lanes {
            LaneMask::MAX => Ok(()),
            lanes => Err(fault!(
                IllegalInstruction,
                "it needs all 32 lanes, and has {lanes:#010x}"
            )),
        }
    }

    #[inline(always)]
    fn compute(
        &mut self,
        to: Register,
        sources: &[Operand],
        function: &Function,
        scratch: &mut Lanes,
    ) {
        let mut spares = [const { None }; 4];
        let mut values = [&[0; 32]; 4];
        for ((value, spare), &source) in values.iter_mut().zip(&mut spares).zip(sources) {
            *value = self.peek(source, spare);
        }
        function(&values, scratch);
        self.write(to, scratch);
    }

    /// Runs up to `limit` instructions that cannot fault, branch or be seen by another warp, without
    /// the bookkeeping of [`Self::advance`]. Returns how many there were.
    #[inline(never)]
    fn run_arithmetic(&mut self, limit: u64) -> usize {
        let (mut count, scratch) = (0, &mut [0; 32]);
        for next in self.gpu.entry.instructions[self.site.pc as usize..]
            .iter()
            .take(limit as usize)
        {
            let Mentions { used, written } = &next.wgmma_registers;
            match &next.op {
                Op::Compute {
                    to,
                    sources,
                    function,
                } if next.guard.is_none() && used.is_empty() && written.is_empty() => {
                    self.compute(*to, sources, function, scratch)
                }
                _ => break,
            }
            count += 1;
        }
        self.gpu.instructions_since_progress += count as u64;
        count
    }

    fn advance(&mut self, mut path: Path) -> Outcome<bool> {
        let instruction = &self.gpu.entry.instructions[path.pc];
        self.gpu.instructions_since_progress += 1;
        if self.gpu.instructions_since_progress > self.gpu.instruction_limit {
            return Err(fault!(
                InstructionLimit,
                "{} instructions made no progress; if the kernel does end, raise `instruction_limit`",
                self.gpu.instruction_limit
            ));
        }
        if let Some(guard) = instruction.guard {
            let values = self.read(guard, Type::PRED);
            self.lanes &= (0..32).fold(0, |mask, lane| mask | (values[lane] as LaneMask) << lane);
            let skipping = path.lanes & !self.lanes;
            if self.lanes != 0 && skipping != 0 && instruction.op.may_diverge() {
                self.warp_mut().paths.push(Path {
                    pc: path.pc + 1,
                    lanes: skipping,
                    ..path
                });
                path.lanes = self.lanes;
            }
        }
        let flow = if self.lanes == 0 {
            Flow::Next
        } else {
            self.execute(instruction)?
        };
        match flow {
            Flow::Next => path.pc += 1,
            Flow::Jump(pc) => path.pc = pc,
            Flow::Exit => return Ok(true),
            Flow::Block(wait) => path.wait = Some(wait),
            Flow::Polled(address) => {
                path.yielded = path.spin.poll(self.site, address, self.gpu.changes);
                path.pc += 1;
            }
        }
        let rests = path.yielded
            && self
                .warp()
                .paths
                .iter()
                .all(|other| other.yielded || other.wait.is_some());
        if rests {
            self.warp_mut().asleep_until = self.gpu.round + self.gpu.random.below(POLL_ROUNDS);
        }
        self.warp_mut().put_back(path);
        if let Flow::Block(Wait::NamedBarrier(id)) = flow {
            self.cluster.try_open_named_barrier(self.warp().rank, id);
        }
        Ok(!rests)
    }

    /// Brings the lanes of a collective instruction together. Returns those that are still missing.
    fn gather(&mut self, op: &Op, members: Operand) -> Outcome<LaneMask> {
        if self.lanes == LaneMask::MAX
            && matches!(members, Operand::Immediate(mask) if mask as LaneMask == LaneMask::MAX)
        {
            return Ok(0);
        }
        let masks = self.read(members, Type::U32);
        if let Some(lane) = each_lane(self.lanes).find(|&lane| masks[lane] >> lane & 1 == 0) {
            let mask = masks[lane];
            return Err(fault!(
                IllegalInstruction,
                "lane {lane} is not in its member mask {mask:#010x}"
            ));
        }
        let members = each_lane(self.lanes).fold(0, |all, lane| all | masks[lane] as LaneMask);
        let (instructions, lanes) = (&self.gpu.entry.instructions, self.lanes);
        let warp = &mut self.cluster.warps[usize::from(self.site.warp)];
        let absent = members & warp.live & !lanes;
        let is_here = |path: &Path| {
            matches!(path.wait, Some(Wait::Lanes(_)))
                && path.lanes & absent != 0
                && op.meets(&instructions[path.pc].op)
        };
        let here = warp.paths.iter().filter(|path| is_here(path));
        let missing = here.fold(absent, |missing, path| missing & !path.lanes);
        if missing == 0 {
            for path in warp.paths.iter_mut().filter(|path| is_here(path)) {
                path.wait = Some(Wait::Leader);
            }
        }
        Ok(missing)
    }

    fn execute(&mut self, instruction: &'a Instruction) -> Outcome<Flow> {
        if let Some(members) = instruction.op.members() {
            let missing = self.gather(&instruction.op, members)?;
            if missing != 0 {
                return Ok(Flow::Block(Wait::Lanes(missing)));
            }
            self.warp_mut().meet();
        }
        self.warp_mut()
            .wgmmas
            .registers
            .touch(&instruction.wgmma_registers)?;
        match &instruction.op {
            Op::Compute {
                to,
                sources,
                function,
            } => {
                self.compute(*to, sources, function, &mut [0; 32]);
            }
            Op::Unpack {
                to,
                from,
                part_bits,
            } => {
                let whole = self.read(*from, Type::U64);
                for (index, &part) in (0..).zip(to) {
                    self.write(part, &whole.map(|value| value >> (index * part_bits)));
                }
            }
            Op::Forget(registers) => {
                for &register in registers {
                    self.write(register, &[GARBAGE; 32]);
                }
            }
            Op::Branch(label) => return Ok(Flow::Jump(self.gpu.entry.labels[label.0])),
            Op::Exit => {
                self.cluster.exit(self.gpu, self.site, self.lanes)?;
                return Ok(Flow::Exit);
            }
            Op::Trap => return Err(fault!(Trap, "the kernel aborted")),
            Op::Nothing => {}
            Op::WarpBarrier { members } => {
                let members = self.read(*members, Type::U32)[self.first_lane()];
                self.warp_mut().share_copy_waits(members as LaneMask);
            }
            Op::Load { to, from } => return self.load(to, from),
            Op::Store { to, values } => self.store(to, values)?,
            Op::Atomic {
                old,
                at,
                operands,
                update,
            } => return self.atomic(*old, at, *operands, *update),
            Op::LoadMatrix {
                to,
                from,
                transposed,
            } => self.load_matrix(to, *from, *transposed)?,
            Op::StoreMatrix {
                to,
                values,
                transposed,
            } => self.store_matrix(*to, values, *transposed)?,
            Op::MapAddress { to, address, rank } => {
                let (address, rank) = (self.read(*address, Type::U32), self.read(*rank, Type::U32));
                let local = |lane: usize| address[lane] & ((1 << RANK_SHIFT) - 1);
                self.write(
                    *to,
                    &array::from_fn(|lane| rank[lane].min(0xff) << RANK_SHIFT | local(lane)),
                );
            }
            Op::Shuffle(shuffle) => self.shuffle(shuffle),
            Op::Reduction(reduction) => self.reduce(reduction),
            Op::Elect { lane, elected, .. } => {
                let leader = self.first_lane();
                self.write(*lane, &[leader as u64; 32]);
                self.write(*elected, &array::from_fn(|lane| (lane == leader).into()));
            }
            Op::NamedBarrier(barrier) => return self.named_barrier(barrier),
            Op::ClusterArrive { .. } => self.cluster_arrive()?,
            Op::ClusterWait { .. } => return Ok(self.cluster_wait()),
            &Op::SetMaxRegisters { count, raises } => return self.set_max_registers(count, raises),
            Op::Mbarrier { at, window, action } => return self.mbarrier(*at, *window, action),
            Op::ProxyFence => self.proxy_fence(),
            Op::AsyncCopy(copy) => self.async_copy(copy)?,
            Op::ArriveAfterCopies {
                barrier,
                increments,
            } => self.arrive_after_copies(*barrier, *increments)?,
            Op::CopyCommit => self.copy_commit(),
            Op::CopyWait { pending } => self.copy_wait(*pending),
            Op::CopyWaitAll => {
                self.copy_commit();
                self.copy_wait(0);
            }
            Op::BulkLoad(load) => self.bulk_load(load)?,
            Op::TensorStore { to, from } => self.tensor_store(to, *from)?,
            Op::TensorPrefetch(from) => self.tensor_prefetch(from)?,
            Op::BulkCommit => self.bulk_commit(),
            Op::BulkWait {
                pending,
                reads_only,
            } => self.bulk_wait(*pending, *reads_only)?,
            Op::Mma(mma) => self.mma(mma)?,
            Op::Wgmma(wgmma) => self.wgmma(wgmma)?,
            Op::WgmmaFence => self.wgmma_fence()?,
            Op::WgmmaCommit => self.wgmma_commit()?,
            Op::WgmmaWait { pending } => self.wgmma_wait(*pending)?,
        }
        Ok(Flow::Next)
    }

    /// Covers every ordinary access that this warp knows of, its own or not.
    fn proxy_fence(&mut self) {
        let lanes = self.lanes;
        self.warp_mut().share_copy_waits(lanes);
        let warps = self.cluster.warps.iter().map(|warp| warp.timeline);
        let copies = self.cluster.async_copies.timelines.iter().copied();
        for timeline in warps.chain(copies).collect::<Vec<_>>() {
            let clock = &mut self.warp_mut().clock;
            clock.learn(timeline.fenced().at(clock.now(timeline).tick));
        }
        self.warp_mut().tick();
    }
}
