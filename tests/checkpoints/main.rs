//! Loads layers from files that the tests write to each convention.

mod experts;
mod files;
mod gguf;
mod integers;
mod joins;
mod layers;
mod meaning;
mod packed;
mod refusals;

use std::fmt::Debug;

use gemm_runtime::checkpoint::Checkpoint;
use tempfile::TempDir;

/// A folder of files.
fn folder(files: &[(&str, &[u8])]) -> TempDir {
    let folder = TempDir::new().unwrap();
    for (name, contents) in files {
        std::fs::write(folder.path().join(name), contents).unwrap();
    }
    folder
}

fn checkpoint(tensors: &gemm_test_support::stored::Named) -> (Checkpoint, TempDir) {
    let folder = folder(&[(
        "model.safetensors",
        &gemm_test_support::stored::file(tensors),
    )]);
    (Checkpoint::open(&folder).unwrap(), folder)
}

#[track_caller]
fn refused(result: Result<impl Debug, impl ToString>, phrases: &[&str]) {
    let error = result.map_err(|error| error.to_string()).unwrap_err();
    for phrase in phrases {
        assert!(error.contains(phrase), "no {phrase:?} in: {error}");
    }
}
