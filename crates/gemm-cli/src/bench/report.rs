//! A benchmark's results, as table rows or JSON lines.

use anyhow::Result;
use gemm_dsl::Arch;
use serde::Serialize;

use super::layers::Layer;
use super::roofline::flops;
use super::suite::{Floor, Goals};
use super::timing::{DenseTiming, ForeignTiming, Measurement, PeerTiming, Timing};
use crate::arch::{build_in_words, portable_name};
use crate::size::{Batches, Problem};

const FIGURES: [&str; 9] = [
    "ours µs",
    "serial µs",
    "TFLOP/s",
    "TB/s",
    "peer",
    "peer µs",
    "tuned µs",
    "vs peer",
    "vs tuned",
];

/// One declaration at one shape.
pub struct Row<'a> {
    pub declaration: &'a str,
    pub problem: Problem,
    pub device: &'a str,
    /// Of the build that was loaded, if one was.
    pub arch: Option<Arch>,
    pub goals: Goals,
    pub layer: Option<Layer>,
    /// The timing, or why there is none.
    pub result: Result<Measurement, String>,
}

#[derive(Serialize)]
struct Json<'a> {
    spec: &'a str,
    shape: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    batches: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    groups: Option<Vec<u32>>,
    device: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    arch: Option<&'a str>,
    #[serde(flatten)]
    ours: Option<Timing>,
    #[serde(flatten)]
    peer: Option<PeerTiming>,
    #[serde(flatten)]
    foreign: Option<ForeignTiming>,
    #[serde(flatten)]
    goals: Goals,
    #[serde(flatten)]
    layer: Option<Layer>,
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<&'a String>,
}

pub fn table_heading() -> String {
    table_line("shape", &FIGURES.map(String::from), "floor", "declaration")
}

impl Row<'_> {
    /// Why some or all of its times are missing.
    pub fn error(&self) -> Option<&String> {
        self.peer().err()
    }

    pub fn json(&self) -> Result<String> {
        let problem = self.problem;
        Ok(serde_json::to_string(&Json {
            spec: self.declaration,
            shape: problem.shape.to_string(),
            batches: (problem.batches != Batches::Single).then(|| problem.size().batches),
            groups: problem.is_grouped().then(|| problem.rows()),
            device: self.device,
            arch: self.arch.and_then(portable_name),
            ours: self.ours(),
            peer: self.peer().ok(),
            foreign: self.foreign(),
            goals: self.goals,
            layer: self.layer,
            error: self.error(),
        })?)
    }

    pub fn table(&self) -> String {
        let mut figures = Vec::new();
        if let Some(Timing {
            ours_us,
            serial_us,
            tb_per_s,
            ..
        }) = self.ours()
        {
            let optional =
                |figure: Option<f64>| figure.map_or("-".to_owned(), |it| format!("{it:.2}"));
            figures.extend([
                format!("{ours_us:.2}"),
                optional(serial_us),
                format!("{:.1}", flops(self.problem) / ours_us / 1e6),
                optional(tb_per_s),
            ]);
            if let Ok(PeerTiming {
                peer_us,
                tuned_peer_us,
                peer,
            }) = self.peer()
            {
                let speed = peer_us / ours_us;
                figures.extend([
                    peer.name().to_owned(),
                    format!("{peer_us:.2}"),
                    format!("{tuned_peer_us:.2}"),
                    format!("{speed:.3}"),
                    format!("{:.3}", tuned_peer_us / ours_us),
                ]);
            }
        }
        figures.resize(FIGURES.len(), "-".to_owned());
        let (shape, floor) = (self.problem.shape.to_string(), self.verdict());
        let line = table_line(
            &shape,
            &figures,
            floor.as_deref().unwrap_or("-"),
            self.declaration,
        );
        let batches = self.problem.batches_in_words().map(|it| it.to_string());
        let dense = self.ours().and_then(|it| it.dense).map(
            |DenseTiming { dense_us, vs_dense }| {
                format!(
                    "{vs_dense:.3} of the rate of our dense kernel, which takes {dense_us:.2} µs"
                )
            },
        );
        let foreign = self.foreign().map(|it| {
            let (ours, peer) = (it.ours_foreign_us, it.peer_foreign_us);
            format!(
                "with a foreign kernel: {ours:.2} µs, peer {peer:.2} µs, {:.3} vs peer, {:.3} vs tuned",
                peer / ours,
                it.tuned_peer_foreign_us / ours
            )
        });
        let why = self.error().map(|why| why.replace('\n', "\n    "));
        let build = self.arch.and_then(build_in_words);
        let layer = self.layer.map(|it| format!("{}: {}", it.model, it.name));
        Vec::from_iter(
            [Some(line), layer, build, batches, dense, foreign, why]
                .into_iter()
                .flatten(),
        )
        .join("\n    ")
    }

    /// The floor and whether it is met, if its figure was measured.
    fn verdict(&self) -> Option<String> {
        let ours = self.ours()?;
        let (figure, least, measure) = match self.goals.floor? {
            Floor::VsPeer(least) => (self.peer().ok()?.peer_us / ours.ours_us, least, ""),
            Floor::VsDense(least) => (ours.dense?.vs_dense, least, " dense"),
            Floor::TbPerS(least) => (ours.tb_per_s?, least, " TB/s"),
        };
        let verdict = if figure >= least { "met" } else { "MISSED" };
        Some(format!("{least:.2}{measure} {verdict}"))
    }

    fn ours(&self) -> Option<Timing> {
        Some(self.result.as_ref().ok()?.ours)
    }

    fn foreign(&self) -> Option<ForeignTiming> {
        self.result.as_ref().ok()?.foreign
    }

    fn peer(&self) -> Result<PeerTiming, &String> {
        self.result.as_ref()?.peer.as_ref().copied()
    }
}

fn table_line(shape: &str, figures: &[String], floor: &str, declaration: &str) -> String {
    let figures: String = figures.iter().map(|it| format!(" {it:>9}")).collect();
    format!("{shape:<17}{figures}  {floor:<17}  {declaration}")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::bench::timing::Peer;

    const OURS: Timing = Timing {
        ours_us: 10.0,
        serial_us: None,
        tb_per_s: None,
        dense: None,
    };
    const PEER: PeerTiming = PeerTiming {
        peer_us: 12.5,
        tuned_peer_us: 11.0,
        peer: Peer::Same,
    };
    const JSON_START: &str = r#"{"spec":"precision: bf16","shape":"1000x2000x500","device":"GPU""#;

    fn row(floor: Option<f64>, ours: Timing, peer: Result<PeerTiming, String>) -> Row<'static> {
        Row {
            declaration: "precision: bf16",
            problem: Problem::single("1000x2000x500".parse().unwrap()),
            device: "GPU",
            arch: Some(Arch::Sm90a),
            goals: Goals {
                floor: floor.map(Floor::VsPeer),
                ..Goals::default()
            },
            layer: None,
            result: Ok(Measurement {
                ours,
                peer,
                foreign: None,
            }),
        }
    }

    fn words(row: &Row<'_>) -> String {
        Vec::from_iter(row.table().split_whitespace()).join(" ")
    }

    #[test]
    fn json_has_times_or_an_error() {
        let mut row = row(Some(1.1), OURS, Ok(PEER));
        let times = r#""ours_us":10.0,"peer_us":12.5,"tuned_peer_us":11.0"#;
        assert_eq!(
            row.json().unwrap(),
            format!(r#"{JSON_START},{times},"peer":"same","floor":1.1}}"#)
        );
        row.result = Err("refused".to_owned());
        assert_eq!(
            row.json().unwrap(),
            format!(r#"{JSON_START},"floor":1.1,"error":"refused"}}"#)
        );
    }

    #[test]
    fn a_suite_adds_its_goals_and_its_layer() {
        let mut row = row(Some(1.1), OURS, Ok(PEER));
        (row.goals.goal, row.goals.deepgemm) = (Some(1.2), Some(1.15));
        row.layer = Some(Layer {
            model: "GPT-2",
            name: "up",
        });
        let end = r#""floor":1.1,"goal":1.2,"deepgemm":1.15,"model":"GPT-2","layer":"up"}"#;
        assert!(row.json().unwrap().ends_with(end));
        assert!(words(&row).ends_with("precision: bf16 GPT-2: up"));
    }

    #[test]
    fn a_short_row_has_its_times_with_a_foreign_kernel_and_is_held_to_its_floor_without() {
        let mut row = row(Some(1.2), OURS, Ok(PEER));
        row.result.as_mut().unwrap().foreign = Some(ForeignTiming {
            ours_foreign_us: 12.5,
            peer_foreign_us: 14.0,
            tuned_peer_foreign_us: 12.0,
        });
        let times =
            r#""ours_foreign_us":12.5,"peer_foreign_us":14.0,"tuned_peer_foreign_us":12.0,"#;
        assert!(row.json().unwrap().contains(times));
        assert!(words(&row).ends_with(
            "1.20 met precision: bf16 \
            with a foreign kernel: 12.50 µs, peer 14.00 µs, 1.120 vs peer, 0.960 vs tuned"
        ));
    }

    #[test]
    fn a_portable_build_is_named() {
        let mut row = row(None, OURS, Ok(PEER));
        row.arch = Some(Arch::Sm80);
        let json = row.json().unwrap();
        assert!(json.starts_with(&format!(r#"{JSON_START},"arch":"sm_80","ours_us""#)));
        assert!(words(&row).ends_with("precision: bf16 build: sm_80"));
    }

    #[test]
    fn a_failed_peer_leaves_our_time_and_no_verdict() {
        let row = row(Some(1.1), OURS, Err("wrong".to_owned()));
        assert_eq!(
            row.json().unwrap(),
            format!(r#"{JSON_START},"ours_us":10.0,"floor":1.1,"error":"wrong"}}"#)
        );
        assert_eq!(
            words(&row),
            "1000x2000x500 10.00 - 200.0 - - - - - - - precision: bf16 wrong"
        );
    }

    #[test]
    fn a_decode_row_has_its_serial_time_bandwidth_and_peer() {
        let ours = Timing {
            serial_us: Some(11.5),
            tb_per_s: Some(2.5),
            ..OURS
        };
        let row = row(
            None,
            ours,
            Ok(PeerTiming {
                peer: Peer::Plain("bf16"),
                ..PEER
            }),
        );
        let json = row.json().unwrap();
        assert!(json.contains(r#""serial_us":11.5,"tb_per_s":2.5,"#));
        assert!(json.contains(r#""peer":"bf16""#));
        assert!(words(&row).contains("10.00 11.50 200.0 2.50 bf16 12.50"));
    }

    #[test]
    fn a_grouped_row_has_its_groups_its_dense_rival_and_floors_that_need_no_peer() {
        let dense = Some(DenseTiming {
            dense_us: 18.0,
            vs_dense: 0.9,
        });
        let ours = Timing {
            dense,
            tb_per_s: Some(2.0),
            ..OURS
        };
        let mut row = row(None, ours, Err("wrong".to_owned()));
        row.problem.batches = Batches::Grouped {
            share_k: false,
            ends: &[100, 100, 500],
            is_seeded: true,
        };
        row.goals.floor = Some(Floor::VsDense(0.85));
        let (json, text) = (row.json().unwrap(), words(&row));
        assert!(
            json.contains(r#""batches":3,"groups":[100,0,400],"#),
            "{json}"
        );
        assert!(
            json.contains(r#""dense_us":18.0,"vs_dense":0.9,"floor_vs_dense":0.85,"#),
            "{json}"
        );
        assert!(
            text.starts_with("1000x2000x500 10.00 - 100.0 2.00 - - - - - 0.85 dense met"),
            "{text}"
        );
        assert!(
            text.contains("seeded uneven groups of 0 to 400 rows, 500 in all 0.900 of the rate"),
            "{text}"
        );
        row.goals.floor = Some(Floor::TbPerS(2.4));
        assert!(words(&row).contains("2.40 TB/s MISSED"));
    }

    #[test]
    fn the_table_gives_rates_ratios_and_the_floor() {
        let words = |floor| words(&row(Some(floor), OURS, Ok(PEER)));
        assert_eq!(
            words(1.25),
            "1000x2000x500 10.00 - 200.0 - same 12.50 11.00 1.250 1.100 1.25 met precision: bf16"
        );
        assert!(words(1.26).contains("1.26 MISSED"));
    }
}
