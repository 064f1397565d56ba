//! Command lines as gpuwhy stores and shows them: quoted for a shell, and with their secrets masked.

mod secrets;

use std::ffi::OsStr;

use crate::format::{Batch, SpanKind, Text, keys};

/// As one would type it into a shell. Recordings hold exactly this form, by which [`masked`] knows where their
/// words end. The quoting crates each spell some words otherwise, and a secret of two words would then be half masked.
pub fn quoted(word: &str) -> String {
    let is_plain =
        !word.is_empty() && word.chars().all(|letter| letter.is_alphanumeric() || "-_./=:,+@%".contains(letter));
    if is_plain { word.to_owned() } else { format!("'{}'", word.replace('\'', r"'\''")) }
}

fn joined(words: &[String]) -> String {
    Vec::from_iter(words.iter().map(|word| quoted(word))).join(" ")
}

/// The line for these arguments.
pub fn of(words: impl IntoIterator<Item: AsRef<OsStr>>) -> String {
    let words = Vec::from_iter(words.into_iter().map(|word| word.as_ref().to_string_lossy().into_owned()));
    joined(&secrets::mask_words(&words))
}

/// A line that was stored earlier. Other tools join the words with no quotes, so their lines are taken as free text.
pub fn masked(line: &str) -> String {
    match shlex::split(line).filter(|words| joined(words) == line) {
        Some(words) => of(words),
        None => secrets::mask_text(line),
    }
}

/// Masks the commands of processes, and the names of threads, which some tools take from the command.
/// Programs also put the addresses that they load from, and their settings, into the names of ranges.
pub(crate) fn mask_in(batch: &mut Batch) {
    let commands = batch.properties.iter().filter(|row| batch.text(row.key) == keys::COMMAND).map(|row| row.value);
    let texts: rustc_hash::FxHashSet<_> = commands.chain(batch.labels.iter().map(|label| label.name)).collect();
    let mut is_range = vec![false; batch.texts.len()];
    let ranges = batch.spans.iter().filter(|span| span.kind != SpanKind::Operator);
    ranges.for_each(|span| is_range.get_mut(span.name.0 as usize).into_iter().for_each(|is_range| *is_range = true));
    let has_sign = |name: &str| secrets::SIGNS_IN_A_NAME.split(' ').any(|sign| name.contains(sign));
    for (index, text) in (0..).zip(&mut batch.texts).filter(|(_, text)| !text.is_empty()) {
        if texts.contains(&Text(index)) {
            *text = masked(text).into();
        } else if text.contains("://") || (is_range[index as usize] && has_sign(text)) {
            *text = secrets::mask_text(text).into();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn secrets_are_masked_wherever_they_stand() {
        let lines = r#"
            env HF_TOKEN=§ WANDB_API_KEY=§ AWS_SECRET_ACCESS_KEY=§ PGPASSWORD=§ MYSQL_PWD=§ DB_PASS=§ python train.py
            vllm serve --api-key § --hf-token=§ --password § -token § --clientSecret § --port 8000
            train.py +wandb.api_key=§ --conf spark.hadoop.fs.s3a.secret.key=§ --env=GITHUB_PAT=§ --export=A=1,TOKEN=§
            load postgres://me:§@db:5432/x redis://:§@cache me:§@host --user me:§
            get 'https://host/file?part=1&token=§&sig=§'
            curl -H 'Authorization: Bearer §' -H 'X-Api-Key: §' host
            serve --config '{"api_key": "§", "max_tokens": 100}'
            bash -lc 'export HF_TOKEN=§; python train.py --api-key § --steps 5 && echo "$HF_TOKEN"'
            python -c 'login(token='\''§'\'', retries=3); password = "§"'
            docker login -u me -p § registry
            /usr/bin/sshpass -p § ssh -p 2222 host
            sh -c 'mysql -u me -p§ runs; redis-cli -h cache -a "§" ping && train -p 0.5'
            python serve.py --extra {"password":"§"} --token § (2)"#;
        for line in lines.trim().lines().map(str::trim) {
            let expected = line.replace('§', "REDACTED");
            assert_eq!(masked(&line.replace('§', "hunter2")), expected);
            assert_eq!(masked(&expected), expected);
        }
    }

    #[test]
    fn a_secret_is_masked_whole() {
        for (line, expected) in [
            ("x --password 'two words' y", "x --password REDACTED y"),
            ("env 'PASSWORD=two words, & more' y", "env PASSWORD=REDACTED y"),
            ("x --password -dashed --api-key 1234", "x --password REDACTED --api-key REDACTED"),
            ("sh -c 'x --password \"two words\" y'", "sh -c 'x --password \"REDACTED\" y'"),
            ("sh -c 'TOKEN=a,b:c=d x --secret=it\\ is y'", "sh -c 'TOKEN=REDACTED x --secret=REDACTED y'"),
            ("x https://me:p@ss:w/rd@host/a", "x https://me:REDACTED@host/a"),
            ("x --api-key \"cut short", "x --api-key \"REDACTED"),
        ] {
            assert_eq!(masked(line), expected);
        }
    }

    #[test]
    fn a_random_value_needs_less_of_a_hint() {
        let random = "a1B2c3D4".repeat(5);
        for line in [
            "x --key §",
            "OPENAI_KEY=§ HF_TOKEN_2=§ x",
            "wandb login §",
            "x host/a?X-Amz-Signature=§",
            "git clone https://§@host/x",
        ] {
            assert_eq!(masked(&line.replace('§', &random)), line.replace('§', "REDACTED"));
        }
        for prefix in ["hf_", "sk-proj-", "ghp_"] {
            assert_eq!(masked(&format!("x {prefix}{random} -t={prefix}{random}")), "x REDACTED -t=REDACTED");
        }
    }

    #[test]
    fn an_address_in_any_name_loses_its_credentials() {
        let mut rows = crate::format::BatchBuilder::default();
        let names = ["load s3://me:hunter2@bucket/a?token=hunter2", "token: 12 password=x"].map(|name| rows.text(name));
        let mut batch = rows.take();
        mask_in(&mut batch);
        let expected = ["load s3://me:REDACTED@bucket/a?token=REDACTED", "token: 12 password=x"];
        assert_eq!(names.map(|name| batch.text(name)), expected);
    }

    #[test]
    fn a_ranges_name_loses_its_secrets_but_not_its_tokens_of_text() {
        let mut rows = crate::format::BatchBuilder::default();
        let key = format!("call sk-{}", "a1B2".repeat(8));
        let names = [&key, "connect password=hunter2", "decode token=the", "task-12"].map(|name| rows.text(name));
        rows.batch.spans.extend(names.map(|name| crate::format::SpanRow { name, ..Default::default() }));
        let mut batch = rows.take();
        mask_in(&mut batch);
        let expected = ["call REDACTED", "connect password=REDACTED", "decode token=the", "task-12"];
        assert_eq!(names.map(|name| batch.text(name)), expected);
    }

    #[test]
    fn a_ranges_name_loses_a_token_of_any_known_prefix() {
        let prefixes = "hf_ sk- glpat- nvapi- xoxb- gho_ ghp_ ghr_ ghs_ ghu_ github_pat_".split(' ').map(|it| (it, 32));
        for (prefix, length) in prefixes.chain([("AKIA", 16), ("ASIA", 16), ("AIza", 35)]) {
            let mut rows = crate::format::BatchBuilder::default();
            let name = rows.text(&format!("call {prefix}{}", "A".repeat(length)));
            rows.batch.spans.push(crate::format::SpanRow { name, ..Default::default() });
            let mut batch = rows.take();
            mask_in(&mut batch);
            assert_eq!(batch.text(name), "call REDACTED", "{prefix}");
        }
    }

    #[test]
    fn ordinary_arguments_stay() {
        let lines = r#"
            x --max-tokens 100 --tokenizer gpt2 --max_new_tokens=20 TOKENIZERS_PARALLELISM=false --token-budget 4096
            x --eos-token '</s>' --pad_token eos --eos-token-id 2 --experts-per-token 2 --placeholder_token cat-toy
            x --use-auth-token train.py --use_auth_token True --no-password run --token --verbose --password-stdin a
            x --token-file /run/secrets/hf --ssh-key ~/.ssh/id --text-key content --key loss --num-key-value-heads 8
            x --monkey 1 --author me --passes 3 --pass forward --signature i32 --bypass cache PWD=/home/me --credentials /etc/gcp.json
            x --revision 0123456789abcdef0123456789abcdef01234567 --tokenizer Llama-3.1-8B-Instruct-2024
            x --cache-key Llama-3.1-8B-Instruct-2024 --key-file id_ed25519_2024_cluster --nvtx-capture step@lib
            x http://host:8000/a@b git@github.com:me/x.git ssh://git@host:22/x me@host:/a image:1.2@sha256:abc
            sh -c 'wandb login && python -u train.py -p prompt; sshpass -p "$PASS" ssh -p 22 host; mysql -p -e 1'
            x --user 1000:1000 hf_hub_download_all_of_the_files_at_once task-specific-model-of-the-year-2024
            sh -c 'x --api-key "$KEY" --token $(cat token) HF_TOKEN=${HF_TOKEN}'
            C:\Program Files\python.exe "it's" # 1"#;
        for line in lines.trim().lines().map(str::trim) {
            assert_eq!(masked(line), line);
        }
    }
}
