//! Tells a layer's recipe from the type and the shape of its scales.

use gemm_dsl::{DType, Scale, ScaleLayout};
use safetensors::Dtype;

use super::convention::Recipe;
use super::parts::{FLOATS, FUSED, Problem, Reading, per_expert};
use crate::checkpoint::array::{Array, Order};
use crate::checkpoint::files::tensor::Tensor;

const USUAL_BLOCK: [u32; 2] = [128, 128];

pub struct Scales<'a, 'r> {
    pub reading: &'r Reading<'r>,
    pub tensor: Tensor<'a>,
    pub experts: Option<usize>,
    /// The layer's N and K.
    pub size: [u32; 2],
}

type Found<'a> = Option<(Scale, Array<'a>)>;

impl<'a> Scales<'a, '_> {
    pub fn recognise(&self) -> Result<(Scale, Array<'a>), Problem> {
        let recipes = self.reading.rule.scales.1;
        for recipe in recipes {
            let found = match recipe {
                Recipe::Tensor => self.floats(Scale::TENSOR, |it| it.count() == 1),
                Recipe::Row => self.floats(Scale::ROW, |it| self.is_row(it.shape)),
                Recipe::Blocks => self.blocks()?,
                Recipe::Mx | Recipe::Nvfp4 => self.micro(self.micro_scale(*recipe)),
            };
            if let Some(found) = found {
                return Ok(found);
            }
        }
        let (name, [n, k]) = (self.tensor.name, self.size);
        let forms = Vec::from_iter(recipes.iter().map(|&recipe| self.describe(recipe)));
        let fused = if recipes.contains(&Recipe::Tensor) {
            FUSED
        } else {
            ""
        };
        Err(format!(
            "for N = {n} and K = {k}, `{name}` must be {}{fused}",
            forms.join(", or ")
        )
        .into())
    }

    /// Powers of two are loaded as f32, unless the recipe is MX.
    fn float_type(&self) -> Option<DType> {
        let is_exponent = self.tensor.stored == Dtype::F8_E8M0;
        (self.tensor.float_type()).or(is_exponent.then_some(DType::F32))
    }

    fn floats(&self, scale: Scale, fits: impl Fn(&Tensor<'_>) -> bool) -> Found<'a> {
        let (dtype, stack) = (
            self.float_type()?,
            per_expert(self.tensor, self.experts, fits)?,
        );
        let (scale, [n, k]) = (scale.stored_as(dtype)?, self.size);
        Some((scale, Array::new(stack, dtype, scale.grid(n, k))))
    }

    /// Lying along K, they would be one row of blocks. Only FBGEMM leaves them so in transposed experts.
    fn is_row(&self, shape: &[usize]) -> bool {
        let n = self.size[0] as usize;
        let is_blocks = || (self.block_sizes().iter()).any(|&it| shape == self.stored_grid(it));
        match self.reading.is_transposed {
            false => shape == [n] || shape == [n, 1],
            true => shape == [n] || shape == [1, n] || shape == [n, 1] && !is_blocks(),
        }
    }

    /// The shape of a grid of blocks in the file.
    fn stored_grid(&self, block: [u32; 2]) -> [usize; 2] {
        let [rows, cols] = [0, 1].map(|it| self.size[it].div_ceil(block[it]) as usize);
        if self.reading.is_transposed {
            [cols, rows]
        } else {
            [rows, cols]
        }
    }

    /// The sizes of block that the scales may be for. Sizes that differ can give one shape, so the
    /// usual one is assumed only if the files state none.
    fn block_sizes(&self) -> Vec<[u32; 2]> {
        let stated = self.reading.blocks;
        let groups = (self.size[1].is_multiple_of(128) && self.size[1] > 128).then_some([1, 128]);
        let usual = stated
            .iter()
            .all(|block| block[0] == 1)
            .then_some(USUAL_BLOCK);
        stated.iter().copied().chain(usual).chain(groups).collect()
    }

    fn blocks(&self) -> Result<Found<'a>, Problem> {
        // One column of blocks looks like the scales of fused layers, but where nobody writes those.
        let is_plain =
            self.reading.rule.scales.1[0] == Recipe::Blocks || !self.reading.blocks.is_empty();
        let mut tensor = self.tensor;
        if tensor.stored == Dtype::U8 {
            tensor.stored = Dtype::F8_E8M0.into();
        }
        let read = |block: [u32; 2]| {
            let [rows, cols] = self.stored_grid(block);
            let fits = |it: &Tensor<'_>| match *it.shape {
                // ModelOpt keeps the dimensions that it reduced.
                [first, 1, second, 1] => [first, second] == [rows, cols],
                _ => it.shape == [rows, cols] && (is_plain || self.size[1] > block[1]),
            };
            Some((block, per_expert(tensor, self.experts, fits)?))
        };
        let mut fitting = self.block_sizes().into_iter().filter_map(read);
        let (Some((block @ [rows, depth], stack)), Some(dtype)) =
            (fitting.next(), Self { tensor, ..*self }.float_type())
        else {
            return Ok(None);
        };
        // A block that covers a whole side means the same however far it reaches.
        let clipped = |block: [u32; 2]| [0, 1].map(|it| block[it].min(self.size[it]));
        let is_rival =
            |it: &[u32; 2]| self.reading.blocks.contains(it) && clipped(*it) != clipped(block);
        if let Some(other) = fitting.map(|(other, _)| other).find(is_rival) {
            let name = tensor.name;
            return Err(format!("`{name}` fits blocks of both {block:?} and {other:?}, which its json files both state").into());
        }
        // Larger blocks become the kernels' own, with each scale repeated.
        let is_exponent = tensor.stored == Dtype::F8_E8M0;
        let recipes = [Scale::BLOCK_128X128, Scale::BLOCK_1X128, Scale::MX]
            .map(|scale| scale.stored_as(dtype).unwrap_or(scale));
        let repeat = |scale: Scale| {
            let own = [scale.block_rows()?, scale.block_depth()?];
            let tiles = |it: usize| block[it].is_multiple_of(own[it]) || block[it] >= self.size[it];
            (tiles(0) && tiles(1) && (is_exponent || scale != Scale::MX))
                .then(|| (scale, [0, 1].map(|it| block[it].div_ceil(own[it]))))
        };
        let Some((scale, repeat)) = recipes.into_iter().find_map(repeat) else {
            return Err(Problem::Unsupported(format!(
                "FP8 in blocks of {rows}x{depth}"
            )));
        };
        if scale == Scale::MX && block == [1, 32] {
            return Ok(None);
        }
        let dtype = scale.dtype().unwrap_or(dtype);
        let array = Array::new(stack, dtype, scale.grid(self.size[0], self.size[1]));
        Ok(Some((
            scale,
            array.in_order(Order::grid(self.reading.is_transposed, repeat)),
        )))
    }

    fn micro_scale(&self, recipe: Recipe) -> Scale {
        match recipe {
            Recipe::Nvfp4 if self.reading.rule.global_scale.is_empty() => Scale::NVFP4_SINGLE_SCALE,
            Recipe::Nvfp4 => Scale::NVFP4,
            _ => Scale::MX,
        }
    }

    fn micro(&self, scale: Scale) -> Found<'a> {
        let Reading {
            is_transposed,
            is_swizzled,
            ..
        } = *self.reading;
        let (dtype, grid) = (scale.dtype()?, scale.grid(self.size[0], self.size[1]));
        let stored = self.stored_grid([1, scale.block_depth()?]);
        let fits = |it: &Tensor<'_>| match is_swizzled {
            true => !is_transposed && it.count() as u64 == ScaleLayout::swizzled_len(grid),
            false => it.shape == stored,
        };
        let stack =
            per_expert(self.tensor, self.experts, fits).filter(|it| it.first.holds(dtype))?;
        let order = if is_swizzled {
            Order::Swizzled
        } else {
            Order::grid(is_transposed, [1, 1])
        };
        Some((scale, Array::new(stack, dtype, grid).in_order(order)))
    }

    fn describe(&self, recipe: Recipe) -> String {
        let shaped = |grid: [usize; 2]| Vec::from_iter(self.experts.into_iter().chain(grid));
        let (scale, [n, k]) = (self.micro_scale(recipe), self.size);
        let (types, depth) = if scale == Scale::MX {
            ("U8", 32)
        } else {
            ("F8_E4M3", 16)
        };
        let (grid, len) = (
            shaped(self.stored_grid([1, depth])),
            ScaleLayout::swizzled_len(scale.grid(n, k)),
        );
        match recipe {
            Recipe::Tensor => "one float".to_owned(),
            Recipe::Row => format!("{FLOATS} {:?}", shaped([n as usize, 1])),
            Recipe::Blocks => {
                let block @ [rows, depth] = self.block_sizes()[0];
                format!(
                    "{FLOATS} {:?} for blocks of {rows}x{depth}",
                    shaped(self.stored_grid(block))
                )
            }
            _ if self.reading.is_swizzled => {
                format!("{len} of {types}, which is {grid:?} swizzled")
            }
            _ if self.tensor.count() as u64 == len => format!(
                "{types} {grid:?} (it is as large as swizzled scales: if it holds those, state \
                 `scaling: none * {scale}, scale_layout: swizzled`)"
            ),
            _ => format!("{types} {grid:?}"),
        }
    }
}
