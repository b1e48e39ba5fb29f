//! The decision, on the device, between the two ways to multiply `f32`.
//!
//! The kernels that split the operands note the range of each one's values. Both ways are then launched,
//! and each of their kernels begins with a *guard*, which ends it unless the ranges call for its way.

use super::{CopyKernel, CopyPlan, GuardParam, KernelPlan, ModulePlan, Plan};
use crate::format::Pieces;

/// The range of an operand is two words, which start as zeros and only grow: the largest exponent field
/// of its values, and the complement of the least among those that are not zero.
pub struct Range;

impl Range {
    pub const BYTES: u32 = 8;
    const BIAS: u32 = 127;
    /// The largest exponent field, by which the least is complemented.
    pub const FIELD: u32 = 255;

    /// Most data lie within 2^±24, and are not noted, so that few warps contend for the words. The
    /// guard takes every range to reach that far.
    pub const USUAL: [u32; 2] = [Self::BIAS + 24, Self::FIELD - (Self::BIAS - 24)];

    /// The most that the two ranges may come to together, for the pieces to carry them.
    ///
    /// Exponents that add up to at most 93 keep 2^31 products from overflowing. Exponents that add up to
    /// at least −102 make every product of pieces a multiple of 2^−148, so none is lost to underflow. As
    /// each range has the usual one, no piece is then subnormal, infinite or NaN either.
    pub const LIMITS: [u32; 2] = [2 * Self::BIAS + 93, 2 * (Self::FIELD - Self::BIAS) + 102];
}

impl GuardParam {
    pub const ALL: [Self; 2] = [Self::Ranges, Self::ForPieces];
}

impl KernelPlan {
    /// Whether there are data that it must leave to another kernel.
    pub(crate) fn needs_standby(&self) -> bool {
        self.mainloop.arithmetic.pieces == Some(Pieces::ThreeBf16)
    }
}

impl Plan {
    /// Whether a kernel has a guard, whose parameters follow its own.
    pub(crate) fn guards(&self, module: &ModulePlan) -> bool {
        let serves_both_ways = matches!(
            module,
            ModulePlan::Copy(CopyKernel([Some(CopyPlan::Split(..)), _]))
                | ModulePlan::Elementwise(_)
                | ModulePlan::Finish(_)
        );
        let never_stands_by = matches!(module, ModulePlan::Small(_));
        !serves_both_ways && !never_stands_by && self.family().any(KernelPlan::needs_standby)
    }
}
