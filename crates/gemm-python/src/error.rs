//! Errors as Python's exceptions.

use std::fmt::Display;

use gemm_runtime::Error;
use gemm_runtime::checkpoint::CheckpointError;
use pyo3::PyErr;
use pyo3::exceptions::{PyOSError, PyRuntimeError, PyTypeError, PyValueError};

fn refusal(name: &str, got: impl Display, needed: impl Display) -> String {
    format!("`{name}` is {got}, and needs to be {needed}")
}

pub fn wrong_type(name: &str, got: impl Display, needed: impl Display) -> PyErr {
    PyTypeError::new_err(refusal(name, got, needed))
}

pub fn wrong_value(name: &str, got: impl Display, needed: impl Display) -> PyErr {
    PyValueError::new_err(refusal(name, got, needed))
}

pub fn exception(error: impl Into<Error>) -> PyErr {
    renamed(error.into(), [])
}

/// With the runtime's name for each argument replaced by the one that the caller knows.
pub fn renamed<'a>(error: Error, names: impl IntoIterator<Item = [&'a str; 2]>) -> PyErr {
    let message = match &error {
        // The runtime's own message may add a hint about Rust's literals.
        Error::Mismatch {
            operand,
            got,
            needed,
            ..
        } => refusal(operand, got, needed),
        Error::Input {
            name, got, needed, ..
        }
        | Error::Output {
            name, got, needed, ..
        } => refusal(name, got, needed),
        Error::Spec(_) | Error::Layer { .. } | Error::TooLarge { .. } => error.to_string(),
        _ => return PyRuntimeError::new_err(error.to_string()),
    };
    let rename = |message: String, [ours, theirs]: [&str; 2]| {
        message.replace(&format!("`{ours}`"), &format!("`{theirs}`"))
    };
    PyValueError::new_err(names.into_iter().fold(message, rename))
}

pub fn checkpoint_exception(error: CheckpointError) -> PyErr {
    match error {
        CheckpointError::Device(error) => exception(error),
        CheckpointError::File { .. } => PyOSError::new_err(error.to_string()),
        _ => PyValueError::new_err(error.to_string()),
    }
}
