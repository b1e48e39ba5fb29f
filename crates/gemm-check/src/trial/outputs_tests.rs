//! Plain Rust stands in for kernels with further outputs, right ones and faulty ones.

use gemm_dsl::{Major, Shape};

use super::*;
use crate::{Data, Placement, Position, ScalePlacement, Vectors};

const REDUCED: &str = "epilogue: |acc, x: matrix<f32>, h: &mut matrix<bf16>, sum: &mut row_sum, \
    max: &mut row_max, lse: &mut row_logsumexp, best: &mut row_argmax, columns: &mut col_sum, \
    amax: &mut max_abs| { let v = acc + x; *h = v; *sum = v; *max = v; *lse = v; *best = v; \
    *columns = v; *amax = v; }";
const QUANTISED: &str = "precision: bf16 -> e4m3, scaling: none * none -> block_1x128, \
    epilogue: |acc, x: matrix<f32>| acc + x";

fn case(data: Data) -> Case {
    let shape = Shape {
        m: 9,
        n: 192,
        k: 24,
    };
    let odd = Placement {
        offset: 1,
        padding: 3,
    };
    Case::new(shape).data(data).out(odd)
}

fn trial(spec: &str, case: Case) -> Trial {
    Trial::new(&Device::simulator(), &spec.parse().unwrap(), &case).unwrap()
}

fn reduced(keys: &str, case: Case) -> Trial {
    trial(&format!("precision: bf16, {keys} {REDUCED}"), case)
}

fn at(batch: usize, row: usize, col: usize) -> Position {
    Position { batch, row, col }
}

/// The operands of each evaluation in a row, in f32.
fn row_of(trial: &Trial, batch: usize, row: usize) -> Vec<Vec<f32>> {
    let operands = |col| trial.host.operands(at(batch, row, col)).unwrap();
    let narrow = |operands: Vec<f64>| operands.iter().map(|&it| it as f32).collect();
    let evaluations = 0..trial.host.evaluations().unwrap();
    evaluations.map(operands).map(narrow).collect()
}

fn maximum(x: f32, y: f32) -> f32 {
    if x.is_nan() || x > y { x } else { y }
}

/// What a kernel for [`REDUCED`] writes, after `fault` has changed each row's values for the reductions.
fn reduce(trial: &Trial, fault: impl Fn(&mut Vec<f32>)) -> Outputs {
    let mut outputs = trial.host.blank_outputs().unwrap();
    for Product { batch, rows, .. } in trial.host.products().unwrap() {
        let mut set =
            |name, row, col, value: f32| outputs.set(name, at(batch, row, col), value.into());
        let (mut columns, mut amax) = (vec![0.0; trial.host.evaluations().unwrap()], 0.0);
        for row in rows {
            let mut v = Vec::from_iter(row_of(trial, batch, row).iter().map(|it| it[0] + it[1]));
            (v.iter().enumerate()).for_each(|(col, &value)| set("h", row, col, value));
            fault(&mut v);
            let max = v.iter().copied().fold(f32::NEG_INFINITY, maximum);
            let exps = v.iter().map(|it| (it - max).exp()).sum::<f32>();
            let best = v.iter().position(|&it| it == max || it.is_nan());
            set(
                "sum",
                row,
                0,
                v.chunks(16).map(|it| it.iter().sum::<f32>()).sum(),
            );
            set("max", row, 0, max);
            set(
                "lse",
                row,
                0,
                if max.is_finite() {
                    max + exps.ln()
                } else {
                    max
                },
            );
            set("best", row, 0, best.unwrap_or(0) as f32);
            (columns.iter_mut().zip(&v)).for_each(|(sum, value)| *sum += value);
            amax = v.iter().map(|it| it.abs()).fold(amax, maximum);
        }
        (columns.iter().enumerate()).for_each(|(col, &sum)| set("columns", 0, col, sum));
        set("amax", 0, 0, amax);
    }
    outputs
}

/// The names of the outputs that are wrong.
fn wrong(trial: &Trial, outputs: Outputs) -> String {
    let name = |error| match error {
        CheckError::Wrong { output, .. } => output,
        other => panic!("{other}"),
    };
    match trial.check_outputs(outputs, &Cpu) {
        Ok(_) => String::new(),
        Err(CheckError::WrongOutputs(each)) => Vec::from_iter(each.into_iter().map(name)).join(" "),
        Err(one) => name(one),
    }
}

#[test]
fn right_reductions_pass_however_they_lie_and_are_exact_on_integers() {
    let integers = case(Data::Integers);
    let nothing = |m, n| Case::new(Shape { m, n, k: 8 }).batches(2);
    for (keys, case) in [
        ("", case(Data::Normal)),
        ("", integers.vectors(Vectors::Strided)),
        (
            "batch: strided,",
            integers.batches(2).vectors(Vectors::Table),
        ),
        ("batch: grouped,", integers.group_ends(&[3, 3, 7])),
        ("batch: strided,", nothing(0, 5)),
        ("batch: strided,", nothing(5, 0)),
    ] {
        let trial = reduced(keys, case);
        let outcome = trial.check_outputs(reduce(&trial, |_| ()), &Cpu).unwrap();
        let rows = trial
            .host
            .products()
            .unwrap()
            .into_iter()
            .flat_map(|it| it.rows);
        assert_eq!(outcome.unbounded, 0);
        if case.data == Data::Integers {
            assert_eq!(
                outcome.elements - outcome.exact,
                rows.count(),
                "only logsumexp rounds"
            );
        }
    }
}

#[test]
fn a_lost_column_or_one_of_padding_is_caught() {
    for data in [Data::Normal, Data::Integers] {
        let trial = reduced("", case(data));
        let lost = reduce(&trial, |v| v[191] = 0.0);
        assert!(wrong(&trial, lost).starts_with("sum"));
        let without_the_largest = reduce(&trial, |v| {
            let max = v.iter().map(|it| it.abs()).fold(0.0, maximum);
            v.iter_mut()
                .filter(|it| it.abs() == max)
                .for_each(|it| *it = 0.0);
        });
        assert_eq!(
            wrong(&trial, without_the_largest),
            "sum max lse best columns amax"
        );
    }
    let mut inputs = reduced("", case(Data::Normal)).host;
    let x = inputs.epilogue.as_mut().unwrap().input_mut("x").unwrap();
    x.fill_with(|_| -100.0);
    let trial = Trial::of(&Device::simulator(), inputs).unwrap();
    assert_eq!(
        wrong(&trial, reduce(&trial, |v| v.push(0.0))),
        "max lse best"
    );
}

#[test]
fn reductions_of_rounded_values_are_caught() {
    let trial = reduced("", case(Data::Normal));
    let round = |it: &mut f32| *it = gemm_runtime::bf16::from_f32(*it).to_f32();
    let names = wrong(&trial, reduce(&trial, |v| v.iter_mut().for_each(round)));
    assert_eq!(names.replace(" best", ""), "sum max lse columns amax");
}

#[test]
fn extremes_catch_a_late_tie_a_dropped_nan_and_the_nan_of_a_masked_row() {
    let mut inputs = reduced("", case(Data::Integers)).host;
    inputs.add_extremes();
    let trial = Trial::of(&Device::simulator(), inputs).unwrap();
    let right = reduce(&trial, |_| ());
    assert_eq!(wrong(&trial, right.clone()), "");
    let tied = row_of(&trial, 0, 0).iter().rposition(|it| it[1] == 8.0);
    for (name, row, value) in [
        ("best", 0, tied.unwrap() as f64),
        ("max", 1, 0.0),
        ("best", 3, 192.0),
        ("lse", 3, f64::NAN),
        ("amax", 0, f64::INFINITY),
    ] {
        let mut outputs = right.clone();
        outputs.set(name, at(0, row, 0), value);
        assert_eq!(wrong(&trial, outputs), name);
    }
}

#[test]
fn each_output_is_poisoned_and_guarded() {
    let trial = reduced("batch: grouped,", case(Data::Normal).group_ends(&[3, 3, 7]));
    let complaint = |outputs| trial.check_outputs(outputs, &Cpu).unwrap_err().to_string();
    let (blank, right) = (trial.host.blank_outputs().unwrap(), reduce(&trial, |_| ()));
    for (index, (output, _)) in blank.0.iter().enumerate() {
        let (name, mut unwritten, mut stray) = (&output.arg.name, right.clone(), right.clone());
        unwritten.0[index] = blank.0[index].clone();
        let sample = trial.host.expect(&[]).unwrap();
        assert!(
            sample
                .judge_memory(&trial.host.products().unwrap(), &unwritten)
                .is_err()
        );
        assert!(complaint(unwritten).contains(&format!("of `{name}` are wrong")));
        stray.0[index].1.set(output.grid.start - 1, 0.0);
        assert!(complaint(stray).contains(&format!("outside `{name}`")));
    }
    let mut of_no_group = right;
    of_no_group.set("sum", at(0, 7, 0), 0.0);
    assert!(complaint(of_no_group).ends_with("overwritten:\n  row 7, column 0"));
}

/// What a kernel for [`QUANTISED`] writes, with the scale that `scale` gives for a block's amax.
fn quantise(trial: &Trial, scale: impl Fn(f32) -> f32) -> Outputs {
    let mut outputs = trial.host.blank_outputs().unwrap();
    for row in 0..trial.host.out.rows {
        let v = Vec::from_iter(row_of(trial, 0, row).iter().map(|it| it[0] + it[1]));
        for (block, v) in v.chunks(128).enumerate() {
            let scale = scale(v.iter().map(|it| it.abs()).fold(0.0, maximum));
            outputs.set("scale_out", at(0, row, block), scale.into());
            for (col, value) in (128 * block..).zip(v) {
                outputs.set("out", at(0, row, col), (value * scale.recip()).into());
            }
        }
    }
    outputs
}

#[test]
fn a_quantised_output_is_judged_with_its_scales() {
    let transposed = ScalePlacement {
        major: Major::Col,
        gap: 1,
        ..ScalePlacement::default()
    };
    for data in [Data::Normal, Data::Integers] {
        let trial = trial(QUANTISED, case(data).scale_out(transposed));
        let right = quantise(&trial, |amax| amax / 448.0);
        let outcome = trial.check_outputs(right.clone(), &Cpu).unwrap();
        assert_eq!(
            outcome.exact,
            outcome.elements * usize::from(data == Data::Integers)
        );
        assert_eq!(
            wrong(&trial, quantise(&trial, |amax| amax / 447.0)),
            "scale_out"
        );
        let mut swapped = right.clone();
        swapped.set("out", at(0, 8, 191), -right.get("out", at(0, 8, 191)));
        assert_eq!(wrong(&trial, swapped), "out");
    }
}

#[test]
fn a_sample_reaches_every_output_but_the_largest_magnitude() {
    let [of_reductions, of_scales] = [
        reduced("", case(Data::Normal)),
        trial(QUANTISED, case(Data::Normal)),
    ];
    for (outputs, trial) in [
        (reduce(&of_reductions, |_| ()), of_reductions),
        (quantise(&of_scales, |amax| amax / 448.0), of_scales),
    ] {
        let sample = trial.host.expect(&trial.host.sample(64).unwrap()).unwrap();
        let elements = sample.elements().iter();
        let right = Vec::from_iter(elements.map(|it| outputs.0[it.output].1.get(it.index)));
        sample.judge(&right).unwrap();
        for (index, (output, _)) in outputs.0.iter().enumerate() {
            let last = sample.elements().iter().rposition(|it| it.output == index);
            assert_eq!(last.is_none(), output.arg.name == "amax");
            if let Some(last) = last {
                let mut values = right.clone();
                values[last] = -values[last] - 1.0;
                assert!(sample.judge(&values).is_err(), "{}", output.arg.name);
            }
        }
    }
}

#[test]
fn pairs_folds_and_indices_go_to_their_own_columns() {
    let spec = "precision: bf16 -> f32, pair_distance: 32, epilogue: |[x, y], w @ [p, q]: per_col<f32>, \
        at: per_row<i32>| [x * p + block_sum(y, 64) + col_index, y * q + block_max(x, 32) * at + row_index]";
    let trial = trial(spec, case(Data::Integers));
    let product = trial.host.products().unwrap().remove(0);
    let inputs = &trial.host.epilogue.as_ref().unwrap().inputs;
    let input = |index: usize, row, col| {
        inputs[index]
            .memory
            .get(inputs[index].frame.index(row, col))
    };
    let write = |distance: usize, block: usize| {
        let mut outputs = trial.host.blank_outputs().unwrap();
        let firsts = Vec::from_iter((0..192).filter(|col| col % (2 * distance) < distance));
        for row in 0..9 {
            let acc = product.sums(row, &Vec::from_iter(0..192));
            for (pair, &j) in firsts.iter().enumerate() {
                let around = |width| firsts.chunks(width).nth(pair / width).unwrap().iter();
                let sum = around(block).map(|j| acc[j + distance].exact).sum::<f64>();
                let max = around(32).map(|&j| acc[j].exact).fold(f64::MIN, f64::max);
                let [x, y] = [j, j + distance].map(|col| acc[col].exact * input(0, 0, col));
                outputs.set("out", at(0, row, j), x + sum + pair as f64);
                outputs.set(
                    "out",
                    at(0, row, j + distance),
                    y + max * input(1, row, 0) + row as f64,
                );
            }
        }
        outputs
    };
    assert_eq!(
        trial.check_outputs(write(32, 64), &Cpu).unwrap().exact,
        9 * 192
    );
    assert_eq!(
        [write(1, 64), write(32, 32)].map(|it| wrong(&trial, it)),
        ["out"; 2]
    );
}
