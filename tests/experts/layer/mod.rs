//! The whole layer, from views.

mod refusals;
mod results;

use gemm_runtime::experts::{
    Activation, Choices, EpilogueArgs, Experts, ExpertsArgs, ExpertsSpec, Projection,
    ProjectionView, Routing, TokenScale,
};
use gemm_runtime::{Buffer, Device, Element, Result, Spec, bf16, f16};
use gemm_test_support::devices::{each_build, named};
use gemm_test_support::stored::Operand;

use crate::model::{Input, Linear, Mlp, Model, Tokens, compare, upload};
use crate::rule::Rule;
use crate::support::{Framed, dirty, refused};

#[derive(Clone, Copy, PartialEq)]
enum Form {
    Paired(usize),
    Apart,
    Ungated,
}

/// A model in bf16, on the host and on a device.
struct Layer {
    device: Device,
    model: Model,
    width: usize,
    spec: ExpertsSpec,
    weights: Vec<Stacked>,
}

/// A projection's batches, its stacked weights and its biases.
type Stacked = (Projection, usize, Buffer<bf16>, Option<Buffer<bf16>>);

fn mlp([width, hidden]: [usize; 2], form: Form, has_bias: bool, seed: usize) -> Mlp {
    let linear = |rows, k, part| {
        let (block, seed) = (Some([1, 8]), 3 * seed + part);
        Linear::of(
            &Operand {
                rows,
                k,
                block,
                seed,
            },
            has_bias,
        )
    };
    Mlp {
        gate: (form != Form::Ungated).then(|| linear(hidden, width, 0)),
        up: linear(hidden, width, 1),
        down: linear(width, hidden, 2),
        input: Input::Bf16,
        is_apart: form == Form::Apart,
    }
}

fn model(rule: Rule, size: [usize; 2], form: Form, has_bias: bool) -> Model {
    let experts = (0..rule.experts).map(|seed| mlp(size, form, has_bias, seed));
    Model::new(rule.clone(), experts.collect())
}

fn paired(mlp: &Mlp, width: usize, distance: usize) -> Linear {
    let alternate = |gate: &[f64], up: &[f64], run| {
        let runs = gate.chunks(run).zip(up.chunks(run));
        Vec::from_iter(runs.flat_map(|(gate, up)| [gate, up].concat()))
    };
    let (gate, up) = (mlp.gate.as_ref().unwrap(), &mlp.up);
    Linear {
        weights: alternate(&gate.weights, &up.weights, distance * width),
        bias: (gate.bias.as_ref().zip(up.bias.as_ref())).map(|it| alternate(it.0, it.1, distance)),
    }
}

fn declaration(text: &str) -> Spec {
    text.parse().unwrap()
}

impl Layer {
    fn new(device: &Device, model: Model, width: usize, form: Form) -> Self {
        use Projection::*;
        let mut this = Self {
            device: device.clone(),
            spec: ExpertsSpec::new(model.rule.routing()).activation(model.activation),
            model: model.clone(),
            width,
            weights: Vec::new(),
        };
        for ([gate_up, gate, up, down], mlps) in [
            (
                [GateUp, Gate, Up, Down],
                &model.experts[model.rule.local.clone()],
            ),
            (
                [SharedGateUp, SharedGate, SharedUp, SharedDown],
                model.shared.as_slice(),
            ),
        ] {
            let Some(first) = mlps.first() else { continue };
            this.add(
                down,
                first.up.weights.len() / width,
                mlps.iter().map(|it| it.down.clone()),
            );
            if let Form::Paired(distance) = form {
                this.add(
                    gate_up,
                    width,
                    mlps.iter().map(|it| paired(it, width, distance)),
                );
                this.spec = this.spec.pair_distance(gate_up, distance as u32);
            } else {
                this.add(up, width, mlps.iter().map(|it| it.up.clone()));
                this.add(gate, width, mlps.iter().filter_map(|it| it.gate.clone()));
            }
        }
        this.add(SharedWeight, width, model.shared_weight);
        this
    }

    fn add(&mut self, projection: Projection, k: usize, linears: impl IntoIterator<Item = Linear>) {
        let (weights, biases): (Vec<_>, Vec<_>) =
            linears.into_iter().map(|it| (it.weights, it.bias)).unzip();
        let Some(n) = weights.first().map(|it| it.len() / k) else {
            return;
        };
        let (count, biases) = (weights.len(), Option::<Vec<_>>::from_iter(biases));
        let text = match biases {
            Some(_) => "precision: bf16, epilogue: |acc, bias: per_col<bf16>| acc + bias",
            None => "precision: bf16",
        };
        self.spec = self.spec.clone().projection(projection, declaration(text));
        let bias = biases.map(|it| upload(&self.device, count, n, &it.concat()));
        let weights = upload(&self.device, count * n, k, &weights.concat());
        self.weights.push((projection, count, weights, bias));
    }

    fn load(&self) -> Experts {
        Experts::load_lazy(&self.device, &self.spec).unwrap()
    }

    fn with_weights<'a>(&'a self, args: ExpertsArgs<'a>) -> ExpertsArgs<'a> {
        (self.weights.iter()).fold(args, |args, (projection, count, weights, bias)| {
            let view = ProjectionView::new(weights.view().batched(*count).unwrap().t());
            args.projection(
                *projection,
                bias.iter().fold(view, |view, it| view.bias(it.view())),
            )
        })
    }

    fn inputs(&self, tokens: &Tokens) -> Inputs {
        let (device, rule, count) = (&self.device, &self.model.rule, tokens.count);
        let x = Vec::from_iter(tokens.x.iter().map(|&it| bf16::from_f64(it)));
        let weights = Vec::from_iter(tokens.weights.iter().map(|&it| it as f32));
        Inputs {
            x: Framed::new(device, [count, self.width], &x, bf16::NAN),
            logits: Framed::new(device, [count, rule.experts], &tokens.logits, f32::NAN),
            ids: Framed::new(device, [count, rule.top_k], &tokens.ids, 0),
            weights: Framed::new(device, [count, rule.top_k], &weights, f32::NAN),
            out: Framed::new(device, [count, self.width], &[], bf16::NAN),
        }
    }

    fn launch(&self, experts: &Experts, args: ExpertsArgs<'_>) -> Result<()> {
        let args = self.with_weights(args);
        let mut workspace = dirty(&self.device, experts.workspace_bytes(&args)?);
        experts.launch(&self.device, args, &mut workspace)
    }

    fn by_logits(&self, experts: &Experts, tokens: &Tokens) -> Vec<bf16> {
        let mut inputs = self.inputs(tokens);
        self.launch(experts, inputs.by_logits()).unwrap();
        inputs.out.read()
    }

    fn by_ids(&self, experts: &Experts, tokens: &Tokens) -> Vec<bf16> {
        let mut it = self.inputs(tokens);
        let choices = Choices::ids(it.ids.view(), it.weights.view());
        self.launch(
            experts,
            ExpertsArgs::new(it.x.view(), choices, it.out.view_mut()),
        )
        .unwrap();
        it.out.read()
    }
}

struct Inputs {
    x: Framed<bf16>,
    logits: Framed<f32>,
    ids: Framed<i32>,
    weights: Framed<f32>,
    out: Framed<bf16>,
}

impl Inputs {
    fn by_logits(&mut self) -> ExpertsArgs<'_> {
        ExpertsArgs::new(
            self.x.view(),
            Choices::logits(self.logits.view()),
            self.out.view_mut(),
        )
    }
}

fn small(device: &Device) -> Layer {
    let form = Form::Paired(1);
    Layer::new(
        device,
        model(Rule::softmax(4, 2), [40, 24], form, false),
        40,
        form,
    )
}

fn bits(values: &[bf16]) -> &[u16] {
    bytemuck::cast_slice(values)
}
