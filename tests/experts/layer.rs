//! The whole layer, from views.

use gemm_runtime::experts::{
    Activation, Choices, EpilogueArgs, Experts, ExpertsArgs, ExpertsSpec, Projection,
    ProjectionView, Routing, TokenScale,
};
use gemm_runtime::{Buffer, Device, Result, Spec, bf16};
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

#[test]
fn every_build_runs_any_number_of_tokens() {
    for (_, device) in each_build() {
        let (form, size) = (Form::Paired(1), [75, 37]);
        let mut model = model(Rule::softmax(6, 3), size, form, true);
        model.shared = Some(mlp([75, 20], form, false, 50));
        let layer = Layer::new(&device, model, size[0], form);
        let experts = layer.load();
        let large = (!device.is_simulator()).then_some(3000);
        for count in [0, 1, 7, 70].into_iter().chain(large) {
            let tokens = layer.model.tokens(count, layer.width);
            layer
                .model
                .check(&tokens, &layer.by_logits(&experts, &tokens));
        }
    }
}

#[test]
fn each_form_takes_each_activation_and_token_scale() {
    let clamped = Activation::ClampedSwiglu {
        alpha: 1.702,
        limit: 1.5,
    };
    let norm = TokenScale::RmsNorm { epsilon: 0.125 };
    for (form, activation, scale, has_bias) in [
        (Form::Paired(1), clamped, norm, true),
        (Form::Paired(32), Activation::Gelu, TokenScale::Given, true),
        (Form::Apart, clamped, TokenScale::Given, true),
        (Form::Apart, Activation::GeluTanh, norm, false),
        (Form::Ungated, Activation::ReluSquared, norm, true),
    ] {
        let (device, size @ [width, _]) = (named(), [72, 64]);
        let mut model = model(Rule::softmax(3, 2), size, form, has_bias);
        model.activation = activation;
        model.shared = Some(mlp([width, 32], form, has_bias, 50));
        model.shared_weight = Some(mlp([width, 1], form, has_bias, 51).up);
        let mut layer = Layer::new(&device, model, width, form);
        layer.spec = layer.spec.token_scale(scale);

        let mut tokens = layer.model.tokens(9, width);
        let given =
            Vec::from_iter((1..=9).map(|it| if scale == norm { 16.0 } else { 0.25 } * it as f32));
        let meaning = |&it: &f32| match scale == norm {
            true => (f64::from(it) / width as f64 + 0.125).sqrt().recip(),
            false => it.into(),
        };
        tokens.scales = given.iter().map(meaning).collect();
        let (mut inputs, given) = (
            layer.inputs(&tokens),
            Buffer::from_slice(&device, 9, 1, &given).unwrap(),
        );
        layer
            .launch(&layer.load(), inputs.by_logits().token_scales(given.view()))
            .unwrap();
        layer.model.check(&tokens, &inputs.out.read());
    }
}

#[test]
fn an_epilogue_ends_the_layer() {
    let device = named();
    let mut layer = small(&device);
    let text =
        "precision: bf16 -> f32, epilogue: |acc, residual: matrix<bf16>, largest: &mut row_max| {
        *largest = acc + residual; acc + residual
    }";
    layer.spec = layer.spec.combine(declaration(text));
    let tokens = layer.model.tokens(5, 40);
    let inputs = layer.inputs(&tokens);
    let [mut out, mut largest] =
        [[5, 40], [1, 5]].map(|it| Framed::new(&device, it, &[], f32::NAN));
    let epilogue = EpilogueArgs::new(out.view_mut())
        .input("residual", inputs.x.view())
        .output("largest", largest.view_mut());
    let args = ExpertsArgs::new(
        inputs.x.view(),
        Choices::logits(inputs.logits.view()),
        epilogue,
    );
    layer.launch(&layer.load(), args).unwrap();

    let exact = layer.model.apply(&tokens).into_iter().zip(&tokens.x);
    let exact = Vec::from_iter(exact.map(|([sum, bound], x)| [sum + x, bound + 1e-6]));
    compare(
        &Vec::from_iter(out.read().into_iter().map(f64::from)),
        &exact,
    );
    let of_row = |row: &[f32]| row.iter().copied().fold(f32::MIN, f32::max);
    assert_eq!(
        largest.read(),
        Vec::from_iter(out.read().chunks(40).map(of_row))
    );
}

#[test]
fn a_skipped_id_and_an_idle_expert_have_no_effect() {
    let form = Form::Paired(1);
    let mut model = model(Rule::softmax(4, 2), [40, 24], form, true);
    for idle in [1, 3] {
        let Mlp { up, down, .. } = &mut model.experts[idle];
        for linear in [up, down] {
            linear.weights.fill(f64::NAN);
        }
    }
    let layer = Layer::new(&named(), model, 40, form);
    let mut tokens = layer.model.tokens(4, 40);
    tokens.ids = vec![0, -1, 2, 2, -1, 4, 2, 0];
    tokens.weights = vec![0.5, 0.5, 0.25, 1.0, f64::NAN, 1.0, -1.0, 2.0];
    layer
        .model
        .check(&tokens, &layer.by_ids(&layer.load(), &tokens));
}

#[test]
fn a_nan_stays_in_its_token() {
    let layer = small(&named());
    let (experts, mut tokens) = (layer.load(), layer.model.tokens(6, 40));
    let sound = layer.by_logits(&experts, &tokens);
    (tokens.logits[4 + 3], tokens.x[4 * 40 + 7]) = (f32::NAN, f64::NAN);
    let got = layer.by_logits(&experts, &tokens);
    for (token, (got, sound)) in got.chunks(40).zip(sound.chunks(40)).enumerate() {
        match token {
            1 | 4 => assert!(got.iter().all(|it| it.is_nan())),
            _ => assert_eq!(bits(got), bits(sound)),
        }
    }
}

#[test]
fn a_batch_invariant_token_has_the_same_bits_in_any_batch() {
    let (device, form) = (named(), Form::Paired(1));
    let (size, counts) = match device.is_simulator() {
        true => ([520, 72], &[90, 1, 5, 33][..]),
        false => ([2048, 768], &[2000, 1, 5, 33, 300][..]),
    };
    let mut model = model(Rule::softmax(3, 2), size, form, false);
    model.shared = Some(mlp(size, form, false, 50));
    let mut layer = Layer::new(&device, model, size[0], form);
    let text = "precision: bf16 -> bf16, determinism: batch_invariant";
    layer.spec = layer.spec.combine(declaration(text)).batch_invariant();
    let (experts, mut all) = (layer.load(), layer.model.tokens(counts[0], size[0]));
    // Sums of these are rounded, and so depend on their order.
    (all.x.iter_mut().enumerate())
        .for_each(|(at, x)| *x = (at as f64).sin() / f64::from(1 << (at % 13)));
    let whole = layer.by_logits(&experts, &all);
    assert!(whole.iter().all(|it| it.is_finite()));
    for &count in &counts[1..] {
        let (mut last, skipped) = (layer.model.tokens(count, size[0]), all.count - count);
        (last.x, last.logits) = (
            all.x[skipped * size[0]..].to_vec(),
            all.logits[skipped * 3..].to_vec(),
        );
        assert!(bits(&layer.by_logits(&experts, &last)) == bits(&whole[skipped * size[0]..]));
    }
}

#[test]
fn one_workspace_serves_every_smaller_launch() {
    let layer = small(&named());
    let (device, experts) = (&layer.device, layer.load());
    let mut one = layer.inputs(&layer.model.tokens(1, 40));
    let bytes = (experts.max_workspace_bytes(&layer.with_weights(one.by_logits()), 150)).unwrap();
    let mut workspace = dirty(device, bytes);
    for count in [150, 2, 33, 0, 149] {
        let tokens = layer.model.tokens(count, 40);
        let mut inputs = layer.inputs(&tokens);
        let args = layer.with_weights(inputs.by_logits());
        assert!(experts.workspace_bytes(&args).unwrap() <= bytes);
        experts.launch(device, args, &mut workspace).unwrap();
        layer.model.check(&tokens, &inputs.out.read());
    }
    let args = layer.with_weights(one.by_logits());
    let needed = experts.workspace_bytes(&args).unwrap();
    refused(
        experts.max_workspace_bytes(&args, usize::MAX),
        "no memory could hold",
    );
    refused(
        experts.launch(device, args, &mut dirty(device, 1000)),
        &format!("needs {needed}"),
    );
    assert!(one.out.read().iter().all(|it| it.is_nan()));
}

#[test]
fn what_is_no_layer_is_refused() {
    use Projection::*;
    let with = |spec: &ExpertsSpec, projection, text| {
        spec.clone().projection(projection, declaration(text))
    };
    let down = with(
        &ExpertsSpec::new(Routing::new(4, 2)),
        Down,
        "precision: bf16",
    );
    let ungated = with(&down, Up, "precision: bf16");
    let clamped = |limit| Activation::ClampedSwiglu { alpha: 1.0, limit };
    for (spec, words) in [
        (ExpertsSpec::new(Routing::new(4, 2)), "`down` is missing"),
        (with(&down, Gate, "precision: bf16"), "`up` is missing"),
        (
            with(&ungated, GateUp, "precision: bf16"),
            "`gate_up` is declared",
        ),
        (
            with(&ungated, SharedWeight, "precision: bf16"),
            "`shared_down` is missing",
        ),
        (
            ungated.clone().activation(clamped(7.0)),
            "`gate` is missing",
        ),
        (
            with(&ungated, Gate, "precision: bf16").activation(clamped(-1.0)),
            "`limit` is -1",
        ),
        (
            ungated.clone().pair_distance(Up, 32),
            "`pair_distance` is given for `up`",
        ),
        (
            with(&down, GateUp, "precision: bf16").pair_distance(GateUp, 3),
            "cannot be 3 apart",
        ),
        (
            with(&down, Up, "precision: bf16, epilogue: |acc| relu(acc)"),
            "with no epilogue",
        ),
        (
            with(&down, Up, "precision: e4m3, scaling: tensorwise"),
            "`block_1x128` or `row` scales",
        ),
        (
            with(&down, Up, "precision: bf16 -> e4m3"),
            "the type of the activations",
        ),
        (
            with(&down, Up, "precision: bf16, batch: strided"),
            "without `batch`",
        ),
        (
            ungated.clone().combine(declaration("precision: f16")),
            "for inputs of bf16",
        ),
    ] {
        refused(Experts::load_lazy(&named(), &spec), words);
    }
}

#[test]
fn wrong_arguments_leave_the_output_alone() {
    let layer = small(&named());
    let (experts, mut it) = (layer.load(), layer.inputs(&layer.model.tokens(3, 40)));
    let (x, logits, down) = (it.x.view(), it.logits.view(), layer.weights[0].2.view());
    let stacked = |count| ProjectionView::new(down.batched(count).unwrap().t());
    for (case, words) in [
        "`gate_up` is missing",
        "`logits` is of 2 rows, and needs to be of 3 rows",
        "`x` is f32, and needs to be bf16 (in the product of `gate_up`)",
        "`down` is 1 batches, and needs to be 4",
        "`bias` is given, and needs to be left out",
        "`token_scales` is given",
        "`correction_bias` is given",
        "`shared_down` is given",
        "(in the product of `gate_up`)",
    ]
    .into_iter()
    .enumerate()
    {
        let (choices, out) = (Choices::logits(logits), it.out.view_mut());
        let args = match case {
            1 => ExpertsArgs::new(x, Choices::logits(logits.slice(..2, ..).unwrap()), out),
            2 => ExpertsArgs::new(logits, choices, out),
            8 => ExpertsArgs::new(x.slice(.., ..39).unwrap(), choices, out),
            _ => ExpertsArgs::new(x, choices, out),
        };
        let args = if case == 0 {
            args
        } else {
            layer.with_weights(args)
        };
        let args = match case {
            3 => args.projection(Projection::Down, stacked(1)),
            4 => args.projection(Projection::Down, stacked(4).bias(x)),
            5 => args.token_scales(logits),
            6 => args.correction_bias(logits),
            7 => args.projection(Projection::SharedDown, stacked(1)),
            _ => args,
        };
        refused(
            experts.launch(&layer.device, args, &mut dirty(&layer.device, 1 << 20)),
            words,
        );
    }
    assert!(it.out.read().iter().all(|it| it.is_nan()));
}
