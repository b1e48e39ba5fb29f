//! Kernel parameters. The emitter declares a plan's list of them, and the launcher fills it.

use crate::ptx::ParamKind;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Param {
    MapA,
    MapB,
    /// The output, in boxes of one full chunk.
    MapOut,
    /// The output, in boxes of the narrower chunk that ends a tile's rows.
    MapOutTail,
    M,
    N,
    /// The fields of [`super::Tiling`].
    TilesM,
    TilesN,
    Band,
    Blocks,
    /// The K blocks from one deferred store to the next.
    StoreSpacing,
}

impl Param {
    pub fn declaration(self) -> (&'static str, ParamKind) {
        match self {
            Self::MapA => ("map_a", ParamKind::TensorMap),
            Self::MapB => ("map_b", ParamKind::TensorMap),
            Self::MapOut => ("map_out", ParamKind::TensorMap),
            Self::MapOutTail => ("map_out_tail", ParamKind::TensorMap),
            Self::M => ("m", ParamKind::U32),
            Self::N => ("n", ParamKind::U32),
            Self::TilesM => ("tiles_m", ParamKind::U32),
            Self::TilesN => ("tiles_n", ParamKind::U32),
            Self::Band => ("band", ParamKind::U32),
            Self::Blocks => ("blocks", ParamKind::U32),
            Self::StoreSpacing => ("store_spacing", ParamKind::U32),
        }
    }

    pub fn name(self) -> &'static str {
        self.declaration().0
    }
}
