//! The numbers of a quantiser.

use crate::format::{DType, Scale, ScaleLayout};
use crate::plan::Resources;
use crate::spec::Major;
use crate::target::Arch;

/// The least positive e4m3.
pub const LEAST_NVFP4_SCALE: f32 = 1.0 / 512.0;
/// The largest f32, less a margin for the roundings of a scale, its reciprocal and their product.
pub const NEAR_OVERFLOW: f32 = f32::from_bits(f32::MAX.to_bits() - 31);

pub(super) const THREADS: u32 = 256;
/// A *unit* is this many adjacent elements of a row, which one thread holds. No block is shorter.
pub(super) const UNIT: u32 = 16;
/// The units of a thread, whose loads are in flight together.
pub(super) const UNITS: u32 = 4;
/// The side of a CTA's square *tile*. It holds whole blocks, and whole atoms of swizzled scales.
pub(super) const TILE: u32 = 128;
/// The lanes side by side in a row of a tile.
pub(super) const LANES_ACROSS: u32 = TILE / UNIT;
/// The rows of a *band* of a tile, in which each thread has one unit.
pub(super) const BAND: u32 = TILE / UNITS;
/// The start of shared memory, where each thread shares one f32 with the others.
pub(super) const AMAX_BYTES: u32 = THREADS * 4;
/// The bytes that are left out after a unit's worth of a staged tile's columns. The lanes of a row
/// then read from different banks.
pub(super) const SKEW: u32 = 16;

/// How a block's scale follows from *amax*, its largest magnitude.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rule {
    /// An f32: amax over the largest element.
    Amax,
    /// The same, rounded up to a power of two.
    PowerOfTwo,
    /// An e8m0 that gives amax the exponent of the largest element.
    MxOcp,
    /// The least e8m0 under which nothing saturates.
    MxRoundUp,
    /// An e4m3, relative to any global scale.
    Nvfp4,
}

/// One quantiser. `scale` fits `output`, and `rule` gives scales of its type.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Plan {
    /// f16, bf16 or f32.
    pub input: DType,
    /// e4m3, e5m2, e2m1 or i8.
    pub output: DType,
    /// The blocks that share a scale.
    pub scale: Scale,
    /// How their scales are stored.
    pub scale_layout: ScaleLayout,
    /// How they are chosen.
    pub rule: Rule,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kernel {
    /// Quantises a tile of an input in this order.
    Tiles(Major),
    /// Quantises whole rows of a row-major input.
    Rows,
    /// Raises the scale of the whole tensor to what a tile needs.
    TensorAmax,
    /// Likewise the scale of each row of a column-major input.
    RowAmax,
}

impl Kernel {
    pub fn name(self, arch: Arch) -> String {
        let name = match self {
            Self::Tiles(Major::Row) => "quantise_tiles",
            Self::Tiles(Major::Col) => "quantise_col_major",
            Self::RowAmax => "quantise_row_amax",
            Self::Rows => "quantise_rows",
            Self::TensorAmax => "quantise_amax",
        };
        arch.module_name(name)
    }
}

impl Plan {
    /// What each kernel takes, in the order of [`modules`](Self::modules).
    pub fn resources(&self) -> impl Iterator<Item = Resources> {
        let staged = TILE * TILE * self.input.bytes() + LANES_ACROSS * SKEW;
        self.kernels().iter().map(move |kernel| Resources {
            threads: THREADS,
            cluster_size: 1,
            shared_bytes: match kernel {
                Kernel::Tiles(Major::Col) | Kernel::RowAmax => AMAX_BYTES + staged,
                _ => AMAX_BYTES,
            },
        })
    }

    /// Whether one f32 scales the whole tensor: that of `tensor`, or the global one of `nvfp4`.
    pub fn has_tensor_scale(&self) -> bool {
        self.scale.is_per_tensor() || self.scale.has_global()
    }

    /// The kernel for a row-major input, that for a column-major one, and then any amax pass.
    pub(super) fn kernels(&self) -> &'static [Kernel] {
        const BY_ROWS: Kernel = Kernel::Tiles(Major::Row);
        const BY_COLUMNS: Kernel = Kernel::Tiles(Major::Col);
        match self.scale {
            Scale::ROW => &[Kernel::Rows, BY_COLUMNS, Kernel::RowAmax],
            _ if self.has_tensor_scale() => &[BY_ROWS, BY_COLUMNS, Kernel::TensorAmax],
            _ => &[BY_ROWS, BY_COLUMNS],
        }
    }

    /// While some CTAs compute, the others keep the memory busy.
    pub(super) fn ctas_per_sm(&self) -> u32 {
        8 / self.input.bytes()
    }

    /// The bytes of a quantised unit.
    pub(super) fn unit_bytes(&self) -> u32 {
        UNIT / self.output.packing()
    }
}
