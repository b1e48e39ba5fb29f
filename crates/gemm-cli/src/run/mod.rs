//! `gemm run`.

mod arguments;
mod batches;
mod bias;
mod declared;
mod destination;
mod forms;
mod infer;
mod input_scale;
mod layers;
mod leftovers;
mod operand;
mod product;
mod sources;

use std::path::PathBuf;

use anyhow::{Result, ensure};
use gemm_dsl::signature::{Arg, Role};
use gemm_runtime::Spec;
use gemm_runtime::checkpoint::Checkpoint;
use gemm_runtime::checkpoint::tools::CheckpointExt;
use gemm_runtime::tools::{KernelExt, SpecExt};

use self::declared::Declared;
use self::product::Product;
use self::sources::Sources;
use crate::DeviceOption;
use crate::arch::{ArchOption, build_in_words};
use crate::declaration::{names_file, parse};
use crate::output::{check_writable, print};
use crate::programs::ProgramOption;

#[derive(clap::Args)]
pub struct Run {
    /// The text between the struct's braces, such as 'precision: bf16', or @FILE. With --layer b=NAME it may be left out
    spec: Option<String>,
    /// A safetensors or GGUF file with `a` [M, K], `b` [N, K] or other arguments, or a model's folder; may repeat
    #[arg(long = "input", value_name = "FILE", required = true)]
    inputs: Vec<PathBuf>,
    /// The safetensors file to write `out` [M, N] to, with any further outputs
    #[arg(long, value_name = "FILE")]
    output: PathBuf,
    #[command(flatten)]
    sources: Sources,
    /// Go on as if no input had this tensor; may repeat
    #[arg(long = "ignore", value_name = "NAME")]
    ignored: Vec<String>,
    #[command(flatten)]
    programs: ProgramOption,
    #[command(flatten)]
    device: DeviceOption,
    #[command(flatten)]
    arch: ArchOption,
}

impl Run {
    pub fn execute(self) -> Result<()> {
        let stated = self.spec.as_deref().map(parse).transpose()?;
        let mut checkpoint = Checkpoint::open_all(&self.inputs)?;
        (self.ignored.iter()).try_for_each(|name| checkpoint.ignore(name))?;
        self.check_output(&checkpoint, stated.as_ref())?;

        let declared = Declared::new(&self.sources, &checkpoint, stated.as_ref())?;
        let spec = &declared.spec;
        let programs = self.programs.required(spec)?;
        let product = Product::check(&self.sources, &checkpoint, &declared)?;

        let device = self.device.open()?;
        print(format_args!("device: {device}"))?;
        let kernel = programs.load(&self.arch.loader(&device, spec)?, spec)?;
        build_in_words(kernel.plan().arch).map(print).transpose()?;
        if stated.as_ref() != Some(spec) {
            print(format_args!("declaration: {spec}"))?;
        }
        product.report.iter().try_for_each(print)?;
        product.run(&device, &kernel, &self.output)
    }

    /// Refuses an output that would cost the user an input, or part of a model.
    fn check_output(&self, checkpoint: &Checkpoint, stated: Option<&Spec>) -> Result<()> {
        let output = &self.output;
        let is_spec = self.spec.as_ref().is_some_and(|it| names_file(it, output));
        ensure!(
            !(checkpoint.has_file(output) || is_spec || self.programs.are_in(output)),
            "{} is also an input, or would be read in place of one: choose another --output",
            output.display()
        );
        let is_written = |name: &str| {
            let arg = stated.and_then(|it| it.signature().named(name));
            Role::Out.name() == Some(name) || arg.is_some_and(Arg::is_output)
        };
        let has_weights = |old: Checkpoint| !old.tensor_names().all(is_written);
        ensure!(
            !(checkpoint.has_folder_of(output)
                && output.is_file()
                && Checkpoint::open(output).is_ok_and(has_weights)),
            "{} is in a model's folder and has tensors of its own, which would be lost: choose \
             another --output",
            output.display()
        );
        check_writable(output)
    }
}
