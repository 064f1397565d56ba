//! The steps of real recordings from an H100 that end in the middle of a step, as those of a stopped program do.

use serde_json::Value;

use crate::model::ask;

fn steps(job: &str, options: &str) -> Vec<Value> {
    ask(&format!("stats steps {options}"), &format!("recordings/{job}.gpuwhy")).as_array().unwrap().clone()
}

#[test]
fn a_run_that_ends_in_a_training_step_keeps_its_validation_apart() {
    let all = steps("lightning", "");
    let start_ns = |place: usize| all[place]["start_ns"].as_i64().unwrap();
    let kinds = |steps: &[Value]| Vec::from_iter(steps.iter().map(|step| step["kind"].clone()));
    // In the forward pass, and twice in the backward pass.
    for percent in [15, 50, 70] {
        let to_ns = start_ns(110) + (start_ns(111) - start_ns(110)) * percent / 100;
        assert_eq!(kinds(&steps("lightning", &format!("--to {to_ns}ns"))), kinds(&all[..110]), "{percent}");
    }
}

#[test]
fn the_first_step_of_a_validation_has_its_upload_as_the_others_do() {
    let validation = steps("lightning", "").into_iter().filter(|step| step["kind"] == "validate");
    assert_eq!(Vec::from_iter(validation.map(|step| step["launched"].clone())), [126; 30]);
}

#[test]
fn making_the_optimizers_state_is_no_step_of_a_short_run() {
    let counted = steps("vit_fp32", "--to 61.777s").into_iter().filter(|step| step["warm_up"] == false);
    let kinds = Vec::from_iter(counted.map(|step| step["kind"].clone()));
    assert_eq!(kinds, ["train"; 4]);
}
