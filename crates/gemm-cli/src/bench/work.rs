//! What a contender computes, and the seeded data that it does so on.

use anyhow::Result;
use gemm_check::{Data, Inputs, ScalePlacement, untuned};
use gemm_dsl::{Batch, DType, Scale, Shape};
use gemm_runtime::Spec;
use gemm_runtime::tools::SpecExt;

use super::roofline::input_bytes;
use crate::cuda::{Math, Recipe};
use crate::programs::Programs;
use crate::size::{Batches, Problem};

/// Of groups and of programs.
pub const SEED: u64 = 0;
/// Far more than L2 holds. Weights that are marked to be evicted first spare the lines that a launch
/// prefetched, and with a fifth of this those were still there on the next pass.
const ROTATING_INPUT_BYTES: f64 = 1e9;
/// Reached only by inputs under 250 KB, where the time is the launch's and not the memory's.
const MAX_INPUT_SETS: usize = 4096;
/// Empty experts take memory, and add nothing to what a launch reads.
const MAX_ALLOCATED_BYTES: f64 = 4e9;

/// One launch for each problem. Contenders whose work is equal can share memory.
#[derive(Clone)]
pub struct Work {
    pub spec: Spec,
    pub problems: Vec<Problem>,
}

impl PartialEq for Work {
    fn eq(&self, other: &Self) -> bool {
        untuned(&self.spec) == untuned(&other.spec) && self.problems == other.problems
    }
}

impl Work {
    pub fn ours(spec: &Spec, problem: Problem) -> Self {
        let (spec, problems) = (spec.clone(), vec![problem]);
        Self { spec, problems }
    }

    /// The declared product without its epilogue, if cuBLASLt has its recipe.
    pub fn same_peer(spec: &Spec, problem: Problem) -> Result<Option<(Self, Recipe)>> {
        let declared = &plain(spec);
        let recipe = match problem.batches {
            Batches::Single | Batches::Grouped { share_k: true, .. } => {
                Recipe::of(declared, problem.shape)
            }
            Batches::Strided(_) => {
                Recipe::of(declared, problem.shape).filter(|it| it.modes == [None; 2])
            }
            Batches::Grouped { .. } => Recipe::for_padded_rows(declared, problem.shape),
        };
        let peer = |recipe: Recipe| Ok((Self::peer(spec, problem, recipe)?, recipe));
        recipe.map(peer).transpose()
    }

    /// A plain product of the same size and layout, and its precision: that of the operands if they
    /// are wider than 16 bits, and else bf16.
    pub fn plain_peer(spec: &Spec, problem: Problem) -> Result<(&'static str, (Self, Recipe))> {
        let gemm_dsl::Spec {
            precision,
            layout,
            batch,
            ..
        } = spec.declared();
        let (precision, math) = match precision.a {
            _ if precision.is_tf32() => ("tf32", Math::Tf32),
            DType::F32 => ("f32", Math::F32),
            DType::F64 => ("f64", Math::F64),
            _ => ("bf16", Math::F32),
        };
        let plain = format!(
            "precision: {precision}, layout: {} * {}, batch: {batch}",
            layout.a, layout.b
        );
        let work = Self::peer(&plain.parse()?, problem, math.into())?;
        Ok((precision, (work, math.into())))
    }

    /// cuBLASLt takes groups one by one.
    fn peer(ours: &Spec, problem: Problem, recipe: Recipe) -> Result<Self> {
        let mut spec = plain(ours);
        // It has no way to gather, and is given the rows in place.
        spec.gathers = false;
        let mut problems = vec![Problem {
            source_rows: None,
            ..problem
        }];
        if problem.is_grouped() {
            let groups = problem.shapes().filter(|it| it.k > 0);
            let shape = |group: Shape| Shape {
                m: recipe.padded_rows(group.m),
                ..group
            };
            problems = groups.map(shape).map(Problem::single).collect();
            spec.batch = Batch::Single;
        }
        let spec = spec.to_string().parse()?;
        Ok(Self { spec, problems })
    }

    /// Dense matrices, and scales where PyTorch and cuBLASLt have them.
    pub fn inputs(&self, problem: Problem, data: Data, seed: u64) -> Result<Inputs> {
        let gemm_dsl::Spec {
            scaling,
            out_scaling,
            ..
        } = self.spec.declared();
        let [a, b] = scaling.map(|scale| ScalePlacement::pytorch(scale, problem.shape.k));
        let case = problem.case().scale_a(a).scale_b(b).data(data).seed(seed);
        let case = case.scale_out(ScalePlacement::pytorch(*out_scaling, problem.shape.n));
        Programs::random(&self.spec, SEED).inputs(&self.spec, &case)
    }

    /// How many copies of the inputs the launches rotate through.
    pub fn input_sets(&self) -> usize {
        let bytes = |&problem: &Problem| input_bytes(&self.spec, problem);
        let read: f64 = self.problems.iter().map(bytes).sum();
        let sets = (ROTATING_INPUT_BYTES / read).ceil() as usize;
        match self.problems[..] {
            [problem] if problem.batches == Batches::Single || problem.shares_k() => {
                sets.clamp(2, MAX_INPUT_SETS)
            }
            [problem] => {
                let busy = problem.rows().into_iter().filter(|&rows| rows > 0).count();
                let allocated = read * f64::from(problem.size().batches) / busy as f64;
                let most = (MAX_ALLOCATED_BYTES / allocated) as usize;
                sets.min(most).clamp(1, MAX_INPUT_SETS)
            }
            _ => sets.min(MAX_INPUT_SETS / self.problems.len()).max(1),
        }
    }

    /// How many of those are generated. The rest repeat the last, since a cache goes by addresses.
    /// Scales need two, or a peer that kept reading one set's would pass its check.
    pub fn distinct_sets(&self) -> usize {
        let declared = self.spec.declared();
        // No peer reads packed weights.
        let has_scales = declared.scaling != [Scale::NONE; 2] && !declared.layout.is_packed;
        self.input_sets().min(1 + usize::from(has_scales))
    }
}

/// The declared product alone. One that is quantised afterwards is first written as bf16.
fn plain(ours: &Spec) -> gemm_dsl::Spec {
    let mut spec = untuned(ours);
    if spec.out_scaling != Scale::NONE {
        spec.precision.out = DType::Bf16;
    }
    gemm_dsl::Spec {
        epilogue: None,
        pair_distance: 1,
        out_scaling: Scale::NONE,
        ..spec
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cuda::ALIGNMENT_BYTES;
    use crate::size::BatchOptions;

    const BLOCKS: &str = "e4m3, scaling: block_1x128_128x128";

    fn work(precision: &str, shape: &str, groups: &[u32]) -> Work {
        let spec: Spec = format!("precision: {precision}").parse().unwrap();
        let options = BatchOptions {
            batches: None,
            groups: groups.into(),
            source_rows: None,
        };
        let problem = options.problem(spec.declared(), shape.parse().unwrap(), SEED);
        Work::ours(&spec, problem.unwrap())
    }

    fn same_peer(ours: &Work) -> Option<Work> {
        Some(Work::same_peer(&ours.spec, ours.problems[0]).unwrap()?.0)
    }

    fn plain_peer(ours: &Work) -> Work {
        Work::plain_peer(&ours.spec, ours.problems[0]).unwrap().1.0
    }

    #[test]
    fn inputs_rotate_through_a_gigabyte() {
        let one_busy_expert = [&[1][..], &[0; 31]].concat();
        for (precision, shape, groups, sets) in [
            ("bf16", "4096x4096x4096", &[][..], 15),
            ("bf16", "16384x16384x16384", &[], 2),
            ("bf16", "16x4096x4096", &[], 30),
            ("bf16", "1x8x8", &[], 4096),
            ("tf32", "16x4096x4096", &[], 15),
            ("f64", "16x2048x2048", &[], 30),
            ("e4m3, scaling: tensorwise", "16x4096x4096", &[], 60),
            ("e2m1, scaling: nvfp4", "16x4096x4096", &[], 106),
            ("bf16 * q4_0", "16x4096x4096", &[], 105),
            ("bf16, batch: strided", "2048x2048x2048", &[], 15),
            ("e4m3, batch: grouped", "256x4096x7168", &[8; 32], 2),
            ("e4m3, batch: grouped", "1x4096x7168", &one_busy_expert, 4),
        ] {
            assert_eq!(
                work(precision, shape, groups).input_sets(),
                sets,
                "{precision} at {shape}"
            );
        }
    }

    #[test]
    fn a_second_set_is_generated_only_for_scales_that_rotate() {
        let distinct = |precision, groups| work(precision, "256x4096x7168", groups).distinct_sets();
        assert_eq!(distinct("bf16", &[]), 1);
        assert_eq!(distinct(BLOCKS, &[]), 2);
        assert_eq!(
            distinct("e4m3, scaling: rowwise, batch: grouped", &[4; 64]),
            1
        );
    }

    #[test]
    fn inputs_are_dense_and_block_scales_lie_where_cublaslt_reads_them() {
        let work = work(BLOCKS, "12x300x641", &[]);
        let Inputs { a, b, out, .. } = work.inputs(work.problems[0], Data::Normal, 0).unwrap();
        assert_eq!([a.frame.pitch, b.frame.pitch, out.pitch], [641, 641, 300]);
        let [a, b] = [a, b].map(|input| input.scales.unwrap().grid);
        assert_eq!(a.index(7, 3) - a.start, 3 * 12 + 7);
        assert_eq!(b.index(2, 5) - b.start, 2 * 8 + 5);
        for start in [a.start, b.start, out.start] {
            assert_eq!(start % ALIGNMENT_BYTES, 0);
        }
    }

    #[test]
    fn the_peer_leaves_out_the_epilogue_and_shares_memory_without_one() {
        let plain = work("bf16, tile: 128x128x64, batch: strided", "8x16x32", &[]);
        let gated = work(
            "bf16, batch: strided, epilogue: |[g, u]| g * u",
            "8x16x32",
            &[],
        );
        assert!(gated != plain);
        assert!(same_peer(&gated) == Some(plain.clone()) && same_peer(&plain) == Some(plain));
    }

    #[test]
    fn the_peer_of_a_layers_epilogue_writes_the_whole_product() {
        let plain = work("e4m3 -> bf16, scaling: rowwise", "8x256x32", &[]);
        for rest in [
            "-> e4m3, scaling: row * row -> block_1x128",
            ", scaling: rowwise, pair_distance: 64, epilogue: |[x, y]| [y, x]",
            ", scaling: rowwise, epilogue: |acc, token: &mut row_argmax| { *token = acc; }",
        ] {
            let ours = work(&format!("e4m3 {rest}"), "8x256x32", &[]);
            assert!(same_peer(&ours) == Some(plain.clone()), "{rest}");
        }
    }

    #[test]
    fn archs_share_memory_and_a_peer_but_tf32_and_f32_do_not() {
        let work = |precision| work(precision, "8x16x32", &[]);
        let portable = work("bf16, arch: sm_80, tile: 64x64x64");
        assert!(portable == work("bf16"));
        assert_eq!(
            same_peer(&portable).unwrap().spec.to_string(),
            "precision: bf16"
        );
        assert!(work("tf32") != work("f32"));
    }

    #[test]
    fn a_peer_that_lacks_the_output_keeps_wide_operands() {
        for (precision, plain) in [
            ("tf32 -> bf16", "tf32"),
            ("f32 -> f64", "f32"),
            ("f64 -> e4m3", "f64"),
            ("bf16 -> f64", "bf16"),
        ] {
            let ours = work(precision, "8x16x32", &[]);
            let (name, (peer, recipe)) = Work::plain_peer(&ours.spec, ours.problems[0]).unwrap();
            assert!(name == plain && peer == work(plain, "8x16x32", &[]));
            assert_eq!(
                Some(recipe),
                Recipe::of(peer.spec.declared(), ours.problems[0].shape)
            );
        }
    }

    #[test]
    fn the_peer_takes_each_busy_expert_alone() {
        let ours = work(
            &format!("{BLOCKS}, batch: grouped"),
            "30x256x256",
            &[3, 0, 17, 8],
        );
        let rows = |work: Work| {
            assert_eq!(work.spec.declared().batch, Batch::Single);
            Vec::from_iter(work.problems.iter().map(|it| it.shape.m))
        };
        assert_eq!(rows(same_peer(&ours).unwrap()), [4, 20, 8]);
        assert_eq!(rows(plain_peer(&ours)), [3, 17, 8]);
    }

    #[test]
    fn scaled_batches_have_a_plain_peer_that_keeps_the_layout() {
        let ours = work("e4m3, scaling: rowwise, batch: strided", "16x16x32", &[]);
        assert!(same_peer(&ours).is_none());
        let ours = work(
            "e2m1 -> f32, scaling: nvfp4, layout: col * row, batch: strided",
            "16x16x32",
            &[],
        );
        let plain = work("bf16, layout: col * row, batch: strided", "16x16x32", &[]);
        assert!(plain_peer(&ours) == plain);
    }
}
