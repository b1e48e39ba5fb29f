//! One quantisation: its launches, in order.

use arrayvec::ArrayVec;

use super::params::Arguments;
use super::plan::{BAND, Kernel, Plan, THREADS, TILE, UNIT, UNITS};
use crate::format::{Scale, ScaleLayout};
use crate::launch::{Grid, Launch, Matrix, StridedMatrix};
use crate::spec::Major;

/// The memory of one quantisation, whose shapes and types have been checked against the plan.
#[derive(Clone, Copy, Debug)]
pub struct Problem {
    /// The wide matrix.
    pub input: Matrix,
    /// Whether its lines are rows or columns.
    pub major: Major,
    /// The narrow one.
    pub out: Matrix,
    /// The scales of the blocks. `tensor` has none.
    pub scales: Option<StridedMatrix>,
    /// The scale of the whole tensor, if the plan has one.
    pub tensor_scale: Option<StridedMatrix>,
    /// Whether that is read, and not computed.
    pub is_given: bool,
}

/// A matrix with more tiles than a grid has CTAs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("a {0}x{1} matrix has 2^31 tiles or more; quantise it in parts")]
pub struct TooLarge(u32, u32);

impl Plan {
    /// The launches, whose kernels are indices into [`Plan::modules`].
    pub fn launches(&self, problem: &Problem) -> Result<ArrayVec<Launch<'static>, 3>, TooLarge> {
        let arguments = self.arguments(problem);
        let Arguments { rows, k, .. } = arguments;
        let tiles = rows.div_ceil(TILE).checked_mul(arguments.tiles_across);
        let tiles = tiles.filter(|&tiles| i32::try_from(tiles).is_ok());
        let tiles = tiles.ok_or(TooLarge(rows, k))?;

        let mut launches = ArrayVec::new();
        let mut push = |kernel: Kernel, ctas: u32, arguments: Arguments| {
            let kernel = self.kernels().iter().position(|&it| it == kernel);
            launches.extend((ctas > 0).then(|| Launch {
                kernel: kernel.expect("the plan has the kernels of either order"),
                grid: Grid::Exactly(ctas),
                cluster_size: 1,
                arguments: arguments.in_order().collect(),
                inputs: &[],
            }));
        };
        // An amax pass over nothing replaces whatever the memory held with the least scale.
        let nothing = Arguments {
            k: 0,
            source_vector_columns: 0,
            tiles_across: 1,
            is_first: 1,
            ..arguments
        };
        if self.has_tensor_scale() && !problem.is_given {
            // The order of the elements makes no difference to it.
            let as_it_lies = Arguments {
                rows: problem.input.lines,
                k: problem.input.line_length,
                tiles_across: problem.input.line_length.div_ceil(TILE),
                ..arguments
            };
            push(Kernel::TensorAmax, 1, nothing);
            push(Kernel::TensorAmax, tiles, as_it_lies);
        }
        match (self.scale, problem.major) {
            (Scale::ROW, Major::Row) => {
                let ctas = rows.div_ceil(THREADS / arguments.sharers);
                push(Kernel::Rows, ctas, arguments);
            }
            (scale, major) => {
                if scale == Scale::ROW {
                    push(Kernel::RowAmax, rows.div_ceil(TILE), nothing);
                    push(Kernel::RowAmax, tiles, arguments);
                }
                push(Kernel::Tiles(major), tiles, arguments);
            }
        }
        Ok(launches)
    }

    fn arguments(&self, problem: &Problem) -> Arguments {
        let Problem { input, out, .. } = problem;
        let (rows, k) = match problem.major {
            Major::Row => (input.lines, input.line_length),
            Major::Col => (input.line_length, input.lines),
        };
        let vector_columns = |matrix: &Matrix, length: u32, bytes: u32| {
            let pitch = if matrix.lines > 1 {
                matrix.pitch_bytes
            } else {
                0
            };
            let is_aligned = (matrix.address | pitch).is_multiple_of(bytes.into());
            if is_aligned { length / UNIT * UNIT } else { 0 }
        };
        let address = |grid: Option<StridedMatrix>| grid.map_or(0, |grid| grid.address);
        let (size, [atom_rows, atom_columns]) = (self.scale.grid(rows, k), ScaleLayout::ATOM);
        let [down, across] = problem.scales.map_or([0; 2], |grid| grid.stride_bytes);
        // A stride that overflows is one that no scale lies at.
        let times = |stride: u64, count: u32| stride.wrapping_mul(count.into());
        let strided = Arguments {
            source: input.address,
            source_pitch: input.pitch_bytes,
            target: out.address,
            target_pitch: out.pitch_bytes,
            tensor_scale: address(problem.tensor_scale),
            scales: address(problem.scales),
            tile_stride: times(down, TILE / self.scale.block_rows().unwrap_or(1)),
            band_stride: times(down, BAND),
            row_stride: down,
            quad_stride: times(across, atom_columns),
            column_stride: across,
            scale_rows: size[0],
            scale_columns: size[1],
            rows,
            k,
            source_vector_columns: vector_columns(input, input.line_length, 16),
            target_vector_columns: vector_columns(out, k, self.unit_bytes()),
            tiles_across: k.div_ceil(TILE),
            sharers: k.div_ceil(UNITS * UNIT).next_power_of_two().min(THREADS),
            is_first: 0,
        };
        if self.scale_layout == ScaleLayout::Strided {
            return strided;
        }
        let scale_columns = size[1].next_multiple_of(atom_columns);
        Arguments {
            tile_stride: times(atom_rows.into(), scale_columns),
            band_stride: 4,
            row_stride: 16,
            quad_stride: (atom_rows * atom_columns).into(),
            column_stride: 1,
            scale_rows: size[0].next_multiple_of(atom_rows),
            scale_columns,
            ..strided
        }
    }
}
