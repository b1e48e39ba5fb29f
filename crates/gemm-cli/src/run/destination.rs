//! The outputs: what each holds before the launch, and their file.

use std::path::Path;

use anyhow::{Context, Result, anyhow, ensure};
use gemm_dsl::Shape;
use gemm_dsl::signature::{Arg, Axis, Dim, Storage};
use gemm_runtime::Device;
use gemm_runtime::checkpoint::tools::{AnyBuffer, Stack, stored_type};
use safetensors::tensor::TensorView;

use super::batches::readings;
use super::forms::{Form, Rows};
use crate::output::{print, write_files};

/// Repeated, this is a NaN of every float, and no index.
const POISON: u8 = 0xFF;

pub struct Destination<'a> {
    pub arg: &'a Arg,
    /// What it held before, if that is given.
    pub old: Option<Stack<'a>>,
    /// The batches, and the rows and columns of each.
    size: [usize; 3],
    /// The dimensions that make up those rows.
    rows: Rows,
    /// The launch writes this many of each batch's rows.
    written_rows: usize,
}

impl<'a> Destination<'a> {
    /// For one batch, which is written whole.
    pub fn check(arg: &'a Arg, shape: Shape, rows: Rows, old: Option<&Stack<'a>>) -> Result<Self> {
        let size @ [m, n] = arg.size(shape, 1);
        let (name, stored, form) = (&arg.name, stored_type(arg.dtype), Form::Grid(size));
        ensure!(
            name != "__metadata__",
            "safetensors keeps the name `{name}` for itself: rename that output"
        );
        let read = |old: &Stack<'a>| {
            let stacks = readings(arg.batching, old, |it| {
                it.holds(arg.dtype) && rows.fit(form, it)
            });
            stacks.map(|mut it| it.remove(0)).map_err(|leading| {
                anyhow!("`{name}` is {old}, and the old output must be {stored} {form}{leading}")
            })
        };
        let old = old.map(read).transpose()?;
        let rows = match arg.dims[0] {
            Dim::Blocks(Axis::M, _) => rows,
            _ => Rows(vec![m as usize]),
        };
        Ok(Self {
            arg,
            old,
            size: [1, m as usize, n as usize],
            rows,
            written_rows: m as usize,
        })
    }

    /// Fits it to the launch's batches, or to the ends of its groups.
    pub fn cover(&mut self, batches: usize, group_ends: Option<&[i32]>) {
        match group_ends.filter(|_| !self.arg.batching.repeats()) {
            Some(ends) => self.written_rows = ends.last().map_or(0, |&end| end as usize),
            None => self.size[0] = batches,
        }
    }

    /// As it is saved.
    fn shape(&self) -> Vec<usize> {
        let [batches, _, columns] = self.size;
        let leading = self.arg.batching.repeats().then_some(batches);
        let columns = (self.arg.storage != Storage::Vector).then_some(columns);
        [leading.as_slice(), &self.rows.0, columns.as_slice()].concat()
    }

    /// The old output. Without one, poison in the rows that the launch will write, and zeros after.
    pub fn upload(&self, device: &Device) -> Result<AnyBuffer> {
        let ([batches, rows, _], dtype) = (self.size, self.arg.dtype);
        let fill = |bytes: &mut [u8]| match &self.old {
            _ if bytes.is_empty() => Ok(()),
            Some(old) => (bytes.chunks_mut(bytes.len() / batches * old.batches as usize))
                .try_for_each(|copy| old.read_as(dtype, copy)),
            None => {
                let written = bytes.len() / rows * self.written_rows;
                bytes[..written].fill(POISON);
                Ok(())
            }
        };
        AnyBuffer::new(device, dtype, self.size, fill)
            .with_context(|| format!("cannot set up `{}`, of {:?}", self.arg.name, self.shape()))
    }
}

/// Writes every output to one file. `buffers` are in the order of `destinations`.
pub fn save(destinations: &[Destination<'_>], buffers: &[AnyBuffer], path: &Path) -> Result<()> {
    let bytes = buffers
        .iter()
        .map(AnyBuffer::bytes)
        .collect::<Result<Vec<_>, _>>()?;
    let mut tensors = Vec::new();
    for (it, bytes) in destinations.iter().zip(&bytes) {
        let tensor = TensorView::new(stored_type(it.arg.dtype), it.shape(), bytes)?;
        tensors.push((&it.arg.name, tensor));
    }
    write_files(&[(
        path.to_owned(),
        &safetensors::serialize(tensors.clone(), None)?,
    )])?;
    tensors.iter().try_for_each(|(name, tensor)| {
        let (dtype, shape, path) = (tensor.dtype(), tensor.shape(), path.display());
        print(format_args!("wrote `{name}`, {dtype} {shape:?}, to {path}"))
    })
}
