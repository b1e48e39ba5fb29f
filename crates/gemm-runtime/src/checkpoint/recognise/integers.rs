//! Holds integer codes, their scales, their zero points and their order to one another.

use gemm_dsl::{DType, Scale, Shape};

use super::Members;
use super::convention::{Integers, Rule};
use super::groups::{Groups, depth_of, likely_depths};
use super::names::Part;
use super::parts::{FLOATS, FUSED, Problem, Quantised, per_expert};
use super::scheme::Scheme;
use crate::checkpoint::array::{Array, Order};
use crate::checkpoint::fields::{Fields, Words, ZeroPoints};
use crate::checkpoint::files::config::Documents;
use crate::checkpoint::files::tensor::Tensor;
use crate::checkpoint::stack::Stack;

/// A layer's tensors, under a rule for integers.
pub struct Layer<'a, 'r> {
    rule: &'r Rule,
    form: &'r Integers,
    scheme: Scheme,
    experts: Option<usize>,
    /// Each is whole, with any experts.
    codes: Tensor<'a>,
    scales: Tensor<'a>,
    zeros: Option<Tensor<'a>>,
    g_idx: Option<Tensor<'a>>,
    /// compressed-tensors' record of N and K.
    shape: Option<Tensor<'a>>,
}

impl<'a, 'r> Layer<'a, 'r> {
    pub fn new(
        members: &Members<'a>,
        rule: &'r Rule,
        form: &'r Integers,
        config: &Documents,
    ) -> Self {
        let required = |names| (members.any_of(names)).expect("the rule's names were matched");
        let codes = required(rule.elements.0);
        Self {
            rule,
            form,
            scheme: Scheme::read(config),
            experts: (codes.shape.len() == 3).then(|| codes.shape[0]),
            codes,
            scales: required(rule.scales.0),
            zeros: members.any_of(rule.zeros),
            g_idx: members.any_of(rule.g_idx),
            shape: members.of_kind(Part::Shape).next(),
        }
    }

    pub fn recognise(&self) -> Result<Quantised<'a>, Problem> {
        if let Some(format) = &self.scheme.repacked {
            return Err(Problem::Unsupported(format.clone()));
        }
        let stack = per_expert(self.codes, self.experts, |it| it.shape.len() == 2);
        let stack = stack.ok_or_else(|| self.codes_needed())?;
        let fields = self.fields(stack.first)?;
        let size @ [n, k] = fields.size.map(|side| side as u32);
        let groups = self.groups(fields.size)?;
        let zeros = self.zeros(fields.bits, groups)?;
        let dtype = match (fields.bits, zeros.is_some()) {
            (4, false) => DType::I4,
            (4, true) => DType::U4,
            (_, false) => DType::I8,
            (_, true) => DType::U8,
        };
        // Bytes have a sign, and fields have none.
        let flips = (fields.words == Words::Bytes) == zeros.is_some();
        let order = match (fields.words, flips) {
            (Words::Bytes, false) => Order::Rows,
            _ => Order::Codes { fields, flips },
        };
        let scales = self.scales(groups, size);
        Ok(Quantised {
            experts: self.experts,
            elements: Array::new(stack, dtype, size).in_order(order),
            scale: (groups.scale.stored_as(scales.dtype)).expect("such scales are floats"),
            scales: Some(scales),
            zeros: zeros.map(|(stack, order)| {
                Array::new(stack, DType::U8, groups.scale.grid(n, k)).in_order(order)
            }),
            g_idx: self.g_idx(groups, k)?,
        })
    }

    fn codes_needed(&self) -> String {
        let (name, kind, most) = (self.codes.name, self.rule.elements.1, Shape::MAX_DIMENSION);
        format!("`{name}` must be {kind}, after any experts, with N and K up to {most}")
    }

    /// The last two dimensions of a tensor, as N and the other.
    fn sides(&self, tensor: Tensor<'_>) -> Option<[usize; 2]> {
        (tensor.shape.last_chunk()).map(|&sides| self.form.codes.turn(sides))
    }

    /// The K that another tensor records, since the last word of a row may be padded.
    fn recorded_k(&self, n: usize) -> Result<Option<usize>, Problem> {
        let Some(shape) = self.shape else {
            return Ok(self.g_idx.and_then(|it| it.shape.last().copied()));
        };
        let k = match shape.integers()?.as_deref() {
            Some(&[.., rows, k]) if rows == n as i64 => k.try_into().ok(),
            _ => None,
        };
        let needed = || {
            format!(
                "`{}` must be I32 or I64, and hold N = {n} and K",
                shape.name
            )
        };
        Ok(Some(k.ok_or_else(needed)?))
    }

    /// The size of the codes, and the one width that fits every tensor and the json files.
    fn fields(&self, codes: Tensor<'_>) -> Result<Fields, Problem> {
        let (words, name) = (self.form.codes, codes.name);
        let [rows, cols] = self.sides(codes).expect("it is a matrix");
        let recorded = self.recorded_k(rows)?;
        let reading = |bits: u32| {
            let size = match words {
                Words::Bytes => [rows, cols],
                _ if words.is_along_n() => [self.sides(self.scales)?[0], cols],
                _ => [
                    rows,
                    recorded.or(Some(cols.checked_mul(32)? / bits as usize))?,
                ],
            };
            let is_small = size.iter().all(|&it| it <= Shape::MAX_DIMENSION as usize);
            (is_small && codes.shape == words.shape(size, bits)).then_some(Fields {
                words,
                bits,
                size,
            })
        };
        if words == Words::Bytes {
            return Ok(reading(8).ok_or_else(|| self.codes_needed())?);
        }
        let mut found = Vec::from_iter((1..=8).filter_map(reading));
        let has_zeros = |it: &Fields| {
            let (zeros, form) = (
                self.zeros.and_then(|it| it.shape.last_chunk()),
                self.form.zeros,
            );
            let n_words = |sides| form.turn(sides)[0];
            zeros.is_none_or(|&sides| n_words(sides) == n_words(form.shape(it.size, it.bits)))
        };
        let stated = &self.scheme.bits;
        let is_stated = |it: &Fields| stated.contains(&it.bits.into());
        let fills_words = |it: &Fields| {
            let side = it.size[usize::from(!words.is_along_n() && self.zeros.is_none())];
            (side * it.bits as usize).is_multiple_of(32)
        };
        for clue in [
            &has_zeros as &dyn Fn(&Fields) -> bool,
            &is_stated,
            &fills_words,
        ] {
            if found.iter().any(clue) {
                found.retain(clue);
            }
        }
        match found[..] {
            [] => Err(match recorded {
                Some(k) => format!("{}, and K is recorded as {k}", self.codes_needed()).into(),
                None => self.codes_needed().into(),
            }),
            [fields] if !stated.is_empty() && !is_stated(&fields) => Err(format!(
                "its shapes are those of {} bits, and the json files state {}",
                fields.bits, stated[0]
            )
            .into()),
            [Fields { bits: 4, size: [_, k], .. }] if !k.is_multiple_of(2) => Err(
                Problem::Unsupported(format!("of 4-bit integers with an odd K of {k}")),
            ),
            [fields] if self.form.bits.contains(&fields.bits) => Ok(fields),
            [fields] => Err(Problem::Unsupported(format!(
                "in {}'s {}-bit format",
                self.form.writer, fields.bits
            ))),
            _ => Err(format!(
                "neither its shapes nor a json file beside it tell how many bits a code of `{name}` has"
            )
            .into()),
        }
    }

    /// The rows and columns of one expert's scales, if they are floats for N rows or for all.
    fn grid(&self, n: usize, tensor: &Tensor<'_>) -> Option<[usize; 2]> {
        let grid = match *tensor.shape {
            [_, _] if self.sides(*tensor)?[0] == n => self.sides(*tensor)?,
            _ if self.form.codes.is_transposed() => return None,
            [len] if len == n => [n, 1],
            [] | [1] | [1, 1] => [1, 1],
            _ => return None,
        };
        tensor.float_type().map(|_| grid)
    }

    fn scale_stack(&self, n: usize) -> Option<Stack<'a>> {
        per_expert(self.scales, self.experts, |it| self.grid(n, it).is_some())
    }

    fn groups(&self, [n, k]: [usize; 2]) -> Result<Groups, Problem> {
        let name = self.scales.name;
        let grid = self.scale_stack(n).and_then(|it| self.grid(n, &it.first));
        let grid @ [rows, count] = grid.ok_or_else(|| match self.form.codes.is_transposed() {
            true => format!("`{name}` must be {FLOATS} [G, {n}], for G groups"),
            false => {
                format!("`{name}` must be one float, or {FLOATS} [{n}, G] for G groups{FUSED}")
            }
        })?;
        let mut sizes = Scale::all().filter(|it| it.is_group());
        let fits = |depth: &usize| *depth > 0 && k.div_ceil(*depth) == count;
        let stated = &self.scheme.group_sizes;
        let mut depths = Vec::from_iter(stated.iter().copied().filter(fits));
        if count == 1 {
            // A layer that is no wider than the model's groups takes the model's declaration.
            let is_stated = |it: &Scale| depths.contains(&depth_of(*it));
            let scale = match rows == n {
                true => sizes.find(is_stated).unwrap_or(Scale::ROW),
                false => Scale::TENSOR,
            };
            return Ok(Groups {
                grid,
                depth: k,
                scale,
            });
        }
        if stated.is_empty() {
            depths = likely_depths(k, count);
            depths.retain(fits);
        }
        depths.sort_unstable();
        depths.dedup();
        if let Some(g_idx) = self.g_idx.filter(|_| stated.is_empty() || depths.len() > 1) {
            let groups = g_idx.integers()?.unwrap_or_default();
            let first = groups.iter().take(k).filter(|&&it| it == 0).count();
            if depths.contains(&first) || stated.is_empty() && fits(&first) {
                depths = vec![first];
            }
        }
        let depth = match (&depths[..], stated.first()) {
            (&[depth], _) => depth,
            ([], Some(size)) => {
                return Err(format!(
                    "the json files state groups of {size}, of which K = {k} has {}, and `{name}` has {count}",
                    k.div_ceil(*size)
                )
                .into());
            }
            _ => {
                return Err(format!(
                    "`{name}` has {count} groups for K = {k}, and no json file beside it tells their size"
                )
                .into());
            }
        };
        let scale =
            (sizes.filter(|&it| depth.is_multiple_of(depth_of(it)))).max_by_key(|&it| depth_of(it));
        let refuse = || Problem::Unsupported(format!("of integers in groups of {depth}"));
        Ok(Groups {
            grid,
            depth,
            scale: scale.ok_or_else(refuse)?,
        })
    }

    fn scales(&self, groups: Groups, [n, k]: [u32; 2]) -> Array<'a> {
        let stack = self.scale_stack(n as usize).expect("they gave the groups");
        let dtype = self.scales.float_type().expect("they are floats");
        let is_transposed = self.form.codes.is_transposed() && groups.grid[1] > 1;
        Array::new(stack, dtype, groups.scale.grid(n, k))
            .in_order(Order::grid(is_transposed, [1, groups.repeat()]))
    }

    /// `None` if they are all the middle code, which makes the weights signed.
    fn zeros(&self, bits: u32, groups: Groups) -> Result<Option<(Stack<'a>, Order)>, Problem> {
        let is_symmetric = self.scheme.is_symmetric;
        let Some(tensor) = self.zeros else {
            let lack = "the json files say that it is asymmetric, and it has no zero points";
            return match is_symmetric {
                Some(false) => Err(lack.to_owned().into()),
                _ => Ok(None),
            };
        };
        let (name, size) = (tensor.name, groups.grid);
        // compressed-tensors leaves some unpacked, in the shape of the scales.
        let is_unpacked = tensor.holds(DType::I8) && !self.form.codes.is_transposed();
        let words = if is_unpacked {
            Words::Bytes
        } else {
            self.form.zeros
        };
        let shape = words.shape(size, bits);
        let fits = |it: &Tensor<'_>| {
            it.shape == shape || is_unpacked && size[1] == 1 && it.count() == size[0]
        };
        let stack =
            per_expert(tensor, self.experts, fits).filter(|_| tensor.stored == words.dtype());
        let stack = stack.ok_or_else(|| {
            let shape = Vec::from_iter(self.experts.into_iter().chain(shape));
            format!("`{name}` must be {} {shape:?}", words.dtype())
        })?;
        let fields = Fields { words, bits, size };
        let known = self.form.zero_points.or(self.scheme.zero_points);
        let order = |zeros| Order::Zeros {
            fields,
            zeros,
            repeat: groups.repeat(),
        };
        if let (Some(zeros), Some(false)) = (known, is_symmetric) {
            return Ok(Some((stack, order(zeros))));
        }
        let stored = tensor.raw::<u8>()?;
        let is_middle = |zeros: ZeroPoints| {
            let middle = if is_unpacked {
                0
            } else {
                fields.middle(zeros) as u8
            };
            stored.iter().all(|&byte| byte == middle)
        };
        let is_either = is_middle(ZeroPoints::Exact) || is_middle(ZeroPoints::LessOne);
        match known {
            Some(zeros) if is_middle(zeros) => Ok(None),
            Some(_) if is_either && is_symmetric == Some(true) => Err(format!(
                "the json files say that it is symmetric, and by their `checkpoint_format` each zero \
                 point in `{name}` is one away from that: state the format that it has, `gptq` or `gptq_v2`"
            )
            .into()),
            Some(zeros) => Ok(Some((stack, order(zeros)))),
            None if is_either => Ok(None),
            None => Err(format!(
                "`{name}` may hold its zero points, or each less one, and only `checkpoint_format` tells \
                 which: put the model's config.json or quantize_config.json beside it. They must state \
                 `gptq` or `gptq_v2`, and not both"
            )
            .into()),
        }
    }

    fn g_idx(&self, groups: Groups, k: u32) -> Result<Option<Array<'a>>, Problem> {
        let tensor = match self.g_idx {
            Some(tensor) if groups.grid[1] <= 1 => {
                let groups = tensor.integers()?.unwrap_or_default();
                return match groups.into_iter().find(|&group| group > 0) {
                    Some(group) => Err(format!(
                        "`{}` has the group {group}, and the scales have only one",
                        tensor.name
                    )
                    .into()),
                    None => Ok(None),
                };
            }
            None if groups.grid[1] <= 1 => return Ok(None),
            Some(tensor) => tensor,
            None if self.scheme.is_act_order && !self.rule.g_idx.is_empty() => {
                let name = self.rule.g_idx[0];
                return Err(
                    format!("the json files state act-order, and it has no `{name}`").into(),
                );
            }
            None => return Ok(None),
        };
        let fits = |it: &Tensor<'_>| it.shape == [k as usize] && it.is_index();
        let stack = per_expert(tensor, self.experts, fits)
            .ok_or_else(|| format!("`{}` must be I32 or I64 [{k}]", tensor.name))?;
        let (depth, repeat) = (groups.depth, groups.repeat());
        Ok(Some(
            Array::new(stack, DType::I32, [1, k]).in_order(Order::Groups { depth, repeat }),
        ))
    }
}
