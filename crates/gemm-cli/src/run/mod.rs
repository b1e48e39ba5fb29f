//! `gemm run`.

mod batches;
mod destination;
mod inputs;
mod layers;
mod matrix;
mod operand;
mod sources;

use std::path::PathBuf;

use anyhow::{Result, ensure};
use gemm_dsl::Major;
use gemm_runtime::checkpoint::Checkpoint;
use gemm_runtime::{Args, Buffer};

use self::destination::{Destination, OUT};
use self::inputs::Inputs;
use self::matrix::Matrix;
use self::sources::Sources;
use crate::DeviceOption;
use crate::arch::{ArchOption, build_in_words};
use crate::declaration::Declaration;
use crate::output::{check_writable, print};
use crate::programs::ProgramOption;
use crate::size::check_shape;

#[derive(clap::Args)]
pub struct Run {
    #[command(flatten)]
    declaration: Declaration,
    /// A safetensors file with `a` [M, K], `b` [N, K] or other arguments, or a model's folder; may repeat
    #[arg(long = "input", value_name = "FILE", required = true)]
    inputs: Vec<PathBuf>,
    /// The safetensors file to write `out` [M, N] to
    #[arg(long, value_name = "FILE")]
    output: PathBuf,
    #[command(flatten)]
    sources: Sources,
    #[command(flatten)]
    programs: ProgramOption,
    #[command(flatten)]
    device: DeviceOption,
    #[command(flatten)]
    arch: ArchOption,
}

impl Run {
    pub fn execute(self) -> Result<()> {
        let declaration = self.declaration.parse()?;
        let spec = &declaration.builds().spec;
        let programs = self.programs.required(&declaration)?;
        let checkpoint = Checkpoint::open_all(&self.inputs)?;
        let output = &self.output;
        ensure!(
            !(checkpoint.has_file(output)
                || self.declaration.is_in(output)
                || self.programs.are_in(output)),
            "{} is also an input, and would be lost: choose another --output",
            output.display()
        );
        check_writable(output)?;
        let found = self.sources.find(&checkpoint, spec)?;
        let ([a, b], shape) = operand::check(spec, found.operands)?;
        check_shape(spec, shape)?;
        let inputs = Inputs::check(spec, shape, found.inputs)?;
        let destination = Destination::check(spec, shape, found.old_output)?;
        let ends = (found.group_ends.map(|it| batches::group_ends(it, shape.m))).transpose()?;

        let scales = Vec::from_iter(a.scales.iter().chain(&b.scales));
        let matrices = [&a.elements, &b.elements].into_iter();
        let matrices = (matrices.chain(scales.iter().copied().flatten())).chain(&inputs.matrices);
        let mut stacks = Vec::from_iter(matrices.map(|it| (it.name, &it.stack)));
        stacks.extend(destination.old.as_ref().map(|old| (OUT, old)));
        let batches = batches::count(&stacks, ends.as_ref().map(Vec::len))?;

        let device = self.device.open()?;
        print(format_args!("device: {device}"))?;
        let kernel = programs.load(&self.arch.loader(&device, &declaration)?, &declaration)?;
        build_in_words(kernel.plan().arch).map(print).transpose()?;
        found.notes.iter().try_for_each(print)?;
        let upload = |matrix: &Matrix| matrix.upload(&device);
        let (a, b) = (upload(&a.elements)?, upload(&b.elements)?);
        let scales = scales.iter().map(|it| it.as_ref().map(upload).transpose());
        let scales = scales.collect::<Result<Vec<_>>>()?;
        let buffers = inputs.matrices.iter().map(upload);
        let buffers = buffers.collect::<Result<Vec<_>>>()?;
        let last_end = (ends.as_ref()).map(|ends| ends.last().map_or(0, |&end| end as usize));
        let ends = ends.map(|ends| Buffer::from_slice(&device, 1, ends.len(), &ends));
        let ends = ends.transpose()?;
        let mut out = destination.upload(&device, batches, last_end)?;

        let mut args = Args::new(a.view(spec.layout.a), b.view(spec.layout.b), out.view_mut());
        let setters = [
            Args::scale_a,
            Args::global_scale_a,
            Args::scale_b,
            Args::global_scale_b,
        ];
        for (set, scales) in setters.into_iter().zip(&scales) {
            if let Some(scales) = scales {
                args = set(args, scales.view(Major::Row));
            }
        }
        for &(name, value) in &inputs.scalars {
            args = args.scalar(name, value);
        }
        for (matrix, buffer) in inputs.matrices.iter().zip(&buffers) {
            args = args.input(matrix.name, buffer.view(Major::Row));
        }
        if let Some(ends) = &ends {
            args = args.group_ends(ends.group_ends());
        }
        kernel.launch(&device, args)?;
        destination.save(&out, batches, output)
    }
}
