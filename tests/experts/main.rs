//! Mixtures of experts, on the device and arch that `GEMM_DEVICE` and `GEMM_ARCH` name. A GPU also
//! gets larger shapes. `record.py` makes the files in `recorded/`.

mod assembly;
mod checkpoints;
mod combine;
mod layer;
mod model;
mod router;
mod rule;
mod support;
