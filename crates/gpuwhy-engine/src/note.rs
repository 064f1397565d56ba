//! What an answer says beside its figures: its caveats, and the filters that it was made with.

use gpuwhy_analysis::base::warning::{Warning, WarningKind};
use gpuwhy_analysis::index::filter::Filter;
use serde::Serialize;
use ts_rs::TS;

#[derive(Clone, Debug, PartialEq, Serialize, TS)]
pub struct Note {
    #[serde(flatten)]
    pub topic: Topic,
    pub message: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, TS)]
#[serde(tag = "level", content = "kind", rename_all = "snake_case")]
pub enum Topic {
    /// What the rows come to, in a sentence.
    Verdict(Verdict),
    Hint(Hint),
    Warning(#[ts(type = "string")] WarningKind),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, TS)]
#[serde(rename_all = "snake_case")]
#[ts(rename = "VerdictKind")]
pub enum Verdict {
    Ranks,
    Scaling,
}

/// Why there is less to see than the user may expect.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, TS)]
#[serde(rename_all = "snake_case")]
pub enum Hint {
    /// The trace has none of what the table is about.
    NotRecorded,
    /// It has some of that, so figures are missing or are bounds.
    Incomplete,
    /// It has some, but none that was asked for.
    NoMatch,
    /// Another option or command shows more.
    MoreDetail,
}

impl Verdict {
    pub fn with(self, message: impl Into<String>) -> Note {
        Note { topic: Topic::Verdict(self), message: message.into() }
    }
}

impl Hint {
    pub fn with(self, message: impl Into<String>) -> Note {
        Note { topic: Topic::Hint(self), message: message.into() }
    }
}

impl From<Warning> for Note {
    fn from(warning: Warning) -> Self {
        Note { topic: Topic::Warning(warning.kind), message: warning.message }
    }
}

pub fn of_warnings(warnings: &[Warning]) -> impl Iterator<Item = Note> {
    warnings.iter().cloned().map(Note::from)
}

pub(crate) fn of_replay(limits: &[String]) -> impl Iterator<Item = Note> {
    limits.iter().map(|limit| WarningKind::ReplayLimit.with(limit).into())
}

/// Several tables of one trace repeat its warnings.
pub(crate) fn add_new(notes: &mut Vec<Note>, more: &[Note]) {
    let new = Vec::from_iter(more.iter().filter(|note| !notes.contains(note)).cloned());
    notes.extend(new);
}

/// In JSON, the value's own keys are followed by `filters` and `notes`.
#[derive(Debug, Serialize)]
pub struct Answer<T> {
    #[serde(flatten)]
    pub value: T,
    pub filters: Filter,
    pub notes: Vec<Note>,
}
