//! What all answers share: filters, notes, and figures that agree from one command to the next.

use serde_json::{Value, json};

use crate::sandbox::{Sandbox, assert_has, column, text};

fn with_examples() -> Sandbox {
    let sandbox = Sandbox::new();
    for name in ["gpt2-training", "stalls"] {
        std::os::unix::fs::symlink(crate::examples::path_of(name), sandbox.path(name)).unwrap();
    }
    sandbox
}

fn query(sandbox: &Sandbox, input: &str, sql: &str) -> Value {
    let output = sandbox.gpuwhy(&format!("sql --format json {input}")).arg(sql).output().unwrap();
    assert!(output.status.success(), "{output:?}");
    serde_json::from_slice(&output.stdout).unwrap()
}

#[test]
fn the_report_after_a_run_is_that_of_its_file() {
    for steps in
        ["init malloc:4096 launch:first:5000 sync upload:8000:7 sync launch:second:9000 sync", "init launch:stuck:5000"]
    {
        let sandbox = Sandbox::new();
        let said = sandbox.record("", steps);
        let report = sandbox.gpuwhy("report out.gpuwhy").output().unwrap().stdout;
        let (before, after) = said.split_once(text(&report)).unwrap_or_else(|| panic!("{said}\n{}", text(&report)));
        assert!(text(&report).contains("Trust") && !before.contains("Trust") && after.starts_with("Saved "), "{said}");
    }
}

#[test]
fn the_kernels_of_sql_add_up_to_the_tables_of_stats() {
    let sandbox = with_examples();
    let groups = [
        ("short_name", "short_name", "stats_kernels"),
        ("family", "family", "kernels_by_family"),
        ("coalesce(library, 'unknown')", "library", "kernels_by_library"),
        ("coalesce(operator, 'unknown')", "operator", "kernels_by_operator"),
        ("source", "source", "kernels_by_source"),
    ];
    let both = groups.map(|(key, name, table)| {
        format!(
            "SELECT (SELECT json_group_array(json_array(key, ns)) FROM (SELECT {key} AS key, sum(duration_ns) AS ns FROM kernels GROUP BY 1)) AS ours,
            (SELECT json_group_array(json_array(key, ns)) FROM (SELECT {name} AS key, sum(total_ns) AS ns FROM {table} GROUP BY 1)) AS theirs"
        )
    });
    let sums = query(&sandbox, "gpt2-training", &both.join(" UNION ALL "));
    assert_eq!(column(&sums, "ours"), column(&sums, "theirs"));

    let others = "SELECT step, launched - (SELECT count(*) FROM kernels k WHERE k.step = s.step) AS others,
        (SELECT count(DISTINCT range) FROM kernels k WHERE k.step = s.step) AS ranges FROM steps s WHERE NOT warm_up";
    let steps = query(&sandbox, "gpt2-training", others);
    let copies = query(&sandbox, "gpt2-training", "SELECT count(*) AS n FROM work w JOIN calls c ON c.id = w.call_id WHERE kind != 'kernel'
        AND c.start_ns >= (SELECT start_ns FROM steps WHERE step = 5) AND c.start_ns < (SELECT start_ns FROM steps WHERE step = 6)");
    let fifth = steps.as_array().unwrap().iter().find(|row| row["step"] == 5).unwrap();
    assert!(fifth["others"] == copies[0]["n"] && fifth["ranges"].as_u64() >= Some(3), "{steps} {copies}");
}

#[test]
fn sql_takes_the_filters_of_stats() {
    let sandbox = with_examples();
    let counts = "SELECT (SELECT count(*) FROM work) AS work, (SELECT count(*) FROM calls) AS calls";
    let all = query(&sandbox, "stalls", counts);
    for filter in ["--range serial_copy/slow", "--from 1s --to 1.5s --device 0"] {
        let count = |table| sandbox.json(&format!("stats {table} stalls {filter}")).as_array().unwrap().len();
        let found = query(&sandbox, &format!("stalls {filter}"), counts);
        assert_eq!(found, json!([{"work": count("trace"), "calls": count("api-trace")}]), "{filter}");
        assert_ne!(found, all);
    }
    assert!(sandbox.refusal("sql stalls SELECT(1) --rank 3").contains("there is no rank 3"));
}

#[test]
fn the_findings_of_sql_are_the_report_s() {
    let (sandbox, input) = (with_examples(), "stalls --range pageable_copy/slow");
    let (report, rows) = (sandbox.json(&format!("report {input}")), sandbox.json(&format!("stats findings {input}")));
    assert_eq!(rows, report["findings"]);
    assert_has(
        &query(&sandbox, input, "SELECT * FROM findings")[0],
        json!({"rule": "pageable_copy", "saving_ns": rows[0]["saving_ns"]}),
    );
}

#[test]
fn an_answer_holds_its_filters_and_what_is_said_on_stderr() {
    let sandbox = with_examples();
    let filters =
        json!({"range": "serial_copy/slow", "step": null, "from_ns": null, "to_ns": null, "device": 0, "rank": null});
    let commands = [
        "report",
        "whatif --remove host_to_device",
        "roofline",
        "stats summary",
        "stats memory",
        "stats cpu --with-notes",
    ];
    for command in commands {
        let arguments = format!("{command} stalls --range serial_copy/slow --device 0 --format json");
        let output = sandbox.gpuwhy(&arguments).output().unwrap();
        let answer: Value = serde_json::from_slice(&output.stdout).unwrap_or_else(|_| panic!("{output:?}"));
        assert_eq!(answer["filters"], filters, "{command}");
        let said =
            text(&output.stderr).lines().map(|line| line.replacen("warning: ", "", 1).replacen("gpuwhy: ", "", 1));
        assert_eq!(column(&answer["notes"], "message"), Value::from_iter(said), "{command}");
    }
    let notes = |command| sandbox.json(command)["notes"][0].clone();
    assert_has(&notes("stats cpu stalls --with-notes"), json!({"level": "hint", "kind": "not_recorded"}));
    assert_has(
        &notes("stats kernels stalls --from 1h --with-notes"),
        json!({"level": "warning", "kind": "no_gpu_work"}),
    );
    assert_eq!(sandbox.json("stats trace stalls --limit 1 --with-notes")["has_more"], true);
    assert!(sandbox.refusal("stats cpu stalls --with-notes --format csv").contains("--format json"));
}
