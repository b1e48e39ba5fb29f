//! Finds the shards that a path stands for.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::{Component, Path, PathBuf};

use super::config::{Config, parse, read_text};
use super::shard::{check_name, refuse};
use crate::checkpoint::error::{CheckpointError, Result};

pub const ENDING: &str = ".safetensors";
const GGUF_ENDING: &str = ".gguf";
const USUAL_GGUF: &str = "model.gguf";
const INDEX_ENDING: &str = ".safetensors.index.json";
/// transformers loads this file if there is one, and only otherwise its index.
pub const USUAL_FILE: &str = "model.safetensors";
const USUAL_INDEX: &str = "model.safetensors.index.json";

pub struct Listing {
    /// Where its json files are.
    pub folder: PathBuf,
    /// Whether it is the model in that folder or a part of it, and not a file that stands alone.
    pub is_model: bool,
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
    /// Of a safetensors or GGUF file, an index, or a folder.
    pub fn of(path: &Path) -> Result<Self> {
        if path.is_dir() {
            return Self::folder(path);
        }
        let file = Self::unindexed(&path.with_file_name("."), vec![path.to_owned()]);
        if path.extension().is_some_and(|it| it == "json") {
            return (file.indexed(path)).map_err(|error| CheckpointError::file(path, error));
        }
        let (mut file, set) = (file, numbering(path));
        if set.is_some() && has_ending(path, GGUF_ENDING) {
            // A folder that cannot be listed leaves pieces missing, which is reported.
            let others = files_ending(&file.folder, GGUF_ENDING).unwrap_or_default();
            (file.shards).extend(others.into_iter().filter(|it| numbering(it) == set));
        }
        Ok(Self {
            is_model: set.is_some(),
            ..file
        })
    }

    fn folder(path: &Path) -> Result<Self> {
        let blame = |error| CheckpointError::file(path, error);
        let indexes = files_ending(path, INDEX_ENDING).map_err(blame)?;
        let mut shards = files_ending(path, ENDING).map_err(blame)?;
        let (file, index) = (path.join(USUAL_FILE), path.join(USUAL_INDEX));
        // A damaged configuration is reported when a layer needs it.
        if let Ok(config) = Config::of(path).read()
            && let Some(name) = config.texts("transformers_weights").next()
        {
            return Self::of_model(path, &inside(path, Path::new(name)).map_err(blame)?);
        }
        let listing = match &indexes[..] {
            [] if shards.is_empty() => {
                return Ok(Self::unindexed(path, only_gguf(path).map_err(blame)?));
            }
            [] => {
                if shards.contains(&file) {
                    shards.retain(|it| *it == file || !is_other_save(it));
                } else {
                    shards.extend(Some(path.join(USUAL_GGUF)).filter(|it| it.exists()));
                }
                return Ok(Self::unindexed(path, shards));
            }
            [only] => Self::of(only)?,
            _ if indexes.contains(&index) => Self::of(&index)?,
            _ => refuse("it has several indexes: name the one to use").map_err(blame)?,
        };
        // A save leaves behind the files of an earlier one that was sharded otherwise.
        let is_rival = |it: &&PathBuf| shards.contains(it) && !listing.shards.contains(it);
        let twin = listing.index.as_ref().map(|it| it.with_extension(""));
        let twin = twin.map(|it| it.with_extension(""));
        match [Some(&file), twin.as_ref()]
            .into_iter()
            .flatten()
            .find(is_rival)
        {
            None => Ok(listing),
            Some(rival) if *rival == file => Self::of_model(path, rival),
            Some(rival) => Err(blame(io::Error::other(format!(
                "it has both {} and an index of that name, from two saves: name the one to use",
                rival.display()
            )))),
        }
    }

    /// Whether it is a GGUF model that its folder stands for only while that has no safetensors file.
    pub fn is_fallback(&self) -> bool {
        let is_hidden = |it: &PathBuf| has_ending(it, GGUF_ENDING) && !it.ends_with(USUAL_GGUF);
        self.shards.iter().any(is_hidden)
    }

    /// What the indexes of a folder promise, if they name any of these files of it. No shard is listed.
    pub fn around(folder: &Path, files: &[PathBuf]) -> Vec<Self> {
        let indexes = files_ending(folder, INDEX_ENDING).unwrap_or_default();
        // One that cannot be read may have nothing to do with them.
        let listings = indexes.iter().filter_map(|index| Self::of(index).ok());
        let is_given = |shard: &PathBuf| files.iter().any(|it| it.file_name() == shard.file_name());
        let listings = listings.filter(|it| it.shards.iter().any(is_given));
        listings
            .map(|it| Self {
                shards: Vec::new(),
                ..it
            })
            .collect()
    }

    /// The model of a folder, which is in `file` or in the shards that `file` names.
    fn of_model(folder: &Path, file: &Path) -> Result<Self> {
        if file.is_dir() {
            return Err(CheckpointError::file(file, "it is not a regular file"));
        }
        Ok(Self {
            folder: folder.to_owned(),
            is_model: true,
            ..Self::of(file)?
        })
    }

    fn unindexed(folder: &Path, shards: Vec<PathBuf>) -> Self {
        Self {
            folder: folder.to_owned(),
            is_model: true,
            index: None,
            shards,
            promised: BTreeMap::new(),
        }
    }

    fn indexed(self, path: &Path) -> io::Result<Self> {
        let Index { mut weight_map } = parse(&read_text(path)?, "a safetensors index")?;
        for (name, shard) in &mut weight_map {
            check_name(name)?;
            *shard = inside(&path.with_file_name(""), shard)?;
        }
        let mut shards = BTreeSet::from_iter(weight_map.values());
        shards.retain(|it| it.exists());
        Ok(Self {
            is_model: true,
            index: Some(path.to_owned()),
            shards: shards.into_iter().cloned().collect(),
            promised: weight_map,
            ..self
        })
    }
}

/// The GGUF file of a folder, or its pieces. Several are as a rule the same model in other types.
fn only_gguf(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let files = files_ending(folder, GGUF_ENDING)?;
    let is_piece = |it: &PathBuf| numbering(it).is_some() && numbering(it) == numbering(&files[0]);
    match files.len() {
        0 => refuse("it has no .safetensors file, and no .gguf file"),
        2.. if !files.iter().all(is_piece) => {
            refuse("it has several GGUF files: name the one to use")
        }
        _ => Ok(files),
    }
}

/// The `model` and the 4 of `model-00001-of-00004.safetensors`.
pub fn numbering(path: &Path) -> Option<(&str, usize)> {
    let (start, count) = path.file_stem()?.to_str()?.rsplit_once("-of-")?;
    Some((start.rsplit_once('-')?.0, count.parse().ok()?))
}

/// Whether it is a shard or a variant, such as `model.fp16.safetensors`, of a model's usual file.
fn is_other_save(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    name.starts_with("model.") || numbering(path).is_some_and(|(stem, _)| stem == "model")
}

/// The path of a file that one of a folder's json files names.
fn inside(folder: &Path, name: &Path) -> io::Result<PathBuf> {
    check_name(&name.to_string_lossy())?;
    let is_inside = |part| matches!(part, Component::Normal(_) | Component::CurDir);
    if !name.components().all(is_inside) {
        return refuse(format!(
            "its shard {} is outside its folder",
            name.display()
        ));
    }
    Ok(folder.join(name))
}

pub fn has_ending(path: &Path, ending: &str) -> bool {
    path.to_string_lossy().ends_with(ending)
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
