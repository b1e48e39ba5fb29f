//! Holds the operands' tensors to the declaration.

use std::fmt;

use anyhow::{Result, anyhow, bail};
use gemm_dsl::{DType, Scale, ScaleLayout, Shape, Side, Spec};
use gemm_runtime::checkpoint::__private::{Stack, stored_type};

use super::batches::Leading;
use super::matrix::{Form, Matrix, convertible_types, converts};

/// The tensors that were found for one operand.
pub struct Tensors<'a> {
    pub elements: Stack<'a>,
    /// Its scales and its global scale, where the declaration calls for them.
    pub scales: [Option<Stack<'a>>; 2],
}

/// The names of an operand's scales and of its global scale.
pub fn scale_names(side: Side) -> [&'static str; 2] {
    side.of([["scale_a", "global_scale_a"], ["scale_b", "global_scale_b"]])
}

pub struct Operand<'a> {
    pub elements: Matrix<'a>,
    pub scales: [Option<Matrix<'a>>; 2],
}

/// One way to read an operand's elements.
#[derive(Clone)]
struct Reading<'a> {
    side: Side,
    stack: Stack<'a>,
    is_mn_major: bool,
    /// As stored.
    size: [u32; 2],
}

/// Gives `a` and `b`, and the shape of their product.
pub fn check<'a>(spec: &Spec, [a, b]: [Tensors<'a>; 2]) -> Result<([Operand<'a>; 2], Shape)> {
    let a_readings = Reading::all(spec, Side::A, &a.elements)?;
    let b_readings = Reading::all(spec, Side::B, &b.elements)?;
    // U8 [X, Y, 16] is either X batches with K = 32, or X rows of Y blocks.
    let pairs = (a_readings.iter()).flat_map(|a| b_readings.iter().map(move |b| (a, b)));
    let batches_clash = |(a, b): &(&Reading, &Reading)| {
        let counts = [a.stack.batches, b.stack.batches];
        counts[0] != counts[1] && !counts.contains(&1)
    };
    let Some((x, w)) = (pairs.filter(|(a, b)| a.k() == b.k())).min_by_key(batches_clash) else {
        let [a, b] = [&a_readings, &b_readings].map(|readings| &readings[readings.len() - 1]);
        bail!("the operands disagree on K: {a}, and {b}; `layout` says how each is stored");
    };
    let (m, n, k) = (x.rows(), w.rows(), x.k());
    let operands = [
        x.with_scales(spec, a.scales)?,
        w.with_scales(spec, b.scales)?,
    ];
    Ok((operands, Shape { m, n, k }))
}

fn leading(spec: &Spec, side: Side) -> Leading {
    Leading::of(spec.batch, side == Side::B)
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
    /// At least one.
    fn all(spec: &Spec, side: Side, stack: &Stack<'a>) -> Result<Vec<Self>> {
        let (declared, name) = (spec.operand(side), side.name());
        let (dtype, is_mn_major) = (declared.dtype, declared.is_mn_major);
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
                _ => format!("{} [{outer}, {inner}]", stored_type(dtype)),
            };
            anyhow!("`{name}` is {stack}, and the declaration needs {needed}{leading}")
        };
        let stacks = leading(spec, side).readings(stack, |it| it.matrix(dtype).is_some());
        let reading = |stack: Stack<'a>| {
            Some(Self {
                side,
                size: stack.first.matrix(dtype)?,
                stack,
                is_mn_major,
            })
        };
        let stacks = stacks.map_err(refuse)?;
        Ok(stacks.into_iter().filter_map(reading).collect())
    }

    /// Its M or N.
    fn rows(&self) -> u32 {
        self.size[usize::from(self.is_mn_major)]
    }

    fn k(&self) -> u32 {
        self.size[usize::from(!self.is_mn_major)]
    }

    fn with_scales(&self, spec: &Spec, stacks: [Option<Stack<'a>>; 2]) -> Result<Operand<'a>> {
        let declared = spec.operand(self.side);
        let recipes = [
            (declared.scale, declared.scale_layout),
            (Scale::Tensor(DType::F32), ScaleLayout::Strided),
        ];
        let [scales, global] = [0, 1].map(|index| {
            let (name, stack) = (scale_names(self.side)[index], stacks[index].as_ref()?);
            Some(self.scale_grid(spec, name, stack, recipes[index]))
        });
        Ok(Operand {
            elements: Matrix {
                name: self.side.name(),
                stack: self.stack.clone(),
                dtype: declared.dtype,
                size: self.size,
            },
            scales: [scales.transpose()?, global.transpose()?],
        })
    }

    fn scale_grid(
        &self,
        spec: &Spec,
        name: &'static str,
        stack: &Stack<'a>,
        (scale, layout): (Scale, ScaleLayout),
    ) -> Result<Matrix<'a>> {
        let (side, rows, k) = (self.side.of(["M", "N"]), self.rows(), self.k());
        let (grid, dtype) = (scale.grid(rows, k), scale.dtype().unwrap_or(DType::F32));
        let (mut size, mut swizzled) = (grid, String::new());
        let form = match (scale, layout) {
            (_, ScaleLayout::Swizzled) => {
                size = [0, 1].map(|it| grid[it].next_multiple_of(ScaleLayout::ATOM[it]));
                swizzled = format!(", which is {grid:?} swizzled");
                Form::Flat(ScaleLayout::swizzled_len(grid))
            }
            (Scale::Tensor(_), _) => Form::One,
            (Scale::Row(_), _) => Form::Vector(rows),
            _ => Form::Grid(grid),
        };
        let refuse = |leading| {
            anyhow!(
                "`{name}` is {stack}, and the declaration needs {} {form}{swizzled}, for {side} = \
                 {rows} and K = {k}{leading}",
                convertible_types(dtype)
            )
        };
        let stacks =
            leading(spec, self.side).readings(stack, |it| converts(it, dtype) && form.fits(it));
        Ok(Matrix {
            name,
            stack: stacks.map_err(refuse)?.remove(0),
            dtype,
            size,
        })
    }
}

impl fmt::Display for Reading<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (name, stack, k) = (self.side.name(), &self.stack, self.k());
        let [outer, inner] = dimensions(self.side, self.is_mn_major);
        write!(
            f,
            "`{name}` is {stack}, read as [{outer}, {inner}] with K = {k}"
        )
    }
}
