//! Stores a tile by TMA. Each warp stages its own chunks and issues its own stores, so that no warp
//! waits for another.

use super::staging::{Part, Staged};
use super::{Context, Coord, Position, TileCoord};
use crate::codegen::param;
use crate::codegen::scheduler::tile_columns;
use crate::plan::{Chunk, Param, Staging, StorePlan};
use crate::ptx::{Branch, Cmp, Ptx, Reg, Shared, TensorBox, TensorMap, Value};
use crate::spec::Shape;

/// Gives a thread's part of a chunk, in the output's type.
type Words<'a> = &'a dyn Fn(&Chunk) -> Vec<Reg<u32>>;

pub struct TmaStore<'a> {
    pub plan: &'a StorePlan,
    pub context: Context<'a>,
    staging: Staging,
    /// The staging buffer that comes next.
    buffer: Reg<u32>,
    /// The last of this warp's.
    last_buffer: Reg<u32>,
    /// This warp's first row of the wgmmas.
    pub warp_row: Reg<u32>,
    /// Where this warp's part of the last finished tile belongs.
    place: TileCoord,
    /// The thread's part of each deferred chunk, in the output's type.
    held: Vec<Vec<Reg<u32>>>,
}

impl<'a> TmaStore<'a> {
    pub fn new(ptx: &Ptx, context: Context<'a>, plan: &'a StorePlan, staging: Staging) -> Self {
        let Context { output, thread, .. } = context;
        let Position::Wgmma { warp_row } = context.position else {
            unreachable!("only the accumulators of wgmmas are stored by TMA");
        };
        let Staging { offset, buffers } = staging;
        let first = ptx.offset(thread.shared, offset);
        let buffer = ptx.mad(thread.warp, buffers * Chunk::BUFFER_BYTES, first);
        let hold = |chunk: &Chunk| ptx.array("held", chunk.registers() as usize);
        Self {
            plan,
            context,
            staging,
            buffer: ptx.variable("buffer", buffer),
            last_buffer: ptx.offset(buffer, (buffers - 1) * Chunk::BUFFER_BYTES),
            warp_row: ptx.named("warp_row", warp_row),
            // Until a tile is finished, the deferred chunks lie past every output and are skipped.
            place: TileCoord::variables(
                ptx,
                output.batch,
                output.group_alignment,
                Shape::MAX_DIMENSION,
            ),
            held: plan.deferred.iter().map(hold).collect(),
        }
    }

    /// Stores a tile's immediate chunks, and holds its deferred ones. Those of the last tile must have
    /// been stored.
    pub fn store_tile(&self, ptx: &Ptx, place: TileCoord, words: Words) {
        ptx.comment("Round the results, and store the chunks that no registers are spare to hold.");
        self.await_buffers(ptx);
        self.move_to(ptx, place);
        self.store_all(ptx, &self.plan.immediate, words);
        for chunk in &self.plan.deferred {
            for (variable, word) in self.held(chunk).into_iter().zip(words(chunk)) {
                ptx.set(variable, word);
            }
        }
    }

    /// Stores one of a tile's early chunks.
    pub fn store_early(&self, ptx: &Ptx, place: TileCoord, chunk: &Chunk, words: &[Reg<u32>]) {
        self.move_to(ptx, place);
        self.store(ptx, chunk, words);
    }

    /// Notes that the deferred chunks have been stored, and that no others follow.
    pub fn skip_tile(&self, ptx: &Ptx) {
        ptx.set(self.place.origin.row, Shape::MAX_DIMENSION);
        // This tells ptxas that their registers were free meanwhile.
        for &word in self.held.iter().flatten() {
            ptx.set(word, 0);
        }
    }

    /// Stores the deferred chunk that has this index.
    pub fn store_deferred(&self, ptx: &Ptx, index: Reg<u32>) {
        for (at, chunk) in (0..).zip(&self.plan.deferred) {
            let is_due = ptx.test(index, Cmp::Eq, at);
            ptx.if_then("other_chunk", Branch::Uniform, is_due, || {
                self.store(ptx, chunk, &self.held(chunk))
            });
        }
    }

    /// Stores what is still deferred, and keeps the staging buffers alive until TMA has read them.
    pub fn finish(&self, ptx: &Ptx) {
        ptx.comment("Store what is held of the last tile.");
        self.store_all(ptx, &self.plan.deferred, &|chunk| self.held(chunk));
        ptx.when(ptx.elect(), || ptx.bulk_wait_read(0));
    }

    /// The address of the warp's staging buffers.
    pub fn first_buffer(&self, ptx: &Ptx) -> Reg<u32> {
        ptx.sub(
            self.last_buffer,
            (self.staging.buffers - 1) * Chunk::BUFFER_BYTES,
        )
    }

    /// After this the warp may use them as it likes, until it next stores a chunk.
    pub fn await_all_reads(&self, ptx: &Ptx) {
        self.await_reads(ptx, ptx.elect(), self.staging.buffers);
    }

    /// Waits until TMA has read so many of the next buffers.
    fn await_reads(&self, ptx: &Ptx, is_issuer: Reg<bool>, buffers: u32) {
        ptx.when(is_issuer, || {
            ptx.bulk_wait_read(self.staging.buffers - buffers)
        });
        ptx.sync_warp();
    }

    fn held(&self, chunk: &Chunk) -> Vec<Reg<u32>> {
        let index = self.plan.deferred.iter().position(|it| it == chunk);
        self.held[index.expect("only deferred chunks are held")].clone()
    }

    /// A flexible kernel's stages may reach over the staging buffers. Then this waits until no warp
    /// multiplies from them.
    fn await_buffers(&self, ptx: &Ptx) {
        if self.context.tile.is_flexible() {
            let end = ptx.mul(param(ptx, Param::Stages), param(ptx, Param::StageBytes));
            let are_borrowed = ptx.test(end, Cmp::Ge, self.staging.offset + 1);
            ptx.if_then("own_buffers", Branch::Uniform, are_borrowed, || {
                self.context.sync(ptx)
            });
        }
    }

    fn move_to(&self, ptx: &Ptx, mut tile: TileCoord) {
        let Coord { row, column } = &mut tile.origin;
        let [down, _] = self.context.warps.in_product([row, &mut *column]);
        *down = ptx.add(*down, self.warp_row);
        *column = ptx.div_by(*column, self.context.output.out_pairing());
        let Context {
            thread,
            group_table,
            ..
        } = self.context;
        if self.context.tile.balances() {
            // A warp whose strip lies past the tile's columns has nothing to store.
            let columns = tile_columns(ptx, Shared(thread.shared, group_table));
            let has_strip = ptx.test(self.warp_row, Cmp::Lt, ptx.broadcast(columns));
            tile.origin.row = ptx.select(has_strip, tile.origin.row, Shape::MAX_DIMENSION);
        }
        self.place.set(ptx, &tile);
    }

    /// Stores one chunk, unless all of it lies outside the output.
    fn store(&self, ptx: &Ptx, chunk: &Chunk, words: &[Reg<u32>]) {
        let meets_output = self.meets_output(ptx, chunk);
        ptx.if_then("stored", Branch::Uniform, meets_output, || {
            let is_issuer = ptx.elect();
            let staged = self.stage(ptx, is_issuer, &[*chunk], &|_| words.to_vec())[0];
            let part = || self.part(ptx, chunk);
            let send = || self.send(ptx, is_issuer, &staged);
            let by_tma = || match self.ends_in_group(ptx, chunk) {
                Some(is_whole) => ptx.if_else("group_edge", is_whole, send, || {
                    staged.copy_vectors_out(ptx, part())
                }),
                None => send(),
            };
            let by_lanes = || staged.copy_out(ptx, part());
            ptx.if_else("edge", self.suits_tma(ptx, chunk), by_tma, by_lanes);
            // Even an empty group is committed, since the waits count groups to find a free buffer.
            ptx.when(is_issuer, || ptx.bulk_commit());
        });
    }

    /// The tensor cores are idle meanwhile, and a chunk's branches and fence take longer than its
    /// data. So chunks that are clear of the edges go without branches, and fill every buffer under
    /// one fence.
    fn store_all(&self, ptx: &Ptx, chunks: &[Chunk], words: Words) {
        // A narrow launch would never find all of them clear, so a flexible kernel takes them in pairs.
        let count = match self.context.tile.is_flexible() {
            true => 2,
            false => chunks.len().max(1),
        };
        for run in chunks.chunks(count) {
            self.store_run(ptx, run, words);
        }
    }

    fn store_run(&self, ptx: &Ptx, chunks: &[Chunk], words: Words) {
        let one_by_one = || {
            for chunk in chunks {
                self.store(ptx, chunk, &words(chunk));
            }
        };
        if chunks.len() < 2 {
            return one_by_one();
        }
        let together = || {
            let is_issuer = ptx.elect();
            let (first, later) = chunks.split_at(chunks.len().min(self.staging.buffers as usize));
            for group in std::iter::once(first).chain(later.chunks(1)) {
                for staged in self.stage(ptx, is_issuer, group, words) {
                    self.send(ptx, is_issuer, &staged);
                    ptx.when(is_issuer, || ptx.bulk_commit());
                }
            }
        };
        let [lowest, rightmost] = [0, 1].map(|axis| {
            let farthest = chunks.iter().max_by_key(|chunk| chunk.corner()[axis]);
            farthest.expect("there are chunks")
        });
        let mut are_clear = ptx.and(
            self.meets_output(ptx, lowest),
            self.meets_output(ptx, rightmost),
        );
        if let Some(is_whole) = self.ends_in_group(ptx, lowest) {
            are_clear = ptx.and(are_clear, is_whole);
        }
        let are_clear = ptx.and(are_clear, self.suits_tma(ptx, rightmost));
        ptx.if_else("near_edge", are_clear, together, one_by_one);
    }

    /// Writes chunks to the next buffers, once TMA has read what those held, and lets it see them.
    fn stage(
        &self,
        ptx: &Ptx,
        is_issuer: Reg<bool>,
        chunks: &[Chunk],
        words: Words,
    ) -> Vec<Staged> {
        self.await_reads(ptx, is_issuer, chunks.len() as u32);
        let write = |&chunk| {
            let staged = Staged {
                chunk,
                buffer: self.next_buffer(ptx),
                lane: self.context.thread.lane,
                row_bytes: self.row_bytes(ptx, &chunk),
            };
            staged.write(ptx, &words(&chunk));
            staged
        };
        let staged = chunks.iter().map(write).collect();
        ptx.async_proxy_fence();
        ptx.sync_warp();
        staged
    }

    fn next_buffer(&self, ptx: &Ptx) -> Reg<u32> {
        let buffer = ptx.copy(self.buffer);
        if self.staging.buffers > 1 {
            let first = self.first_buffer(ptx);
            let wraps = ptx.test(buffer, Cmp::Eq, self.last_buffer);
            let next = ptx.add(buffer, Chunk::BUFFER_BYTES);
            ptx.set(self.buffer, ptx.select(wraps, first, next));
        }
        buffer
    }

    fn send(&self, ptx: &Ptx, is_issuer: Reg<bool>, Staged { chunk, buffer, .. }: &Staged) {
        let Coord { row, column } = self.corner(ptx, chunk);
        let place = TensorBox {
            map: self.map(ptx, chunk),
            corner: [column, row],
            batch: self.place.owner.batch_of_rows(),
        };
        ptx.when(is_issuer, || ptx.tma_store(place, Shared(*buffer, 0)));
    }

    /// The tensor map whose box is what the launch has of a chunk.
    fn map(&self, ptx: &Ptx, chunk: &Chunk) -> TensorMap {
        let tail = || ptx.tensor_map(Param::MapOutTail.name());
        if !chunk.is_full() {
            return tail();
        }
        let full = ptx.tensor_map(Param::MapOut.name());
        self.has_columns(ptx, chunk.column + chunk.columns)
            .map_or(full, |is_full| ptx.select_map(is_full, full, tail()))
    }

    fn corner(&self, ptx: &Ptx, chunk: &Chunk) -> Coord {
        let [row, column] = chunk.corner();
        Coord {
            row: ptx.offset(self.place.origin.row, row),
            column: ptx.offset(self.place.origin.column, column),
        }
    }

    fn out_columns(&self, ptx: &Ptx) -> Reg<u32> {
        param(ptx, Param::columns(self.context.output.out_pairing()))
    }

    fn meets_output(&self, ptx: &Ptx, chunk: &Chunk) -> Reg<bool> {
        let Coord { row, column } = self.corner(ptx, chunk);
        let is_in_row = ptx.test(column, Cmp::Lt, self.out_columns(ptx));
        let meets = ptx.and(self.place.owner.has_row(ptx, row), is_in_row);
        self.has_columns(ptx, chunk.column + 1)
            .map_or(meets, |is_in_tile| ptx.and(meets, is_in_tile))
    }

    /// Whether the launch's wgmmas make so many of a chunk's columns, unless those of every launch do.
    fn has_columns(&self, ptx: &Ptx, count: u32) -> Option<Reg<bool>> {
        let needed = count * self.context.mma_pairing()[1];
        self.may_lack(count)
            .then(|| ptx.test(self.context.width().register(ptx), Cmp::Ge, needed))
    }

    fn may_lack(&self, columns: u32) -> bool {
        self.context
            .may_be_narrower(columns * self.context.mma_pairing()[1])
    }

    /// How many columns they make of a chunk that they reach, unless those of every launch make all.
    fn columns(&self, ptx: &Ptx, chunk: &Chunk) -> Option<Reg<u32>> {
        self.may_lack(chunk.column + chunk.columns).then(|| {
            let columns = ptx.div_by(self.context.width().register(ptx), chunk.pairing[1]);
            ptx.min(ptx.sub(columns, chunk.column), chunk.columns)
        })
    }

    /// The bytes of each of its rows in the output, unless they are the same in every launch.
    fn row_bytes(&self, ptx: &Ptx, chunk: &Chunk) -> Option<Reg<u32>> {
        let columns = (!chunk.is_transposed).then(|| self.columns(ptx, chunk))??;
        Some(ptx.mul(columns, chunk.element_bytes))
    }

    /// TMA clips a store to the output, but knows nothing of groups.
    fn ends_in_group(&self, ptx: &Ptx, chunk: &Chunk) -> Option<Reg<bool>> {
        let bottom = || ptx.add(self.place.origin.row, chunk.corner()[0] + chunk.size()[0]);
        self.place
            .owner
            .end
            .map(|end| ptx.test(end, Cmp::Ge, bottom()))
    }

    /// What the output has of a chunk that meets it.
    fn part(&self, ptx: &Ptx, chunk: &Chunk) -> Part {
        let (Coord { row, column }, owner) = (self.corner(ptx, chunk), self.place.owner);
        let mut size = chunk.size().map(Value::from);
        if let Some(columns) = self.columns(ptx, chunk) {
            size[usize::from(!chunk.is_transposed)] = columns.into();
        }
        let [height, width] = size;
        Part {
            address: ptx.mad_wide(column, chunk.element_bytes, owner.out_row(ptx, row)),
            rows: ptx.min(ptx.sub(owner.end(ptx), row), height),
            columns: ptx.min(ptx.sub(self.out_columns(ptx), column), width),
        }
    }

    fn suits_tma(&self, ptx: &Ptx, chunk: &Chunk) -> Reg<bool> {
        let width = chunk.corner()[1] + chunk.size()[1];
        let end = ptx.add(self.place.origin.column, width);
        ptx.test(param(ptx, Param::TmaColumns), Cmp::Ge, end)
    }
}
