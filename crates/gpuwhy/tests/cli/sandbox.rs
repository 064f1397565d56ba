//! A scratch folder in which `gpuwhy` records the stand-in program, with the real injected library.

use std::io::{BufRead, BufReader};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Output, Stdio};
use std::sync::OnceLock;
use std::time::{Duration, Instant};

use rustix::process::{Resource, Rlimit, setrlimit};
use serde_json::Value;

const GPUWHY: &str = env!("CARGO_BIN_EXE_gpuwhy");

/// Holds `program`, `origins`, `checked`, `served`, `signals`, `driver/libcuda.so.1` and a `toolkit`.
pub fn stand_in() -> &'static Path {
    static BUILT: OnceLock<PathBuf> = OnceLock::new();
    BUILT.get_or_init(|| {
        let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/stand_in");
        let built = Path::new(env!("CARGO_TARGET_TMPDIR")).join("stand-in");
        let driver = built.join("driver/libcuda.so.1").display().to_string();
        let search = format!("-Wl,-rpath,{}", built.join("driver").display());
        let compile = |file: &str, output: &str, flags: &[&str]| {
            // Test runners that give each test a process compile side by side.
            let (output, draft) = (built.join(output), built.join(format!("{file}.{}", std::process::id())));
            std::fs::create_dir_all(output.parent().unwrap()).unwrap();
            let mut compiler = Command::new("cc");
            compiler.args(["-std=gnu11", "-O1", "-Wall", "-Werror", "-fPIC", "-pthread"]).arg(source.join(file));
            assert!(compiler.args(flags).args(["-ldl", "-o"]).arg(&draft).status().unwrap().success());
            std::fs::rename(draft, output).unwrap();
        };
        compile("driver.c", "driver/libcuda.so.1", &["-shared", "-Wl,-soname,libcuda.so.1"]);
        compile("cupti.c", "toolkit/lib64/libcupti.so.13", &["-shared", "-Wl,-soname,libcupti.so.13", &driver]);
        compile("nvml.c", "nvml/libnvidia-ml.so.1", &["-shared"]);
        compile(
            "sanitizer.c",
            "toolkit/compute-sanitizer/libsanitizer-public.so",
            &["-shared", "-fno-strict-aliasing"],
        );
        let sanitizer = built.join("toolkit/compute-sanitizer/libsanitizer-public.so").display().to_string();
        let torch = ["libc10.so", "libc10_cuda.so"].map(|name| built.join("torch").join(name).display().to_string());
        compile("torch_cuda.c", "torch/libc10.so", &["-shared", "-DC10"]);
        compile("torch_cuda.c", "torch/libc10_cuda.so", &["-shared", "-DC10_CUDA", &torch[0]]);
        compile("torch_cuda.c", "torch/libtorch_cuda.so", &["-shared", "-Wl,--no-as-needed", &torch[1]]);
        compile("checked.c", "checked", &[&driver, &sanitizer, &search, "-g", "-O0"]);
        let [nccl, profiler] = ["nccl.c", "profiler.c"].map(|file| source.join(file).display().to_string());
        compile("program.c", "program", &[&nccl, &profiler, &driver, &search, "-Wl,-z,now,-z,relro"]);
        compile("origins.c", "origins", &[&driver, &search, "-g", "-O2"]);
        let pool = ["libc10.so", "libc10_cuda.so"].map(|name| built.join("pool").join(name).display().to_string());
        compile("allocator.c", "pool/libc10.so", &["-shared", "-DC10"]);
        compile("allocator.c", "pool/libc10_cuda.so", &["-shared", &pool[0], &driver]);
        compile("served.c", "served", &["-Wl,--no-as-needed", &driver, &pool[1], &search, "-g"]);
        compile("signals.c", "signals", &[]);
        built
    })
}

pub struct Sandbox {
    folder: tempfile::TempDir,
}

pub fn text(bytes: &[u8]) -> &str {
    std::str::from_utf8(bytes).unwrap()
}

/// One field of each row.
pub fn column(rows: &Value, key: &str) -> Value {
    rows.as_array().unwrap().iter().map(|row| row[key].clone()).collect()
}

#[track_caller]
pub fn assert_has(row: &Value, expected: Value) {
    for (key, value) in expected.as_object().unwrap() {
        assert_eq!(&row[key], value, "{key} in {row}");
    }
}

pub fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    let started = Instant::now();
    while !condition() {
        assert!(started.elapsed() < Duration::from_secs(60), "never happened: {what}");
        std::thread::sleep(Duration::from_millis(25));
    }
}

impl Sandbox {
    pub fn new() -> Self {
        Sandbox { folder: tempfile::Builder::new().prefix("with a space ").tempdir().unwrap() }
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// `arguments` are split at spaces.
    pub fn gpuwhy(&self, arguments: &str) -> Command {
        let mut command = self.command(GPUWHY);
        command.args(arguments.split_whitespace());
        command
    }

    /// A script in which `$0` is gpuwhy.
    pub fn shell(&self, script: &str) -> Command {
        let mut command = self.command("sh");
        command.args(["-c", script, GPUWHY]);
        command
    }

    pub fn command(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        command.current_dir(self.folder.path()).env_clear();
        // A shell that runs the tests in the background makes them ignore these, and children would inherit that.
        let heed_signals = || {
            for signal in [libc::SIGINT, libc::SIGQUIT, libc::SIGHUP] {
                // SAFETY: it takes plain values.
                unsafe { libc::signal(signal, libc::SIG_DFL) };
            }
            Ok(())
        };
        // SAFETY: `signal` may be called between a fork and an exec.
        unsafe { command.pre_exec(heed_signals) };
        command.env("PATH", "/usr/bin:/bin").env("GPUWHY_CACHE_DIR", self.path("cache"));
        command.env("GPUWHY_SYSFS_ROOT", self.path("sys"));
        command.env("CUDA_HOME", stand_in().join("toolkit")).env("LD_LIBRARY_PATH", stand_in().join("driver"));
        command
    }

    /// `gpuwhy run OPTIONS -- program STEPS`; see `stand_in/program.c` for the steps.
    pub fn run(&self, options: &str, steps: &str) -> Command {
        let mut command = self.gpuwhy(&format!("run {options} --"));
        command.arg(stand_in().join("program")).args(steps.split_whitespace());
        command
    }

    /// Records to `out.gpuwhy`, and returns what was said on stderr.
    pub fn record(&self, options: &str, steps: &str) -> String {
        let output = self.run(&format!("-o out {options}"), steps).output().unwrap();
        assert!(output.status.success(), "{output:?}");
        text(&output.stderr).to_owned()
    }

    /// Records to `out.gpuwhy` in a process group of its own, and returns once the program has said something.
    pub fn begin(&self, options: &str, steps: &str) -> Run {
        let mut run = Run::spawn(self.run(&format!("-o out {options}"), steps).process_group(0));
        run.next_line();
        run
    }

    pub fn json(&self, arguments: &str) -> Value {
        let output = self.gpuwhy(arguments).args(["--format", "json"]).output().unwrap();
        assert!(output.status.success(), "{output:?}");
        serde_json::from_slice(&output.stdout).unwrap()
    }

    /// `gpuwhy stats TABLE… out.gpuwhy`.
    pub fn stats(&self, table: &str) -> Value {
        self.json(&format!("stats {table} out.gpuwhy"))
    }

    /// The message of a command that must end with status 2.
    pub fn refusal(&self, arguments: &str) -> String {
        let output = self.gpuwhy(arguments).output().unwrap();
        assert_eq!((output.status.code(), text(&output.stdout)), (Some(2), ""), "{output:?}");
        text(&output.stderr).to_owned()
    }
}

/// A run in progress. Dropping it kills whatever is left.
pub struct Run {
    child: Option<Child>,
    lines: BufReader<std::process::ChildStdout>,
    /// The launcher's process id, which is also its group's.
    pub group: i32,
}

pub fn signal(pid: i32, signal: i32) {
    // SAFETY: it takes plain values.
    unsafe { libc::kill(pid, signal) };
}

pub fn children(pid: i32) -> Vec<i32> {
    let listed = std::fs::read_to_string(format!("/proc/{pid}/task/{pid}/children")).unwrap();
    listed.split_whitespace().map(|child| child.parse().unwrap()).collect()
}

/// The letter that `ps` shows for a process, while there is one.
pub fn state(pid: i32) -> Option<char> {
    std::fs::read_to_string(format!("/proc/{pid}/stat")).ok()?.rsplit_once(") ")?.1.chars().next()
}

/// To its writes, the disk is as good as full from there on.
pub fn limit_file_size(command: &mut Command, bytes: u64) -> &mut Command {
    // SAFETY: `setrlimit` is safe to call after a fork.
    unsafe {
        command.pre_exec(move || Ok(setrlimit(Resource::Fsize, Rlimit { current: Some(bytes), maximum: Some(bytes) })?))
    }
}

impl Run {
    /// The command must lead a process group.
    pub fn spawn(command: &mut Command) -> Run {
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        Run { lines: BufReader::new(child.stdout.take().unwrap()), group: child.id() as i32, child: Some(child) }
    }

    pub fn next_line(&mut self) -> String {
        let mut line = String::new();
        assert!(self.lines.read_line(&mut line).unwrap() > 0, "the program ended early");
        line
    }

    /// Lets the program past a `read` step.
    pub fn proceed(&mut self) {
        self.tell("");
    }

    pub fn tell(&mut self, line: &str) {
        let input = self.child.as_mut().unwrap().stdin.as_mut().unwrap();
        std::io::Write::write_all(input, format!("{line}\n").as_bytes()).unwrap();
    }

    /// Waits for the launcher, and for every process that shares its stderr.
    pub fn wait(mut self) -> Output {
        let output = self.child.take().unwrap().wait_with_output().unwrap();
        // A dying process closes its files a moment before it counts as dead.
        let is_left = |pid: i32| {
            let status = std::fs::read(format!("/proc/{pid}/stat")).unwrap_or_default();
            let status = String::from_utf8_lossy(&status);
            let fields = Vec::from_iter(status.rsplit(") ").next().unwrap().split(' '));
            matches!(fields[..], [state, _, group, ..] if state != "Z" && group == self.group.to_string())
        };
        let pids = || {
            std::fs::read_dir("/proc").unwrap().flatten().filter_map(|entry| entry.file_name().to_str()?.parse().ok())
        };
        wait_until("its group is gone", || !pids().any(is_left));
        Output { stdout: std::io::read_to_string(&mut self.lines).unwrap().into(), ..output }
    }
}

impl Drop for Run {
    fn drop(&mut self) {
        if let Some(mut child) = self.child.take() {
            signal(-self.group, libc::SIGKILL);
            let _ = child.wait();
        }
    }
}
