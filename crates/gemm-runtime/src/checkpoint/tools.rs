//! For tools that bind a checkpoint's tensors to any declaration: `gemm run`, and gemm-candle.
//!
//! **This module is not stable,** for the same reason as [`gemm_runtime::tools`](crate::tools).
//!
//! A [`Tensor`] is what a file holds. A [`Stack`] makes batches of one or more of them, and an
//! [`Array`] says in which type, size and order those are uploaded.

use std::path::Path;

use gemm_dsl::{DType, Scale};

pub use super::any_buffer::AnyBuffer;
pub use super::array::Array;
pub use super::declaration::{bias_epilogue, check_fit, fitting_b, for_activations};
use super::error::Result;
use super::files::folder::{ENDING, has_ending};
use super::files::shard::Container;
pub use super::files::tensor::{Tensor, stored_type};
pub use super::joins::pairs::{Pairs, UNPAIRED, merges_pairs};
pub use super::lookup::Purpose;
pub use super::packed::{act_order, pack, packable};
use super::recognise::model::Model;
use super::recognise::names;
pub use super::recognise::names::{Part, scale_parts, speaks_of_quantisation};
pub use super::recognise::parts::Parts;
pub use super::stack::Stack;
use super::{Checkpoint, Layer, resolved};
use crate::experts::{ExpertsSpec, Projection};

/// A [`Checkpoint`]'s single tensors, and its files.
pub trait CheckpointExt {
    /// As [`Checkpoint::layer`], for either operand, and with whatever is known of the product.
    fn find_layer(&self, name: &str, purpose: Purpose<'_>) -> Result<Layer<'_>>;

    /// The tensor of this name, if there is one. It is an error if two files have it, or none that is open.
    fn tensor(&self, name: &str) -> Result<Option<Tensor<'_>>>;

    /// Whether a header or an index has this name.
    fn has_tensor(&self, name: &str) -> bool;

    /// The nearest names to this one, as lines of a message.
    fn tensors_like(&self, name: &str) -> String;

    /// Every name, in order.
    fn tensor_names(&self) -> impl Iterator<Item = &str>;

    /// The other tensors of the layer whose elements are `tensor`.
    fn companions<'a>(&'a self, tensor: &str) -> Vec<(Part, &'a str)>;

    /// Whether some writer stores a tensor like this one as `[K,N]`.
    fn may_be_transposed(&self, tensor: &Tensor<'_>) -> Result<bool>;

    /// Whether a gated epilogue would pair rows of it that do not belong together.
    fn lacks_pairs(&self, tensor: &Tensor<'_>) -> Result<bool>;

    /// Whether a file at `path` would replace one of its own, or be loaded in their place.
    fn has_file(&self, path: &Path) -> bool;

    /// Whether `path` is in the folder of one of its models.
    fn has_folder_of(&self, path: &Path) -> bool;
}

/// What a [`Layer`] is made of.
pub trait LayerExt<'a> {
    /// Its tensors.
    fn parts(&self) -> &Parts<'a>;

    /// As [`Layer::spec`], for activations of type `a`.
    fn spec_for(&self, a: DType) -> Result<crate::Spec>;

    /// As [`Layer::packed_spec`], for activations of type `a`.
    fn packed_spec_for(&self, a: DType) -> Result<crate::Spec>;

    /// As [`Layer::rounded`], for activations of type `a`.
    #[must_use]
    fn rounded_to(self, a: DType) -> Self;

    /// Where it has a gate and its up projection.
    fn pairs(&self) -> Pairs;

    /// Whether it is known to hold all of a gate, and then all of its up projection.
    fn has_halves(&self) -> bool;

    /// Whether its input scale belongs to activations of this type and recipe, if they lack one.
    fn calibrates(&self, a: DType, scale: Scale) -> bool;

    /// Reads its input scales: none, one for all of its experts, or one for each.
    fn input_scales(&self) -> Result<Vec<f32>>;
}

/// What [`ExpertLayers`](super::ExpertLayers) are made of.
pub trait ExpertLayersExt<'a> {
    /// As [`ExpertLayers::spec`](super::ExpertLayers::spec), for activations of type `a`.
    fn spec_for(&self, a: DType) -> Result<ExpertsSpec>;

    /// Refuses a spec that differs from that one in more than a token scale, a combination or
    /// `batch_invariant`.
    fn check_spec(&self, a: DType, theirs: &ExpertsSpec) -> Result<()>;

    /// The layer of each projection that this declares: only the local experts, and paired as it says.
    fn projections(&self, a: DType) -> Result<Vec<(Projection, Layer<'a>)>>;
}

impl CheckpointExt for Checkpoint {
    fn find_layer(&self, name: &str, purpose: Purpose<'_>) -> Result<Layer<'_>> {
        self.layer_with(name, purpose)
    }

    fn tensor(&self, name: &str) -> Result<Option<Tensor<'_>>> {
        let found = self.places.get_key_value(name);
        found
            .map(|(name, place)| self.resolve(name, place))
            .transpose()
    }

    fn has_tensor(&self, name: &str) -> bool {
        self.places.contains_key(name)
    }

    fn tensors_like(&self, name: &str) -> String {
        names::nearest(name, self.places.keys().map(String::as_str))
    }

    fn tensor_names(&self) -> impl Iterator<Item = &str> {
        self.places.keys().map(String::as_str)
    }

    fn companions<'a>(&'a self, tensor: &str) -> Vec<(Part, &'a str)> {
        let others = (self.members(names::owner(tensor))).filter(|(_, name, _)| *name != tensor);
        let others = others.map(|(part, name, _)| (names::kind(part), name));
        others.filter(|(kind, _)| *kind != Part::Elements).collect()
    }

    fn may_be_transposed(&self, tensor: &Tensor<'_>) -> Result<bool> {
        Model::may_transpose(tensor)
    }

    fn lacks_pairs(&self, tensor: &Tensor<'_>) -> Result<bool> {
        // llama.cpp's converter takes even gpt-oss's pairs apart.
        let is_gguf = tensor.shard.container != Container::Safetensors;
        Ok(is_gguf || Model(tensor.shard.config.read()?).lacks_pairs(tensor.name))
    }

    fn has_file(&self, path: &Path) -> bool {
        let folder = resolved(&path.with_file_name("."));
        self.files.contains(&resolved(path))
            || has_ending(path, ENDING) && self.gguf_folders.contains(&folder)
    }

    fn has_folder_of(&self, path: &Path) -> bool {
        self.folders.contains(&resolved(&path.with_file_name(".")))
    }
}
