//! Layers and arguments that are refused.

use super::*;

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
            with(&ungated, Gate, "precision: bf16").activation(Activation::ClampedSwiglu {
                alpha: f32::INFINITY,
                limit: 7.0,
            }),
            "`alpha` is inf",
        ),
        (
            (ungated.clone()).token_scale(TokenScale::RmsNorm { epsilon: f32::NAN }),
            "`epsilon` is NaN",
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
    let wide = Buffer::<f32>::zeros(&layer.device, 3, 40).unwrap();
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
        "`gate_up` is 40x48, and needs to be 39x48, since `x` has 39 columns",
    ]
    .into_iter()
    .enumerate()
    {
        let (choices, out) = (Choices::logits(logits), it.out.view_mut());
        let args = match case {
            1 => ExpertsArgs::new(x, Choices::logits(logits.slice(..2, ..).unwrap()), out),
            2 => ExpertsArgs::new(wide.view(), choices, out),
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

#[test]
fn weights_of_another_size_are_refused_by_their_own_name() {
    use Projection::*;
    let mut model = model(Rule::softmax(4, 2), [40, 24], Form::Apart, false);
    model.shared = Some(mlp([40, 16], Form::Apart, false, 9));
    model.shared_weight = Some(Linear {
        weights: vec![0.0; 40],
        bias: None,
    });
    let layer = Layer::new(&named(), model, 40, Form::Apart);
    let (experts, mut inputs) = (layer.load(), layer.inputs(&layer.model.tokens(3, 40)));
    for (projection, [k, n], words) in [
        (Gate, [40, 16], "`gate` is 40x16, and needs to be 40x24"),
        (Up, [32, 24], "`up` is 32x24, and needs to be 40x24"),
        (Down, [16, 40], "and `down` has 16 rows"),
        (SharedUp, [40, 24], "and `shared_down` has 16 rows"),
        (
            SharedDown,
            [16, 32],
            "`shared_down` is 16x32, and needs to be 16x40",
        ),
        (
            SharedWeight,
            [40, 2],
            "`shared_weight` is 40x2, and needs to be 40x1",
        ),
    ] {
        let count = if projection.is_routed() { 4 } else { 1 };
        let weights = Buffer::<bf16>::zeros(&layer.device, count * n, k).unwrap();
        let view = ProjectionView::new(weights.view().batched(count).unwrap().t());
        let args = (layer.with_weights(inputs.by_logits())).projection(projection, view);
        refused(experts.workspace_bytes(&args), words);
    }
}
