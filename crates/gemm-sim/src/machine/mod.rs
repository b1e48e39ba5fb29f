//! The simulated GPU.
//!
//! Time passes in rounds. In each, the copies that are due take effect and every warp that is awake
//! runs a few instructions. Whether an access to shared memory is a fault does not depend on that
//! schedule, but on the happens-before order that [`order`] keeps.

mod access;
mod async_copy;
mod barrier;
mod cluster;
mod dot;
mod exchange;
mod execute;
mod fault;
mod global;
mod held;
mod lanes;
mod mbarrier;
mod mma;
mod operands;
mod order;
mod params;
mod random;
mod shared;
mod stall;
mod tensor_map;
mod tma;
mod validate;
mod warp;
mod wgmma;

use crate::ptx::Entry;
use crate::ptx::volume;
use crate::{Launch, Memory, Module, Report, ReportKind, Settings};
use cluster::Cluster;
use global::Global;
use params::Params;
use random::Random;

/// What all the clusters of a launch share.
struct Gpu<'a> {
    entry: &'a Entry,
    launch: &'a Launch<'a>,
    params: Params<'a>,
    global: Global<'a>,
    random: Random,
    round: u64,
    /// Counts everything that a polling loop could notice.
    changes: u64,
    instructions_since_progress: u64,
    instruction_limit: u64,
}

impl Gpu<'_> {
    fn cluster_counts(&self) -> [u32; 3] {
        [0, 1, 2].map(|axis| self.launch.grid[axis] / self.launch.cluster[axis])
    }

    /// A seeded round in the future: usually near, sometimes far.
    fn later(&mut self) -> u64 {
        let horizon = 2 << self.random.below(8);
        self.round + 1 + self.random.below(horizon)
    }
}

/// The point of `extent` that comes `index`th, with x varying fastest.
fn point(index: u64, extent: [u32; 3]) -> [u32; 3] {
    let [x, y, _] = extent.map(u64::from);
    [index % x, index / x % y, index / x / y].map(|coordinate| coordinate as u32)
}

/// Runs one launch to its end, or to its first fault.
///
/// The same arguments always give the same result. After a fault, `memory` holds whatever the
/// kernel had written until then.
pub fn run(
    module: &Module,
    launch: &Launch,
    memory: &mut Memory,
    settings: &Settings,
) -> Result<(), Report> {
    let refuse = |message| Report::new(ReportKind::InvalidLaunch, message);
    let entry = validate::launch(module, launch).map_err(refuse)?;
    let gpu = &mut Gpu {
        entry,
        launch,
        params: Params::new(entry, launch.params).map_err(refuse)?,
        global: Global::new(memory, launch.regions),
        random: Random::new(settings.seed),
        round: 0,
        changes: 0,
        instructions_since_progress: 0,
        instruction_limit: settings.instruction_limit,
    };
    let capacity = settings.resident_clusters(volume(launch.cluster) as u32) as usize;
    let mut unstarted = 0..volume(gpu.cluster_counts());
    let mut resident: Vec<Cluster> = Vec::new();
    loop {
        let admitted = unstarted.by_ref().take(capacity - resident.len());
        resident.extend(admitted.map(|index| Cluster::new(gpu, index)));
        if resident.is_empty() {
            return Ok(());
        }
        gpu.round += 1;
        let changes = gpu.changes;
        for index in gpu.random.rotation(resident.len()) {
            let cluster = &mut resident[index];
            cluster
                .run_round(gpu)
                .map_err(|fault| cluster.report(gpu, *fault))?;
        }
        resident.retain(|cluster| !cluster.is_finished());
        if gpu.changes == changes && resident.iter().all(|cluster| cluster.is_stuck(changes)) {
            return Err(stall::deadlock(
                gpu,
                &resident,
                unstarted.end - unstarted.start,
            ));
        }
    }
}
