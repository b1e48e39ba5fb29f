//! Outputs may lie at any offset and stride, and nothing around them or the workspace is written.

use gemm_check::{Cpu, Major, Placement, ScalePlacement, Stacking, Trial, Vectors};
use gemm_runtime::Error;
use gemm_test_support::sample::garbage;

use super::*;

#[test]
fn outputs_at_odd_offsets_and_strides() {
    let at = |offset, padding| Placement { offset, padding };
    let scales = |major, gap| ScalePlacement {
        major,
        offset: gap,
        padding: 2 * gap,
        gap,
    };
    for_each_tile(&LAYERS, BF16, &UNSPLIT, |subject| {
        let case = case(subject, 21, 144, 24);
        for (out, vectors, scale_out) in [
            (at(0, 0), Vectors::Contiguous, scales(Major::Col, 0)),
            (at(1, 0), Vectors::Contiguous, scales(Major::Row, 1)),
            (at(0, 1), Vectors::Strided, scales(Major::Col, 2)),
            (at(2, 6), Vectors::Strided, scales(Major::Row, 0)),
        ] {
            subject.verify_exactly(
                case.out(out)
                    .inputs(out)
                    .vectors(vectors)
                    .scale_out(scale_out),
            );
        }
    });
}

#[test]
fn batches_of_outputs_side_by_side_or_in_a_table() {
    let keys = [
        ", reduction: none, batch: strided",
        ", reduction: none, batch: grouped",
    ];
    for_each_tile(&[REDUCTIONS, MIXTURE], BF16, &keys, |subject| {
        let case = case(subject, 11, 40, 24).batches(3);
        subject.verify_exactly(case.stack_all(Stacking::Interleaved));
        subject.verify_exactly(
            case.stack_all(Stacking::Apart { gap: 3 })
                .vectors(Vectors::Table),
        );
    });
}

#[test]
fn the_bound_of_the_workspace_serves_every_smaller_m() {
    let recipes =
        ["", ", batch: strided", ", batch: grouped"].map(|keys| REDUCTIONS.recipe(BF16, keys));
    for_each(&recipes, |subject| {
        let Subject { device, kernel, .. } = subject;
        for m in [0, 1, 9, 70, 129, 300] {
            let inputs =
                Inputs::of(kernel.spec(), &case(subject, m, 139, 1030).batches(5)).unwrap();
            let mut outputs = inputs.blank_outputs().unwrap().upload(device).unwrap();
            let inputs = inputs.upload(device).unwrap();
            let args = inputs.args_for(None, &mut outputs).unwrap();
            let bound = kernel.max_workspace_bytes(&args, 300).unwrap();
            assert!(
                kernel.workspace_bytes(&args).unwrap() <= bound,
                "{kernel:?} at {m}"
            );
        }
    });
}

#[test]
fn a_short_workspace_is_refused_and_a_launch_with_none_takes_its_own() {
    let subject = subject(REDUCTIONS);
    let Subject { device, kernel, .. } = &subject;
    let host = Inputs::of(kernel.spec(), &case(&subject, 37, 139, 24)).unwrap();
    let (inputs, blank) = (host.upload(device).unwrap(), host.blank_outputs().unwrap());
    let mut outputs = blank.upload(device).unwrap();

    let args = inputs.args_for(None, &mut outputs).unwrap();
    let mut short = garbage(device, kernel.workspace_bytes(&args).unwrap() - 1);
    let refusal = kernel.launch_with_workspace(device, args, &mut short);
    assert!(
        matches!(refusal, Err(Error::Workspace { .. })),
        "{refusal:?}"
    );
    for ((_, now), (_, before)) in outputs.download().unwrap().0.iter().zip(&blank.0) {
        assert!(now.bytes() == before.bytes());
    }

    // The second launch must replace the results of the first, and not add to them.
    for _ in 0..2 {
        kernel
            .launch(device, inputs.args_for(None, &mut outputs).unwrap())
            .unwrap();
    }
    let trial = Trial::of(device, host).unwrap();
    trial
        .check_outputs(outputs.download().unwrap(), &Cpu)
        .unwrap();
}

#[test]
fn a_sample_passes_each_layer() {
    LAYERS.par_iter().for_each(|&layer| {
        let subject = subject(layer);
        let trial = subject.trial(case(&subject, 21, 300, 24).data(Data::Normal));
        assert!(trial.check_sample(&subject.kernel, 64).unwrap().elements > 0);
    });
}
