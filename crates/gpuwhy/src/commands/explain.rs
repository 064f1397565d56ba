//! `gpuwhy explain`: what a kernel's name, or a word that gpuwhy prints, means.

use std::io::Write;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use gpuwhy_analysis::glossary::{self, Entry};
use gpuwhy_analysis::index::filter::Filter;
use gpuwhy_analysis::names::{self, Basis, Explanation, Fact, Family, Library};
use gpuwhy_analysis::stats::kernels;
use gpuwhy_engine::{Clocks, Session};
use serde::Serialize;

use crate::ask::{Asker, Page};
use crate::render::{self, PageFormat, text};

/// Say what a kernel is from its name, or what a term of gpuwhy's means
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  gpuwhy explain ampere_sgemm_64x64_tn\n  \
    gpuwhy explain 'reduce<MeanOps, float>' --in train.gpuwhy\n  gpuwhy explain pageable")]
pub struct Args {
    /// A kernel's name, mangled or not, whole or cut short; or a term, a heading or a JSON key
    #[arg(required_unless_present = "list")]
    name: Vec<String>,
    /// Look NAME up among this trace's kernels, so that the short name from a table will do
    #[arg(long = "in", value_name = "FILE", conflicts_with = "list")]
    trace: Option<PathBuf>,
    /// List the terms that can be explained
    #[arg(long, conflicts_with = "name")]
    list: bool,
    /// The form of the output
    #[arg(short, long, value_enum, default_value_t)]
    format: PageFormat,
}

/// A term has the keys that every answer has, and its own.
#[derive(Serialize)]
struct Term<'a> {
    short_name: &'a str,
    family: Family,
    library: Option<Library>,
    facts: [Fact; 1],
    #[serde(flatten)]
    entry: &'a Entry,
}

const WIDEST_TOKEN: usize = 28;

pub fn run(args: &Args) -> Result<()> {
    let width = render::terminal_width(std::io::stdout()).unwrap_or(render::PLAIN_WIDTH).clamp(40, 120);
    let session = args.trace.as_ref().map(Session::whole);
    let (name, remark) = whole_name(args, session.as_ref())?;
    remark.into_iter().for_each(render::say);
    render::to_stdout(|out| write(out, args, &name, width))
}

pub fn answer(args: &Args, asker: &Asker) -> Result<Page> {
    let session = args.trace.clone().map(|path| asker.session(&[path], Filter::default())).transpose()?;
    let ((name, remark), mut text) = (whole_name(args, session.as_deref())?, Vec::new());
    write(&mut text, args, &name, render::PLAIN_WIDTH)?;
    Page::new(String::from_utf8(text)? + &remark.unwrap_or_default(), &())
}

fn write(out: &mut dyn Write, args: &Args, name: &str, width: usize) -> Result<()> {
    if args.list {
        return match args.format {
            PageFormat::Json => render::write_json(out, &Vec::from_iter(glossary::entries())),
            PageFormat::Table => write_list(out, width),
        };
    }
    let kernel = names::explain(name);
    let entry = glossary::look_up(name).filter(|_| kernel.library.is_none() && args.trace.is_none());
    match (args.format, &entry) {
        (PageFormat::Json, None) => render::write_json(out, &kernel),
        (PageFormat::Json, Some(entry)) => render::write_json(out, &term(entry)),
        (PageFormat::Table, None) => write_kernel(out, &kernel, width),
        (PageFormat::Table, Some(entry)) => {
            writeln!(out, "{}", entry.term)?;
            write_beside(out, "", 2, &entry.definition, width)
        }
    }
}

/// A short name has lost the namespace that tells whose kernel it is. The remark is for one that several kernels have.
fn whole_name(args: &Args, session: Option<&Session>) -> Result<(String, Option<String>)> {
    // So that `gpuwhy explain host time` needs no quotes.
    let shown = args.name.join(" ");
    ensure!(
        args.list || !shown.trim().is_empty(),
        "the name is empty; give a kernel's name or a term, as in `gpuwhy explain busy`"
    );
    let Some(session) = session else { return Ok((shown, None)) };
    let mut found = kernels::shown_as(session.trace(Clocks::AsRecorded)?.scope(), &shown);
    ensure!(
        !found.is_empty(),
        "no kernel in {0} is called {shown}; `gpuwhy stats kernels {0}` lists them",
        session.paths()[0].display()
    );
    let remark = format!("{} kernels have this name; this is the one with the most time", found.len());
    let remark = (found.len() > 1).then_some(remark);
    Ok((found.swap_remove(0).name, remark))
}

fn term(entry: &Entry) -> Term<'_> {
    let meaning = entry.definition.clone();
    let facts = [Fact { token: entry.term.to_owned(), meaning, basis: Basis::Documented, link: None }];
    Term { short_name: entry.term, family: Family::Unknown, library: None, facts, entry }
}

fn write_list(out: &mut dyn Write, width: usize) -> Result<()> {
    let entries: Vec<_> = glossary::entries().collect();
    for group in entries.chunk_by(|a, b| a.kind == b.kind) {
        let mut terms: Vec<_> = group.iter().map(|entry| entry.term).collect();
        terms.sort_by_key(|term| term.to_lowercase());
        write_beside(out, group[0].kind, 9, &terms.join(", "), width)?;
    }
    Ok(())
}

fn write_kernel(out: &mut dyn Write, kernel: &Explanation, width: usize) -> Result<()> {
    writeln!(out, "{}", text::printable(&kernel.short_name))?;
    write_beside(out, "", 2, &kernel.summary, width)?;
    writeln!(out, "\nFamily   {}", kernel.family.as_str())?;
    writeln!(out, "Library  {}\n", kernel.library.map_or("unknown", Library::as_str))?;
    if kernel.library.is_none() {
        let advice = "For a short name from a table, add `--in FILE`. For a term, see `gpuwhy explain --list`.";
        return write_beside(out, "", 0, advice, width);
    }

    let lengths = kernel.facts.iter().map(|fact| fact.token.chars().count());
    let indent = lengths.filter(|&length| length <= WIDEST_TOKEN.min(width / 3)).max().unwrap_or(0) + 2;
    let mut links = Vec::new();
    for fact in &kernel.facts {
        links.extend(fact.link.filter(|link| !links.contains(link)));
        let basis = match links.iter().position(|link| Some(*link) == fact.link) {
            Some(index) => format!("documented [{}]", index + 1),
            None => "inferred".to_owned(),
        };
        write_beside(out, &fact.token, indent, &format!("{} ({basis})", fact.meaning), width)?;
    }
    if !kernel.undecoded.is_empty() {
        writeln!(out)?;
        write_beside(out, "Not decoded", 13, &kernel.undecoded.join(" "), width)?;
    }
    for (index, link) in links.iter().enumerate() {
        writeln!(out, "{}[{}] {link}", if index == 0 { "\n" } else { "" }, index + 1)?;
    }
    Ok(())
}

/// Wraps `paragraph` to the right of `label`, or below it if the label is too long.
fn write_beside(out: &mut dyn Write, label: &str, indent: usize, paragraph: &str, width: usize) -> Result<()> {
    let label = text::printable(label);
    let mut label = label.as_ref();
    if !label.is_empty() && label.chars().count() + 2 > indent {
        writeln!(out, "{}", std::mem::take(&mut label))?;
    }
    for line in text::wrap(paragraph, width - indent) {
        writeln!(out, "{:indent$}{line}", std::mem::take(&mut label))?;
    }
    Ok(())
}
