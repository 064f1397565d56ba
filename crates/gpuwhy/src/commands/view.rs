//! `gpuwhy view`: the trace in a browser, or in one HTML file.

use std::path::PathBuf;

use anyhow::Result;
use gpuwhy_analysis::base::units;
use gpuwhy_engine::Clocks;

use crate::input::Input;
use crate::viewer::{View, browser, server, standalone};
use crate::{output, progress, render};

/// Explore a trace in a browser
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  gpuwhy view train.gpuwhy\n  gpuwhy view train.gpuwhy --html train.html")]
pub struct Args {
    /// Listen on this port of 127.0.0.1 [default: any free one]
    #[arg(long, value_name = "N", conflicts_with = "html")]
    port: Option<u16>,
    /// Only print the address
    #[arg(long, conflicts_with = "html")]
    no_open: bool,
    /// Write one file that opens without gpuwhy, and serve nothing
    #[arg(long, value_name = "OUT.html")]
    html: Option<PathBuf>,
    /// Cut the file's timeline to this many events; its overview and tables still cover everything
    #[arg(long, value_name = "N", default_value_t = 50_000, requires = "html")]
    #[arg(value_parser = clap::value_parser!(u32).range(1..=1_000_000))]
    max_events: u32,
    /// Put the text of source lines and SASS instructions into the file, which otherwise has only their places
    #[arg(long, requires = "html")]
    with_source: bool,
    /// Replace the file if it exists
    #[arg(long, requires = "html")]
    force: bool,
    /// Add a page that compares the trace with this earlier run, as `gpuwhy diff` does; may be given more than once
    #[arg(long, value_name = "RUN")]
    before: Vec<PathBuf>,
    #[command(flatten)]
    input: Input,
}

pub fn run(args: &Args) -> Result<()> {
    let Some(path) = &args.html else {
        // A port that is taken shows at once, not after the files are read.
        let listener = server::listen(args.port.unwrap_or(0))?;
        let view = progress::with_bar(|progress| View::open(args.input.session(progress)?, &args.before, progress))?;
        return server::serve(listener, view, |address| browser::announce(address, !args.no_open));
    };
    let inputs = [&args.input.files[..], &args.before].concat();
    let ((cut, lacks_source, is_filtered), bytes) = output::write_file(path, &inputs, args.force, |out| {
        progress::with_bar(|progress| {
            let session = args.input.session(progress)?;
            let session = if args.with_source { session } else { session.without_source() };
            // The file has every page, and some need the whole run.
            session.trace(Clocks::Aligned)?;
            let view = View::open(session, &args.before, progress)?;
            progress.begin("Analysing", 0);
            let filter = view.session.filter();
            let is_filtered = filter.from_ns.or(filter.to_ns).is_some() || filter.rank.or(filter.device).is_some();
            Ok((
                standalone::write(view, args.max_events as usize, out)?,
                view.session.has_left_out_source(),
                is_filtered,
            ))
        })
    })?;
    let holds = match cut.events < cut.all_events {
        true => format!(
            "{} of {}, from {} to {}; --max-events, --from and --to change that",
            units::number(cut.events as u64),
            units::count(cut.all_events as u64, "event"),
            units::moment(cut.from_ns),
            units::moment(cut.to_ns),
        ),
        false if is_filtered => format!("the {} that the filters select", units::count(cut.events as u64, "event")),
        false => format!("all {}", units::count(cut.events as u64, "event")),
    };
    let source = if lacks_source { " Source text and SASS are left out; --with-source adds them." } else { "" };
    render::say(format_args!(
        "wrote {} ({}). Its timeline holds {holds}.{source}",
        path.display(),
        units::bytes(bytes)
    ));
    Ok(())
}
