use gemm_sim::ReportKind::IllegalInstruction;

use crate::formats::Format;
use crate::harness::{Kernel, kernel, random_words};

/// The row and column of element `i` of a lane, given its group and its place in the group, as the
/// PTX ISA lists them for each shape.
type Layout = fn(usize, usize, usize) -> [usize; 2];

const SUMS: Layout = |group, place, i| [group + i / 2 * 8, 2 * place + i % 2];
const WIDE: [Layout; 2] = [
    |group, place, i| [group + i % 2 * 8, place + i / 2 * 4],
    |group, place, i| [place + 4 * i, group],
];
const HALVES: [Layout; 2] = [
    |group, place, i| [group + i / 2 % 2 * 8, 2 * place + i % 2 + i / 4 * 8],
    |group, place, i| [2 * place + i % 2 + i / 2 * 8, group],
];
const BYTES: [Layout; 2] = [
    |group, place, i| [group + i / 4 % 2 * 8, 4 * place + i % 4 + i / 8 * 16],
    |group, place, i| [4 * place + i % 4 + i / 4 * 16, group],
];

/// The bytes that each lane has for A, B, C or D.
const SLOT_BYTES: usize = 64;

/// What tf32 ignores is set.
fn encode(ty: &'static str, values: impl Iterator<Item = f64>) -> Vec<Vec<u8>> {
    let format = ["f16", "bf16", "e4m3", "e5m2"]
        .contains(&ty)
        .then(|| Format::named(ty));
    let encode = |value: f64| match (&format, ty) {
        (Some(format), _) => {
            format.nearest(value).to_le_bytes()[..format.bits as usize / 8].to_vec()
        }
        (_, "s8") => (value as i8).to_le_bytes().into(),
        (_, "s32") => (value as i64 as i32).to_le_bytes().into(),
        (_, "f64") => value.to_le_bytes().into(),
        (_, "tf32") => ((value as f32).to_bits() | 0x1fff).to_le_bytes().into(),
        _ => (value as f32).to_le_bytes().into(),
    };
    values.map(encode).collect()
}

struct Product {
    m: usize,
    k: usize,
    /// Those of A, B and C.
    types: [&'static str; 3],
    layouts: [Layout; 2],
    /// A, B and C, by row and then by column.
    matrices: [Vec<Vec<f64>>; 3],
}

impl Product {
    /// `value` is given 0, 1 or 2 for A, B or C, and a random word.
    fn new(
        [m, k]: [usize; 2],
        types: [&'static str; 3],
        layouts: [Layout; 2],
        value: impl Fn(usize, u32) -> f64,
    ) -> Self {
        let mut words = random_words();
        let matrices = [(0, m, k), (1, k, 8), (2, m, 8)].map(|(side, rows, columns)| {
            (0..rows)
                .map(|_| {
                    words
                        .by_ref()
                        .take(columns)
                        .map(|word| value(side, word))
                        .collect()
                })
                .collect()
        });
        Self {
            m,
            k,
            types,
            layouts,
            matrices,
        }
    }

    /// The row and column of each element that the lanes hold of A, B or C, in order.
    fn positions(&self, side: usize) -> impl Iterator<Item = [usize; 2]> {
        let count = self.matrices[side].concat().len() / 32;
        let layout = [self.layouts[0], self.layouts[1], SUMS][side];
        (0..32).flat_map(move |lane| (0..count).map(move |i| layout(lane / 4, lane % 4, i)))
    }

    /// D goes to the registers `%a0` up, `%c0` up or `%e0` up, as `to` says.
    fn kernel(&self, to: &str) -> Kernel {
        let Self {
            m,
            k,
            types: [a, b, c],
            ..
        } = *self;
        let size = if c == "f64" { 8 } else { 4 };
        let bits = 8 * size;
        let list = |name: &str, count: usize| {
            (0..count)
                .map(|i| format!("%{name}{i}"))
                .collect::<Vec<_>>()
                .join(", ")
        };
        let (mut input, mut loads, mut lists) = (Vec::new(), String::new(), Vec::new());
        for (side, name) in ["a", "b", "c"].into_iter().enumerate() {
            let values = self
                .positions(side)
                .map(|[row, column]| self.matrices[side][row][column]);
            let bytes = encode(self.types[side], values).concat();
            let count = bytes.len() / 32 / size;
            for i in 0..count {
                loads += &format!(
                    "ld.global.b{bits} %{name}{i}, [%d0+{}];",
                    input.len() + i * size
                );
            }
            lists.push(list(name, count));
            for fragment in bytes.chunks(count * size) {
                input.extend(fragment.iter().chain(&[0xff; SLOT_BYTES]).take(SLOT_BYTES));
            }
        }
        let stores: String = (0..m / 4)
            .map(|i| format!("st.global.b{bits} [%d1+{}], %{to}{i};", i * size))
            .collect();
        let body = format!(
            ".reg .b{bits} %a<8>, %b<4>, %c<4>, %e<4>;
            mad.wide.u32 %d0, %t, {SLOT_BYTES}, %in; mad.wide.u32 %d1, %t, {}, %out; {loads}
            mma.sync.aligned.m{m}n8k{k}.row.col.{c}.{a}.{b}.{c} {{{}}}, {{{}}};
            {stores}",
            m / 4 * size,
            list(to, m / 4),
            lists.join("}, {"),
        );
        Kernel {
            input,
            ..kernel(32, body)
        }
    }

    /// `expected` is given the element of C, and the pairs of factors.
    #[track_caller]
    fn assert_gives(&self, expected: impl Fn(f64, Vec<[f64; 2]>) -> f64) {
        let [a, b, c] = &self.matrices;
        let element = |[row, column]: [usize; 2]| {
            expected(
                c[row][column],
                (0..self.k).map(|k| [a[row][k], b[k][column]]).collect(),
            )
        };
        let expected = encode(self.types[2], self.positions(2).map(element)).concat();
        for to in ["a", "c", "e"] {
            let kernel = self.kernel(to);
            assert!(
                kernel.run(0).unwrap()[..expected.len()] == expected,
                "{}",
                kernel.body
            );
        }
    }
}

fn chain(c: f64, factors: Vec<[f64; 2]>) -> f64 {
    factors.iter().fold(c, |sum, [a, b]| a.mul_add(*b, sum))
}

fn small_integer(_: usize, word: u32) -> f64 {
    f64::from(word % 17) - 8.0
}

#[test]
fn every_narrow_type_gives_the_product() {
    for (k, [a, b], layouts) in [
        (8, ["tf32"; 2], WIDE),
        (16, ["f16"; 2], HALVES),
        (16, ["bf16"; 2], HALVES),
        (32, ["e4m3", "e4m3"], BYTES),
        (32, ["e4m3", "e5m2"], BYTES),
        (32, ["e5m2", "e4m3"], BYTES),
        (32, ["e5m2", "e5m2"], BYTES),
    ] {
        Product::new([16, k], [a, b, "f32"], layouts, small_integer).assert_gives(chain);
    }
}

#[test]
fn integer_sums_are_exact_and_wrap() {
    for addend in [|word| word as i32, |word| i32::MAX - (word % 64) as i32] {
        let value = |side, word: u32| match side {
            2 => f64::from(addend(word)),
            _ => f64::from(word as i8),
        };
        Product::new([16, 32], ["s8", "s8", "s32"], BYTES, value).assert_gives(chain);
    }
}

#[test]
fn tf32_keeps_eleven_bits() {
    let value = |side, word: u32| {
        if side == 0 {
            f64::from(word % 1024 + 1024)
        } else {
            small_integer(side, word)
        }
    };
    Product::new([16, 8], ["tf32", "tf32", "f32"], WIDE, value).assert_gives(chain);
}

#[test]
fn f64_sums_are_chains_of_fused_multiply_adds() {
    for shape in [[8, 4], [16, 4], [16, 8], [16, 16]] {
        Product::new(shape, ["f64"; 3], WIDE, |_, word| {
            f64::from(word as i32) / 7.0
        })
        .assert_gives(chain);
    }
}

#[test]
fn fp8_products_are_cut_thirteen_bits_below_the_sum() {
    let value = |side, word: u32| {
        if side == 2 {
            65_536.0
        } else {
            f64::from(word % 8)
        }
    };
    Product::new([16, 32], ["e4m3", "e5m2", "f32"], BYTES, value).assert_gives(|c, factors| {
        factors
            .iter()
            .fold(c, |sum, [a, b]| sum + (a * b / 8.0).trunc() * 8.0)
    });
}

#[test]
fn c_may_be_constants() {
    let mut product = Product::new([16, 16], ["f16", "f16", "f32"], HALVES, small_integer);
    let constant = product
        .kernel("e")
        .edited("{%c0, %c1, %c2, %c3}", "{0f40000000, 2.0, 2.0, 2.0}");
    product.matrices[2] = vec![vec![2.0; 8]; 16];
    assert_eq!(constant.bytes(), product.kernel("e").bytes());
}

#[test]
fn it_needs_the_whole_warp() {
    Product::new([8, 4], ["f64"; 3], WIDE, small_integer)
        .kernel("c")
        .edited("mma.sync", "@%first ret; mma.sync")
        .assert_reports(IllegalInstruction, "mma.sync");
}
