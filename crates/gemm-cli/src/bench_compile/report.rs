//! What a run measured, as a table or as JSON.

use std::fmt;
use std::time::Duration;

use gemm_runtime::compile::Compiler;
use serde::Serialize;

use super::workload::{Settings, Totals, Workload};

#[derive(Serialize)]
pub struct Report<'a> {
    backend: String,
    compiler: String,
    #[serde(flatten)]
    settings: &'a Settings,
    ptx_arch: &'a str,
    cubin_arch: &'a str,
    threads: usize,
    programs: u64,
    seconds: f64,
    #[serde(flatten)]
    in_all: Rates,
    per_thread: Rates,
    /// What each step takes of a thread's time, for one program.
    step_us: Steps,
    /// Stub generation and injection, over compilation.
    overhead: f64,
    ptx_bytes: u64,
    cubin_bytes: u64,
    peak_memory_bytes: Option<u64>,
}

#[derive(Serialize)]
struct Rates {
    modules_per_s: f64,
    programs_per_s: f64,
    us_per_program: f64,
}

#[derive(Serialize)]
struct Steps {
    programs: f64,
    stubs: f64,
    injection: f64,
    compilation: f64,
}

impl<'a> Report<'a> {
    pub fn new(
        workload: &'a Workload<'_>,
        compiler: &Compiler,
        threads: usize,
        elapsed: Duration,
        totals: Totals,
    ) -> Self {
        let settings = workload.settings;
        let programs = settings.modules as u64 * (settings.kernels * settings.sites) as u64;
        let each_us = |time: Duration| time.as_secs_f64() * 1e6 / programs as f64;
        let rates = |time: Duration| Rates {
            modules_per_s: settings.modules as f64 / time.as_secs_f64(),
            programs_per_s: programs as f64 / time.as_secs_f64(),
            us_per_program: each_us(time),
        };
        Self {
            backend: compiler.backend().to_string().to_lowercase(),
            compiler: compiler.to_string(),
            settings,
            ptx_arch: &workload.ptx_arch,
            cubin_arch: &workload.cubin_arch,
            threads,
            programs,
            seconds: elapsed.as_secs_f64(),
            in_all: rates(elapsed),
            per_thread: rates(elapsed * threads as u32),
            step_us: Steps {
                programs: each_us(totals.programs),
                stubs: each_us(totals.stubs),
                injection: each_us(totals.injection),
                compilation: each_us(totals.compilation),
            },
            overhead: (totals.stubs + totals.injection).div_duration_f64(totals.compilation),
            ptx_bytes: totals.ptx_bytes,
            cubin_bytes: totals.cubin_bytes,
            peak_memory_bytes: peak_memory_bytes(),
        }
    }
}

impl fmt::Display for Report<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (settings, steps) = (self.settings, &self.step_us);
        let (modules, kernels, sites) = (settings.modules, settings.kernels, settings.sites);
        writeln!(f, "compiler: {}", self.compiler)?;
        writeln!(f, "archs:    {} to {}", self.ptx_arch, self.cubin_arch)?;
        writeln!(
            f,
            "programs: {} ({modules} modules x {kernels} kernels x {sites} sites), seed {}",
            self.programs, settings.seed
        )?;
        writeln!(f, "threads:  {}", self.threads)?;
        writeln!(f, "time:     {:.3} s", self.seconds)?;
        if let Some(bytes) = self.peak_memory_bytes {
            writeln!(f, "memory:   {} MiB at most", bytes >> 20)?;
        }

        writeln!(f, "\n{:15}    modules/s   programs/s   µs a program", "")?;
        for (name, rates) in [("in all", &self.in_all), ("per thread", &self.per_thread)] {
            writeln!(
                f,
                "{name:15} {:12.2} {:12.1} {:14.1}",
                rates.modules_per_s, rates.programs_per_s, rates.us_per_program
            )?;
        }

        writeln!(f, "\n{:15} µs a program        share", "")?;
        let steps = [
            ("random programs", steps.programs),
            ("stub generation", steps.stubs),
            ("injection", steps.injection),
            ("compilation", steps.compilation),
        ];
        let whole: f64 = steps.iter().map(|&(_, us)| us).sum();
        for (name, us) in steps {
            writeln!(f, "{name:15} {us:12.2} {:11.2}%", 100.0 * us / whole)?;
        }
        let percent = 100.0 * self.overhead;
        write!(
            f,
            "\nstub generation and injection take {percent:.2}% of the compile time"
        )
    }
}

/// The most that this process has had resident, where the system tells.
fn peak_memory_bytes() -> Option<u64> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    let line = status.lines().find_map(|it| it.strip_prefix("VmHWM:"))?;
    let kibibytes: u64 = line.trim().strip_suffix(" kB")?.parse().ok()?;
    Some(kibibytes << 10)
}
