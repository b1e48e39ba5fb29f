//! Writes GGUF files, with none of the library's code.

use safetensors::Dtype;

use crate::stored::{Operand, encode};

/// Some of GGUF's types, by their numbers.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Type {
    F32 = 0,
    Q4_0 = 2,
    Q8_0 = 8,
    Q4K = 12,
    Mxfp4 = 39,
}

#[derive(Clone)]
pub struct Entry {
    pub name: String,
    pub kind: u32,
    /// With the contiguous one first.
    pub dimensions: Vec<u64>,
    pub bytes: Vec<u8>,
}

/// A key, the number of its value's type, and that value's bytes.
pub type Key = (&'static str, u32, Vec<u8>);

/// Weights that each [`Type`] holds exactly.
pub fn weights(seed: usize) -> Operand {
    Operand {
        rows: 24,
        k: 512,
        block: Some([1, 32]),
        seed,
    }
}

/// `LAYER.weight`, with an expert for each of `weights` if there are several.
pub fn weight(layer: &str, kind: Type, weights: &[Operand]) -> Entry {
    let rows = weights
        .iter()
        .flat_map(|it| (0..it.rows).flat_map(move |n| row(it, n, kind)));
    let sides = [weights[0].k, weights[0].rows];
    entry(
        format!("{layer}.weight"),
        kind,
        &sides,
        weights.len(),
        rows.collect(),
    )
}

/// `LAYER.bias`, likewise.
pub fn bias(layer: &str, weights: &[Operand]) -> Entry {
    let values = weights.iter().flat_map(Operand::bias);
    let bytes = values.flat_map(|it| (it as f32).to_le_bytes()).collect();
    entry(
        format!("{layer}.bias"),
        Type::F32,
        &[weights[0].rows],
        weights.len(),
        bytes,
    )
}

fn entry(name: String, kind: Type, sides: &[usize], experts: usize, bytes: Vec<u8>) -> Entry {
    let sides = sides
        .iter()
        .copied()
        .chain((experts > 1).then_some(experts));
    Entry {
        name,
        kind: kind as u32,
        dimensions: sides.map(|it| it as u64).collect(),
        bytes,
    }
}

/// Of a power of two.
fn half(value: f64) -> [u8; 2] {
    (((value.log2() + 15.0) as u16) << 10).to_le_bytes()
}

fn row(weights: &Operand, n: usize, kind: Type) -> Vec<u8> {
    let mut bytes = Vec::new();
    for block in 0..weights.k / 32 {
        let (scale, q) = (weights.scale(n, block), |j| {
            weights.element(n, 32 * block + j)
        });
        let nibbles = |code: fn(f64) -> u8| (0..16).map(move |j| code(q(j)) | code(q(j + 16)) << 4);
        match kind {
            Type::F32 => bytes.extend((0..32).flat_map(|j| ((scale * q(j)) as f32).to_le_bytes())),

            Type::Q4_0 => bytes.extend(half(scale).into_iter().chain(nibbles(|q| (q + 8.0) as u8))),
            Type::Q8_0 => bytes.extend(
                half(scale)
                    .into_iter()
                    .chain((0..32).map(|j| q(j) as i8 as u8)),
            ),
            Type::Mxfp4 => {
                bytes.push(encode(Dtype::F8_E8M0, scale) as u8);
                bytes.extend(nibbles(|q| encode(Dtype::F4, q) as u8));
            }
            // A weight is 0.25 · sc · (q + 4) − 1 · min, and sc and min are both 4 · scale.
            Type::Q4K if block % 8 == 0 => {
                let sc = |j: usize| (4.0 * weights.scale(n, block + j)) as u8;
                let low = [0, 1, 2, 3].map(|j| sc(j) | sc(j + 4) >> 4 << 6);
                let high = [4, 5, 6, 7].map(|j| sc(j) % 16 * 0x11);
                bytes.extend([&half(0.25)[..], &half(1.0), &low, &low, &high].concat());
                let code = |j| (q(j) + 4.0) as u8;
                let starts = (0..128).map(|index| index / 32 * 64 + index % 32);
                bytes.extend(starts.map(|j| code(j) | code(j + 32) << 4));
            }
            Type::Q4K => {}
        }
    }
    bytes
}

pub fn text(text: &str) -> Vec<u8> {
    [&(text.len() as u64).to_le_bytes(), text.as_bytes()].concat()
}

fn array(kind: u32, values: &[Vec<u8>]) -> Vec<u8> {
    [
        &kind.to_le_bytes()[..],
        &(values.len() as u64).to_le_bytes(),
        &values.concat(),
    ]
    .concat()
}

pub fn file(entries: &[Entry]) -> Vec<u8> {
    file_with(entries, 32, &[])
}

/// With another alignment, and further or other keys. It always has keys of each kind that a reader must skip.
pub fn file_with(entries: &[Entry], alignment: u32, more: &[Key]) -> Vec<u8> {
    let mut keys = vec![
        ("general.architecture", 8, text("gpt-oss")),
        ("gpt-oss.rope.freq_base", 6, 1e4_f32.to_le_bytes().to_vec()),
        (
            "tokenizer.ggml.tokens",
            9,
            array(8, &[text("a"), text(""), text("bc")]),
        ),
        (
            "nested",
            9,
            array(9, &[array(3, &[vec![1, 0], vec![2, 0]]), array(7, &[])]),
        ),
    ];
    keys.extend(
        (alignment != 32).then(|| ("general.alignment", 4, alignment.to_le_bytes().to_vec())),
    );
    keys.retain(|own| more.iter().all(|it| it.0 != own.0));
    keys.extend_from_slice(more);
    let counts = [entries.len(), keys.len()].map(|it| (it as u64).to_le_bytes());
    let (mut header, mut data) = (
        [&b"GGUF\x03\0\0\0"[..], &counts.concat()].concat(),
        Vec::new(),
    );
    for (key, kind, value) in keys {
        header.extend([text(key), kind.to_le_bytes().to_vec(), value].concat());
    }
    let align =
        |bytes: &mut Vec<u8>| bytes.resize(bytes.len().next_multiple_of(alignment as usize), 0);
    for entry in entries {
        align(&mut data);
        header.extend(text(&entry.name));
        header.extend((entry.dimensions.len() as u32).to_le_bytes());
        header.extend(entry.dimensions.iter().flat_map(|it| it.to_le_bytes()));
        header.extend(entry.kind.to_le_bytes());
        header.extend((data.len() as u64).to_le_bytes());
        data.extend(&entry.bytes);
    }
    align(&mut header);
    [header, data].concat()
}
