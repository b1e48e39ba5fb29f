//! A whole layer of experts, as it lies in its files.

mod models;
mod names;
mod settings;
mod weights;

use std::fmt;
use std::ops::Range;

use gemm_dsl::{DType, Scale};
pub use weights::ExpertWeights;

use super::error::{CheckpointError, Result};
use super::files::shard::Container;
use super::joins::pairs::Pairs;
use super::tools::{ExpertLayersExt, LayerExt};
use super::{Checkpoint, Convention, Layer};
use crate::experts::projection::{Each, Mlp};
use crate::experts::{Activation, ExpertsSpec, Projection, Routing};
use crate::tools::SpecExt;
use crate::{Element, Error, Spec};
use names::Found;
use settings::{Setting, Settings};

/// The projections of a mixture of experts, with its model's routing and activation. The weights have
/// not been read yet. [`Checkpoint::experts`] finds it.
pub struct ExpertLayers<'a> {
    checkpoint: &'a Checkpoint,
    name: String,
    found: Found<'a>,
    experts: usize,
    routing: Setting<Routing>,
    activation: Setting<Activation>,
    local: Option<Range<usize>>,
    quantising: Quantising,
}

/// Which products of a layer take quantised activations. The others multiply the weights by the
/// activations as they are.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Quantising {
    /// Those whose weights are FP8 with a scale for each 128 of K, as in DeepSeek-V3 and Qwen3.
    #[default]
    WithBlockScales,
    /// None.
    Never,
    /// Also those of other FP8 weights, of `i8` with `row` or `tensor` scales, and of 4-bit integers in
    /// groups of 128. Each row of the activations gets a scale. This is the fastest for many tokens.
    WherePossible,
}

impl Checkpoint {
    /// Finds a mixture of experts by the name of its module, such as `model.layers.3.mlp`, or
    /// `blk.3` in a GGUF file. A tensor in that module that has no known part in it is an error.
    pub fn experts(&self, module: &str) -> Result<ExpertLayers<'_>> {
        let name = module.trim().trim_end_matches('.');
        let found = self.find_experts(name)?;
        let down = found.layers[Projection::Down as usize].as_ref();
        let down = down.expect("a module without it is refused");
        let (settings, experts) = (Settings::of(self, down)?, down.experts().unwrap_or(0));
        let layers = ExpertLayers {
            checkpoint: self,
            name: name.to_owned(),
            routing: settings.routing(experts),
            activation: settings.activation(),
            found,
            experts,
            local: None,
            quantising: Quantising::default(),
        };
        if settings.weighs_inputs() {
            let problem = "is of Llama 4, whose router weighs each expert's input and not its \
                           result, which is not supported";
            return Err(layers.error(problem));
        }
        layers.check_sizes().map(|()| layers)
    }
}

impl<'a> ExpertLayers<'a> {
    /// States the rule, for a model that is not known or to change its own.
    #[must_use]
    pub fn routing(mut self, routing: Routing) -> Self {
        self.routing = Ok(routing);
        self
    }

    /// States the activation likewise.
    #[must_use]
    pub fn activation(mut self, activation: Activation) -> Self {
        self.activation = Ok(activation);
        self
    }

    /// Takes only these experts, for expert parallelism. The others are never read. So that the sum
    /// over all ranks has a shared expert once, only a range that starts at 0 keeps it.
    #[must_use]
    pub fn local(mut self, experts: Range<usize>) -> Self {
        self.local = Some(experts);
        self
    }

    /// Chooses which products take quantised activations.
    #[must_use]
    pub fn quantising(self, quantising: Quantising) -> Self {
        Self { quantising, ..self }
    }

    /// The experts of the whole model.
    pub fn experts(&self) -> usize {
        self.experts
    }

    /// The columns of `x` and of the output.
    pub fn width(&self) -> usize {
        self.stored(Projection::Down).map_or(0, Layer::n)
    }

    /// The linear layer that gives the logits. GGUF and some models store it in f32, which must be
    /// [`rounded`](Layer::rounded) for 16-bit activations.
    pub fn router(&self) -> Result<Layer<'a>> {
        let name = self.found.router.as_ref();
        let problem = "has no router under a name that is known";
        (self.checkpoint).layer(name.ok_or_else(|| self.error(problem))?)
    }

    /// Reads the bias of a [corrected](Routing::corrected) routing, if there is one.
    pub fn correction_bias(&self) -> Result<Option<Vec<f32>>> {
        (self.found.correction_bias.map(|it| it.floats())).transpose()
    }

    /// The layer for activations of type `A`, to load as [`Experts`](crate::experts::Experts).
    ///
    /// Quantised weights are packed, unless they meet activations of their own size. A gate and its
    /// up projection are paired, unless they differ too much for one product.
    pub fn spec<A: Element>(&self) -> Result<ExpertsSpec> {
        self.spec_for(A::DTYPE)
    }

    fn stored(&self, projection: Projection) -> Option<&Layer<'a>> {
        self.found.layers[projection as usize].as_ref()
    }

    fn stated<T: Clone>(&self, setting: &Setting<T>, what: &str) -> Result<T> {
        let refuse = |cause| self.error(format!("{cause}: state its {what} with `{what}()`"));
        setting.clone().map_err(refuse)
    }

    fn local_routing(&self) -> Result<Routing> {
        let mut routing = self.stated(&self.routing, "routing")?;
        if let Some(local) = &self.local {
            routing = routing.local(local.clone());
        }
        let (experts, stated) = (self.experts, routing.experts());
        let problem = match (self.found.correction_bias, routing.is_corrected()) {
            _ if experts != stated => {
                format!("has {experts} experts, and its routing has {stated}")
            }
            (None, true) => "has no correction bias, which its routing needs".to_owned(),
            (Some(bias), false) => {
                format!("has `{}`, which its routing would leave out", bias.name)
            }
            _ => return Ok(routing),
        };
        Err(self.error(problem))
    }

    /// Refuses projections whose sizes do not meet.
    fn check_sizes(&self) -> Result<()> {
        for &projection in Projection::ALL {
            let (Some(layer), mlp) = (self.stored(projection), projection.mlp()) else {
                continue;
            };
            let (width, hidden) = (
                self.width(),
                self.stored(mlp.down).map_or(layer.n(), Layer::k),
            );
            let [n, k] = projection.size([width, hidden, width]);
            let experts = projection.is_routed().then_some(self.experts);
            if (layer.experts(), layer.n(), layer.k()) != (experts, n, k) {
                let each = experts
                    .map(|it| format!("{it} experts of "))
                    .unwrap_or_default();
                return Err(self.error(format!(
                    "has {layer} as its `{projection}`, which must be {each}[{n}, {k}]"
                )));
            }
        }
        match self
            .found
            .correction_bias
            .filter(|it| it.count() != self.experts)
        {
            Some(bias) => Err(self.error(format!(
                "has {} experts, and a bias of {bias}",
                self.experts
            ))),
            None => Ok(()),
        }
    }

    /// The layers that are multiplied: those of the local experts, and paired where they can be.
    fn arranged(&self) -> Result<Each<Layer<'a>>> {
        let (local, mut layers) = (
            self.local_routing()?.local_experts(),
            self.found.layers.clone(),
        );
        for (projection, layer) in Projection::ALL.iter().zip(&mut layers) {
            *layer = match layer.take() {
                Some(layer) if projection.is_routed() => Some(layer.slice_experts(local.clone())?),
                shared => shared.filter(|_| local.start == 0),
            };
        }
        for mlp in [Mlp::ROUTED, Mlp::SHARED] {
            let [fused, gate, up] = [mlp.gate_up, mlp.gate, mlp.up].map(|it| it as usize);
            match (&layers[fused], &layers[gate], &layers[up]) {
                (Some(layer), ..) => layers[fused] = Some(self.paired_halves(layer)?),
                (None, Some(first), Some(second)) => {
                    match Layer::pair(first, second, self.distance(first, first.n())) {
                        Ok(paired) => {
                            [layers[fused], layers[gate], layers[up]] = [Some(paired), None, None]
                        }
                        Err(CheckpointError::Join { .. }) => {}
                        Err(error) => return Err(error),
                    }
                }
                _ => {}
            }
        }
        Ok(layers)
    }

    fn paired_halves(&self, layer: &Layer<'a>) -> Result<Layer<'a>> {
        let is_gguf = layer.parts.elements.stack.first.shard.container != Container::Safetensors;
        match layer.pairs {
            Pairs::At(_) => Ok(layer.clone()),
            pairs if is_gguf || pairs == Pairs::Halves => {
                layer.pair_halves(self.distance(layer, layer.n() / 2))
            }
            _ => Err(self.error(format!(
                "has {layer}, and without the model's config.json nothing says whether its gate \
                 and up rows alternate"
            ))),
        }
    }

    /// A distance of 128 keeps blocks of scales whole.
    fn distance(&self, layer: &Layer<'_>, hidden: usize) -> u32 {
        let rows = (layer.parts.scale.block_rows()).filter(|_| self.narrow(layer).is_some());
        rows.filter(|&it| hidden.is_multiple_of(it as usize))
            .unwrap_or(1)
    }

    /// The type and the scaling of a layer's activations, if they are quantised.
    fn narrow(&self, layer: &Layer<'_>) -> Option<(DType, Scale)> {
        let (dtype, scale) = (layer.parts.elements.dtype, layer.parts.scale);
        let depth = scale.block_depth();
        match (self.quantising, dtype, depth) {
            (Quantising::Never, ..) => None,
            (_, _, Some(128)) if dtype.is_fp8() => Some((DType::E4m3, Scale::BLOCK_1X128)),
            (Quantising::WithBlockScales, ..) => None,
            (_, _, None) if dtype.is_fp8() => Some((DType::E4m3, Scale::ROW)),
            (_, DType::I8, _) if !layer.parts.needs_packing() => Some((DType::I8, Scale::ROW)),
            (_, DType::I4 | DType::U4, Some(128)) => Some((DType::E4m3, Scale::ROW)),
            _ => None,
        }
    }

    fn declaration(&self, layer: &Layer<'_>, a: DType) -> Result<Spec> {
        let Some((narrow, scale)) = self.narrow(layer) else {
            return match layer.convention() {
                Convention::Unquantised => layer.spec_for(a),
                _ => layer.packed_spec_for(a),
            };
        };
        let mut spec = layer.spec_for(narrow)?.declared().clone();
        (spec.scaling[0], spec.precision.out) = (scale, a);
        Ok(spec.to_string().parse().map_err(Error::from)?)
    }

    fn error(&self, problem: impl ToString) -> CheckpointError {
        let (layer, problem) = (self.name.clone(), problem.to_string());
        CheckpointError::Expert { layer, problem }
    }
}

impl<'a> ExpertLayersExt<'a> for ExpertLayers<'a> {
    fn spec_for(&self, a: DType) -> Result<ExpertsSpec> {
        let activation = self.stated(&self.activation, "activation")?;
        let mut spec = ExpertsSpec::new(self.local_routing()?).activation(activation);
        for (projection, layer) in self.projections(a)? {
            spec = spec.projection(projection, self.declaration(&layer, a)?);
            if let (Pairs::At(distance), true) =
                (layer.pairs, projection == projection.mlp().gate_up)
            {
                spec = spec.pair_distance(projection, distance);
            }
        }
        Ok(spec)
    }

    fn check_spec(&self, a: DType, theirs: &ExpertsSpec) -> Result<()> {
        let own = self.spec_for(a)?;
        let is_same = (&own.routing, own.activation) == (&theirs.routing, theirs.activation)
            && (&own.projections, own.pair_distances)
                == (&theirs.projections, theirs.pair_distances);
        if !is_same {
            return Err(self.error(format!(
                "needs `Experts` that are loaded from its own `spec`:\n{own}\nand these are for:\n{theirs}"
            )));
        }
        Ok(())
    }

    fn projections(&self, a: DType) -> Result<Vec<(Projection, Layer<'a>)>> {
        let mut layers = self.arranged()?;
        // GGUF has this one in f32 or bf16, whatever the other weights take.
        let weight = &mut layers[Projection::SharedWeight as usize];
        *weight = weight.take().map(|it| it.rounded_to(a));
        let layers = Projection::ALL.iter().zip(layers);
        Ok(layers
            .filter_map(|(&projection, layer)| Some((projection, layer?)))
            .collect())
    }
}

impl fmt::Debug for ExpertLayers<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "ExpertLayers(`{}`, {} experts)", self.name, self.experts)
    }
}
