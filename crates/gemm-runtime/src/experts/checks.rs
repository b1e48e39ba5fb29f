//! Checks of the arguments that no declaration describes.

use gemm_dsl::{DType, Shape};

use crate::error::mismatch;
use crate::{AnyScales, Result};

/// One row-major matrix, at any pitch.
pub fn matrix<'a>(
    name: &'static str,
    given: Option<AnyScales<'a>>,
    size @ [rows, cols]: [usize; 2],
    dtype: DType,
) -> Result<AnyScales<'a>> {
    let fits = |it: AnyScales<'a>| {
        let is_row_major = cols <= 1 || it.at(0).stride_bytes[1] == u64::from(dtype.bytes());
        (it.size == size && is_row_major).then_some(it)
    };
    checked(name, given, dtype, fits, || {
        format!("{rows}x{cols} {dtype}, row-major")
    })
}

/// A dense row or column, as a column.
pub fn vector<'a>(
    name: &'static str,
    given: Option<AnyScales<'a>>,
    len: usize,
    dtype: DType,
) -> Result<AnyScales<'a>> {
    let fits = |it: AnyScales<'a>| it.as_vectors(len, None).filter(AnyScales::is_dense);
    checked(name, given, dtype, fits, || {
        format!("a dense vector of {len} {dtype}")
    })
}

fn checked<'a>(
    name: &'static str,
    given: Option<AnyScales<'a>>,
    dtype: DType,
    fits: impl Fn(AnyScales<'a>) -> Option<AnyScales<'a>>,
    needed: impl Fn() -> String,
) -> Result<AnyScales<'a>> {
    let of_type = given.filter(|it| it.dtype == dtype && it.batches.count == 1);
    of_type.and_then(fits).ok_or_else(|| {
        let got = given.map_or_else(|| "missing".to_owned(), |it| it.describe());
        let gaps = given.filter(|it| !it.is_dense()).map(|_| " with strides");
        mismatch(name, got + gaps.unwrap_or_default(), needed())
    })
}

/// The rows that the choices of so many tokens take.
pub fn rows_for(name: &'static str, tokens: usize, top_k: usize) -> Result<usize> {
    let most = Shape::MAX_DIMENSION as usize / top_k;
    match tokens <= most {
        true => Ok(tokens * top_k),
        false => Err(mismatch(
            name,
            format!("{tokens} tokens"),
            format!("at most {most}, so that an i32 can number their choices"),
        )),
    }
}
