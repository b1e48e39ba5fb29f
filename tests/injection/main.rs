//! Stack programs and their injection, on the device that `GEMM_DEVICE` names.

#[path = "../support/assembler.rs"]
mod assembler;
mod data;
#[path = "../support/devices.rs"]
#[expect(dead_code, reason = "this needs only some of what the tests share")]
mod devices;
mod foreign;
mod loading;
mod oracle;
mod products;
mod programs;
mod templates;
