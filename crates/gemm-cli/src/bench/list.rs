//! The file of `--list`: a product on each line, with the keys that `--json` prints.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use gemm_dsl::Shape;
use serde::{Deserialize, Deserializer, de};

use super::Race;
use super::suite::Goals;
use crate::size::BatchOptions;

/// Other keys are left to the line's other readers.
#[derive(Deserialize)]
pub struct Listed {
    spec: String,
    #[serde(deserialize_with = "shape")]
    shape: Shape,
    batches: Option<u32>,
    #[serde(default)]
    groups: Vec<u32>,
    source_rows: Option<u32>,
}

impl Listed {
    pub(super) fn race(&self) -> Race<'_> {
        Race {
            declarations: vec![&self.spec],
            shape: self.shape,
            batches: BatchOptions {
                batches: self.batches,
                groups: self.groups.clone(),
                source_rows: self.source_rows,
            },
            goals: Goals::default(),
            layer: None,
        }
    }
}

pub fn read(path: &Path) -> Result<Vec<Listed>> {
    let name = path.display();
    let text = fs::read_to_string(path).with_context(|| format!("cannot read {name}"))?;
    ensure!(!text.trim().is_empty(), "{name} has no products");
    let parse = |(number, line)| {
        serde_json::from_str(line).with_context(|| format!("line {number} of {name}"))
    };
    let lines = (1_usize..).zip(text.lines());
    (lines.filter(|(_, line)| !line.trim().is_empty()).map(parse)).collect()
}

fn shape<'de, D: Deserializer<'de>>(text: D) -> Result<Shape, D::Error> {
    (String::deserialize(text)?.parse()).map_err(de::Error::custom)
}
