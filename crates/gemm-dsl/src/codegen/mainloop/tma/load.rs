//! TMA loads of one operand's tile, shared among the CTAs that need it.

use super::pipeline::EmptyStage;
use crate::codegen::mainloop::packed::{self, PackedSource};
use crate::codegen::param;
use crate::codegen::scheduler::{KGroup, TileCoord};
use crate::codegen::util::thread::Rank;
use crate::plan::{ConstOrParam, CtaCount, MainloopPlan, OperandTile, Param};
use crate::ptx::{Cmp, Ptx, Reg, Shared, TensorBox};
use crate::spec::{Batch, Side};

/// This CTA's part of an operand, whichever the tile.
pub struct TmaLoader<'a> {
    plan: &'a MainloopPlan,
    side: Side,
    /// Its boxes are the CTA's, but for their lines.
    tile: OperandTile,
    /// Where the part starts in the first stage.
    destination: Reg<u32>,
    /// Where it starts in the tile, along the contiguous dimension and then the other.
    corner: [Reg<u32>; 2],
    /// The ranks that need it.
    multicast: Option<Reg<u16>>,
    takes_part: Option<Reg<bool>>,
    /// The lines of each tile, if the launch balances them.
    balanced: Option<Reg<u32>>,
}

/// What one tile takes of an operand, all along K.
pub struct TmaTile<'a> {
    loader: &'a TmaLoader<'a>,
    source: Source,
    /// Its run of K, if groups share that out.
    group: Option<KGroup>,
    /// Whether the CTA loads each of its boxes.
    wanted: Vec<Option<Reg<bool>>>,
    /// What all the loads of a K block bring.
    pub bytes: Reg<u32>,
    /// Whether no other tile takes it: if all of the other operand's rows lie in one, and no other
    /// batch shares it.
    pub is_streamed: Reg<bool>,
    /// Whether no earlier tile does.
    pub is_first: Reg<bool>,
}

/// Where the CTA's part starts in the operand, but for K.
#[derive(Clone, Copy)]
enum Source {
    Tensor(TensorBox),
    Packed(PackedSource),
}

impl<'a> TmaLoader<'a> {
    pub fn new(
        ptx: &Ptx,
        plan: &'a MainloopPlan,
        rank: Rank,
        side: Side,
        shared: Reg<u32>,
    ) -> Self {
        let (tile, sharers) = (
            plan.loaded(side, plan.tile.widest()),
            plan.tile.sharers(side),
        );
        let (index, down) = (side.of([rank.n, rank.m]), plan.tile.sharers(Side::B));
        let (panel, part) = match sharers {
            CtaCount::PowerOfTwo(_) => (ptx.copy(0), index),
            CtaCount::Const(_) => (
                ptx.mul(ptx.div_by(index, tile.line_parts), tile.boxes()),
                ptx.rem_by(index, tile.line_parts),
            ),
        };
        let line = ptx.mul(part, plan.box_lines(side).value(ptx));
        let in_panel = ptx.mad(line, tile.swizzle_bytes, shared);
        let multicast = (sharers != CtaCount::Const(1)).then(|| {
            let (first, ranks) = match (side, down, sharers) {
                // Only one side of a flexible kernel's cluster has several CTAs.
                (_, CtaCount::PowerOfTwo(_), _) | (_, _, CtaCount::PowerOfTwo(_)) => {
                    let past_last = ptx.shl(ptx.copy(1_u32), sharers.value(ptx));
                    (rank.first_sharer, ptx.sub(past_last, 1))
                }
                (Side::A, CtaCount::Const(step), CtaCount::Const(count)) => (
                    ptx.add(rank.first_sharer, rank.m),
                    ptx.copy((0..count).map(|index| 1 << (index * step)).sum::<u32>()),
                ),
                (Side::B, _, CtaCount::Const(count)) => (
                    ptx.mad(rank.n, count, rank.first_sharer),
                    ptx.copy((1_u32 << count) - 1),
                ),
            };
            ptx.resize(ptx.shl(ranks, first))
        });
        let is_partial = tile.loaders() < tile.sharers;
        Self {
            plan,
            side,
            tile,
            destination: ptx.mad(panel, tile.panel_bytes(), in_panel),
            corner: [ptx.mul(panel, tile.box_size()[0]), line],
            multicast,
            balanced: (plan.tile.balances() && side == Side::B)
                .then(|| ptx.copy(packed::columns(ptx, plan, shared))),
            takes_part: is_partial.then(|| ptx.test(index, Cmp::Lt, tile.loaders())),
        }
    }

    pub fn tile(&'a self, ptx: &Ptx, place: TileCoord) -> TmaTile<'a> {
        let (plan, side, tile) = (self.plan, self.side, self.tile);
        let (origin, owner) = (place.origin, place.owner);
        let [row, other] = side.of([[origin.row, origin.column], [origin.column, origin.row]]);
        let mut readers = side.of([param(ptx, Param::TilesN), place.tiles_m]);
        let (sharers, across) = (plan.tile.sharers(side), plan.tile.extent(side.other()));
        let cluster_side = ptx.mul(across.register(ptx), sharers.value(ptx));
        let mut is_first = ptx.test(other, Cmp::Lt, cluster_side);
        let group = owner.batch.filter(|_| plan.batch == Batch::GroupedK);
        let batch = owner
            .batch_of(side)
            .filter(|_| group.is_none())
            .map(|batch| {
                let last = param(ptx, Param::LastBatch(side));
                let broadcasts = ptx.sub(ptx.sub(param(ptx, Param::Batches), 1), last);
                readers = ptx.add(readers, broadcasts);
                is_first = ptx.and(is_first, ptx.test(last, Cmp::Ge, batch));
                ptx.min(batch, last)
            });

        let mut rows = self
            .balanced
            .unwrap_or_else(|| plan.tile.extent(side).register(ptx));
        let mut wanted = vec![self.takes_part; tile.boxes() as usize];
        let of_tile = |source, wanted, rows| TmaTile {
            loader: self,
            source,
            group: group.map(|expert| KGroup::of(ptx, expert)),
            wanted,
            bytes: ptx.mul(rows, side.of(plan.line_bytes())),
            is_streamed: ptx.test(readers, Cmp::Eq, 1),
            is_first,
        };
        if tile.is_packed {
            let source = PackedSource::new(ptx, plan, ptx.add(row, self.corner[1]), batch);
            return of_tile(Source::Packed(source), wanted, rows);
        }
        let mut map = ptx.tensor_map(Param::Map(side).name());
        let [width, _] = tile.box_size();
        let has = |rows, first| {
            let has = ptx.test(first, Cmp::Lt, rows);
            Some(
                self.takes_part
                    .map_or(has, |takes_part| ptx.and(takes_part, has)),
            )
        };
        if plan.trims(side) {
            let total = param(ptx, Param::rows(side));
            rows = ptx.min(ptx.sub(total, ptx.min(row, total)), rows);
            if tile.is_mn_major {
                for (panel, wanted) in (0..).zip(&mut wanted) {
                    *wanted = has(rows, ptx.offset(self.corner[0], panel * width));
                }
                rows = ptx.and(ptx.add(rows, width - 1), !(width - 1));
            } else {
                wanted.fill(has(rows, self.corner[1]));
                let end = ptx.add(self.corner[1], plan.box_lines(side).value(ptx));
                let tail = ptx.tensor_map(Param::MapTail(side).name());
                map = ptx.select_map(ptx.test(rows, Cmp::Lt, end), tail, map);
            }
        }
        let mut corner = self.corner;
        let axis = usize::from(!tile.is_mn_major);
        corner[axis] = ptx.add(corner[axis], row);
        of_tile(
            Source::Tensor(TensorBox { map, corner, batch }),
            wanted,
            rows,
        )
    }
}

impl TmaTile<'_> {
    /// Loads this CTA's part of one K block.
    pub fn load(
        &self,
        ptx: &Ptx,
        empty: &EmptyStage,
        block: Reg<u32>,
        is_shared: bool,
        policy: Option<Reg<u64>>,
    ) {
        let (loader, plan) = (self.loader, self.loader.plan);
        let (offset, multicast) = (loader.tile.offset, loader.multicast.filter(|_| is_shared));
        let first = ptx.mad(
            empty.stage,
            plan.stage_stride().value(ptx),
            loader.destination,
        );
        let to = |panel| match plan.panel_stride(loader.side) {
            ConstOrParam::Const(bytes) => Shared(first, offset + panel * bytes),
            bytes => Shared(ptx.mad(bytes.register(ptx), panel, first), offset),
        };
        let Source::Packed(source) = self.source else {
            return self.for_each_box(ptx, block, |panel, from| {
                ptx.tma_load(to(panel), from, empty.barrier, multicast, policy);
            });
        };
        let lines = loader
            .balanced
            .unwrap_or_else(|| plan.box_lines(loader.side).register(ptx));
        let bytes = ptx.mul(lines, loader.tile.swizzle_bytes);
        for panel in 0..loader.tile.panels {
            let from = (source.panel(ptx, block, panel), bytes);
            self.if_wanted(ptx, panel, || {
                ptx.bulk_load(to(panel), from, empty.barrier, multicast, policy)
            });
        }
    }

    /// Starts to bring the same part into L2.
    pub fn prefetch(&self, ptx: &Ptx, block: Reg<u32>) {
        self.for_each_box(ptx, block, |_, from| ptx.tma_prefetch(from));
    }

    fn for_each_box(&self, ptx: &Ptx, block: Reg<u32>, body: impl Fn(u32, TensorBox)) {
        let (tile, Source::Tensor(mut first)) = (&self.loader.tile, self.source) else {
            unreachable!("packed weights have no boxes");
        };
        let axis = usize::from(tile.is_mn_major);
        match self.group {
            None => first.corner[axis] = ptx.mad(block, tile.depth(), first.corner[axis]),
            // A partial block starts before its window, and so has zeros before the group's last lines.
            Some(KGroup { start, depth }) => {
                let k = ptx.mul(block, tile.depth());
                let lines = ptx.min(ptx.sub(depth, k), tile.depth());
                first.corner[axis] = ptx.sub(ptx.add(first.corner[axis], lines), tile.depth());
                first.batch = Some(ptx.add(start, k));
            }
        }
        for panel in 0..tile.boxes() {
            let mut from = first;
            from.corner[0] = ptx.offset(first.corner[0], panel * tile.box_size()[0]);
            self.if_wanted(ptx, panel, || body(panel, from));
        }
    }

    fn if_wanted(&self, ptx: &Ptx, panel: u32, body: impl FnOnce()) {
        match self.wanted[panel as usize] {
            Some(wanted) => ptx.when(wanted, body),
            None => body(),
        }
    }
}
