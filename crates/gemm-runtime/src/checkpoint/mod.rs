//! Loads linear layers from safetensors and GGUF files, quantised or not. A layer means what its writer
//! meant, or is refused with the cause.
//!
//! ```no_run
//! use gemm_runtime::checkpoint::Checkpoint;
//! use gemm_runtime::{Buffer, Device, Kernel, bf16};
//!
//! let device = Device::auto()?;
//! let checkpoint = Checkpoint::open("Qwen3-8B-FP8")?;
//! let layer = checkpoint.layer("model.layers.0.mlp.up_proj")?;
//! let weights = layer.upload(&device)?;
//!
//! let spec = layer.spec::<bf16>()?;
//! let x = Buffer::<bf16>::zeros(&device, 16, layer.k())?;
//! let mut y = Buffer::<bf16>::zeros(&device, 16, layer.n())?;
//! Kernel::load(&device, &spec)?.launch(&device, weights.args(x.view(), y.view_mut()))?;
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod any_buffer;
mod array;
mod declaration;
mod error;
mod experts;
mod fields;
mod files;
mod guards;
mod joins;
mod layer;
mod lookup;
mod packed;
mod parallel;
mod recognise;
mod stack;
pub mod tools;
mod weights;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{fmt, fs};

pub use error::CheckpointError;
pub use experts::{ExpertLayers, ExpertWeights, Quantising};
pub use layer::Layer;
pub use packed::{AsKernel, PackedWeights};
pub use recognise::convention::Convention;
pub use weights::Weights;

use error::Result;
use files::config::Config;
use files::folder::{Listing, USUAL_FILE, numbering};
use files::shard::{Container, Entry, Shard};
use files::tensor::Tensor;
use recognise::names;
use tools::CheckpointExt;

/// The tensors of one or more safetensors or GGUF files, as one set of names.
pub struct Checkpoint {
    shards: Vec<Shard>,
    /// Every file that it is read from, or would be if the file were there, with links resolved.
    files: BTreeSet<PathBuf>,
    /// The folders whose whole models it has, likewise.
    folders: BTreeSet<PathBuf>,
    /// Those of them whose GGUF model any safetensors file would hide.
    gguf_folders: BTreeSet<PathBuf>,
    places: BTreeMap<String, Place>,
}

#[derive(Default)]
struct Place {
    /// The shards that have a tensor of this name.
    copies: Vec<(usize, Entry)>,
    /// The file that an index says has it.
    promised: PathBuf,
}

impl Checkpoint {
    /// Reads the headers of a safetensors file, of the shards that an index json names, or of a
    /// model's folder. A folder without an index stands for all of its `.safetensors` files. With
    /// both an index and a `model.safetensors`, it stands for that file, as in transformers.
    ///
    /// It also takes a GGUF file, any piece of a split one, or a folder with one such model.
    ///
    /// A shard that an index names may be missing, as long as no layer that is loaded needs it.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        Self::open_all([path])
    }

    /// As [`open`](Self::open), for several paths. A name that is in two files is an error only if
    /// it is used.
    pub fn open_all(paths: impl IntoIterator<Item = impl AsRef<Path>>) -> Result<Self> {
        let mut this = Self {
            shards: Vec::new(),
            files: BTreeSet::new(),
            folders: BTreeSet::new(),
            gguf_folders: BTreeSet::new(),
            places: BTreeMap::new(),
        };
        let mut opened = BTreeSet::new();
        let mut single_files = BTreeMap::<_, Vec<_>>::new();
        for path in paths {
            let (path, listing) = (path.as_ref(), Listing::of(path.as_ref())?);
            if listing.shards == [path] {
                single_files
                    .entry(listing.folder.clone())
                    .or_default()
                    .push(path.to_owned());
            }
            if path.is_dir() && listing.is_fallback() {
                this.gguf_folders.insert(resolved(path));
            }
            this.add(listing, &mut opened)?;
        }
        // A layer of one shard may have its bias in the next.
        for (folder, files) in single_files {
            (Listing::around(&folder, &files).into_iter())
                .try_for_each(|it| this.add(it, &mut opened))?;
        }
        this.check_pieces()?;
        Ok(this)
    }

    fn add(&mut self, listing: Listing, opened: &mut BTreeSet<PathBuf>) -> Result<()> {
        let config = Arc::new(Config::of(&listing.folder));
        let mut files = BTreeSet::from_iter(config.paths().chain(listing.index));
        files.extend(
            listing
                .shards
                .iter()
                .chain(listing.promised.values())
                .cloned(),
        );
        if listing.is_model {
            files.insert(listing.folder.join(USUAL_FILE));
            self.folders.insert(resolved(&listing.folder));
        }
        self.files.extend(files.iter().map(|path| resolved(path)));
        for path in listing.shards {
            if !opened.insert(resolved(&path)) {
                continue;
            }
            let (shard, tensors) = Shard::open(&path, config.clone())?;
            for (name, entry) in tensors {
                let copy = (self.shards.len(), entry);
                self.places.entry(name).or_default().copies.push(copy);
            }
            self.shards.push(shard);
        }
        for (name, path) in listing.promised {
            self.places.entry(name).or_default().promised = path;
        }
        Ok(())
    }

    /// Goes on as if no file had this tensor. It is the way to load a layer in spite of something
    /// beside it that you have applied yourself, or that you know to have no effect.
    pub fn ignore(&mut self, tensor: &str) -> Result<()> {
        if self.places.remove(tensor).is_some() {
            return Ok(());
        }
        let problem = format!(
            "there is no tensor `{tensor}` to ignore\n{}",
            self.tensors_like(tensor)
        );
        Err(CheckpointError::Tensor { problem })
    }

    /// Refuses a split GGUF file that lacks a piece, since no index says what that would hold.
    fn check_pieces(&self) -> Result<()> {
        let mut found = BTreeMap::new();
        for Shard {
            path, container, ..
        } in &self.shards
        {
            if let Container::Gguf { pieces } = *container {
                found
                    .entry((numbering(path), pieces))
                    .or_insert((path, 0))
                    .1 += 1;
            }
        }
        match found.into_iter().find(|((_, all), (_, count))| count < all) {
            None => Ok(()),
            Some(((_, all), (path, count))) => Err(CheckpointError::file(
                path,
                format!(
                    "it is one of {all} pieces of a GGUF file, and only {count} of those were found"
                ),
            )),
        }
    }

    /// Refuses a tensor of one of several shards, if some are absent and no index says what they hold.
    fn check_whole(&self, tensor: &Tensor<'_>) -> Result<()> {
        let path = &tensor.shard.path;
        let Some(set @ (_, count)) = numbering(path) else {
            return Ok(());
        };
        let found = (self.shards.iter()).filter(|it| numbering(&it.path) == Some(set));
        let is_indexed = !self.places[tensor.name].promised.as_os_str().is_empty();
        if is_indexed || found.count() >= count {
            return Ok(());
        }
        let problem = format!(
            "it is one of {count} shards, and another may have the rest of the layer of `{}`: give \
             them all, or put the model's index beside it",
            tensor.name
        );
        Err(CheckpointError::file(path, problem))
    }

    /// Each tensor of a layer, after the part that it plays.
    fn members<'a>(&'a self, layer: &str) -> impl Iterator<Item = (&'a str, &'a str, &'a Place)> {
        let prefix = layer.strip_suffix("_weight").unwrap_or(layer);
        (self
            .places
            .range::<str, _>((Bound::Included(prefix), Bound::Unbounded)))
        .take_while(move |(name, _)| name.starts_with(prefix))
        .filter_map(move |(name, place)| Some((names::part(layer, name)?, &name[..], place)))
    }

    fn resolve<'a>(&'a self, name: &'a str, place: &'a Place) -> Result<Tensor<'a>> {
        match &place.copies[..] {
            [(shard, entry)] => Ok(Tensor {
                name,
                shape: &entry.shape,
                stored: entry.stored,
                shard: &self.shards[*shard],
                offset: entry.offset,
            }),
            [first, second, ..] => {
                let [first, second] = [first, second].map(|it| self.shards[it.0].path.display());
                let problem = format!(
                    "both {first} and {second} have a tensor `{name}`: leave one of them out"
                );
                Err(CheckpointError::Tensor { problem })
            }
            [] => {
                let path = &place.promised;
                let fault = match path.exists() {
                    false => "is missing",
                    true if self
                        .shards
                        .iter()
                        .any(|it| resolved(&it.path) == resolved(path)) =>
                    {
                        "lacks it"
                    }
                    true => "was not given: give the model's folder",
                };
                let problem = format!("the index places `{name}` in this file, which {fault}");
                Err(CheckpointError::file(path, problem))
            }
        }
    }
}

/// A path with its links followed, even if only its folder exists.
fn resolved(path: &Path) -> PathBuf {
    let in_folder = || {
        Some(
            fs::canonicalize(path.with_file_name("."))
                .ok()?
                .join(path.file_name()?),
        )
    };
    (fs::canonicalize(path).ok().or_else(in_folder)).unwrap_or_else(|| path.to_owned())
}

impl fmt::Debug for Checkpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (tensors, shards) = (self.places.len(), self.shards.len());
        write!(f, "Checkpoint({tensors} tensors in {shards} files)")
    }
}
