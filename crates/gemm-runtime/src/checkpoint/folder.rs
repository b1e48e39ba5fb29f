//! Finds the shards that a path stands for.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, BufRead, BufReader};
use std::path::{Component, Path, PathBuf};

use super::error::{CheckpointError, Result};
use super::shard::{MAX_HEADER_BYTES, check_name, open_regular, refuse, shortened};

const INDEX_ENDING: &str = ".safetensors.index.json";
const USUAL_INDEX: &str = "model.safetensors.index.json";
const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

#[derive(Default)]
pub struct Listing {
    pub index: Option<PathBuf>,
    pub shards: Vec<PathBuf>,
    /// The shard in which the index places each tensor. It may not have been downloaded.
    pub promised: BTreeMap<String, PathBuf>,
}

#[derive(serde::Deserialize)]
struct Index {
    weight_map: BTreeMap<String, PathBuf>,
}

impl Listing {
    /// Of a safetensors file, an index, or a folder.
    pub fn of(path: &Path) -> Result<Self> {
        let blame = |error| CheckpointError::file(path, error);
        if path.extension().is_some_and(|it| it == "json") {
            return Self::indexed(path).map_err(blame);
        }
        if !path.is_dir() {
            return Ok(Self::unindexed(vec![path.to_owned()]));
        }
        let indexes = files_ending(path, INDEX_ENDING).map_err(blame)?;
        match &indexes[..] {
            [index] => Self::of(index),
            [_, _, ..] if path.join(USUAL_INDEX).exists() => Self::of(&path.join(USUAL_INDEX)),
            [_, _, ..] => refuse("it has several indexes: name the one to use").map_err(blame),
            [] => match files_ending(path, ".safetensors").map_err(blame)? {
                shards if shards.is_empty() => refuse("it has no .safetensors file").map_err(blame),
                shards => Ok(Self::unindexed(shards)),
            },
        }
    }

    fn unindexed(shards: Vec<PathBuf>) -> Self {
        Self {
            shards,
            ..Self::default()
        }
    }

    fn indexed(path: &Path) -> io::Result<Self> {
        let file = open_regular(path)?;
        if file.metadata()?.len() > MAX_HEADER_BYTES {
            return refuse(format!(
                "an index may have {MAX_HEADER_BYTES} bytes at most"
            ));
        }
        let mut reader = BufReader::new(file);
        if reader.fill_buf()?.starts_with(BYTE_ORDER_MARK) {
            reader.consume(BYTE_ORDER_MARK.len());
        }
        let Index { mut weight_map } = serde_json::from_reader(reader).or_else(|error| {
            refuse(format!(
                "it is not a safetensors index: {}",
                shortened(error)
            ))
        })?;
        for (name, shard) in &mut weight_map {
            check_name(name)?;
            check_name(&shard.to_string_lossy())?;
            let is_inside = |part| matches!(part, Component::Normal(_) | Component::CurDir);
            if !shard.components().all(is_inside) {
                return refuse(format!(
                    "its shard {} is outside its folder",
                    shard.display()
                ));
            }
            *shard = path.with_file_name(&shard);
        }
        let shards: BTreeSet<_> = weight_map.values().collect();
        Ok(Self {
            index: Some(path.to_owned()),
            shards: shards
                .into_iter()
                .filter(|it| it.exists())
                .cloned()
                .collect(),
            promised: weight_map,
        })
    }
}

/// Hidden files are left out: macOS puts a `._NAME` beside each file that it copies.
fn files_ending(folder: &Path, ending: &str) -> io::Result<Vec<PathBuf>> {
    let mut paths = Vec::new();
    for entry in folder.read_dir()? {
        let name = entry?.file_name();
        let text = name.to_string_lossy();
        if text.ends_with(ending) && !text.starts_with('.') {
            paths.push(folder.join(name));
        }
    }
    paths.sort();
    Ok(paths)
}
