//! `gpuwhy report`: the one-screen answer.

use anyhow::Result;
use gpuwhy_analysis::report::report;

use crate::input::Input;
use crate::large_job::report_by_sample;
use crate::progress;
use crate::render::{self, PageFormat};

/// Sum up a trace on one screen
#[derive(clap::Args)]
#[command(after_help = "Example:\n  gpuwhy report train.gpuwhy --range step")]
pub struct Args {
    /// The form of the output
    #[arg(short, long, value_enum, default_value_t)]
    format: PageFormat,
    /// Show kernels' whole names
    #[arg(long)]
    full_names: bool,
    #[command(flatten)]
    input: Input,
}

pub fn run(args: &Args) -> Result<()> {
    let filter = args.input.filters.filter()?;
    let sampled = progress::with_bar(|progress| report_by_sample(&args.input.files, &filter, progress))?;
    let report = sampled.map_or_else(|| args.input.with_one_clock(|scope| Ok(report(scope))), Ok)?;
    render::to_stdout(|out| match args.format {
        PageFormat::Json => {
            render::warn(&report.summary.warnings);
            render::write_json(out, &report)
        }
        PageFormat::Table => {
            let width = render::terminal_width(std::io::stdout());
            Ok(out.write_all(render::report::page(&report, width, args.full_names)?.as_bytes())?)
        }
    })
}
