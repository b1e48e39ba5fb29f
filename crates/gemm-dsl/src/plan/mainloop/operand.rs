//! How one operand's part of a stage lies in shared memory, and which CTA loads what.

use crate::format::{DType, PackedFormat};
use crate::target::MMA_DEPTH_BYTES;

/// The lines over which a swizzle pattern repeats.
const ATOM_LINES: u32 = 8;
/// A TMA box starts at a multiple of this in shared memory. The swizzle goes by addresses, so it may
/// start amid the pattern.
const BOX_ALIGNMENT: u32 = 128;

/// A tile is a row of *panels*. A panel is as wide as the swizzle, along the dimension that is
/// contiguous in global memory, and its *lines* run over the other dimension. A panel of packed
/// weights is one packed tile of each strip, with no swizzle, and a line is a row's share of its bytes.
#[derive(Clone, Copy, Debug)]
pub struct OperandTile {
    pub dtype: DType,
    /// Whether M or N is the contiguous dimension, and not K.
    pub is_mn_major: bool,
    pub is_packed: bool,
    /// Where the tile starts in a stage.
    pub offset: u32,
    pub swizzle_bytes: u32,
    pub panels: u32,
    pub lines: u32,
    /// The CTAs of a cluster that need this same tile.
    pub sharers: u32,
    /// Each loading CTA takes one of this many runs of lines...
    pub line_parts: u32,
    /// ...in one of this many runs of panels.
    pub panel_parts: u32,
}

impl OperandTile {
    /// `rows` is the tile's M or N, and `depth` its K in stored elements.
    pub fn new(dtype: DType, is_mn_major: bool, (rows, depth): (u32, u32), sharers: u32) -> Self {
        let (width, lines) = if is_mn_major {
            (rows, depth)
        } else {
            (depth, rows)
        };
        let width_bytes = width * dtype.bytes();
        let swizzle_bytes = 1 << width_bytes.trailing_zeros().min(7);
        let panels = width_bytes / swizzle_bytes;
        let runs = lines * swizzle_bytes / BOX_ALIGNMENT;
        let divisors = |of: u32| (1..=sharers).filter(move |divisor| of.is_multiple_of(*divisor));
        // As many CTAs load as can take equal parts, and with the largest boxes.
        let (panel_parts, line_parts) = divisors(panels)
            .flat_map(|across| divisors(runs).map(move |down| (across, down)))
            .filter(|(across, down)| across * down <= sharers)
            .max_by_key(|&(across, down)| (across * down, across))
            .unwrap_or((1, 1));
        Self {
            dtype,
            is_mn_major,
            is_packed: false,
            offset: 0,
            swizzle_bytes,
            panels,
            lines,
            sharers,
            line_parts,
            panel_parts,
        }
    }

    /// The same for packed weights, whose `depth` counts values.
    pub fn packed(format: PackedFormat, (rows, depth): (u32, u32), sharers: u32) -> Self {
        let whole = Self {
            dtype: DType::U8,
            is_mn_major: false,
            is_packed: true,
            offset: 0,
            swizzle_bytes: format.tile_bytes() / PackedFormat::STRIP,
            panels: depth / PackedFormat::DEPTH,
            lines: rows,
            sharers,
            line_parts: 1,
            panel_parts: 1,
        };
        whole.cut_to(rows, sharers)
    }

    /// The same panels with so many rows, which so many CTAs load by runs of lines.
    pub fn cut_to(self, rows: u32, sharers: u32) -> Self {
        let lines = if self.is_mn_major { self.lines } else { rows };
        let runs = match self.is_packed {
            true => lines / PackedFormat::STRIP,
            false => lines * self.swizzle_bytes / BOX_ALIGNMENT,
        };
        let line_parts = (1..=sharers).rfind(|&parts| runs.is_multiple_of(parts));
        Self {
            lines,
            sharers,
            line_parts: line_parts.unwrap_or(1),
            panel_parts: 1,
            ..self
        }
    }

    pub fn has_boxes_of_any_lines(&self) -> bool {
        self.swizzle_bytes == BOX_ALIGNMENT
    }

    pub fn bytes(&self) -> u32 {
        self.panels * self.panel_bytes()
    }

    /// Its K, in stored elements.
    pub fn depth(&self) -> u32 {
        if self.is_mn_major {
            self.lines
        } else {
            self.panels * self.box_size()[0]
        }
    }

    pub fn panel_bytes(&self) -> u32 {
        self.lines * self.swizzle_bytes
    }

    /// The sharers that load a part. Any others only receive.
    pub fn loaders(&self) -> u32 {
        self.panel_parts * self.line_parts
    }

    /// The TMA boxes that each of them loads.
    pub fn boxes(&self) -> u32 {
        self.panels / self.panel_parts
    }

    /// One TMA box in elements, the contiguous side first.
    pub fn box_size(&self) -> [u32; 2] {
        [
            self.swizzle_bytes / self.dtype.bytes(),
            self.lines / self.line_parts,
        ]
    }

    /// Where in the tile a row starts. It must be a multiple of 8, or start a panel if MN-major.
    pub fn row_offset(&self, row: u32) -> u32 {
        match self.is_mn_major {
            true => row * self.dtype.bytes() / self.swizzle_bytes * self.panel_bytes(),
            false => row * self.swizzle_bytes,
        }
    }

    /// Where the wgmma of the given step along K starts to read: its panel, and the bytes into that.
    pub fn step_place(&self, step: u32) -> (u32, u32) {
        let depth_bytes = step * MMA_DEPTH_BYTES;
        match self.is_mn_major {
            true => (0, depth_bytes / self.dtype.bytes() * self.swizzle_bytes),
            false => (
                depth_bytes / self.swizzle_bytes,
                depth_bytes % self.swizzle_bytes,
            ),
        }
    }

    /// A wgmma descriptor with no address in it, as its low and high words.
    pub fn descriptor_words(&self) -> [u32; 2] {
        // The leading offset is unused when K is contiguous.
        let leading_offset = if self.is_mn_major {
            self.panel_bytes()
        } else {
            16
        };
        let stride_offset = ATOM_LINES * self.swizzle_bytes;
        let mode = 8 - self.swizzle_bytes.ilog2();
        [
            (leading_offset / 16) << 16,
            (mode << 30) | (stride_offset / 16),
        ]
    }
}
