//! A benchmark's results, as table rows or JSON lines.

use anyhow::Result;
use gemm_dsl::Shape;
use serde::Serialize;

use super::measure::Timing;

/// One declaration at one shape.
pub struct Row<'a> {
    pub declaration: &'a str,
    pub shape: Shape,
    pub device: &'a str,
    pub floor: Option<f64>,
    /// The timing, or why there is none.
    pub result: Result<Timing, String>,
}

#[derive(Serialize)]
struct Json<'a> {
    spec: &'a str,
    shape: String,
    device: &'a str,
    #[serde(flatten)]
    timing: Option<Timing>,
    #[serde(skip_serializing_if = "Option::is_none")]
    floor: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<&'a String>,
}

pub fn table_heading() -> String {
    let figures = [
        "ours µs",
        "serial µs",
        "TFLOP/s",
        "peer µs",
        "tuned µs",
        "vs peer",
        "vs tuned",
    ];
    table_line("shape", figures.map(String::from), "floor", "declaration")
}

impl Row<'_> {
    pub fn json(&self) -> Result<String> {
        Ok(serde_json::to_string(&Json {
            spec: self.declaration,
            shape: self.shape.to_string(),
            device: self.device,
            timing: self.result.as_ref().ok().copied(),
            floor: self.floor,
            error: self.result.as_ref().err(),
        })?)
    }

    pub fn table(&self) -> String {
        let shape = self.shape.to_string();
        let Timing {
            ours_us,
            serial_us,
            peer_us,
            tuned_peer_us,
        } = match &self.result {
            Ok(timing) => *timing,
            Err(why) => {
                let line = table_line(&shape, ["-"; 7].map(String::from), "-", self.declaration);
                return format!("{line}\n    {}", why.replace('\n', "\n    "));
            }
        };
        let Shape { m, n, k } = self.shape;
        let flops = 2.0 * f64::from(m) * f64::from(n) * f64::from(k);
        let speed = peer_us / ours_us;
        let figures = [
            format!("{ours_us:.2}"),
            serial_us.map_or("-".to_owned(), |us| format!("{us:.2}")),
            format!("{:.1}", flops / ours_us / 1e6),
            format!("{peer_us:.2}"),
            format!("{tuned_peer_us:.2}"),
            format!("{speed:.3}"),
            format!("{:.3}", tuned_peer_us / ours_us),
        ];
        let floor = match self.floor {
            Some(floor) if speed >= floor => format!("{floor:.2} met"),
            Some(floor) => format!("{floor:.2} MISSED"),
            None => "-".to_owned(),
        };
        table_line(&shape, figures, &floor, self.declaration)
    }
}

fn table_line(shape: &str, figures: [String; 7], floor: &str, declaration: &str) -> String {
    let figures = figures.map(|figure| format!("{figure:>9}")).join(" ");
    format!("{shape:<17} {figures}  {floor:<11}  {declaration}")
}

#[cfg(test)]
mod tests {
    use super::*;

    const TIMING: Timing = Timing {
        ours_us: 10.0,
        serial_us: None,
        peer_us: 12.5,
        tuned_peer_us: 11.0,
    };

    fn row(floor: Option<f64>, result: Result<Timing, String>) -> Row<'static> {
        let shape = Shape {
            m: 1000,
            n: 2000,
            k: 500,
        };
        Row {
            declaration: "precision: bf16",
            shape,
            device: "GPU",
            floor,
            result,
        }
    }

    #[test]
    fn json_has_times_or_an_error() {
        let start = r#"{"spec":"precision: bf16","shape":"1000x2000x500","device":"GPU""#;
        assert_eq!(
            row(Some(1.1), Ok(TIMING)).json().unwrap(),
            format!(r#"{start},"ours_us":10.0,"peer_us":12.5,"tuned_peer_us":11.0,"floor":1.1}}"#)
        );
        assert_eq!(
            row(None, Err("refused".to_owned())).json().unwrap(),
            format!(r#"{start},"error":"refused"}}"#)
        );
    }

    #[test]
    fn a_serial_time_is_reported_where_there_is_one() {
        let serial_us = Some(11.5);
        let row = row(
            None,
            Ok(Timing {
                serial_us,
                ..TIMING
            }),
        );
        assert!(row.json().unwrap().contains(r#""serial_us":11.5,"#));
        assert_eq!(row.table().split_whitespace().nth(2), Some("11.50"));
    }

    #[test]
    fn the_table_gives_rates_ratios_and_the_floor() {
        let words = |floor| {
            row(Some(floor), Ok(TIMING))
                .table()
                .split_whitespace()
                .collect::<Vec<_>>()
                .join(" ")
        };
        assert_eq!(
            words(1.25),
            "1000x2000x500 10.00 - 200.0 12.50 11.00 1.250 1.100 1.25 met precision: bf16"
        );
        assert!(words(1.26).contains("1.26 MISSED"));
    }
}
