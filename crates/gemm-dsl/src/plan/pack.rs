//! The kernel that packs `b`.

use super::{Arithmetic, PackParam, ScaleField};
use crate::format::{OperandFormat, PackedFormat};
use crate::spec::{Side, Spec};

/// The kernel that packs a declaration's `b`, once, before any launch.
#[derive(Clone, Copy, Debug)]
pub struct PackPlan {
    /// How the weights are stored, and what they become.
    pub(crate) operand: OperandFormat,
    pub(crate) format: PackedFormat,
    /// Whether they may come with an order for their K.
    pub(crate) may_sort: bool,
}

impl PackPlan {
    pub(crate) fn of(spec: &Spec) -> Option<Self> {
        Some(Self {
            operand: spec.operand(Side::B),
            format: Arithmetic::of(spec).packed?,
            may_sort: spec.allows_act_order(),
        })
    }

    /// It runs once, so it takes them all, whether it reads them or not.
    pub(crate) fn params() -> impl Iterator<Item = PackParam> {
        use PackParam::*;
        let source = [
            Source,
            SourcePitch,
            SourceStride,
            N,
            K,
            IsSorted,
            Order,
            OrderStride,
        ];
        let target = [
            BadZero,
            Target,
            FinalScales,
            FinalScaleStride,
            KeptOrder,
            Strips,
            BatchTiles,
            Tiles,
        ];
        let grids = [Scale, GlobalScale, Zeros].map(|grid| ScaleField::ALL.map(grid));
        source
            .into_iter()
            .chain(grids.into_iter().flatten())
            .chain(target)
    }
}
