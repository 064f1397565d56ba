//! The server's tools. Each stands for a command, whose help describes its arguments.

use anyhow::{Context, Result, bail, ensure};
use clap::{ArgAction, CommandFactory};
use gpuwhy_engine::tables::TABLES;
use serde_json::{Map, Value, json};

use super::Question;

const FILTERS: [&str; 6] = ["range", "step", "from", "to", "device", "rank"];
const FILES: (&str, &str) = ("files", "Paths of recordings, other tools' profiles, or folders; several make one run");

pub struct Tool {
    pub name: &'static str,
    pub about: &'static str,
    command: &'static str,
    /// What the command takes without a flag, in order. Only `files` is a list.
    operands: &'static [(&'static str, &'static str)],
    /// The command's options, by their long names.
    options: &'static [&'static str],
}

pub const TOOLS: [Tool; 7] = [
    Tool {
        name: "open",
        about: "Read a GPU profile, keep it in memory, and say what is wrong with it. The other tools open files too.",
        command: "open",
        operands: &[FILES],
        options: &[],
    },
    Tool {
        name: "report",
        about: "Why the program is slow: where a step's time goes, the fixes, and what each would save. Start here.",
        command: "report",
        operands: &[FILES],
        options: &[],
    },
    Tool {
        name: "table",
        about: "One table about a profile, such as findings, steps, kernels, idle, operators or memory.",
        command: "stats",
        operands: &[("table", "Which table"), FILES],
        options: &["by", "interval", "kernel", "sass"],
    },
    Tool {
        name: "sql",
        about: "Query a profile in SQLite's SQL. With only `schema`, list the tables and their columns.",
        command: "sql",
        operands: &[FILES, ("query", "One SELECT statement")],
        options: &["schema"],
    },
    Tool {
        name: "whatif",
        about: "Predict the end-to-end effect of a faster kernel, range, copy or link. A pattern is a range's name or \
                part of a kernel's.",
        command: "whatif",
        operands: &[FILES],
        options: &["speedup", "remove", "link-speedup"],
    },
    Tool {
        name: "diff",
        about: "Compare two runs: what changed, why, and whether it is more than noise. Confirm a fix with this.",
        command: "diff",
        operands: &[
            ("before", "A profile, or a folder of ranks or repeated runs"),
            ("after", "The same, after the change"),
        ],
        options: &["by", "fail-above"],
    },
    Tool {
        name: "explain",
        about: "Say what a kernel is from its name, or what a term, a column or a finding means.",
        command: "explain",
        operands: &[("name", "A kernel's name, or a term")],
        options: &["in"],
    },
];

impl Tool {
    fn has_rows(&self) -> bool {
        matches!(self.command, "stats" | "sql")
    }

    fn all_options(&self) -> impl Iterator<Item = &'static str> {
        self.options.iter().copied().chain(FILTERS.into_iter().filter(|_| self.command != "explain"))
    }

    pub fn schema(&self) -> Value {
        let mut properties = Map::new();
        for &(name, about) in self.operands {
            let mut property = match name {
                "files" => json!({"type": "array", "items": {"type": "string"}}),
                "table" => {
                    let names = TABLES.iter().filter(|table| table.by.is_none()).map(|table| table.name);
                    json!({"type": "string", "enum": Vec::from_iter(names)})
                }
                _ => json!({"type": "string"}),
            };
            property["description"] = about.into();
            properties.insert(name.to_owned(), property);
        }
        let commands = Question::command();
        let command = commands.find_subcommand(self.command).expect("a tool is a command");
        for name in self.all_options() {
            let option = command.get_arguments().find(|it| it.get_long() == Some(name)).expect("it has the option");
            let mut property = match (option.get_action(), name) {
                (ArgAction::SetTrue, _) => json!({"type": "boolean"}),
                (_, "step" | "device" | "rank") => json!({"type": "integer"}),
                (_, "link-speedup") => json!({"type": "number"}),
                (_, "speedup" | "remove") => json!({"type": "array", "items": {"type": "string"}}),
                _ => json!({"type": "string"}),
            };
            let form =
                option.get_value_names().and_then(|names| names.first()).filter(|_| !property["items"].is_null());
            let help = option.get_help().map(ToString::to_string).unwrap_or_default();
            property["description"] = form.map_or(help.clone(), |form| format!("{form}: {help}")).into();
            let choices = Vec::from_iter(option.get_possible_values().iter().map(|it| it.get_name().to_owned()));
            if property["type"] == "string" && !choices.is_empty() {
                property["enum"] = choices.into();
            }
            properties.insert(name.replace('-', "_"), property);
        }
        let count = |about: &str, least: u32| json!({"type": "integer", "minimum": least, "description": about});
        properties.insert("offset".to_owned(), count("Where to go on, as the last answer said", 0));
        properties.extend(self.has_rows().then(|| ("limit".to_owned(), count("The most rows to give", 1))));
        let required = self.operands.iter().map(|(name, _)| name).filter(|_| self.command != "sql");
        json!({"type": "object", "properties": properties, "required": Vec::from_iter(required)})
    }

    /// No value can become an option: each is joined to its flag, or comes after `--`.
    pub fn words(&self, mut arguments: Map<String, Value>) -> Result<Vec<String>> {
        let mut words = vec![self.command.to_owned()];
        for name in self.all_options() {
            match arguments.remove(&name.replace('-', "_")) {
                None | Some(Value::Bool(false)) => {}
                Some(Value::Bool(true)) => words.push(format!("--{name}")),
                Some(value) => words.extend(texts(name, value)?.iter().map(|text| format!("--{name}={text}"))),
            }
        }
        let lists_schema = words.iter().any(|word| word == "--schema");
        words.push("--".to_owned());
        for (name, about) in self.operands {
            let given = texts(name, arguments.remove(*name).unwrap_or_default())?;
            ensure!(lists_schema || !given.is_empty(), "`{name}` is missing. {about}");
            words.extend(given);
        }
        if let Some(unknown) = arguments.keys().next() {
            let schema = self.schema();
            let known = schema["properties"].as_object().context("a schema has properties")?.keys().cloned();
            bail!("{} takes no `{unknown}`; it takes {}", self.name, Vec::from_iter(known).join(", "));
        }
        Ok(words)
    }
}

fn texts(name: &str, value: Value) -> Result<Vec<String>> {
    let text = |value: Value| match value {
        Value::String(text) => Ok(text),
        Value::Number(number) => Ok(number.to_string()),
        other => bail!("`{name}` takes text or a number, not {other}"),
    };
    match value {
        Value::Null => Ok(Vec::new()),
        Value::Array(values) => values.into_iter().map(text).collect(),
        value => Ok(vec![text(value)?]),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_argument_is_described() {
        for tool in &TOOLS {
            for (name, property) in tool.schema()["properties"].as_object().unwrap() {
                assert!(!property["description"].as_str().unwrap().is_empty(), "{} {name}", tool.name);
            }
        }
    }

    #[test]
    fn values_stay_values() {
        let arguments = json!({"files": ["--help"], "range": "-x", "step": 3, "rank": null});
        let words = TOOLS[1].words(arguments.as_object().unwrap().clone()).unwrap();
        assert_eq!(words, ["report", "--range=-x", "--step=3", "--", "--help"]);
    }
}
