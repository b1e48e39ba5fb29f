//! Decodes the warpgroup instructions.

use super::Parsed;
use super::instruction::{Op, Operand, Type};
use super::matrix::{Factor, MatrixOperand, MatrixSource, Wgmma};
use super::statement::Statement;

pub(super) fn op(s: &mut Statement) -> Parsed<Op> {
    s.require(&["sync", "aligned"])?;
    match s.one_of(&["fence", "commit_group", "wait_group", "mma_async"])? {
        "fence" => Ok(Op::WgmmaFence),
        "commit_group" => Ok(Op::WgmmaCommit),
        "wait_group" => Ok(Op::WgmmaWait {
            pending: s.group_count()?,
        }),
        _ => multiplication(s).map(Op::Wgmma),
    }
}

/// N, and the types of A and B.
fn shape(s: &mut Statement) -> Option<(usize, [Factor; 2])> {
    let (n, k) = s.modifier(|text| text.strip_prefix("m64n")?.split_once('k'))?;
    let n: usize = n
        .parse()
        .ok()
        .filter(|n| (8..=256).contains(n) && n % 8 == 0)?;
    let [a, b] = [s.modifier(Factor::named)?, s.modifier(Factor::named)?];
    let has_width = a != Factor::S8 || n <= 32 || n.is_multiple_of(16);
    (has_width && a.multiplies(b, k) && s.has(a.sum().1)).then_some((n, [a, b]))
}

fn source_of_a(s: &mut Statement) -> Parsed<MatrixSource> {
    if !s.vector_follows(0) {
        return s.source(Type::U64).map(MatrixSource::Descriptor);
    }
    let operands = s.sources(Type::U32)?;
    let registers = s
        .exactly(4, operands)?
        .into_iter()
        .map(|operand| match operand {
            Operand::Register(register) => Ok(register),
            _ => Err(s.error("a fragment of A that is not a register")),
        });
    registers
        .collect::<Parsed<_>>()
        .map(MatrixSource::Fragments)
}

fn multiplication(s: &mut Statement) -> Parsed<Wgmma> {
    let (n, factors) = shape(s).ok_or_else(|| s.unknown())?;
    let accumulators = s.destinations(factors[0].sum().0)?;
    let accumulators = s.exactly(n / 2, accumulators)?;
    let sources = [
        source_of_a(s)?,
        MatrixSource::Descriptor(s.source(Type::U64)?),
    ];
    let accumulate = s.source(Type::PRED)?;
    let is_sign = |n| n == 1 || n == -1;
    let signs = match factors[0] {
        Factor::S8 => [1, 1],
        _ => [s.constant(is_sign)?, s.constant(is_sign)?],
    };
    let mut operand = |side: usize, source| {
        let may_transpose =
            factors[side].bits() == 16 && matches!(source, MatrixSource::Descriptor(_));
        Ok(MatrixOperand {
            source,
            factor: factors[side],
            negated: signs[side] < 0,
            mn_major: may_transpose && s.constant(|n| n == 0 || n == 1)? == 1,
        })
    };
    let [a, b] = sources;
    Ok(Wgmma {
        accumulators,
        a: operand(0, a)?,
        b: operand(1, b)?,
        accumulate,
    })
}
