//! `gemm check`.

use anyhow::{Context, Result};
use gemm_check::{Case, Cpu, Data, Placement, Reference, Shape, Trial};
use gemm_runtime::Kernel;

use crate::DeviceOption;
use crate::cuda::CublasLt;
use crate::declaration::Declaration;
use crate::output::{note, print};

/// The bound alone can hide a lost term, and integers alone never round inside the sum.
pub const DATA: [Data; 2] = [Data::Normal, Data::Integers];

/// Up to this many multiplications, the host has the reference before cuBLASLt has loaded.
const SMALL_PRODUCT: u128 = 1 << 32;

#[derive(clap::Args)]
pub struct Check {
    #[command(flatten)]
    declaration: Declaration,
    /// The problem's size
    #[arg(long, value_name = "MxNxK")]
    shape: Shape,
    /// The seed of the inputs
    #[arg(long, default_value_t = 0)]
    seed: u64,
    #[command(flatten)]
    device: DeviceOption,
}

impl Check {
    pub fn execute(self) -> Result<()> {
        let spec = self.declaration.parse()?;
        let device = self.device.open()?;
        print(format_args!("device: {device}"))?;
        let kernel = Kernel::load(&device, &spec)?;

        let Shape { m, n, k } = self.shape;
        let is_large = u128::from(m) * u128::from(n) * u128::from(k) > SMALL_PRODUCT;
        let cublas = device.stream().filter(|_| is_large).and_then(|stream| {
            CublasLt::new(stream)
                .inspect_err(|error| note(format_args!("the reference runs on the CPU: {error:#}")))
                .ok()
        });
        let reference = cublas
            .as_ref()
            .map_or(&Cpu as &dyn Reference, |cublas| cublas);

        for data in DATA {
            let case = Case::new(self.shape)
                .all(Placement::default())
                .data(data)
                .seed(self.seed);
            let outcome = Trial::new(&device, &spec, &case)
                .and_then(|trial| trial.check(&kernel, reference))
                .with_context(|| format!("{} on {data} data", self.shape))?;
            let verdict = match data {
                Data::Normal => format!("worst error {:.3} of the bound", outcome.worst_error),
                Data::Integers | Data::Ones => "exact".to_owned(),
            };
            print(format_args!(
                "{data} data: ok, {verdict}, output hash {:016x}",
                outcome.hash
            ))?;
        }
        Ok(())
    }
}
