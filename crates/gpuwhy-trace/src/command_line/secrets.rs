//! Finds the secrets in a command line: by the name of their option or variable, by their place in an address, or by
//! a provider's prefix.
//!
//! In this field `token` and `key` are everyday words, as in `--eos-token` and `--text-key`. So a name is judged by
//! its last word together with the one before, and where that leaves doubt, by whether the value looks random.

use std::ops::Range;
use std::sync::LazyLock;

use regex_lite::{Captures, Match, Regex};

const MASK: &str = "REDACTED";
const JUDGED_LETTERS: usize = 128;

/// The endings of names whose value is a secret, whatever it looks like.
const SECRETS: &str = "password passwd passphrase secret apikey accesskey secretkey privatekey authorization cookie";
/// Before `key`, these make it a credential.
const CREDENTIAL_KEYS: &str = "api access secret private license auth account encryption signing master subscription";
/// Before `token`, these make it a piece of text.
const TEXT_TOKENS: &str = "bos eos eot eod pad padding unk mask sep cls stop start end special per max min num n \
    first last next image video audio placeholder initializer class";
/// A name that starts with one of these is a switch, so the word after it is seldom its value.
const SWITCHES: &str = "no use ask with without skip enable disable require add";
/// Anywhere in a name, these make a secret of a value that looks random.
const HINTS: &str =
    "key keys token secret secrets password auth credential credentials login pat sas signature webhook";
/// After these words, that letter's option takes a password. Elsewhere it is a port, a path or a probability.
const SHORT_OPTIONS: [(&str, &str); 2] = [("login sshpass mysql mysqldump mariadb mongosh", "-p"), ("redis-cli", "-a")];
/// A range's name is searched only if it has one of these, since `token=` is everyday text there. Every prefix of
/// [`PREFIXED`] has to be among them.
pub const SIGNS_IN_A_NAME: &str = "hf_ sk- glpat- nvapi- xox gho_ ghp_ ghr_ ghs_ ghu_ github_pat_ AKIA ASIA AIza eyJ \
    Bearer assword PASSWORD ecret SECRET pi_key pi-key API_KEY _TOKEN";

macro_rules! pattern {
    ($name:ident = $($part:literal)+) => {
        static $name: LazyLock<Regex> = LazyLock::new(|| Regex::new(concat!($($part),+)).expect("the pattern is valid"));
    };
}

// `NAME=`, `NAME: ` and `"NAME":`; or `--NAME ` and `login `.
pattern!(NAME = r#"([\w.-]+)(?:=|\s+=\s+|:\s+|\\?["']:\s*)|(?:^|[\s"'])(-[\w.-]+|login)\s+"#);
// In quotes, which may be cut short; or else up to the next word, command or parameter of an address.
pattern!(VALUE = r#"^(?i:(?:bearer|basic) )?"# r#"(?:\\?"((?:[^"\\]|\\[^"])*)|'([^']*)|((?:\\[^"]|[^\s"';&|\\])+))"#);
pattern!(UNSPACED = r"\S+");
pattern!(WORD = r"[A-Z]?[a-z]+|[A-Z]+|\d+");
// `user:password@host`, with a scheme or without, and `scheme://token@host`.
pattern!(
    IN_ADDRESS = r#"://[^\s:/@"']*:(?:\d+/\S*|([^\s"']+)@)|(?:^|[\s="'])[\w.-]+:([^\s/"']+)@([\w.-]+)|://([\w-]+)@"#
);
pattern!(PREFIXED = r"\b(?:hf_[A-Za-z0-9]{30,}|(?:sk|glpat|nvapi|xox[abps])-[\w-]{20,}|gh[oprsu]_\w{30,}"
    r"|github_pat_\w{30,}|A[KS]IA[A-Z0-9]{16}\b|AIza[\w-]{35}|eyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]+)");

fn is_in(list: &str, word: &str) -> bool {
    list.split(' ').any(|listed| listed == word)
}

/// Names of models and files have separators between their words, and keys have a long stretch without.
fn looks_random(value: &str) -> bool {
    let is_mixed = |run: &str| run.contains(char::is_numeric) && run.contains(char::is_alphabetic);
    let is_uuid = value.len() == 36 && value.chars().all(|letter| letter.is_ascii_hexdigit() || letter == '-');
    is_uuid || value.split(|letter: char| !letter.is_ascii_alphanumeric()).any(|run| run.len() >= 16 && is_mixed(run))
}

fn is_secret(name: &str, value: &str) -> bool {
    let words = Vec::from_iter(WORD.find_iter(name).map(|word| word.as_str().to_lowercase()));
    let [before, last] = [2, 1].map(|back| words.len().checked_sub(back).map_or("", |at| &words[at]));
    let is_setting = value.is_empty() || is_in("true false none null", &value.to_lowercase());
    if is_setting || words.is_empty() {
        return false;
    }
    let is_count = value.len() < 7 && value.parse::<i32>().is_ok();
    let is_path = ["/", "./", "~/"].iter().any(|start| value.starts_with(start));
    let is_named = match last {
        "key" | "keys" => is_in(CREDENTIAL_KEYS, before),
        "pass" => !is_count && !is_in("forward backward fwd bwd both all", value),
        "pw" | "auth" | "credential" | "credentials" => !is_count && !is_path,
        "sig" => name == "sig",
        "pwd" | "pat" => !before.is_empty() && !is_path,
        _ if last.ends_with("token") => !is_in(TEXT_TOKENS, before) && !is_count && !value.starts_with(['<', '[']),
        _ => SECRETS.split(' ').any(|secret| last.ends_with(secret)),
    };
    (is_named && !is_in(SWITCHES, &words[0]))
        || (words.iter().any(|word| is_in(HINTS, word)) && !is_path && looks_random(value))
}

/// How much of the word after an option stays, if the rest is a secret.
fn secret_after(option: &str, word: &str) -> Option<usize> {
    let is_option = word.starts_with("--") || (word.starts_with('-') && word.len() == 2);
    match word.split_once(':') {
        Some((user, password)) if is_in("-u --user", option) => {
            password.parse::<u32>().is_err().then_some(user.len() + 1)
        }
        _ => (!is_option && is_secret(option, word)).then_some(0),
    }
}

/// The place of each word that is a password after a short option, and how much of it stays.
fn short_passwords<'a>(words: impl Iterator<Item = &'a str>) -> Vec<(usize, usize)> {
    let (mut found, mut option, mut is_next) = (Vec::new(), None, false);
    for (at, word) in words.enumerate() {
        let attached = option.and_then(|option| word.strip_prefix(option));
        if std::mem::replace(&mut is_next, attached == Some("")) {
            found.extend((!word.starts_with(['-', '$'])).then_some((at, 0)));
            option = None;
        } else if let Some(rest) = attached.filter(|rest| !rest.is_empty() && !rest.starts_with('$')) {
            found.push((at, word.len() - rest.len()));
            option = None;
        } else if word.ends_with([';', '&', '|']) {
            option = None;
        } else {
            let program = word.rsplit('/').next().unwrap_or(word);
            option = SHORT_OPTIONS.iter().find(|(programs, _)| is_in(programs, program)).map(|it| it.1).or(option);
        }
    }
    found
}

/// Arguments as a program gets them, so that a value ends where its word does.
pub fn mask_words(words: &[String]) -> Vec<String> {
    let mask = |(at, word): (usize, &String)| {
        let before = at.checked_sub(1).map_or("", |before| &words[before]);
        let option = Some(before).filter(|word| (word.starts_with('-') && !word.contains('=')) || *word == "login");
        // As after `sh -c` or `bash -lc`, where `TOKEN=a b` is an assignment and then a command.
        let is_script = option.is_some_and(|option| option.len() <= 4 && option.ends_with('c'));
        let is_name = |name: &str| name.chars().all(|letter| letter.is_alphanumeric() || "_.+-".contains(letter));
        let assigned =
            word.split_once('=').filter(|(name, value)| !is_script && is_name(name) && is_secret(name, value));
        match option.and_then(|option| secret_after(option, word)).or(assigned.map(|(name, _)| name.len() + 1)) {
            Some(kept) => format!("{}{MASK}", &word[..kept]),
            None => mask_text(word),
        }
    };
    let mut masked = Vec::from_iter(words.iter().enumerate().map(mask));
    for (at, kept) in short_passwords(words.iter().map(String::as_str)) {
        masked[at] = format!("{}{MASK}", &words[at][..kept]);
    }
    masked
}

fn value_in(text: &str) -> Option<Match<'_>> {
    VALUE.captures(text)?.iter().skip(1).flatten().next()
}

fn named_secret(text: &str, name: &Captures) -> Option<Range<usize>> {
    let start = name.get(0)?.end();
    // In `a=1,b=2,…` each value seems to reach to the end, so judging them whole would take quadratic time.
    let rest = &text[start..];
    let value = value_in(&rest[..rest.char_indices().nth(JUDGED_LETTERS).map_or(rest.len(), |(end, _)| end)])?;
    let kept = match (name.get(1), name.get(2)) {
        // In a script, this only says where the secret comes from.
        _ if value.as_str().starts_with('$') => None,
        (Some(name), _) => is_secret(name.as_str(), value.as_str()).then_some(0),
        (_, option) => secret_after(option?.as_str(), value.as_str()),
    };
    Some(start + value.start() + kept?..start + value_in(rest)?.end())
}

fn secret_in_address(address: Captures) -> Option<Range<usize>> {
    let is_digest = address.get(3).is_some_and(|host| host.as_str() == "sha256");
    let token = address.get(4).filter(|user| looks_random(user.as_str()));
    Some(address.get(1).or(address.get(2).filter(|_| !is_digest)).or(token)?.range())
}

/// A script, JSON or an address: all but the secrets stays as it is.
pub fn mask_text(text: &str) -> String {
    let (mut secrets, mut at) = (Vec::new(), 0);
    while let Some(name) = NAME.captures_at(text, at) {
        let secret = named_secret(text, &name);
        // The space after one option is also the space before the next.
        let name_end = name.get(1).or(name.get(2)).map_or(text.len(), |name| name.end());
        at = secret.as_ref().map_or(name_end, |secret| secret.end);
        secrets.extend(secret);
    }
    let words = Vec::from_iter(UNSPACED.find_iter(text));
    for (at, kept) in short_passwords(words.iter().map(|word| word.as_str())) {
        let start = words[at].start() + kept;
        let value = value_in(&text[start..]).filter(|value| !value.as_str().starts_with('$'));
        secrets.extend(value.map(|value| start + value.start()..start + value.end()));
    }
    secrets.extend(IN_ADDRESS.captures_iter(text).filter_map(secret_in_address));
    secrets.extend(PREFIXED.find_iter(text).map(|token| token.range()));
    secrets.sort_by_key(|secret| secret.start);
    let (mut masked, mut copied) = (String::new(), 0);
    for secret in secrets {
        if secret.start >= copied {
            masked.extend([&text[copied..secret.start], MASK]);
        }
        copied = copied.max(secret.end);
    }
    masked + &text[copied..]
}
