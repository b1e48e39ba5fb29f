//! What holds of every choice of kernel, whichever the cost model prefers. No device is needed.

use gemm_dsl::target::{Feature, Machine, PORTABLE_SHARED_BYTES, TMA_PITCH_LIMIT};
use gemm_dsl::{
    Batch, Builds, DType, Determinism, Launches, Layout, Major, Matrix, ModulePlan, Plan, Problem,
    Reduction, Shape, Size, Spec,
};
use gemm_runtime::tools::SpecExt;
use gemm_test_support::declarations::long::long_declaration;
use gemm_test_support::declarations::portable::portable_declaration;
use proptest::prelude::*;
use proptest::sample::select;
use rayon::prelude::*;

const MAX: u32 = Shape::MAX_DIMENSION;
const ADDRESS: u64 = 1 << 20;
/// A launch is refused before it is laid out, if its workspace cannot be had.
const ADDRESSABLE_BYTES: u64 = 1 << 48;
const SHAPES_EACH: usize = 20;

/// Random declarations seldom leave this much open.
const OPEN: [&str; 16] = [
    "",
    "reduction: cluster",
    "reduction: two_phase",
    "reduction: atomic",
    "reduction: stream_k",
    "layout: col * row",
    "determinism: batch_invariant",
    "determinism: batch_invariant, reduction: cluster",
    "determinism: batch_invariant, reduction: two_phase",
    "batch: strided",
    "batch: strided, reduction: two_phase, layout: col * row",
    "batch: grouped",
    "batch: grouped, reduction: stream_k",
    "batch: grouped, reduction: atomic, layout: col * col",
    "batch: grouped, determinism: batch_invariant, reduction: cluster",
    "epilogue: |[gate, up]| injected(2), reduction: stream_k",
];

/// One for each table of kernels, and each way to the tensor cores.
const TYPES: [&str; 11] = [
    "bf16",
    "tf32",
    "f16x3",
    "f32",
    "f64",
    "e4m3, accumulate: fast",
    "e4m3, scaling: block_1x128_128x128",
    "e2m1, scaling: nvfp4",
    "bf16 * e2m1, scaling: none * mx",
    "f16 * e2m1, scaling: none * mx",
    "bf16 * e4m3, scaling: none * block_128x128",
];

/// The portable builds of random declarations would repeat those of the open ones.
fn plans() -> Vec<Plan> {
    let mut random = gemm_test_support::declarations::accepted_declarations(150);
    random.extend(gemm_test_support::declarations::accepted(
        long_declaration(),
        30,
    ));
    for arch in ["sm_80", "sm_89"] {
        random.extend(gemm_test_support::declarations::accepted(
            portable_declaration(arch),
            20,
        ));
    }
    let builds = |types, keys| {
        format!("precision: {types}, {keys}")
            .parse::<Builds>()
            .unwrap()
            .plans
    };
    // Programs are f32.
    let suits = |types, keys: &str| types != "f64" || !keys.contains("injected");
    let open = TYPES
        .into_iter()
        .flat_map(|types| OPEN.map(|keys| (types, keys)))
        .filter(|&(types, keys)| suits(types, keys))
        .flat_map(|(types, keys)| builds(types, keys));
    let stated = random.iter().map(|spec| spec.plan().clone());
    stated.chain(open).collect()
}

/// Tries each plan that is `wanted` on random shapes and machines.
fn for_each_case(wanted: impl Fn(&Plan) -> bool, verify: impl Fn(&Plan, Size, Machine) + Sync) {
    let side = || {
        prop_oneof![
            select(&[0, 1, MAX - 1, MAX][..]),
            1..300_u32,
            1..20_000_u32,
            1..=MAX
        ]
    };
    let cases = (
        side(),
        side(),
        side(),
        side(),
        prop_oneof![1..=200_u32, select(&[1, 132][..])],
    );
    let plans: Vec<_> = plans().into_iter().filter(wanted).collect();
    assert!(plans.len() >= 3, "only {} declarations apply", plans.len());
    plans.par_iter().enumerate().for_each(|(index, plan)| {
        for (m, n, k, batches, sms) in
            gemm_test_support::declarations::sample(&cases, index as u64, SHAPES_EACH)
        {
            let (shape, batches) = (
                Shape { m, n, k },
                if plan.spec.batch == Batch::Single {
                    1
                } else {
                    batches
                },
            );
            // An overflow in the planner does not say which case it was.
            let case = std::panic::AssertUnwindSafe(|| {
                verify(
                    plan,
                    Size { shape, batches },
                    Machine {
                        sms,
                        ..Machine::H100
                    },
                )
            });
            assert!(
                std::panic::catch_unwind(case).is_ok(),
                "`{}` at {batches} of {shape} on {sms} SMs",
                plan.spec
            );
        }
    });
}

/// Matrices whose pitches are the least multiples of `pitch_step` bytes.
fn problem(plan: &Plan, Size { shape, batches }: Size, pitch_step: u64) -> Problem<'static> {
    let of_a = if plan.spec.batch == Batch::Grouped {
        1
    } else {
        batches
    };
    let is_gated = plan.spec.is_gated();
    let (types, layout) = (plan.spec.precision, plan.spec.layout);
    let matrix = |dtype: DType, major, rows: u32, cols: u32, count| {
        let dense = match major {
            Major::Row => Matrix::dense(dtype, ADDRESS, rows, cols / dtype.packing()),
            Major::Col => Matrix::dense(dtype, ADDRESS, cols, rows / dtype.packing()),
        };
        let pitch_bytes = dense.pitch_bytes.next_multiple_of(pitch_step);
        let mut matrix = Matrix {
            pitch_bytes,
            ..dense
        }
        .repeated(count);
        // No memory holds batches that lie further apart, and TMA could not take them.
        matrix.batches.stride_bytes %= TMA_PITCH_LIMIT;
        matrix
    };
    Problem {
        args: &[],
        summands: None,
        notes: Default::default(),
        batches,
        shape,
        a: matrix(types.a, layout.a, shape.m, shape.k, of_a),
        b: matrix(types.b, layout.b, shape.k, shape.n, batches),
        out: matrix(
            types.out,
            Major::Row,
            shape.m,
            shape.n >> u32::from(is_gated),
            of_a,
        ),
    }
}

/// The shape itself, and others with fewer rows: around the tiles' edges, and in steps down to 0.
fn smaller(size: Size) -> impl Iterator<Item = Size> {
    let shape = size.shape;
    let steps = std::iter::successors(Some(shape.m), |&m| m.checked_sub(1 + m / 2));
    let edges = [
        15,
        16,
        17,
        64,
        65,
        128,
        129,
        256,
        257,
        shape.m.saturating_sub(1),
    ];
    let rows = steps.chain(edges).filter(move |&m| m <= shape.m);
    rows.map(move |m| with_m(size, m))
}

fn with_m(size: Size, m: u32) -> Size {
    Size {
        shape: Shape { m, ..size.shape },
        ..size
    }
}

fn any_plan(_: &Plan) -> bool {
    true
}

fn is_open(spec: &Spec) -> bool {
    spec.tile.is_none()
        && spec.stages.is_none()
        && spec.reduction.is_none()
        && spec.layout == Layout::default()
}

fn splits_in_a_cluster(plan: &Plan) -> bool {
    let depth = plan.spec.cluster.and_then(|cluster| cluster.k);
    matches!(plan.spec.reduction, Some(Reduction::Cluster(_))) || depth > Some(1)
}

#[test]
fn the_selection_is_the_choice_with_the_least_estimate() {
    for_each_case(any_plan, |plan, size, machine| {
        let estimates = plan
            .choices(size, machine)
            .map(|it| (plan.estimate(size, it, machine), it));
        let least = estimates.min_by(|x, y| x.0.total_cmp(&y.0)).unwrap();
        assert_eq!(plan.select(size, machine), least.1);
    });
}

#[test]
fn every_estimate_is_a_time() {
    for_each_case(any_plan, |plan, size, machine| {
        for choice in plan.choices(size, machine) {
            let us = plan.estimate(size, choice, machine);
            assert!(us > 0.0 && us.is_finite(), "{choice:?}: {us} µs");
        }
    });
}

#[test]
fn auto_shares_out_a_last_wave_that_would_leave_most_sms_idle() {
    let builds: Builds = "precision: bf16".parse().unwrap();
    let (plan, machine) = (&builds.plans[0], Machine::H100);
    let streams = |m, n| {
        let size = Shape { m, n, k: 32768 }.into();
        let outline = plan.outline(size, plan.select(size, machine), machine);
        outline.reduction == Reduction::StreamK
    };
    // Tiles of 160 by 128 make two waves, and then a few more.
    assert!(!streams(320, 132 * 128));
    assert!(streams(320, 136 * 128));
}

#[test]
fn only_gigabytes_are_too_large_to_launch() {
    for_each_case(any_plan, |plan, size, machine| {
        let problem = problem(plan, size, 1);
        let has_gigabytes = [problem.a, problem.b, problem.out].iter().any(|matrix| {
            matrix.line_bytes()
                > (1 << 30)
                    / u64::from(matrix.lines.max(1))
                    / u64::from(matrix.batches.count.max(1))
        });
        // The offsets of groups take four bytes each.
        let has_gigabytes =
            has_gigabytes || (plan.spec.batch == Batch::Grouped && size.batches > 1 << 28);
        for choice in plan.choices(size, machine) {
            let job = plan.job(&problem, choice, machine);
            if job.workspace_bytes() < ADDRESSABLE_BYTES {
                let mut launches = Launches::new();
                match job.launches(ADDRESS, &[], &mut launches) {
                    Ok(()) => assert_eq!(
                        launches.is_empty(),
                        problem.out.is_empty() || size.batches == 0
                    ),
                    Err(error) => assert!(has_gigabytes, "{choice:?}: {error}"),
                }
            }
        }
    });
}

#[test]
fn the_workspace_bound_covers_every_choice_for_fewer_rows() {
    for_each_case(any_plan, |plan, largest, machine| {
        let bound = plan.max_workspace_bytes(&problem(plan, largest, 1), machine);
        for size in smaller(largest) {
            let problem = problem(plan, size, 1);
            for choice in plan.choices(size, machine) {
                let needed = plan.job(&problem, choice, machine).workspace_bytes();
                assert!(
                    needed <= bound,
                    "M = {}, {choice:?}: {needed} > {bound}",
                    size.shape.m
                );
            }
        }
    });
}

#[test]
fn a_cluster_needs_no_workspace_for_aligned_operands() {
    let is_16_bit = |plan: &Plan| {
        [plan.spec.precision.a, plan.spec.precision.b]
            .iter()
            .all(|it| it.is_16_bit())
    };
    for_each_case(
        |plan| splits_in_a_cluster(plan) && is_16_bit(plan),
        |plan, size, machine| {
            let problem = problem(plan, size, 16);
            for choice in plan.choices(size, machine) {
                assert_eq!(plan.job(&problem, choice, machine).workspace_bytes(), 0);
            }
        },
    );
}

#[test]
fn small_batches_read_narrow_weights_in_place() {
    let is_weight_only = |plan: &Plan| {
        let spec = &plan.spec;
        is_open(spec) && spec.precision.a.is_16_bit() && !spec.precision.b.is_16_bit()
    };
    for_each_case(is_weight_only, |plan, size, machine| {
        let size = with_m(size, size.shape.m % 65);
        let problem = problem(plan, size, 16);
        if plan.arch.has(Feature::Tma) {
            assert_eq!(plan.max_workspace_bytes(&problem, machine), 0);
        }
        // A portable build has only the workspace to split K through.
        for choice in plan
            .choices(size, machine)
            .filter(|choice| choice.splits() == 1)
        {
            assert_eq!(plan.job(&problem, choice, machine).workspace_bytes(), 0);
        }
    });
}

#[test]
fn a_portable_build_fits_a_consumer_card_unless_its_tile_or_stages_are_stated() {
    let is_free = |plan: &Plan| {
        !plan.arch.has(Feature::Tma) && plan.spec.tile.is_none() && plan.spec.stages.is_none()
    };
    let fused = gemm_test_support::declarations::fused::accepted_fused_declarations(60);
    let fallbacks = fused.iter().flat_map(|spec| spec.builds().plans.clone());
    let plans: Vec<_> = plans()
        .into_iter()
        .chain(fallbacks)
        .filter(is_free)
        .collect();
    assert!(plans.len() > 100, "only {} builds apply", plans.len());
    for plan in plans {
        for kernel in &plan.kernels {
            let resources = kernel.resources();
            assert!(
                resources.shared_bytes <= PORTABLE_SHARED_BYTES && resources.cluster_size == 1,
                "`{}`: {}",
                plan.spec,
                kernel.name()
            );
        }
    }
}

#[test]
fn every_kernel_has_the_stated_tile_cluster_stages_and_reduction() {
    for plan in plans() {
        let spec = &plan.spec;
        let reduction = spec.reduction.filter(|&it| it != Reduction::None);
        let in_name = [
            spec.tile.map(|tile| format!("_{tile}_")),
            spec.cluster
                .filter(|_| plan.arch.has(Feature::Clusters))
                .map(|cluster| format!("_{}x{}_", cluster.m, cluster.n)),
            reduction.map(|reduction| format!("_{}_", reduction.with_splits(None))),
        ];
        for kernel in plan
            .kernels
            .iter()
            .filter(|it| matches!(it, ModulePlan::Gemm(_)))
        {
            let name = kernel.name() + "_";
            assert!(
                in_name.iter().flatten().all(|part| name.contains(part)),
                "`{spec}`: {name}"
            );
            let has_stages =
                |stages| format!("{kernel:?}").contains(&format!(" stages: {stages},"));
            assert!(spec.stages.is_none_or(has_stages), "`{spec}`: {kernel:?}");
        }
    }
}

#[test]
fn every_choice_has_the_stated_splits_and_cluster() {
    for_each_case(any_plan, |plan, size, machine| {
        let spec = &plan.spec;
        let depth = spec.cluster.and_then(|cluster| cluster.k);
        let stated = match spec.reduction {
            _ if splits_in_a_cluster(plan) && depth.is_some() => depth,
            Some(Reduction::None) => Some(1),
            reduction => reduction.and_then(Reduction::splits),
        };
        let problem = problem(plan, size, 16);
        for choice in plan.choices(size, machine) {
            assert!(
                stated.is_none_or(|splits| splits == choice.splits()),
                "{choice:?}"
            );
            let job = plan.job(&problem, choice, machine);
            if let (Some(cluster), Some(depth)) = (spec.cluster, depth)
                && job.workspace_bytes() < ADDRESSABLE_BYTES
            {
                let mut launches = Launches::new();
                let _too_large = job.launches(ADDRESS, &[], &mut launches);
                for launch in launches.iter().filter(|it| it.kernel == choice.kernel()) {
                    assert_eq!(launch.cluster_size, cluster.m * cluster.n * depth);
                }
            }
        }
    });
}

#[test]
fn reductions_over_no_experts_launch_nothing() {
    let spec =
        "precision: bf16, batch: grouped, epilogue: |acc, s: &mut row_sum| { *s = acc; acc }";
    let (shape, machine) = (Shape { m: 8, n: 64, k: 64 }, Machine::H100);
    for plan in &spec.parse::<Builds>().unwrap().plans {
        let (size, mut launches) = (Size { shape, batches: 0 }, Launches::new());
        let problem = problem(plan, size, 16);
        let job = plan.job(&problem, plan.select(size, machine), machine);
        job.launches(ADDRESS, &[], &mut launches).unwrap();
        assert!(launches.is_empty(), "{launches:?}");
    }
}

#[test]
fn a_batch_invariant_split_does_not_depend_on_m() {
    let is_invariant = |plan: &Plan| plan.spec.determinism == Some(Determinism::BatchInvariant);
    for_each_case(is_invariant, |plan, largest, machine| {
        let splits = plan.select(largest, machine).splits();
        for size in smaller(largest) {
            for choice in plan.choices(size, machine) {
                assert_eq!(choice.splits(), splits, "M = {}, {choice:?}", size.shape.m);
            }
        }
    });
}

#[test]
fn experts_need_no_workspace_against_16_bit_activations() {
    let applies = |plan: &Plan| {
        let spec = &plan.spec;
        spec.batch == Batch::Grouped && is_open(spec) && spec.precision.a.is_16_bit()
    };
    for_each_case(applies, |plan, size, machine| {
        assert_eq!(
            plan.max_workspace_bytes(&problem(plan, size, 16), machine),
            0
        );
    });
}
