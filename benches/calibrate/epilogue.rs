//! Memory for the outputs, and for the inputs of epilogues.

use std::collections::HashMap;
use std::collections::hash_map::Entry;

use anyhow::Result;
use gemm_check::{DeviceMemory, Distribution, Frame, Grid, HostMemory, Order};
use gemm_dsl::signature::{Arg, Role, Storage};
use gemm_dsl::{DType, Major, Size};
use gemm_runtime::tools::SpecExt;
use gemm_runtime::{AnyView, Args, Device, Spec};

use crate::pool::{POOL_ELEMENTS, POOL_SCALES, Pool, SAMPLE_SIDE};

#[derive(Default)]
pub struct EpiloguePools {
    /// N(0,1) values.
    inputs: HashMap<DType, Pool>,
    /// No two outputs of a launch may borrow one pool, so those of each role have their own.
    outputs: Vec<((Role, DType, Storage), Pool)>,
}

impl EpiloguePools {
    /// The operands with all of those arguments. This allocates if a pool is new.
    pub fn next_args<'a>(
        &'a mut self,
        device: &Device,
        spec: &'a Spec,
        size: Size,
        [a, b]: [AnyView<'a>; 2],
    ) -> Result<Args<'a>> {
        let (mut inputs, mut outputs) = (Vec::new(), Vec::new());
        for arg in spec.signature().iter() {
            match arg.role {
                Role::Input(_) if arg.storage == Storage::ByValue => inputs.push((arg, None)),
                Role::Input(_) => {
                    inputs.push((arg, Some(place(self.input(device, arg.dtype)?, arg, size))))
                }
                _ if arg.is_output() => {
                    outputs.push((arg, place(self.output(device, arg)?, arg, size)))
                }
                _ => {}
            }
        }
        let written = self.outputs.iter_mut().filter_map(|(own, pool)| {
            let &(arg, frame) = outputs.iter().find(|it| key(it.0) == *own)?;
            Some((arg, frame, &mut pool.memory))
        });
        let (out, further): (Vec<_>, Vec<_>) = written.partition(|it| it.0.role == Role::Out);
        let mut args = match out.into_iter().next() {
            Some((_, frame, memory)) => Args::new(a, b, memory.view_mut(frame)?),
            None => Args::without_out(a, b),
        };
        for (arg, frame, memory) in further {
            args = match arg.role {
                Role::ScaleOut => args.scale_out(memory.scales_mut(Grid {
                    rows: frame.rows,
                    cols: frame.cols,
                    start: frame.start,
                    order: Order::Strided([1, frame.rows]),
                    batches: frame.batches,
                })?),
                _ => args.output(&arg.name, memory.view_mut(frame)?),
            };
        }
        for (arg, frame) in inputs {
            args = match frame {
                Some(frame) => args.input(&arg.name, self.inputs[&arg.dtype].memory.view(frame)?),
                None => args.scalar(&arg.name, 1.0),
            };
        }
        Ok(args)
    }

    fn input(&mut self, device: &Device, dtype: DType) -> Result<&mut Pool> {
        Ok(match self.inputs.entry(dtype) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => {
                let len = (SAMPLE_SIDE * SAMPLE_SIDE) as usize;
                let mut sample = HostMemory::poisoned(dtype, len)?;
                sample.fill(Frame::dense(1, len, Major::Row), Distribution::Normal, 0);
                entry.insert(Pool::repeating(device, &sample, 0..len, POOL_ELEMENTS)?)
            }
        })
    }

    fn output(&mut self, device: &Device, arg: &Arg) -> Result<&mut Pool> {
        let known = self.outputs.iter().position(|it| it.0 == key(arg));
        let index = known.unwrap_or(self.outputs.len());
        if known.is_none() {
            let len = match arg.storage {
                Storage::Matrix(_) => POOL_ELEMENTS,
                _ => POOL_SCALES,
            };
            let zeros = DeviceMemory::zeros(device, arg.dtype, len)?;
            self.outputs.push((key(arg), Pool::new(zeros, len)));
        }
        Ok(&mut self.outputs[index].1)
    }
}

fn key(arg: &Arg) -> (Role, DType, Storage) {
    (arg.role, arg.dtype, arg.storage)
}

/// The next dense matrix or vector of a pool.
fn place(pool: &mut Pool, arg: &Arg, Size { shape, batches }: Size) -> Frame {
    let [rows, columns] = arg.size(shape, batches).map(|it| it as usize);
    let frame = match arg.storage {
        Storage::Vector => Frame::dense(1, rows, Major::Row),
        _ => Frame::dense(rows, columns, Major::Row),
    };
    let count = if arg.batching.repeats() { batches } else { 1 };
    pool.place(frame, count as usize)
}
