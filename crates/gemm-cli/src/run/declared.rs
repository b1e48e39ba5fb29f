//! The declaration that runs.

use anyhow::Result;
use gemm_dsl::signature::{Arg, Role, Signature};
use gemm_dsl::{DType, Major, ScaleLayout};
use gemm_runtime::Spec;
use gemm_runtime::checkpoint::Checkpoint;
use gemm_runtime::checkpoint::tools::{bias_epilogue, check_fit};
use gemm_runtime::tools::SpecExt;

use super::arguments::Source;
use super::bias::Bias;
use super::infer::infer;
use super::input_scale::InputScale;
use super::layers::{self, Layers};
use super::sources::Sources;

/// The user's declaration or the layer's, completed by what the files add to the product.
pub struct Declared<'a> {
    pub spec: Spec,
    /// What `b` is packed from, if it is.
    packing: Signature,
    pub layers: Layers<'a>,
    pub bias: Option<Source<'a>>,
    pub input_scale: Option<InputScale>,
    /// The type of `a` in its file, which is narrower than declared if it is widened.
    pub stored_a: DType,
}

impl<'a> Declared<'a> {
    pub fn new(
        sources: &Sources,
        checkpoint: &'a Checkpoint,
        stated: Option<&Spec>,
    ) -> Result<Self> {
        let mut layers = layers::find(sources, checkpoint, stated)?;
        let (mut spec, stored_a) = match stated.map(|it| &it.builds().spec) {
            Some(spec) => {
                let mut spec = spec.clone();
                // The stated layouts were those of its parts' files.
                if layers::joined(&layers).is_some() {
                    (spec.layout.b, spec.scale_layout[1]) = (Major::Col, ScaleLayout::Strided);
                }
                check_fit(&spec, &mut layers)?;
                let stored_a = spec.precision.a;
                (spec, stored_a)
            }
            None => infer(sources, checkpoint, &layers)?,
        };
        layers::check_pairs(sources, checkpoint, &spec, &layers)?;
        let input_scale = InputScale::declare(sources, checkpoint, &layers, &mut spec)?;
        let bias = Bias::find(sources, checkpoint, &layers, stated)?;
        let epilogue = bias
            .as_ref()
            .and_then(|it| Some(bias_epilogue(it.side, it.added?)));
        let spec = match stated {
            Some(stated) if epilogue.is_none() && stated.builds().spec == spec => stated.clone(),
            _ => format!("{spec}, {}", epilogue.unwrap_or_default()).parse()?,
        };
        Ok(Self {
            packing: spec.declared().pack_signature(),
            spec,
            layers,
            bias: bias.map(|it| it.source),
            input_scale,
            stored_a,
        })
    }

    /// Those of the launch, and the others that packing takes with `b`.
    pub fn args(&self) -> impl Iterator<Item = &Arg> {
        self.spec
            .signature()
            .iter()
            .chain(self.packing.iter().skip(1))
    }

    /// Whether an argument goes to packing, and not to the launch.
    pub fn packs(&self, role: Role) -> bool {
        self.packing.with_role(role).is_some()
    }
}
