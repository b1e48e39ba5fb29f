//! The scales that come with each stage, and the spare warps that bring them.
//!
//! TMA cannot take scales, whose strides may be anything. Warps of the producer's, or all of a
//! portable kernel's, copy them to shared memory as *words*: an f32, or two 16-bit scales to fold
//! that are adjacent along K.

use super::warp_grid::MOST_WARPS;
use super::{Arithmetic, MmaKind, Route, ScaleRole};
use crate::format::{DType, OperandFormat};
use crate::spec::{Side, Tile};
use crate::target::{PIECE_SIDE, WARP_THREADS};

/// The words a stage that one warp brings without delaying the consumers.
const WORDS_A_WARP: u32 = 5 * WARP_THREADS;

/// One operand's words in a stage: a run of `rows` for each of `columns` along K.
#[derive(Clone, Copy, Debug)]
pub struct StagedScales {
    pub side: Side,
    pub operand: OperandFormat,
    /// The type in memory.
    pub dtype: DType,
    pub role: ScaleRole,
    /// The rows of the tile that share a word. They lie in one block wherever the tile does.
    pub granule: u32,
    pub rows: u32,
    pub columns: u32,
    /// Whether each 16 rows lie in the order in which a thread finds its own adjacent: see `word_of`.
    pub is_interleaved: bool,
    /// Whether they are for the wgmmas' rows, or else their columns.
    pub is_of_rows: bool,
    /// Where the words start among a stage's.
    pub offset: u32,
}

impl StagedScales {
    pub const WORD_BYTES: u32 = 4;

    pub fn scales_per_word(&self) -> u32 {
        if self.role == ScaleRole::Folded { 2 } else { 1 }
    }

    /// Whether they are copied asynchronously, as they are. Others are converted in registers.
    pub fn is_copied(&self) -> bool {
        self.dtype == DType::F32
    }

    /// The bytes from one column to the next. The padding spreads a warp's stores over the banks.
    pub fn pitch(&self) -> u32 {
        Self::WORD_BYTES * (self.rows.next_multiple_of(4) + if self.columns > 1 { 8 } else { 0 })
    }

    /// Where the column of words for a K within the stage starts, among the stage's.
    pub fn column_offset(&self, k: u32) -> u32 {
        let column = self
            .operand
            .scale
            .block_depth()
            .map_or(0, |depth| k / depth / self.scales_per_word());
        self.offset + column * self.pitch()
    }

    /// The index in a column of the word for a row of the tile. Of 16, a thread has a run of one
    /// row of a wgmma or two columns in each half, and interleaving puts those runs side by side.
    pub fn word_of(&self, row: u32) -> u32 {
        if !self.is_interleaved {
            return row / self.granule;
        }
        let (run, half, within) = (self.run(), row / 8 % 2, row % 8);
        row / 16 * 16 + (within / run * 2 + half) * run + within % run
    }

    pub fn run(&self) -> u32 {
        if self.is_of_rows { 1 } else { 2 }
    }
}

/// All the scales of a stage.
#[derive(Clone, Debug)]
pub struct ScalePlan {
    pub staged: Vec<StagedScales>,
    /// The bytes a stage.
    pub bytes: u32,
    pub warps: u32,
}

impl ScalePlan {
    /// `alignments` are what each side's first row of a tile is always a multiple of.
    pub fn new(
        arithmetic: &Arithmetic,
        tile: Tile,
        row_side: Side,
        routes: [Route; 2],
        alignments: [u32; 2],
    ) -> Self {
        let (mut staged, mut bytes) = (Vec::new(), 0);
        for side in Side::BOTH {
            let operand = side.of(arithmetic.operands);
            let (Some(role), Some(dtype)) = (arithmetic.role(side), operand.scale.dtype()) else {
                continue;
            };
            if role == ScaleRole::Folded && side.of(routes) == Route::Expanded {
                continue;
            }
            let block_rows = operand.scale.block_rows().unwrap_or(1);
            let granule = match block_rows < least_granule(arithmetic.mma, side == row_side) {
                true => 1,
                false => block_rows.min(1 << side.of(alignments).trailing_zeros()),
            };
            let rows = side.rows(tile) / granule;
            let mut scales = StagedScales {
                side,
                operand,
                dtype,
                role,
                granule,
                rows,
                columns: 1,
                is_interleaved: false,
                is_of_rows: side == row_side,
                offset: bytes,
            };
            let blocks = operand.scale.grid(1, tile.k)[1];
            scales.columns = blocks.div_ceil(scales.scales_per_word());
            // The lanes of a warp then take a multiple of 16 rows at a time.
            scales.is_interleaved = granule == 1
                && rows.is_multiple_of(16)
                && scales.columns <= 2
                && role != ScaleRole::Folded;
            bytes += scales.columns * scales.pitch();
            staged.push(scales);
        }
        let words: u32 = staged
            .iter()
            .map(|it| it.rows * it.columns * it.scales_per_word())
            .sum();
        let warps = words.div_ceil(WORDS_A_WARP);
        Self {
            staged,
            bytes,
            warps,
        }
    }

    pub fn with_role(&self, role: ScaleRole) -> impl Iterator<Item = &StagedScales> {
        self.staged.iter().filter(move |scales| scales.role == role)
    }

    pub fn has(&self, role: ScaleRole) -> bool {
        self.with_role(role).next().is_some()
    }

    pub fn any_copied(&self) -> bool {
        self.staged.iter().any(|scales| scales.is_copied())
    }

    /// Whether any go through registers.
    pub fn any_converted(&self) -> bool {
        self.staged.iter().any(|scales| !scales.is_copied())
    }

    /// Each lane arrives on a stage's barrier once for its copies, and once for its stores.
    pub fn arrivals(&self) -> u32 {
        self.warps * WARP_THREADS * (u32::from(self.any_copied()) + u32::from(self.any_converted()))
    }
}

/// Blocks of fewer rows than this are staged with a word for each row. The lanes of a warp span 8
/// rows or columns of an MMA, and must find the same word. So must the warps across an `mma.sync`
/// kernel's tile, for their first columns.
fn least_granule(mma: MmaKind, is_of_rows: bool) -> u32 {
    match mma == MmaKind::Wgmma || is_of_rows {
        true => 8,
        false => MOST_WARPS * PIECE_SIDE,
    }
}
