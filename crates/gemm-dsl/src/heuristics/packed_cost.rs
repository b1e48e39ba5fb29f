//! The cost model's terms for packed weights. Decoding bounds these kernels where others are bound by
//! their loads, so they have coefficients and timings of their own.

use super::cost::{BusiestSm, Terms, terms};
use super::epilogue_cost::EpilogueWork;
use super::packed_coefficients as coefficients;
use crate::plan::{CtaTile, KernelPlan, LaunchTile, Partition};
use crate::spec::{Shape, Side};
use crate::target::Machine;

/// The terms for batches of one shape.
pub(super) fn of(
    kernel: &KernelPlan,
    shape: Shape,
    partition: &Partition,
    machine: Machine,
) -> Terms {
    let (mainloop, output) = (&kernel.mainloop, &kernel.epilogue.output);
    let (schedule, tile) = (kernel.scheduler.schedule, mainloop.tile);
    let LaunchTile { rows, columns, .. } = partition.launch_tile;
    let BusiestSm { items, blocks, .. } = BusiestSm::of(kernel, partition, machine);

    // Each of these is 1 if it holds, and 0 if not.
    let tma = f64::from(mainloop.has_tma());
    let portable = 1.0 - tma;
    let one_tile = f64::from(schedule.takes_one_tile());

    // Of the busiest SM. A tile that is narrowed still decodes all of its columns.
    let depth = blocks * f64::from(tile.k);
    let decoded = depth * f64::from(tile.n);
    let width = match tile.fits_groups() {
        true => mean_width(tile, shape.m),
        false => rows.into(),
    };
    let product_bytes = decoded * width * f64::from(mainloop.arithmetic.inputs[0].bytes());
    let promotions = mainloop
        .step()
        .map_or(0.0, |step| decoded / f64::from(step));
    let outputs = items * f64::from(rows.min(shape.m) * columns);
    let epilogue = EpilogueWork::of(kernel, shape, partition, machine, outputs, items);
    let [of_a, of_b] = mainloop.line_bytes().map(f64::from);
    let loaded_rows = if mainloop.trims(Side::A) {
        rows.min(shape.m)
    } else {
        rows
    };
    let stage_bytes = of_a * f64::from(loaded_rows) + of_b * f64::from(columns);

    // Of the whole launch.
    let weight_bytes =
        of_b * f64::from(partition.blocks) * f64::from(shape.n) * f64::from(partition.batches);

    terms! {
        Serial {
            LAUNCH * tma,
            PORTABLE_LAUNCH * portable,
            NEXT_CTA * tma * one_tile * (items - 1.0),
            // The epilogue in registers, through shared memory, and in the reduce kernel.
            STORED_BYTE * f64::from(kernel.epilogue.store().is_some()) * outputs * f64::from(output.dtype.bytes()),
            SHARED_OUTPUT * one_tile * outputs,
            CLUSTER_SPLIT * one_tile * items * f64::from(partition.splits).log2(),
            // What a closure and its ops add.
            INSTRUCTION * (epilogue.exposed + epilogue.in_units) * epilogue.instructions,
            MATRIX_BYTE * (epilogue.exposed + epilogue.in_units) * epilogue.matrix_bytes,
            FURTHER_KERNEL * f64::from(partition.slots > 0),
            PARTIAL_BYTE * partition.slots as f64 * kernel.slot_bytes(partition) as f64,
        }
        Math {
            // The wgmmas hide only part of the decoding.
            DECODED_VALUE * tma * decoded,
            WGMMA_PRODUCT * tma * product_bytes,
            WGMMA_WAVES * tma * product_bytes * items.log2(),
            // Each promotion waits for its wgmmas, and then takes every accumulator.
            PROMOTION * promotions,
            PROMOTED_ACCUMULATOR * promotions * f64::from(rows),
            WARP_MMA_PRODUCT * portable * product_bytes,
            PORTABLE_BLOCK * portable * blocks,
        }
        L2 {
            LOADED_BYTE * tma * blocks * stage_bytes,
            COPIED_BYTE * portable * blocks * stage_bytes,
        }
        Memory {
            WEIGHT_BYTE * weight_bytes,
        }
    }
}

/// The mean width of the wgmmas in the tiles of a group of so many rows.
fn mean_width(tile: CtaTile, rows: u32) -> f64 {
    /// A narrow wgmma hides less of the decoding, which costs each tall tile as much as so many rows.
    const EXPOSED: f64 = 24.0;
    let exposed = if tile.balances() { 0.0 } else { EXPOSED };
    let tiles = rows.div_ceil(tile.m).max(1);
    let full = (tiles - 1) * tile.m;
    let last = (tile.group_widths().into_iter()).find(|&width| full + width >= rows);
    f64::from(full + last.unwrap_or(tile.m)) / f64::from(tiles) + exposed
}
