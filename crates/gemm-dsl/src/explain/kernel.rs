//! The lines about the three parts of the kernel that a launch takes.

use super::Report;
use crate::expr::Body;
use crate::format::{PackedFormat, Scale};
use crate::plan::{
    EpiloguePlan, KernelPlan, LaunchTile, MainloopPlan, MmaKind, OutputPath, Partition, ScaleRole,
    Schedule, SchedulerPlan, Warps,
};
use crate::spec::{Batch, Side};
use crate::target::Feature;
use crate::text::thousands;

impl Report {
    /// The tile, and what it takes of an SM.
    pub(super) fn resources(&mut self, kernel: &KernelPlan, partition: &Partition) {
        let (plan, launch_tile) = (&kernel.mainloop, partition.launch_tile);
        let LaunchTile {
            rows,
            columns,
            cluster_m,
            cluster_n,
        } = launch_tile;
        let tile = plan.tile.size();
        let mut text = format!("{rows}x{columns}x{}", tile.k);
        if (rows, columns) != (tile.m, tile.n) {
            text += &format!(", narrowed from {tile} to suit the shape and the SMs");
        }
        self.line("tile", text);
        if plan.arch.has(Feature::Clusters) {
            let depth = partition.cluster_size / launch_tile.sharing_ctas();
            self.line("cluster", format!("{cluster_m}x{cluster_n}x{depth}"));
        }
        let stages = kernel.stages_of(partition);
        let bytes = thousands(plan.stage_bytes(launch_tile));
        self.line("stages", format!("{stages} of {bytes} bytes"));
        let [used, limit] = [plan.shared.total, plan.arch.shared_bytes()].map(thousands);
        self.line("shared memory", format!("{used} of {limit} bytes"));

        let Warps {
            threads, registers, ..
        } = plan.warps;
        let (producer, consumer) = (registers.producer, registers.consumer);
        if plan.has_tma() {
            let consumers = plan.warps.consumer_threads();
            let mut text = format!("{threads}, of which {consumers} multiply");
            if plan.warps.is_ping_pong() {
                text += " in ping-pong: two warpgroups take whole tiles in turn";
            }
            self.line("threads", text);
            let text = format!("at most {producer} a producer thread, {consumer} a consumer");
            self.line("registers", text);
        } else {
            self.line("threads", format!("{threads}, which all copy and multiply"));
            self.line("registers", format!("at most {consumer} a thread"));
        }
    }

    pub(super) fn mainloop(&mut self, plan: &MainloopPlan) {
        let (arithmetic, [a, b]) = (&plan.arithmetic, plan.arithmetic.inputs);
        let mut text = match arithmetic.mma {
            MmaKind::Wgmma => format!("{a} by {b}"),
            MmaKind::WarpMma => format!("{a} by {b} on mma.sync"),
            MmaKind::Fma => "none: each thread multiplies in f32".to_owned(),
        };
        if let Some(pieces) = arithmetic.pieces {
            text += &format!(", in {} products of pieces", pieces.products());
        }
        if let Some(step) = plan.step() {
            text += &format!(", promoted to f32 every {step} of K");
        }
        if arithmetic.is_integer() {
            text += ", summed exactly in i32";
        }
        self.line("tensor cores", text);
        if plan.gathers(Side::A) {
            let who = match plan.has_tma() {
                true => format!("{} spare warps", plan.stage.gather_warps()),
                false => "all warps".to_owned(),
            };
            self.line(
                "gather",
                format!("{who} copy the listed rows of `a` to the stages"),
            );
        }
        if plan.decodes() {
            self.line("decode", "`b` in registers, read at its stored size");
        }
        if let Some(format) = arithmetic.packed {
            let bits = f64::from(8 * format.tile_bytes())
                / f64::from(PackedFormat::STRIP * PackedFormat::DEPTH);
            self.line(
                "decode",
                format!("`b` in registers, packed at {bits} bits a weight"),
            );
            let how = match format.promotes {
                true => "multiply the accumulators at each promotion",
                false => "are folded into the decoded values",
            };
            if format.group_scale().is_some() {
                self.line("scales", format!("those of the groups of `b` {how}"));
            }
        }
        if plan.warps.slices > 1 {
            self.line(
                "slices",
                format!("{} sets of warps share each K block", plan.warps.slices),
            );
        }
        for side in Side::BOTH {
            let how = match arithmetic.role(side) {
                _ if side.of(arithmetic.operands).scale == Scale::NONE => continue,
                Some(ScaleRole::Folded) => "are folded into the decoded values",
                Some(ScaleRole::Step) => "multiply the accumulators at each promotion",
                Some(ScaleRole::Final) | None => "multiply the accumulators",
            };
            self.line("scales", format!("those of `{}` {how}", side.name()));
        }
    }

    pub(super) fn epilogue(&mut self, plan: &EpiloguePlan) {
        for (side, _) in plan.output.scales() {
            let text = format!("those of `{}` multiply the sums over all of K", side.name());
            self.line("scales", text);
        }
        if let Some(epilogue) = &plan.output.closure {
            let what = match &epilogue.body {
                Body::Expression(it) => {
                    format!("about {} instructions an element", it.instructions())
                }
                Body::Injected(sites) => format!("one of {sites} injected programs"),
            };
            let place = match plan.store() {
                Some(_) if plan.warps.is_ping_pong() => {
                    "in registers, beside the next tile's wgmmas"
                }
                Some(_) => "in registers",
                None if matches!(plan.path, OutputPath::Lanes) => "in registers",
                None if plan.writes_output() => "through shared memory",
                None => "in the reduce kernel",
            };
            self.line("epilogue", format!("{what}, {place}"));
        }
        if let Some(store) = plan.store().filter(|_| !plan.warps.is_ping_pong()) {
            let deferred = store.deferred.len();
            let all = deferred + store.immediate.len();
            let text = format!("{deferred} of a warp's {all} are deferred into the next tile");
            self.line("stores", text);
        }
    }

    pub(super) fn scheduler(&mut self, plan: &SchedulerPlan, partition: &Partition) {
        let (size, wave) = (partition.cluster_size, u64::from(partition.wave));
        let turns = partition.cluster_turns(plan.schedule);
        let clusters = if plan.schedule.takes_one_tile() {
            turns
        } else {
            turns.min(wave)
        };
        let ctas = thousands(u128::from(clusters) * u128::from(size));
        match size {
            1 => self.line("grid", format!("{ctas} CTAs")),
            _ => self.line("grid", format!("{ctas} CTAs in clusters of {size}")),
        }
        let sharing = u128::from(partition.launch_tile.sharing_ctas());
        let [tiles, split_tiles] = [partition.tiles(), partition.split_tiles()]
            .map(|count| thousands(u128::from(count) * sharing));
        let waves = turns as f64 / wave as f64;
        let at_most = if plan.batch == Batch::Grouped {
            "at most "
        } else {
            ""
        };
        self.line("waves", format!("{waves:.2}, over {at_most}{tiles} tiles"));

        let blocks = format!("{} blocks of {}", thousands(partition.blocks), plan.tile.k);
        let splits = partition.splits;
        let each = thousands(partition.blocks.div_ceil(splits));
        let even = |how| format!("{blocks} in {splits} splits of at most {each}, added {how}");
        let text = match plan.schedule {
            Schedule::StreamK if partition.split_tiles() > 0 => format!(
                "{blocks}; the last {split_tiles} tiles are streamed in spans of {}, added by the reduce kernel",
                thousands(partition.span_length),
            ),
            Schedule::SplitK(_) => even("by the reduce kernel"),
            Schedule::AtomicSplitK(_) => even("atomically in the workspace"),
            Schedule::TilePerCluster(_) if splits > 1 => {
                even("through the cluster's shared memory")
            }
            _ => format!("none: one CTA takes all {blocks}"),
        };
        self.line("K partition", text);
    }
}
