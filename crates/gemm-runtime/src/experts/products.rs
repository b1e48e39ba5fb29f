//! The declaration of each product, from what an [`ExpertsSpec`] says of its projection.

use gemm_dsl::{Batch, DType, Determinism, Major, Scale};

use super::projection::Mlp;
use super::{Activation, ExpertsSpec, Projection, TokenScale};
use crate::error::mismatch;
use crate::quantise::{Fp8Rule, Recipe};
use crate::tools::SpecExt;
use crate::{Result, Spec};

/// The inputs of the epilogues.
pub const BIAS: &str = "bias";
pub const TOKEN_SCALES: &str = "token_scales";
pub const OVER_WIDTH: &str = "over_width";
/// The result of the product before: `up` for a gate, or the shared expert's weight for its `down`.
pub const EARLIER: &str = "earlier";

/// How the activations of a product are quantised, and from and to which types.
#[derive(Clone, Copy, PartialEq)]
pub struct Quantisation {
    pub recipe: Recipe,
    pub wide: DType,
    pub narrow: DType,
}

impl ExpertsSpec {
    pub(super) fn has(&self, projection: Projection) -> bool {
        self.declaration(projection).is_some()
    }

    /// Refuses projections that make no whole layer.
    pub(super) fn check(&self) -> Result<()> {
        let has_shared = (Projection::ALL.iter()).any(|&it| !it.is_routed() && self.has(it));
        self.check_mlp(Mlp::ROUTED)?;
        if has_shared {
            self.check_mlp(Mlp::SHARED)?;
        }
        for (&projection, distance) in Projection::ALL.iter().zip(self.pair_distances) {
            if distance.is_some()
                && !(self.has(projection) && projection == projection.mlp().gate_up)
            {
                let needed = "left out, since that is not a gate and up projection of this layer";
                return Err(mismatch(
                    "pair_distance",
                    format!("given for `{projection}`"),
                    needed,
                ));
            }
            if let Some(spec) = self.declaration(projection) {
                check_plain(projection, spec)?;
            }
        }
        if let Activation::ClampedSwiglu { alpha, limit } = self.activation {
            check_magnitude("alpha", alpha)?;
            check_magnitude("limit", limit)?;
        }
        match self.token_scale {
            Some(TokenScale::RmsNorm { epsilon }) => check_magnitude("epsilon", epsilon),
            _ => Ok(()),
        }
    }

    fn check_mlp(&self, mlp: Mlp) -> Result<()> {
        let needs_gate = matches!(self.activation, Activation::ClampedSwiglu { .. });
        let (projection, got, needed) = match [mlp.gate_up, mlp.gate, mlp.up].map(|it| self.has(it))
        {
            _ if !self.has(mlp.down) => (mlp.down, "missing", "declared".to_owned()),
            [false, false, true] if needs_gate => (
                mlp.gate,
                "missing",
                "declared, for this activation".to_owned(),
            ),
            [true, false, false] | [false, _, true] => return Ok(()),
            [true, ..] => {
                let needed = format!("left out, since there is a `{}` or `{}`", mlp.gate, mlp.up);
                (mlp.gate_up, "declared", needed)
            }
            [false, _, false] => {
                let needed = format!("declared, unless `{}` is", mlp.gate_up);
                (mlp.up, "missing", needed)
            }
        };
        Err(mismatch(projection.name(), got, needed))
    }

    /// The type of the experts' results, which the combination reads.
    pub(crate) fn result_type(&self) -> DType {
        self.plain(Projection::Down).precision.out
    }

    fn plain(&self, projection: Projection) -> &gemm_dsl::Spec {
        let declared = self.declaration(projection);
        declared.expect("the layer has been checked").declared()
    }

    /// The quantiser that a projection's input takes, unless an epilogue does that work.
    pub(super) fn quantisation(&self, projection: Projection) -> Option<Quantisation> {
        let spec = self.plain(projection);
        let recipe = match spec.scaling[0] {
            Scale::NONE => return None,
            _ if projection == projection.mlp().down && epilogue_quantises(spec) => return None,
            Scale::ROW => Recipe::Row(Fp8Rule::Amax),
            _ => Recipe::Block1x128(Fp8Rule::Amax),
        };
        Some(Quantisation {
            recipe,
            wide: spec.precision.out,
            narrow: spec.precision.a,
        })
    }

    /// What a launch multiplies for a projection.
    pub(super) fn product(&self, projection: Projection) -> Result<Spec> {
        let (mlp, mut spec) = (projection.mlp(), self.plain(projection).clone());
        let (is_down, is_paired) = (projection == mlp.down, projection == mlp.gate_up);
        spec.batch = match projection.is_routed() {
            true => Batch::Grouped,
            false => Batch::Single,
        };
        spec.gathers = projection.is_routed() && !is_down;
        spec.pair_distance = self.pair_distances[projection as usize].unwrap_or(1);
        if self.is_batch_invariant {
            spec.determinism = Some(Determinism::BatchInvariant);
        }

        let mut closure = Closure::new(is_paired, bias_type(&spec));
        if let Some(scale) = self.token_scale.filter(|_| !is_down) {
            closure.scale_by(scale);
        }
        let (first, second) = (closure.value(0), closure.value(1));
        let result = if is_down {
            spec.precision.out = self.result_type();
            match projection == Projection::SharedDown && self.has(Projection::SharedWeight) {
                true => format!("{first} * {}", closure.input(EARLIER, "per_row<f32>")),
                false => first,
            }
        } else if projection == Projection::SharedWeight {
            spec.precision.out = DType::F32;
            format!("sigmoid({first})")
        } else if projection == mlp.up && self.has(mlp.gate) {
            first
        } else {
            let down = self.plain(mlp.down);
            (spec.precision.out, spec.out_scaling) = match self.quantisation(mlp.down) {
                Some(quantisation) => (quantisation.wide, Scale::NONE),
                None => (down.precision.a, down.scaling[0]),
            };
            let up = if projection == mlp.gate {
                let kind = format!("matrix<{}>", self.plain(mlp.up).precision.out);
                Some(closure.input(EARLIER, &kind))
            } else {
                is_paired.then_some(&second[..])
            };
            self.activation.text(&first, up)
        };
        spec.epilogue = None;
        let epilogue = format!(", epilogue: |{}| {{ {result} }}", closure.parameters);
        let is_bare = closure.parameters == result;
        Ok(format!("{spec}{}", if is_bare { "" } else { &epilogue }).parse()?)
    }
}

fn check_magnitude(name: &'static str, value: f32) -> Result<()> {
    match (0.0..f32::INFINITY).contains(&value) {
        true => Ok(()),
        false => Err(mismatch(name, value, "finite, and not negative")),
    }
}

/// Whether the product before can write this one's `a`, scales and all.
fn epilogue_quantises(down: &gemm_dsl::Spec) -> bool {
    down.precision.a.is_fp8() && down.scaling[0] == Scale::BLOCK_1X128
}

fn bias_type(spec: &gemm_dsl::Spec) -> Option<DType> {
    Some(spec.signature().named(BIAS)?.dtype)
}

/// Refuses what is not a linear layer whose activations this one can make.
fn check_plain(projection: Projection, spec: &Spec) -> Result<()> {
    let (declared, wide) = (spec.declared(), [DType::F16, DType::Bf16, DType::F32]);
    let without_spaces = |text: String| text.replace(' ', "");
    let epilogue = declared.epilogue.as_ref().map(ToString::to_string);
    let bias = bias_type(declared).map(|it| format!("|acc, {BIAS}: per_col<{it}>| acc + {BIAS}"));
    let a = declared.precision.a;
    let is_quantised = matches!(declared.scaling[0], Scale::ROW | Scale::BLOCK_1X128);
    let needed = if epilogue.map(without_spaces) != bias.map(without_spaces) {
        "declared with no epilogue, or with `|acc, bias: per_col<T>| acc + bias`"
    } else if !wide.contains(&declared.precision.out) {
        "declared with an output of f16, bf16 or f32, the type of the activations"
    } else if !(wide.contains(&a) || is_quantised && (a.is_fp8() || a == DType::I8)) {
        "declared with a wide `a`, or with one of FP8 or i8 that has `block_1x128` or `row` scales"
    } else if declared.layout.a != Major::Row {
        "declared with a row-major `a`"
    } else if declared.gathers || !matches!(declared.batch, Batch::Single | Batch::Grouped) {
        "declared without `batch` and `gather`, which the layer chooses"
    } else {
        return Ok(());
    };
    Err(mismatch(projection.name(), format!("`{spec}`"), needed))
}

/// The parameters of an epilogue, and what they make of its one or two accumulators.
struct Closure {
    parameters: String,
    accumulators: [&'static str; 2],
    biases: Option<[&'static str; 2]>,
    scale: Option<String>,
}

impl Closure {
    fn new(is_paired: bool, bias: Option<DType>) -> Self {
        let (parameters, accumulators, split, biases) = match is_paired {
            true => (
                "[gate, up]",
                ["gate", "up"],
                " @ [gate_bias, up_bias]",
                ["gate_bias", "up_bias"],
            ),
            false => ("acc", ["acc"; 2], "", [BIAS; 2]),
        };
        let mut this = Self {
            parameters: parameters.to_owned(),
            accumulators,
            biases: bias.map(|_| biases),
            scale: None,
        };
        if let Some(dtype) = bias {
            this.input(&format!("{BIAS}{split}"), &format!("per_col<{dtype}>"));
        }
        this
    }

    fn input<'n>(&mut self, name: &'n str, kind: &str) -> &'n str {
        self.parameters += &format!(", {name}: {kind}");
        name
    }

    fn scale_by(&mut self, scale: TokenScale) {
        let given = self.input(TOKEN_SCALES, "per_row<f32>");
        self.scale = Some(match scale {
            TokenScale::Given => given.to_owned(),
            // A launch passes the reciprocal, since a division would be made for each element.
            TokenScale::RmsNorm { epsilon } => {
                let over_width = self.input(OVER_WIDTH, "scalar");
                format!("rsqrt({given} * {over_width} + {epsilon:?})")
            }
        });
    }

    /// The result of the linear layer, as an operand.
    fn value(&self, index: usize) -> String {
        let scale = self.scale.iter().map(|scale| format!(" * {scale}"));
        let bias = self.biases.map(|biases| format!(" + {}", biases[index]));
        match String::from_iter(scale.chain(bias)) {
            rest if rest.is_empty() => self.accumulators[index].to_owned(),
            rest => format!("({}{rest})", self.accumulators[index]),
        }
    }
}

impl Activation {
    fn text(self, gate: &str, up: Option<&str>) -> String {
        let times_up = up.map(|up| format!(" * {up}")).unwrap_or_default();
        match self {
            Self::Silu => format!("silu({gate}){times_up}"),
            Self::Gelu => format!("gelu({gate}){times_up}"),
            Self::GeluTanh => format!("gelu_tanh({gate}){times_up}"),
            Self::ReluSquared => {
                format!("let positive = relu({gate}); positive * positive{times_up}")
            }
            Self::ClampedSwiglu { alpha, limit } => format!(
                "let clamped = clamp({gate}, f32::NEG_INFINITY, {limit:?}); \
                 clamped * sigmoid({alpha:?} * clamped) * (clamp({}, -{limit:?}, {limit:?}) + 1.0)",
                up.expect("the layer has been checked for a gate")
            ),
        }
    }
}
