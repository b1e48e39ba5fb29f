//! Checks kernels, and times them in one race with their cuBLASLt peers.

use anyhow::{Context, Result, ensure};
use gemm_check::{Shape, Signature, Trial};
use gemm_runtime::{Device, Kernel, Spec};
use serde::Serialize;

use super::race::{Contender, Rounds, race};
use super::roofline::limiting_bytes;
use super::workload::{Entrant, Workload, racing_case};
use crate::check::DATA;
use crate::cuda::{CublasLt, Recipe, capturable_device};
use crate::output::{cause, note};

/// Up to this M a launch is so short that its overlap with the one before is much of its speed.
const MAX_DECODE_ROWS: u32 = 64;
const PEER_ALGORITHMS: u8 = 8;
const PEER_TRIALS: Rounds = Rounds {
    warm_up: 1,
    timed: 5,
};
const FINAL: Rounds = Rounds {
    warm_up: 6,
    timed: 24,
};

/// A kernel's time, and its peer's or why the peer has none.
pub struct Measurement {
    pub ours: Timing,
    pub peer: Result<PeerTiming, String>,
}

/// The time of one launch.
#[derive(Clone, Copy, Serialize)]
pub struct Timing {
    pub ours_us: f64,
    /// With dependent launch off, for a small M.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub serial_us: Option<f64>,
    /// Of the stored bytes, for a product that is bound by memory.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tb_per_s: Option<f64>,
}

#[derive(Clone, Copy, Serialize)]
pub struct PeerTiming {
    /// cuBLASLt's first heuristic choice.
    pub peer_us: f64,
    /// The fastest of cuBLASLt's first eight choices.
    pub tuned_peer_us: f64,
    pub peer: Peer,
}

/// What cuBLASLt computes.
#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Peer {
    /// The declared product, from the memory that our kernel reads.
    Same,
    /// A plain bf16 product of the same shape and layout.
    Bf16,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Checking {
    EveryElement,
    Skipped,
}

/// A GPU that is ready for races.
pub struct Track {
    pub device: Device,
    pub cublas: CublasLt,
}

/// The contenders of one race, and the memory that their graphs use.
#[derive(Default)]
struct Field {
    contenders: Vec<Contender>,
    workloads: Vec<(Signature, Workload)>,
    peers: Vec<((Signature, Recipe), Option<Peers>)>,
}

/// Indices into [`Field::contenders`].
#[derive(Clone, Copy)]
struct Peers {
    first: usize,
    tuned: usize,
}

impl Track {
    pub fn open() -> Result<Self> {
        let device = capturable_device().context("`gemm bench` needs a GPU")?;
        let cublas = CublasLt::new(device.stream().context("the device has no stream")?)?;
        Ok(Self { device, cublas })
    }

    /// After a fault in a kernel, the driver refuses all further work from this process.
    pub fn is_lost(&self) -> bool {
        self.device.synchronize().is_err()
    }

    /// Gives each kernel's timing, in order. One that is wrong or refused drops out alone.
    pub fn measure(
        &self,
        kernels: &[&Kernel],
        shape: Shape,
        checking: Checking,
    ) -> Result<Vec<Result<Measurement>>> {
        ensure!(
            shape.m > 0 && shape.n > 0 && shape.k > 0,
            "an empty product has no speed"
        );
        let mut standing: Vec<Result<&Kernel>> = kernels.iter().copied().map(Ok).collect();
        if checking == Checking::EveryElement {
            self.check(&mut standing, shape)?;
        }

        let serial_device = self.device.without_dependent_launch();
        let mut field = Field::default();
        let entries: Vec<_> = standing
            .into_iter()
            .map(|kernel| {
                let kernel = kernel?;
                let mut enter =
                    |device| self.enter_ours(&mut field, kernel, device, shape, checking);
                let ours = enter(&self.device)?;
                let serial = (shape.m <= MAX_DECODE_ROWS)
                    .then(|| enter(&serial_device))
                    .transpose()?;
                let peer = self.choose_peer(&mut field, kernel.spec(), shape);
                Ok((kernel, ours, serial, peer.context("the cuBLASLt peer")))
            })
            .collect();

        let contenders: Vec<_> = field.contenders.iter().collect();
        let times_us = race(self.cublas.stream(), &contenders, FINAL)?;
        let peer_timing = |(peer, peers): (Peer, Peers)| PeerTiming {
            peer_us: times_us[peers.first],
            // The first choice is one of the eight, and the trials were short.
            tuned_peer_us: times_us[peers.tuned].min(times_us[peers.first]),
            peer,
        };
        let measurement = |entry: Result<(&Kernel, usize, Option<usize>, Result<_>)>| {
            let (kernel, ours, serial, peer) = entry?;
            let bytes = limiting_bytes(Signature::of(kernel.spec()), shape);
            Ok(Measurement {
                ours: Timing {
                    ours_us: times_us[ours],
                    serial_us: serial.map(|serial| times_us[serial]),
                    tb_per_s: bytes.map(|bytes| bytes / times_us[ours] / 1e6),
                },
                peer: peer.map(peer_timing).map_err(|error| cause(&error)),
            })
        };
        Ok(entries.into_iter().map(measurement).collect())
    }

    /// Replaces each kernel that fails with its failure.
    fn check(&self, standing: &mut [Result<&Kernel>], shape: Shape) -> Result<()> {
        let mut signatures = Vec::new();
        for signature in standing
            .iter()
            .flatten()
            .map(|kernel| Signature::of(kernel.spec()))
        {
            if !signatures.contains(&signature) {
                signatures.push(signature);
            }
        }
        for (signature, data) in signatures
            .iter()
            .flat_map(|&it| DATA.map(|data| (it, data)))
        {
            let (places, kernels): (Vec<usize>, Vec<&Kernel>) = (standing.iter().enumerate())
                .filter_map(|(place, kernel)| Some((place, *kernel.as_ref().ok()?)))
                .filter(|(_, kernel)| Signature::of(kernel.spec()) == signature)
                .unzip();
            if kernels.is_empty() {
                continue;
            }
            let case = racing_case(signature, shape).data(data);
            let trial = Trial::new(&self.device, kernels[0].spec(), &case)?;
            for (place, verdict) in places
                .into_iter()
                .zip(trial.check_each(&kernels, &self.cublas)?)
            {
                if let Err(failure) = verdict.with_context(|| format!("the check on {data} data")) {
                    standing[place] = Err(failure);
                }
            }
        }
        Ok(())
    }

    fn enter_ours(
        &self,
        field: &mut Field,
        kernel: &Kernel,
        device: &Device,
        shape: Shape,
        checking: Checking,
    ) -> Result<usize> {
        let workload = self.workload(field, Signature::of(kernel.spec()), shape)?;
        let contender = workload.enter(Entrant::Ours { kernel, device })?;
        if checking == Checking::EveryElement {
            workload.spot_check(&contender)?;
        }
        Ok(field.add(contender))
    }

    fn choose_peer(&self, field: &mut Field, spec: &Spec, shape: Shape) -> Result<(Peer, Peers)> {
        if let Some(recipe) = Recipe::of(&spec.plan().spec, shape) {
            match self.peers(field, (Signature::of(spec), recipe), shape)? {
                Some(peers) => return Ok((Peer::Same, peers)),
                None => note(format_args!(
                    "cuBLASLt has no algorithm for `{spec}` at {shape}, so the peer is bf16"
                )),
            }
        }
        let peers = self.peers(field, (plain_bf16(spec)?, Recipe::default()), shape)?;
        Ok((
            Peer::Bf16,
            peers.context("it has no algorithm for this shape")?,
        ))
    }

    fn peers(
        &self,
        field: &mut Field,
        product: (Signature, Recipe),
        shape: Shape,
    ) -> Result<Option<Peers>> {
        if let Some(&(_, peers)) = field.peers.iter().find(|(known, _)| *known == product) {
            return Ok(peers);
        }
        let peers = self.enter_peers(field, product, shape)?;
        field.peers.push((product, peers));
        Ok(peers)
    }

    fn enter_peers(
        &self,
        field: &mut Field,
        (signature, recipe): (Signature, Recipe),
        shape: Shape,
    ) -> Result<Option<Peers>> {
        let workload = self.workload(field, signature, shape)?;
        let Some(matmul) = workload.matmul(&self.cublas, recipe, PEER_ALGORITHMS)? else {
            return Ok(None);
        };
        let mut candidates = Vec::new();
        for algorithm in 0..matmul.algorithm_count() {
            let entered = workload
                .enter(Entrant::Peer {
                    matmul: &matmul,
                    algorithm,
                })
                .and_then(|contender| workload.spot_check(&contender).map(|()| contender));
            match entered {
                Ok(contender) => candidates.push(contender),
                Err(error) if algorithm == 0 => return Err(error),
                Err(error) => note(format_args!(
                    "cuBLASLt's choice {algorithm} is out: {error:#}"
                )),
            }
        }

        let times_us = race(
            self.cublas.stream(),
            &Vec::from_iter(&candidates),
            PEER_TRIALS,
        )?;
        let fastest = (0..candidates.len()).min_by(|&x, &y| times_us[x].total_cmp(&times_us[y]));
        let tuned = fastest
            .filter(|&index| index > 0)
            .map(|index| candidates.remove(index));
        let first = field.add(candidates.remove(0));
        let tuned = tuned.map_or(first, |tuned| field.add(tuned));
        Ok(Some(Peers { first, tuned }))
    }

    fn workload<'a>(
        &self,
        field: &'a mut Field,
        signature: Signature,
        shape: Shape,
    ) -> Result<&'a mut Workload> {
        let known = field
            .workloads
            .iter()
            .position(|(known, _)| *known == signature);
        let index = known.unwrap_or(field.workloads.len());
        if known.is_none() {
            let workload = Workload::new(&self.device, self.cublas.stream(), signature, shape)?;
            field.workloads.push((signature, workload));
        }
        Ok(&mut field.workloads[index].1)
    }
}

impl Field {
    fn add(&mut self, contender: Contender) -> usize {
        self.contenders.push(contender);
        self.contenders.len() - 1
    }
}

fn plain_bf16(spec: &Spec) -> Result<Signature> {
    let layout = spec.plan().spec.layout;
    let plain = format!("precision: bf16, layout: {} * {}", layout.a, layout.b);
    Ok(Signature::of(&plain.parse()?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_plain_peer_keeps_only_the_layout() {
        let scaled = "precision: e2m1 -> f32, scaling: nvfp4, layout: col * row";
        assert_eq!(
            plain_bf16(&scaled.parse().unwrap()).unwrap(),
            Signature::of(&"precision: bf16, layout: col * row".parse().unwrap())
        );
    }
}
