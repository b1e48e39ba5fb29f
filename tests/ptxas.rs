//! Holds the planner and the verifier to NVIDIA's assembler: whatever they accept assembles, with
//! no spill and no serialised wgmma.

use gemm_dsl::{Module, restrict_cluster_fences};
use gemm_runtime::Spec;
use gemm_runtime::tools::SpecExt;
use gemm_test_support::assembler::{assemble, complaints};
use gemm_test_support::declarations::fused::accepted_fused;
use gemm_test_support::declarations::integers::accepted_integer_declarations;
use gemm_test_support::declarations::long::long_declaration;
use gemm_test_support::declarations::outputs::accepted_with_outputs;
use gemm_test_support::declarations::packed::packed_declaration;
use gemm_test_support::declarations::portable::portable_declaration;
use proptest::sample::select;
use proptest::strategy::Strategy;
use rayon::prelude::*;

/// The GPUs that load code for an arch.
fn gpus(arch: &str) -> &[&str] {
    match arch {
        "sm_80" => &["sm_80", "sm_86", "sm_89", "sm_100", "sm_120"],
        "sm_89" => &["sm_89", "sm_100", "sm_120"],
        _ => &["sm_90a"],
    }
}

/// Assembles each declaration's newest build. Its modules take turns among the GPUs that load them,
/// unless `ALL_GPUS` is 1.
fn assert_all_assemble(specs: Vec<Spec>) {
    assert_modules_assemble(specs, |_| true);
}

/// The same for some of the modules, by name, of which each declaration must have one.
fn assert_modules_assemble(specs: Vec<Spec>, is_wanted: fn(&str) -> bool) {
    let takes_all = gemm_test_support::declarations::setting("ALL_GPUS", 0) == 1;
    let modules = specs.iter().flat_map(|spec| {
        let mut modules = spec.plan().modules().unwrap();
        modules.retain(|module| is_wanted(&module.name));
        assert!(!modules.is_empty(), "{spec} has no such module");
        modules.into_iter().map(move |module| (spec, module))
    });
    let mut jobs = Vec::new();
    for (index, (spec, module)) in modules.enumerate() {
        let gpus = gpus(module.arch.name());
        let turn = index % gpus.len();
        let gpus = if takes_all { gpus } else { &gpus[turn..=turn] };
        jobs.extend(gpus.iter().map(|&gpu| (spec, gpu, module.clone())));
    }
    let failure = |(spec, gpu, module): (&Spec, &str, Module)| {
        let ptx = restrict_cluster_fences(&module.ptx).unwrap_or(module.ptx);
        let log = complaints(gpu, &ptx);
        (!log.is_empty()).then(|| format!("{spec}, on {gpu}\n{}", log.join("\n")))
    };
    let failures: Vec<_> = jobs.into_par_iter().filter_map(failure).collect();
    assert!(failures.is_empty(), "{}", failures.join("\n\n"));
}

fn is_ping_pong(name: &str) -> bool {
    name.ends_with("_ping_pong")
}

/// Each text follows `precision:`.
fn assert_precisions_assemble(texts: &[&str]) {
    let parse = |rest| format!("precision: {rest}").parse().unwrap();
    assert_all_assemble(texts.iter().map(parse).collect());
}

#[test]
fn random_declarations_assemble() {
    assert_all_assemble(gemm_test_support::declarations::accepted_declarations(80));
}

#[test]
fn random_epilogues_and_batches_assemble() {
    assert_all_assemble(gemm_test_support::declarations::fused::accepted_fused_declarations(30));
}

#[test]
fn random_outputs_assemble() {
    let is_stated = |text: &String| !text.contains("tile: auto");
    let all = proptest::prop_oneof![
        4 => gemm_test_support::declarations::declaration(),
        1 => long_declaration(),
        1 => packed_declaration(None),
        2 => portable_declaration("sm_80"),
    ];
    let stated = all.prop_filter("a whole family", is_stated);
    assert_all_assemble(accepted_with_outputs(stated, 40));
}

#[test]
fn random_outputs_assemble_on_the_largest_tiles() {
    let recipes = proptest::sample::select(
        &[
            "bf16, tile: 128x256x64",
            "bf16, tile: 128x256x64",
            "bf16 -> f32, tile: 256x128x64",
            "bf16, tile: 192x128x64",
            "e4m3, scaling: block_1x128 * row, tile: 128x256x128",
            "e4m3, scaling: block_1x128_128x128, tile: 128x128x128",
            "i8, scaling: rowwise, tile: 128x256x128",
            "bf16 * u4, scaling: none * group_128<bf16>, tile: 256x128x128",
        ][..],
    );
    let declarations =
        recipes.prop_map(|it| format!("precision: {it}, cluster: 1x1, reduction: none"));
    assert_all_assemble(accepted_with_outputs(declarations, 24));
}

#[test]
fn what_a_fold_shares_with_the_result_is_not_kept_beside_the_accumulators() {
    let texts = [
        "|x, c: per_row<f32>| { let v = x * c; v * x + v * block_sum(v * v, 128) }",
        "|x, c: per_col<f32>, d: per_col<f32>, e: per_col<f32>| x * c + d * e + block_sum(x * d + c * e, 64)",
        "|x, c: per_col<f32>| { let v = silu(c + row_index); v * x + block_max(v + block_sum(v + x, 64), 32) }",
    ];
    let texts = texts
        .map(|it| format!("bf16, tile: 128x256x64, cluster: 1x1, reduction: none, epilogue: {it}"));
    assert_precisions_assemble(&texts.each_ref().map(String::as_str));
}

#[test]
fn the_families_of_a_layer_assemble() {
    assert_precisions_assemble(&[
        "bf16, epilogue: |acc, x: matrix<bf16>, gamma: per_col<bf16>, h: &mut matrix<bf16>, squares: &mut row_sum| { let v = acc + x; *h = v; *squares = v * v; v * gamma }",
        "bf16 * u4, scaling: none * group_128<bf16>, pair_distance: 64, epilogue: |[x, y], r: per_row<f32>, at: per_row<i32>, freq: per_col<f32>| { let t = at * freq; [rsqrt(r) * (x * cos(t) - y * sin(t)), rsqrt(r) * (x * sin(t) + y * cos(t))] }",
        "e4m3 -> e4m3, scaling: block_1x128 * row -> block_1x128, epilogue: |[g, u], r: per_row<f32>| silu(g * r) * u * r",
        "bf16, arch: sm_80, epilogue: |acc, token: &mut row_argmax, lse: &mut row_logsumexp| { *token = acc; *lse = acc; }",
    ]);
}

#[test]
fn the_widest_family_assembles_with_and_without_an_epilogue() {
    assert_precisions_assemble(&[
        "bf16",
        "bf16, epilogue: |acc, r: per_row<f32>, c: per_col<f32>, z: per_col<f32>| acc * r * c + z",
    ]);
}

#[test]
fn the_kernels_in_ping_pong_assemble() {
    let declarations = [
        "bf16, epilogue: |acc, c: per_col<bf16>| gelu(acc + c)",
        "bf16 -> f32, batch: strided, epilogue: |acc, c: per_col<f32>, x: matrix<bf16>| acc + c + x",
        "bf16, batch: grouped, epilogue: |x| silu(0.125 * x) * 8.0 + 3.0",
        "bf16, batch: grouped, gather: a, epilogue: |[g, u], w: per_row<f32>| silu(g) * u * w",
        "bf16 -> f32, batch: grouped_k, layout: col * row",
        "e4m3, scaling: rowwise, accumulate: fast, epilogue: |acc, out| acc + out",
        "bf16, epilogue: |acc, x: matrix<bf16>, c: per_col<bf16>, h: &mut matrix<bf16>, s: &mut row_sum| \
         { let y = acc + x; *h = y; *s = y * y; y * c }",
        "bf16, epilogue: |acc, total: &mut row_logsumexp| { *total = acc; }",
        "bf16 -> e4m3, scaling: none -> block_1x128, epilogue: |[g, u]| silu(g) * u",
    ];
    let parse = |rest| format!("precision: {rest}").parse().unwrap();
    assert_modules_assemble(declarations.map(parse).into(), is_ping_pong);
}

#[test]
fn random_kernels_in_ping_pong_assemble() {
    let recipes = || {
        let types = select(
            &[
                "bf16",
                "f16 -> f32",
                "e4m3, scaling: rowwise, accumulate: fast",
                "i8, scaling: rowwise",
            ][..],
        );
        let tiles = select(
            &[
                "128x128", "128x128", "128x192", "192x128", "64x256", "192x96", "128x160",
            ][..],
        );
        (types, tiles).prop_map(|(types, tile)| {
            format!("precision: {types}, tile: {tile}x64, reduction: none")
        })
    };
    let mut specs = accepted_fused(recipes(), 40);
    specs.extend(accepted_with_outputs(recipes(), 40));
    let drawn = specs.len();
    specs.retain(|spec| {
        spec.plan()
            .kernels
            .iter()
            .any(|it| is_ping_pong(&it.name()))
    });
    assert!(5 * specs.len() >= drawn, "too few have such a kernel");
    assert_modules_assemble(specs, is_ping_pong);
}

#[test]
fn the_sweep_assembles() {
    assert_all_assemble(gemm_test_support::declarations::sweep().collect());
}

#[test]
fn the_tiles_with_the_fewest_spare_registers_assemble() {
    let mut specs = Vec::new();
    for tile in [
        "256x208x64",
        "192x256x64",
        "192x208x80",
        "128x256x16",
        "256x128x48",
    ] {
        for rest in ["bf16", "f16 -> f32", "f16, layout: col * row, cluster: 3x2"] {
            specs.push(format!("tile: {tile}, precision: {rest}").parse().unwrap());
        }
    }
    assert_all_assemble(specs);
}

#[test]
fn serialised_wgmmas_and_spills_would_be_noticed() {
    let spec: Spec = "precision: bf16, tile: 128x256x64".parse().unwrap();
    let module = &spec.modules().unwrap()[0];
    let said = |from, to| complaints(module.arch(), &module.ptx().replace(from, to)).concat();
    assert!(said("wgmma.fence.sync.aligned;", "").contains("C75"));
    assert!(said("inc.sync.aligned.u32 240", "inc.sync.aligned.u32 176").contains("bytes spill"));
}

#[test]
fn both_forms_of_the_cluster_fence_assemble() {
    for declaration in [
        "tile: 16x64x64",
        "tile: 128x128x64",
        "tile: 64x64x64, cluster: 2x1",
    ] {
        let text = format!("precision: bf16, {declaration}, reduction: cluster(2)");
        let module = &text.parse::<Spec>().unwrap().modules().unwrap()[0];
        let restricted = restrict_cluster_fences(module.ptx()).unwrap();
        let [full, restricted] =
            [module.ptx(), &restricted].map(|ptx| assemble(module.arch(), ptx).unwrap());
        assert!(
            full != restricted,
            "restricting the fence of {text} gains nothing"
        );
    }
}

#[test]
fn the_tiles_with_the_most_tma_boxes_assemble() {
    let mut specs = Vec::new();
    for tile in [
        "128x56x240, layout: col * col",
        "192x16x240, layout: row * col",
        "256x208x112, layout: row * row",
        "192x240x112, layout: row * row",
    ] {
        for rest in [
            "1x4x2",
            "3x1, reduction: stream_k",
            "1x3, reduction: two_phase",
        ] {
            specs.push(
                format!("precision: f16 -> f32, tile: {tile}, cluster: {rest}")
                    .parse()
                    .unwrap(),
            );
        }
    }
    assert_all_assemble(specs);
}

#[test]
fn each_table_of_narrow_kernels_assembles() {
    let declarations = [
        "e4m3 * e5m2 -> e4m3, scaling: rowwise, accumulate: fast, layout: row * row",
        "e4m3, scaling: block_1x128 * block_128x128<bf16>",
        "e4m3 -> f32, scaling: block_1x128_1x128",
        "e2m1, scaling: nvfp4, scale_layout: swizzled",
        "f16 * e2m1, scaling: none * mx",
        "bf16 * e4m3, scaling: none * block_128x128",
    ];
    assert_precisions_assemble(&declarations);
}

#[test]
fn random_integer_declarations_assemble() {
    assert_all_assemble(accepted_integer_declarations(None, 16));
    assert_all_assemble(accepted_integer_declarations(Some("sm_80"), 6));
}

#[test]
fn integer_kernels_assemble() {
    assert_precisions_assemble(&[
        "i8, scaling: rowwise",
        "i8 -> i32, batch: grouped",
        "i8, scaling: rowwise, arch: sm_80",
        "i8 -> i32, tile: 128x256x128, reduction: atomic",
        "i8 -> f32, scaling: rowwise, tile: 256x208x128, reduction: stream_k",
        "i8 -> e4m3, scaling: row<bf16> * tensor, tile: 192x192x128, reduction: none, batch: strided",
        "i8, scaling: rowwise, tile: 128x256x128, reduction: none, batch: grouped, epilogue: |[g, u], w: per_row<f32>| silu(g) * u * w",
        "i8, scaling: rowwise, tile: 128x256x128, reduction: none, epilogue: |acc, c: per_col<bf16>, x: matrix<bf16>| gelu_tanh(acc + c) + x",
    ]);
}

#[test]
fn the_promoting_tiles_with_the_fewest_spare_registers_assemble() {
    let declarations = [
        "e4m3, scaling: block_1x128_1x128, tile: 128x240x128, cluster: 3x1, reduction: cluster(2)",
        "e4m3, scaling: block_1x128_1x128, tile: 256x128x128, reduction: none",
        "e4m3, scaling: rowwise, tile: 128x256x128",
        "e4m3, scaling: rowwise, accumulate: fast, tile: 128x248x128, reduction: stream_k",
        "e4m3, scaling: block_128x128<bf16> * row, tile: 128x224x256, cluster: 3x1x2",
        "e4m3 -> f32, scaling: row * block_128x128, tile: 128x120x32, reduction: stream_k",
        "e4m3 -> e4m3, scaling: rowwise, accumulate: fast, tile: 192x192x128, reduction: none",
    ];
    assert_precisions_assemble(&declarations);
}

#[test]
fn epilogues_and_batches_assemble_on_the_largest_tiles() {
    let tiles = [
        "bf16, tile: 128x256x64",
        "bf16 -> e4m3, tile: 192x192x64",
        "e4m3, scaling: block_1x128_128x128, tile: 128x256x128",
    ];
    let rests = [
        "epilogue: |acc, bias: per_col<f32>, scale: device_scalar| gelu_tanh(acc + bias) / scale",
        "epilogue: |acc, beta: scalar, x: matrix<f32>, out| acc + x + scaled(beta, out), batch: strided",
        "epilogue: |[g, u], c @ [cg, cu]: per_col<bf16>, w: per_row<f32>| silu(g + cg) * (u + cu) * w, batch: grouped",
        "epilogue: |acc, größe: per_col<f32>| injected(3), batch: strided",
    ];
    let texts = tiles.map(|tile| rests.map(|rest| format!("{tile}, reduction: none, {rest}")));
    assert_precisions_assemble(
        &texts
            .as_flattened()
            .iter()
            .map(String::as_str)
            .collect::<Vec<_>>(),
    );
}

#[test]
fn flexible_kernels_and_tiles_swapped_for_their_height_assemble() {
    assert_precisions_assemble(&[
        "bf16",
        "e4m3, scaling: block_1x128_128x128",
        "e4m3 -> f32, scaling: block_1x128_128x128, batch: strided, epilogue: |acc, x: matrix<bf16>| acc + x",
        "e4m3, scaling: rowwise, batch: strided, epilogue: |[g, u], c @ [cg, cu]: per_col<bf16>| silu(g + cg) * (u + cu)",
        "f16 -> f32, layout: row * row, batch: strided, epilogue: |acc, x: matrix<f32>, out| acc + x + out",
        "bf16 -> e4m3, tile: 208x64x64, cluster: 1x1, reduction: none, batch: strided, epilogue: |acc, out, m: matrix<bf16>, c: per_col<f32>| silu(acc + c) * m + out",
        "bf16, tile: 120x256x64, cluster: 1x1, reduction: none, batch: grouped, epilogue: |acc, c: per_col<bf16>| gelu_tanh(acc + c)",
    ]);
}

#[test]
fn the_kernels_of_expert_layers_assemble() {
    assert_precisions_assemble(&[
        "bf16, batch: grouped, gather: a, epilogue: |[g, u]| silu(g) * u",
        "bf16 * e2m1, scaling: none * mx, layout: row * packed, batch: grouped, gather: a, epilogue: |[g, u], c @ [cg, cu]: per_col<bf16>| silu(g + cg) * (u + cu)",
        "f16 * u4, scaling: none * group_32<f16>, batch: grouped",
        "e4m3, scaling: block_1x128_128x128, batch: grouped, gather: a",
        "i8, scaling: rowwise, batch: grouped, gather: a",
        "f64, gather: a",
        "bf16, batch: grouped, gather: a, arch: sm_80",
        "bf16 -> f32, layout: col * row, batch: grouped_k, epilogue: |acc, out| acc + out",
    ]);
}

#[test]
fn each_table_of_grouped_kernels_assembles() {
    assert_precisions_assemble(&[
        "bf16, batch: grouped",
        "e4m3, scaling: block_1x128_128x128, batch: grouped",
        "bf16 * e2m1, scaling: none * mx, batch: grouped, epilogue: |[g, u], c @ [cg, cu]: per_col<bf16>| silu(g + cg) * (u + cu)",
    ]);
}

#[test]
fn tf32_f32_and_f64_assemble_for_hopper() {
    assert_precisions_assemble(&["tf32, layout: col * row", "f32", "f64, layout: row * row"]);
    assert_all_assemble(gemm_test_support::declarations::accepted(
        long_declaration(),
        16,
    ));
    assert_all_assemble(accepted_fused(long_declaration(), 8));
}

#[test]
fn the_kernels_of_pieces_assemble() {
    assert_precisions_assemble(&[
        "f32, layout: col * row, batch: strided",
        "f32, batch: grouped, gather: a, epilogue: |[g, u]| silu(g) * u",
        "f16x3",
        "f16x3, layout: col * row, batch: grouped, epilogue: |acc, x: matrix<f32>| acc + x",
        "f16x3, layout: row * row, batch: strided, arch: sm_80",
    ]);
}

#[test]
fn small_kernels_and_f64_tiles_assemble_with_heavy_epilogues() {
    let is_wanted = |name: &str| {
        name.starts_with("small") || (name.starts_with("wide_f64") && name.ends_with("_1x1"))
    };
    for declaration in [
        "f16, layout: col * row, epilogue: |[g, u], s @ [x, y]: matrix<f32>| g * x + sin(u * y)",
        "bf16, epilogue: |acc, x: matrix<f32>, y: matrix<f32>, z: matrix<f32>| acc * x + y * z",
        "i8, scaling: rowwise",
        "tf32 -> f64, layout: col * row",
        "f64 -> bf16",
        "f64, gather: a, epilogue: |acc, x: matrix<f64>, v: per_col<f64>| acc * v + x",
        "f64, epilogue: |acc, x: matrix<f64>, y: matrix<f64>| acc * x + y",
        "f64, layout: col * col, epilogue: |[g, u]| gelu(g) * u",
    ] {
        let text = format!("batch: strided, precision: {declaration}");
        let mut modules = text.parse::<Spec>().unwrap().modules().unwrap();
        modules.retain(|it| is_wanted(it.name()));
        assert!(!modules.is_empty(), "{text}");
        modules.par_iter().for_each(|module| {
            let log = complaints(module.arch(), module.ptx());
            assert!(log.is_empty(), "{text}: {}", log.join("\n"));
        });
    }
}

#[test]
fn each_table_of_portable_kernels_assembles() {
    assert_precisions_assemble(&[
        "bf16, arch: sm_80",
        "f16 -> e4m3, layout: col * row, batch: strided, arch: sm_80",
        "tf32, layout: row * row, arch: sm_80",
        "f32, arch: sm_80",
        "f64, arch: sm_80",
        "e4m3, scaling: block_1x128_128x128, arch: sm_80",
        "e4m3, scaling: block_1x128_128x128, arch: sm_89",
        "e4m3 * e5m2 -> e4m3, scaling: rowwise, accumulate: fast, layout: row * row, arch: sm_89",
        "f16 * e2m1, scaling: none * mx, arch: sm_80",
        "bf16 * e2m1, scaling: none * nvfp4, batch: grouped, arch: sm_80, epilogue: |[g, u]| silu(g) * u",
    ]);
}

#[test]
fn random_portable_declarations_assemble() {
    for arch in ["sm_80", "sm_89"] {
        assert_all_assemble(gemm_test_support::declarations::accepted(
            portable_declaration(arch),
            14,
        ));
        assert_all_assemble(accepted_fused(portable_declaration(arch), 8));
    }
}

#[test]
fn each_table_of_packed_kernels_assembles() {
    assert_precisions_assemble(&[
        "bf16 * u4, scaling: none * group_128<bf16>",
        "bf16 * q6_k, batch: grouped, epilogue: |[g, u]| silu(g) * u",
        "e4m3 * u4, scaling: row * group_128<bf16>",
        "e4m3, scaling: tensorwise, accumulate: fast, layout: row * packed, tile: 16x64x256",
        "f16 * q5_k, arch: sm_80",
        "e5m2 * i4, scaling: none * group_32<f16>, arch: sm_80",
        "f16 * u8, scaling: none * group_16, batch: grouped, arch: sm_80",
    ]);
}

#[test]
fn random_packed_declarations_assemble() {
    for portable in [None, Some("sm_80")] {
        let is_stated = |text: &String| !text.contains("tile: auto");
        let declarations = || packed_declaration(portable).prop_filter("a whole family", is_stated);
        assert_all_assemble(gemm_test_support::declarations::accepted(
            declarations(),
            10,
        ));
        assert_all_assemble(accepted_fused(declarations(), 6));
    }
}

#[test]
fn no_module_asks_for_a_newer_ptx_than_it_needs() {
    let older = |version: &str| match version.split_once('.').unwrap() {
        ("8", "0") => "7.8".to_owned(),
        ("7", "0") => "6.5".to_owned(),
        (major, minor) => format!("{major}.{}", minor.parse::<u32>().unwrap() - 1),
    };
    let declarations = [
        "bf16, tile: 64x64x32, reduction: two_phase(2), arch: [sm_80, sm_89, sm_90a]",
        "e4m3 -> e4m3, scaling: rowwise, tile: 64x64x64, reduction: atomic(2), arch: [sm_80, sm_89]",
        "f64, tile: 32x32x16, reduction: none, arch: sm_80",
    ];
    for declaration in declarations {
        let spec: Spec = format!("precision: {declaration}").parse().unwrap();
        for module in spec.modules().unwrap() {
            let mut lines = module.ptx().lines();
            let version = lines
                .find_map(|line| line.strip_prefix(".version "))
                .unwrap();
            let [own, older] = [version, &older(version)].map(|it| format!(".version {it}"));
            let said = complaints(module.arch(), &module.ptx().replace(&own, &older)).concat();
            assert!(
                said.contains("version"),
                "{} assembles as `{older}`: {said}",
                module.name()
            );
        }
    }
}
