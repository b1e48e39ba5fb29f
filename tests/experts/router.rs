//! The router alone.

use gemm_runtime::experts::{GroupScore, Router, RouterArgs, Routing, Scoring};
use gemm_runtime::{Buffer, Device, Element, bf16, f16};
use gemm_test_support::devices::{each_build, named};
use rand::rngs::Xoshiro256PlusPlus as Random;
use rand::{RngExt, SeedableRng};
use rayon::prelude::*;

use crate::rule::{Rule, Sorted};
use crate::support::{Framed, dirty, refused, tensor};

const POISON: i32 = 0x5a5a_5a5a;

struct Routed {
    ids: Vec<i32>,
    weights: Vec<f32>,
    sorted: Sorted,
}

/// Routes by logits, or by ids if they are i32. It checks the sorting, whatever was chosen.
fn route<T: Element>(device: &Device, router: &Router, rule: &Rule, source: &[T]) -> Routed {
    let given = (&source.to_vec() as &dyn std::any::Any)
        .downcast_ref::<Vec<i32>>()
        .cloned();
    let (top_k, columns) = (
        rule.top_k,
        given.as_ref().map_or(rule.experts, |_| rule.top_k),
    );
    let tokens = source.len() / columns;
    let source = Framed::new(device, [tokens, columns], source, T::zeroed());
    let integers = |size| Framed::new(device, size, &[], POISON);
    let floats = |size, values: &[f32]| Framed::new(device, size, values, -7.0);
    let [mut ends, mut gather] = [rule.local.len(), tokens * top_k].map(|it| integers([1, it]));
    let [mut places, mut ids] = [[tokens, top_k]; 2].map(integers);
    let [mut weights, mut rows] = [[tokens, top_k], [1, tokens * top_k]].map(|it| floats(it, &[]));
    let scales = floats(
        [1, tokens],
        &Vec::from_iter((1..=tokens).map(|it| it as f32)),
    );
    let bias = (rule.bias.as_ref()).map(|it| floats([1, rule.experts], it));

    let mut args = match given {
        Some(_) => RouterArgs::from_ids(source.view()),
        None => RouterArgs::from_logits(source.view())
            .weights(weights.view_mut())
            .chosen_ids(ids.view_mut()),
    };
    if let (Some(bias), None) = (&bias, &given) {
        args = args.bias(bias.view());
    }
    let args = (args.group_ends(ends.view_mut()))
        .gather(gather.view_mut())
        .places(places.view_mut())
        .scales(scales.view(), rows.view_mut());
    let mut workspace = dirty(device, router.workspace_bytes(tokens).unwrap());
    router.launch(device, args, &mut workspace).unwrap();

    let sorted = Sorted {
        group_ends: ends.read(),
        gather: gather.read(),
        places: places.read(),
    };
    let ids = given.unwrap_or_else(|| ids.read());
    assert!(sorted == rule.sort(&ids), "{tokens} tokens by {rule:?}");
    let scales = sorted.gather.iter().map(|&token| (token + 1) as f32);
    assert_eq!(rows.read(), Vec::from_iter(scales));
    Routed {
        ids,
        weights: weights.read(),
        sorted,
    }
}

fn route_once<T: Element>(rule: &Rule, source: &[T]) -> Routed {
    let device = named();
    route(&device, &load(&device, rule), rule, source)
}

fn load(device: &Device, rule: &Rule) -> Router {
    Router::load(device, &rule.routing()).unwrap()
}

/// Logits that every type holds, with many ties.
fn check_random(device: &Device, rule: &Rule, sizes: &[usize], random: &mut Random) {
    const DISTINCT_TOKENS: usize = 500;
    let router = load(device, rule);
    for &tokens in sizes {
        let (mut logits, mut ids, mut weights) = (vec![], vec![], vec![]);
        while ids.len() < tokens * rule.top_k {
            // The reference is slow, so later tokens repeat earlier ones at random.
            if ids.len() >= DISTINCT_TOKENS * rule.top_k {
                let token = random.random_range(0..DISTINCT_TOKENS);
                logits.extend_from_within(token * rule.experts..(token + 1) * rule.experts);
                ids.extend_from_within(token * rule.top_k..(token + 1) * rule.top_k);
                weights.extend_from_within(token * rule.top_k..(token + 1) * rule.top_k);
                continue;
            }
            let draw = |_| f64::from(random.random_range(-200..200)) / 32.0;
            let row = Vec::from_iter((0..rule.experts).map(draw));
            let choices = rule.choose(&row);
            if !choices.is_close {
                logits.extend(row);
                ids.extend(choices.ids);
                weights.extend(choices.weights);
            }
        }
        let logits = logits.into_iter();
        let routed = match random.random_range(0..3) {
            0 => route(
                device,
                &router,
                rule,
                &Vec::from_iter(logits.map(f16::from_f64)),
            ),
            1 => route(
                device,
                &router,
                rule,
                &Vec::from_iter(logits.map(bf16::from_f64)),
            ),
            _ => route(
                device,
                &router,
                rule,
                &Vec::from_iter(logits.map(|it| it as f32)),
            ),
        };
        assert!(routed.ids == ids, "{tokens} tokens by {rule:?}");
        for (&got, exact) in routed.weights.iter().zip(weights) {
            assert!(
                (f64::from(got) - exact).abs() <= 4e-6 * exact,
                "{got} for {exact}"
            );
        }
    }
}

fn draw_bias(experts: usize, random: &mut Random) -> Vec<f32> {
    Vec::from_iter((0..experts).map(|_| random.random_range(-0.1..0.1)))
}

#[test]
fn every_build_routes_any_number_of_tokens() {
    let mut random = Random::seed_from_u64(0);
    let deepseek = Rule::deepseek_v3(draw_bias(256, &mut random));
    for (_, device) in each_build() {
        for rule in [&Rule::softmax(32, 4), &deepseek] {
            check_random(&device, rule, &[0, 1, 4, 5, 32, 33, 97], &mut random);
        }
    }
    // A CTA then makes several passes.
    check_random(&named(), &Rule::softmax(3, 2), &[4130], &mut random);
    if !named().is_simulator() {
        for rule in [Rule::softmax(128, 8), Rule::softmax(1024, 16), deepseek] {
            check_random(&named(), &rule, &[8192, 20_001], &mut random);
        }
    }
}

#[test]
fn random_rules_agree_with_the_reference() {
    let sizes = [1, 2, 8, 31, 33, 60, 128, 129, 160, 384, 513, 1000, 1024];
    let turns = sizes.repeat(2).into_par_iter().enumerate();
    turns.for_each(|(turn, experts)| {
        let mut random = Random::seed_from_u64(turn as u64);
        let divides = |groups: &usize| experts % groups == 0 && experts > *groups;
        let groups = (2..=random.random_range(2..=32)).rfind(divides);
        let groups = groups.filter(|_| random.random()).map(|groups| {
            let score = [GroupScore::Best, GroupScore::BestTwo][random.random_range(0..2)];
            (groups, random.random_range(1..groups), score)
        });
        let eligible = groups.map_or(experts, |(groups, kept, _)| experts / groups * kept);
        let first = random.random_range(0..experts);
        let rule = Rule {
            experts,
            top_k: random.random_range(1..=eligible.min(16)),
            scoring: [Scoring::Softmax, Scoring::Sigmoid][random.random_range(0..2)],
            bias: (random.random::<bool>()).then(|| draw_bias(experts, &mut random)),
            groups,
            renormalises: random.random(),
            scale: [1.0, 2.5][turn % 2],
            local: match turn < sizes.len() {
                true => 0..experts,
                false => first..random.random_range(first..experts) + 1,
            },
        };
        check_random(&named(), &rule, &[3, 9, 70], &mut random);
    });
}

#[test]
fn each_model_routes_as_transformers_does() {
    let read = |model: &str, name| tensor::<f32>("routers.safetensors", &format!("{model}.{name}"));
    let plain = |experts, top_k| Rule {
        renormalises: false,
        ..Rule::softmax(experts, top_k)
    };
    let deepseek_v2 = Rule {
        groups: Some((8, 3, GroupScore::Best)),
        scale: 16.0,
        ..plain(160, 6)
    };
    for (model, rule) in [
        ("mixtral", Rule::softmax(8, 2)),
        ("qwen2_moe", plain(60, 4)),
        ("qwen3_moe", Rule::softmax(128, 8)),
        ("gpt_oss", Rule::softmax(32, 4)),
        ("deepseek_v2", deepseek_v2),
        (
            "deepseek_v3",
            Rule::deepseek_v3(read("deepseek_v3", "bias")),
        ),
    ] {
        // DeepSeek leaves a token's choices in no order.
        let by_expert = |ids: Vec<i32>, weights: Vec<f32>| {
            let mut choices = Vec::from_iter(ids.into_iter().zip(weights));
            (choices.chunks_mut(rule.top_k)).for_each(|it| it.sort_by_key(|choice| choice.0));
            choices
        };
        let routed = route_once(&rule, &read(model, "logits"));
        let ids = tensor("routers.safetensors", &format!("{model}.ids"));
        let theirs = by_expert(ids, read(model, "weights"));
        let ours = by_expert(routed.ids, routed.weights);
        assert_eq!(ours.len(), theirs.len());
        for (ours, theirs) in ours.into_iter().zip(theirs) {
            let is_same = ours.0 == theirs.0 && (ours.1 - theirs.1).abs() <= 4e-6 * theirs.1;
            assert!(is_same, "{model}: {ours:?} for {theirs:?}");
        }
    }
}

#[test]
fn ties_go_to_the_lower_expert() {
    let routed = route_once(&Rule::softmax(4, 2), &[3.0_f32; 4]);
    assert_eq!((routed.ids, routed.weights), (vec![0, 1], vec![0.5; 2]));
    let zeros = [-1.0_f32, -0.0, 0.0, 0.0];
    assert_eq!(route_once(&Rule::softmax(4, 2), &zeros).ids, [1, 2]);
}

#[test]
fn logits_at_the_limits_keep_their_order() {
    let lowest = f32::NEG_INFINITY;
    let routed = route_once(&Rule::softmax(4, 3), &[lowest, -3e38, lowest, 3e38]);
    assert_eq!(routed.ids, [3, 1, 0]);
    assert_eq!(routed.weights, [1.0, 0.0, 0.0]);
    let sigmoid = Rule {
        scoring: Scoring::Sigmoid,
        ..Rule::softmax(4, 2)
    };
    let routed = route_once(
        &sigmoid,
        &[30.0_f32, 40.0, 50.0, 0.0, -300.0, -200.0, lowest, -400.0],
    );
    assert_eq!(routed.ids, [2, 1, 1, 0]);
    assert_eq!(routed.weights, [0.5, 0.5, 0.0, 0.0]);
}

#[test]
fn a_token_with_a_nan_gets_nan_and_harms_no_other() {
    let grouped = Rule {
        scoring: Scoring::Sigmoid,
        bias: Some(vec![0.0; 4]),
        groups: Some((2, 1, GroupScore::BestTwo)),
        renormalises: false,
        ..Rule::softmax(4, 2)
    };
    let (sound, negative) = ([0.0, 1.0, 3.0, 2.0], f32::from_bits(u32::MAX));
    for rule in [Rule::softmax(4, 2), grouped] {
        let logits = [
            [f32::NAN; 4],
            sound,
            [9.0, 9.0, negative, 0.0],
            [negative; 4],
        ];
        let (routed, alone) = (
            route_once(&rule, logits.as_flattened()),
            route_once(&rule, &sound),
        );
        for (token, ids) in routed.ids.chunks(2).enumerate() {
            assert!(ids[0] != ids[1] && ids.iter().all(|it| (0..4).contains(it)));
            let weights = &routed.weights[2 * token..][..2];
            match token {
                1 => assert_eq!((ids, weights), (&alone.ids[..], &alone.weights[..])),
                _ => assert!(weights.iter().all(|it| it.is_nan())),
            }
        }
    }
}

#[test]
fn a_masked_group_loses_to_negative_scores() {
    let rule = Rule {
        scoring: Scoring::Sigmoid,
        bias: Some(vec![-1.5, -2.5, -5.5, -6.5]),
        groups: Some((2, 1, GroupScore::BestTwo)),
        ..Rule::softmax(4, 2)
    };
    assert_eq!(route_once(&rule, &[0.0_f32; 4]).ids, [0, 1]);
}

#[test]
fn given_ids_may_repeat_or_be_out_of_range() {
    let rule = Rule {
        local: 2..5,
        ..Rule::softmax(8, 3)
    };
    let sorted = route_once(&rule, &[4, -1, 4, 2, 4, 8]).sorted;
    assert_eq!(sorted.group_ends, [1, 1, 3]);
    assert_eq!(sorted.gather, [1, 0, 1, -1, -1, -1]);
    assert_eq!(sorted.places, [1, -1, 1, 0, 2, -1]);

    let mut random = Random::seed_from_u64(2);
    let ids = [i32::MIN, -1, 0, 2, 3, 4, 5, 1026, i32::MAX];
    for tokens in [20, 150] {
        let draw = |_| ids[random.random_range(0..ids.len())];
        route_once(&rule, &Vec::from_iter((0..3 * tokens).map(draw)));
    }
}

#[test]
fn impossible_rules_are_refused() {
    let eight = || Routing::new(8, 3);
    for (routing, words) in [
        (
            Routing::new(1025, 2),
            "`experts` is 1025, and needs to be from 1 to 1024",
        ),
        (
            Routing::new(64, 17),
            "`top_k` is 17, and needs to be from 1 to 16",
        ),
        (Routing::new(2, 3), "from 1 to 2, the number of experts"),
        (Routing::new(8, 0), "`top_k` is 0"),
        (eight().local(4..9), "`local` is 4..9"),
        (eight().local(4..4), "one or more of the experts 0..8"),
        (eight().scaled(f32::NAN), "`scale` is NaN"),
        (
            eight().groups(3, 1, GroupScore::Best),
            "a divisor of the 8 experts",
        ),
        (
            eight().groups(4, 5, GroupScore::Best),
            "from 1 to 4, the number of groups",
        ),
        (
            eight().groups(4, 1, GroupScore::Best),
            "at least 2, for a top 3 from groups of 2",
        ),
        (
            eight().groups(8, 4, GroupScore::BestTwo),
            "so that each has a best two",
        ),
    ] {
        refused(Router::load(&named(), &routing), words);
    }
}

#[test]
fn wrong_arguments_are_refused_before_any_write() {
    let device = named();
    let router = Router::load(&device, &Routing::new(4, 2)).unwrap();
    let floats = |rows, cols| Buffer::<f32>::zeros(&device, rows, cols).unwrap();
    let (logits, turned, ids) = (
        floats(40, 4),
        floats(4, 40),
        Framed::new(&device, [40, 2], &[], 0),
    );
    let mut outputs = [[1, 4], [1, 80], [40, 2]].map(|it| Framed::new(&device, it, &[], POISON));
    let (mut weights, mut workspace) = (floats(40, 2), dirty(&device, 10));
    for (case, words) in [
        "the workspace has 10 bytes",
        "`weights` is missing, and needs to be 40x2 f32",
        "`bias` is given, and needs to be left out, since the routing is not `corrected`",
        "`logits` is 40x4 f32 with strides, and needs to be 40x4 f32, row-major",
        "`logits` is i32, and needs to be f16, bf16 or f32",
        "`weights` is given, and needs to be left out, since the ids are given",
        "`gather` is 1x80 i32, and needs to be a dense vector of 6 i32",
    ]
    .into_iter()
    .enumerate()
    {
        let args = match case {
            2 => RouterArgs::from_logits(logits.view()).bias(logits.view()),
            3 => RouterArgs::from_logits(turned.view().t()),
            4 => RouterArgs::from_logits(ids.view()),
            5 => RouterArgs::from_ids(ids.view()),
            6 => RouterArgs::from_logits(logits.view().slice(..3, ..).unwrap()),
            _ => RouterArgs::from_logits(logits.view()),
        };
        let [ends, gather, places] = outputs.each_mut().map(Framed::view_mut);
        let mut args = args.group_ends(ends).gather(gather).places(places);
        if case != 1 {
            args = args.weights(weights.view_mut());
        }
        refused(router.launch(&device, args, &mut workspace), words);
    }
    assert!(outputs.iter().flat_map(Framed::read).all(|it| it == POISON));
    refused(router.workspace_bytes(1 << 30), "at most 1073741823");
}
