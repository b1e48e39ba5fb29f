//! Takes single tensors from safetensors files, reading only the headers and those tensors.

use std::fmt;
use std::fs::{self, File};
use std::io::{BufReader, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use gemm_check::{DType, HostMemory};
use safetensors::tensor::{Metadata, TensorInfo};

/// The format's own limit.
const MAX_HEADER_BYTES: u64 = 100_000_000;
const LENGTH_BYTES: u64 = 8;
const SUGGESTIONS: usize = 5;

/// The tensors of several files, as one set of names.
pub struct Checkpoint {
    shards: Vec<Shard>,
}

struct Shard {
    path: PathBuf,
    file: File,
    header: Metadata,
    data_start: u64,
}

pub struct Tensor<'a> {
    name: &'a str,
    shard: &'a Shard,
    pub info: &'a TensorInfo,
}

impl Checkpoint {
    pub fn open(paths: &[PathBuf]) -> Result<Self> {
        let open = |path: &PathBuf| {
            Shard::open(path).with_context(|| format!("cannot read {}", path.display()))
        };
        Ok(Self {
            shards: paths.iter().map(open).collect::<Result<_>>()?,
        })
    }

    /// The one tensor called `name`, which is wanted for `operand`.
    pub fn find<'a>(&'a self, name: &'a str, operand: &str) -> Result<Tensor<'a>> {
        let mut found = (self.shards.iter()).filter_map(|shard| {
            Some(Tensor {
                name,
                shard,
                info: shard.header.info(name)?,
            })
        });
        match (found.next(), found.next()) {
            (Some(tensor), None) => Ok(tensor),
            (Some(first), Some(second)) => bail!(
                "both {} and {} have a tensor `{name}`: leave one of them out",
                first.shard.path.display(),
                second.shard.path.display()
            ),
            (None, _) => bail!(
                "no input has a tensor `{name}`: name the one to use with --tensor {operand}=NAME\n{}",
                self.names_like(name)
            ),
        }
    }

    fn names_like(&self, wanted: &str) -> String {
        let mut names: Vec<_> = self
            .shards
            .iter()
            .flat_map(|it| it.header.offset_keys())
            .collect();
        if names.is_empty() {
            return "the inputs have no tensors".to_owned();
        }
        names.sort_by_cached_key(|name| (strsim::levenshtein(wanted, name), name.clone()));
        let nearest = names[..names.len().min(SUGGESTIONS)].join("\n  ");
        format!("the nearest of {} names:\n  {nearest}", names.len())
    }
}

impl Shard {
    fn open(path: &Path) -> Result<Self> {
        // Asked before opening, which would wait on a named pipe.
        ensure!(fs::metadata(path)?.is_file(), "it is not a regular file");
        let mut file = File::open(path)?;
        let file_bytes = file.metadata()?.len();
        ensure!(
            file_bytes >= LENGTH_BYTES,
            "{file_bytes} bytes are too few for a safetensors file"
        );

        let mut length = [0; LENGTH_BYTES as usize];
        file.read_exact(&mut length)?;
        let header_bytes = u64::from_le_bytes(length);
        match &length {
            b"version " => bail!("it is a Git LFS pointer: fetch the file with `git lfs pull`"),
            _ if header_bytes > MAX_HEADER_BYTES => bail!("it is not a safetensors file"),
            _ => {}
        }
        let data_start = LENGTH_BYTES + header_bytes;
        ensure!(
            data_start <= file_bytes,
            "it is truncated: it has {file_bytes} bytes, and its header alone needs {data_start}"
        );

        let header: Metadata = serde_json::from_reader(BufReader::new((&file).take(header_bytes)))
            .context("its safetensors header is invalid")?;
        let described = data_start.saturating_add(header.data_len() as u64);
        let fault = if file_bytes < described {
            "truncated"
        } else {
            "too long"
        };
        ensure!(
            file_bytes == described,
            "it is {fault}: it has {file_bytes} bytes, and its header describes {described}"
        );
        Ok(Self {
            path: path.to_owned(),
            file,
            header,
            data_start,
        })
    }
}

impl Tensor<'_> {
    /// Reads the elements, which are of `dtype`.
    pub fn read(&self, dtype: DType) -> Result<HostMemory> {
        let mut memory = HostMemory::poisoned(dtype, self.info.shape.iter().product())?;
        let mut file = &self.shard.file;
        file.seek(SeekFrom::Start(
            self.shard.data_start + self.info.data_offsets.0 as u64,
        ))?;
        file.read_exact(memory.bytes_mut())
            .with_context(|| format!("cannot read {self}"))?;
        Ok(memory)
    }
}

impl fmt::Display for Tensor<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let TensorInfo { dtype, shape, .. } = self.info;
        write!(
            f,
            "{dtype} {shape:?} (`{}` in {})",
            self.name,
            self.shard.path.display()
        )
    }
}
