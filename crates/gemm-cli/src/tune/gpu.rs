//! Times candidates on the GPU, as `gemm bench` does.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::process::{Command, Stdio};
use std::{env, thread};

use anyhow::{Result, anyhow};
use cudarc::driver::sys::CUdevice_attribute as Attribute;
use gemm_dsl::Spec;
use gemm_dsl::target::Machine;
use gemm_runtime::{Device, Kernel};

use super::stopwatch::{Basis, Lap, Stopwatch};
use crate::bench::measure::{Bencher, Checking};
use crate::bench::work::SEED;
use crate::check::is_wrong_result;
use crate::cuda::driver_version;
use crate::interrupt;
use crate::programs::Programs;
use crate::size::Problem;

/// The hidden subcommand that runs [`Precompile`].
pub const PRECOMPILE: &str = "precompile";
/// Each holds a CUDA context, which takes about half a GiB of the GPU's memory.
const MOST_COMPILERS: usize = 8;

/// Loads declarations on the GPU, which leaves their code in the driver's cache.
#[derive(clap::Args)]
pub struct Precompile {
    specs: Vec<String>,
}

impl Precompile {
    pub fn execute(self) -> Result<()> {
        let device = Device::cuda(0)?;
        for spec in self.specs.iter().flat_map(|text| text.parse()) {
            // The race will meet the same failure, and report it.
            let _ = Kernel::load_with_programs(&device, &spec, &Programs::random(&spec, SEED).0);
        }
        Ok(())
    }
}

pub struct Gpu {
    /// By declaration. They are dropped before the device.
    kernels: RefCell<HashMap<String, Kernel>>,
    pub bencher: Bencher,
    machine: Machine,
    /// The candidates that failed their check.
    pub wrong: Cell<usize>,
}

impl Gpu {
    /// From now on an interrupt lets the present race finish, and a second one ends the process.
    pub fn open() -> Result<Self> {
        let bencher = Bencher::open()?;
        let machine = gemm_runtime::tools::machine(&bencher.device);
        interrupt::survive_one()?;
        Ok(Self {
            kernels: RefCell::default(),
            bencher,
            machine,
            wrong: Cell::new(0),
        })
    }

    /// From the text that the user would paste.
    fn kernel(&self, spec: &Spec) -> Result<Kernel> {
        let text = spec.to_string();
        if let Some(kernel) = self.kernels.borrow().get(&text) {
            return Ok(kernel.clone());
        }
        let spec = text.parse()?;
        let kernel = Programs::random(&spec, SEED).load(&self.bencher.device, &spec)?;
        self.kernels.borrow_mut().insert(text, kernel.clone());
        Ok(kernel)
    }
}

fn attribute(bencher: &Bencher, attribute: Attribute) -> Result<u32> {
    let context = bencher.cublas.stream().context();
    Ok(context.attribute(attribute)?.try_into()?)
}

impl Stopwatch for Gpu {
    fn basis(&self) -> Basis {
        Basis::Measured
    }

    fn machine(&self) -> Machine {
        self.machine
    }

    fn shared_limit(&self) -> Option<u32> {
        let limit = Attribute::CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN;
        attribute(&self.bencher, limit).ok()
    }

    fn context(&self) -> Result<Vec<(&'static str, String)>> {
        let mhz = |clock| attribute(&self.bencher, clock).map(|khz| khz / 1000);
        let clocks = format!(
            "at most {} MHz for the SMs and {} MHz for memory",
            mhz(Attribute::CU_DEVICE_ATTRIBUTE_CLOCK_RATE)?,
            mhz(Attribute::CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE)?
        );
        Ok(vec![
            (
                "GPU",
                format!("{}, {} SMs", self.bencher.device, self.machine.sms),
            ),
            ("Driver", format!("for CUDA {}", driver_version()?)),
            ("Clocks", clocks),
            ("cuBLASLt", self.bencher.cublas.version().to_string()),
        ])
    }

    fn race(&self, specs: &[&Spec], problem: Problem) -> Result<Vec<Result<Lap>>> {
        let kernels = Vec::from_iter(specs.iter().map(|spec| self.kernel(spec)));
        let entries = Vec::from_iter(kernels.iter().flatten().map(|kernel| (kernel, problem)));
        let mut timings = self.bencher.measure(&entries, Checking::First)?.into_iter();
        let lap = |kernel: Result<Kernel>| {
            let timing =
                kernel.and_then(|_| timings.next().ok_or(anyhow!("it did not race"))?)?;
            Ok(Lap {
                us: timing.ours.ours_us,
                peer: timing.peer.ok(),
            })
        };
        let laps = Vec::from_iter(kernels.into_iter().map(lap));
        let errors = laps.iter().filter_map(|lap| lap.as_ref().err());
        let wrong = errors.filter(|error| is_wrong_result(error)).count();
        self.wrong.update(|earlier| earlier + wrong);
        Ok(laps)
    }

    /// Other processes fill the driver's cache. Whatever they fail to compile, the race compiles.
    fn prepare(&self, specs: &[&Spec]) {
        let Ok(program) = env::current_exe() else {
            return;
        };
        let cores = thread::available_parallelism().map_or(1, usize::from);
        let share = specs.len().div_ceil(cores.min(MOST_COMPILERS)).max(1);
        let start = |specs: &[&Spec]| {
            let mut command = Command::new(&program);
            command
                .arg(PRECOMPILE)
                .args(specs.iter().map(ToString::to_string));
            command
                .stdin(Stdio::null())
                .stdout(Stdio::null())
                .stderr(Stdio::null())
                .spawn()
        };
        for mut compiler in Vec::from_iter(specs.chunks(share).flat_map(start)) {
            let _ = compiler.wait();
        }
    }

    fn halt(&self) -> Option<&'static str> {
        if interrupt::was_interrupted() {
            return Some("it was interrupted");
        }
        self.bencher.is_lost().then_some("a kernel faulted")
    }
}
