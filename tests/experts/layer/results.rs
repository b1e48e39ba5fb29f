//! What the layer computes.

use super::*;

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

/// With no gate and the square of ReLU, small integers stay exact.
fn check_type<T: Element>(name: &str, narrow: fn(f64) -> T) {
    let (device, linear) = (named(), declaration(&format!("precision: {name}")));
    let spec = ExpertsSpec::new(Routing::new(2, 2).renormalised())
        .projection(Projection::Up, linear.clone())
        .projection(Projection::Down, linear)
        .activation(Activation::ReluSquared);
    let experts = Experts::load_lazy(&device, &spec).unwrap();
    let matrix = |cols, values: &[f64]| {
        let values = Vec::from_iter(values.iter().copied().map(narrow));
        Buffer::from_slice(&device, values.len() / cols, cols, &values).unwrap()
    };
    let (x, logits) = (matrix(2, &[1.0, 2.0, 3.0, -4.0]), matrix(2, &[0.0; 4]));
    let (up, down) = (
        matrix(2, &[1.0, 1.0, 3.0, -1.0]),
        matrix(1, &[1.0, 2.0, 3.0, -5.0]),
    );
    let mut out = Framed::new(&device, [2, 2], &[], narrow(f64::NAN));
    let [up, down] = [&up, &down].map(|it| ProjectionView::new(it.view().batched(2).unwrap().t()));
    let args = ExpertsArgs::new(x.view(), Choices::logits(logits.view()), out.view_mut())
        .projection(Projection::Up, up)
        .projection(Projection::Down, down);
    let mut workspace = dirty(&device, experts.workspace_bytes(&args).unwrap());
    experts.launch(&device, args, &mut workspace).unwrap();
    let exact = [6.0, 6.5, 253.5, -422.5].map(narrow);
    assert_eq!(
        bytemuck::cast_slice::<T, u8>(&out.read()),
        bytemuck::cast_slice::<T, u8>(&exact)
    );
}

#[test]
fn activations_may_be_f16_or_f32() {
    check_type("f16", f16::from_f64);
    check_type("f32", |it| it as f32);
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
        false => ([1536, 128], &[2000, 1, 5, 33, 300][..]),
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
    let (device, form, size @ [width, _]) = (&named(), Form::Paired(1), [75, 37]);
    let mut model = model(Rule::softmax(4, 2), size, form, false);
    model.shared = Some(mlp(size, form, false, 50));
    let layer = Layer::new(device, model, width, form);
    let (experts, mut one) = (layer.load(), layer.inputs(&layer.model.tokens(1, width)));
    // A lone row is aligned, and the rows after it are not.
    let first = Buffer::<bf16>::zeros(device, 1, width).unwrap();
    let args = ExpertsArgs::new(
        first.view(),
        Choices::logits(one.logits.view()),
        one.out.view_mut(),
    );
    let bytes = (experts.max_workspace_bytes(&layer.with_weights(args), 150)).unwrap();
    let mut workspace = dirty(device, bytes);
    for count in [150, 2, 33, 0, 149] {
        let tokens = layer.model.tokens(count, width);
        let (x, mut it) = (
            upload(device, count, width, &tokens.x),
            layer.inputs(&tokens),
        );
        let args = ExpertsArgs::new(
            x.view(),
            Choices::logits(it.logits.view()),
            it.out.view_mut(),
        );
        let args = layer.with_weights(args);
        assert!(experts.workspace_bytes(&args).unwrap() <= bytes);
        experts.launch(device, args, &mut workspace).unwrap();
        layer.model.check(&tokens, &it.out.read());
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
