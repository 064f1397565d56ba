//! Programs of each shape of loop, written as their calls.

mod diagnosis;
mod program;

use gpuwhy_trace::format::*;

use gpuwhy_analysis::index::scope::Scope;
use gpuwhy_analysis::steps::StepKind::{self, *};
use gpuwhy_analysis::steps::{Steps, find_steps};
use program::*;

/// What the program gives with stacks, which must be the same without.
fn kinds(program: impl Fn(&mut Program)) -> Vec<(StepKind, usize)> {
    let [with, without] = [true, false].map(|has_stacks| {
        let mut own = Program::new(has_stacks);
        program(&mut own);
        own.kinds()
    });
    let counts = |kinds: &[(StepKind, usize)]| Vec::from_iter(kinds.iter().map(|(_, count)| *count));
    assert_eq!(counts(&with), counts(&without), "{with:?} with stacks, but {without:?} without");
    with
}

#[test]
fn steps_are_found_where_their_kernels_change_with_the_shape() {
    let program = |program: &mut Program| {
        for step in 0..20 {
            program.forward_and_backward(&format!("ampere_sgemm_{}x64_nn", 32 << (step * 7 % 11 % 4)));
            program.launch(&vec!["split_k"; step % 3]);
            program.launch(&[ADAM; 3]);
        }
    };
    assert_eq!(kinds(program), [(Train, 20)]);
}

#[test]
fn the_micro_batches_of_an_optimizers_step_are_one_step() {
    let program = |program: &mut Program| {
        for _ in 0..6 {
            (0..4).for_each(|_| program.forward_and_backward(GEMM));
            program.launch(&[ADAM; 3]);
        }
    };
    assert_eq!(kinds(program), [(Train, 6)]);
}

#[test]
fn what_happens_every_tenth_step_makes_no_step_of_ten() {
    let program = |program: &mut Program| {
        for step in 1..=40 {
            program.train();
            (0..if step % 10 == 0 { 30 } else { 0 }).for_each(|_| program.download());
        }
    };
    assert_eq!(kinds(program), [(Train, 40)]);
}

fn three_epochs(program: &mut Program) {
    for _ in 0..3 {
        (0..10).for_each(|_| program.train());
        for _ in 0..4 {
            program.forward(GEMM, 64);
            program.launch(&[LOSS]);
        }
    }
}

#[test]
fn validation_between_epochs_has_steps_of_its_own_kind() {
    assert_eq!(kinds(three_epochs), [(Train, 30), (Validate, 12)]);
}

#[test]
fn a_step_begins_with_its_upload_where_the_last_validation_begins_alike() {
    let mut program = Program::new(true);
    for step in 0..42 {
        program.host_ns += 3_000_000;
        program.copy(Direction::HostToDevice);
        program.launch(&["normalize"]);
        if step % 14 < 10 {
            program.launch(&["random_crop"]);
            program.train();
        } else {
            program.forward(GEMM, 64);
            program.launch(&[LOSS]);
        }
    }
    let steps = find_steps(&Scope::whole(&program.finish()));
    assert_eq!(
        Vec::from_iter(steps.iter().map(|step| step.launched)),
        [[98; 10].as_slice(), &[46; 4]].concat().repeat(3)
    );
}

#[test]
fn a_run_that_is_stopped_anywhere_in_a_step_has_the_steps_before_it() {
    let mut one = Program::new(true);
    one.train();
    for left_out in 4..one.rows.batch.work.len() {
        let stopped = |program: &mut Program| {
            three_epochs(program);
            (0..5).for_each(|_| program.train());
            let batch = &mut program.rows.batch;
            batch.work.truncate(batch.work.len() - left_out);
            let last = batch.work[batch.work.len() - 1].correlation;
            batch.calls.retain(|call| call.correlation <= last);
        };
        assert_eq!(kinds(stopped), [(Train, 34), (Validate, 12)], "{left_out}");
    }
}

#[test]
fn a_solver_that_is_stopped_in_an_iteration_has_steps_that_end_with_its_wait() {
    let kernels = ["shift", "add", "scale", "subtract", "abs", "max"];
    for launched in 1..=kernels.len() {
        let mut program = Program::new(true);
        for _ in 0..20 {
            program.launch(&kernels);
            program.sync();
        }
        program.launch(&kernels[..launched]);
        let trace = program.finish();
        let steps = find_steps(&Scope::whole(&trace));
        let ends_ns = trace.calls.iter().skip(kernels.len()).step_by(kernels.len() + 1).map(|sync| sync.end_ns());
        assert_eq!(Vec::from_iter(steps.iter().map(|step| step.host_end_ns)), Vec::from_iter(ends_ns), "{launched}");
    }
}

#[test]
fn two_unlike_updates_are_one_step() {
    let program = |program: &mut Program| {
        for _ in 0..12 {
            program.train();
            program.launch(&["noise", "upsample", "tanh", "upsample"]);
            program.within(&["train.py update_generator"], Program::train);
        }
    };
    assert_eq!(kinds(program), [(Train, 12)]);
}

#[test]
fn a_few_updates_that_follow_a_larger_pass_are_one_step_with_it() {
    let program = |program: &mut Program| {
        for _ in 0..30 {
            program.forward(OTHER_GEMM, 64);
            program.rows.batch.work.last_mut().unwrap().duration_ns = 10_000_000;
            program.gpu_ns += 10_000_000;
            for _ in 0..10 {
                program.launch(&["pool", GEMM, LOSS, GEMM, "bias_backward", "scale", "clip", ADAM]);
            }
        }
    };
    assert_eq!(kinds(program), [(Train, 30)]);
}

#[test]
fn the_steps_are_those_that_the_program_times() {
    let mut program = Program::new(true);
    for step in -5..20 {
        (step == 0).then(|| program.within(&["train.py start"], Program::sync));
        program.train();
        program.host_ns += if step % 10 == 9 { 100_000_000 } else { 0 };
    }
    program.within(&["train.py stop"], Program::sync);
    let found = program.diagnosis();
    let steps = found.steps.unwrap();
    assert_eq!((steps.warm_up, steps.count, found.elapsed_ns / 100_000_000), (5, 20, 2));
}

#[test]
fn a_first_step_is_left_out_where_it_lacks_the_host_work_that_the_others_begin_with() {
    let mut program = Program::new(true);
    for _ in 0..6 {
        program.host_ns += 50_000_000;
        program.train();
        program.sync();
    }
    let steps = program.diagnosis().steps.unwrap();
    assert_eq!((steps.warm_up, steps.mean_ns), (1, steps.median_ns));
}

#[test]
fn uploading_a_model_is_no_loop_of_steps() {
    let mut program = Program::new(true);
    for _ in 0..200 {
        program.within(&["torch/nn/modules/module.py _apply"], |program| {
            program.copy(Direction::HostToDevice);
            program.sync();
        });
    }
    program.forward(GEMM, 64);
    assert_eq!(program.kinds(), []);
}

#[test]
fn a_frameworks_own_ranges_do_not_overrule_the_loop() {
    let with_closure = |program: &mut Program| {
        for _ in 0..3 {
            (0..10).for_each(|_| program.range("Optimizer.step#Adam.step", Program::train));
            for _ in 0..4 {
                program.forward(GEMM, 64);
                program.launch(&[LOSS]);
            }
        }
    };
    assert_eq!(kinds(with_closure), [(Train, 30), (Validate, 12)]);
    let with_scan = |program: &mut Program| {
        for _ in 0..20 {
            program.range("XlaModule:#hlo_module=jit_update#", |program| {
                for _ in 0..40 {
                    program.launch(&["fusion_1", "fusion_2"]);
                    program.download();
                }
                program.launch(&["fusion_3"]);
            });
        }
    };
    assert_eq!(kinds(with_scan), [(Step, 20)]);
}

#[test]
fn a_request_is_a_prefill_and_many_decode_steps() {
    let program = |program: &mut Program| {
        for tokens in [9, 14, 7, 11] {
            for token in 0..tokens {
                program.forward(if token == 0 { GEMM } else { OTHER_GEMM }, if token == 0 { 200 } else { 1 });
                program.launch(&["argmax"]);
                program.download();
            }
        }
    };
    assert_eq!(kinds(program), [(Prefill, 4), (Decode, 37)]);
}

#[test]
fn an_encoder_before_a_decoders_tokens_is_a_prefill() {
    let program = |program: &mut Program| {
        for _ in 0..6 {
            program.within(&["train.py encode"], |program| {
                (0..12).for_each(|_| program.launch(&["encoder_norm", GEMM, "softmax", GEMM]));
            });
            for _ in 0..30 {
                program.launch(&["embedding_lookup", OTHER_GEMM, "cell", OTHER_GEMM, "argmax"]);
                program.download();
            }
        }
    };
    assert_eq!(kinds(program), [(Prefill, 5), (Decode, 175)]);
}

#[test]
fn forward_passes_are_steps_and_their_layers_are_not() {
    assert_eq!(kinds(|program| (0..10).for_each(|_| program.forward(GEMM, 64))), [(Inference, 10)]);
    let one_pass = |has_stacks| {
        let mut program = Program::new(has_stacks);
        program.forward(GEMM, 64);
        program.diagnosis()
    };
    let count = |steps: &Option<Steps>| steps.as_ref().map(|steps| steps.count + steps.warm_up);
    let [with, without] = [true, false].map(one_pass).map(|found| (count(&found.steps), count(&found.repeats)));
    assert_eq!((with, without), ((None, None), (None, Some(8))));
}

#[test]
fn a_solvers_iterations_are_steps_unless_the_loop_around_them_does_work_of_its_own() {
    let run = |besides: &'static [&'static str], is_read: bool| {
        kinds(move |program| {
            for _ in 0..10 {
                (0..25).for_each(|_| program.launch(&["smooth", "swap"]));
                program.within(&["train.py outer"], |program| program.launch(besides));
                is_read.then(|| program.download());
            }
        })
    };
    assert_eq!(run(&["residual_norm"], true), [(Step, 250)]);
    assert_eq!(run(&["advect", "divergence", "project", "boundary"], false), [(Step, 10)]);
}

#[test]
fn a_simulation_that_is_looked_at_every_few_steps_has_those_steps() {
    let run = |kernels: &'static [&'static str], phase: usize, look: fn(&mut Program)| {
        kinds(move |program| {
            program.launch(&["fill"]);
            for step in 0..80 {
                program.launch(kernels);
                (step % 4 == phase).then(|| look(program));
            }
        })
    };
    assert_eq!(run(&["force", "drift"], 3, Program::download), [(Step, 80)]);
    assert_eq!(run(&["evolve"], 0, Program::download), [(Step, 80)]);
    assert_eq!(run(&["force", "drift"], 0, Program::sync), [(Step, 80)]);
    assert_eq!(run(&["force", "drift"], 3, Program::sync), [(Step, 20)]);
}

#[test]
fn a_slice_that_is_copied_out_to_be_read_is_no_new_input() {
    let run = |copied_bytes: u64| {
        kinds(move |program| {
            for _ in 0..6 {
                (0..20).for_each(|_| program.launch(&["force", "drift"]));
                program.copy_of(Direction::DeviceToDevice, Some(copied_bytes));
                program.copy_of(Direction::DeviceToHost, Some(4));
            }
        })
    };
    assert_eq!([4, 1 << 20].map(run), [[(Step, 120)], [(Step, 6)]]);
}

#[test]
fn a_pool_that_copies_for_another_thread_has_no_steps_of_its_own() {
    let program = |program: &mut Program| {
        for step in 0..20 {
            program.thread = 10 + step % 2;
            (0..2).for_each(|_| program.copy(Direction::HostToDevice));
            program.thread = MAIN;
            program.launch(&["fusion"]);
            program.thread = 11 - step % 2;
            program.copy(Direction::DeviceToHost);
        }
    };
    let mut own = Program::new(false);
    program(&mut own);
    let steps = own.diagnosis().steps.unwrap();
    assert_eq!((steps.count + steps.warm_up, steps.threads), (20, 1));
}

#[test]
fn a_loop_over_the_parts_of_an_input_is_no_step() {
    let program = |program: &mut Program| {
        for _ in 0..10 {
            program.copy(Direction::HostToDevice);
            (0..25).for_each(|_| program.launch(&["subtract", "multiply"]));
            program.download();
        }
    };
    assert_eq!(kinds(program), [(Step, 10)]);
}

#[test]
fn reading_results_one_by_one_is_no_loop_of_steps() {
    let program = |program: &mut Program| {
        for results in [200, 120, 310, 250, 140, 190] {
            program.launch(&["transform", "magnitude", "largest"]);
            (0..results).for_each(|_| program.download());
        }
    };
    assert_eq!(kinds(program), [(Step, 6)]);
}

#[test]
fn a_few_passes_over_one_input_are_one_step() {
    let program = |program: &mut Program| {
        for _ in 0..12 {
            program.launch(&["distribution_uniform"]);
            (0..4).for_each(|_| program.forward_and_backward(GEMM));
            program.launch(&["argmax"]);
            program.download();
        }
    };
    assert_eq!(kinds(program), [(Train, 12)]);
}

#[test]
fn threads_that_serve_side_by_side_each_have_their_steps() {
    let mut program = Program::new(true);
    for thread in 10..13 {
        (program.thread, program.host_ns, program.gpu_ns) = (thread, thread as i64 * 1700, 0);
        for _ in 0..10 {
            program.forward(GEMM, 64);
            program.download();
        }
    }
    let steps = program.diagnosis().steps.unwrap();
    assert_eq!((steps.count + steps.warm_up, steps.threads), (30, 3));
    assert!((steps.kinds[0].median_ns as f64 / steps.mean_ns as f64 - 3.0).abs() < 0.1, "{steps:?}");
}
