//! `gemm bench`.

mod captured;
mod layers;
mod list;
pub mod measure;
mod method;
mod race;
mod report;
pub mod roofline;
mod spots;
mod suite;
pub mod timing;
pub mod work;
mod workload;

use std::collections::{BTreeMap, BTreeSet};
use std::env;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result, bail, ensure};
use gemm_dsl::Shape;
use gemm_runtime::tools::{KernelExt, SpecExt};
use gemm_runtime::{Device, Kernel};
use rayon::prelude::*;

use self::layers::Layer;
use self::list::Listed;
use self::measure::{Bencher, Checking, Entry};
use self::method::{Method, Timed};
use self::report::{Row, table_heading};
use self::suite::{Goals, SuiteRow};
use self::timing::Measurement;
use self::work::SEED;
use crate::arch::ArchOption;
use crate::cuda::Capability;
use crate::declaration;
use crate::output::{cause, note, print};
use crate::programs::Programs;
use crate::size::{BatchOptions, Problem};

/// Tells a new process how many races the ones before it have run.
const RACES_RUN: &str = "GEMM_BENCH_RACES_RUN";

#[derive(clap::Args)]
pub struct Bench {
    /// Declarations, as text or @FILE. All of them run in one race
    #[arg(
        value_name = "SPEC",
        required_unless_present_any = ["suite", "list"],
        requires = "shapes"
    )]
    specs: Vec<String>,
    /// The problem's size; repeat it for a race at each. For groups, M counts the rows of them all
    #[arg(long = "shape", value_name = "MxNxK")]
    shapes: Vec<Shape>,
    #[command(flatten)]
    batches: BatchOptions,
    /// Run a named set of declarations and shapes, such as `large`
    #[arg(long, value_name = "NAME", conflicts_with_all = ["specs", "shapes", "batches", "groups"])]
    suite: Option<String>,
    /// Briefly time each product of a file, which has a JSON object a line
    #[arg(long, value_name = "FILE",
        conflicts_with_all = ["specs", "shapes", "batches", "groups", "source_rows", "suite"])]
    list: Option<PathBuf>,
    #[command(flatten)]
    arch: ArchOption,
    /// Print one JSON object a line
    #[arg(long)]
    json: bool,
    /// Time without checking the results first
    #[arg(long)]
    no_check: bool,
    /// Time each contender alone, for a second at a time, so that the GPU is at its power limit
    #[arg(long)]
    alone: bool,
}

/// The declarations that race at one shape.
struct Race<'a> {
    declarations: Vec<&'a str>,
    shape: Shape,
    batches: BatchOptions,
    goals: Goals,
    layer: Option<Layer>,
}

/// Each declaration's kernel, or why it has none.
type Kernels<'a> = BTreeMap<&'a str, Result<Kernel, String>>;

impl Race<'_> {
    /// Spares the race the wait for its kernels. It reports any that fail.
    fn compile(&self, device: &Device, kernels: &Kernels<'_>) {
        for kernel in self.declarations.iter().flat_map(|text| &kernels[text]) {
            let problem = (self.batches).problem(kernel.spec().declared(), self.shape, SEED);
            if let Some(problem) = problem.ok().filter(|it| it.multiplications() > 0.0) {
                let _ = kernel.compile_for(device, problem.size());
            }
        }
    }
}

impl Bench {
    pub fn execute(self) -> Result<()> {
        let listed = self.list.as_deref().map(list::read).transpose()?;
        let races = match &listed {
            Some(listed) => listed.iter().map(Listed::race).collect(),
            None => self.races()?,
        };
        let races_run = env::var(RACES_RUN)
            .map_or(Ok(0), |count| count.parse())
            .context(RACES_RUN)?;
        let texts = BTreeSet::from_iter(races.iter().flat_map(|race| &race.declarations));
        let specs: BTreeMap<_, _> = (texts.into_par_iter())
            .map(|&text| {
                (
                    text,
                    declaration::parse(text).map_err(|error| cause(&error)),
                )
            })
            .collect();
        if specs.values().all(Result::is_err) {
            let errors: Vec<_> = specs.into_values().filter_map(Result::err).collect();
            bail!(errors.join("\n\nerror: "));
        }

        if specs.values().all(Result::is_ok) {
            self.batches
                .check_use(specs.values().flatten().map(|spec| spec.declared()))?;
        }

        let mut method = match listed {
            Some(_) => Method::LIST,
            None => self.suite.as_deref().map_or(Method::FULL, suite::method),
        };
        method.timing = match self.alone {
            true => Timed::Alone,
            false if listed.is_some() => Timed::BackToBack,
            false => Timed::AlsoWithForeign,
        };
        let bencher = Bencher::with_method(method)?;
        let device = bencher.device.to_string();
        let banner = format!(
            "device: {device}\npeer: cuBLASLt {}",
            bencher.cublas.version()
        );
        match races_run {
            0 if self.json => note(banner),
            0 => print(format_args!("{banner}\n\n{}", table_heading()))?,
            _ => {}
        }

        let gpu = &bencher.device;
        let kernels: Kernels<'_> = specs
            .into_par_iter()
            .map(|(text, spec)| {
                let load = |spec| {
                    Programs::random(&spec, SEED).load(&self.arch.loader(gpu, &spec)?, &spec)
                };
                (
                    text,
                    spec.and_then(|spec| load(spec).map_err(|error| cause(&error))),
                )
            })
            .collect();

        (races.par_iter().skip(races_run)).for_each(|race| race.compile(gpu, &kernels));

        let (mut rows, mut failures) = (0, 0);
        for (index, race) in races.iter().enumerate().skip(races_run) {
            for (declaration, (problem, result)) in race
                .declarations
                .iter()
                .zip(self.run(&bencher, race, &kernels))
            {
                let kernel = kernels[declaration].as_ref().ok();
                let has_goals = !self.alone && has_floors(&bencher, kernel);
                let row = Row {
                    declaration,
                    problem,
                    device: &device,
                    arch: kernel.map(|kernel| kernel.plan().arch),
                    goals: if has_goals {
                        race.goals
                    } else {
                        Goals::default()
                    },
                    layer: race.layer,
                    result,
                };
                rows += 1;
                failures += usize::from(row.error().is_some());
                print(if self.json { row.json()? } else { row.table() })?;
            }
            if index + 1 < races.len() && bencher.is_lost() {
                drop((kernels, bencher));
                Command::new(env::current_exe()?)
                    .args(env::args_os().skip(1))
                    .env(RACES_RUN, (index + 1).to_string())
                    .status()
                    .context("cannot start a new process after a kernel's fault")?;
                bail!(
                    "a kernel faulted at {}, and the later rows ran in a new process",
                    race.shape
                );
            }
        }
        ensure!(failures == 0, "{failures} of {rows} rows have no result");
        Ok(())
    }

    fn races(&self) -> Result<Vec<Race<'_>>> {
        let Some(suite) = &self.suite else {
            let declarations = || self.specs.iter().map(String::as_str).collect();
            let race = |&shape| Race {
                declarations: declarations(),
                shape,
                batches: self.batches.clone(),
                goals: Goals::default(),
                layer: None,
            };
            return Ok(self.shapes.iter().map(race).collect());
        };
        let race = |targets: &[SuiteRow]| Race {
            declarations: targets.iter().map(|it| it.declaration).collect(),
            shape: targets[0].shape,
            batches: BatchOptions {
                batches: targets[0].batches,
                ..BatchOptions::default()
            },
            goals: targets[0].goals,
            layer: targets[0].layer,
        };
        let targets = suite::targets(suite)?;
        Ok(targets.chunk_by(SuiteRow::races_with).map(race).collect())
    }

    /// The problem and the result of each of the race's declarations.
    fn run<'a>(
        &self,
        bencher: &Bencher,
        race: &Race<'a>,
        kernels: &'a Kernels<'a>,
    ) -> Vec<(Problem, Result<Measurement, String>)> {
        let entry = |kernel: &'a Result<Kernel, String>| {
            let kernel = kernel.as_ref()?;
            let problem = race
                .batches
                .problem(kernel.spec().declared(), race.shape, SEED);
            Ok((kernel, problem.map_err(|error| cause(&error))?))
        };
        let entries: Vec<Result<Entry, String>> = race
            .declarations
            .iter()
            .map(|text| entry(&kernels[text]))
            .collect();
        let ready = Vec::from_iter(entries.iter().flatten().copied());
        let checking = if self.no_check {
            Checking::Skipped
        } else {
            Checking::First
        };
        let mut timings = bencher.measure(&ready, checking);
        let result = |entry: Result<Entry, String>| match (entry, &mut timings) {
            (Err(why), _) => (Problem::single(race.shape), Err(why)),
            (Ok((_, problem)), Err(error)) => (problem, Err(cause(error))),
            (Ok((_, problem)), Ok(timings)) => {
                (problem, timings.remove(0).map_err(|error| cause(&error)))
            }
        };
        entries.into_iter().map(result).collect()
    }
}

/// Floors were set on an H100, for a declaration's first build.
fn has_floors(bencher: &Bencher, kernel: Option<&Kernel>) -> bool {
    bencher.capability == Capability::HOPPER
        && kernel.is_none_or(|it| it.plan().arch == it.spec().plan().arch)
}
