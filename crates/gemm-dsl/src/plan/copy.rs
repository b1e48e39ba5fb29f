//! The ways to copy an operand before a multiplication.

use arrayvec::ArrayVec;

use super::{Arithmetic, CopyParam, Route, ScaleField, ScaleRole};
use crate::format::{DType, OperandFormat, Pieces, Scale, ScaleLayout};
use crate::spec::{Batch, Major, Side, Spec};
use crate::target::{TMA_ALIGNMENT, WARP_THREADS};

/// A way to copy an operand into the workspace, in a form that can be loaded. Each warp
/// copies one *segment* of a few lines.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CopyPlan {
    /// Aligns lines of elements of this many bytes.
    Repack(u32),
    /// Turns lines of such elements into columns.
    Transpose(u32),
    /// Decodes narrow elements to a 16-bit type, and folds in the operand's scales if it has any.
    Expand(OperandFormat, DType),
    /// Puts the K of an `a` with elements of this many bytes in the order of packed weights.
    Sort(u32, Major),
    /// The same for the rows of `a` that a list picks, since each expert may have an order of its own.
    GatherAndSort(u32),
    /// Splits f32 values into pieces.
    Split(Pieces, Lines),
    /// Copies nothing, but finds the scale of each row for a split that has those.
    Measure(Lines),
}

/// What an operand's lines run along.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lines {
    AlongK,
    AcrossK,
}

impl CopyPlan {
    /// Copying nothing leaves zeros.
    pub(crate) const CLEAR: Self = Self::Repack(2);
    /// The values of a line that each lane expands: one vector of the result.
    pub(crate) const VALUES: u32 = 8;

    /// The adjacent values that each lane splits, and the lines in which it does.
    pub(crate) const SPLIT: [u32; 2] = [4, 8];

    /// The copy of an operand. One that could be read in place needs it only if it is unaligned.
    pub(crate) fn of(arithmetic: &Arithmetic, side: Side, route: Route) -> Option<Self> {
        let mut operand = side.of(arithmetic.operands);
        Some(match route {
            Route::Packed => return None,
            Route::Direct | Route::Decoded => Self::Repack(operand.dtype.bytes()),
            Route::Transposed => Self::Transpose(operand.dtype.bytes()),
            Route::Split(pieces) if operand.is_mn_major => Self::Split(pieces, Lines::AcrossK),
            Route::Split(pieces) => Self::Split(pieces, Lines::AlongK),
            Route::Expanded => {
                // A global scale is applied to the accumulators.
                (operand.scale, operand.scale_layout) = match operand.scale {
                    _ if arithmetic.role(side) != Some(ScaleRole::Folded) => Default::default(),
                    Scale::NVFP4_SINGLE_SCALE => (Scale::NVFP4, operand.scale_layout),
                    scale => (scale, operand.scale_layout),
                };
                Self::Expand(operand, side.of(arithmetic.inputs))
            }
        })
    }

    /// The copy that `a` needs if `b` was packed from act-order.
    pub(crate) fn sort(spec: &Spec) -> Self {
        match spec.gathers {
            true => Self::GatherAndSort(spec.precision.a.bytes()),
            false => Self::Sort(spec.precision.a.bytes(), spec.layout.a),
        }
    }

    /// What must run before it.
    pub(crate) fn measure(self) -> Option<Self> {
        match self {
            Self::Split(Pieces::TwoF16, lines) => Some(Self::Measure(lines)),
            _ => None,
        }
    }

    pub(crate) fn sorts(self) -> bool {
        matches!(self, Self::Sort(..) | Self::GatherAndSort(_))
    }

    pub(crate) fn name(self) -> String {
        match self {
            Self::Sort(..) | Self::GatherAndSort(_) => "sort".to_owned(),
            Self::Split(pieces, Lines::AlongK) => format!("split_{pieces}"),
            Self::Split(pieces, Lines::AcrossK) => format!("split_{pieces}_mn_major"),
            Self::Measure(Lines::AlongK) => "measure".to_owned(),
            Self::Measure(Lines::AcrossK) => "measure_mn_major".to_owned(),
            Self::Repack(1) => "repack_bytes".to_owned(),
            Self::Repack(2) => "repack".to_owned(),
            Self::Repack(bytes) => format!("repack_f{}", 8 * bytes),
            Self::Transpose(1) => "transpose".to_owned(),
            Self::Transpose(bytes) => format!("transpose_f{}", 8 * bytes),
            Self::Expand(operand, to) => {
                let mut name = format!("expand_{}", operand.dtype);
                if operand.scale != Scale::NONE {
                    name += &format!("_{}", operand.scale);
                }
                if operand.scale_layout == ScaleLayout::Swizzled {
                    name += "_swizzled";
                }
                let major = if operand.is_mn_major { "_mn_major" } else { "" };
                format!("{name}{major}_{to}")
            }
        }
    }

    /// The lines that a warp takes, and the stored elements of each.
    pub(crate) fn segment(self) -> [u32; 2] {
        match self {
            // Each lane takes a word, or an f64. Where lines are short, a warp takes more of them.
            Self::Repack(bytes) => [8, WARP_THREADS * (4 / bytes).max(1)],
            Self::Sort(..) | Self::GatherAndSort(_) => [1, 4 * WARP_THREADS],
            // Each of its rows takes an atomic for every segment, so those are long.
            Self::Measure(Lines::AcrossK) => [4 * Self::SPLIT[1], Self::SPLIT[0] * WARP_THREADS],
            Self::Split(..) | Self::Measure(_) => [Self::SPLIT[1], Self::SPLIT[0] * WARP_THREADS],
            // Each lane writes whole sectors.
            Self::Transpose(_) => [32, WARP_THREADS],
            Self::Expand(operand, _) => [4, WARP_THREADS * Self::VALUES / operand.dtype.packing()],
        }
    }

    /// Each launch asks for these, so they are not on the heap.
    pub(crate) fn params(self, batch: Batch) -> ArrayVec<CopyParam, 19> {
        use CopyParam::*;
        let mut params = ArrayVec::from_iter([Source, SourcePitch, Target, TargetPitch]);
        params.extend([Lines, SourceLength, Segments, FirstCta]);
        match self {
            Self::Repack(_) => params.extend([TargetLength, Spans, SpanBits]),
            Self::Transpose(_) => {}
            Self::Expand(..) => params.push(VectorLength),
            Self::Split(..) | Self::Measure(_) => params.extend([VectorLength, Notes]),
            Self::Sort(..) => params.extend([Order, OrderStride]),
            Self::GatherAndSort(_) => {
                params.extend([Order, OrderStride, Gather, GatherStride, SourceRows]);
                params.extend((batch == Batch::Strided).then_some(GatherBatchStride));
            }
        }
        if self.sorts() && batch == Batch::Grouped {
            params.extend([LastOrder, GroupEnds]);
        }
        let is_batched = batch != Batch::Single;
        if is_batched {
            params.extend([SourceStride, TargetStride, CtasPerBatch]);
        }
        if let Self::Expand(operand, _) = self
            && operand.scale.is_micro()
        {
            params.extend(ScaleField::needed(operand, is_batched).map(CopyParam::Scale));
        }
        params
    }

    /// The pitch of a copy. Long lines start on cache lines, which TMA reads faster.
    pub(crate) fn pitch_bytes(line_bytes: u64) -> u64 {
        line_bytes.next_multiple_of(if line_bytes > 512 {
            128
        } else {
            TMA_ALIGNMENT.into()
        })
    }
}
