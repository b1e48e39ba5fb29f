//! The examples, benchmarks and end-to-end tests of `gemm_kernel!`.

/// Compiles and runs the code in the manual. With an item for each page, a failure names its page.
#[cfg(doctest)]
mod manual {
    #[doc = include_str!("../README.md")]
    struct Readme;
    #[doc = include_str!("../docs/declaration.md")]
    struct Declaration;
    #[doc = include_str!("../docs/launching.md")]
    struct Launching;
    #[doc = include_str!("../docs/gpus.md")]
    struct Gpus;
    #[doc = include_str!("../docs/epilogues.md")]
    struct Epilogues;
    #[doc = include_str!("../docs/outputs.md")]
    struct Outputs;
    #[doc = include_str!("../docs/batches.md")]
    struct Batches;
    #[doc = include_str!("../docs/experts.md")]
    struct Experts;
    #[doc = include_str!("../docs/f32.md")]
    struct F32;
    #[doc = include_str!("../docs/scaling.md")]
    struct Scaling;
    #[doc = include_str!("../docs/weights.md")]
    struct Weights;
    #[doc = include_str!("../docs/quantising.md")]
    struct Quantising;
    #[doc = include_str!("../docs/checkpoints.md")]
    struct Checkpoints;
    #[doc = include_str!("../docs/injection.md")]
    struct Injection;
    #[doc = include_str!("../docs/compiling.md")]
    struct Compiling;
    #[doc = include_str!("../docs/simulator.md")]
    struct Simulator;
    #[doc = include_str!("../docs/your-tests.md")]
    struct YourTests;
}
