//! Kernel parameters. The plan of each part lists those that it reads, `codegen` declares them,
//! and `launch/arguments.rs` gives each its value. Every pitch and stride is in bytes.

use std::collections::BTreeSet;

use super::{ConstOrParam, Summand};
use crate::format::{OperandFormat, ScaleLayout};
use crate::ptx::ParamKind;
use crate::spec::Side;

/// Defines an enum of parameters, with the kind and the name that each has in PTX.
macro_rules! params {
    (
        $(#[$enum_doc:meta])* enum $enum:ident;
        $($(#[$doc:meta])* $variant:ident $(($($field:ident: $type:ty),*))?: $kind:ident = $name:expr,)*
    ) => {
        $(#[$enum_doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
        pub enum $enum {
            $($(#[$doc])* $variant $(($($type),*))?,)*
        }

        impl $enum {
            pub fn declaration(self) -> (&'static str, ParamKind) {
                match self {
                    $(Self::$variant $(($($field),*))? => ($name, ParamKind::$kind),)*
                }
            }

            pub fn name(self) -> &'static str {
                self.declaration().0
            }
        }
    };
}

pub(super) use params;

params! {
    /// A parameter of a kernel that multiplies, or of another that runs or finishes an epilogue.
    enum Param;

    Map(side: Side): TensorMap = side.of(["map_a", "map_b"]),
    /// The operand again, in boxes of the rows that are left at its end.
    MapTail(side: Side): TensorMap = side.of(["map_a_tail", "map_b_tail"]),
    /// The output, in boxes of one full chunk.
    MapOut: TensorMap = "map_out",
    /// The output, in boxes of the narrower chunk that ends a tile's rows.
    MapOutTail: TensorMap = "map_out_tail",

    // The problem.
    M: U32 = "m",
    N: U32 = "n",
    K: U32 = "k",
    /// The batches, or the experts.
    Batches: U32 = "batches",

    // The scheduler's. `Partition` defines the terms.
    TilesM: U32 = "tiles_m",
    TilesN: U32 = "tiles_n",
    RunsAlongRows: U32 = "runs_along_rows",
    Band: U32 = "band",
    Blocks: U32 = "blocks",
    Items: U32 = "items",
    Splits: U32 = "splits",
    WholeTiles: U32 = "whole_tiles",
    TileLength: U32 = "tile_length",
    SpanLength: U32 = "span_length",
    Spans: U32 = "spans",
    /// The reciprocal, as `ptx::reciprocal` makes it, of the tiles of a full band.
    OverBandTiles: U64 = "over_band_tiles",
    /// Those of the tiles across such a band, and across a narrower one at the edge.
    OverBand: U64 = "over_band",
    OverLastBand: U64 = "over_last_band",
    OverBatchTiles: U64 = "over_batch_tiles",
    OverTiles: U64 = "over_tiles",
    OverSplits: U64 = "over_splits",
    GroupEnds: U64 = "group_ends",

    // The launch tile's.
    Extent(side: Side): U32 = side.of(["cta_rows", "cta_columns"]),
    /// The CTAs that share an operand's loads, and those that share either's, as exponents of two.
    LogSharers(side: Side): U32 = side.of(["log_sharers_of_a", "log_sharers_of_b"]),
    LogSharingCtas: U32 = "log_sharing_ctas",
    /// The sides of a cluster tile.
    TileRows: U32 = "tile_rows",
    TileColumns: U32 = "tile_columns",

    // The mainloop's.
    BoxLines(side: Side): U32 = side.of(["box_lines_a", "box_lines_b"]),
    Stages: U32 = "stages",
    StageBytes: U32 = "stage_bytes",
    PanelBytes: U32 = "panel_bytes",
    /// The K blocks to bring into L2 while the kernel before still runs.
    Prefetch: U32 = "prefetch_blocks",
    /// How many of a CTA's first K blocks a pause follows, and its nanoseconds.
    PausedBlocks: U32 = "paused_blocks",
    Pause: U32 = "pause_ns",
    /// The last batch of an operand's tensor map, which is its first if it is broadcast.
    LastBatch(side: Side): U32 = side.of(["last_batch_a", "last_batch_b"]),
    /// 1 if the scales to fold into `b` come in aligned pairs along K, which one load can take.
    PairedScales: U32 = "paired_scales",
    /// Where an operand lies, if it has no tensor map.
    Operand(side: Side): U64 = side.name(),
    Pitch(side: Side): U64 = side.of(["a_pitch", "b_pitch"]),
    BatchStride(side: Side): U64 = side.of(["a_stride", "b_stride"]),
    /// The list of the rows of `a` to gather, and how many rows there are to pick from.
    Gather: U64 = "gather",
    GatherStride: U64 = "gather_stride",
    GatherBatchStride: U64 = "gather_batch_stride",
    SourceRows: U32 = "source_rows",
    /// 1 if the sort kernel has put those rows in the product's order.
    IsSorted: U32 = "is_sorted",
    /// The zeros that follow packed weights.
    PackedZeros: U64 = "packed_zeros",
    Scale(side: Side, field: ScaleField): U64 = field.name(Some(side)),
    GlobalScale(side: Side): U64 = side.of(["global_scale_a", "global_scale_b"]),
    GlobalScaleStride(side: Side): U64 = side.of(["global_scale_a_stride", "global_scale_b_stride"]),

    // The epilogue's.
    Out: U64 = "out",
    OutPitch: U64 = "out_pitch",
    /// From one batch to the next.
    OutStride: U64 = "out_stride",
    /// The first slot of split-K partials in the workspace.
    Partials: U64 = "partials",
    SlotRows: U32 = "slot_rows",
    /// The parts of reductions in the workspace.
    Parts: U64 = "parts",
    /// Half of N, where the epilogue takes pairs.
    Pairs: U32 = "pairs",
    /// A chunk that ends within this many columns may be stored by TMA.
    TmaColumns: U32 = "tma_columns",
    /// The K blocks from one deferred store to the next.
    StoreSpacing: U32 = "store_spacing",

    // The reduce kernel's.
    /// 1 if the slot of a portion is its span plus its tile, and 0 if it is just its span.
    SlotSkew: U32 = "slot_skew",
    /// The lanes that share a unit.
    Sharers: U32 = "sharers",
    CtasPerTile: U32 = "ctas_per_tile",

    // A combination's.
    Summand(matrix: Summand): U64 = matrix.name(),
    SummandPitch(matrix: Summand): U64 = matrix.pitch_name(),
    ResultRows: U32 = "result_rows",
    /// 1 if every run of four results is whole and aligned.
    WholeRuns: U32 = "whole_runs",
}

params! {
    /// A parameter of the copy of one operand.
    enum CopyParam;

    Source: U64 = "source",
    SourcePitch: U64 = "source_pitch",
    SourceStride: U64 = "source_stride",
    Target: U64 = "target",
    TargetPitch: U64 = "target_pitch",
    TargetStride: U64 = "target_stride",
    Scale(field: ScaleField): U64 = field.name(None),
    /// The first of the CTAs that make this copy.
    FirstCta: U32 = "first_cta",
    CtasPerBatch: U32 = "ctas_per_batch",
    Lines: U32 = "lines",
    /// The elements to read from each line. The rest of the target's line becomes zero.
    SourceLength: U32 = "source_length",
    TargetLength: U32 = "target_length",
    /// The lines that a warp repacks side by side, and the exponent of two of the elements that each has room for.
    Spans: U32 = "spans",
    SpanBits: U32 = "span_bits",
    /// The elements of a line that may be read as aligned vectors.
    VectorLength: U32 = "vector_length",
    /// What the split of this operand notes of its values: its range, or the scales of its rows.
    Notes: U64 = "notes",
    /// The segments of a line.
    Segments: U32 = "segments",
    /// The source's k for each of the target's, and the last batch or expert that has an order of its own.
    Order: U64 = "order",
    OrderStride: U64 = "order_stride",
    LastOrder: U32 = "last_order",
    /// The source's line for each of the target's, and how many lines there are to pick from.
    Gather: U64 = "gather",
    GatherStride: U64 = "gather_stride",
    GatherBatchStride: U64 = "gather_batch_stride",
    SourceRows: U32 = "source_rows",
    GroupEnds: U64 = "group_ends",
}

params! {
    /// A parameter of a kernel that runs only on some data.
    enum GuardParam;

    /// The ranges of the operands' values, or 0 if it is to run whatever they are.
    Ranges: U64 = "ranges",
    /// 1 if it runs where the pieces can carry those, and 0 if it runs where they cannot.
    ForPieces: U32 = "for_pieces",
}

params! {
    /// A parameter of the kernel that packs `b`.
    enum PackParam;

    Source: U64 = "source",
    SourcePitch: U64 = "source_pitch",
    SourceStride: U64 = "source_stride",
    N: U32 = "n",
    K: U32 = "k",
    /// 1 if there is an order, which gives the stored k of each packed one.
    IsSorted: U32 = "is_sorted",
    Order: U64 = "order",
    OrderStride: U64 = "order_stride",
    Scale(field: ScaleField): U64 = field.name(None),
    GlobalScale(field: ScaleField): U64 =
        ["global", "global_row_stride", "global_column_stride", "global_batch_stride"][field as usize],
    Zeros(field: ScaleField): U64 =
        ["zero", "zero_row_stride", "zero_column_stride", "zero_batch_stride"][field as usize],
    /// A word that is given any zero point which no code can equal.
    BadZero: U64 = "bad_zero",
    /// The parts of the packed weights.
    Target: U64 = "target",
    FinalScales: U64 = "final_scales",
    FinalScaleStride: U64 = "final_scale_stride",
    KeptOrder: U64 = "kept_order",
    /// The packed tiles across N, of a batch, and in all.
    Strips: U32 = "strips",
    BatchTiles: U32 = "batch_tiles",
    Tiles: U32 = "tiles",
}

/// One of the parameters that locate a grid of scales.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum ScaleField {
    Address,
    /// In a swizzled grid, this leads from one row of atoms to the next.
    RowStride,
    ColumnStride,
    BatchStride,
}

impl ScaleField {
    pub const ALL: [Self; 4] = [
        Self::Address,
        Self::RowStride,
        Self::ColumnStride,
        Self::BatchStride,
    ];

    /// Its name for an operand, or in a kernel that has only one.
    pub fn name(self, side: Option<Side>) -> &'static str {
        let [a, b, lone] = match self {
            Self::Address => ["scale_a", "scale_b", "scale"],
            Self::RowStride => [
                "scale_a_row_stride",
                "scale_b_row_stride",
                "scale_row_stride",
            ],
            Self::ColumnStride => [
                "scale_a_column_stride",
                "scale_b_column_stride",
                "scale_column_stride",
            ],
            Self::BatchStride => [
                "scale_a_batch_stride",
                "scale_b_batch_stride",
                "scale_batch_stride",
            ],
        };
        side.map_or(lone, |side| side.of([a, b]))
    }

    /// Those that a kernel reads to find any scale of an operand.
    pub fn needed(operand: OperandFormat, has_batches: bool) -> impl Iterator<Item = Self> {
        let has_columns =
            operand.scale.block_depth().is_some() && operand.scale_layout == ScaleLayout::Strided;
        [Self::Address, Self::RowStride]
            .into_iter()
            .chain(has_columns.then_some(Self::ColumnStride))
            .chain(has_batches.then_some(Self::BatchStride))
    }
}

impl Param {
    /// M or N.
    pub fn rows(side: Side) -> Self {
        side.of([Self::M, Self::N])
    }

    /// The columns of a matrix that has one for each `pairing` of the product's.
    pub fn columns(pairing: u32) -> Self {
        if pairing > 1 { Self::Pairs } else { Self::N }
    }
}

/// The parameters that a kernel reads. Each costs host time at every launch, so it has no others.
#[derive(Default)]
pub struct ParamSet(BTreeSet<Param>);

impl ParamSet {
    pub fn add(&mut self, params: impl IntoIterator<Item = Param>) {
        self.0.extend(params);
    }

    pub fn add_if(&mut self, is_read: bool, params: impl IntoIterator<Item = Param>) {
        self.add(params.into_iter().filter(|_| is_read));
    }

    /// Adds those of these numbers that are parameters.
    pub fn add_varying(&mut self, numbers: impl IntoIterator<Item = ConstOrParam>) {
        for number in numbers {
            if let ConstOrParam::Param(param) = number {
                self.0.insert(param);
            }
        }
    }

    /// In the order of their definition, which has the tensor maps and their wide alignment first.
    pub fn into_list(self) -> Vec<Param> {
        self.0.into_iter().collect()
    }
}
