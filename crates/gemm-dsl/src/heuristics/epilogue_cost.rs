//! What the tables of the cost model count of an epilogue.

use crate::expr::Reducer;
use crate::plan::{KernelPlan, LaunchTile, OpPlan, OutputPath, OutputPlan, Partition};
use crate::spec::Shape;
use crate::target::Machine;

/// What it does beyond rounding and storing, and where the busiest SM does that.
#[derive(Clone, Copy)]
pub(super) struct EpilogueWork {
    /// For each accumulator. The matrices are those that it reads, and those that it writes beside `out`.
    pub instructions: f64,
    pub matrix_bytes: f64,
    /// The accumulators that it takes in registers while the tensor cores wait, and while they run.
    pub exposed: f64,
    pub hidden: f64,
    /// Those that it takes in units, from shared memory or in the reduce kernel.
    pub in_units: f64,
}

impl EpilogueWork {
    /// The SM has so many `items`, and so many `outputs` in all of their tiles.
    pub fn of(
        kernel: &KernelPlan,
        shape: Shape,
        partition: &Partition,
        machine: Machine,
        outputs: f64,
        items: f64,
    ) -> Self {
        let [instructions, matrix_bytes] = of_each_accumulator(&kernel.epilogue.output);
        let all = f64::from(shape.m) * f64::from(shape.n) * f64::from(partition.batches);
        // In registers, a thread takes as long over rows that the output lacks.
        let LaunchTile { rows, columns, .. } = partition.launch_tile;
        let each = f64::from(rows * columns);
        // One warpgroup alone cannot use every issue slot.
        let slowness = if kernel.mainloop.warps.consumers() == 1 {
            2.0
        } else {
            1.0
        };
        let (exposed, hidden, in_units) = match kernel.epilogue.path {
            OutputPath::Tma(_) if kernel.mainloop.warps.is_ping_pong() => {
                (each, each * (items - 1.0), 0.0)
            }
            OutputPath::Tma(_) | OutputPath::TmaOrPartials(_) | OutputPath::Lanes => {
                (slowness * each * items, 0.0, 0.0)
            }
            OutputPath::SharedMemory(_) => (0.0, 0.0, outputs / f64::from(partition.splits)),
            OutputPath::Partials | OutputPath::AtomicPartials => {
                (0.0, 0.0, all / f64::from(machine.sms))
            }
        };
        Self {
            instructions,
            matrix_bytes,
            exposed,
            hidden,
            in_units,
        }
    }
}

/// The instructions, and the bytes of matrices.
pub(super) fn of_each_accumulator(output: &OutputPlan) -> [f64; 2] {
    let mut instructions = output.instructions();
    let mut bytes = 0;
    for op in output.ops() {
        match op {
            OpPlan::Scalar(_) | OpPlan::Vector(_) | OpPlan::Index(_) => {}
            OpPlan::Matrix(it) => bytes += it.input.dtype.bytes() * it.input.operands(),
            OpPlan::MatrixOutput(_, it) => bytes += it.dtype.bytes() * it.results,
            OpPlan::Reduction(it) => instructions += reducing_instructions(it.reducer),
            // A quantised result is measured, like a reduction's, and then scaled.
            OpPlan::Store(_) if output.scale_block.is_some() => {
                instructions += output.out_results() * (reducing_instructions(Reducer::MaxAbs) + 1)
            }
            OpPlan::Store(_) => {}
        }
    }
    [instructions, bytes].map(|count| f64::from(count) / f64::from(output.pairing()))
}

/// About what it takes to leave a value out if it is padding, and to add it to its part.
fn reducing_instructions(reducer: Reducer) -> u32 {
    match reducer {
        Reducer::RowSum | Reducer::RowMax | Reducer::MaxAbs => 3,
        Reducer::RowArgmax | Reducer::RowLogSumExp => 7,
        Reducer::ColSum => 10,
    }
}
