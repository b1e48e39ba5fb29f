//! Copies one operand's tile to a stage with `cp.async`, every thread a few vectors.
//!
//! Adjacent threads take the vectors of one line of a panel. A *pass* is the lines that all take at
//! once.

use crate::codegen::mainloop::swizzle::Cursor;
use crate::codegen::mainloop::swizzle::oriented;
use crate::codegen::param;
use crate::codegen::scheduler::{KGroup, TileCoord, WorkTile};
use crate::codegen::util::address::{in_batch, line_address};
use crate::codegen::util::thread::Thread;
use crate::plan::{MainloopPlan, OperandTile, Param};
use crate::ptx::{Branch, Cmp, Global, Ptx, Reg};
use crate::spec::{Batch, Side};
use crate::target::VECTOR_BYTES;

/// With more passes than this, an address for each costs more than it saves.
const MOST_CARRIED: u32 = 4;

/// A thread's share of one operand's tile.
#[derive(Clone, Copy)]
pub struct Copier {
    side: Side,
    tile: OperandTile,
    batch: Batch,
    pass_lines: u32,
    /// The passes that have an address of their own.
    carried: u32,
    /// From one pass to the next in the operand.
    pass_bytes: Reg<u64>,
    /// The line and the element of its first vector.
    first: [Reg<u32>; 2],
    shared: Reg<u32>,
    destination: Cursor,
}

/// A thread's way along K through the part of an operand that one tile takes.
pub struct TileIterator {
    copier: Copier,
    /// Where the tile starts along M or N.
    top: Reg<u32>,
    /// The K of its group, if groups share that out.
    group_depth: Option<Reg<u32>>,
    /// The address of its vector in the first pass, and in each other if there are registers for those.
    /// Writing a register waits until the copies that read it have left their queue, so these move
    /// on to a K block only just before it is copied.
    sources: Vec<Reg<u64>>,
    /// Its place in the stage that is being filled, which has a register of its own for the same
    /// reason.
    destination: Cursor,
}

impl Copier {
    pub fn new(ptx: &Ptx, plan: &MainloopPlan, side: Side, thread: Thread) -> Self {
        let tile = *plan.operand(side);
        let line_vectors = tile.swizzle_bytes / VECTOR_BYTES;
        let line = ptx.div_by(thread.index, line_vectors);
        let vector = ptx.rem_by(thread.index, line_vectors);
        let first = [line, ptx.mul(vector, VECTOR_BYTES / tile.dtype.bytes())];
        let pass_lines = plan.warps.threads / line_vectors;
        // If ptxas knew this to be a multiple of the pitch, it would multiply anew for every pass.
        let [low, high] = ptx
            .split(lines_bytes(ptx, side, pass_lines))
            .map(|word| ptx.broadcast(word));
        let passes = tile.lines.div_ceil(pass_lines);
        Self {
            side,
            tile,
            batch: plan.batch,
            pass_lines,
            carried: if plan.cp_async().is_some_and(|it| it.loads_ahead) && passes <= MOST_CARRIED {
                passes
            } else {
                1
            },
            pass_bytes: ptx.named("pass_bytes", ptx.join(low, high)),
            first,
            shared: thread.shared,
            destination: Cursor::in_line(ptx, tile, thread.shared, first),
        }
    }

    pub fn tile(self, ptx: &Ptx, work: &WorkTile, place: TileCoord) -> TileIterator {
        let (side, tile) = (self.side, &self.tile);
        let top = place.origin.of(side);
        let expert = place.owner.batch.filter(|_| self.batch == Batch::GroupedK);
        let group = expert.map(|expert| KGroup::of(ptx, expert));
        let k = ptx.mul(work.block, tile.depth());
        let [line, element] = oriented(tile, [top, group.map_or(k, |it| ptx.add(it.start, k))]);
        let line = line_address(
            ptx,
            [Param::Operand(side), Param::Pitch(side)],
            ptx.add(line, self.first[0]),
        );
        let line = in_batch(
            ptx,
            line,
            place.owner.batch_of(side).filter(|_| group.is_none()),
            Param::BatchStride(side).name(),
        );
        let source = ptx.mad_wide(ptx.add(element, self.first[1]), tile.dtype.bytes(), line);
        let mut source = ptx.sub(source, self.block_bytes(ptx));
        let next = |pass| {
            if pass > 0 {
                source = ptx.add(source, self.pass_bytes);
            }
            ptx.variable("source", source)
        };
        TileIterator {
            copier: self,
            top,
            group_depth: group.map(|it| it.depth),
            sources: (0..self.carried).map(next).collect(),
            destination: self.destination.variable(ptx),
        }
    }

    /// From one K block to the next in the operand.
    fn block_bytes(&self, ptx: &Ptx) -> Reg<u64> {
        match self.tile.is_mn_major {
            true => lines_bytes(ptx, self.side, self.tile.depth()),
            false => ptx.copy(u64::from(self.tile.depth() * self.tile.dtype.bytes())),
        }
    }
}

impl TileIterator {
    /// The K block before which the operand has all of every block of the run.
    pub fn whole_blocks(&self, ptx: &Ptx, work: &WorkTile) -> Reg<u32> {
        let (tile, [rows, depth]) = (&self.copier.tile, self.extent(ptx));
        let height = if tile.is_mn_major {
            tile.panels * tile.box_size()[0]
        } else {
            tile.lines
        };
        let has_all_rows = ptx.test(rows, Cmp::Ge, height);
        let whole = ptx.select(has_all_rows, ptx.div_by(depth, tile.depth()), 0);
        work.at_most_end(ptx, whole)
    }

    /// Copies one of so many equal parts of the passes of a whole block.
    pub fn copy_part(&self, ptx: &Ptx, (part, parts): (u32, u32)) {
        let (tile, pass_lines) = (self.copier.tile, self.copier.pass_lines);
        let (passes, mut source) = (tile.lines.div_ceil(pass_lines), self.sources[0]);
        for pass in 0..(passes * (part + 1)).div_ceil(parts) {
            let is_due = pass * parts >= passes * part;
            source = match self.sources.get(pass as usize) {
                Some(&own) => {
                    if pass > 0 && is_due {
                        ptx.regardless(|| ptx.increase(own, self.copier.block_bytes(ptx)));
                    }
                    own
                }
                None => ptx.add(source, self.copier.pass_bytes),
            };
            let line = pass * pass_lines;
            let copy = || self.copy_line(ptx, (self.destination, line), source, |_| None);
            match tile.lines - line {
                _ if !is_due => {}
                left if left >= pass_lines => copy(),
                left => ptx.when(ptx.test(self.copier.first[0], Cmp::Lt, left), copy),
            }
        }
    }

    /// Copies any block, with zeros for what the operand does not have. This is a loop, or else ptxas
    /// would predicate it, and every block would pay for it.
    pub fn copy_edge(&self, ptx: &Ptx, work: &WorkTile, stage: Reg<u32>) {
        let (copier, [rows, depth]) = (&self.copier, self.extent(ptx));
        let (tile, first, shared) = (copier.tile, copier.first, copier.shared);
        let depth_left = ptx.sub(depth, ptx.mul(work.block, tile.depth()));
        let [lines, elements] = oriented(&tile, [rows, depth_left]);
        let line = ptx.variable("line", first[0]);
        let source = ptx.variable("line_source", self.sources[0]);
        let remains = || ptx.test(line, Cmp::Lt, tile.lines);
        ptx.while_loop("next_pass", Branch::Divergent, remains, || {
            let elements = ptx.select(ptx.test(line, Cmp::Lt, lines), elements, 0);
            let destination = Cursor::in_line(ptx, tile, shared, [line, first[1]]).in_stage(stage);
            self.copy_line(ptx, (destination, 0), source, |start| {
                let start = ptx.offset(first[1], start);
                let left = ptx.sub(ptx.max(elements, start), start);
                let count = ptx.min(left, VECTOR_BYTES / tile.dtype.bytes());
                Some(ptx.mul(count, tile.dtype.bytes()))
            });
            ptx.increase(source, self.copier.pass_bytes);
            ptx.increase(line, copier.pass_lines);
        });
        ptx.sync_warp();
    }

    /// Moves on to the next K block, whose stage lies so many bytes after the last one's, modulo 2^32.
    pub fn advance(&self, ptx: &Ptx, stage_step: Reg<u32>) {
        ptx.increase(self.sources[0], self.copier.block_bytes(ptx));
        self.destination.shift_by(ptx, stage_step);
    }

    /// Copies this thread's vector of each panel. `bytes` gives how much to read, unless it is all,
    /// from the panel's first element.
    fn copy_line(
        &self,
        ptx: &Ptx,
        (to, line): (Cursor, u32),
        source: Reg<u64>,
        bytes: impl Fn(u32) -> Option<Reg<u32>>,
    ) {
        let tile = &self.copier.tile;
        for start in (0..tile.panels).map(|panel| panel * tile.box_size()[0]) {
            ptx.cp_async_vector(
                to.at_line(ptx, [line, start]),
                Global(source, start * tile.dtype.bytes()),
                bytes(start),
            );
        }
    }

    /// The operand's rows from the tile's first on, and its K in stored elements.
    fn extent(&self, ptx: &Ptx) -> [Reg<u32>; 2] {
        let Copier { side, tile, .. } = self.copier;
        let rows = ptx.sub(param(ptx, Param::rows(side)), self.top);
        let all = || ptx.div_by(param(ptx, Param::K), tile.dtype.packing());
        [rows, self.group_depth.unwrap_or_else(all)]
    }
}

/// The bytes from a line of an operand to the one `count` later.
fn lines_bytes(ptx: &Ptx, side: Side, count: u32) -> Reg<u64> {
    let pitch = ptx.param::<u64>(Param::Pitch(side).name());
    ptx.mul(pitch, u64::from(count))
}
