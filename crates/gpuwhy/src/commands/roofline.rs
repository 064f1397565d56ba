//! `gpuwhy roofline`: the kernels that have counters, or else the operators that have shapes, drawn under the GPU's roofs.

use anyhow::{Result, ensure};
use gpuwhy_engine::Session;

use crate::input::Input;
use crate::render;

/// Draw a roofline, as SVG on standard output
#[derive(clap::Args)]
#[command(after_help = "Example:\n  gpuwhy roofline kernels.gpuwhy > roofline.svg")]
pub struct Args {
    /// The form of the output
    #[arg(short, long, value_enum, default_value = "svg")]
    format: Format,
    #[command(flatten)]
    input: Input,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Svg,
    Json,
}

pub fn run(args: &Args) -> Result<()> {
    let found = args.input.ask(Session::roofline)?;
    render::say_notes(&found.notes);
    render::to_stdout(|out| match args.format {
        Format::Json => render::write_json(out, &found),
        Format::Svg => {
            ensure!(
                found.value.can_be_drawn(),
                "no kernel here has counters of its arithmetic and its bytes, and no operator has shapes; \
                 record with `gpuwhy kernel`, or a PyTorch program with `gpuwhy run` or torch.profiler and record_shapes=True"
            );
            Ok(out.write_all(render::roofline::svg(&found.value).as_bytes())?)
        }
    })
}
