//! A routing and a layer's spec as Python's dictionaries, both ways.

use std::collections::BTreeMap;

use gemm_runtime::Spec;
use gemm_runtime::experts::{
    Activation, ExpertsSpec, GroupScore, Projection, Routing, Scoring, TokenScale,
};
use gemm_runtime::tools::{ExpertsSpecExt, RoutingExt};
use pyo3::prelude::*;

use crate::error::{exception, wrong_value};

const SCORINGS: [(&str, Scoring); 2] =
    [("softmax", Scoring::Softmax), ("sigmoid", Scoring::Sigmoid)];
const GROUP_SCORES: [(&str, GroupScore); 2] = [
    ("best", GroupScore::Best),
    ("best_two", GroupScore::BestTwo),
];
const ACTIVATIONS: [(&str, Activation); 4] = [
    ("silu", Activation::Silu),
    ("gelu", Activation::Gelu),
    ("gelu_tanh", Activation::GeluTanh),
    ("relu_squared", Activation::ReluSquared),
];

#[derive(FromPyObject, IntoPyObject)]
#[pyo3(from_item_all)]
pub struct RoutingSettings {
    experts: usize,
    top_k: usize,
    scoring: String,
    corrected: bool,
    /// Their number, and how many are kept.
    groups: Option<[usize; 2]>,
    group_score: String,
    renormalised: bool,
    scale: f32,
    local: [usize; 2],
}

#[derive(FromPyObject, IntoPyObject)]
#[pyo3(from_item_all)]
pub struct LayerSettings {
    routing: RoutingSettings,
    projections: BTreeMap<String, String>,
    pair_distances: BTreeMap<String, u32>,
    activation: ActivationSetting,
    token_scale: Option<TokenScaleSetting>,
    combine: Option<String>,
    batch_invariant: bool,
}

#[derive(FromPyObject, IntoPyObject)]
pub enum ActivationSetting {
    Named(String),
    /// The alpha and the limit.
    ClampedSwiglu([f32; 2]),
}

#[derive(FromPyObject, IntoPyObject)]
enum TokenScaleSetting {
    Named(String),
    RmsNorm([f32; 1]),
}

impl RoutingSettings {
    pub fn routing(&self) -> PyResult<Routing> {
        let mut routing = Routing::new(self.experts, self.top_k)
            .scoring(named("scoring", &self.scoring, SCORINGS)?)
            .scaled(self.scale)
            .local(self.local[0]..self.local[1]);
        let score = named("group_score", &self.group_score, GROUP_SCORES)?;
        if let Some([groups, kept]) = self.groups {
            routing = routing.groups(groups, kept, score);
        }
        if self.corrected {
            routing = routing.corrected();
        }
        if self.renormalised {
            routing = routing.renormalised();
        }
        Ok(routing)
    }

    fn of(routing: &Routing) -> Self {
        let ((scoring, groups, renormalised, scale), local) =
            (routing.rule(), routing.local_experts());
        Self {
            experts: routing.experts(),
            top_k: routing.top_k(),
            scoring: name_of(scoring, SCORINGS),
            corrected: routing.is_corrected(),
            groups: groups.map(|(groups, kept, _)| [groups, kept]),
            group_score: name_of(groups.map_or(GroupScore::Best, |it| it.2), GROUP_SCORES),
            renormalised,
            scale,
            local: [local.start, local.end],
        }
    }
}

impl LayerSettings {
    pub fn spec(&self) -> PyResult<ExpertsSpec> {
        let parse = |text: &str| text.parse::<Spec>().map_err(exception);
        let mut spec =
            ExpertsSpec::new(self.routing.routing()?).activation(self.activation.activation()?);
        for (name, text) in &self.projections {
            spec = spec.projection(projection(name)?, parse(text)?);
        }
        for (name, &distance) in &self.pair_distances {
            spec = spec.pair_distance(projection(name)?, distance);
        }
        if let Some(scale) = &self.token_scale {
            spec = spec.token_scale(match *scale {
                TokenScaleSetting::Named(ref name) => {
                    named("token_scale", name, [("given", TokenScale::Given)])?
                }
                TokenScaleSetting::RmsNorm([epsilon]) => TokenScale::RmsNorm { epsilon },
            });
        }
        if let Some(text) = &self.combine {
            spec = spec.combine(parse(text)?);
        }
        if self.batch_invariant {
            spec = spec.batch_invariant();
        }
        Ok(spec)
    }

    /// A checkpoint's spec has no token scale and no combination, and is not batch-invariant.
    pub fn of_checkpoint(spec: &ExpertsSpec) -> Self {
        let (mut projections, mut pair_distances) = (BTreeMap::new(), BTreeMap::new());
        for &it in Projection::ALL {
            let name = it.name().to_owned();
            pair_distances.extend(spec.stated_distance(it).map(|it| (name.clone(), it)));
            projections.extend(spec.declaration(it).map(|it| (name, it.to_string())));
        }
        Self {
            routing: RoutingSettings::of(spec.routing()),
            projections,
            pair_distances,
            activation: match spec.stated_activation() {
                Activation::ClampedSwiglu { alpha, limit } => {
                    ActivationSetting::ClampedSwiglu([alpha, limit])
                }
                other => ActivationSetting::Named(name_of(other, ACTIVATIONS)),
            },
            token_scale: None,
            combine: None,
            batch_invariant: false,
        }
    }
}

impl ActivationSetting {
    pub fn activation(&self) -> PyResult<Activation> {
        match *self {
            Self::Named(ref name) => named("activation", name, ACTIVATIONS),
            Self::ClampedSwiglu([alpha, limit]) => Ok(Activation::ClampedSwiglu { alpha, limit }),
        }
    }
}

pub fn projection(name: &str) -> PyResult<Projection> {
    let all = Projection::ALL.iter().map(|&it| (it.name(), it));
    named("projection", name, all)
}

pub fn named<T>(
    argument: &str,
    name: &str,
    known: impl IntoIterator<Item = (&'static str, T)> + Clone,
) -> PyResult<T> {
    let found = known.clone().into_iter().find(|it| it.0 == name);
    found.map(|it| it.1).ok_or_else(|| {
        let names = Vec::from_iter(known.into_iter().map(|it| format!("{:?}", it.0)));
        let needed = format!("one of {}", names.join(", "));
        wrong_value(argument, format!("{name:?}"), needed)
    })
}

fn name_of<T: PartialEq, const N: usize>(value: T, known: [(&str, T); N]) -> String {
    let found = known.into_iter().find(|it| it.1 == value);
    found.expect("every value has a name").0.to_owned()
}
