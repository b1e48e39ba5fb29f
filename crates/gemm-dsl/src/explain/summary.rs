//! A line for each kernel, for a snapshot that a reviewer can read.

use super::stages;
use crate::heuristics::Builds;
use crate::plan::{KernelPlan, ModulePlan, Schedule};
use crate::text::thousands;

const HEADINGS: [&str; 7] = [
    "kernel",
    "arch",
    "tile",
    "cluster",
    "stages",
    "shared memory",
    "ptx",
];

impl Builds {
    /// The declaration, and a table of every build's kernels. It takes a hash of each module's PTX.
    pub fn summary(&self, hashes: impl IntoIterator<Item = u64>) -> String {
        let kernels =
            (self.plans.iter()).flat_map(|plan| plan.kernels.iter().map(move |it| (plan, it)));
        let mut rows = vec![HEADINGS.map(str::to_owned)];
        for ((plan, module), hash) in kernels.zip(hashes) {
            let [tile, cluster, stages] = match module {
                ModulePlan::Gemm(kernel) => config(kernel),
                _ => ["-"; 3].map(str::to_owned),
            };
            let (name, arch) = (plan.module_name(module), plan.arch.to_string());
            let shared = thousands(module.resources().shared_bytes);
            rows.push([
                name,
                arch,
                tile,
                cluster,
                stages,
                shared,
                format!("{hash:016x}"),
            ]);
        }
        let width = |column: usize| rows.iter().map(|row| row[column].len()).max().unwrap_or(0);
        let widths: [_; HEADINGS.len()] = std::array::from_fn(width);
        let line = |row: &[String; HEADINGS.len()]| {
            let cells = row.iter().zip(widths);
            let cells = cells.map(|(cell, width)| format!("{cell:width$}  "));
            String::from_iter(cells).trim_end().to_owned() + "\n"
        };
        let table: String = rows.iter().map(line).collect();
        format!("{}\n\n{table}", self.spec)
    }
}

/// The tile, the cluster and the stages. `S` stands for splits of K that each launch chooses.
fn config(kernel: &KernelPlan) -> [String; 3] {
    let tile = kernel.mainloop.tile;
    let depth = match kernel.scheduler.schedule {
        Schedule::TilePerCluster(splits) => splits.map_or("S".to_owned(), |it| it.to_string()),
        _ => "1".to_owned(),
    };
    let cluster = match tile.is_flexible() {
        true => "flexible".to_owned(),
        false => format!("{}x{}x{depth}", tile.cluster_m, tile.cluster_n),
    };
    [tile.size().to_string(), cluster, stages(kernel).to_string()]
}
