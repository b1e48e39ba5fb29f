//! Why a layer could not be loaded.

use std::fmt;
use std::path::{Path, PathBuf};

pub type Result<T, E = CheckpointError> = std::result::Result<T, E>;

/// A failure. Match on the variant to tell kinds apart, and print it for the details.
#[derive(thiserror::Error)]
#[non_exhaustive]
#[expect(missing_docs, reason = "each message shows what the fields are")]
pub enum CheckpointError {
    /// A file is missing, unreadable, damaged or of another kind.
    #[error("cannot read {}: {problem}", path.display())]
    #[non_exhaustive]
    File { path: PathBuf, problem: String },

    /// No layer has this name.
    #[error("the checkpoint has no layer `{name}`\n{suggestions}")]
    #[non_exhaustive]
    UnknownLayer { name: String, suggestions: String },

    /// A layer's tensors follow no convention that is known.
    #[error("the layer `{layer}` follows no known convention: {problem}. It has:{found}")]
    #[non_exhaustive]
    UnknownConvention {
        layer: String,
        problem: String,
        found: String,
    },

    /// A layer is in a format that is known, and that no kernel multiplies.
    #[error("the layer `{layer}` is {format}, which is not supported. It has:{found}")]
    #[non_exhaustive]
    Unsupported {
        layer: String,
        format: String,
        found: String,
    },

    /// A layer may be stored in two ways, and only a declaration can say which. Give one of these to
    /// [`Checkpoint::layer_for`](super::Checkpoint::layer_for).
    #[error(
        "the layer `{layer}` may be stored in two ways, and its files do not say which. It has:\
         {found}\nstate which it is:{}",
        choices.iter().map(|(meaning, text)| format!("\n  if {meaning}, use '{text}'")).collect::<String>()
    )]
    #[non_exhaustive]
    Ambiguous {
        layer: String,
        found: String,
        /// Each way in words, and the declaration that states it.
        choices: Vec<(String, String)>,
    },

    /// A declaration has other types, scales or layouts than a layer.
    #[error("{problem}, and the declaration does not fit that\nuse '{declaration}'")]
    #[non_exhaustive]
    Declaration {
        problem: String,
        declaration: String,
    },

    /// A layer needs an expert to be picked, or has no such expert.
    #[error("the layer `{layer}` {problem}")]
    #[non_exhaustive]
    Expert { layer: String, problem: String },

    /// A layer that must be packed was uploaded, or the reverse.
    #[error("the layer {layer} {problem}")]
    #[non_exhaustive]
    Packing { layer: String, problem: String },

    /// Layers cannot be stacked or paired.
    #[error("{problem}")]
    #[non_exhaustive]
    Join { problem: String },

    /// A layer cannot be cut where it was asked to be.
    #[error("the layer {layer} cannot be cut {problem}")]
    #[non_exhaustive]
    Shard { layer: String, problem: String },

    /// A tensor is in two files, or holds a value that cannot be used.
    #[error("{problem}")]
    #[non_exhaustive]
    Tensor { problem: String },

    /// Memory could not be had, or the device failed.
    #[error(transparent)]
    Device(#[from] crate::Error),
}

impl CheckpointError {
    pub(super) fn file(path: &Path, problem: impl ToString) -> Self {
        let (path, problem) = (path.to_owned(), problem.to_string());
        Self::File { path, problem }
    }
}

/// As `Display`, so that `unwrap` and `main` print something readable.
impl fmt::Debug for CheckpointError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
