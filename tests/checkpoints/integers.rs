//! AWQ, GPTQ and compressed-tensors' integers, from their files to the product.

use gemm_runtime::checkpoint::tools::LayerExt;
use gemm_runtime::checkpoint::{Checkpoint, CheckpointError};
use gemm_test_support::integers::{Integers, Writer, all};
use gemm_test_support::stored::{Named, Tensor, file, named};
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use safetensors::Dtype::{F16, F32, I8, I16, I32};
use tempfile::TempDir;

use crate::packed::{multiply, multiply_experts};
use crate::{folder, refused};

fn open(tensors: &Named, config: Option<&str>) -> (Checkpoint, TempDir) {
    let model = file(tensors);
    let mut files = vec![("model.safetensors", &model[..])];
    files.extend(config.map(|it| ("config.json", it.as_bytes())));
    let folder = folder(&files);
    (Checkpoint::open(&folder).unwrap(), folder)
}

/// The layer's tensors, with one replaced, added or removed.
fn changed(weights: Integers, part: &str, tensor: Option<Tensor>) -> Named {
    let (mut tensors, name) = (weights.tensors("fc."), format!("fc.{part}"));
    tensors.retain(|it| it.0 != name);
    tensors.extend(tensor.map(|it| (name, it)));
    tensors
}

fn indices(values: impl IntoIterator<Item = i32>) -> Option<Tensor> {
    let bytes = Vec::from_iter(values.into_iter().flat_map(i32::to_le_bytes));
    Some(Tensor::raw(I32, &[bytes.len() / 4], bytes))
}

#[test]
fn each_writers_layer_gives_its_product() {
    for (weights, kind) in all() {
        let (checkpoint, _folder) = open(&weights.tensors("fc."), Some(&weights.config()));
        let layer = checkpoint.layer("fc").unwrap();
        assert_eq!([layer.precision(), layer.scaling()], kind, "{weights:?}");
        assert_eq!(multiply(&layer, &weights.x()), weights.y(), "{weights:?}");
    }
}

#[test]
fn shapes_are_enough_where_they_can_mean_only_one_thing() {
    let [awq, gptq, v2, packed] =
        [Writer::Awq, Writer::Gptq, Writer::GptqV2, Writer::Packed].map(Integers::new);
    // 96 and 128 both make two groups of 192, and only GPTQ's `g_idx` tells them apart.
    let close = |it: Integers| it.sized(40, 192).group(Some(96));
    // 48 and 64 both make three groups of 136.
    let partial = |it: Integers| it.sized(40, 136).group(Some(48));
    for weights in [
        awq.sized(40, 256),
        awq.sized(8, 1158),
        gptq.symmetric(),
        close(v2).symmetric(),
        partial(v2).symmetric(),
        partial(packed).act_order(),
        packed.bits(8).sized(8, 1158),
    ] {
        let (checkpoint, _folder) = open(&weights.tensors("fc."), None);
        let y = multiply(&checkpoint.layer("fc").unwrap(), &weights.x());
        assert_eq!(y, weights.y(), "{weights:?}");
    }
    for (tensors, phrase) in [
        (gptq.tensors("fc."), "only `checkpoint_format` tells"),
        (close(awq).tensors("fc."), "tells their size"),
        (partial(awq).tensors("fc."), "tells their size"),
        (partial(packed).tensors("fc."), "tells their size"),
        (
            changed(packed.symmetric(), "weight_shape", None),
            "how many bits",
        ),
    ] {
        refused(open(&tensors, None).0.layer("fc"), &[phrase]);
    }
}

#[test]
fn an_old_gptq_file_names_no_format_and_may_lack_its_order() {
    let weights = Integers::new(Writer::Gptq);
    let config = r#"{"bits": 4, "group_size": 128, "desc_act": false, "sym": false}"#;
    let model = file(&changed(weights, "g_idx", None));
    let folder = folder(&[
        ("model.safetensors", &model),
        ("quantize_config.json", config.as_bytes()),
    ]);
    let checkpoint = Checkpoint::open(&folder).unwrap();
    assert_eq!(
        multiply(&checkpoint.layer("fc").unwrap(), &weights.x()),
        weights.y()
    );
}

#[test]
fn json_files_that_name_both_of_gptqs_formats_tell_nothing() {
    let [gptq, v2] = [Writer::Gptq, Writer::GptqV2].map(Integers::new);
    let open = |weights: Integers| {
        let folder = folder(&[
            ("model.safetensors", &file(&weights.tensors("fc."))),
            ("config.json", gptq.config().as_bytes()),
            ("quantize_config.json", v2.config().as_bytes()),
        ]);
        (Checkpoint::open(&folder).unwrap(), folder)
    };
    for weights in [gptq, v2] {
        refused(open(weights).0.layer("fc"), &["and not both"]);
        let symmetric = weights.symmetric();
        let y = multiply(&open(symmetric).0.layer("fc").unwrap(), &weights.x());
        assert_eq!(y, symmetric.y());
    }
}

#[test]
fn an_order_that_was_never_filled_in_is_none() {
    let weights = Integers::new(Writer::Packed);
    let tensors = changed(weights, "weight_g_idx", indices(vec![-1; weights.k]));
    let (checkpoint, _folder) = open(&tensors, Some(&weights.config()));
    assert_eq!(
        multiply(&checkpoint.layer("fc").unwrap(), &weights.x()),
        weights.y()
    );
}

#[test]
fn experts_load_stacked_or_numbered() {
    let [awq, gptq, packed] = [Writer::Awq, Writer::Gptq, Writer::Packed].map(Integers::new);
    for first in [awq, gptq.act_order(), packed.symmetric()] {
        let mut experts = [0, 1, 2].map(|seed| first.seeded(seed));
        // An expert that saw no calibration data is left in order.
        experts[1].is_act_order = false;
        let mut tensors = Named::new();
        for (index, expert) in experts.iter().enumerate() {
            tensors.extend(expert.tensors(&format!("experts.{index}.up.")));
        }
        let parts = experts.map(|it| it.tensors("experts.down_proj."));
        for (index, (name, _)) in parts[0].iter().enumerate() {
            tensors.push((
                name.clone(),
                Tensor::stack(parts.iter().map(|it| it[index].1.clone())),
            ));
        }
        let (checkpoint, _folder) = open(&tensors, Some(&first.config()));
        let rows = experts
            .iter()
            .enumerate()
            .map(|(row, it)| it.y()[row * it.n..][..it.n].to_vec());
        let y = Vec::from_iter(rows.flatten());
        for name in ["experts.*.up", "experts.down_proj"] {
            let layer = checkpoint.layer(name).unwrap();
            assert_eq!(
                multiply_experts(&layer, &first.x(), &[1, 2, 3]),
                y,
                "{layer}"
            );
            assert_eq!(
                multiply(&layer.expert(2).unwrap(), &first.x()),
                experts[2].y(),
                "{layer}"
            );
        }
    }
}

#[test]
fn a_layer_that_takes_several_threads_has_the_codes_of_its_raw_tensors() {
    for writer in [Writer::Awq, Writer::Gptq, Writer::Packed] {
        let weights = Integers::new(writer).sized(520, 2056).symmetric();
        let (checkpoint, _folder) = open(&weights.tensors("fc."), Some(&weights.config()));
        let codes = checkpoint
            .layer("fc")
            .unwrap()
            .parts()
            .elements
            .values::<u8>()
            .unwrap();
        assert!(codes == weights.raw()[0].1.bytes(), "{writer:?}");
    }
}

#[test]
fn what_no_kernel_has_is_refused_by_name() {
    let [awq, gptq, packed, int8] =
        [Writer::Awq, Writer::Gptq, Writer::Packed, Writer::Int8].map(Integers::new);
    let zeros = |dtype, shape: &[usize]| Tensor::zeros(dtype, shape);
    let stated = |it: Integers| (it.tensors("fc."), it.config());
    let renamed = |it: Integers, old, new| (it.tensors("fc."), it.config().replace(old, new));
    let unstated = |tensors| (tensors, "{}".to_owned());
    let gemv = [
        ("qweight", zeros(I32, &[64, 32])),
        ("qzeros", zeros(I32, &[64, 1])),
        ("scales", zeros(F16, &[64, 8])),
    ];
    let marlin = [
        ("qweight", zeros(I32, &[16, 128])),
        ("scales", zeros(F16, &[2, 64])),
    ];
    for ((tensors, config), format) in [
        (stated(gptq.sized(64, 256).bits(3)), "GPTQ's 3-bit format"),
        (stated(gptq.sized(64, 256).bits(2)), "GPTQ's 2-bit format"),
        (stated(awq.bits(8)), "AWQ's 8-bit format"),
        (stated(packed.bits(2)), "2-bit format"),
        (stated(packed.sized(8, 129)), "an odd K of 129"),
        (stated(gptq.group(Some(8))), "groups of 8"),
        (
            renamed(gptq, r#"format": "gptq""#, r#"format": "marlin""#),
            "Marlin",
        ),
        // Its zero points are those of `gptq_v2`.
        (
            renamed(gptq, r#"format": "gptq""#, r#"format": "gptq_p""#),
            "the format `gptq_p`",
        ),
        (renamed(awq, "gemm", "GEMV"), "GEMV"),
        (unstated(named("fc.", gemv)), "GEMV"),
        (unstated(named("fc.", marlin)), "Marlin"),
        (
            unstated(named(
                "fc.",
                [("B", zeros(I32, &[16, 128])), ("s", zeros(F16, &[2, 64]))],
            )),
            "Marlin",
        ),
        (
            unstated(changed(awq, "qweight", Some(zeros(I16, &[10, 328])))),
            "16-bit words",
        ),
        (
            unstated(changed(int8, "input_zero_point", Some(zeros(I8, &[1])))),
            "asymmetric activations",
        ),
    ] {
        let (checkpoint, _folder) = open(&tensors, Some(&config));
        let layer = checkpoint.layer("fc");
        assert!(
            matches!(layer, Err(CheckpointError::Unsupported { .. })),
            "{format}: {layer:?}"
        );
        refused(layer, &[format]);
    }
}

#[test]
fn tensors_that_disagree_are_refused() {
    let [awq, gptq, packed] = [Writer::Awq, Writer::Gptq, Writer::Packed].map(Integers::new);
    let zeros = |dtype, shape: &[usize]| Some(Tensor::zeros(dtype, shape));
    for (weights, part, tensor, phrase) in [
        (
            awq,
            "qzeros",
            zeros(I32, &[2, 5]),
            "`fc.qzeros` must be I32 [3, 5]",
        ),
        (
            awq,
            "qzeros",
            zeros(F32, &[3, 5]),
            "`fc.qzeros` must be I32 [3, 5]",
        ),
        (awq, "qzeros", None, "a shard that was not given"),
        (
            awq,
            "scales",
            zeros(F16, &[4, 40]),
            "groups of 128, of which K = 328 has 3",
        ),
        (
            awq,
            "scales",
            zeros(I32, &[3, 40]),
            "`fc.scales` must be F32, BF16 or F16",
        ),
        (
            awq,
            "qweight",
            zeros(I32, &[328]),
            "`fc.qweight` must be I32",
        ),
        (gptq, "g_idx", zeros(I32, &[400]), "K is recorded as 400"),
        (
            gptq,
            "g_idx",
            zeros(F32, &[328]),
            "must be I32 or I64 [328]",
        ),
        (
            gptq.act_order(),
            "g_idx",
            None,
            "act-order, and it has no `g_idx`",
        ),
        (
            gptq.group(None),
            "g_idx",
            indices(0..328),
            "the scales have only one",
        ),
        (
            packed.act_order(),
            "weight_g_idx",
            None,
            "no `weight_g_idx`",
        ),
        (
            packed,
            "weight_zero_point",
            None,
            "asymmetric, and it has no zero points",
        ),
        (
            packed,
            "weight_shape",
            indices([41, 328]),
            "hold N = 40 and K",
        ),
        (
            packed,
            "weight_shape",
            indices([40, 2000]),
            "K is recorded as 2000",
        ),
        (
            packed,
            "weight_shape",
            indices([40, 164]),
            "of 8 bits, and the json files state 4",
        ),
    ] {
        let (checkpoint, _folder) = open(&changed(weights, part, tensor), Some(&weights.config()));
        refused(checkpoint.layer("fc"), &[phrase]);
    }

    let mislabelled = Integers::new(Writer::GptqV2).symmetric().tensors("fc.");
    let (checkpoint, _folder) = open(&mislabelled, Some(&gptq.symmetric().config()));
    refused(checkpoint.layer("fc"), &["is one away"]);

    for (groups, phrase) in [
        ([3; 328], "has the group 3"),
        ([2; 328], "over 72 values in group 2"),
    ] {
        let (checkpoint, _folder) = open(
            &changed(gptq, "g_idx", indices(groups)),
            Some(&gptq.config()),
        );
        let layer = checkpoint.layer("fc").unwrap();
        refused(crate::packed::pack(&layer), &["`fc.g_idx`", phrase]);
    }
}

#[test]
fn no_shapes_panic() {
    let (mut random, mut loaded) = (Xoshiro256PlusPlus::seed_from_u64(1), 0);
    let cases = Vec::from_iter(
        all()
            .into_iter()
            .map(|(it, _)| it.sized(8, 32).group(it.group.map(|_| 16))),
    );
    let cases = Vec::from_iter(cases.iter().map(|it| (it.tensors("fc."), it.config())));
    for _ in 0..1500 {
        let (mut tensors, config) = cases[random.random_range(0..cases.len())].clone();
        let sides = [0, 1, 2, 3, 4, 8, 32];
        let [old, new] = [(); 2].map(|()| sides[random.random_range(0..sides.len())]);
        for (_, tensor) in &mut tensors {
            let mut shape = Vec::from_iter(
                tensor
                    .shape()
                    .iter()
                    .map(|&it| if it == old { new } else { it }),
            );
            match random.random_range(0..24) {
                0 => shape.insert(0, new),
                1 => shape.reverse(),
                2 => _ = shape.pop(),
                _ => {}
            }
            if shape != tensor.shape() {
                *tensor = Tensor::zeros(tensor.dtype(), &shape);
            }
        }
        let (checkpoint, _folder) = open(&tensors, random.random::<bool>().then_some(&config));
        let Ok(layer) = checkpoint.layer("fc") else {
            continue;
        };
        let parts = layer.parts();
        for array in [Some(&parts.elements), parts.zeros.as_ref()]
            .into_iter()
            .flatten()
        {
            array.values::<u8>().unwrap();
        }
        parts.scales.as_ref().unwrap().values::<u16>().unwrap();
        if let Some(Err(error)) = parts.g_idx.as_ref().map(|it| it.values::<i32>()) {
            assert!(error.to_string().contains("group"), "{error}");
        }
        loaded += 1;
    }
    assert!(loaded > 300, "{loaded}");
}
