//! GGUF files, whole, split and damaged.

use gemm_runtime::checkpoint::tools::{CheckpointExt, LayerExt};
use gemm_runtime::checkpoint::{Checkpoint, CheckpointError};
use gemm_test_support::gguf::{Entry, Type, bias, file, file_with, weight, weights};
use gemm_test_support::stored::{Operand, routed};
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use tempfile::TempDir;

use crate::packed::{multiply, multiply_experts};
use crate::{folder, refused};

const X: Operand = Operand {
    rows: 3,
    k: 512,
    block: None,
    seed: 1,
};

fn open(bytes: &[u8]) -> (Result<Checkpoint, CheckpointError>, TempDir) {
    let folder = folder(&[("a.gguf", bytes)]);
    (Checkpoint::open(folder.path().join("a.gguf")), folder)
}

fn layer(name: &str, kind: Type, weights: &[Operand]) -> [Entry; 2] {
    [weight(name, kind, weights), bias(name, weights)]
}

#[test]
fn a_layer_and_its_experts_give_their_products() {
    let experts = [1, 2, 3].map(weights);
    for (kind, precision, alignment) in [
        (Type::Q4_0, "q4_0", 32),
        (Type::Q8_0, "q8_0", 8),
        (Type::Q4K, "q4_k", 256),
        (Type::Mxfp4, "e2m1", 32),
    ] {
        let entries = [
            layer("up", kind, &experts[..1]),
            layer("up_exps", kind, &experts),
        ];
        let (checkpoint, _folder) = open(&file_with(&entries.concat(), alignment, &[]));
        let checkpoint = checkpoint.unwrap();
        let (up, all) = (
            checkpoint.layer("up.weight").unwrap(),
            checkpoint.layer("up_exps").unwrap(),
        );
        assert_eq!(
            (up.precision(), up.n(), up.k(), all.experts()),
            (precision.into(), 24, 512, Some(3))
        );
        assert_eq!(multiply(&up, &X), routed(&X, &experts, &[3]), "{up}");
        assert_eq!(
            multiply_experts(&all, &X, &[1, 1, 3]),
            routed(&X, &experts, &[1, 1, 3]),
            "{all}"
        );
        assert_eq!(
            multiply(&all.expert(2).unwrap(), &X),
            routed(&X, &experts[2..], &[3]),
            "{all}"
        );
    }
}

#[test]
fn any_piece_of_a_split_file_opens_them_all() {
    let (w, count) = ([weights(1)], [("split.count", 2, vec![2, 0])]);
    let [first, second] = layer("up", Type::Q8_0, &w).map(|it| file_with(&[it], 32, &count));
    let names = ["m-00001-of-00002.gguf", "m-00002-of-00002.gguf"];
    let model = folder(&[(names[0], &first), (names[1], &second)]);
    for name in [names[0], names[1], ""] {
        let checkpoint = Checkpoint::open(model.path().join(name)).unwrap();
        assert_eq!(
            multiply(&checkpoint.layer("up").unwrap(), &X),
            routed(&X, &w, &[3])
        );
    }
    refused(open(&first).0, &["one of 2 pieces", "only 1"]);
    refused(
        Checkpoint::open(folder(&[(names[0], &first)])),
        &["one of 2 pieces"],
    );
    refused(
        Checkpoint::open(folder(&[("a.gguf", &first), ("b.gguf", &second)])),
        &["several GGUF files"],
    );
}

#[test]
fn a_type_that_no_kernel_has_is_refused_by_name_and_spoils_no_other() {
    for (kind, name) in [(11, "Q3_K"), (23, "IQ4_XS"), (77, "type 77")] {
        let odd = Entry {
            kind,
            ..weight("odd", Type::Q8_0, &[weights(1)])
        };
        let (checkpoint, _folder) = open(&file(&[odd, weight("even", Type::F32, &[weights(1)])]));
        let checkpoint = checkpoint.unwrap();
        refused(
            checkpoint.layer("odd"),
            &[&format!("in GGUF's {name}, which is not supported")],
        );
        assert_eq!(checkpoint.layer("even").unwrap().precision(), "f32");
    }
}

#[test]
fn an_inconsistent_file_is_refused_with_the_cause() {
    let up = weight("up", Type::Q4K, &[weights(1)]);
    let sized = |dimensions: &[u64]| Entry {
        dimensions: dimensions.to_vec(),
        ..up.clone()
    };
    let with_key = |name, kind, value: &[u8]| file_with(&[], 32, &[(name, kind, value.to_vec())]);
    let patched = |at: usize, bytes: &[u8]| {
        let mut file = file(&[sized(&[512, 24])]);
        file[at..][..bytes.len()].copy_from_slice(bytes);
        file
    };
    let array = |kind: u32, count: u64| [&kind.to_le_bytes()[..], &count.to_le_bytes()].concat();
    let other = bias("up", &[weights(1)]);
    let whole = file(std::slice::from_ref(&up));
    let offset = whole.windows(9).position(|it| it == b"up.weight").unwrap() + 9 + 4 + 16 + 4;
    for (bytes, phrase) in [
        (patched(4, &[1]), "version 1 of GGUF"),
        (patched(4, &[0, 0, 0, 3]), "big-endian"),
        (patched(8, &[0xff; 8]), "GGUF header"),
        (
            patched(24, &[0xff; 8]),
            "a name of 18446744073709551615 bytes",
        ),
        (patched(offset, &[1]), "not a multiple of 32"),
        (
            with_key("general.alignment", 4, &[0; 4]),
            "not a power of two",
        ),
        (with_key("general.alignment", 6, &[0; 4]), "not an integer"),
        (with_key("key", 13, &[]), "unknown type 13"),
        (with_key("key", 9, &array(10, 1 << 61)), "truncated"),
        (with_key("key", 9, &array(8, u64::MAX)), "truncated"),
        (with_key("key", 9, &array(9, 1).repeat(99)), "nests"),
        (file(&[sized(&[512, 25])]), "truncated"),
        (file(&[sized(&[512, 25]), other]), "overlap"),
        (file(&[sized(&[500, 24])]), "Q4_K has blocks of 256"),
        (file(&[sized(&[1 << 40, 1 << 40])]), "no file could hold"),
        (file(&[up.clone(), up.clone()]), "`up.weight` twice"),
    ] {
        refused(open(&bytes).0, &["cannot read", phrase]);
    }
}

#[test]
fn no_damage_to_a_file_panics_or_reads_more_than_it_has() {
    let small = [1, 2].map(|seed| Operand {
        rows: 2,
        k: 32,
        ..weights(seed)
    });
    let whole = file(
        &[
            layer("up", Type::Mxfp4, &small),
            layer("down", Type::Q4_0, &small[..1]),
        ]
        .concat(),
    );
    let (folder, mut random) = (
        TempDir::new().unwrap(),
        Xoshiro256PlusPlus::seed_from_u64(1),
    );
    let open = |bytes: &[u8]| {
        std::fs::write(folder.path().join("a.gguf"), bytes).unwrap();
        Checkpoint::open(&folder)
    };
    for len in 8..whole.len() {
        refused(open(&whole[..len]), &["truncated"]);
    }
    let mut read = 0;
    for _ in 0..3000 {
        let mut bytes = whole.clone();
        for _ in 0..random.random_range(1..3) {
            let value = [0, 1, 39, 0x80, 0xff, random.random()][random.random_range(0..6)];
            bytes[random.random_range(0..whole.len())] = value;
        }
        let Ok(checkpoint) = open(&bytes) else {
            continue;
        };
        for layer in checkpoint
            .tensor_names()
            .filter_map(|it| checkpoint.layer(it).ok())
        {
            let elements = &layer.parts().elements;
            if elements.dtype.bytes() == 1 {
                assert!(elements.values::<u8>().unwrap().len() < whole.len());
                read += 1;
            }
        }
    }
    assert!(read > 1000, "{read}");
}
