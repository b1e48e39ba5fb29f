//! How a warp's results reach the output: in chunks, each through shared memory and one TMA store.

use std::cmp::Reverse;
use std::ops::Range;

use super::SUBTILE_COLUMNS;
use super::registers::subtiles_at_once;
use crate::plan::CtaTile;
use crate::plan::{OpPlan, OutputPlan, Warps};
use crate::target::{MMA_ROWS, WARP_THREADS};

/// A warp's sixteen rows of a wgmma, and up to 128 bytes of each. Its rows and columns are those
/// that the epilogue leaves.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Chunk {
    /// Which of the warpgroup's runs of 64 rows it lies in.
    pub slab: u32,
    pub column: u32,
    pub columns: u32,
    pub element_bytes: u32,
    /// The rows of the wgmma that make one of the chunk, and likewise its columns.
    pub pairing: [u32; 2],
    /// How many of its columns a thread has side by side, unless it is transposed.
    pub adjacent: u32,
    /// Whether those rows are columns of the output.
    pub is_transposed: bool,
}

impl Chunk {
    pub const ROWS: u32 = 16;
    pub const FULL_ROW_BYTES: u32 = 128;
    pub const BUFFER_BYTES: u32 = Self::ROWS * Self::FULL_ROW_BYTES;

    /// The smaller chunk that may end a slab has its own tensor map.
    pub fn is_full(&self) -> bool {
        self.columns * self.element_bytes == Self::FULL_ROW_BYTES
    }

    /// Its first row and column of the output, counted from the warp's.
    pub fn corner(&self) -> [u32; 2] {
        self.in_output([self.slab * MMA_ROWS / self.pairing[0], self.column])
    }

    /// The subtiles of the wgmmas that make it.
    pub fn subtiles(&self) -> Range<u32> {
        let subtile = |column| column * self.pairing[1] / SUBTILE_COLUMNS;
        subtile(self.column)..subtile(self.column + self.columns)
    }

    /// Its rows and columns of the output.
    pub fn size(&self) -> [u32; 2] {
        self.in_output([Self::ROWS / self.pairing[0], self.columns])
    }

    /// The bytes of each of those rows, which is also their pitch in a buffer.
    pub fn row_bytes(&self) -> u32 {
        self.size()[1] * self.element_bytes
    }

    /// The span of a buffer's swizzle, or 0 for none.
    pub fn swizzle_bytes(&self) -> u32 {
        if self.row_bytes() == Self::FULL_ROW_BYTES {
            Self::FULL_ROW_BYTES
        } else {
            0
        }
    }

    /// The registers that hold a thread's part, once it is in the output's type.
    pub fn registers(&self) -> u32 {
        (self.size()[0] * self.row_bytes()).div_ceil(4 * WARP_THREADS)
    }

    fn in_output(&self, [row, column]: [u32; 2]) -> [u32; 2] {
        if self.is_transposed {
            [column, row]
        } else {
            [row, column]
        }
    }
}

/// When and where an epilogue in registers loads its matrices.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MatrixLoads {
    /// Into registers, a few subtiles at a time, once the wgmmas have ended.
    Late,
    /// Into registers, all at once, while the wgmmas run.
    Ahead,
    /// Into registers, a few subtiles at a time, and this many such rounds before they are needed.
    Rolling(u32),
    /// Into each warp's staging buffers, before the wgmmas start.
    Staged,
    /// The same for half of the columns. Those move on to registers while the wgmmas run, and the other
    /// half takes their place. That leaves room for one more stage.
    StagedByHalves,
}

impl MatrixLoads {
    /// Those of a staged matrix that fill one buffer, and the subtiles that are read from there together.
    pub const CHUNK_COLUMNS: u32 = Chunk::FULL_ROW_BYTES / 2;
    pub const READ_TOGETHER: u32 = 4;

    fn new(output: &OutputPlan, warps: &Warps, subtiles_at_once: u32, promotes: bool) -> Self {
        /// More would leave too few stages.
        const MOST_BUFFERS: u32 = 4;
        let matrices = output.ops().filter_map(|op| match op {
            OpPlan::Matrix(plan) => Some((plan.input.dtype.bytes(), plan.pairing)),
            _ => None,
        });
        // Cooperative consumers store the last tile from their buffers meanwhile.
        let may_stage = warps.is_ping_pong()
            && matrices.eq([(2, 1)])
            && warps.width.is_multiple_of(Self::CHUNK_COLUMNS)
            && subtiles_at_once >= Self::READ_TOGETHER
            && Self::Staged.buffers(warps) <= MOST_BUFFERS;
        let has_registers = subtiles_at_once == warps.subtiles() && !promotes;
        // Other epilogues load their inputs again at an edge, when the wgmmas have ended.
        let may_halve = output.is_simple()
            && warps.width.is_multiple_of(2 * Self::CHUNK_COLUMNS)
            && 2 * subtiles_at_once >= warps.subtiles();
        // A fold would take a matrix twice.
        let may_roll = output.has_matrices()
            && !output.is_simple()
            && output.folds().is_empty()
            && !warps.is_ping_pong();
        match (may_stage, output.has_matrices() && has_registers) {
            (true, _) if may_halve => Self::StagedByHalves,
            (true, _) => Self::Staged,
            (false, true) => Self::Ahead,
            (false, false) if may_roll => Self::Rolling(subtiles_at_once / Self::READ_TOGETHER),
            (false, false) => Self::Late,
        }
    }

    /// The columns that a warp's staging buffers hold at once.
    pub fn staged_columns(self, warps: &Warps) -> u32 {
        match self {
            Self::Late | Self::Ahead | Self::Rolling(_) => 0,
            Self::Staged => warps.width,
            Self::StagedByHalves => warps.width / 2,
        }
    }

    /// The buffers that those fill.
    pub fn buffers(self, warps: &Warps) -> u32 {
        warps.slabs * self.staged_columns(warps) / Self::CHUNK_COLUMNS
    }
}

#[derive(Clone, Debug)]
pub struct StorePlan {
    /// The subtiles whose matrix inputs are loaded together.
    pub subtiles_at_once: u32,
    pub matrix_loads: MatrixLoads,
    /// The registers that no input takes, in which the closure may evaluate several elements at once.
    pub free_registers: u32,
    /// Stored while the closure still runs, each before it comes to some subtile. That hides the waits
    /// for a staging buffer.
    pub early: Vec<(u32, Chunk)>,
    /// Stored as soon as the tile is finished.
    pub immediate: Vec<Chunk>,
    /// Held in registers, and stored during the next tile's K loop.
    pub deferred: Vec<Chunk>,
}

impl StorePlan {
    /// `None` if the epilogue cannot run in a consumer's registers. A mainloop that `promotes` keeps
    /// those that hold no accumulators until its last wgmma.
    pub fn new(output: &OutputPlan, tile: CtaTile, warps: &Warps, promotes: bool) -> Option<Self> {
        let subtiles_at_once = subtiles_at_once(output, tile, warps)?;
        let Warps { slabs, spare, .. } = *warps;
        let (dtype, pairing) = (output.dtype, output.mma_pairing(warps));
        let width = warps.width / pairing[1];
        let full = Chunk::FULL_ROW_BYTES / dtype.bytes();
        let mut immediate = Vec::new();
        for slab in (0..slabs).filter(|_| output.has_out()) {
            immediate.extend((0..width).step_by(full as usize).map(|column| Chunk {
                slab,
                column,
                columns: full.min(width - column),
                element_bytes: dtype.bytes(),
                pairing,
                adjacent: output.adjacent(pairing[1]),
                is_transposed: warps.is_swapped,
            }));
        }
        if tile.is_flexible() {
            // Those that every width has are the ones to defer.
            immediate.sort_by_key(|chunk| Reverse(chunk.column));
        }
        // Other results are finished out of order, or only with their block.
        let is_in_order = output.pair_distance == 1 && output.scale_block.is_none();
        let matrix_loads = MatrixLoads::new(output, warps, subtiles_at_once, promotes);
        let is_staged = matrix_loads.buffers(warps) > 0;
        // A chunk's edges take registers, which only gated pairs have freed by the first chunk.
        let has_room = warps.idle > 0 || pairing[1] > 1;
        let mut early = Vec::new();
        if warps.is_ping_pong() && output.computes() && is_in_order && has_room && !is_staged {
            // Those of all slabs are finished together, and are then spaced evenly.
            let turn = |chunk: &Chunk| {
                let Range { start, end } = chunk.subtiles();
                end + (end - start) * chunk.slab / slabs
            };
            let chunks = immediate.extract_if(.., |chunk| turn(chunk) < warps.subtiles());
            early.extend(chunks.map(|chunk| (turn(&chunk), chunk)));
        }
        let mut held = 0;
        let fits = |chunk: &&Chunk| {
            held += chunk.registers();
            held <= spare
        };
        let count = immediate.iter().rev().take_while(fits).count();
        let mut deferred = immediate.split_off(immediate.len() - count);
        if tile.is_flexible() {
            immediate.reverse();
            deferred.reverse();
        }
        Some(Self {
            subtiles_at_once: match is_staged || matches!(matrix_loads, MatrixLoads::Rolling(_)) {
                true => MatrixLoads::READ_TOGETHER,
                false => subtiles_at_once,
            },
            matrix_loads,
            // Matrices take whatever registers are idle.
            free_registers: if output.has_matrices() { 0 } else { warps.idle },
            early,
            immediate,
            deferred,
        })
    }

    /// Whether any chunk is full, or whether any is not.
    pub fn has_chunk(&self, is_full: bool) -> bool {
        self.chunks().any(|chunk| chunk.is_full() == is_full)
    }

    /// One of the size of every full chunk.
    pub fn full_chunk(&self) -> Chunk {
        let any = *self.chunks().next().expect("a tile has accumulators");
        Chunk {
            columns: Chunk::FULL_ROW_BYTES / any.element_bytes,
            ..any
        }
    }

    /// One of the size of a slab's last, in a launch whose wgmmas have this many columns.
    pub fn last_chunk(&self, width: u32) -> Chunk {
        let full = self.full_chunk();
        Chunk {
            columns: (width / full.pairing[1] - 1) % full.columns + 1,
            ..full
        }
    }

    fn chunks(&self) -> impl Iterator<Item = &Chunk> {
        let early = self.early.iter().map(|it| &it.1);
        early.chain(&self.immediate).chain(&self.deferred)
    }
}
