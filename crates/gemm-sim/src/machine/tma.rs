//! Bulk copies, of boxes and of plain runs. Each is checked when it is issued, and moves its bytes some rounds later.

use super::Gpu;
use super::cluster::{Cluster, SharedAddress, Visit};
use super::execute::Step;
use super::fault::{Outcome, Site, check_alignment, fault};
use super::order::{Event, Stamp, Timeline};
use super::shared::{Access, UNIT, Use};
use super::tensor_map::{Extent, Origin, PlacedBox};
use super::warp::each_lane;
use crate::TensorMap;
use crate::ptx::instruction::{Address, BulkLoad, BulkSource, Operand, TensorBox, Type, Window};
use crate::ptx::tf32;

const SHARED_ALIGNMENT: usize = 128;

/// A thread's bulk groups. The timeline's ticks are the groups that have finished reading.
#[derive(Clone, Copy)]
pub(super) struct BulkGroups {
    timeline: Timeline,
    committed: u32,
}

enum Stage {
    Load {
        barrier: SharedAddress,
    },
    /// A store that has yet to read shared memory.
    Gather {
        group: Stamp,
    },
    /// A store that has read shared memory, and has yet to write global memory.
    Scatter {
        group: Stamp,
        data: Vec<u8>,
    },
}

struct Transfer<'a> {
    site: Site,
    due_round: u64,
    rank: usize,
    placed: PlacedBox<'a>,
    stage: Stage,
}

/// The copies that are under way in a cluster.
#[derive(Default)]
pub(super) struct Copies<'a>(Vec<Transfer<'a>>);

impl Copies<'_> {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn load_bound_for(&self, rank: usize) -> Option<Site> {
        let mut loads = self
            .0
            .iter()
            .filter(|copy| matches!(copy.stage, Stage::Load { .. }));
        loads.find(|copy| copy.rank == rank).map(|copy| copy.site)
    }
}

impl<'a> Cluster<'a> {
    pub fn advance_copies(&mut self, gpu: &mut Gpu) -> Outcome {
        let round = gpu.round;
        self.advance_copies_where(gpu, |copy| copy.due_round <= round)
    }

    /// Takes copies through their stages, for as long as they are `due`.
    fn advance_copies_where(&mut self, gpu: &mut Gpu, due: impl Fn(&Transfer) -> bool) -> Outcome {
        let mut index = 0;
        while let Some(distance) = self.copies.0[index..].iter().position(&due) {
            index += distance;
            let copy = self.copies.0.remove(index);
            let site = copy.site;
            if let Some(rest) = self
                .advance_copy(gpu, copy)
                .map_err(|fault| fault.at(site))?
            {
                self.copies.0.insert(index, rest);
            }
        }
        Ok(())
    }

    fn advance_copy(&mut self, gpu: &mut Gpu, copy: Transfer<'a>) -> Outcome<Option<Transfer<'a>>> {
        let (cta, placed) = (&mut self.ctas[copy.rank], copy.placed);
        gpu.changes += 1;
        match copy.stage {
            Stage::Load { barrier } => {
                let mut data = vec![0; placed.bytes()];
                for run in placed.runs(1) {
                    let bytes = gpu.global.read(run.global, run.bytes.len())?;
                    data[run.bytes].copy_from_slice(bytes);
                }
                if placed.map().is_some_and(|map| map.rounds_to_tf32) {
                    for word in data.as_chunks_mut().0 {
                        *word = tf32::round_ties_even(u32::from_le_bytes(*word)).to_le_bytes();
                    }
                }
                let stamp = self
                    .mbarriers
                    .get_mut(barrier)?
                    .complete_bytes(data.len())?;
                cta.shared.land(placed.units(), &data, stamp)?;
                cta.visit(Visit::Async(Event {
                    stamp,
                    site: copy.site,
                }))?;
                Ok(None)
            }
            Stage::Gather { group } => {
                let mut data = Vec::with_capacity(placed.bytes());
                placed
                    .units()
                    .for_each(|address| data.extend(cta.shared.unit(address)));
                let stage = Stage::Scatter { group, data };
                Ok(Some(Transfer {
                    due_round: gpu.later(),
                    stage,
                    ..copy
                }))
            }
            // The hardware clips a store to whole units, and so may write past the end of a row.
            Stage::Scatter { data, .. } => {
                placed
                    .runs(UNIT)
                    .into_iter()
                    .try_for_each(|run| gpu.store(run.global, &data[run.bytes]))?;
                Ok(None)
            }
        }
    }
}

impl<'a> Step<'_, 'a> {
    fn lane_address(
        &self,
        address: Address,
        window: Window,
        lane: usize,
    ) -> Outcome<SharedAddress> {
        self.resolve(self.addresses(address, Type::U32)[lane], window)
    }

    /// The map and the coordinates of a box.
    fn locate_box(&self, tensor: &TensorBox, lane: usize) -> Outcome<(&'a TensorMap, Origin)> {
        let map = self
            .gpu
            .params
            .tensor_map(self.addresses(tensor.map, Type::U64)[lane])?;
        let (rank, given) = (map.dims.len(), tensor.coordinates.len());
        if rank != given {
            return Err(fault!(
                IllegalInstruction,
                "{given} coordinates for a tensor of rank {rank}"
            ));
        }
        let coordinate = |operand: &Operand| i64::from(self.read(*operand, Type::U32)[lane] as i32);
        let origin: Origin =
            std::array::from_fn(|axis| tensor.coordinates.get(axis).map_or(0, coordinate));
        let row_offset = origin[0] * i64::from(map.element_bytes);
        check_alignment(
            "box's byte offset in its row",
            row_offset.unsigned_abs(),
            UNIT,
        )?;
        Ok((map, origin))
    }

    fn place_box(
        &self,
        tensor: &TensorBox,
        lane: usize,
        at: SharedAddress,
    ) -> Outcome<PlacedBox<'a>> {
        let (map, origin) = self.locate_box(tensor, lane)?;
        check_alignment("box's shared address", at.local.into(), SHARED_ALIGNMENT)?;
        self.place(Extent::Box(map, origin), at)
    }

    fn place_run(
        &self,
        (from, bytes): (Address, Operand),
        lane: usize,
        at: SharedAddress,
    ) -> Outcome<PlacedBox<'a>> {
        let (address, bytes) = (
            self.addresses(from, Type::U64)[lane],
            self.read(bytes, Type::U32)[lane] as u32,
        );
        check_alignment("copy's global address", address, UNIT)?;
        check_alignment("copy's shared address", at.local.into(), UNIT)?;
        check_alignment("copy's size", bytes.into(), UNIT)?;
        let bytes = bytes as usize;
        self.place(Extent::Run { address, bytes }, at)
    }

    fn place(&self, extent: Extent<'a>, at: SharedAddress) -> Outcome<PlacedBox<'a>> {
        let shared = at.local;
        let placed = PlacedBox { extent, shared };
        self.cluster.ctas[at.rank]
            .shared
            .range(shared, placed.bytes())?;
        Ok(placed)
    }

    fn issue(
        &mut self,
        rank: usize,
        placed: PlacedBox<'a>,
        kind: Use,
        stamp: Stamp,
        stage: Stage,
    ) -> Outcome {
        let site = self.site;
        let warp = &self.cluster.warps[self.warp_index()];
        let clock = &warp.unshared.view(&warp.clock, self.lanes, kind);
        let access = Access {
            kind,
            event: Event { stamp, site },
            clock,
            own_copies: None,
        };
        self.cluster.ctas[rank]
            .shared
            .issue(placed.units(), access)?;
        self.gpu.instructions_since_progress += (placed.bytes() / SHARED_ALIGNMENT) as u64;
        self.cluster.copies.0.push(Transfer {
            site,
            due_round: self.gpu.later(),
            rank,
            placed,
            stage,
        });
        Ok(())
    }

    pub fn bulk_load(&mut self, load: &BulkLoad) -> Outcome {
        for lane in each_lane(self.lanes) {
            let to = self.lane_address(load.to, Window::Cluster, lane)?;
            let barrier = self.lane_address(load.barrier, Window::Cluster, lane)?;
            if to.rank != barrier.rank {
                return Err(fault!(
                    IllegalInstruction,
                    "the box and its mbarrier are in different CTAs"
                ));
            }
            let placed = match load.from {
                BulkSource::Box(ref tensor) => self.place_box(tensor, lane, to)?,
                BulkSource::Run { from, bytes } => self.place_run((from, bytes), lane, to)?,
            };
            let ranks = load
                .multicast
                .map_or(1 << to.rank, |mask| self.read(mask, Type::U16)[lane] as u32);
            let count = self.cluster.ctas.len();
            if ranks == 0 || ranks >> count != 0 {
                return Err(fault!(
                    IllegalInstruction,
                    "a multicast to {ranks:#b} in a cluster of {count}"
                ));
            }
            for rank in each_lane(ranks) {
                self.cluster.ctas[rank].check_alive()?;
                let barrier = SharedAddress { rank, ..barrier };
                let stamp = self
                    .known_mbarrier(barrier)?
                    .0
                    .timeline
                    .at(Stamp::IN_FLIGHT);
                self.issue(
                    rank,
                    placed,
                    Use::AsyncWrite,
                    stamp,
                    Stage::Load { barrier },
                )?;
            }
        }
        Ok(())
    }

    fn bulk_groups(&mut self, lane: usize) -> &mut BulkGroups {
        let Cluster {
            warps, timelines, ..
        } = &mut *self.cluster;
        let groups = &mut warps[usize::from(self.site.warp)].bulk_groups[lane];
        groups.get_or_insert_with(|| BulkGroups {
            timeline: timelines.add(),
            committed: 0,
        })
    }

    pub fn tensor_store(&mut self, to: &TensorBox, from: Address) -> Outcome {
        for lane in each_lane(self.lanes) {
            let from = self.lane_address(from, Window::Cta, lane)?;
            let placed = self.place_box(to, lane, from)?;
            if let Extent::Box(_, origin) = placed.extent
                && let Some(coordinate) = origin.iter().find(|&&coordinate| coordinate < 0)
            {
                return Err(fault!(
                    OutOfBounds,
                    "a store's box cannot start at the coordinate {coordinate}"
                ));
            }
            let BulkGroups {
                timeline,
                committed,
            } = *self.bulk_groups(lane);
            let group = timeline.at(committed + 1);
            self.cluster.ctas[from.rank].visit(Visit::Async(Event {
                stamp: group,
                site: self.site,
            }))?;
            self.issue(
                from.rank,
                placed,
                Use::AsyncRead,
                group,
                Stage::Gather { group },
            )?;
        }
        Ok(())
    }

    pub fn tensor_prefetch(&self, from: &TensorBox) -> Outcome {
        each_lane(self.lanes).try_for_each(|lane| self.locate_box(from, lane).map(drop))
    }

    pub fn bulk_commit(&mut self) {
        // Groups that are empty before a thread's first store change no later wait.
        for lane in each_lane(self.lanes) {
            if let Some(groups) = &mut self.warp_mut().bulk_groups[lane] {
                groups.committed += 1;
            }
        }
    }

    pub fn bulk_wait(&mut self, pending: u32, reads_only: bool) -> Outcome {
        for lane in each_lane(self.lanes) {
            let Some(BulkGroups {
                timeline,
                committed,
            }) = self.warp().bulk_groups[lane]
            else {
                continue;
            };
            let finished = committed.saturating_sub(pending);
            let is_awaited = |group: Stamp| group.timeline == timeline && group.tick <= finished;
            self.cluster
                .advance_copies_where(self.gpu, |copy| match copy.stage {
                    Stage::Load { .. } => false,
                    Stage::Gather { group } => is_awaited(group),
                    Stage::Scatter { group, .. } => !reads_only && is_awaited(group),
                })?;
            let warp = self.warp_mut();
            warp.unshared.note_bulk_wait(lane, warp.clock.now(timeline));
            warp.clock.learn(timeline.at(finished));
        }
        Ok(())
    }
}
