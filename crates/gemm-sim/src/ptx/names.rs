//! What the names in an entry stand for.

use std::collections::HashMap;

use super::instruction::{Label, Operand, Register, Special, Type};
use super::{ParseError, Parsed};

/// Each lookup walks the open scopes, so their depth is bounded.
const MAX_SCOPE_DEPTH: usize = 64;

#[derive(Default)]
struct Scope<'a> {
    singles: HashMap<&'a str, Type>,
    ranges: HashMap<&'a str, (u32, Type)>,
    /// Registers get storage at their first use, so a huge declared range costs nothing.
    used: HashMap<&'a str, (Register, Type)>,
}

impl Scope<'_> {
    fn declared(&self, name: &str) -> Option<Type> {
        let prefix = name.trim_end_matches(|c: char| c.is_ascii_digit());
        self.singles.get(name).copied().or_else(|| {
            let &(count, ty) = self.ranges.get(prefix)?;
            (name[prefix.len()..].parse::<u32>().ok()? < count).then_some(ty)
        })
    }
}

struct LabelState<'a> {
    name: &'a str,
    first_line: u32,
    target: Option<usize>,
}

pub(super) struct Names<'a> {
    scopes: Vec<Scope<'a>>,
    symbols: HashMap<&'a str, Operand>,
    label_ids: HashMap<&'a str, Label>,
    labels: Vec<LabelState<'a>>,
    pub register_count: usize,
}

impl<'a> Names<'a> {
    pub fn new(symbols: HashMap<&'a str, Operand>) -> Self {
        Self {
            scopes: vec![Scope::default()],
            symbols,
            label_ids: HashMap::new(),
            labels: Vec::new(),
            register_count: Register::SINK.0 + 1,
        }
    }

    /// False if scopes nest too deeply.
    pub fn open_scope(&mut self) -> bool {
        self.scopes.push(Scope::default());
        self.scopes.len() <= MAX_SCOPE_DEPTH
    }

    /// False once the entry's own scope has closed.
    pub fn close_scope(&mut self) -> bool {
        self.scopes.pop();
        !self.scopes.is_empty()
    }

    /// False if the scope has that name already.
    pub fn declare(&mut self, name: &'a str, count: Option<u32>, ty: Type) -> bool {
        self.scopes.last_mut().is_some_and(|scope| match count {
            Some(count) => scope.ranges.insert(name, (count, ty)).is_none(),
            None => scope.singles.insert(name, ty).is_none(),
        })
    }

    pub fn register(&mut self, name: &'a str) -> Option<(Register, Type)> {
        self.scopes.iter_mut().rev().find_map(|scope| {
            scope.used.get(name).copied().or_else(|| {
                let found = (Register(self.register_count), scope.declared(name)?);
                self.register_count += 1;
                scope.used.insert(name, found);
                Some(found)
            })
        })
    }

    /// A parameter, a shared variable or a special register.
    pub fn symbol(&self, name: &str) -> Option<Operand> {
        self.symbols
            .get(name)
            .copied()
            .or_else(|| special(name).map(Operand::Special))
    }

    pub fn label(&mut self, name: &'a str, line: u32) -> Label {
        *self.label_ids.entry(name).or_insert_with(|| {
            self.labels.push(LabelState {
                name,
                first_line: line,
                target: None,
            });
            Label(self.labels.len() - 1)
        })
    }

    /// False if the label has a place already.
    pub fn place_label(&mut self, name: &'a str, line: u32, target: usize) -> bool {
        let Label(id) = self.label(name, line);
        self.labels[id].target.replace(target).is_none()
    }

    pub fn label_targets(&self) -> Parsed<Vec<usize>> {
        let target = |label: &LabelState| {
            label.target.ok_or_else(|| ParseError {
                line: label.first_line,
                message: format!("the label `{}` is never defined", label.name),
            })
        };
        self.labels.iter().map(target).collect()
    }
}

fn special(name: &str) -> Option<Special> {
    let (name, axis) = match name.split_once('.') {
        Some((name, axis)) => (name, Some(["x", "y", "z"].iter().position(|&a| a == axis)?)),
        None => (name, None),
    };
    Some(match (name, axis) {
        ("%tid", Some(axis)) => Special::Thread(axis),
        ("%ntid", Some(axis)) => Special::BlockSize(axis),
        ("%ctaid", Some(axis)) => Special::Cta(axis),
        ("%nctaid", Some(axis)) => Special::GridSize(axis),
        ("%clusterid", Some(axis)) => Special::Cluster(axis),
        ("%nclusterid", Some(axis)) => Special::ClusterCount(axis),
        ("%cluster_ctaid", Some(axis)) => Special::CtaInCluster(axis),
        ("%cluster_nctaid", Some(axis)) => Special::ClusterSize(axis),
        ("%cluster_ctarank", None) => Special::Rank,
        ("%cluster_nctarank", None) => Special::RankCount,
        ("%laneid", None) => Special::Lane,
        _ => return None,
    })
}
