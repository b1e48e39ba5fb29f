//! The cost model.

use super::{Partition, TiledPlan};
use crate::Shape;
use crate::hardware::Machine;

/// The model.
#[derive(Clone, Copy, Debug)]
pub struct CostModel;

impl CostModel {
    /// x
    pub const H100: Self = Self;

    pub(super) fn time(
        &self,
        plan: &TiledPlan,
        _: Shape,
        partition: &Partition,
        machine: Machine,
    ) -> f64 {
        let waves = partition
            .items
            .div_ceil(machine.resident_clusters(plan.sharing_ctas()).into())
            as f64;
        waves
            * f64::from(partition.blocks / partition.splits + 4)
            * f64::from(plan.shared.stage_bytes)
            + f64::from(partition.splits) * 9e3
    }
}
