//! The numbers of a choice, for a tuner.

use crate::plan::{Choice, Partition, Plan, Schedule, Size, SmallPlan, SmallTile};
use crate::spec::{Cluster, Reduction, Tile};
use crate::target::{Machine, registers_at_entry};

/// One way to run a shape, in the declaration's own terms.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Outline {
    /// The tile.
    pub tile: Tile,
    /// The batches that it spans. Only a small kernel's can have several.
    pub matrices: u32,
    /// The CTAs that share loads. Those that split K are the reduction's.
    pub cluster: Cluster,
    /// The K blocks that shared memory holds at once.
    pub stages: u32,
    /// With its count of splits.
    pub reduction: Reduction,
    /// The threads of a CTA.
    pub threads: u32,
    /// The most that a multiplying thread may use.
    pub registers: u32,
    /// The shared memory of a CTA.
    pub shared_bytes: u32,
    /// The work, as a multiple of what the GPU takes at once.
    pub waves: f64,
}

impl Plan {
    /// The numbers of a choice.
    pub fn outline(&self, size: Size, choice: Choice, machine: Machine) -> Outline {
        if let Some((kernel, tile)) = self.chosen_small(choice) {
            return of_small(kernel, tile, size, machine);
        }
        let kernel = self.chosen(choice);
        let partition = Partition::new(kernel, size, choice, machine);
        let (schedule, mainloop) = (kernel.scheduler.schedule, &kernel.mainloop);
        let (splits, launch_tile) = (Some(choice.splits), choice.launch_tile);
        Outline {
            tile: Tile {
                m: launch_tile.rows,
                n: launch_tile.columns,
                k: mainloop.tile.k,
            },
            matrices: 1,
            cluster: Cluster {
                m: launch_tile.cluster_m,
                n: launch_tile.cluster_n,
                k: None,
            },
            stages: kernel.stages_of(&partition),
            reduction: match schedule {
                Schedule::TilePerCluster(_) if choice.splits > 1 => Reduction::Cluster(splits),
                Schedule::Persistent | Schedule::TilePerCluster(_) => Reduction::None,
                Schedule::SplitK(_) => Reduction::TwoPhase(splits),
                Schedule::AtomicSplitK(_) => Reduction::Atomic(splits),
                Schedule::StreamK => Reduction::StreamK,
            },
            threads: mainloop.warps.threads,
            registers: mainloop.warps.registers.consumer,
            shared_bytes: mainloop.shared.total,
            waves: partition.cluster_turns(schedule) as f64 / f64::from(partition.wave),
        }
    }
}

fn of_small(kernel: &SmallPlan, tile: SmallTile, size: Size, machine: Machine) -> Outline {
    let resources = kernel.resources();
    Outline {
        tile: Tile {
            m: tile.rows,
            n: tile.columns,
            k: size.shape.k,
        },
        matrices: tile.matrices,
        cluster: Cluster {
            m: 1,
            n: 1,
            k: None,
        },
        stages: 1,
        reduction: Reduction::None,
        threads: resources.threads,
        registers: registers_at_entry(resources.threads * kernel.least_ctas_per_sm()),
        shared_bytes: resources.shared_bytes,
        waves: tile.ctas(size) as f64 / f64::from(machine.sms * SmallPlan::CTAS_PER_SM),
    }
}
