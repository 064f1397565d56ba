//! `gpuwhy report`: the one-screen answer.

use anyhow::Result;
use gpuwhy_engine::Session;

use crate::ask::{Asker, Page};
use crate::input::Input;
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
    let report = args.input.ask(Session::report)?;
    render::to_stdout(|out| match args.format {
        PageFormat::Json => {
            render::say_notes(&report.notes);
            render::write_json(out, &report)
        }
        PageFormat::Table => {
            let width = render::terminal_width(std::io::stdout());
            Ok(out.write_all(render::report::page(&report.value, width, args.full_names).as_bytes())?)
        }
    })
}

pub fn answer(args: &Args, asker: &Asker) -> Result<Page> {
    let report = asker.open(&args.input)?.report()?;
    Page::new(render::report::page(&report.value, None, args.full_names), &report)
}
