//! One safetensors or GGUF file, of which only the header and the wanted tensors are read.

use std::collections::{HashMap, HashSet};
use std::fmt;
use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use safetensors::tensor::Metadata;
use serde::de::{Deserializer, Error, IgnoredAny, MapAccess, Visitor};

use super::config::Config;
use super::gguf;
use super::stored::Stored;
use crate::checkpoint::error::{CheckpointError, Result};
use crate::checkpoint::parallel::for_each_chunk;

/// The format's own limit.
pub const MAX_HEADER_BYTES: u64 = 100_000_000;
const LENGTH_BYTES: u64 = 8;
/// The format has no limit on these two, but messages show names and shapes whole.
pub const MAX_NAME_BYTES: usize = 1024;
pub const MAX_DIMENSIONS: usize = 64;
/// What one thread reads at a time.
const READ_BYTES: usize = 4 << 20;

/// How the files start that are mistaken for safetensors.
const OTHER_FORMATS: [(&[u8], &str); 4] = [
    (
        b"version ",
        "a Git LFS pointer: fetch the file with `git lfs pull`",
    ),
    (
        b"PK\x03\x04",
        "a zip archive, as `torch.save` and `numpy.savez` write: save it as safetensors",
    ),
    (b"\x93NUMPY", "a NumPy array: save it as safetensors"),
    (
        b"<!",
        "a web page, and not a safetensors file: download the file itself",
    ),
];

/// It is open only while it is read: a model may have more shards than a process may have files.
pub struct Shard {
    pub path: PathBuf,
    /// The json files beside it.
    pub config: Arc<Config>,
    /// The header's `__metadata__`, or the keys of a GGUF file that say how its model routes.
    pub metadata: HashMap<String, String>,
    pub container: Container,
    /// It does not depend on the working directory, or on where a link leads later.
    resolved: PathBuf,
    version: Version,
    data_start: u64,
}

/// What a file says of itself. Its tensors lie within it, and do not overlap.
pub struct Header {
    pub tensors: Vec<(String, Entry)>,
    pub metadata: HashMap<String, String>,
    pub data_start: u64,
    pub container: Container,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Container {
    Safetensors,
    /// With the number of files that it was split into, which is under 2 if it is whole.
    Gguf {
        pieces: u64,
    },
}

/// What a header says of one tensor.
pub struct Entry {
    pub stored: Stored,
    /// In values, with the contiguous dimension last.
    pub shape: Vec<usize>,
    /// From the start of the data.
    pub offset: usize,
}

/// A file's length, and when it was last written.
type Version = (u64, Option<SystemTime>);

fn version(file: &File) -> io::Result<Version> {
    let facts = file.metadata()?;
    Ok((facts.len(), facts.modified().ok()))
}

impl Shard {
    pub fn open(path: &Path, config: Arc<Config>) -> Result<(Self, Vec<(String, Entry)>)> {
        let open = || {
            let mut file = open_regular(path)?;
            let version = version(&file)?;
            let header = read_header(&mut file)?;
            let shard = Self {
                path: path.to_owned(),
                config,
                metadata: header.metadata,
                container: header.container,
                resolved: fs::canonicalize(path)?,
                version,
                data_start: header.data_start,
            };
            Ok((shard, header.tensors))
        };
        open().map_err(|error: io::Error| CheckpointError::file(path, error))
    }

    /// Fills `bytes` from `offset` bytes into the data.
    pub fn read(&self, offset: usize, bytes: &mut [u8]) -> Result<()> {
        let read = |start: usize, bytes: &mut [u8]| {
            let mut file = open_regular(&self.resolved)?;
            if version(&file)? != self.version {
                return refuse("it has changed since the checkpoint was opened");
            }
            file.seek(SeekFrom::Start(self.data_start + (offset + start) as u64))?;
            file.read_exact(bytes)
        };
        for_each_chunk(bytes, READ_BYTES, |start, bytes| {
            read(start, bytes).map_err(|error| CheckpointError::file(&self.path, error))
        })
    }
}

pub fn open_regular(path: &Path) -> io::Result<File> {
    // Asked before opening, which would wait on a named pipe.
    if !fs::metadata(path)?.is_file() {
        return refuse("it is not a regular file");
    }
    File::open(path)
}

pub fn refuse<T>(problem: impl Into<String>) -> io::Result<T> {
    Err(io::Error::other(problem.into()))
}

/// Refuses a name, of a tensor or a shard, that no message could show.
pub fn check_name(name: &str) -> io::Result<()> {
    let fault = match name.len() {
        bytes if bytes > MAX_NAME_BYTES => {
            format!("{bytes} bytes, and the limit is {MAX_NAME_BYTES}")
        }
        _ if name.contains(char::is_control) => "a control character".to_owned(),
        _ => return Ok(()),
    };
    refuse(format!("the name `{}` has {fault}", shortened(name)))
}

/// The two ends of a text that comes from a file or quotes one, with no control characters.
pub fn shortened(text: impl ToString) -> String {
    const END_BYTES: usize = 160;
    let mut text = text.to_string();
    if text.len() > 2 * END_BYTES {
        let [start, end] =
            [END_BYTES, text.len() - END_BYTES].map(|at| text.floor_char_boundary(at));
        text.replace_range(start..end, "…");
    }
    text.replace(char::is_control, "\u{fffd}")
}

fn read_header(file: &mut File) -> io::Result<Header> {
    let file_bytes = file.metadata()?.len();
    if file_bytes < LENGTH_BYTES {
        return refuse(format!(
            "{file_bytes} bytes are too few for a safetensors file"
        ));
    }
    let mut length = [0; LENGTH_BYTES as usize];
    file.read_exact(&mut length)?;
    if length.starts_with(gguf::MAGIC) {
        file.rewind()?;
        return gguf::read_header(file, file_bytes);
    }
    let header_bytes = u64::from_le_bytes(length);
    if header_bytes > MAX_HEADER_BYTES {
        let format = OTHER_FORMATS
            .iter()
            .find(|(start, _)| length.starts_with(start));
        return refuse(match format {
            Some((_, format)) => format!("it is {format}"),
            None => format!(
                "it is not a safetensors file: its header would have {header_bytes} bytes, and \
                 the limit is {MAX_HEADER_BYTES}"
            ),
        });
    }
    let data_start = LENGTH_BYTES + header_bytes;
    if data_start > file_bytes {
        return refuse(format!(
            "it is truncated: it has {file_bytes} bytes, and its header alone needs {data_start}"
        ));
    }

    let mut text = Vec::new();
    file.take(header_bytes).read_to_end(&mut text)?;
    let header: Metadata = serde_json::Deserializer::from_slice(&text)
        .deserialize_map(DistinctNames)
        .and_then(|()| serde_json::from_slice(&text))
        .or_else(|error| {
            refuse(format!(
                "its safetensors header is invalid: {}",
                shortened(error)
            ))
        })?;
    let mut tensors = Vec::new();
    for (name, info) in header.tensors() {
        check_name(&name)?;
        let dimensions = info.shape.len();
        if dimensions > MAX_DIMENSIONS {
            return refuse(format!(
                "its tensor `{name}` has {dimensions} dimensions, and the limit is {MAX_DIMENSIONS}"
            ));
        }
        let entry = Entry {
            stored: info.dtype.into(),
            shape: info.shape.clone(),
            offset: info.data_offsets.0,
        };
        tensors.push((name, entry));
    }
    let described = data_start.saturating_add(header.data_len() as u64);
    if file_bytes != described {
        let fault = if file_bytes < described {
            "truncated"
        } else {
            "too long"
        };
        return refuse(format!(
            "it is {fault}: it has {file_bytes} bytes, and its header describes {described}"
        ));
    }
    Ok(Header {
        tensors,
        metadata: header.metadata().clone().unwrap_or_default(),
        data_start,
        container: Container::Safetensors,
    })
}

/// Refuses a header that names a tensor twice. `Metadata` would keep the last and say nothing.
struct DistinctNames;

impl<'de> Visitor<'de> for DistinctNames {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a map of tensors")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> std::result::Result<(), A::Error> {
        let mut names = HashSet::<String>::new();
        while let Some((name, IgnoredAny)) = map.next_entry()? {
            if let Some(name) = names.replace(name) {
                return Err(A::Error::custom(format!("it has `{name}` twice")));
            }
        }
        Ok(())
    }
}
