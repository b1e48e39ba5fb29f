//! Loads linear layers from safetensors checkpoints, quantised or not, as they are stored.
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
//! let (precision, scaling) = (layer.precision(), layer.scaling());
//! let spec = format!("precision: bf16 * {precision}, scaling: none * {scaling}").parse()?;
//! let x = Buffer::<bf16>::zeros(&device, 16, layer.k())?;
//! let mut y = Buffer::<bf16>::zeros(&device, 16, layer.n())?;
//! Kernel::load(&device, &spec)?.launch(&device, weights.args(x.view(), y.view_mut()))?;
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod any_buffer;
mod convention;
mod error;
mod folder;
mod layer;
mod names;
mod numbered;
mod shard;
mod stack;
mod tensor;
mod weights;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound;
use std::path::{Path, PathBuf};
use std::{fmt, fs};

use safetensors::tensor::TensorInfo;

pub use convention::Convention;
pub use error::CheckpointError;
pub use layer::Layer;
pub use weights::Weights;

use convention::Parts;
use error::Result;
use folder::Listing;
use shard::Shard;
use tensor::Tensor;

/// What the `gemm` command reads single tensors with. It is not part of the API.
#[doc(hidden)]
pub mod __private {
    pub use super::any_buffer::AnyBuffer;
    pub use super::convention::Parts;
    pub use super::layer::Stacks;
    pub use super::stack::Stack;
    pub use super::tensor::{Tensor, stored_type};
}

/// The most tensors that an error lists.
const LISTED: usize = 16;

/// The tensors of one or more safetensors files, as one set of names.
pub struct Checkpoint {
    shards: Vec<Shard>,
    /// Every shard and index, with links resolved.
    files: BTreeSet<PathBuf>,
    places: BTreeMap<String, Place>,
}

#[derive(Default)]
struct Place {
    /// The shards that have a tensor of this name.
    copies: Vec<(usize, TensorInfo)>,
    /// The file that an index says has it.
    promised: PathBuf,
}

impl Checkpoint {
    /// Reads the headers of a safetensors file, of the shards that an index json names, or of a
    /// model's folder. A folder without an index stands for all of its `.safetensors` files.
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
            places: BTreeMap::new(),
        };
        for path in paths {
            this.add(Listing::of(path.as_ref())?)?;
        }
        Ok(this)
    }

    fn add(&mut self, listing: Listing) -> Result<()> {
        let resolve = |path: &Path| fs::canonicalize(path).unwrap_or_else(|_| path.to_owned());
        self.files.extend(listing.index.as_deref().map(resolve));
        for path in listing.shards {
            if !self.files.insert(resolve(&path)) {
                continue;
            }
            let (shard, header) = Shard::open(&path)?;
            for (name, info) in header.tensors() {
                let copy = (self.shards.len(), info.clone());
                self.places.entry(name).or_default().copies.push(copy);
            }
            self.shards.push(shard);
        }
        for (name, path) in listing.promised {
            self.places.entry(name).or_default().promised = path;
        }
        Ok(())
    }

    /// Finds a layer by its name, such as `model.layers.0.mlp.up_proj`, or by that of any of its
    /// tensors, and works out its [`Convention`].
    ///
    /// Where each expert is a layer of its own, a `*` in place of its number finds them all as one:
    /// `model.layers.3.mlp.experts.*.up_proj`.
    pub fn layer(&self, name: &str) -> Result<Layer<'_>> {
        let name = name.trim().trim_end_matches('.');
        match name.split_once('*') {
            Some(around) => self.numbered_experts(name, around),
            None => self.stored_layer(name),
        }
    }

    fn stored_layer(&self, name: &str) -> Result<Layer<'_>> {
        let owner = names::split(name).map(|(layer, _)| layer);
        // What has only dotted parts is a module, with layers inside it.
        let is_layer = |layer: &&str| self.members(layer).any(|(part, _)| !part.contains('.'));
        let Some(layer) = owner.into_iter().chain([name]).find(is_layer) else {
            return Err(CheckpointError::UnknownLayer {
                name: name.to_owned(),
                suggestions: names::nearest(owner.unwrap_or(name), self.layer_names()),
            });
        };
        let tensors = (self.members(layer))
            .map(|(part, (name, place))| Ok((part, self.resolve(name, place)?)))
            .collect::<Result<Vec<_>>>()?;
        let name = if layer.is_empty() { name } else { layer }.to_owned();
        match Parts::recognise(&tensors) {
            Ok(parts) => Ok(Layer {
                name,
                parts,
                numbered: Vec::new(),
            }),
            Err(problem) => Err(CheckpointError::UnknownConvention {
                layer: name,
                problem,
                found: list(&tensors),
            }),
        }
    }

    /// Each tensor of a layer, after the part that it plays.
    fn members<'a>(&'a self, layer: &str) -> impl Iterator<Item = (&'a str, (&'a str, &'a Place))> {
        let prefix = layer.strip_suffix("_weight").unwrap_or(layer);
        (self
            .places
            .range::<str, _>((Bound::Included(prefix), Bound::Unbounded)))
        .take_while(move |(name, _)| name.starts_with(prefix))
        .filter_map(move |(name, place)| Some((names::part(layer, name)?, (&name[..], place))))
    }

    fn layer_names(&self) -> impl Iterator<Item = &str> {
        (self.places.keys()).filter_map(|name| match names::split(name) {
            Some((layer, part)) if !layer.is_empty() => {
                names::ELEMENTS.contains(&part).then_some(layer)
            }
            _ => Some(name.as_str()),
        })
    }

    fn resolve<'a>(&'a self, name: &'a str, place: &'a Place) -> Result<Tensor<'a>> {
        match &place.copies[..] {
            [(shard, info)] => Ok(Tensor {
                name,
                shape: &info.shape,
                stored: info.dtype,
                shard: &self.shards[*shard],
                offset: info.data_offsets.0,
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
                let fault = if path.exists() {
                    "lacks it"
                } else {
                    "is missing"
                };
                let problem = format!("the index places `{name}` in this file, which {fault}");
                Err(CheckpointError::file(path, problem))
            }
        }
    }
}

#[doc(hidden)]
impl Checkpoint {
    pub fn tensor(&self, name: &str) -> Result<Option<Tensor<'_>>> {
        let found = self.places.get_key_value(name);
        found
            .map(|(name, place)| self.resolve(name, place))
            .transpose()
    }

    pub fn has_tensor(&self, name: &str) -> bool {
        self.places.contains_key(name)
    }

    pub fn tensors_like(&self, name: &str) -> String {
        names::nearest(name, self.places.keys().map(String::as_str))
    }

    /// Whether `tensor` names the elements of a layer that has more beside them than a bias.
    pub fn has_scales_beside(&self, tensor: &str) -> bool {
        names::split(tensor).is_some_and(|(layer, own)| {
            let is_scale = |part| ![own, names::BIAS].contains(&part);
            names::ELEMENTS.contains(&own) && self.members(layer).any(|(part, _)| is_scale(part))
        })
    }

    pub fn has_file(&self, path: &Path) -> bool {
        fs::canonicalize(path).is_ok_and(|path| self.files.contains(&path))
    }
}

fn list(tensors: &[(&str, Tensor)]) -> String {
    let line = |(_, it): &(_, Tensor)| format!("\n  {}: {} {:?}", it.name, it.stored, it.shape);
    let lines: String = tensors.iter().take(LISTED).map(line).collect();
    match tensors.len().saturating_sub(LISTED) {
        0 => lines,
        more => format!("{lines}\n  and {more} more"),
    }
}

impl fmt::Debug for Checkpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (tensors, shards) = (self.places.len(), self.shards.len());
        write!(f, "Checkpoint({tensors} tensors in {shards} files)")
    }
}
