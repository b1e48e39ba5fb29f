//! The value of each parameter of the kernel that multiplies, and of the reduce kernel.

use super::Argument::{self, U32, U64};
use super::{Matrix, Problem, TensorMap};
use crate::format::{OperandFormat, ScaleLayout};
use crate::plan::{
    HELPER_THREADS, KernelPlan, OutputPlan, Param, Partition, ReducePlan, ScaleField, Schedule,
    UNIT,
};
use crate::ptx::reciprocal;
use crate::spec::signature::Role;
use crate::spec::{Batch, Side};
use crate::target::TMA_ALIGNMENT;

/// Deferred stores further apart than this many K blocks disturb the loads no less.
const WIDEST_STORE_SPACING: u32 = 4;

/// All that those values depend on.
pub struct Arguments<'a> {
    pub kernel: &'a KernelPlan,
    /// With operands that can be loaded as they are.
    pub problem: &'a Problem<'a>,
    pub partition: &'a Partition,
    /// The address of the slots in the workspace.
    pub partials: u64,
    /// That of the parts of reductions.
    pub parts: u64,
}

impl Arguments<'_> {
    #[inline]
    pub fn value(&self, param: Param) -> Argument {
        let Self {
            kernel,
            problem,
            partition,
            partials,
            parts,
        } = *self;
        let (mainloop, tile) = (&kernel.mainloop, partition.launch_tile);
        let (shape, out) = (problem.shape, &problem.out);
        // None of these is greater than the count of items.
        let over = |divisor: u64| U64(reciprocal(divisor as u32));
        let address = |role| U64(problem.strided(role).map_or(0, |it| it.address));
        match param {
            Param::Map(side) => self.operand_map(side, false),
            Param::MapTail(side) => self.operand_map(side, true),
            Param::MapOut => self.output_map(false),
            Param::MapOutTail => self.output_map(true),

            Param::M
            | Param::N
            | Param::Pairs
            | Param::Batches
            | Param::GroupEnds
            | Param::Out
            | Param::OutPitch
            | Param::OutStride
            | Param::Summand(_)
            | Param::SummandPitch(_)
            | Param::ResultRows
            | Param::WholeRuns
            | Param::Parts
            | Param::Operand(_)
            | Param::Pitch(_)
            | Param::BatchStride(_) => problem.value(param, parts),
            Param::K => U32(mainloop.arithmetic.loaded_depth(shape.k)),

            Param::TilesM => U32(partition.tiles_m),
            Param::TilesN => U32(partition.tiles_n),
            Param::RunsAlongRows => U32(partition.runs_along_rows.into()),
            Param::Band => U32(partition.band),
            Param::Blocks => U32(partition.blocks),
            Param::Items => U32(partition.items as u32),
            Param::Splits => U32(partition.splits),
            Param::WholeTiles => U32(partition.whole_tiles as u32),
            Param::TileLength => U32(partition.tile_length),
            Param::SpanLength => U32(partition.span_length),
            Param::Spans => U32(partition.spans as u32),
            Param::OverBandTiles => over(partition.band_tiles()),
            Param::OverBand => over(partition.band.into()),
            Param::OverLastBand => over(partition.last_band().into()),
            Param::OverBatchTiles => over(partition.batch_tiles()),
            Param::OverTiles => over(partition.tiles()),
            Param::OverSplits => over(partition.splits.into()),

            Param::Extent(side) => U32(tile.extent(side)),
            Param::LogSharers(side) => U32(tile.sharers(side).ilog2()),
            Param::LogSharingCtas => U32(tile.sharing_ctas().ilog2()),
            Param::TileRows => U32(tile.cluster_tile()[0]),
            Param::TileColumns => U32(tile.cluster_tile()[1]),

            Param::BoxLines(side) => U32(mainloop.loaded(side, tile).box_size()[1]),
            Param::Stages => U32(kernel.stages_of(partition)),
            Param::StageBytes => U32(mainloop.stage_bytes(tile)),
            Param::PanelBytes => U32(mainloop
                .loaded(mainloop.warps.column_side(), tile)
                .panel_bytes()),
            Param::Prefetch => U32(kernel.prefetch_blocks(shape, partition)),
            Param::PausedBlocks => U32(kernel.paused_blocks(partition)),
            Param::Pause => U32(mainloop.pause(tile)),
            Param::LastBatch(side) => U32(problem.operand(side).batches.count - 1),
            Param::PairedScales => U32(self.has_paired_scales().into()),
            Param::Gather => U64(problem.gather()[0]),
            Param::GatherStride => U64(problem.gather()[1]),
            Param::GatherBatchStride => U64(problem.gather()[2]),
            Param::SourceRows => U32(problem.source_rows()),
            Param::IsSorted => U32(problem.packed().map_or(0, |it| it.orders.min(1))),
            Param::PackedZeros => U64(problem.packed().map_or(0, |it| it.zeros())),
            Param::Scale(side, field) => U64(problem.scale(side, self.format(side), field)),
            Param::GlobalScale(side) => address(Role::GlobalScale(side)),
            Param::GlobalScaleStride(side) => {
                let scale = problem.strided(Role::GlobalScale(side));
                U64(scale.map_or(0, |it| it.batches.stride_bytes))
            }

            Param::Partials => U64(partials),
            Param::SlotRows => U32(partition.slot_rows),
            Param::TmaColumns if !out.suits_tma() => U32(0),
            // TMA clips a store to 16 bytes, and not to the element.
            Param::TmaColumns if out.line_bytes().is_multiple_of(TMA_ALIGNMENT.into()) => {
                U32(u32::MAX)
            }
            Param::TmaColumns => U32(out.line_length),
            Param::StoreSpacing => {
                let deferred = kernel
                    .epilogue
                    .store()
                    .map_or(0, |store| store.deferred.len() as u32);
                U32((partition.blocks / (deferred + 1)).clamp(1, WIDEST_STORE_SPACING))
            }

            Param::SlotSkew => U32((kernel.scheduler.schedule == Schedule::StreamK).into()),
            Param::Sharers => U32(ReducePlan::sharers(
                &kernel.epilogue.output,
                partition.portions(),
            )),
            Param::CtasPerTile => U32(reduce_ctas_per_tile(&kernel.epilogue.output, partition)),
        }
    }

    fn format(&self, side: Side) -> OperandFormat {
        side.of(self.kernel.mainloop.arithmetic.operands)
    }

    fn operand_map(&self, side: Side, is_tail: bool) -> Argument {
        let launch_tile = self.partition.launch_tile;
        let tile = self.kernel.mainloop.loaded(side, launch_tile);
        let [width, lines] = tile.box_size();
        let left = side.rows(self.problem.shape) % launch_tile.extent(side) % lines;
        let box_size = [width, if is_tail && left > 0 { left } else { lines }];
        // A map of tf32 rounds what it loads.
        let matrix = Matrix {
            dtype: tile.dtype,
            ..*self.problem.operand(side)
        };
        let batch = self.kernel.mainloop.batch;
        let map = self.map(matrix, batch.repeats(side), box_size, tile.swizzle_bytes);
        Argument::TensorMap(match batch {
            Batch::GroupedK => map.in_windows(tile.depth()),
            _ => map,
        })
    }

    fn output_map(&self, is_tail: bool) -> Argument {
        let store = self
            .kernel
            .epilogue
            .store()
            .expect("only a kernel with TMA stores has their maps");
        let width = self
            .partition
            .launch_tile
            .extent(self.kernel.mainloop.warps.column_side());
        let chunk = if is_tail {
            store.last_chunk(width)
        } else {
            store.full_chunk()
        };
        let [rows, columns] = chunk.size();
        Argument::TensorMap(self.map(
            self.problem.out,
            self.kernel.epilogue.output.batch.repeats(Side::A),
            [columns, rows],
            chunk.swizzle_bytes(),
        ))
    }

    fn map(
        &self,
        matrix: Matrix,
        is_batched: bool,
        box_size: [u32; 2],
        swizzle_bytes: u32,
    ) -> TensorMap {
        let somewhere = self.problem.somewhere();
        matrix.tensor_map(box_size, swizzle_bytes, somewhere, is_batched)
    }

    fn has_paired_scales(&self) -> bool {
        let format = self.format(Side::B);
        let field = |field| self.problem.scale(Side::B, format, field);
        let columns = format.scale.grid(1, self.problem.shape.k)[1];
        let are_adjacent =
            format.scale_layout == ScaleLayout::Swizzled || field(ScaleField::ColumnStride) == 1;
        let bits = field(ScaleField::Address)
            | field(ScaleField::RowStride)
            | field(ScaleField::BatchStride);
        are_adjacent && (bits | u64::from(columns)).is_multiple_of(2)
    }
}

/// The CTAs that the reduce kernel gives each tile.
pub fn reduce_ctas_per_tile(output: &OutputPlan, partition: &Partition) -> u32 {
    let row_units = partition.launch_tile.cluster_tile()[1] / (UNIT * output.pairing());
    let units = partition.slot_rows / output.unit_rows() * row_units;
    (units * ReducePlan::sharers(output, partition.portions()))
        .div_ceil(HELPER_THREADS * ReducePlan::units_a_thread(output))
}
