//! The kernel that runs an epilogue with no product: each CTA takes a few rows of a few hundred columns.

use crate::codegen::epilogue::{Edges, Run, RunValues, UnitEpilogue};
use crate::codegen::param;
use crate::codegen::scheduler::{Coord, Owner};
use crate::codegen::util::divide::divide;
use crate::plan::{ElementwisePlan, HELPER_THREADS, OutputPlan, Param, UNIT};
use crate::ptx::{Cmp, Number, Ptx, Special};
use crate::spec::Batch;

const ROW_UNITS: u32 = ElementwisePlan::COLUMNS / UNIT;

/// `accumulators` gives what stands in for the product, for each of some runs.
pub fn emit<S: Number>(
    ptx: &Ptx,
    output: &OutputPlan,
    accumulators: impl Fn(&[Run]) -> Vec<RunValues<S>>,
) {
    let (m, rows) = (param(ptx, Param::M), ElementwisePlan::rows(output));
    let columns = ElementwisePlan::COLUMNS * output.pairing();
    let tiles = |length, side: u32| ptx.shr(ptx.add(length, side - 1), side.ilog2());
    let (mut down, across) = divide(
        ptx,
        ptx.special(Special::Cta),
        tiles(param(ptx, Param::N), columns),
    );
    let mut owner = Owner::default();
    if output.batch == Batch::Strided {
        let (batch, in_batch) = divide(ptx, down, tiles(m, rows));
        (owner.batch, down) = (Some(batch), in_batch);
    }
    let origin = Coord {
        row: ptx.mul(down, rows),
        column: ptx.mul(across, columns),
    };
    let epilogue = UnitEpilogue {
        output,
        owner,
        bottom: m,
        finishes: None,
        edges: Edges::Checked,
    };
    let unit = |epilogue: UnitEpilogue, turn: u32| {
        let index = ptx.offset(ptx.special(Special::Thread), turn * HELPER_THREADS);
        let place = [ptx.div_by(index, ROW_UNITS), ptx.rem_by(index, ROW_UNITS)];
        epilogue.unit(ptx, origin, place, ptx.test(origin.row, Cmp::Lt, m))
    };
    ptx.wait_and_launch_dependents();
    epilogue.by_edges::<S>(ptx, ptx.add(origin.column, columns), |epilogue| {
        let turns = 0..ElementwisePlan::units_a_thread(output);
        let units = Vec::from_iter(turns.map(|turn| unit(epilogue, turn)));
        epilogue.run(ptx, &units, &accumulators);
    });
}
