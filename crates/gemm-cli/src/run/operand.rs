//! Holds the operands' tensors to the declaration.

use std::fmt;

use anyhow::{Result, anyhow, bail};
use gemm_dsl::signature::{Batching, Role};
use gemm_dsl::{DType, Shape, Side, Spec};
use gemm_runtime::checkpoint::tools::{Array, Tensor, stored_type};

use super::arguments::{Found, Source};
use super::batches::readings;
use super::forms::Rows;

/// One way to read an operand's elements.
struct Reading<'a> {
    side: Side,
    array: Array<'a>,
    is_mn_major: bool,
    /// The dimensions that count its M or N.
    rows: Rows,
}

/// Gives `a` and `b`, the shape of their product, and the dimensions that count its rows.
pub fn check<'a>(
    spec: &Spec,
    stored_a: DType,
    found: &Found<'a>,
) -> Result<([Array<'a>; 2], Shape, Rows)> {
    let a_readings = Reading::all(spec, Side::A, stored_a, found)?;
    let b_readings = Reading::all(spec, Side::B, spec.precision.b, found)?;
    // U8 [X, Y, 16] is either X batches with K = 32, or X rows of Y blocks.
    let pairs = (a_readings.iter()).flat_map(|a| b_readings.iter().map(move |b| (a, b)));
    let batches_clash = |(a, b): &(&Reading, &Reading)| {
        let counts = [a.array.stack.batches, b.array.stack.batches];
        counts[0] != counts[1] && !counts.contains(&1)
    };
    let Some((x, w)) = (pairs.filter(|(a, b)| a.k() == b.k())).min_by_key(batches_clash) else {
        let [a, b] = [&a_readings, &b_readings].map(|readings| &readings[readings.len() - 1]);
        bail!("the operands disagree on K: {a}, and {b}; `layout` says how each is stored");
    };
    let (m, n, k) = (x.rows(), w.rows(), x.k());
    let operands = [x, w].map(|it| it.array.clone().read_as(spec.operand(it.side).dtype));
    Ok((operands, Shape { m, n, k }, x.rows.clone()))
}

/// The names of an operand's dimensions, as stored.
fn dimensions(side: Side, is_mn_major: bool) -> [&'static str; 2] {
    let mut sides = [side.of(["M", "N"]), "K"];
    if is_mn_major {
        sides.reverse();
    }
    sides
}

impl<'a> Reading<'a> {
    /// At least one. `dtype` is the type in the file.
    fn all(spec: &Spec, side: Side, dtype: DType, found: &Found<'a>) -> Result<Vec<Self>> {
        let (arg, source) = (found.with_role(Role::Operand(side))).expect("every signature has it");
        let (name, is_mn_major) = (&arg.name, spec.operand(side).is_mn_major);
        let reading = |array: Array<'a>, leading: &[usize]| Self {
            side,
            is_mn_major,
            rows: Rows(if is_mn_major {
                vec![array.size[1] as usize]
            } else {
                leading.to_vec()
            }),
            array,
        };
        let stack = match source {
            Source::Layer(array) => {
                return Ok(vec![reading((*array).clone(), &[array.size[0] as usize])]);
            }
            other => other.stack(),
        };
        let refuse = |leading| {
            let most = Shape::MAX_DIMENSION;
            if (stack.first.shape.iter()).any(|&side| side > (most / dtype.packing()) as usize) {
                return anyhow!("`{name}` is {stack}, and no dimension may exceed {most}");
            }
            let [outer, inner] = dimensions(side, is_mn_major);
            let needed = match dtype {
                DType::E2m1 => format!(
                    "U8 [{outer}, {inner}/2], U8 [{outer}, {inner}/32, 16], or F4 [{outer}, \
                     {inner}] with an even {inner}"
                ),
                DType::I4 | DType::U4 => format!("U8 [{outer}, {inner}/2]"),
                _ if dtype.block().is_some() => {
                    let [values, bytes] = dtype.run();
                    format!(
                        "a GGUF file's {dtype} [{outer}, {inner}], or U8 [{outer}, {inner}/{values}·{bytes}]"
                    )
                }
                _ => format!("{} [{outer}, {inner}]", stored_type(dtype)),
            };
            anyhow!("`{name}` is {stack}, and the declaration needs {needed}{leading}")
        };
        // In batches, a further dimension could be meant to broadcast against those of `b`.
        let has_any_rank = side == Side::A && !is_mn_major && arg.batching != Batching::PerBatch;
        let matrices = |tensor: &Tensor<'a>| {
            let mut found = matrices(*tensor, dtype);
            found.retain(|(leading, _)| has_any_rank || leading.len() == 1);
            found
        };
        let stacks = readings(arg.batching, stack, |it| !matrices(it).is_empty());
        let readings = stacks.map_err(refuse)?.into_iter().flat_map(|stack| {
            let found = matrices(&stack.first).into_iter();
            found.map(move |(leading, size)| {
                reading(Array::new(stack.clone(), dtype, size), leading)
            })
        });
        Ok(readings.collect())
    }

    /// Its M or N.
    fn rows(&self) -> u32 {
        self.array.size[usize::from(self.is_mn_major)]
    }

    fn k(&self) -> u32 {
        self.array.size[usize::from(!self.is_mn_major)]
    }
}

/// Each way to take a tensor for a matrix: the dimensions that count its rows, and its size. A row of
/// e2m1 may itself have two dimensions.
fn matrices(tensor: Tensor<'_>, dtype: DType) -> Vec<(&[usize], [u32; 2])> {
    let matrix = |rank: usize| {
        let (leading, row) = tensor.shape.split_at(tensor.shape.len().checked_sub(rank)?);
        let shape = [&[Rows(leading.to_vec()).count()], row].concat();
        Some((leading, tensor.reshaped(&shape).matrix(dtype)?))
    };
    [1, 2].into_iter().filter_map(matrix).collect()
}

impl fmt::Display for Reading<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (name, stack, k) = (self.side.name(), &self.array.stack, self.k());
        let [outer, inner] = dimensions(self.side, self.is_mn_major);
        write!(
            f,
            "`{name}` is {stack}, read as [{outer}, {inner}] with K = {k}"
        )
    }
}
