//! PTX -> a cubin, by running NVIDIA's assembler.

use std::fmt;
use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::cuda::search;

pub struct Ptxas {
    path: PathBuf,
    version: String,
}

impl Ptxas {
    pub fn find() -> Result<Self, String> {
        let path = search::find_program("ptxas", "cuda_nvcc")
            .map_err(|places| format!("it is not in {places}"))?;
        Self::at(&path)
    }

    pub fn at(path: &Path) -> Result<Self, String> {
        let cannot_run = |error| format!("{} does not run: {error}", path.display());
        // It will run in another directory. A bare name is left for `PATH` to resolve.
        let path = match path.components().count() {
            1 => path.to_owned(),
            _ => std::path::absolute(path).map_err(cannot_run)?,
        };
        let output = Command::new(&path).arg("--version").output();
        let banner = String::from_utf8_lossy(&output.map_err(cannot_run)?.stdout).into_owned();
        let release = banner.split_once("Cuda compilation tools, release ");
        let version = release.and_then(|(_, rest)| rest.split(',').next());
        let version = version.ok_or_else(|| format!("{} is not ptxas", path.display()))?;
        let version = version.to_owned();
        Ok(Self { path, version })
    }

    /// Fills `cubin`, and returns the log.
    pub fn compile(&self, ptx: &str, arch: &str, cubin: &mut Vec<u8>) -> Result<String, String> {
        let folder = (tempfile::Builder::new().prefix("gemm-ptxas-").tempdir())
            .map_err(|error| format!("cannot make a temporary directory: {error}"))?;
        let folder = folder.path();
        let failed = |step, error: io::Error| format!("cannot {step} in {folder:?}: {error}");
        fs::write(folder.join("module.ptx"), ptx).map_err(|it| failed("write the PTX", it))?;
        let output = Command::new(&self.path)
            .args(["--gpu-name", arch, "-o", "module.cubin", "module.ptx"])
            .current_dir(folder)
            .output()
            .map_err(|it| failed("run ptxas", it))?;
        let log = String::from_utf8_lossy(&output.stderr).into_owned();
        if !output.status.success() {
            return Err(format!("ptxas ended with {}\n{log}", output.status));
        }
        cubin.clear();
        File::open(folder.join("module.cubin"))
            .and_then(|mut file| file.read_to_end(cubin))
            .map_err(|it| failed("read the cubin", it))?;
        Ok(log)
    }
}

impl fmt::Display for Ptxas {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "ptxas {} ({})", self.version, self.path.display())
    }
}
