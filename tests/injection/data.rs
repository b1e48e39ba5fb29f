//! Seeded values and programs.

use gemm_runtime::inject::{Generator, Instruction, Program, Stack, ValueType};
use rand::rngs::Xoshiro256PlusPlus;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

pub type Random = Xoshiro256PlusPlus;

/// It depends only on `salt` and on `GEMM_SEED`.
pub fn random(salt: u64) -> Random {
    let seed = std::env::var("GEMM_SEED").map_or(0, |text| text.parse::<u64>().unwrap());
    Random::seed_from_u64(seed << 16 | salt)
}

/// Mostly of a modest size, and otherwise where arithmetic goes wrong.
pub fn float(random: &mut Random) -> f32 {
    let edges = [
        0.0,
        1.0,
        2.0,
        f32::INFINITY,
        f32::NAN,
        f32::MAX,
        f32::MIN_POSITIVE,
        f32::from_bits(1),
        1.0e-40,
        1.0_f32.next_up(),
        16_777_216.0,
    ];
    match random.random_range(0..8) {
        0 => *edges.choose(random).unwrap(),
        1 => -edges.choose(random).unwrap(),
        2 => f32::from_bits(random.random()),
        _ => random.random_range(-4.0..4.0),
    }
}

/// Some need rounding to become an f32, and some have the bits of a NaN.
pub fn integer(random: &mut Random) -> u32 {
    let edges = [0, u32::MAX, (1 << 24) + 1, (1 << 24) + 3, 0x7F80_0001];
    match random.random_range(0..4) {
        0 => *edges.choose(random).unwrap(),
        _ => random.random::<u32>() >> random.random_range(0..32),
    }
}

pub fn program(text: &str) -> Program {
    text.parse().unwrap()
}

/// Exact programs. Three in four are the generator's, and the rest are drawn with no plan at all.
pub fn programs(salt: u64, inputs: &[ValueType], outputs: usize, count: usize) -> Vec<Program> {
    let mut random = random(salt);
    let generator = Generator::new(random.random(), inputs);
    let mut generator = generator.outputs(outputs).exact_only();
    let next = |index| match index % 8 {
        3 => planless(&mut random, inputs),
        7 => planless(&mut random, inputs).with_limit(random.random_range(0..50)),
        _ => generator.next().unwrap(),
    };
    (0..count).map(next).collect()
}

fn planless(random: &mut Random, inputs: &[ValueType]) -> Program {
    let operations = Instruction::OPERATIONS.iter().copied();
    let exact: Vec<_> = operations.filter(|it| it.is_exact()).collect();
    let length = random.random_range(0..64);
    let draw = |_| {
        let stack = *[Stack::F32, Stack::U32, Stack::Bool]
            .choose(random)
            .unwrap();
        let index = random.random_range(0..inputs.len());
        match random.random_range(0..100) {
            0 => Instruction::Return,
            1..5 => Instruction::Dup(stack),
            5..9 => Instruction::Swap(stack),
            9..11 => Instruction::Drop(stack),
            11..15 => Instruction::ConstantU32(integer(random)),
            15..25 => Instruction::Constant(float(random)),
            25..50 if inputs[index] == ValueType::U32 => Instruction::InputU32(index as u32),
            25..50 => Instruction::Input(index as u32),
            _ => *exact.choose(random).unwrap(),
        }
    };
    Program::new((0..length).map(draw).collect::<Vec<_>>()).unwrap()
}
