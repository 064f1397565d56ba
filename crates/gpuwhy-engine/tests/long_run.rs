//! A run that is read a piece at a time has the tables of the whole run.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use gpuwhy_engine::Session;
use gpuwhy_engine::relation::sql_tables;
use gpuwhy_engine::sql::Database;
use serde_json::Value;
use tempfile::NamedTempFile;

struct Both {
    whole: Database,
    pieces: Database,
    long: Arc<Session>,
}

fn in_repository(path: impl AsRef<Path>) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..").join(path)
}

fn both(path: impl AsRef<Path>, most_held: usize) -> Both {
    let path = in_repository(path);
    let long = Arc::new(Session::whole(&path).holding_at_most(most_held));
    assert!(long.long_events().unwrap().unwrap().pieces().shares.len() > 1);
    Both { whole: Database::new(Session::whole(path)).unwrap(), pieces: Database::new(long.clone()).unwrap(), long }
}

fn values(database: &Database, sql: &str) -> Vec<Vec<Value>> {
    database.prepare(sql).unwrap().rows().unwrap().map(Result::unwrap).collect()
}

impl Both {
    fn rows(&self, sql: &str) -> [Vec<Vec<Value>>; 2] {
        [&self.whole, &self.pieces].map(|database| values(database, sql))
    }

    fn assert_equal(&self, sql: &str) {
        let [whole, pieces] = self.rows(sql);
        assert!(!whole.is_empty() && whole == pieces, "{sql}");
    }

    /// The first column is a name, and the second is within 1%.
    fn assert_near(&self, sql: &str) {
        let [whole, pieces] = self.rows(sql);
        assert!(!whole.is_empty() && whole.len() == pieces.len(), "{sql}");
        for (whole, pieces) in whole.iter().zip(&pieces) {
            let ratio = pieces[1].as_f64().unwrap() / whole[1].as_f64().unwrap();
            assert!(whole[0] == pieces[0] && (0.99..1.01).contains(&ratio), "{sql}: {whole:?} {pieces:?}");
        }
    }
}

#[test]
fn every_table_equals_the_whole_runs() {
    let both = both("examples/recordings/stalls.gpuwhy", 30_000);
    for table in sql_tables() {
        let [whole, pieces] = both.rows(&format!("SELECT * FROM {}", table.name()));
        assert!(whole == pieces, "{}", table.name());
    }
    // Its pieces differ on its steps, so the tables that need those were left to the whole run.
    assert!(both.long.holds_all_events());
}

#[test]
fn ids_join_across_pieces_in_any_order() {
    let both = both("examples/recordings/gpt2-training.gpuwhy", 60_000);
    for sql in [
        "SELECT id FROM kernels LIMIT 1",
        "SELECT k.id, k.source, k.range, c.id, c.name, c.work_count FROM calls c JOIN
            (SELECT id, call_id, source, range FROM kernels ORDER BY id * 7919 % 1000, id LIMIT 500) k ON c.id = k.call_id
            ORDER BY 1",
        "SELECT s.id, p.id, p.name FROM spans s JOIN spans p ON p.id = s.parent_id WHERE s.id % 50 = 0",
        "SELECT s.id, count(*) FROM spans s JOIN calls c
            ON c.thread = s.thread AND c.start_ns BETWEEN s.start_ns AND s.end_ns WHERE s.kind = 'range' GROUP BY 1",
        "SELECT * FROM syncs",
        "SELECT count(*), sum(call_id), sum(bytes % 1001) FROM allocations WHERE time_ns > 1000",
        "SELECT * FROM range_trace",
        "SELECT * FROM api_by_source",
        "SELECT * FROM kernels_by_source",
    ] {
        both.assert_equal(sql);
    }
    // A launch at a step's edge may be matched with a described one in a piece, and not in the whole run.
    both.assert_near("SELECT operator, total_ns FROM kernels_by_operator LIMIT 10");
    both.assert_near("SELECT module, total_ns FROM kernels_by_module");
    assert_eq!(both.pieces.notes(), both.whole.notes());
    assert!(!both.long.holds_all_events());
}

#[test]
fn regions_add_up() {
    let (short, long) =
        (in_repository("crates/gpuwhy/tests/recordings/jax/read.gpuwhy"), NamedTempFile::new().unwrap());
    let launches = "SELECT min(correlation) FROM kernels WHERE step IN (20, 100) GROUP BY step";
    let ids = values(&Database::new(Session::whole(&short)).unwrap(), launches);
    let [first, end] = [0, 1].map(|at| ids[at][0].as_u64().unwrap() as u32);
    xtask::lengthen::lengthen(File::open(short).unwrap(), first..end, 60_000, &long).unwrap();
    both(&long, 40_000).assert_equal("SELECT * FROM regions");
}

#[test]
fn steps_and_replays_need_no_more_than_a_piece() {
    let both = both("workloads/field/recordings/pauses.gpuwhy", 104_000);
    both.assert_equal("SELECT step, count(*) FROM kernels GROUP BY 1");
    both.assert_equal("SELECT step, start_ns, kind, is_slow, cause FROM steps");
    both.assert_equal("SELECT * FROM overlap");
    both.assert_near("SELECT steps, idle_ns FROM ranks");
    both.assert_near("SELECT rule, saving_ns FROM findings");
    both.assert_near("SELECT cause, total_ns FROM idle WHERE time_percent >= 1");
    both.assert_near("SELECT cause, total_ns FROM critical_path LIMIT 5");
    assert!(!both.long.holds_all_events());
}
