//! A declaration that a sweep tries, or that the planner turns down.

use gemm_dsl::{Outline, Spec};

#[derive(Clone, Debug)]
pub struct Candidate {
    pub spec: Spec,
    pub outline: Outline,
    pub estimate_us: f64,
}

/// A declaration that the planner will not build.
pub struct Refused {
    pub spec: Box<Spec>,
    pub why: String,
}

impl Candidate {
    /// The value of each key that is tuned.
    pub fn settings(&self) -> [(&'static str, String); 4] {
        let Outline {
            tile,
            cluster,
            stages,
            reduction,
            ..
        } = self.outline;
        [
            ("tile", tile.to_string()),
            ("cluster", cluster.to_string()),
            ("stages", stages.to_string()),
            ("reduction", reduction.to_string()),
        ]
    }

    pub fn label(&self) -> String {
        self.settings()
            .map(|(key, value)| format!("{key}: {value}"))
            .join(", ")
    }
}

impl Refused {
    /// The tuned keys that it states.
    pub fn label(&self) -> String {
        let Spec {
            tile,
            cluster,
            stages,
            reduction,
            ..
        } = *self.spec;
        let entries = [
            tile.map(|it| format!("tile: {it}")),
            cluster.map(|it| format!("cluster: {it}")),
            stages.map(|it| format!("stages: {it}")),
            reduction.map(|it| format!("reduction: {it}")),
        ];
        Vec::from_iter(entries.into_iter().flatten()).join(", ")
    }
}
