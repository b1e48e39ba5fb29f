//! Scales integer sums, and evaluates an epilogue's closure or branches to its injected program.

use std::ops::Range;

use crate::codegen::scheduler::Owner;
use crate::expr::{Body, Epilogue, Expression};
use crate::plan::OutputPlan;
use crate::ptx::{Cmp, Number, Ptx, Reg, SiteOperands};

/// One trip over a thread's elements. Each fold of the closure takes one, since the next needs its totals.
#[derive(Clone, Copy)]
pub enum Pass {
    Fold(usize),
    Results,
}

/// Replaces the integer sums that lead an element's operands by their real values. That uses up the scales,
/// which come last.
pub fn dequantise<S: Number>(
    ptx: &Ptx,
    output: &OutputPlan,
    mut operands: Vec<Reg<S>>,
) -> Vec<Reg<S>> {
    if !output.converts() {
        return operands;
    }
    let count: u32 = output.scales().map(|(_, scale)| scale.operands()).sum();
    let mut factors = operands
        .split_off(operands.len() - count as usize)
        .into_iter();
    let sums = &mut operands[..output.pairing() as usize];
    for sum in sums.iter_mut() {
        *sum = ptx.convert(ptx.signed_to_f32(ptx.reinterpret(*sum)));
    }
    for (_, scale) in output.scales() {
        // A gated pair shares a scale, unless each column has its own.
        let factors = Vec::from_iter(factors.by_ref().take(scale.operands() as usize));
        for (sum, &factor) in sums.iter_mut().zip(factors.iter().cycle()) {
            *sum = ptx.mul(*sum, factor);
        }
    }
    operands
}

impl Pass {
    pub fn all(output: &OutputPlan) -> impl Iterator<Item = Self> + use<> {
        (0..output.folds().len())
            .map(Self::Fold)
            .chain([Self::Results])
    }

    /// How many results it has for each element.
    pub fn results(self, output: &OutputPlan) -> usize {
        self.expression(output).map_or(1, |it| it.results().len())
    }

    /// How many elements to evaluate together.
    pub fn at_once(self, output: &OutputPlan, free_registers: u32) -> usize {
        self.expression(output)
            .map_or(1, |it| it.at_once(free_registers))
    }

    /// The results for each set of operands.
    pub fn evaluate<S: Number>(
        self,
        ptx: &Ptx,
        output: &OutputPlan,
        owner: Owner,
        sets: &[Vec<Reg<S>>],
    ) -> Vec<Vec<Reg<S>>> {
        if let Some(expression) = self.expression(output) {
            let results = expression.lower_each(ptx, sets);
            let of_set = |set| {
                results
                    .iter()
                    .skip(set)
                    .step_by(sets.len())
                    .copied()
                    .collect()
            };
            return (0..sets.len()).map(of_set).collect();
        }
        let Some(
            epilogue @ &Epilogue {
                body: Body::Injected(count),
                ..
            },
        ) = output.closure.as_ref()
        else {
            return sets.to_vec();
        };
        let run_program = |operands: &Vec<Reg<S>>| {
            ptx.comment("Run the batch's program.");
            let names = epilogue.operand_names.iter().cloned();
            let named = names.zip(operands.iter().map(|&it| ptx.convert(it)));
            let operands = ptx.site_operands(named.collect());
            let site = match owner.batch {
                Some(batch) => ptx.rem_by(batch, count),
                None => ptx.copy(0),
            };
            dispatch(ptx, site, 0..count, &operands);
            vec![ptx.convert(operands.result)]
        };
        sets.iter().map(run_program).collect()
    }

    fn expression(self, output: &OutputPlan) -> Option<&Expression> {
        output.expressions().nth(match self {
            Self::Fold(index) => index,
            Self::Results => output.folds().len(),
        })
    }
}

/// Branches to one of some sites, by halving them.
fn dispatch(ptx: &Ptx, site: Reg<u32>, sites: Range<u32>, operands: &SiteOperands) {
    if sites.len() == 1 {
        return ptx.site(&Epilogue::site_name(sites.start as usize), operands);
    }
    let middle = sites.start.midpoint(sites.end);
    ptx.if_else(
        "later_site",
        ptx.test(site, Cmp::Lt, middle),
        || dispatch(ptx, site, sites.start..middle, operands),
        || dispatch(ptx, site, middle..sites.end, operands),
    );
}
