//! Serves a watcher's [`Status`] to Prometheus. Every label is a number or a word of ours, and none comes from the program.

use std::fmt::Write;
use std::net::{Ipv4Addr, SocketAddr, TcpListener, ToSocketAddrs};
use std::path::Path;

use anyhow::Result;
use axum::Router;
use axum::http::header::CONTENT_TYPE;
use axum::routing::get;
use gpuwhy_capture::format::metrics;

use super::status::{BUCKETS, FIRST_BUCKET_NS, OfRank, Status};

/// A port by itself, with or without a colon, is one of the loopback address.
pub fn parse_address(text: &str) -> Result<SocketAddr, String> {
    let of_port = text.trim_start_matches(':').parse::<u16>().ok().map(|port| (Ipv4Addr::LOCALHOST, port).into());
    let address = of_port.or_else(|| text.to_socket_addrs().ok()?.next());
    address.ok_or("expected a port such as 9400, or an address such as 0.0.0.0:9400".to_owned())
}

/// Runs until the process is stopped.
pub fn serve(listener: TcpListener, folder: &Path) -> Result<()> {
    let folder = folder.to_owned();
    let answer = move || async move {
        ([(CONTENT_TYPE, "text/plain; version=0.0.4")], exposition(&Status::read(&folder).unwrap_or_default()))
    };
    let app = Router::new().route("/metrics", get(answer));
    listener.set_nonblocking(true)?;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    runtime.block_on(async { Ok(axum::serve(tokio::net::TcpListener::from_std(listener)?, app).await?) })
}

/// What follows a family's name, and the value.
type Samples = Vec<(String, f64)>;

fn seconds(time_ns: i64) -> f64 {
    time_ns as f64 / 1e9
}

fn of_ranks(status: &Status, label: &str, values: impl Fn(&OfRank) -> Vec<(&str, f64)>) -> Samples {
    let mut samples = Samples::new();
    for (rank, counted) in &status.ranks {
        let other = |value: &str| if label.is_empty() { String::new() } else { format!(",{label}=\"{value}\"") };
        samples.extend(
            values(counted).into_iter().map(|(of, value)| (format!("{{rank=\"{rank}\"{}}}", other(of)), value)),
        );
    }
    samples
}

fn histograms(status: &Status) -> Samples {
    let mut samples = Samples::new();
    for (rank, (kind, histogram)) in
        status.ranks.iter().flat_map(|(rank, it)| it.kinds.iter().map(move |it| (rank, it)))
    {
        let (labels, mut below) = (format!("rank=\"{rank}\",kind=\"{kind}\""), 0);
        for bucket in 0..BUCKETS {
            below += histogram.buckets[bucket];
            samples.push((format!("_bucket{{{labels},le=\"{}\"}}", seconds(FIRST_BUCKET_NS << bucket)), below as f64));
        }
        samples.push((format!("_bucket{{{labels},le=\"+Inf\"}}"), histogram.count as f64));
        samples.push((format!("_sum{{{labels}}}"), seconds(histogram.total_ns)));
        samples.push((format!("_count{{{labels}}}"), histogram.count as f64));
    }
    samples
}

fn exposition(status: &Status) -> String {
    let mut text = String::new();
    let mut family = |name: &str, help: &str, samples: Samples| {
        let kind = match name {
            "step_seconds" => "histogram",
            _ if name.ends_with("_total") => "counter",
            _ => "gauge",
        };
        let _ = writeln!(text, "# HELP gpuwhy_{name} {help}\n# TYPE gpuwhy_{name} {kind}");
        samples.into_iter().for_each(|(rest, value)| _ = writeln!(text, "gpuwhy_{name}{rest} {value}"));
    };
    family(
        "step_seconds",
        "The lengths of steps, without the time in which the program had nothing to do.",
        histograms(status),
    );
    let times =
        of_ranks(status, "cause", |it| it.times_ns.iter().map(|(cause, &ns)| (&**cause, seconds(ns))).collect());
    family("cause_seconds_total", "What the host's time in steps went to.", times);
    let idle = of_ranks(status, "", |it| vec![("", seconds(it.idle_ns))]);
    family("idle_seconds_total", "The time between steps in which the program had nothing to do.", idle);
    let slow =
        of_ranks(status, "cause", |it| it.slow_steps.iter().map(|(cause, &count)| (&**cause, count as f64)).collect());
    family("slow_steps_total", "Steps that were far slower than their kind, whether or not they were saved.", slow);
    let tensors = of_ranks(status, "", |it| Vec::from_iter(it.tensor_bytes.map(|bytes| ("", bytes as f64))));
    family("tensor_bytes", "In use in PyTorch's allocator at the end of the last step.", tensors);
    let cost = of_ranks(status, "part", |it| it.cost_ns.iter().map(|(part, &ns)| (&**part, seconds(ns))).collect());
    family(
        "overhead_seconds_total",
        "What watching has cost. That of windows is measured, and the rest estimated.",
        cost,
    );

    // A rule may have several findings, and the first is its largest.
    let is_first = |&(place, found): &(usize, &super::status::Finding)| {
        status.findings[..place].iter().all(|it| it.rule != found.rule)
    };
    let findings =
        || status.findings.iter().enumerate().filter(is_first).map(|(_, it)| (format!("{{rule=\"{}\"}}", it.rule), it));
    let shares = findings().map(|(labels, found)| (labels, found.saving_percent / 100.0)).collect();
    family(
        "finding_saving_ratio",
        "The share of the time that a fix would save, from the latest traced steps.",
        shares,
    );
    let savings = findings().filter_map(|(labels, found)| Some((labels, seconds(found.saving_ns?)))).collect();
    family("finding_saving_seconds", "What a fix would save in each step.", savings);

    let counts = |label: &str, counts: &std::collections::BTreeMap<String, u64>| {
        counts.iter().map(|(of, &count)| (format!("{{{label}=\"{of}\"}}"), count as f64)).collect()
    };
    family("recordings_total", "Recordings that were saved.", counts("trigger", &status.saved));
    family("skipped_triggers_total", "Triggers that gave no recording.", counts("reason", &status.skipped));
    family(
        "recordings_bytes",
        "The size of the recordings that are kept.",
        vec![(String::new(), status.saved_bytes as f64)],
    );
    family(
        "updated_timestamp_seconds",
        "When these figures were taken.",
        vec![(String::new(), seconds(status.updated_ns))],
    );
    for (metric, values) in metrics::ALL.iter().filter_map(|metric| Some((metric, status.gauges.get(metric.name)?))) {
        let (suffix, factor) = match metric.unit {
            "%" => ("_ratio", 0.01),
            "B" => ("_bytes", 1.0),
            "B/s" => ("_bytes_per_second", 1.0),
            "MHz" => ("_hertz", 1e6),
            "W" => ("_watts", 1.0),
            "°C" => ("_celsius", 1.0),
            _ => ("", 1.0),
        };
        let samples = values.iter().map(|(gpu, value)| (format!("{{gpu=\"{gpu}\"}}"), value * factor)).collect();
        family(
            &format!("gpu_{}{suffix}", metric.name.trim_end_matches("_percent")),
            &metric.meaning.replace("100 while", "1 while"),
            samples,
        );
    }
    text
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_a_named_host_leaves_the_loopback_address() {
        let parsed = ["9400", ":9400", "0.0.0.0:9400", "[::1]:1", "70000", "here"].map(super::parse_address);
        let shown = parsed.map(|address| address.map_or("refused".to_owned(), |address| address.to_string()));
        assert_eq!(shown, ["127.0.0.1:9400", "127.0.0.1:9400", "0.0.0.0:9400", "[::1]:1", "refused", "refused"]);
    }
}
