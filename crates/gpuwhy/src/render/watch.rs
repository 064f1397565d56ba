//! The lines with which the report of a recording that `gpuwhy watch` saved begins, and a watcher's lines in `monitor`.

use gpuwhy_analysis::base::durations::percent;
use gpuwhy_analysis::base::units;
use gpuwhy_analysis::watch::Trigger;
use gpuwhy_analysis::watch::explain::Watched;

use super::page::Page;
use super::steps::Line;
use crate::watch::status::{OfRank, Status};

/// Why it was saved, and what was different.
pub fn told(watched: &Watched) -> String {
    let why = match watched.trigger {
        Trigger::Peer => "Another rank saved a recording",
        Trigger::Snapshot => "A snapshot",
        Trigger::Slowdown => "A lasting slowdown",
        Trigger::SlowStep => "A slow step",
        Trigger::Hang => "A hang",
        Trigger::Killed => "A process was killed, or crashed",
        Trigger::OutOfMemory => "A request for GPU memory failed",
        Trigger::Fault => "The GPU faulted",
    };
    let is_of_one = watched.slow_steps > 0 || watched.trigger == Trigger::Killed;
    let rank = watched.rank.filter(|_| is_of_one).map_or(String::new(), |rank| format!(", on rank {rank}"));
    format!("{why}{rank}. {}", watched.message).trim_end().to_owned()
}

/// The viewer shows the same lines.
pub fn described(watched: &Watched) -> Vec<Line> {
    vec![("Saved for", vec![told(watched)]), ("Lacks", vec![watched.lacks.join(" ")])]
}

fn of_rank(page: &mut Page, counted: &OfRank, watched_ns: i64) {
    let kind = |(kind, steps): (&String, &crate::watch::status::Histogram)| {
        let usual = steps.usual_ns.map_or(String::new(), |usual_ns| format!(", usually {}", units::duration(usual_ns)));
        format!(
            "{} × {kind}: mean {}{usual}",
            units::number(steps.count),
            units::duration(steps.total_ns / steps.count.max(1) as i64)
        )
    };
    let kinds = Vec::from_iter(counted.kinds.iter().map(kind));
    page.parts("Steps", &if kinds.is_empty() { vec!["none found yet".to_owned()] } else { kinds });
    let (all_ns, mut times) = (counted.times_ns.values().sum(), Vec::from_iter(&counted.times_ns));
    times.sort_by_key(|(_, time_ns)| -**time_ns);
    let shares = times
        .into_iter()
        .filter_map(|(cause, &time_ns)| Some((cause, percent(time_ns, all_ns).filter(|&it| it >= 0.5)?)));
    let slow = counted.slow_steps.iter().map(|(cause, count)| format!("{count} × {}", cause.replace('_', " ")));
    let cost =
        percent(counted.cost_ns.values().sum(), watched_ns).map(|share| format!("about {share:.2}% of the time"));
    for (label, parts) in [
        ("The time", Vec::from_iter(shares.map(|(cause, share)| format!("{} {share:.0}%", cause.replace('_', " "))))),
        ("Slow steps", slow.collect()),
        ("Tensors", Vec::from_iter(counted.tensor_bytes.map(units::bytes))),
        ("Our cost", Vec::from_iter(cost)),
    ] {
        if !parts.is_empty() {
            page.parts(label, &parts);
        }
    }
}

pub fn status(status: &Status, width: Option<usize>) -> String {
    let (mut page, watched_ns) = (Page::new(width, false), status.updated_ns - status.started_ns);
    let saved = units::count(status.saved.values().sum(), "recording");
    let (program, pid, output) = (&status.program, status.pid, &status.output);
    page.unlabelled(&format!(
        "{program}, watched by process {pid} for {} · {saved} saved to {output}",
        units::duration(watched_ns)
    ));
    let mut ranks = Vec::from_iter(&status.ranks);
    ranks.sort_by_key(|(rank, _)| rank.parse::<u32>().unwrap_or(u32::MAX));
    for (rank, counted) in ranks {
        if rank != "none" {
            page.unlabelled(&format!("Rank {rank}"));
        }
        of_rank(&mut page, counted, watched_ns);
    }
    let findings = Vec::from_iter(
        status.findings.iter().map(|found| format!("{} would save {:.0}%", found.rule, found.saving_percent)),
    );
    if !findings.is_empty() {
        page.parts("Findings", &findings);
    }
    page.text
}
