//! `#[cfg]` on a key.

use gemm_runtime::gemm_kernel;

use crate::refusal;

gemm_kernel! {
    /// The struct's attributes survive.
    #[derive(Debug)]
    pub(crate) struct Chosen {
        #[cfg(not(test))]
        precision: nonsense,
        /// A comment may stand before.
        #[cfg(test)]
        /// And after.
        precision: f16,
        #[cfg(not(test))]
        epilogue: |acc, alpha: scalar, bias: per_col<f16>| max(alpha * acc, bias),
        tile: 64x64x64,
        #[cfg(test)]
        #[cfg(not(test))]
        stages: 2,
        #[cfg(all(test, any(unix, not(unix))))]
        #[cfg(true)]
        stages: 3,
        #[cfg(false)]
        arch: [sm_80, sm_89]
    }

    #[cfg(not(test))]
    struct Chosen { #[cfg(test)] precision: nonsense }
}

macro_rules! forward {
    ($name:ident { $($(#[$attribute:meta])* $key:ident: $value:tt),* }) => {
        gemm_kernel! { struct $name { $($(#[$attribute])* $key: $value),* } }
    };
}

forward!(Forwarded {
    #[cfg(not(test))]
    stages: 2,
    precision: f16,
    #[doc = "A comment."]
    tile: (64, 64, 64),
    #[cfg(test)]
    stages: 3
});

#[test]
fn a_key_stands_only_if_its_conditions_hold() {
    let expected = "precision: f16, tile: 64x64x64, stages: 3";
    assert_eq!(Chosen::spec().to_string(), expected);
    assert_eq!(Forwarded::spec().to_string(), expected);
    assert_eq!(Chosen::ptx(), Chosen::spec().ptx().unwrap());
}

#[test]
fn text_does_not_take_a_cfg_for_a_comment() {
    let error = refusal("precision: f16,\n#[cfg(test)]\nstages: 3").to_string();
    assert!(error.contains("only inside `gemm_kernel!`"), "{error}");
}
