//! The machine's GPUs as ranks, and the sum of their parts. With no GPU, four simulators are the ranks,
//! and the host sums.

use anyhow::{Context, Result, anyhow, ensure};
use gemm_runtime::cudarc::nccl::{self, Comm, ReduceOp, result::NcclError};
use gemm_runtime::{Buffer, Device, Error};

pub struct Ranks {
    pub devices: Vec<Device>,
    comms: Option<Vec<Comm>>,
}

/// A rank's part, and where it gets the sum of all parts.
pub type Part<'a> = (&'a Buffer<f32>, &'a mut Buffer<f32>);

impl Ranks {
    pub fn open() -> Result<Self> {
        let open = |ordinal| match Device::cuda(ordinal) {
            Err(Error::NoGpu { .. }) => None,
            result => Some(result),
        };
        let devices: Vec<_> = (0..).map_while(open).collect::<Result<_, _>>()?;
        if devices.is_empty() {
            return Ok(Self::simulated(4));
        }
        let comms = Some(connect(&devices)?);
        Ok(Self { devices, comms })
    }

    pub fn simulated(count: usize) -> Self {
        let devices = (0..count).map(|_| Device::simulator()).collect();
        Self {
            devices,
            comms: None,
        }
    }

    pub fn summed_by(&self) -> &'static str {
        self.comms.as_ref().map_or("the host", |_| "NCCL")
    }

    /// Queues the sum behind each rank's kernels. On GPUs, nothing waits on the host.
    pub fn all_reduce<'a>(&self, parts: impl Iterator<Item = Part<'a>>) -> Result<()> {
        let Some(comms) = &self.comms else {
            return sum_on_host(parts.collect());
        };
        // One thread drives all the ranks, so their calls must be a group, or the first would wait for the rest.
        nccl::group_start().map_err(failed("ncclGroupStart"))?;
        let queued = parts.zip(comms).try_for_each(|((part, sum), comm)| {
            let buffers = part.cuda_slice().zip(sum.cuda_slice_mut());
            let (part, mut sum) = buffers.context("NCCL needs a GPU's memory")?;
            let status = comm.all_reduce(part, &mut sum, &ReduceOp::Sum);
            status.map(drop).map_err(failed("ncclAllReduce"))
        });
        nccl::group_end().map_err(failed("ncclGroupEnd"))?;
        queued
    }
}

/// A communicator for each device, on the stream that its kernels are queued on.
#[allow(unsafe_code)]
fn connect(devices: &[Device]) -> Result<Vec<Comm>> {
    // SAFETY: this loads NCCL, as cudarc's first call would. That call panics if there is none.
    let has_nccl = unsafe { nccl::sys::is_culib_present() };
    ensure!(
        has_nccl,
        "libnccl.so was not found. If you have only libnccl.so.2, as from NVIDIA's wheel, link it \
         under the shorter name in a folder of LD_LIBRARY_PATH"
    );
    let streams = devices.iter().filter_map(Device::stream).cloned();
    Comm::from_devices(streams.collect()).map_err(failed("ncclCommInitAll"))
}

fn failed(call: &str) -> impl Fn(NcclError) -> anyhow::Error {
    move |error| anyhow!("{call} failed with {:?}; NCCL_DEBUG=WARN says why", error.0)
}

fn sum_on_host(parts: Vec<Part<'_>>) -> Result<()> {
    let values = parts.iter().map(|(part, _)| part.to_vec());
    let values = values.collect::<Result<Vec<_>, _>>()?;
    let sum = |at| values.iter().map(|part: &Vec<f32>| part[at]).sum();
    let sums: Vec<f32> = (0..values[0].len()).map(sum).collect();
    Ok((parts.into_iter()).try_for_each(|(_, sum)| sum.copy_from_slice(&sums))?)
}
