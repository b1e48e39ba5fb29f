//! Decodes `mma.sync`.

use super::Parsed;
use super::instruction::{Op, Type};
use super::matrix::{Factor, Mma};
use super::statement::Statement;

/// The types of A and B, as [`Mma`] has them, and how many registers hold A, B and C.
fn shape(s: &mut Statement) -> Option<(Option<[Factor; 2]>, [usize; 3])> {
    let (m, k) = s.modifier(|text| text.strip_prefix('m')?.split_once("n8k"))?;
    if s.has("f64") {
        s.require(&["f64"; 3]).ok()?;
        s.has("rn");
        let counts = match (m, k) {
            ("8", "4") => [1, 1, 2],
            ("16", "4") => [2, 1, 4],
            ("16", "8") => [4, 2, 4],
            ("16", "16") => [8, 4, 4],
            _ => return None,
        };
        return Some((None, counts));
    }
    let [a, b] = [s.modifier(Factor::named)?, s.modifier(Factor::named)?];
    s.require(&[a.sum().1; 2]).ok()?;
    (m == "16" && a.multiplies(b, k)).then_some((Some([a, b]), [4, 2, 4]))
}

pub(super) fn op(s: &mut Statement) -> Parsed<Op> {
    s.require(&["sync", "aligned"])?;
    if [s.one_of(&["row", "col"])?, s.one_of(&["row", "col"])?] != ["row", "col"] {
        return Err(s.unknown());
    }
    let (factors, [a, b, c]) = shape(s).ok_or_else(|| s.unknown())?;
    let (factor, sum) = match factors {
        Some([a, _]) => (Type::U32, a.sum().0),
        None => (Type::F64, Type::F64),
    };
    let d = s.destinations(sum)?;
    let d = s.exactly(c, d)?;
    let mut sources = |count, ty| {
        let operands = s.sources(ty)?;
        s.exactly(count, operands)
    };
    Ok(Op::Mma(Mma {
        d,
        a: sources(a, factor)?,
        b: sources(b, factor)?,
        c: sources(c, sum)?,
        factors,
    }))
}
