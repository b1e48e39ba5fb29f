//! The native module of `gemm_kernel`. It turns tensors into views, and launches on them.
//!
//! The Python package beside it allocates, broadcasts, and talks to PyTorch's dispatcher. Each call
//! here takes its `Framework`, to ask for a copy or a workspace.

// Tensors are bare addresses.
#![allow(unsafe_code)]

mod call;
mod checkpoint;
mod dtype;
mod error;
mod experts;
mod gpu;
mod host;
mod kernel;
mod matmul;
mod packed;
mod place;
mod quantise;
mod tensor;

#[pyo3::pymodule]
mod _native {
    #[pymodule_export]
    use crate::checkpoint::{Checkpoint, Layer};
    #[pymodule_export]
    use crate::experts::{Combine, ExpertLayers, Experts, Router};
    #[pymodule_export]
    use crate::kernel::{Argument, Kernel};
    #[pymodule_export]
    use crate::matmul::multiply;
    #[pymodule_export]
    use crate::packed::Form;
    #[pymodule_export]
    use crate::quantise::Quantiser;

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");
}
