//! Every kind of declaration gives right answers.

use gemm_check::{Case, Data, Placement};
use proptest::prelude::*;
use rayon::prelude::*;

use crate::harness::{Subject, shape};
use crate::support;

#[test]
fn the_sweep() {
    support::sweep().par_bridge().for_each(|spec| {
        let subject = Subject::of(&spec);
        subject.verify(Case::new(shape(300, 264, 700)));
        subject.verify_exactly(Case::new(subject.busy_shape(136)).data(Data::Integers));
    });
}

#[test]
fn every_precision_in_every_layout() {
    let mut declarations = Vec::new();
    for input in ["f16", "bf16"] {
        for out in ["f16", "bf16", "f32"] {
            for layout in ["row * col", "row * row", "col * col", "col * row"] {
                declarations.push(format!("precision: {input} -> {out}, layout: {layout}"));
            }
        }
    }
    declarations.par_iter().for_each(|declaration| {
        Subject::new(declaration).verify(Case::new(shape(267, 328, 203)));
    });
}

#[test]
fn loads_that_a_cluster_cannot_share_evenly() {
    ["64x8x16", "64x40x64", "192x208x48"]
        .par_iter()
        .for_each(|tile| {
            for cluster in ["3x1", "2x3", "4x4"] {
                let declaration =
                    format!("precision: bf16, tile: {tile}, cluster: {cluster}, stages: 2");
                Subject::new(&declaration).verify(Case::new(shape(330, 232, 150)));
            }
        });
}

#[test]
fn random_declarations_on_random_cases() {
    let placement = || (0..3_usize, 0..3_usize);
    let side = || prop_oneof![1..20_u32, 1..600_u32];
    let cases = (
        (side(), side(), side()),
        [placement(), placement(), placement()],
        any::<u64>(),
    );
    let specs = support::accepted_declarations(48);
    specs.par_iter().enumerate().for_each(|(index, spec)| {
        let subject = Subject::of(spec);
        let layout = spec.plan().spec.layout;
        for ((m, n, k), [a, b, out], seed) in support::sample(&cases, index as u64, 3) {
            let n = n.next_multiple_of(8);
            let place = |(offset, padding): (usize, usize), line: u32| Placement {
                offset: offset * 8,
                padding: padding * 8 + (line.next_multiple_of(8) - line) as usize,
            };
            let is_row = |major| major == gemm_check::Major::Row;
            let case = Case::new(shape(m, n, k))
                .a(place(a, if is_row(layout.a) { k } else { m }))
                .b(place(b, if is_row(layout.b) { n } else { k }))
                .out(place(out, n));
            subject.verify(case.seed(seed));
        }
    });
}
