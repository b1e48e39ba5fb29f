//! Rows of `a` that a list picks. TMA cannot take those, so threads copy them with `cp.async`.

use crate::plan::Param;
use crate::spec::{Batch, Spec};

#[derive(Clone, Copy, Debug)]
pub struct GatherPlan {
    /// Whether the sort kernel may have gathered them already, as it does for weights in act-order.
    pub may_be_sorted: bool,
}

impl GatherPlan {
    pub fn of(spec: &Spec) -> Option<Self> {
        spec.gathers.then(|| Self {
            may_be_sorted: spec.allows_act_order(),
        })
    }

    /// What it takes to read the list.
    pub fn list_params(batch: Batch) -> impl Iterator<Item = Param> {
        let of_batches = (batch == Batch::Strided).then_some(Param::GatherBatchStride);
        [Param::Gather, Param::GatherStride, Param::SourceRows]
            .into_iter()
            .chain(of_batches)
    }
}
