//! The simulator as a device: its memory, and launches turned into `gemm-sim`'s terms.

use std::fmt;
use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use gemm_dsl::signature::Signature;
use gemm_dsl::{
    ArgValue, Argument, DType, Launch, Matrix, Problem, Resources, StridedMatrix, Summand,
};
use gemm_sim::{Memory, Param, Region, Settings};

use crate::device::{Backend, Home};
use crate::{Device, Error, Module, Result};

/// The settings of a simulated GPU.
///
/// ```
/// let device = gemm_runtime::Simulator::new().sm_count(2).seed(7).device();
/// assert_eq!(device.to_string(), "simulator (2 SMs, seed 7)");
/// ```
#[derive(Clone, Debug, Default)]
pub struct Simulator(Settings);

impl Simulator {
    /// The settings of [`Device::simulator`].
    pub fn new() -> Self {
        Self::default()
    }

    /// The number of SMs, at least 1. With few, a small problem gives each CTA several tiles.
    pub fn sm_count(mut self, count: u32) -> Self {
        self.0.sm_count = count.max(1);
        self
    }

    /// Decides how warps interleave and when asynchronous work lands. The first launch uses this
    /// seed, and each later one the next.
    pub fn seed(mut self, seed: u64) -> Self {
        self.0.seed = seed;
        self
    }

    /// The most warp instructions that a launch may run without progress before it is called endless.
    pub fn instruction_limit(mut self, limit: u64) -> Self {
        self.0.instruction_limit = limit;
        self
    }

    /// A new device, with memory of its own.
    pub fn device(self) -> Device {
        self.device_because(None)
    }

    pub(crate) fn device_because(self, no_gpu: Option<String>) -> Device {
        static MACHINES: AtomicU64 = AtomicU64::new(0);
        Device::new(Backend::Simulator(Arc::new(Machine {
            id: MACHINES.fetch_add(1, Ordering::Relaxed),
            settings: self.0,
            no_gpu,
            launches: AtomicU64::new(0),
            memory: Mutex::new(Memory::new()),
        })))
    }
}

pub struct Machine {
    id: u64,
    settings: Settings,
    /// Why `Device::auto` took no GPU.
    no_gpu: Option<String>,
    launches: AtomicU64,
    memory: Mutex<Memory>,
}

impl Machine {
    pub fn home(&self) -> Home {
        Home::Simulator { id: self.id }
    }

    pub fn sms(&self) -> u32 {
        self.settings.sm_count
    }

    fn memory(&self) -> MutexGuard<'_, Memory> {
        self.memory.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl fmt::Display for Machine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Settings { sm_count, seed, .. } = self.settings;
        write!(f, "simulator ({sm_count} SMs, seed {seed})")?;
        self.no_gpu
            .iter()
            .try_for_each(|reason| write!(f, ", because {reason}"))
    }
}

pub struct Allocation {
    machine: Arc<Machine>,
    address: u64,
}

impl Allocation {
    pub fn new(machine: &Arc<Machine>, bytes: usize) -> Result<Self> {
        let address = machine.memory().alloc(bytes).map_err(Error::memory)?;
        Ok(Self {
            machine: Arc::clone(machine),
            address,
        })
    }

    /// Memory full of NaN, as a workspace may be.
    pub fn dirty(machine: &Arc<Machine>, bytes: usize) -> Result<Self> {
        let this = Self::new(machine, bytes)?;
        machine
            .memory()
            .bytes_mut(this.address, bytes)
            .map_err(Error::memory)?
            .fill(0xff);
        Ok(this)
    }

    pub fn home(&self) -> Home {
        self.machine.home()
    }

    pub fn address(&self) -> u64 {
        self.address
    }

    pub fn write(&mut self, bytes: &[u8]) -> Result<()> {
        let mut memory = self.machine.memory();
        memory
            .bytes_mut(self.address, bytes.len())
            .map_err(Error::memory)?
            .copy_from_slice(bytes);
        Ok(())
    }

    pub fn read(&self, bytes: &mut [u8]) -> Result<()> {
        let memory = self.machine.memory();
        bytes.copy_from_slice(
            memory
                .bytes(self.address, bytes.len())
                .map_err(Error::memory)?,
        );
        Ok(())
    }
}

impl Drop for Allocation {
    fn drop(&mut self) {
        self.machine.memory().free(self.address);
    }
}

pub struct Function {
    entry: String,
    module: gemm_sim::Module,
    resources: Resources,
}

impl Function {
    pub fn load(module: &Module, resources: Resources) -> Result<Self> {
        let entry = module.name().to_owned();
        match gemm_sim::Module::parse(module.ptx()) {
            Ok(module) => Ok(Self {
                entry,
                module,
                resources,
            }),
            Err(error) => Err(Error::Load {
                module: entry,
                log: error.to_string(),
            }),
        }
    }

    pub fn launch(&self, machine: &Machine, launch: &Launch, regions: &[Region]) -> Result<()> {
        let Resources {
            threads,
            shared_bytes,
            ..
        } = self.resources;
        let cluster_size = launch.cluster_size;
        let mut settings = machine.settings;
        settings.seed = settings
            .seed
            .wrapping_add(machine.launches.fetch_add(1, Ordering::Relaxed));
        let clusters = launch
            .grid
            .clusters(settings.resident_clusters(cluster_size));
        let params: Vec<_> = launch
            .arguments
            .iter()
            .map(param)
            .chain(launch.inputs.iter().copied().map(Param::U64))
            .collect();
        let launch = gemm_sim::Launch {
            entry: &self.entry,
            grid: [clusters * cluster_size, 1, 1],
            block: [threads, 1, 1],
            cluster: [cluster_size, 1, 1],
            shared_bytes,
            params: &params,
            regions,
        };
        gemm_sim::run(&self.module, &launch, &mut machine.memory(), &settings)
            .map_err(Error::Simulator)
    }
}

/// All that a multiplication may touch.
pub fn regions(signature: &Signature, problem: &Problem, workspace: Range<u64>) -> Vec<Region> {
    let workspace = flat_region(
        "workspace",
        workspace.start,
        workspace.end - workspace.start,
        true,
    );
    let args = signature
        .iter()
        .zip(problem.args)
        .filter_map(|(arg, (_, value))| {
            let name = arg.role.name().unwrap_or(match arg.is_output() {
                true => "an output of the epilogue",
                false => "an input of the epilogue",
            });
            match *value {
                ArgValue::Scalar(_) => None,
                ArgValue::Matrix(matrix) => Some(region(name, matrix, arg.is_output())),
                ArgValue::Packed(it) => Some(flat_region(name, it.address, it.bytes(), false)),
                ArgValue::Strided(matrix) => Some(strided_region(name, matrix, arg.is_output())),
            }
        });
    let summands = (problem.summands.iter()).flat_map(|it| Summand::ALL.into_iter().zip(it.0));
    let summands = summands.filter_map(|(it, grid)| Some(strided_region(it.name(), grid?, false)));
    args.chain(summands).chain([workspace]).collect()
}

pub fn flat_region(name: &'static str, address: u64, bytes: u64, writable: bool) -> Region {
    Region {
        name,
        address,
        rows: 1,
        row_bytes: bytes,
        pitch_bytes: bytes,
        batches: 1,
        batch_stride_bytes: 0,
        writable,
    }
}

/// A region has dense rows, so this one includes any gaps along the shorter stride.
pub fn strided_region(name: &'static str, grid: StridedMatrix, writable: bool) -> Region {
    let mut sides = [0, 1].map(|side| (grid.stride_bytes[side], grid.size[side]));
    sides.sort_unstable();
    let [(step, count), (pitch_bytes, rows)] = sides;
    Region {
        name,
        address: grid.address,
        rows: if count == 0 { 0 } else { rows },
        row_bytes: count.saturating_sub(1) * step + u64::from(grid.dtype.bytes()),
        pitch_bytes,
        batches: grid.batches.count.into(),
        batch_stride_bytes: grid.batches.stride_bytes,
        writable,
    }
}

pub fn region(name: &'static str, matrix: Matrix, writable: bool) -> Region {
    Region {
        name,
        address: matrix.address,
        rows: matrix.lines.into(),
        row_bytes: matrix.line_bytes(),
        pitch_bytes: matrix.pitch_bytes,
        batches: matrix.batches.count.into(),
        batch_stride_bytes: matrix.batches.stride_bytes,
        writable,
    }
}

fn param(argument: &Argument) -> Param {
    match *argument {
        Argument::U32(value) => Param::U32(value),
        Argument::U64(value) => Param::U64(value),
        Argument::TensorMap(map) => {
            let (matrix, rank) = (map.matrix, map.rank() as usize);
            Param::TensorMap(gemm_sim::TensorMap {
                address: matrix.address,
                element_bytes: matrix.dtype.bytes(),
                dims: [matrix.line_length, matrix.lines, matrix.batches.count].map(u64::from)
                    [..rank]
                    .to_vec(),
                strides: [matrix.pitch_bytes, matrix.batches.stride_bytes][..rank - 1].to_vec(),
                box_dims: [map.box_size[0], map.box_size[1], 1][..rank].to_vec(),
                swizzle_bytes: map.swizzle_bytes,
                rounds_to_tf32: matrix.dtype == DType::Tf32,
            })
        }
    }
}
