//! Everything that can go wrong.

use std::fmt;

use crate::inject::InjectError;
use crate::{Report, SpecError};

/// A result whose error is this crate's.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A failure. Match on the variant to tell kinds apart, and print it for the details.
#[derive(Clone, thiserror::Error)]
#[non_exhaustive]
#[expect(missing_docs, reason = "each message shows what the fields are")]
pub enum Error {
    /// There is no NVIDIA driver, or it has no such GPU.
    #[error("no GPU is available: {reason}")]
    #[non_exhaustive]
    NoGpu { reason: String },

    /// The driver or the GPU is there, but cannot run the kernel.
    #[error("this GPU cannot run the kernel: {reason}")]
    #[non_exhaustive]
    Unsupported { reason: String },

    /// Nothing that compiles PTX to cubins was found, or not the one that was asked for.
    #[error("no PTX compiler: {reason}")]
    #[non_exhaustive]
    NoCompiler { reason: String },

    /// A module did not compile to a cubin. The log names the compiler, and has its messages.
    #[error("the module {module} did not compile: {log}")]
    #[non_exhaustive]
    Compile { module: String, log: String },

    /// A call into the driver failed.
    #[error("{call} failed with {name} ({code}): {description}")]
    #[non_exhaustive]
    Driver {
        call: &'static str,
        code: u32,
        name: String,
        description: String,
    },

    /// The device refused a module's PTX. The log is the driver's, or the simulator's.
    #[error("the module {module} did not load: {log}")]
    #[non_exhaustive]
    Load { module: String, log: String },

    /// A text names no device.
    #[error("unknown device {name:?}: use auto, cuda, cuda:N or sim")]
    #[non_exhaustive]
    UnknownDevice { name: String },

    /// A declaration is wrong.
    #[error(transparent)]
    Spec(#[from] SpecError),

    /// A program does not fit its site, or marked PTX is malformed.
    #[error(transparent)]
    Inject(#[from] InjectError),

    /// A view or a buffer does not fit its memory, or memory could not be had.
    #[error("{problem}")]
    #[non_exhaustive]
    Memory { problem: String },

    /// An operand has the wrong type, layout or shape.
    #[error(
        "`{operand}` is {got}, and needs to be {needed}{}",
        literal_hint(got, needed)
    )]
    #[non_exhaustive]
    Mismatch {
        operand: &'static str,
        got: String,
        needed: String,
    },

    /// An input of the epilogue is missing or unknown, or has the wrong kind, type, shape or device.
    #[error(
        "the epilogue's input `{name}` is {got}, and needs to be {needed}{}",
        literal_hint(got, needed)
    )]
    #[non_exhaustive]
    Input {
        name: String,
        got: String,
        needed: String,
    },

    /// A further output of the epilogue is missing or unknown, or has the wrong type, shape or device.
    #[error("the epilogue's output `{name}` is {got}, and needs to be {needed}")]
    #[non_exhaustive]
    Output {
        name: String,
        got: String,
        needed: String,
    },

    /// A launch would not mean what the checkpoint's layer that it multiplies by does.
    #[error("the layer {layer} {problem}")]
    #[non_exhaustive]
    Layer { layer: String, problem: String },

    /// An operand, or the kernel, belongs to another device than the launch.
    #[error("`{operand}` is on {found}, and the launch is on {launch}")]
    #[non_exhaustive]
    WrongDevice {
        operand: &'static str,
        found: String,
        launch: String,
    },

    /// The caller's workspace is too small.
    #[error("the workspace has {given} bytes, and this launch needs {needed}")]
    #[non_exhaustive]
    Workspace { given: usize, needed: usize },

    /// A shape has more tiles, or K blocks to share out, than a kernel can count.
    #[error("{problem}")]
    #[non_exhaustive]
    TooLarge { problem: String },

    /// The simulator caught a fault in a kernel.
    #[error(transparent)]
    Simulator(Report),

    /// This library is at fault.
    #[error("{message}")]
    #[non_exhaustive]
    Internal { message: String },
}

impl Error {
    pub(crate) fn memory(problem: impl ToString) -> Self {
        let problem = problem.to_string();
        Self::Memory { problem }
    }

    pub(crate) fn too_large(problem: impl ToString) -> Self {
        let problem = problem.to_string();
        Self::TooLarge { problem }
    }
}

pub fn mismatch(operand: &'static str, got: impl ToString, needed: impl ToString) -> Error {
    Error::Mismatch {
        operand,
        got: got.to_string(),
        needed: needed.to_string(),
    }
}

/// A buffer of untyped literals is of f64 unless something else decides, which `Args` does not.
fn literal_hint(got: &str, needed: &str) -> &'static str {
    match got.contains("f64") && needed.contains("f32") {
        true => " (a literal such as `1.0` is an f64: write `1.0_f32`)",
        false => "",
    }
}

/// As `Display`, so that `unwrap` and `main` print something readable.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
