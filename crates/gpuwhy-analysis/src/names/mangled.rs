//! Reads what it can of a mangled name that the demangler refuses.
//!
//! Profilers cut long names short, and new compilers mangle things that the demangler has not met. Either way the
//! function and its first template arguments come first, and they are what matters here.

use std::borrow::Cow;

pub fn demangle(name: &str) -> Cow<'_, str> {
    match gpuwhy_trace::symbols::demangle(name) {
        Cow::Borrowed(_) => name.strip_prefix("_Z").and_then(salvage).map_or(Cow::Borrowed(name), Cow::Owned),
        demangled => demangled,
    }
}

const BUILTINS: [(&str, &str); 16] = [
    ("DF16b", "__bf16"),
    ("DF16_", "_Float16"),
    ("Dh", "half"),
    ("a", "signed char"),
    ("b", "bool"),
    ("c", "char"),
    ("d", "double"),
    ("f", "float"),
    ("h", "unsigned char"),
    ("i", "int"),
    ("j", "unsigned int"),
    ("l", "long"),
    ("m", "unsigned long"),
    ("s", "short"),
    ("t", "unsigned short"),
    ("v", "void"),
];

#[derive(Clone, Copy, PartialEq)]
enum Group {
    Scopes,
    Arguments,
    Pack,
}

/// The qualified name and its template arguments, up to the first thing not understood.
fn salvage(mangled: &str) -> Option<String> {
    // `L` marks a static function.
    let rest = mangled.strip_prefix('L').unwrap_or(mangled);
    let (mut rest, mut out) = rest.strip_prefix("St").map_or((rest, String::new()), |name| (name, "std::".to_owned()));
    let mut open = Vec::new();
    let mut separator = "";
    // A lambda is mangled as the function that holds it, at this depth, and then what is too hard to follow.
    let mut lambda_depth = None;
    while let Some(code) = rest.chars().next() {
        let inner = open.last().copied();
        match code {
            'I' => {
                open.push(Group::Arguments);
                out.push('<');
                separator = "";
            }
            'N' => open.push(Group::Scopes),
            'J' => open.push(Group::Pack),
            'Z' if inner.is_some() => lambda_depth = Some(open.len()),
            'E' => {
                if open.pop() == Some(Group::Arguments) {
                    out.push('>');
                }
                if lambda_depth == Some(open.len()) {
                    out.push('(');
                    break;
                }
                separator = if open.last() == Some(&Group::Scopes) { "::" } else { ", " };
            }
            'P' | 'K' | 'R' if inner.is_some() => {}
            'L' if inner == Some(Group::Scopes) => {}
            _ => {
                let Some((text, after)) = item(rest, inner.is_some()) else { break };
                // A back-reference as a scope stands for a namespace, which says nothing new.
                if !(text == "?" && inner == Some(Group::Scopes)) {
                    out.extend([separator, text]);
                    separator = if inner == Some(Group::Scopes) { "::" } else { ", " };
                }
                rest = after;
                if open.is_empty() && !rest.starts_with('I') {
                    break;
                }
                continue;
            }
        }
        rest = &rest[1..];
        if open.is_empty() {
            break;
        }
    }
    out.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_').then(|| format!("void {out}"))
}

/// One identifier, built-in type, literal or back-reference, and what follows it.
fn item(text: &str, nested: bool) -> Option<(&str, &str)> {
    let name = text.trim_start_matches(|c: char| c.is_ascii_digit());
    if let Ok(length) = text[..text.len() - name.len()].parse::<usize>() {
        return name.split_at_checked(length.min(name.len()));
    }
    if !nested {
        return None;
    }
    if let Some(after) = text.strip_prefix("St") {
        return Some(("std", after));
    }
    if let Some(reference) = text.strip_prefix(['S', 'T']) {
        let after = reference.trim_start_matches(|c: char| c.is_ascii_digit() || c.is_ascii_uppercase());
        return Some(("?", after.strip_prefix('_')?));
    }
    if let Some(literal) = text.strip_prefix('L') {
        return literal_value(literal);
    }
    BUILTINS.iter().find_map(|(code, name)| Some((*name, text.strip_prefix(code)?)))
}

fn literal_value(literal: &str) -> Option<(&str, &str)> {
    let (value, after) = literal.split_once('E')?;
    match value.split_at_checked(1)? {
        ("b", "0") => Some(("false", after)),
        ("b", "1") => Some(("true", after)),
        // An enumerator: its type ends at the first `E`, and its value at the second.
        ("N", _) => after.split_once('E').filter(|(value, _)| super::spelling::is_number(value)),
        (_, number) => super::spelling::is_number(number).then_some((number, after)),
    }
}
