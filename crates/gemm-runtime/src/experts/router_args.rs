//! The arguments of a router's launch, and their checks.

use gemm_dsl::DType;
use gemm_dsl::route::{Plan, Problem};

use super::checks::{matrix, rows_for, vector};
use crate::args::Value;
use crate::error::mismatch;
use crate::{AnyScales, AnyView, AnyViewMut, Result};

/// The arguments of [`Router::launch`](super::Router::launch), for T tokens that each choose k of
/// E experts. Matrices are row-major at any pitch, and vectors are dense.
///
/// A launch needs `group_ends`, `gather` and `places`, and from logits also `weights`.
#[derive(Debug)]
pub struct RouterArgs<'a> {
    pub(super) values: [Option<Value<'a>>; Slot::ALL.len()],
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Slot {
    Logits,
    GivenIds,
    Bias,
    TokenScales,
    GroupEnds,
    Gather,
    Places,
    Weights,
    Ids,
    RowScales,
}

impl Slot {
    /// In the order of the variants.
    pub const ALL: [(Self, &str); 10] = [
        (Self::Logits, "logits"),
        (Self::GivenIds, "ids"),
        (Self::Bias, "bias"),
        (Self::TokenScales, "token_scales"),
        (Self::GroupEnds, "group_ends"),
        (Self::Gather, "gather"),
        (Self::Places, "places"),
        (Self::Weights, "weights"),
        (Self::Ids, "chosen_ids"),
        (Self::RowScales, "row_scales"),
    ];

    fn name(self) -> &'static str {
        Self::ALL[self as usize].1
    }
}

impl<'a> RouterArgs<'a> {
    /// Chooses from `[T,E]` logits of f16, bf16 or f32.
    pub fn from_logits(logits: impl Into<AnyView<'a>>) -> Self {
        Self::empty().reading(Slot::Logits, logits)
    }

    /// Only sorts `[T,k]` i32 ids that you chose. An id that is not a local expert, such as −1, is
    /// skipped. If a token names an expert twice, both choices share a row.
    pub fn from_ids(ids: impl Into<AnyView<'a>>) -> Self {
        Self::empty().reading(Slot::GivenIds, ids)
    }

    /// The E f32 of a [corrected](super::Routing::corrected) rule.
    #[must_use]
    pub fn bias(self, bias: impl Into<AnyView<'a>>) -> Self {
        self.reading(Slot::Bias, bias)
    }

    /// Where to write an i32 for each local expert: the end of its rows.
    #[must_use]
    pub fn group_ends(self, ends: impl Into<AnyViewMut<'a>>) -> Self {
        self.writing(Slot::GroupEnds, ends)
    }

    /// Where to write T·k i32: the token of each row, or −1 past the last group. An expert's rows
    /// are in the order of their tokens.
    #[must_use]
    pub fn gather(self, gather: impl Into<AnyViewMut<'a>>) -> Self {
        self.writing(Slot::Gather, gather)
    }

    /// Where to write `[T,k]` i32: the row of each choice, or −1 if it is skipped.
    #[must_use]
    pub fn places(self, places: impl Into<AnyViewMut<'a>>) -> Self {
        self.writing(Slot::Places, places)
    }

    /// Where to write `[T,k]` f32: the weight of each choice, the best choice first. They are all
    /// NaN for a token that has a NaN among its logits.
    #[must_use]
    pub fn weights(self, weights: impl Into<AnyViewMut<'a>>) -> Self {
        self.writing(Slot::Weights, weights)
    }

    /// Where to write `[T,k]` i32: the expert of each choice, local or not. It is optional.
    #[must_use]
    pub fn chosen_ids(self, ids: impl Into<AnyViewMut<'a>>) -> Self {
        self.writing(Slot::Ids, ids)
    }

    /// Also copies each token's f32 to its rows, of which there are T·k, for an epilogue's
    /// `per_row` input. Rows past the last group get 0.
    #[must_use]
    pub fn scales(
        self,
        token_scales: impl Into<AnyView<'a>>,
        row_scales: impl Into<AnyViewMut<'a>>,
    ) -> Self {
        (self.reading(Slot::TokenScales, token_scales)).writing(Slot::RowScales, row_scales)
    }

    fn empty() -> Self {
        let values = [const { None }; _];
        Self { values }
    }

    fn reading(mut self, slot: Slot, view: impl Into<AnyView<'a>>) -> Self {
        self.values[slot as usize] = Some(Value::Read(view.into()));
        self
    }

    fn writing(mut self, slot: Slot, view: impl Into<AnyViewMut<'a>>) -> Self {
        self.values[slot as usize] = Some(Value::Write(view.into()));
        self
    }

    fn get(&self, slot: Slot) -> Option<AnyScales<'_>> {
        self.values[slot as usize].as_ref()?.strided()
    }

    /// Checks the arguments against a plan and each other. `base` gives the address of each one's
    /// memory.
    pub(super) fn check(&self, plan: &Plan, base: impl Fn(Slot) -> u64) -> Result<Problem> {
        let [experts, top_k, local] =
            [plan.experts, plan.top_k, plan.local_experts].map(|count| count as usize);
        let logits = self.get(Slot::Logits);
        let (source, columns, dtype) = match logits.map(|it| it.dtype) {
            Some(dtype @ (DType::F16 | DType::Bf16 | DType::F32)) => (Slot::Logits, experts, dtype),
            Some(other) => return Err(mismatch("logits", other, "f16, bf16 or f32")),
            None => (Slot::GivenIds, top_k, DType::I32),
        };
        let tokens = self.get(source).map_or(0, |it| it.size[0]);
        let rows = rows_for(source.name(), tokens, top_k)?;

        let matrix = |slot: Slot, columns, dtype| -> Result<_> {
            let given = matrix(slot.name(), self.get(slot), [tokens, columns], dtype)?;
            Ok(given.at(base(slot)))
        };
        let vector = |slot: Slot, len, dtype| -> Result<_> {
            Ok(vector(slot.name(), self.get(slot), len, dtype)?.at(base(slot)))
        };
        // Whether an argument is wanted. If there is a reason against, it must be left out.
        let wanted = |slot: Slot, against: Option<&str>| match (against, self.get(slot)) {
            (Some(reason), Some(_)) => Err(mismatch(
                slot.name(),
                "given",
                format!("left out, since {reason}"),
            )),
            _ => Ok(against.is_none()),
        };
        let has_ids = logits.is_none().then_some("the ids are given");
        let no_bias = (!plan.is_corrected).then_some("the routing is not `corrected`");
        let writes_ids = wanted(Slot::Ids, has_ids)? && self.get(Slot::Ids).is_some();
        let has_scales = self.get(Slot::TokenScales).is_some();
        let optional = |is_wanted: bool, check: &dyn Fn() -> _| is_wanted.then(check).transpose();
        Ok(Problem {
            source: matrix(source, columns, dtype)?,
            bias: optional(wanted(Slot::Bias, has_ids.or(no_bias))?, &|| {
                vector(Slot::Bias, experts, DType::F32)
            })?,
            token_scales: optional(has_scales, &|| {
                vector(Slot::TokenScales, tokens, DType::F32)
            })?,
            group_ends: vector(Slot::GroupEnds, local, DType::I32)?,
            gather: vector(Slot::Gather, rows, DType::I32)?,
            places: matrix(Slot::Places, top_k, DType::I32)?,
            weights: optional(wanted(Slot::Weights, has_ids)?, &|| {
                matrix(Slot::Weights, top_k, DType::F32)
            })?,
            ids: optional(writes_ids, &|| matrix(Slot::Ids, top_k, DType::I32))?,
            row_scales: optional(has_scales, &|| vector(Slot::RowScales, rows, DType::F32))?,
        })
    }
}
