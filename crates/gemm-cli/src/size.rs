//! The size of a launch: its shape, and its batches or groups.

use std::fmt;

use anyhow::{Result, bail, ensure};
use clap::value_parser;
use gemm_check::{Case, Gather, Placement, uneven_ends};
use gemm_dsl::{Batch, Shape, Size, Spec, has_leading_zero};

const DEFAULT_BATCHES: u32 = 4;
/// The checker lists every batch on the host.
const MAX_BATCHES: i64 = 1 << 20;

#[derive(clap::Args, Clone, Default)]
pub struct BatchOptions {
    /// The batches of a `strided` declaration, or the experts of a `grouped` or `grouped_k` one [default: 4]
    #[arg(long, visible_alias = "experts", value_name = "COUNT",
        value_parser = value_parser!(u32).range(..=MAX_BATCHES))]
    pub batches: Option<u32>,
    /// The rows of each expert, or its K under `grouped_k`, as in 3,0,17 [default: seeded and uneven, with M or K in all]
    #[arg(long, value_name = "ROWS,...", value_delimiter = ',', value_parser = group_rows)]
    pub groups: Vec<u32>,
    /// The rows of `a` that `gather: a` picks from, at random [default: M]
    #[arg(long, visible_alias = "tokens", value_name = "COUNT",
        value_parser = value_parser!(u32).range(..=i64::from(Shape::MAX_DIMENSION)))]
    pub source_rows: Option<u32>,
}

fn group_rows(text: &str) -> Result<u32> {
    let text = text.trim();
    ensure!(
        !has_leading_zero(text),
        "it has a leading zero. Commas part the experts, so write 1,024 rows as 1024"
    );
    Ok(text.parse()?)
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Problem {
    /// For groups, M counts the rows of them all, or K their depths.
    pub shape: Shape,
    pub batches: Batches,
    /// The rows of `a`, if it is gathered from.
    pub source_rows: Option<u32>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Batches {
    Single,
    Strided(u32),
    Grouped {
        /// They never fall, and none is past M or K.
        ends: &'static [i32],
        share_k: bool,
        is_seeded: bool,
    },
}

impl BatchOptions {
    pub fn are_given(&self) -> bool {
        self.batches.is_some() || !self.groups.is_empty() || self.source_rows.is_some()
    }

    /// Refuses an option that none of the declarations would use.
    pub fn check_use<'a>(&self, specs: impl IntoIterator<Item = &'a Spec>) -> Result<()> {
        let (modes, gather): (Vec<_>, Vec<_>) =
            specs.into_iter().map(|it| (it.batch, it.gathers)).unzip();
        ensure!(
            self.source_rows.is_none() || gather.contains(&true),
            "--source-rows (or --tokens) needs a declaration with `gather: a`"
        );
        ensure!(
            self.groups.is_empty() || modes.iter().any(|mode| mode.has_groups()),
            "--groups needs a declaration with `batch: grouped`"
        );
        ensure!(
            self.batches.is_none() || modes.iter().any(|&mode| mode != Batch::Single),
            "--batches (or --experts) needs a declaration with `batch: strided` or `batch: grouped`"
        );
        let groups = self.groups.len();
        match self.batches {
            Some(count) if groups > 0 && groups != count as usize => {
                bail!("--groups has {groups} experts, and --batches (or --experts) says {count}")
            }
            _ => Ok(()),
        }
    }

    pub fn problem(&self, spec: &Spec, shape: Shape, seed: u64) -> Result<Problem> {
        check_shape(spec, shape)?;
        let count = self.batches.unwrap_or(DEFAULT_BATCHES);
        let share_k = spec.batch == Batch::GroupedK;
        let (name, total) = if share_k {
            ("K", shape.k)
        } else {
            ("M", shape.m)
        };
        let batches = match spec.batch {
            Batch::Single => Batches::Single,
            Batch::Strided => Batches::Strided(count),
            Batch::Grouped | Batch::GroupedK if self.groups.is_empty() => Batches::Grouped {
                ends: uneven_ends(total, count as usize, seed).leak(),
                share_k,
                is_seeded: true,
            },
            Batch::Grouped | Batch::GroupedK => {
                let rows = self.groups.iter().map(|&it| u64::from(it)).sum::<u64>();
                ensure!(
                    rows <= total.into(),
                    "--groups has {rows} rows in all, and {name} is {total}: {name} counts the rows of every group"
                );
                self.check_commas(u64::from(total) - rows)?;
                let ends = self.groups.iter().scan(0, |end, &rows| {
                    *end += rows as i32;
                    Some(*end)
                });
                Batches::Grouped {
                    ends: Vec::from_iter(ends).leak(),
                    share_k,
                    is_seeded: false,
                }
            }
        };
        let source_rows = spec.gathers.then(|| self.source_rows.unwrap_or(shape.m));
        Ok(Problem {
            shape,
            batches,
            source_rows,
        })
    }

    /// Refuses two groups that could be one, written with a comma for its thousands, unless M has too
    /// few spare rows for that or the count of experts is stated.
    fn check_commas(&self, spare_rows: u64) -> Result<()> {
        for &[first, second] in self.groups.array_windows() {
            let could_be_one = (1..1000).contains(&first)
                && (100..1000).contains(&second)
                && 999 * u64::from(first) <= spare_rows;
            ensure!(
                !could_be_one || self.batches.is_some(),
                "in --groups, {first},{second} could be one expert or two: write {first}{second} for one, \
                 or add --experts {} for two",
                self.groups.len()
            );
        }
        Ok(())
    }
}

impl Problem {
    pub fn single(shape: Shape) -> Self {
        let batches = Batches::Single;
        Self {
            shape,
            batches,
            source_rows: None,
        }
    }

    pub fn size(self) -> Size {
        let batches = match self.batches {
            Batches::Single => 1,
            Batches::Strided(count) => count,
            Batches::Grouped { ends, .. } => ends.len() as u32,
        };
        let shape = self.shape;
        Size { shape, batches }
    }

    /// The rows of each batch, or of each expert's group.
    pub fn rows(self) -> Vec<u32> {
        let Batches::Grouped { ends, .. } = self.batches else {
            return vec![self.shape.m; self.size().batches as usize];
        };
        let starts = [0].iter().chain(ends);
        let rows = |(start, end): (&i32, &i32)| end.abs_diff(*start);
        starts.zip(ends).map(rows).collect()
    }

    pub fn total_rows(self) -> f64 {
        self.rows().into_iter().map(u64::from).sum::<u64>() as f64
    }

    /// What each batch or expert multiplies, unless it writes nothing.
    pub fn shapes(self) -> impl Iterator<Item = Shape> {
        let shape = move |rows| match self.shares_k() {
            true => Shape {
                k: rows,
                ..self.shape
            },
            false => Shape {
                m: rows,
                ..self.shape
            },
        };
        self.rows().into_iter().map(shape).filter(|it| it.m > 0)
    }

    pub fn multiplications(self) -> f64 {
        let of_batch = |Shape { m, n, k }| f64::from(m) * f64::from(n) * f64::from(k);
        self.shapes().map(of_batch).sum()
    }

    pub fn shares_k(self) -> bool {
        matches!(self.batches, Batches::Grouped { share_k: true, .. })
    }

    pub fn is_grouped(self) -> bool {
        matches!(self.batches, Batches::Grouped { .. })
    }

    /// With dense matrices.
    pub fn case(self) -> Case {
        let case = Case::new(self.shape)
            .all(Placement::default())
            .gather(Gather {
                source_rows: self.source_rows,
                stays_inside: true,
            });
        match self.batches {
            Batches::Grouped { ends, .. } => case.group_ends(ends),
            _ => case.batches(self.size().batches),
        }
    }

    /// Its batches or groups in words, unless it is a single product.
    pub fn batches_in_words(self) -> Option<impl fmt::Display> {
        let (count, rows) = (self.size().batches, self.rows());
        let batches = match self.batches {
            Batches::Single => None,
            Batches::Strided(_) => Some(format!("{count} batches")),
            Batches::Grouped { is_seeded, .. } => {
                let origin = if is_seeded {
                    "seeded uneven"
                } else {
                    "the given"
                };
                let [least, most] =
                    [rows.iter().min(), rows.iter().max()].map(|it| it.unwrap_or(&0));
                let total = self.total_rows();
                Some(format!(
                    "{count} experts, with {origin} groups of {least} to {most} rows, {total} in all"
                ))
            }
        };
        let source = (self.source_rows).map(|rows| format!("`a` is gathered from {rows} rows"));
        batches
            .into_iter()
            .chain(source)
            .reduce(|first, second| format!("{first}; {second}"))
    }
}

/// Refuses a shape that none of the declaration's kernels can run.
pub fn check_shape(spec: &Spec, shape: Shape) -> Result<()> {
    if let Some(fault) = spec.shape_fault(shape) {
        bail!(fault);
    }
    Ok(())
}
