//! A report's errors, and what a check covered, as paragraphs.

use gpuwhy_analysis::base::units;
use gpuwhy_analysis::errors::{CallFrame, Check, ErrorSite, GpuError};
use gpuwhy_analysis::index::origins::{CodeOwner, file_name};
use gpuwhy_trace::capitalised;
use gpuwhy_trace::format::keys::error;

const MOST_FRAMES: usize = 6;
const MOST_KERNELS: usize = 3;

/// `in reverse at bugs.cu:27`.
fn whereabouts(place: &ErrorSite) -> String {
    let kernel = place.kernel.as_ref().map(|kernel| format!("in {kernel}"));
    let line = match (&place.file, place.line, place.offset) {
        (Some(file), Some(line), _) => Some(format!("at {}:{line}", file_name(file))),
        (.., Some(offset)) => Some(format!("at offset {offset:#x}")),
        _ => place.origin.as_ref().filter(|_| place.thread.is_none()).map(|origin| format!("in {origin}")),
    };
    Vec::from_iter(kernel.into_iter().chain(line)).join(" ")
}

fn thread(place: &ErrorSite) -> Option<String> {
    let [block, thread] = [place.block?, place.thread?].map(|[x, y, z]| format!("({x}, {y}, {z})"));
    Some(format!("block {block}, thread {thread}"))
}

/// `step 12, backward pass, module Linear_3, operator aten::linear`.
fn during(place: &ErrorSite) -> Option<String> {
    let pass =
        |pass: &String| if pass == "optimizer" { "the optimizer".to_owned() } else { format!("the {pass} pass") };
    let parts = [
        place.step.map(|step| format!("step {}", units::number(step))),
        place.pass.as_ref().map(pass),
        place.module.as_ref().map(|module| format!("module {module}")),
        place.operator.as_ref().map(|operator| format!("operator {operator}")),
    ];
    Some(Vec::from_iter(parts.into_iter().flatten()).join(", ")).filter(|parts| !parts.is_empty())
}

/// The user's frames, from the call outwards; or, with none, the innermost that have names.
fn stack(place: &ErrorSite) -> Option<String> {
    let least = place.stack.iter().map(|frame| frame.owner).max()?.min(CodeOwner::Package);
    let is_plumbing = |module: &String| ["libgpuwhy-", "libsanitizer", "libcuda."].iter().any(|it| module.contains(it));
    let is_shown = |frame: &&CallFrame| frame.owner >= least && !frame.module.as_ref().is_some_and(is_plumbing);
    let is_wrapper =
        |frame: &&CallFrame| place.kernel.as_ref().and_then(|name| name.split('<').next()) == Some(&frame.function);
    let shown = |frame: &CallFrame| match (&frame.file, frame.line) {
        (Some(file), Some(line)) => format!("{}:{line} ({})", file_name(file), frame.function),
        _ => frame.function.clone(),
    };
    // A frame with no line, inside those with one, is a launcher that something generated.
    let has_lines = place.stack.iter().filter(is_shown).any(|frame| frame.line.is_some());
    let frames = place
        .stack
        .iter()
        .filter(is_shown)
        .skip_while(|frame| is_wrapper(frame) || (has_lines && frame.line.is_none()));
    Some(Vec::from_iter(frames.take(MOST_FRAMES).map(shown)).join(" ← ")).filter(|line| !line.is_empty())
}

/// Its heading comes first.
pub fn paragraphs(found: &GpuError) -> Vec<String> {
    let place = &found.place;
    let times = match (found.count, found.count_is_at_least) {
        (..=1, _) => String::new(),
        (count, is_at_least) => format!(", {}{} times", if is_at_least { "over " } else { "" }, units::number(count)),
    };
    let rank = found.rank.map_or(String::new(), |rank| format!(", on rank {rank}"));
    let mut lines = vec![format!("{} {}", found.kind, whereabouts(place)).trim_end().to_owned() + &times + &rank];
    lines.extend(place.source.as_ref().map(|source| format!("│ {source}")));
    let allocated =
        found.related.iter().find(|other| other.role == error::ALLOCATED).map(|other| whereabouts(&other.place));
    let allocated = allocated.filter(|at| !at.is_empty()).map_or(String::new(), |at| format!(" allocated {at}"));
    let first = thread(place)
        .map_or(String::new(), |thread| format!(" {} in {thread}.", if found.count > 1 { "First" } else { "It is" }));
    lines.push(format!("{}{allocated}.{first}", capitalised(&found.message)));
    lines.extend(during(place).map(|during| format!("In {during}.")));
    lines.extend(found.memory.iter().flat_map(super::memory::paragraphs));
    for other in found.related.iter().filter(|other| other.role != error::ALLOCATED) {
        let what = match other.role.as_str() {
            error::FREED => "It was freed",
            error::EFFECT => "It turns into a NaN",
            _ if found.kind == error::HOST_RACE => "The copy is",
            _ => "The other is",
        };
        let by = during(&other.place).or_else(|| thread(&other.place)).map_or(String::new(), |by| format!(", in {by}"));
        lines.extend(Some(whereabouts(&other.place)).filter(|at| !at.is_empty()).map(|at| format!("{what} {at}{by}.")));
        lines.extend(other.place.source.as_ref().map(|source| format!("│ {source}")));
    }
    lines.extend(
        stack(place)
            .map(|stack| format!("{} from {stack}", if place.kernel.is_some() { "Launched" } else { "Called" })),
    );
    lines.extend(found.next.as_ref().map(|command| format!("To find its line: {command}")));
    lines
}

pub fn headline(check: &Check, errors: &[GpuError]) -> String {
    let found = if errors.is_empty() { "no error".to_owned() } else { units::count(errors.len() as u64, "error") };
    let suppressed = if check.suppressed > 0 { format!(" ({} suppressed)", check.suppressed) } else { String::new() };
    let cut = if check.is_complete { "" } else { ", and did not see the program's end" };
    match check.launches_checked {
        0 if errors.is_empty() => {
            format!("{} checked no kernel: none was launched, or none passed the filters", check.tool)
        }
        launches => format!("{} found {found}{suppressed} in {}{cut}", check.tool, units::count(launches, "launch")),
    }
}

/// Each with its label.
pub fn limits(check: &Check, errors: &[GpuError]) -> Vec<(&'static str, String)> {
    let gap = |gap: &gpuwhy_analysis::errors::NotModelled| {
        let named = gap.kernels[..gap.kernels.len().min(MOST_KERNELS)].join(", ");
        match gap.kernels.len() {
            0 => gap.what.clone(),
            1..=MOST_KERNELS => format!("{}: in {named}", gap.what),
            count => format!("{}: in {named} and {} more", gap.what, count - MOST_KERNELS),
        }
    };
    let lacks_lines = errors.iter().any(|found| found.place.thread.is_some() && found.place.line.is_none());
    let advice = lacks_lines.then(|| ("Note", "Compile kernels with -lineinfo to see their lines.".to_owned()));
    check.not_modelled.iter().map(|one| ("Unchecked", gap(one))).chain(advice).collect()
}
