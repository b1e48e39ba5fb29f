//! Runs the `gemm` binary as a user would.

mod arch;
mod bench;
mod bench_compile;
mod check;
mod compile;
#[cfg(unix)]
mod interrupts;
mod numbers;
mod run;
mod run_batched;
mod run_checkpoints;
mod run_fused;
mod run_integers;
mod run_joined;
mod run_outputs;
mod run_packed;
mod run_scaled;
mod run_wide;
mod tune;

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use tempfile::TempDir;

const BF16: &str = "precision: bf16";

/// An empty directory to run `gemm` in, and variables to run it with.
struct Sandbox(TempDir, Vec<(&'static str, PathBuf)>);

impl Sandbox {
    fn new() -> Self {
        Self(TempDir::new().unwrap(), Vec::new())
    }

    fn set(&mut self, variable: &'static str, path: impl Into<PathBuf>) {
        self.1.push((variable, path.into()));
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        fs::write(self.path(name), contents).unwrap();
    }

    fn read(&self, name: &str) -> Vec<u8> {
        fs::read(self.path(name)).unwrap()
    }

    /// The command sees no GPU, so that the tests mean the same on every machine.
    fn command(&self, args: &[&str]) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_gemm"));
        command
            .args(args)
            .current_dir(self.0.path())
            .envs(self.1.clone())
            .env("CUDA_VISIBLE_DEVICES", "");
        command
    }

    /// The standard output of a command that must succeed.
    #[track_caller]
    fn succeeds(&self, args: &[&str]) -> String {
        let output = self.command(args).output().unwrap();
        assert!(
            output.status.success(),
            "{}",
            String::from_utf8_lossy(&output.stderr)
        );
        String::from_utf8(output.stdout).unwrap()
    }

    /// Asserts that a command fails without a panic, and that its error has all the phrases.
    #[track_caller]
    fn fails(&self, args: &[&str], phrases: &[&str]) {
        let output = self.command(args).output().unwrap();
        let error = String::from_utf8(output.stderr).unwrap();
        assert!(
            matches!(output.status.code(), Some(1 | 2)),
            "{}: {error}",
            output.status
        );
        assert!(
            error.starts_with("error: ") && !error.contains("error: error"),
            "{error}"
        );
        for phrase in phrases {
            assert!(error.contains(phrase), "no {phrase:?} in: {error}");
        }
    }
}
