//! Compares our declarations with CUPTI's and the Sanitizer API's headers, by compiling a C file of assertions against them.
//!
//! `.ci/run` does this for the oldest and newest CUPTI of each CUDA, naming the folders in `GPUWHY_CUDA_INCLUDE`.

use std::process::Command;

use super::api::{Api, Role, StreamArgument};
use super::orders::Order;
use crate::format::CallClass;
use crate::nvidia::counters;
use crate::nvidia::cupti::{CONSTANTS, FIELDS, SubscriberParameters, later};
use crate::nvidia::sanitizer;

/// Our views bear the names of CUDA 12.0's structs. Each later version of a struct must keep the same offsets.
fn versions_of<'a>(c_type: &'a str, headers: &'a str) -> impl Iterator<Item = String> + 'a {
    let stem = c_type.trim_end_matches(|character: char| character.is_ascii_digit());
    let later = (c_type[stem.len()..].parse().unwrap_or(1) + 1..40).map(move |version| format!("{stem}{version}"));
    std::iter::once(c_type.to_owned()).chain(later.filter(|name| headers.contains(&format!("}} {name};"))))
}

fn field_assertion(c_type: &str, field: &str, offset: usize, size: usize) -> String {
    let holds = format!("offsetof({c_type}, {field}) == {offset} && sizeof((({c_type}*)0)->{field}) == {size}");
    format!("static_assert({holds}, \"{c_type}.{field}\");\n")
}

fn constant_assertion((name, value): &(&str, u32)) -> String {
    format!("static_assert({name} == {value}, \"{name}\");\n")
}

fn assertions(headers: &str) -> String {
    let mut source = "#include <stddef.h>\n#include <cupti.h>\n".to_owned();
    // The interfaces to the counters came with CUDA 12.6.
    let has_counters = headers.contains("CUpti_PmSampling_Enable_Params");
    let counter_headers = [
        "cupti_profiler_target",
        "cupti_target",
        "cupti_profiler_host",
        "cupti_pmsampling",
        "cupti_range_profiler",
        "cupti_pcsampling",
        "cupti_sass_metrics",
    ];
    source.extend(counter_headers.iter().filter(|_| has_counters).map(|name| format!("#include <{name}.h>\n")));
    let mut field = |c_type: &str, field: &str, offset, size| source += &field_assertion(c_type, field, offset, size);
    if headers.contains("allowMultipleSubscribers") {
        let flag_at = std::mem::offset_of!(SubscriberParameters, allows_others);
        field("CUpti_SubscriberParams", "allowMultipleSubscribers", flag_at, 1);
    }
    let of_later = later::FIELDS.iter().filter(|field| headers.contains(&format!("}} {};", field.0)));
    for &(c_type, name, offset, size) in FIELDS.iter().chain(of_later) {
        versions_of(c_type, headers).for_each(|version| field(&version, name, offset, size));
    }
    let of_counters =
        [counters::host::FIELDS, counters::sampling::FIELDS, counters::range::FIELDS, counters::stalls::FIELDS]
            .concat();
    of_counters
        .into_iter()
        .filter(|_| has_counters)
        .for_each(|(c_type, name, offset, size)| field(c_type, name, offset, size));
    let mut calls = 0;
    for declaration in headers.split("typedef struct ") {
        let Some((members, listed)) = declaration.split_once("_params;").and_then(|(it, _)| it.split_once("} ")) else {
            continue;
        };
        let (Some(api), arguments) = (Api::named(listed), format!("{listed}_params")) else { continue };
        let stream = ["hStream", "stream"].into_iter().find(|name| members.contains(&format!("CUstream {name};")));
        match api.stream {
            StreamArgument::At(offset) => field(&arguments, stream.expect(listed), offset, 8),
            StreamArgument::InConfig(offset) => field("CUlaunchConfig", "hStream", offset, 8),
            StreamArgument::Implied => assert_eq!(stream, None, "{listed}"),
            // No program has called the forms with 32-bit sizes since CUDA 3.2.
            StreamArgument::None if members.contains("unsigned int ByteCount") => {}
            StreamArgument::None => assert!(stream.is_none() || api.role == Role::Record(CallClass::Other), "{listed}"),
        }
        let others: &[_] = match (api.order, api.role) {
            (Order::Event(offset), _) => &[("hEvent", offset, 8)],
            (Order::Value { is_wide }, _) => &[("addr", 8, 8), ("value", 16, if is_wide { 8 } else { 4 })],
            (Order::ValueBatch, _) => &[("count", 8, 4), ("paramArray", 16, 8)],
            (Order::Semaphores, _) => &[("extSemArray", 0, 8), ("paramsArray", 8, 8), ("numExtSems", 16, 4)],
            (Order::Context, _) => &[("hCtx", 0, 8), ("hEvent", 8, 8)],
            (_, Role::AddNode(offset)) => &[("nodeParams", offset, 8)],
            (_, Role::CreateGreenStream) => &[("phStream", 0, 8), ("greenCtx", 8, 8)],
            (_, Role::ConvertGreenContext) => &[("pContext", 0, 8), ("hCtx", 8, 8)],
            _ => &[],
        };
        others.iter().for_each(|&(name, offset, size)| field(&arguments, name, offset, size));
        if api.takes_size {
            field(&arguments, if members.contains(" bytesize;") { "bytesize" } else { "size" }, 8, 8);
        }
        calls += 1;
    }
    assert!(calls > 100, "only {calls} recorded calls were found in the headers");
    let sizes = [
        counters::host::stated_sizes,
        counters::sampling::stated_sizes,
        counters::range::stated_sizes,
        counters::stalls::stated_sizes,
    ];
    for (c_type, size) in sizes.iter().filter(|_| has_counters).flat_map(|sizes| sizes()) {
        // A later CUPTI may add fields, and still takes the earlier size.
        for name in [format!("{c_type}_STRUCT_SIZE"), format!("{c_type}Size")] {
            source += &format!("#ifdef {name}\nstatic_assert({size} <= {name}, \"{name}\");\n#endif\n");
        }
    }
    let of_later = later::CONSTANTS.iter().filter(|constant| headers.contains(&format!("{} ", constant.0)));
    source.extend(CONSTANTS.iter().chain(of_later).map(constant_assertion));
    source
}

#[test]
#[ignore = "needs CUDA's and CUPTI's headers"]
fn declarations_match_the_headers() {
    let folders: Vec<_> = std::env::split_paths(&std::env::var_os("GPUWHY_CUDA_INCLUDE").unwrap()).collect();
    let read = |name| folders.iter().find_map(|folder| std::fs::read_to_string(folder.join(name)).ok()).expect(name);
    let headers = ["cupti_activity.h", "cupti_callbacks.h", "generated_cuda_meta.h"].map(read).concat();
    let if_there = |name| folders.iter().find_map(|folder| std::fs::read_to_string(folder.join(name)).ok());
    let later: String =
        ["cupti_activity_deprecated.h", "cupti_pmsampling.h"].into_iter().filter_map(if_there).collect();
    compile(&folders, &assertions(&(headers + &later)));
    compile(&folders, &sanitizer_assertions(&(read("sanitizer_callbacks.h") + &read("sanitizer_patching.h"))));
}

/// An older header lacks the later kinds of callback and instruction, which its library never reports.
fn sanitizer_assertions(headers: &str) -> String {
    let mut source = "#include <stddef.h>\n#include <sanitizer.h>\n#include <generated_cuda_meta.h>\n".to_owned();
    let is_optional = |name: &str| {
        ["EXTERNAL", "External", "INSTRUCTION", "BATCH_ITEM", "ATOMIC_REDUCTION"].iter().any(|it| name.contains(it))
    };
    let is_wanted = |name: &str| headers.contains(name) || !is_optional(name);
    let fields = sanitizer::FIELDS.iter().filter(|field| is_wanted(field.0));
    source.extend(fields.map(|&(c_type, field, offset, size)| field_assertion(c_type, field, offset, size)));
    source.extend(sanitizer::CONSTANTS.iter().filter(|constant| is_wanted(constant.0)).map(constant_assertion));
    let event_stream_at = if headers.contains("SANITIZER_CBID_GREEN_CTX_RECORD_EVENT") { 24 } else { 16 };
    source += &field_assertion("Sanitizer_EventData", "stream", event_stream_at, 8);
    source + &field_assertion("Sanitizer_EventData", "hStream", event_stream_at + 8, 8)
}

fn compile(folders: &[std::path::PathBuf], text: &str) {
    let scratch = tempfile::tempdir().unwrap();
    let source = scratch.path().join("check.cpp");
    std::fs::write(&source, text).unwrap();
    let includes = folders.iter().map(|folder| format!("-I{}", folder.display()));
    let output = Command::new("c++").args(["-fsyntax-only", "-w"]).args(includes).arg(source).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
}
