//! What a checkpoint's files hold, before any of it is taken for a layer.

pub mod config;
pub mod folder;
pub mod gguf;
pub mod shard;
pub mod stored;
pub mod tensor;
