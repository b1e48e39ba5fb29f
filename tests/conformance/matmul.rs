//! `Matmul` picks the declaration that its views call for.

use gemm_runtime::{
    AnyView, AnyViewMut, Args, Buffer, Device, E2M1x2, E8M0, Element, F8E4M3, Fp8, Kernel, Matmul,
    PackArgs, Scales, View, ViewMut, bf16, f16,
};
use gemm_test_support::sample::{Sample, garbage, poisoned};

use crate::harness::{device, load};

/// The transpose of dense rows of `cols`.
fn transposed<T: Copy>(values: &[T], cols: usize) -> Vec<T> {
    let column = |col| values.iter().skip(col).step_by(cols).copied();
    (0..cols).flat_map(column).collect()
}

/// The same matrix, stored by columns.
fn by_columns(device: &Device, sample: &Sample) -> Buffer<bf16> {
    let (rows, cols) = (sample.buffer.rows(), sample.buffer.cols());
    Buffer::from_slice(device, cols, rows, &transposed(&sample.values, cols)).unwrap()
}

fn zeros<T: Element>(device: &Device, rows: usize, cols: usize) -> Buffer<T> {
    Buffer::zeros(device, rows, cols).unwrap()
}

#[test]
fn every_transposition() {
    let device = device();
    let matmul = Matmul::new(&device);
    for [m, n, k] in [[20, 12, 40], [1, 12, 40], [20, 1, 40], [20, 12, 1]] {
        let (x, w) = (Sample::new(&device, m, k, 1), Sample::new(&device, n, k, 2));
        let (x_columns, w_columns) = (by_columns(&device, &x), by_columns(&device, &w));
        let a: [AnyView; 2] = [x.buffer.view().into(), x_columns.view().t().into()];
        let b: [AnyView; 2] = [w.buffer.view().t().into(), w_columns.view().into()];
        for (a, b) in a.into_iter().flat_map(|a| b.map(|b| (a, b))) {
            let (mut y, mut columns) = (poisoned(&device, m, n), poisoned(&device, n, m));
            (matmul.launch(&device, Args::new(a, b, y.view_mut()))).unwrap();
            x.assert_product(&w, &y.to_vec().unwrap());

            let args = Args::new(a, b, columns.view_mut().t());
            let mut workspace = garbage(&device, matmul.workspace_bytes(&args).unwrap());
            (matmul.launch_with_workspace(&device, args, &mut workspace)).unwrap();
            x.assert_product(&w, &transposed(&columns.to_vec().unwrap(), m));
        }
    }
}

#[test]
fn one_row_or_column_fits_either_layout() {
    let device = device();
    let (x, w) = (
        Sample::new(&device, 1, 24, 1),
        Sample::new(&device, 1, 24, 2),
    );
    let (x_column, w_column) = (by_columns(&device, &x), by_columns(&device, &w));
    for layout in ["row * col", "col * row"] {
        let kernel = load(
            &device,
            &format!("precision: bf16 -> f32, layout: {layout}"),
        );
        let operands: [(AnyView, AnyView); 2] = [
            (x.buffer.view().into(), w.buffer.view().t().into()),
            (x_column.view().t().into(), w_column.view().into()),
        ];
        for (a, b) in operands {
            let mut y = poisoned(&device, 1, 1);
            (kernel.launch(&device, Args::new(a, b, y.view_mut().t()))).unwrap();
            x.assert_product(&w, &y.to_vec().unwrap());
        }
    }
    // Elements with gaps between them are no contiguous column, and a byte of FP4 pairs along its line.
    let mut y = poisoned(&device, 1, 1);
    let gaps = View::strided(&w.buffer, 0, 12, 1, 2).unwrap();
    let args = Args::new(x.buffer.view().slice(.., ..12).unwrap(), gaps, y.view_mut());
    let error = load(&device, "precision: bf16 -> f32").launch(&device, args);
    assert!(error.unwrap_err().to_string().contains("`b` is row-major"));
    let pairs = zeros::<E2M1x2>(&device, 12, 1);
    let args = Args::new(x.buffer.view(), pairs.view(), y.view_mut());
    let error = load(&device, "precision: bf16 * e2m1 -> f32").launch(&device, args);
    assert!(error.unwrap_err().to_string().contains("`b` is row-major"));
}

#[test]
fn scales_and_inputs_follow_their_operand_into_the_transposed_product() {
    let device = device();
    let narrow = |values: &[f32]| {
        let values = Vec::from_iter(values.iter().map(|&it| F8E4M3::nearest(it)));
        Buffer::from_slice(&device, values.len() / 2, 2, &values).unwrap()
    };
    let column = |values: &[f32]| Buffer::from_slice(&device, values.len(), 1, values).unwrap();
    let (x, w) = (narrow(&[1., 0., 1., 1.]), narrow(&[4., 0., 4., 4., 0., 4.]));
    let [half, w_scales, bias, two] =
        [&[0.5][..], &[1., 10., 100.], &[1., 2., 3.], &[2.]].map(column);
    let matmul = Matmul::new(&device);
    let launch = |out: AnyViewMut| {
        let args = Args::new(x.view(), w.view().t(), out)
            .scale_a(half.scales())
            .scale_b(w_scales.scales())
            .input("bias", bias.view())
            .input("scale_result", two.view());
        matmul.launch(&device, args).unwrap();
    };
    let (mut y, mut columns) = (poisoned(&device, 2, 3), poisoned(&device, 3, 2));
    launch(y.view_mut().into());
    launch(columns.view_mut().t().into());
    let expected = [6., 44., 6., 6., 84., 406.];
    assert_eq!(y.to_vec().unwrap(), expected);
    assert_eq!(columns.to_vec().unwrap(), transposed(&expected, 3));
}

#[test]
fn batches_and_groups() {
    let device = device();
    let (matmul, x) = (Matmul::new(&device), Sample::new(&device, 6, 16, 1));
    let w = Sample::new(&device, 8, 16, 2);
    let ends = Buffer::from_slice(&device, 1, 2, &[1, 6]).unwrap();
    let (a, b) = (x.buffer.view(), w.buffer.view().t());
    let [mut strided, mut grouped] = [(); 2].map(|()| poisoned(&device, 6, 8));
    let out = strided.view_mut().batched(3).unwrap();
    let cases = [
        (Args::new(a.batched(3).unwrap(), b, out), "strided"),
        (
            Args::new(a, b, grouped.view_mut()).group_ends(ends.group_ends()),
            "grouped",
        ),
    ];
    for (args, batch) in cases {
        let spec = matmul.spec(&args).unwrap();
        assert_eq!(
            spec.to_string(),
            format!("precision: bf16 -> f32, batch: {batch}")
        );
        matmul.launch(&device, args).unwrap();
    }
    x.assert_product(&w, &strided.to_vec().unwrap());
    x.assert_product(&w, &grouped.to_vec().unwrap());
}

#[test]
fn declarations() {
    let device = device();
    let matmul = Matmul::new(&device);
    let tuned = (matmul.clone().with_tf32())
        .with_fast_accumulation()
        .with_swizzled_scales();
    let mut y = zeros::<bf16>(&device, 2, 2);
    let mut assert = |matmul: &Matmul,
                      a: AnyView,
                      b: AnyView,
                      scales: &[gemm_runtime::AnyScales],
                      expected: &str| {
        let mut args = Args::new(a, b, ViewMut::new(&mut y, 2, 2).unwrap());
        for (add, scales) in [Args::scale_b, Args::global_scale_b]
            .into_iter()
            .zip(scales)
        {
            args = add(args, *scales);
        }
        assert_eq!(matmul.spec(&args).unwrap(), expected.parse().unwrap());
    };
    let singles = zeros::<f32>(&device, 2, 256);
    let (a, b) = (singles.view().into(), singles.view().t().into());
    assert(&matmul, a, b, &[], "precision: f32 -> bf16");
    assert(&tuned, a, b, &[], "precision: tf32 -> bf16");
    let split = matmul.clone().with_f16x3();
    assert(&split, a, b, &[], "precision: f16x3 -> bf16");

    let fp8 = zeros::<F8E4M3>(&device, 2, 256);
    let (a, b) = (fp8.view().into(), fp8.view().t().into());
    let floats = |rows, cols| {
        Scales::strided(&singles, 0, rows, cols, [0, 0])
            .unwrap()
            .into()
    };
    for (scales, name) in [
        (floats(1, 1), "tensor"),
        (floats(2, 1), "row"),
        (floats(1, 2), "block_128x128"),
        (floats(2, 2), "block_1x128"),
        (zeros::<f16>(&device, 2, 1).scales().into(), "row<f16>"),
        (zeros::<E8M0>(&device, 2, 8).scales().into(), "mx"),
    ] {
        assert(
            &matmul,
            a,
            b,
            &[scales],
            &format!("precision: e4m3, scaling: none * {name}"),
        );
    }
    assert(&tuned, a, b, &[], "precision: e4m3, accumulate: fast");

    let (fp4, blocks) = (
        zeros::<E2M1x2>(&device, 2, 128),
        zeros::<F8E4M3>(&device, 2, 16),
    );
    let (b, scales) = (
        fp4.view().t().into(),
        [blocks.scales().into(), floats(1, 1)],
    );
    let nvfp4 = "precision: e4m3 * e2m1, scaling: none * nvfp4";
    assert(&matmul, a, b, &scales, nvfp4);
    assert(
        &matmul,
        a,
        b,
        &scales[..1],
        &format!("{nvfp4}_single_scale"),
    );
    assert(
        &tuned,
        a,
        b,
        &scales,
        &format!("{nvfp4}, scale_layout: swizzled"),
    );
}

#[test]
fn views_that_no_declaration_takes() {
    let device = device();
    let (matmul, mut y) = (Matmul::new(&device), poisoned(&device, 4, 4));
    let (x, halves) = (zeros::<bf16>(&device, 4, 4), zeros::<f16>(&device, 4, 4));
    let (w, scales) = (zeros::<F8E4M3>(&device, 4, 4), zeros::<f32>(&device, 1, 4));
    let refusal = |args: Args| matmul.launch(&device, args).unwrap_err().to_string();
    assert_eq!(
        refusal(Args::new(x.view(), halves.view(), y.view_mut())),
        "`b` is f16, and needs to be bf16, as `a` is"
    );
    assert_eq!(
        refusal(Args::new(x.view(), w.view(), y.view_mut().t()).scale_a(scales.scales())),
        "`scale_a` is 1x4 f32, and needs to be left out, since `a` is bf16"
    );
    let message = refusal(Args::new(x.view(), w.view(), y.view_mut()).scale_b(scales.scales()));
    assert!(message.contains("4x1 f32 for `row`"), "{message}");
    let message = refusal(Args::new(x.view(), w.view(), y.view_mut()).scalar("alpha", 2));
    assert!(message.contains("`alpha` is given"), "{message}");
    // The transposed product's errors would call each operand by the other's name.
    let short = x.view().slice(..3, ..).unwrap();
    assert_eq!(
        refusal(Args::new(short, w.view(), y.view_mut().t())),
        "`out` is 4x4, and needs to be 3x4, since `a` is 3x4 and `b` is 4x4"
    );
    let one = zeros::<f32>(&device, 1, 1);
    assert_eq!(
        refusal(Args::new(x.view(), w.view(), y.view_mut().t()).global_scale_b(one.view())),
        "`global_scale_b` is given, and needs to be left out, since the scaling of `b` is `none`"
    );
    let two = zeros::<bf16>(&device, 8, 4);
    let two = two.view().batched(2).unwrap();
    let message = refusal(Args::new(two, w.view(), y.view_mut().t()));
    assert!(message.starts_with("`a` is 2 batches"), "{message}");
    let codes = zeros::<i8>(&device, 4, 4);
    assert_eq!(
        refusal(Args::new(x.view(), codes.view(), y.view_mut().t())),
        "`b` is a view of stored weights, and needs to be packed: make that once with `pack`"
    );
    let message = refusal(Args::new(x.view(), w.view(), y.view_mut()).scalar("scale_result", 2));
    assert!(message.contains("needs to be a view"), "{message}");
    assert!(y.to_vec().unwrap().iter().all(|value| value.is_nan()));
}

#[test]
fn packed_weights_bring_their_type_and_scaling() -> gemm_runtime::Result<()> {
    let device = device();
    let matmul = Matmul::new(&device).with_swizzled_scales();
    let x = Buffer::from_slice(&device, 1, 32, &[bf16::ONE; 32])?;
    let bias = Buffer::from_slice(&device, 1, 2, &[1.0_f32, 2.0])?;
    let check = |declaration: &str, stored: PackArgs, expected: [f32; 2]| {
        let w = Kernel::load_lazy(&device, &declaration.parse()?)?.pack(&device, stored)?;
        let mut y = Buffer::from_slice(&device, 1, 2, &[f32::NAN; 2])?;
        let args = Args::new(x.view(), w.view(), y.view_mut()).input("bias", bias.view());
        matmul.launch(&device, args)?;
        assert_eq!(y.to_vec()?, expected, "{declaration}");
        gemm_runtime::Result::Ok(())
    };
    // Each byte is two codes of 3, or of 1.5 as FP4.
    let codes = Buffer::from_slice(&device, 2, 16, &[0x33_u8; 32])?;
    let scales = Buffer::from_slice(&device, 2, 1, &[0.5, 2.0].map(bf16::from_f32))?;
    let stored = PackArgs::new(codes.view()).scale_b(scales.view());
    let declaration = "precision: bf16 * i4, scaling: none * group_32<bf16>";
    check(declaration, stored, [49.0, 194.0])?;

    let codes = Buffer::from_slice(&device, 2, 16, &[E2M1x2::from_bits(0x33); 32])?;
    let scales = Buffer::from_slice(&device, 2, 1, &[127, 128].map(E8M0::from_bits))?;
    let stored = PackArgs::new(codes.view()).scale_b(scales.view());
    let declaration = "precision: bf16 * e2m1, scaling: none * mx, layout: row * packed";
    check(declaration, stored, [49.0, 98.0])?;

    let block = |scale| [&f16::from_f32(scale).to_le_bytes()[..], &[3; 32]].concat();
    let blocks = Buffer::from_slice(&device, 2, 34, &[block(0.5), block(2.0)].concat())?;
    let stored = PackArgs::new(blocks.view());
    check("precision: bf16 * q8_0", stored, [49.0, 194.0])
}
