//! What a recording is called.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};

pub const EXTENSION: &str = ".gpuwhy";

/// Expands `%p`, `%h`, `%q{VAR}` and `%%`.
pub fn with_codes(pattern: &str, variable: impl Fn(&str) -> Option<String>) -> Result<String> {
    let (mut name, mut rest) = (String::new(), pattern);
    while let Some((before, after)) = rest.split_once('%') {
        let (value, length) = match after.as_bytes() {
            [b'%', ..] => ("%".to_owned(), 1),
            [b'p', ..] => (std::process::id().to_string(), 1),
            [b'h', ..] => (
                gpuwhy_capture::protocol::part::host_name().context("-o uses %h, but the host's name is unknown")?,
                1,
            ),
            [b'q', b'{', ..] => {
                let (key, _) = after[2..].split_once('}').context("-o has a %q{ with no closing brace")?;
                (variable(key).with_context(|| format!("-o uses %q{{{key}}}, but {key} is not set"))?, key.len() + 3)
            }
            _ => bail!("-o {pattern} has an unknown % code; the codes are %p, %h, %q{{VAR}} and %%"),
        };
        name += &format!("{before}{value}");
        rest = &after[length..];
    }
    Ok(name + rest)
}

/// The same for a recording, which gets its extension.
pub fn expand(pattern: &str, variable: impl Fn(&str) -> Option<String>) -> Result<PathBuf> {
    let name = with_codes(pattern, variable)?;
    if name.is_empty() || name.ends_with('/') {
        bail!("-o needs a file name, such as {name}run{EXTENSION}");
    }
    Ok(if name.ends_with(EXTENSION) { name } else { name + EXTENSION }.into())
}

/// The script or module that a command runs, or else its program.
pub fn stem_of(command: &[OsString]) -> String {
    let words: Vec<_> = command.iter().map(|word| word.to_string_lossy()).collect();
    let stem = |path: &str| Path::new(path).file_stem().map(|stem| stem.to_string_lossy().into_owned());
    let script =
        words.iter().find(|word| word.ends_with(".py") && !word.contains('\n')).and_then(|script| stem(script));
    let module = words.windows(2).find(|pair| pair[0] == "-m").and_then(|pair| stem(pair[1].rsplit('.').next()?));
    let module = module.filter(|_| words[0].contains("python"));
    script.or(module).or_else(|| stem(&words[0])).unwrap_or("recording".to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn codes_expand_and_bad_ones_are_named() {
        let expand =
            |pattern| expand(pattern, |key| (key == "RANK").then(|| "3".to_owned())).map_err(|error| error.to_string());
        assert_eq!(expand("r%q{RANK}-100%%"), Ok("r3-100%.gpuwhy".into()));
        assert_eq!(expand("out/%p.gpuwhy"), Ok(format!("out/{}.gpuwhy", std::process::id()).into()));
        assert_eq!(expand("%q{NODE}"), Err("-o uses %q{NODE}, but NODE is not set".into()));
        for bad in ["%z", "50%", "%q{RANK", "folder/", "", "%é"] {
            assert!(expand(bad).is_err(), "{bad}");
        }
    }

    #[test]
    fn the_default_name_is_the_scripts() {
        let stem = |command: &str| stem_of(&command.split(' ').map(OsString::from).collect::<Vec<_>>());
        assert_eq!(stem("torchrun --nproc-per-node 2 src/train.py --out a.py"), "train");
        assert_eq!(stem("python3 -m vllm.serve"), "serve");
        assert_eq!(stem("./build/stalls -m fast"), "stalls");
    }
}
