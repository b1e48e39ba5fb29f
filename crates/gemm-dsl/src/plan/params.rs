//! Kernel parameters. The emitter declares a plan's list of them, and the launcher fills it.

use crate::ptx::ParamKind;

macro_rules! params {
    ($($(#[$doc:meta])* $variant:ident: $kind:ident = $name:literal,)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Param {
            $($(#[$doc])* $variant,)*
        }

        impl Param {
            pub fn declaration(self) -> (&'static str, ParamKind) {
                match self {
                    $(Self::$variant => ($name, ParamKind::$kind),)*
                }
            }
        }
    };
}

params! {
    MapA: TensorMap = "map_a",
    MapB: TensorMap = "map_b",
    /// The output, in boxes of one full chunk.
    MapOut: TensorMap = "map_out",
    /// The output, in boxes of the narrower chunk that ends a tile's rows.
    MapOutTail: TensorMap = "map_out_tail",
    Out: U64 = "out",
    /// In bytes, as every pitch is.
    OutPitch: U64 = "out_pitch",
    /// The first slot of partial sums in the workspace.
    Partials: U64 = "partials",
    M: U32 = "m",
    N: U32 = "n",
    /// A chunk that ends within this many columns may be stored by TMA.
    TmaColumns: U32 = "tma_columns",
    /// A unit that ends within this many columns may be stored as one vector.
    VectorColumns: U32 = "vector_columns",
    /// The K blocks from one deferred store to the next.
    StoreSpacing: U32 = "store_spacing",
    /// The K blocks to bring into L2 while the kernel before still runs.
    Prefetch: U32 = "prefetch_blocks",

    // The fields of `Partition`.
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
    SlotRows: U32 = "slot_rows",

    /// The sides of a cluster tile in this launch.
    TileRows: U32 = "tile_rows",
    TileColumns: U32 = "tile_columns",
    /// 1 if the slot of a piece is its span plus its tile, and 0 if it is just its span.
    SlotSkew: U32 = "slot_skew",
    /// The lanes that share a unit.
    Sharers: U32 = "sharers",
    CtasPerTile: U32 = "ctas_per_tile",

    Source: U64 = "source",
    SourcePitch: U64 = "source_pitch",
    Target: U64 = "target",
    TargetPitch: U64 = "target_pitch",
    Lines: U32 = "lines",
    /// The elements to read from each line. The rest of the target's line becomes zero.
    SourceLength: U32 = "source_length",
    TargetLength: U32 = "target_length",
    /// The segments of a line.
    Segments: U32 = "segments",
}

impl Param {
    pub fn name(self) -> &'static str {
        self.declaration().0
    }
}
