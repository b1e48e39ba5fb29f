//! The numbers of the small kernels that run before and after a multiplication.

use super::{
    CombinePlan, OutputPlan, Param, ParamSet, ReductionPlan, Resources, SchedulerPlan,
    SharedLayout, UNIT,
};
use crate::expr::{Body, Epilogue};
use crate::spec::Batch;
use crate::target::WARP_THREADS;

pub const HELPER_THREADS: u32 = 256;

pub(crate) const RESOURCES: Resources = Resources {
    threads: HELPER_THREADS,
    cluster_size: 1,
    shared_bytes: 0,
};

/// A kernel that multiplies nothing, but runs or finishes an epilogue.
#[derive(Clone, Debug)]
pub struct EpilogueKernel {
    pub(crate) output: OutputPlan,
    pub(crate) params: Vec<Param>,
    pub(crate) resources: Resources,
    /// What stands in for the product, if not zeros.
    pub(crate) combine: Option<CombinePlan>,
}

/// The reduce kernel. Several lanes share a unit when it has many portions.
pub struct ReducePlan;

/// The kernel that runs an epilogue on its inputs alone, where K is 0.
pub struct ElementwisePlan;

impl EpilogueKernel {
    /// The kernel that adds split-K partials.
    pub(crate) fn reduce(output: &OutputPlan) -> Self {
        use Param::*;
        let mut params = ParamSet::default();
        SchedulerPlan::add_order_params(output.batch, &mut params);
        params.add(output.params());
        params.add([TileRows, TileColumns, WholeTiles, TileLength, SpanLength]);
        params.add([Partials, SlotRows, SlotSkew, Sharers, CtasPerTile]);
        let resources = Resources {
            shared_bytes: SharedLayout::group_table_bytes(output.batch),
            ..RESOURCES
        };
        Self::new(output, params, resources)
    }

    /// The kernel that finishes reductions, if there are any.
    pub(crate) fn finish(output: &OutputPlan) -> Option<Self> {
        use Param::*;
        output.reductions().next()?;
        let mut params = ParamSet::default();
        params.add([M, Param::columns(output.pairing()), Batches, Parts]);
        params.add_if(output.batch == Batch::Grouped, [GroupEnds]);
        let resources = Resources {
            threads: ReductionPlan::THREADS,
            shared_bytes: ReductionPlan::THREADS * output.accumulator.bytes(),
            ..RESOURCES
        };
        Some(Self::new(output, params, resources))
    }

    /// The kernel for a K of 0, if the epilogue reads a matrix. Others leave that to the kernels that
    /// multiply, as do those whose programs would have to be compiled once more, and those of groups.
    pub(crate) fn without_product(output: &OutputPlan) -> Option<Self> {
        let is_injected = matches!(
            output.closure,
            Some(Epilogue {
                body: Body::Injected(_),
                ..
            })
        );
        let is_of_use = output.has_matrices() && !is_injected;
        let has_tiles = matches!(output.batch, Batch::Single | Batch::Strided);
        (is_of_use && has_tiles).then(|| Self::elementwise(output))
    }

    pub(crate) fn elementwise(output: &OutputPlan) -> Self {
        let mut params = ParamSet::default();
        params.add(output.params().chain([Param::M]));
        Self::new(output, params, RESOURCES)
    }

    fn new(output: &OutputPlan, params: ParamSet, resources: Resources) -> Self {
        let (output, params) = (output.clone(), params.into_list());
        Self {
            output,
            params,
            resources,
            combine: None,
        }
    }
}

impl ElementwisePlan {
    /// The evaluations along a row of a CTA's tile.
    pub(crate) const COLUMNS: u32 = 256;

    /// The units that a thread takes together.
    pub(crate) fn units_a_thread(output: &OutputPlan) -> u32 {
        output.units_at_once(1).min(2)
    }

    /// The rows of that tile.
    pub(crate) fn rows(output: &OutputPlan) -> u32 {
        HELPER_THREADS * UNIT / Self::COLUMNS * Self::units_a_thread(output) * output.unit_rows()
    }
}

impl ReducePlan {
    /// A slot is rows of square blocks, each of which is row-major. A warp holds a block in two
    /// registers, and so writes whole cache lines.
    pub(crate) const BLOCK_SIDE: u32 = 8;
    /// The loads that a thread has in flight.
    pub(crate) const LOADS: u32 = 8;
    pub(crate) const PORTIONS_AT_ONCE: u32 = 4;

    /// Whether a warp's units lie along a row, and not as the slot's blocks do. They are then never shared.
    pub(crate) fn keeps_rows(output: &OutputPlan) -> bool {
        output.alignment() > 1 || output.unit_rows() > 1
    }

    /// Those that make two runs of accumulators, if the epilogue takes several units at once.
    pub(crate) fn units_a_thread(output: &OutputPlan) -> u32 {
        match !output.rolls_units() && output.unit_rows() == 1 {
            true => Self::LOADS / Self::PORTIONS_AT_ONCE / output.pairing(),
            false => 1,
        }
    }

    /// The lanes that share a unit. Two units side by side fill a sector, so at most half a warp.
    /// This fixes the order of the sum, and so it may depend on nothing but the count.
    pub(crate) fn sharers(output: &OutputPlan, portions: u32) -> u32 {
        let most = if Self::keeps_rows(output) {
            1
        } else {
            WARP_THREADS / 2
        };
        portions
            .div_ceil(Self::PORTIONS_AT_ONCE)
            .next_power_of_two()
            .min(most)
    }
}
