use gemm_sim::ReportKind::{
    AccumulatorInFlight, ExitWithWorkInFlight, IllegalInstruction, MissingProxyFence, OutOfBounds,
    OverwrittenInUse,
};
use half::{bf16, f16};

use crate::harness::{Kernel, assert_says, kernel};

const K: usize = 32;
const OPERAND_BYTES: usize = 32_768;
const FENCE: &str = "wgmma.fence.sync.aligned;";
const WAIT: &str = "wgmma.wait_group.sync.aligned 0;";

/// An operand of `rows` by [`K`], stored as a tensor copy with this swizzle would store it.
#[derive(Clone, Copy, Debug)]
struct Tile {
    rows: usize,
    swizzle: usize,
    mn_major: bool,
    element_bytes: usize,
}

impl Tile {
    /// The bytes in a stored row.
    fn pitch(self) -> usize {
        self.swizzle.max(16)
    }

    /// The tile is cut into strips one stored row wide, which lie one after the other.
    fn strip_bytes(self) -> usize {
        self.pitch() * if self.mn_major { K } else { self.rows }
    }

    fn offset_before_swizzle(self, row: usize, k: usize) -> usize {
        let (outer, inner) = if self.mn_major {
            (k, self.element_bytes * row)
        } else {
            (row, self.element_bytes * k)
        };
        inner / self.pitch() * self.strip_bytes() + outer * self.pitch() + inner % self.pitch()
    }

    fn image(self, value: impl Fn(usize, usize) -> u32) -> Vec<u8> {
        let mut image = vec![0xff; OPERAND_BYTES];
        for (row, k) in (0..self.rows).flat_map(|row| (0..K).map(move |k| (row, k))) {
            let plain = self.offset_before_swizzle(row, k);
            let offset = plain ^ (plain / 128 % (self.pitch() / 16) * 16);
            let bytes = &value(row, k).to_le_bytes()[..self.element_bytes];
            image[offset..][..bytes.len()].copy_from_slice(bytes);
        }
        image
    }

    fn descriptor(self, start: usize, k: usize) -> u64 {
        let (strip, eight_rows) = (self.strip_bytes(), 8 * self.pitch());
        let swaps = self.mn_major && self.swizzle == 0;
        let (leading, stride) = if swaps {
            (eight_rows, strip)
        } else {
            (strip, eight_rows)
        };
        let mode = [0, 128, 64, 32]
            .iter()
            .position(|&bytes| bytes == self.swizzle)
            .unwrap();
        let address = start + self.offset_before_swizzle(0, k);
        [
            (address / 16, 0),
            (leading / 16, 16),
            (stride / 16, 32),
            (mode, 62),
        ]
        .map(|(field, bit)| (field as u64) << bit)
        .iter()
        .sum()
    }
}

fn a_value(row: usize, k: usize) -> f32 {
    ((row * 31 + k * k * 7 + row * k) % 17) as f32 - 8.0
}

fn b_value(column: usize, k: usize) -> f32 {
    ((column * column + k * 13 + column * k * 3) % 19) as f32 - 9.0
}

/// Stores the registers from `%f0` up as a row-major matrix of 64 by `n`.
pub fn store_accumulators(n: usize) -> String {
    let store = |pair: usize| {
        let offset = 4 * (pair % 2 * 8 * n + pair / 2 * 8);
        format!(
            "st.global.v2.f32 [%d3+{offset}], {{%f{}, %f{}}};\n",
            2 * pair,
            2 * pair + 1
        )
    };
    format!(
        "bfe.u32 %r0, %t, 2, 3; mad.lo.u32 %r0, %warp, 16, %r0; mad.wide.u32 %d3, %r0, {}, %out;
        and.b32 %r0, %t, 3; mad.wide.u32 %d3, %r0, 8, %d3;
        {}",
        4 * n,
        (0..n / 4).map(store).collect::<String>(),
    )
}

/// Multiplies in steps of 32 bytes of K, and stores the result as a row-major matrix.
fn multiply(ty: &str, n: usize, swizzle: usize, mn_major: [bool; 2]) -> Kernel {
    let element_bytes = match ty {
        "tf32" => 4,
        "s8" => 1,
        _ => 2,
    };
    let depth = 32 / element_bytes;
    let [a, b] = [(64, mn_major[0]), (n, mn_major[1])].map(|(rows, mn_major)| Tile {
        rows,
        swizzle,
        mn_major,
        element_bytes,
    });
    let encode = |value| match ty {
        "f16" => f16::from_f32(value).to_bits().into(),
        "bf16" => bf16::from_f32(value).to_bits().into(),
        "s8" => value as i8 as u32,
        // These bits would round up, and are cut off.
        _ => value.to_bits() | 0x1fff,
    };
    let (sum, constants) = match ty {
        "s8" => ("s32", String::new()),
        "tf32" => ("f32", ", 1, 1".to_owned()),
        _ => (
            "f32",
            format!(", 1, 1, {}, {}", u8::from(a.mn_major), u8::from(b.mn_major)),
        ),
    };
    let input = [
        a.image(|i, k| encode(a_value(i, k))),
        b.image(|j, k| encode(b_value(j, k))),
    ]
    .concat();
    let registers: Vec<_> = (0..n / 2).map(|index| format!("%f{index}")).collect();
    let step = |k: usize, accumulate: &str| {
        format!(
            "add.s64 %d1, %d0, {:#x}; add.s64 %d2, %d0, {:#x};
            wgmma.mma_async.sync.aligned.m64n{n}k{depth}.{sum}.{ty}.{ty} {{{}}}, %d1, %d2, {accumulate}{constants};\n",
            a.descriptor(0, k), b.descriptor(OPERAND_BYTES, k), registers.join(", "),
        )
    };
    let body = format!(
        "shl.b32 %r0, %t, 4;
        $copy: mad.wide.u32 %d0, %r0, 1, %in; ld.global.v2.b64 {{%d1, %d2}}, [%d0];
        add.u32 %r1, %s, %r0; st.shared.v2.b64 [%r1], {{%d1, %d2}};
        add.u32 %r0, %r0, 2048; setp.lt.u32 %p0, %r0, {}; @%p0 bra $copy;
        fence.proxy.async; bar.sync 0;
        bfe.u32 %r0, %s, 4, 14; cvt.u64.u32 %d0, %r0;
        wgmma.fence.sync.aligned;
        {}{}wgmma.commit_group.sync.aligned;
        {WAIT}
        {}",
        input.len(),
        step(0, "%p0"),
        (depth..K)
            .step_by(depth)
            .map(|k| step(k, "1"))
            .collect::<String>(),
        store_accumulators(n),
    );
    let row_bytes = 4 * n as u64;
    Kernel {
        shared_bytes: input.len() as u32,
        input,
        output: [64, row_bytes, row_bytes],
        ..kernel(128, body)
    }
}

fn expected(n: usize, sign: f32) -> Vec<f32> {
    let element = |index: usize| {
        (0..K)
            .map(|k| sign * a_value(index / n, k) * b_value(index % n, k))
            .sum()
    };
    (0..64 * n).map(element).collect()
}

pub fn result(kernel: &Kernel, seed: u64) -> Vec<f32> {
    let bytes = kernel.run(seed).unwrap_or_else(|report| panic!("{report}"));
    bytes
        .as_chunks()
        .0
        .iter()
        .map(|&bytes| f32::from_le_bytes(bytes))
        .collect()
}

fn small() -> Kernel {
    multiply("bf16", 8, 128, [false; 2])
}

#[test]
fn integers_give_the_product_at_the_widths_that_they_have() {
    for (n, swizzle) in [(8, 0), (24, 32), (48, 64), (256, 128)] {
        let sums = result(&multiply("s8", n, swizzle, [false; 2]), n as u64);
        let found = sums.iter().map(|sum| sum.to_bits() as i32 as f32);
        assert!(found.eq(expected(n, 1.0)), "N = {n}");
    }
    let lacking = multiply("s8", 40, 128, [false; 2]).ptx();
    let mixed = multiply("s8", 8, 128, [false; 2])
        .edited(".s8.s8", ".s8.e4m3")
        .ptx();
    for ptx in [lacking, mixed] {
        assert_says(gemm_sim::Module::parse(&ptx).err().unwrap(), "wgmma");
    }
}

#[test]
fn every_layout_gives_the_product() {
    for swizzle in [0, 32, 64, 128] {
        for mn_major in [[false, false], [false, true], [true, false], [true, true]] {
            for (ty, n) in [("f16", 8), ("bf16", 72), ("f16", 256)] {
                let found = result(&multiply(ty, n, swizzle, mn_major), n as u64);
                assert!(
                    found == expected(n, 1.0),
                    "{ty}, N = {n}, swizzle {swizzle}, {mn_major:?}"
                );
            }
        }
    }
}

#[test]
fn tf32_ignores_the_low_bits_of_its_operands() {
    for swizzle in [0, 32, 64, 128] {
        for n in [8, 72, 256] {
            let found = result(&multiply("tf32", n, swizzle, [false; 2]), 0);
            assert!(found == expected(n, 1.0), "N = {n}, swizzle {swizzle}");
        }
    }
}

#[test]
fn an_operand_can_be_negated() {
    let negated = small()
        .edited("%p0, 1, 1,", "%p0, -1, 1,")
        .edited("1, 1, 1,", "1, 1, -1,");
    assert_eq!(result(&negated, 0), expected(8, -1.0));
}

#[test]
fn accumulating_into_fresh_registers_gives_nans() {
    let found = result(&small().edited("%d2, %p0,", "%d2, 1,"), 0);
    assert!(found.iter().all(|value| value.is_nan()));
}

#[test]
fn accumulators_are_off_limits_from_fence_to_wait() {
    small()
        .without(WAIT)
        .assert_reports(AccumulatorInFlight, "st.global");
    small()
        .edited("aligned 0;", "aligned 1;")
        .assert_reports(AccumulatorInFlight, "st.global");
    small()
        .without("wgmma.commit_group.sync.aligned;")
        .assert_reports(AccumulatorInFlight, "st.global");
    small()
        .without(FENCE)
        .assert_reports(AccumulatorInFlight, "mma_async");
    small()
        .edited(FENCE, &format!("{FENCE} mov.f32 %f3, 0.0;"))
        .assert_reports(AccumulatorInFlight, "mma_async");
}

#[test]
fn operands_are_off_limits_from_proxy_fence_to_wait() {
    small()
        .without("fence.proxy.async;")
        .assert_reports(MissingProxyFence, "mma_async");
    let clobber = format!("bar.sync 0; @%first st.shared.u32 [%s+{OPERAND_BYTES}], 0;");
    assert_eq!(
        result(&small().edited(WAIT, &format!("{WAIT} {clobber}")), 0),
        expected(8, 1.0)
    );
    small()
        .edited(WAIT, &format!("{clobber} {WAIT}"))
        .assert_reports(OverwrittenInUse, "st.shared.u32");
    small()
        .edited(WAIT, "ret;")
        .assert_reports(ExitWithWorkInFlight, "ret");
}

#[test]
fn a_report_shortens_the_list_of_accumulators() {
    let unawaited = multiply("f16", 64, 128, [false; 2]).without(WAIT);
    assert_says(
        unawaited.run(0).unwrap_err(),
        "{%f0, ..., %f31}, %d1, %d2, 1",
    );
}

#[test]
fn bad_descriptors_are_reported() {
    small()
        .edited("bfe.u32 %r0, %s, 4, 14", "mov.u32 %r0, 0")
        .assert_reports(OutOfBounds, "mma_async");
    small()
        .edited("bfe.u32 %r0, %s, 4, 14", "add.u32 %r0, %t, 64")
        .assert_reports(IllegalInstruction, "mma_async");
}

/// As [`multiply`] with N = 8, but each thread first loads its fragments of A.
fn from_registers(ty: &str, b_is_mn_major: bool) -> Kernel {
    // With no swizzle, each 8 of k are a strip of 1,024 bytes, in which a row has 16.
    let load = |i: usize| {
        format!(
            "ld.shared.b32 %r{}, [%r1+{}];",
            8 + i,
            i % 2 * 128 + i / 2 * 1024
        )
    };
    let loads = format!(
        "and.b32 %r1, %t, 31; mad.lo.u32 %r1, %r1, 4, %s; mad.lo.u32 %r1, %warp, 256, %r1; {} {FENCE}",
        (0..8).map(load).collect::<String>()
    );
    multiply(ty, 8, 0, [false, b_is_mn_major])
        .edited(FENCE, &loads)
        .edited(
            "%d1, %d2, %p0, 1, 1, 0,",
            "{%r8, %r9, %r10, %r11}, %d2, %p0, 1, 1,",
        )
        .edited(
            "%d1, %d2, 1, 1, 1, 0,",
            "{%r12, %r13, %r14, %r15}, %d2, 1, 1, 1,",
        )
}

#[test]
fn a_may_come_from_registers() {
    for ty in ["f16", "bf16"] {
        for mn_major in [false, true] {
            assert_eq!(result(&from_registers(ty, mn_major), 0), expected(8, 1.0));
        }
    }
}

#[test]
fn fragments_may_be_read_but_not_written_from_fence_to_wait() {
    let kernel = from_registers("bf16", false);
    let write = "mov.b32 %r13, 0;";
    let harmless = kernel.edited(WAIT, &format!("mov.b32 %r2, %r13; {WAIT} {write}"));
    assert_eq!(result(&harmless, 0), expected(8, 1.0));
    let report = kernel
        .edited(
            WAIT,
            &format!("wgmma.wait_group.sync.aligned 1; {write} {WAIT}"),
        )
        .assert_reports(AccumulatorInFlight, write);
    assert_says(report, "fragment of A");
    kernel
        .edited(FENCE, &format!("{FENCE} {write}"))
        .assert_reports(AccumulatorInFlight, "{%r12, %r13");
    kernel
        .edited("{%r12, %r13", "{%f0, %r13")
        .assert_reports(AccumulatorInFlight, "{%f0, %r13");
}

#[test]
fn one_set_of_accumulators_is_free_while_another_is_in_flight() {
    let each = |line: fn(usize) -> String| (0..4).map(line).collect::<String>();
    let second_step = format!(
        "wgmma.commit_group.sync.aligned; {WAIT} {FENCE}
        wgmma.mma_async.sync.aligned.m64n8k16.f32.bf16.bf16 {{%f4, %f5, %f6, %f7}}, %d1, %d2, 0,"
    );
    let promoted = small()
        .edited(
            WAIT,
            &format!(
                "{} {WAIT} {}",
                each(|i| format!("fma.rn.f32 %f{i}, %f{i}, 2.0, %f{i};")),
                each(|i| format!("fma.rn.f32 %f{i}, %f{}, 3.0, %f{i};", i + 4)),
            ),
        )
        .edited(
            "wgmma.mma_async.sync.aligned.m64n8k16.f32.bf16.bf16 {%f0, %f1, %f2, %f3}, %d1, %d2, 1,",
            &second_step,
        );
    assert_eq!(result(&promoted, 0), expected(8, 3.0));
    promoted
        .edited("%f0, 2.0", "%f4, 2.0")
        .assert_reports(AccumulatorInFlight, "fma");
}
