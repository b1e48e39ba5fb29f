//! From a name to a layer.

use gemm_dsl::{DType, Key, Side};

use super::declaration::{self, fitting_b};
use super::error::{CheckpointError, Result};
use super::joins::pairs::Pairs;
use super::layer::Layer;
use super::recognise::model::Model;
use super::recognise::names::{self, Part};
use super::recognise::parts::Parts;
use super::recognise::{Members, Stated};
use super::tools::CheckpointExt;
use super::{Checkpoint, Tensor};
use crate::Spec;
use crate::tools::SpecExt;

/// What a layer is wanted for.
#[derive(Clone, Copy)]
#[expect(clippy::exhaustive_structs, reason = "the tools' module is not stable")]
pub struct Purpose<'s> {
    /// The operand that it will be.
    pub side: Side,
    /// The user's declaration, whose `layout` and `scale_layout` may say how the layer is stored.
    pub spec: Option<&'s Spec>,
    /// The type and the K of the other operand, if those are known.
    pub other: Option<(DType, u32)>,
}

impl Purpose<'_> {
    fn stated(&self) -> Stated {
        let stated = |key| {
            let builds = self.spec?.builds();
            (builds.stated.contains(&key)).then(|| builds.spec.operand(self.side))
        };
        let is_packed =
            self.side == Side::B && self.spec.is_some_and(|it| it.declared().layout.is_packed);
        Stated {
            // Packed weights are in an order of their own, which says nothing of the file's.
            is_transposed: (stated(Key::Layout).filter(|_| !is_packed)).map(|it| it.is_mn_major),
            is_swizzled: stated(Key::ScaleLayout).map(|it| it.scale_layout != Default::default()),
        }
    }

    fn has_k(&self, parts: &Parts<'_>) -> bool {
        self.other.is_none_or(|(_, k)| k == parts.size[1])
    }
}

impl Checkpoint {
    /// Finds a layer by its name, such as `model.layers.0.mlp.up_proj`, or by that of any of its
    /// tensors, and works out its [`Convention`](super::Convention). However it is stored, it is
    /// uploaded for the default `layout` and `scale_layout`.
    ///
    /// Where each expert is a layer of its own, a `*` in place of its number finds them all as one:
    /// `model.layers.3.mlp.experts.*.up_proj`.
    pub fn layer(&self, name: &str) -> Result<Layer<'_>> {
        let (side, spec, other) = (Side::B, None, None);
        self.layer_with(name, Purpose { side, spec, other })
    }

    /// As [`layer`](Self::layer), as the `b` of a declaration. If that states a `layout` or a
    /// `scale_layout`, it says how the file is stored, and the layer is uploaded so.
    ///
    /// If the declaration does not fit the layer, the error gives one that does.
    pub fn layer_for(&self, name: &str, spec: &Spec) -> Result<Layer<'_>> {
        let (side, other) = (Side::B, None);
        let purpose = Purpose {
            side,
            spec: Some(spec),
            other,
        };
        fitting_b(spec.declared(), self.layer_with(name, purpose)?)
    }

    pub(super) fn layer_with(&self, name: &str, purpose: Purpose<'_>) -> Result<Layer<'_>> {
        let name = name.trim().trim_end_matches('.');
        let Some((before, after)) = name.split_once('*') else {
            return self.stored_layer(name, purpose);
        };
        let number = |tensor: &String| {
            let rest = tensor.strip_prefix(before)?;
            let digits = rest.bytes().take_while(u8::is_ascii_digit).count();
            let (number, rest) = rest.split_at(digits);
            number.parse().ok().filter(|_| rest.starts_with(after))
        };
        // A gap in the numbers is then a missing layer, and not the end of the experts.
        let last: usize = self.places.keys().filter_map(number).max().unwrap_or(0);
        let expert = |index| self.stored_layer(&format!("{before}{index}{after}"), purpose);
        Layer::of_experts(name, (0..=last).map(expert).collect::<Result<_>>()?)
    }

    fn stored_layer(&self, name: &str, purpose: Purpose<'_>) -> Result<Layer<'_>> {
        let members = self.layer_members(name)?;
        let stated = purpose.stated();
        let mut readings = members.readings(self, stated);
        let fits = |it: &Vec<Parts<'_>>| it.iter().any(|parts| purpose.has_k(parts));
        if stated != Stated::default()
            && !readings.as_ref().is_ok_and(fits)
            && let Ok(unstated) = members.readings(self, Stated::default())
            && (fits(&unstated) || readings.as_ref().is_ok_and(Vec::is_empty))
        {
            let layer = Layer::new(members.name(), unstated[0].clone(), Pairs::Unstated);
            return Err(declaration::contradiction(&layer, purpose));
        }
        if let Ok(readings) = &mut readings
            && fits(readings)
        {
            readings.retain(|parts| purpose.has_k(parts));
        }
        match &readings?[..] {
            [parts] => {
                let pairs = self.pairs(parts)?;
                let parts = declaration::as_stated(parts.clone(), stated);
                let layer = Layer::new(members.name(), parts, pairs);
                match purpose.side {
                    Side::A if layer.parts.needs_packing() => {
                        Err(layer.packing_error("is multiplied packed, and so can only be `b`"))
                    }
                    _ => Ok(layer),
                }
            }
            several => Err(CheckpointError::Ambiguous {
                layer: members.name().to_owned(),
                found: members.list(),
                choices: declaration::choices(several, purpose),
            }),
        }
    }

    fn pairs(&self, parts: &Parts<'_>) -> Result<Pairs> {
        let elements = &parts.elements.stack.first;
        let (model, name) = (Model(elements.shard.config.read()?), elements.name);
        Ok(
            match (self.lacks_pairs(elements)?, Model::is_gate_up(name)) {
                (false, true) => Pairs::At(1),
                (false, false) => Pairs::Unstated,
                (true, true) if !model.may_interleave(parts) => Pairs::Halves,
                (true, _) => Pairs::Apart,
            },
        )
    }

    fn layer_members(&self, name: &str) -> Result<Members<'_>> {
        // A layer's own name may end as a part's does, as gpt-oss's `mlp1_weight`.
        let has_elements = self
            .members(name)
            .any(|(part, ..)| names::kind(part) == Part::Elements);
        let owner = names::split(name).map(|(layer, _)| layer);
        let owner =
            owner.filter(|_| self.has_tensor(name) || name.ends_with(".weight") || !has_elements);
        // What has only dotted parts is a module, with layers inside it.
        let is_layer = |layer: &&str| self.members(layer).any(|(part, ..)| !part.contains('.'));
        let Some(layer) = owner.into_iter().chain([name]).find(is_layer) else {
            return Err(CheckpointError::UnknownLayer {
                name: name.to_owned(),
                suggestions: names::nearest(owner.unwrap_or(name), self.layer_names()),
            });
        };
        let tensors = (self.members(layer))
            .map(|(part, name, place)| Ok((part, self.resolve(name, place)?)))
            .collect::<Result<Vec<(_, Tensor<'_>)>>>()?;
        self.check_whole(&tensors[0].1)?;
        let mut spelt = tensors.iter().map(|(_, it)| it.name);
        let layer = spelt.find_map(|it| it.get(..layer.len()).filter(|it| *it == layer));
        let layer = layer.unwrap_or_default();
        Ok(Members { layer, tensors })
    }

    fn layer_names(&self) -> impl Iterator<Item = &str> {
        (self.places.keys()).filter_map(|name| match names::split(name) {
            Some((layer, part)) if !layer.is_empty() => {
                (names::kind(part) == Part::Elements).then_some(layer)
            }
            _ => Some(name.as_str()),
        })
    }
}
