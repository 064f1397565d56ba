//! The files and filters that every reporting command takes.

use std::collections::BTreeSet;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use gpuwhy_analysis::index::filter::{Filter, FilterError};
use gpuwhy_engine::Session;
use gpuwhy_trace::Progress;

#[derive(clap::Args)]
pub struct Input {
    /// Recordings, other tools' profiles, or folders of them; several make one run
    #[arg(value_name = "FILE", required = true)]
    pub files: Vec<PathBuf>,

    #[command(flatten)]
    pub filters: Filters,
}

#[derive(clap::Args)]
pub struct Filters {
    /// Only what is launched inside this range: NAME or NAME@DOMAIN, with * for anything
    #[arg(long, value_name = "NAME", help_heading = "Filters")]
    range: Vec<String>,

    /// Only this step, by its number in `gpuwhy stats steps`
    #[arg(long, value_name = "N", help_heading = "Filters")]
    step: Vec<usize>,

    #[command(flatten)]
    window: Window,

    /// Only this GPU, by the number that the program knew it by
    #[arg(long, value_name = "N", help_heading = "Filters")]
    device: Option<u32>,

    /// Only the processes of this rank
    #[arg(long, value_name = "N", value_parser = parse_ranks, help_heading = "Filters")]
    rank: Vec<Ranks>,
}

type Ranks = Vec<u32>;

#[derive(clap::Args)]
pub struct Window {
    /// Only from this time after the trace's start, such as 2.5s or 300ms
    #[arg(long, value_name = "TIME", value_parser = parse_time_ns, help_heading = "Filters")]
    from: Option<i64>,

    /// Only up to this time after the trace's start
    #[arg(long, value_name = "TIME", value_parser = parse_time_ns, help_heading = "Filters")]
    to: Option<i64>,
}

impl Window {
    pub fn filter(&self) -> Result<Filter, FilterError> {
        let is_backwards = self.to.is_some_and(|to| to <= self.from.unwrap_or(-1));
        if is_backwards {
            Err(FilterError::Backwards)
        } else {
            Ok(Filter { from_ns: self.from, to_ns: self.to, ..Filter::default() })
        }
    }
}

impl Filters {
    pub fn filter(&self) -> Result<Filter> {
        Ok(Filter { rank: self.one_rank()?, ..self.apart_from_ranks()?.0 })
    }

    fn ranks(&self) -> Vec<u32> {
        BTreeSet::from_iter(self.rank.iter().flatten().copied()).into_iter().collect()
    }

    fn one_rank(&self) -> Result<Option<u32>> {
        ensure!(self.ranks().len() <= 1, "only `gpuwhy whatif` takes several ranks; give --rank one number");
        Ok(self.ranks().pop())
    }

    /// With the ranks, in order.
    pub fn apart_from_ranks(&self) -> Result<(Filter, Vec<u32>)> {
        let [first, second] = self.pair_on(None)?;
        ensure!(first == second, "only `gpuwhy diff` takes two steps or two ranges; give --step and --range once each");
        Ok((first, self.ranks()))
    }

    /// For the two sides of a comparison. What is given once holds for both.
    pub fn pair(&self) -> Result<[Filter; 2]> {
        self.pair_on(self.one_rank()?)
    }

    fn pair_on(&self, rank: Option<u32>) -> Result<[Filter; 2]> {
        ensure!(
            self.range.len().max(self.step.len()) <= 2,
            "give --step and --range at most twice each, for `gpuwhy diff`"
        );
        let both = Filter { device: self.device, rank, ..self.window.filter()? };
        Ok([
            Filter { range: self.range.first().cloned(), step: self.step.first().copied(), ..both },
            Filter { range: self.range.last().cloned(), step: self.step.last().copied(), ..both },
        ])
    }
}

impl Input {
    pub fn session(&self, progress: &Progress) -> Result<Session> {
        Ok(Session::new(self.files.clone(), self.filters.filter()?, progress))
    }

    /// Asks under a progress bar.
    pub fn ask<T>(&self, question: impl FnOnce(&Session) -> Result<T>) -> Result<T> {
        crate::progress::with_bar(|progress| question(&self.session(progress)?))
    }
}

/// `3`, or `0-2,5`.
fn parse_ranks(text: &str) -> Result<Ranks, String> {
    const MOST_RANKS: u32 = 1 << 20;
    let run = |run: &str| {
        let (first, last) = run.split_once('-').unwrap_or((run, run));
        let (first, last) = (first.parse::<u32>().ok()?, last.parse::<u32>().ok()?);
        (last.checked_sub(first)? < MOST_RANKS).then_some(first..=last)
    };
    let runs = text.split(',').map(run).collect::<Option<Vec<_>>>();
    Ok(runs.ok_or("expected a rank's number, such as 3")?.into_iter().flatten().collect())
}

/// A number with a unit; seconds if it has none.
pub fn parse_time_ns(text: &str) -> Result<i64, String> {
    let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let unit_ns = match unit {
        "ns" => Some(1.0),
        "us" | "µs" | "μs" => Some(1e3),
        "ms" => Some(1e6),
        "" | "s" => Some(1e9),
        "m" | "min" => Some(60e9),
        "h" => Some(3600e9),
        _ => None,
    };
    let time_ns = number.trim().parse::<f64>().ok().zip(unit_ns).map(|(number, unit_ns)| number * unit_ns);
    let valid = time_ns.filter(|time_ns| (0.0..1e18).contains(time_ns));
    valid.map(|time_ns| time_ns.round() as i64).ok_or("expected a time such as 10, 2.5s, 300ms, 40us or 5min".into())
}

pub fn parse_percent(text: &str) -> Result<f64, &'static str> {
    let number = text.trim_end_matches('%').trim().parse::<f64>().ok();
    number.filter(|number| number.is_finite() && *number >= 0.0).ok_or("expected a percentage such as 3% or 0.5")
}

#[cfg(test)]
mod tests {
    use super::parse_time_ns;

    #[test]
    fn times_take_units_and_default_to_seconds() {
        for (text, ns) in
            [("2", 2_000_000_000), ("1.5ms", 1_500_000), ("40 µs", 40_000), ("7ns", 7), ("1min", 60_000_000_000)]
        {
            assert_eq!(parse_time_ns(text), Ok(ns));
        }
        for text in ["", "ms", "-1", "1,5s", "3 parsecs", "inf", "nan"] {
            assert!(parse_time_ns(text).is_err(), "{text}");
        }
    }
}
