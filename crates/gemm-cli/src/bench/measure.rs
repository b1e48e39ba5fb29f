//! Checks kernels, and times them in one race with their cuBLASLt peers.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, ensure};
use gemm_check::{Data, ForeignKernel, Trial};
use gemm_dsl::Batch;
use gemm_dsl::target::Feature;
use gemm_runtime::tools::{KernelExt, SpecExt};
use gemm_runtime::{Device, Kernel, Spec};

use super::captured::{Captured, Indices, Peers};
use super::method::{Method, Scope, Timed};
use super::race::{Contender, alone, race};
use super::timing::{Measurement, Peer};
use super::work::{SEED, Work};
use super::workload::{Implementation, Workload};
use crate::check::{DATA, is_wrong_result};
use crate::cuda::{Capability, CublasLt, Matmul, Recipe, capturable_device};
use crate::output::note;
use crate::programs::Programs;
use crate::size::Problem;

const SAMPLED_ELEMENTS: usize = 8192;
/// Up to this M a launch is so short that its overlap with the one before is much of its speed.
const MAX_DECODE_ROWS: u32 = 64;
const PEER_ALGORITHMS: u8 = 8;

#[derive(Clone, Copy, PartialEq)]
pub enum Checking {
    First,
    Skipped,
}

/// A GPU that is ready for races.
pub struct Bencher {
    pub device: Device,
    pub cublas: CublasLt,
    pub capability: Capability,
    foreign: ForeignKernel,
    method: Method,
}

/// A kernel, and what it is to multiply.
pub type Entry<'a> = (&'a Kernel, Problem);

impl Bencher {
    pub fn open() -> Result<Self> {
        Self::with_method(Method::FULL)
    }

    pub fn with_method(method: Method) -> Result<Self> {
        let device = capturable_device().context("`gemm bench` needs a GPU")?;
        let stream = device.stream().context("the device has no stream")?;
        let (major, minor) = stream.context().compute_capability()?;
        Ok(Self {
            cublas: CublasLt::new(stream)?,
            foreign: ForeignKernel::load(stream)?,
            capability: Capability(major, minor),
            device,
            method,
        })
    }

    /// After a fault in a kernel, the driver refuses all further work from this process.
    pub fn is_lost(&self) -> bool {
        self.device.synchronize().is_err()
    }

    /// Gives each kernel's timing, in order. One that is wrong or refused drops out alone.
    pub fn measure(
        &self,
        entries: &[Entry<'_>],
        checking: Checking,
    ) -> Result<Vec<Result<Measurement>>> {
        let mut standing = Vec::from_iter(entries.iter().map(|&entry| {
            ensure!(
                entry.1.multiplications() > 0.0,
                "an empty product has no speed"
            );
            Ok(entry)
        }));
        if checking == Checking::First && self.method.scope == Scope::Whole {
            self.check(&mut standing)?;
        }

        let mut captured = Captured::default();
        let enter = |entry: Result<_>| self.enter(&mut captured, entry?, checking);
        let indices = Vec::from_iter(standing.into_iter().map(enter));
        let (stream, contenders) = (self.cublas.stream(), Vec::from_iter(&captured.contenders));
        let times_us = match self.method.timing {
            Timed::Alone => alone(stream, &contenders)?,
            _ => race(stream, &contenders, self.method.final_race)?,
        };
        let short = (indices.iter().flatten()).filter_map(|it| it.if_short(&times_us));
        let foreign_us = self.race_with_foreign(&captured, short.flatten().collect())?;
        let measure = |(indices, &entry): (Result<Indices>, _)| {
            Ok(indices?.measurement(entry, self.capability, &times_us, &foreign_us))
        };
        Ok(indices.into_iter().zip(entries).map(measure).collect())
    }

    /// The times of some contenders by their index, in a race of their own.
    fn race_with_foreign(
        &self,
        captured: &Captured,
        wanted: BTreeSet<usize>,
    ) -> Result<BTreeMap<usize, f64>> {
        let all = captured.with_foreign.iter();
        let (indices, contenders): (Vec<usize>, Vec<_>) =
            all.filter(|(index, _)| wanted.contains(index)).unzip();
        let times_us = race(self.cublas.stream(), &contenders, self.method.final_race)?;
        Ok(indices.into_iter().zip(times_us).collect())
    }

    /// The graph with the foreign kernel, if the method has a use for one.
    fn with_foreign(
        &self,
        workload: &mut Workload,
        implementation: Implementation<'_>,
    ) -> Result<Option<Contender>> {
        (self.method.timing == Timed::AlsoWithForeign)
            .then(|| workload.enter_with(&self.foreign, implementation))
            .transpose()
    }

    /// Replaces each kernel that fails with its failure.
    fn check(&self, standing: &mut [Result<Entry<'_>>]) -> Result<()> {
        let work_of = |&(kernel, problem): &Entry| Work::ours(kernel.spec(), problem);
        let mut works = Vec::new();
        for work in standing.iter().flatten().map(work_of) {
            if !works.contains(&work) {
                works.push(work);
            }
        }
        for (work, data) in works.iter().flat_map(|it| DATA.map(|data| (it, data))) {
            let (places, kernels): (Vec<usize>, Vec<&Kernel>) = (standing.iter().enumerate())
                .filter_map(|(place, entry)| Some((place, entry.as_ref().ok()?)))
                .filter(|(_, entry)| work_of(entry) == *work)
                .map(|(place, entry)| (place, entry.0))
                .unzip();
            let problem = work.problems[0];
            let is_sampled = self.method.samples(problem);
            // The graph's own result is a sample on normal data.
            if kernels.is_empty() || (is_sampled && data == Data::Normal) {
                continue;
            }
            let trial = Trial::of(&self.device, work.inputs(problem, data, 0)?)?;
            let verdicts = if is_sampled {
                let check = |kernel: &&Kernel| trial.check_sample(kernel, SAMPLED_ELEMENTS);
                kernels.iter().map(check).collect()
            } else {
                trial.check_each(&kernels, &self.cublas)?
            };
            for (place, verdict) in places.into_iter().zip(verdicts) {
                if let Err(failure) = verdict.with_context(|| format!("the check on {data} data")) {
                    standing[place] = Err(failure);
                }
            }
        }
        Ok(())
    }

    fn enter(
        &self,
        captured: &mut Captured,
        entry: Entry<'_>,
        checking: Checking,
    ) -> Result<Indices> {
        let (kernel, problem) = entry;
        let ours = self.enter_ours(captured, entry, &self.device, checking)?;
        let is_whole = self.method.scope == Scope::Whole;
        // Portable kernels never overlap.
        let overlaps = is_whole
            && kernel.plan().arch.has(Feature::DependentLaunch)
            && problem.shape.m <= MAX_DECODE_ROWS;
        let serial = overlaps.then(|| {
            self.enter_ours(
                captured,
                entry,
                &self.device.without_dependent_launch(),
                checking,
            )
        });
        // One product over all of K has too few tiles to be a yardstick for groups along it.
        let dense = (is_whole && problem.is_grouped() && !problem.shares_k())
            .then(|| self.enter_dense(captured, entry, checking));
        let dense = dense.transpose().or_else(|error| {
            if is_wrong_result(&error) {
                return Err(error.context("the dense kernel"));
            }
            note(format_args!(
                "`{}` has no dense kernel to race: {error:#}",
                kernel.spec()
            ));
            Ok(None)
        })?;
        Ok(Indices {
            ours,
            serial: serial.transpose()?,
            dense,
            peer: (self.choose_peer(captured, kernel.spec(), problem)).context("the cuBLASLt peer"),
        })
    }

    fn enter_ours(
        &self,
        captured: &mut Captured,
        (kernel, problem): Entry<'_>,
        device: &Device,
        checking: Checking,
    ) -> Result<usize> {
        let workload = self.workload(captured, &Work::ours(kernel.spec(), problem))?;
        let implementation = Implementation::Ours { kernel, device };
        let contender = workload.enter(implementation)?;
        if checking == Checking::First {
            workload.spot_check(implementation, &contender)?;
        }
        let with_foreign = self.with_foreign(workload, implementation)?;
        Ok(captured.add(contender, with_foreign))
    }

    fn enter_dense(
        &self,
        captured: &mut Captured,
        (grouped, problem): Entry<'_>,
        checking: Checking,
    ) -> Result<usize> {
        let mut declared = grouped.spec().declared().clone();
        (declared.batch, declared.gathers) = (Batch::Single, false);
        let spec = declared.to_string().parse()?;
        let loader = self.device.with_arch(grouped.arch())?;
        let kernel = Programs::random(&spec, SEED).load(&loader, &spec)?;
        self.enter_ours(
            captured,
            (&kernel, Problem::single(problem.shape)),
            &self.device,
            checking,
        )
    }

    fn choose_peer(
        &self,
        captured: &mut Captured,
        spec: &Spec,
        problem: Problem,
    ) -> Result<(Peer, Peers)> {
        let same = Work::same_peer(spec, problem)?;
        let (precision, plain) = Work::plain_peer(spec, problem)?;
        if let Some(product) = same.filter(|(_, recipe)| recipe.runs_on(self.capability)) {
            match self.peers(captured, product)? {
                Some(peers) => return Ok((Peer::Same, peers)),
                None => note(format_args!(
                    "cuBLASLt has no algorithm for `{spec}` at {}, so the peer is {precision}",
                    problem.shape
                )),
            }
        }
        let peers = self.peers(captured, plain)?;
        Ok((
            Peer::Plain(precision),
            peers.context("it has no algorithm for this shape")?,
        ))
    }

    fn peers(&self, captured: &mut Captured, product: (Work, Recipe)) -> Result<Option<Peers>> {
        if let Some(&(_, peers)) = captured.peers.iter().find(|(known, _)| *known == product) {
            return Ok(peers);
        }
        let peers = self.enter_peers(captured, &product.0, product.1)?;
        captured.peers.push((product, peers));
        Ok(peers)
    }

    fn enter_peers(
        &self,
        captured: &mut Captured,
        work: &Work,
        recipe: Recipe,
    ) -> Result<Option<Peers>> {
        let workload = self.workload(captured, work)?;
        let choices = match self.method.scope {
            Scope::Whole => PEER_ALGORITHMS,
            Scope::Duel => 1,
        };
        let Some(matmuls) = &workload.matmuls(&self.cublas, recipe, choices)? else {
            return Ok(None);
        };
        let algorithms = matmuls.iter().map(Matmul::algorithm_count).max();
        let mut candidates = Vec::new();
        for algorithm in 0..algorithms.context("there is nothing to multiply")? {
            let implementation = Implementation::Peer { matmuls, algorithm };
            let entered = (workload.enter(implementation)).and_then(|contender| {
                workload
                    .spot_check(implementation, &contender)
                    .map(|()| contender)
            });
            match entered {
                Ok(contender) => candidates.push((contender, implementation)),
                Err(error) if algorithm == 0 => return Err(error),
                Err(error) => note(format_args!(
                    "cuBLASLt's choice {algorithm} is out: {error:#}"
                )),
            }
        }

        let times_us = race(
            self.cublas.stream(),
            &Vec::from_iter(candidates.iter().map(|it| &it.0)),
            self.method.peer_trials,
        )?;
        let fastest = (0..candidates.len()).min_by(|&x, &y| times_us[x].total_cmp(&times_us[y]));
        let mut finalist = |index| {
            let (contender, implementation) = candidates.remove(index);
            anyhow::Ok((contender, self.with_foreign(workload, implementation)?))
        };
        let tuned = fastest.filter(|&index| index > 0).map(&mut finalist);
        let (tuned, (first, with_foreign)) = (tuned.transpose()?, finalist(0)?);
        let first = captured.add(first, with_foreign);
        let tuned = tuned.map_or(first, |(tuned, it)| captured.add(tuned, it));
        Ok(Some(Peers { first, tuned }))
    }

    fn workload<'a>(&self, captured: &'a mut Captured, work: &Work) -> Result<&'a mut Workload> {
        let known = captured
            .workloads
            .iter()
            .position(|(known, _)| known == work);
        let index = known.unwrap_or(captured.workloads.len());
        if known.is_none() {
            let workload = Workload::new(&self.device, self.cublas.stream(), work, self.method)?;
            captured.workloads.push((work.clone(), workload));
        }
        Ok(&mut captured.workloads[index].1)
    }
}
