//! `gemm explain`.

use anyhow::Result;
use gemm_dsl::Shape;

use crate::declaration::Declaration;
use crate::output::print;

#[derive(clap::Args)]
pub struct Explain {
    #[command(flatten)]
    declaration: Declaration,
    /// Also describe a launch of this shape
    #[arg(long, value_name = "MxNxK")]
    shape: Option<Shape>,
}

impl Explain {
    pub fn execute(self) -> Result<()> {
        print(
            self.declaration
                .parse()?
                .plan()
                .explain(self.shape.map(Into::into)),
        )
    }
}
