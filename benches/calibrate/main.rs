//! Times kernels, and fits the cost model to the timings. `docs/calibration.md` has the procedure.

mod earnings;
mod epilogue;
mod fit;
mod measure;
mod pool;
mod report;
mod timings;
mod track;

use std::fs;
use std::path::PathBuf;

use anyhow::Result;
use clap::Parser;

#[derive(Parser)]
enum Calibrate {
    /// Time, on an H100, the likely ways to run each declaration at each shape
    Measure(measure::Measure),
    /// Fit the coefficients to the committed timings, and write them into gemm-dsl
    Fit,
    /// Say how far behind the fastest way the cost model's choices are
    Check(Timings),
    /// Say how much slower each declaration would be without each of its kernels
    Earnings(Timings),
}

#[derive(clap::Args)]
struct Timings {
    /// What `measure` printed
    #[arg(default_value = timings::COMMITTED)]
    file: PathBuf,
}

fn main() -> Result<()> {
    // `cargo bench` adds a flag of its own.
    match Calibrate::parse_from(std::env::args().filter(|word| word != "--bench")) {
        Calibrate::Measure(measure) => measure.run()?,
        Calibrate::Fit => {
            let races = timings::read(timings::COMMITTED.as_ref())?;
            for (path, text) in fit::files(&races) {
                fs::write(path, text)?;
            }
        }
        Calibrate::Check(it) => print!("{}", report::table(&timings::read(&it.file)?)),
        Calibrate::Earnings(it) => earnings::print(&timings::read(&it.file)?),
    }
    Ok(())
}
