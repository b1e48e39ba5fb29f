//! An epilogue's inputs may lie at any offset and pitch, and nothing around them is read.

use gemm_check::{Case, Data, Placement, Vectors};

use super::for_each_closure;
use crate::routes::closures::{EVERY_INPUT, GATED, RESIDUAL};
use crate::routes::two_tiles;

#[test]
fn inputs_and_outputs_at_odd_offsets_and_pitches() {
    let at = |offset, padding| Placement { offset, padding };
    for_each_closure("bf16", &[RESIDUAL, EVERY_INPUT, GATED], |subject| {
        let case = Case::new(two_tiles(subject, 144, 24)).data(Data::Integers);
        for (inputs, out) in [
            (at(0, 0), at(0, 0)),
            (at(1, 0), at(0, 0)),
            (at(0, 1), at(0, 8)),
            (at(2, 2), at(3, 1)),
            (at(16, 32), at(1, 0)),
        ] {
            subject.verify_exactly(case.inputs(inputs).out(out));
        }
    });
}

#[test]
fn vectors_with_gaps_between_their_values() {
    for_each_closure("bf16 -> f32", &[EVERY_INPUT, GATED], |subject| {
        let case = Case::new(two_tiles(subject, 70, 24))
            .data(Data::Integers)
            .vectors(Vectors::Strided);
        subject.verify_exactly(case);
        subject.verify_exactly(case.inputs(Placement {
            offset: 1,
            padding: 2,
        }));
    });
}

#[test]
fn a_matrix_whose_rows_are_all_one_row() {
    for_each_closure("bf16", &[RESIDUAL], |subject| {
        let case = Case::new(two_tiles(subject, 72, 24)).data(Data::Integers);
        subject.run_edited(case, |inputs| {
            inputs.epilogue.as_mut().unwrap().inputs[0].frame.pitch = 0;
        });
    });
}
