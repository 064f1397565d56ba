//! A JSON scanner that also reads what profilers write instead of JSON.
//!
//! Kineto prints names and numbers with no escaping and in the program's locale, so a strict parser rejects a whole
//! trace for one odd name. Here values are only delimited, as slices of the input, and decoded if they are wanted.

use crate::import::limits;

/// Why scanning stopped.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stop {
    /// The input ended; more of it may complete the value.
    End,
    Syntax,
    TooDeep,
}

/// Where a string stands, which tells what may follow its last quote.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Position {
    Member,
    Item,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Value<'a> {
    /// What is between the quotes, not yet unescaped.
    Text(&'a [u8]),
    /// A number, or any other word without quotes.
    Bare(&'a [u8]),
    /// An object or array with its brackets, and whether it was scanned loosely.
    Nested(&'a [u8], bool),
}

#[derive(Clone, Copy)]
pub struct Scanner<'a> {
    pub bytes: &'a [u8],
    pub at: usize,
    /// A quote ends a string only where JSON could go on after it.
    pub is_loose: bool,
    pub saw_bare_word: bool,
    pub saw_local_number: bool,
    depth: usize,
}

const ENDS_WORD: [bool; 256] = {
    let (mut table, ends, mut index) = ([false; 256], b",:{}[]\" \t\r\n", 0);
    while index < ends.len() {
        table[ends[index] as usize] = true;
        index += 1;
    }
    table
};

impl<'a> Scanner<'a> {
    pub fn new(bytes: &'a [u8], at: usize, is_loose: bool) -> Self {
        Scanner { bytes, at, is_loose, saw_bare_word: false, saw_local_number: false, depth: 0 }
    }

    /// The next byte that is not blank space.
    #[inline(always)]
    pub fn peek(&mut self) -> Result<u8, Stop> {
        loop {
            match *self.bytes.get(self.at).ok_or(Stop::End)? {
                ..=b' ' => self.at += 1,
                byte => return Ok(byte),
            }
        }
    }

    #[inline(always)]
    pub fn expect(&mut self, byte: u8) -> Result<(), Stop> {
        if self.peek()? != byte {
            return Err(Stop::Syntax);
        }
        self.at += 1;
        Ok(())
    }

    /// A short cut past the usual separators.
    #[inline(always)]
    fn skip<const N: usize>(&mut self, usual: &[u8; N]) -> bool {
        let is_there = self.bytes.get(self.at..).and_then(<[u8]>::first_chunk) == Some(usual);
        if is_there {
            self.at += N;
        }
        is_there
    }

    /// Steps to the next value of an object and gives its key, or steps past the object's end.
    #[inline(always)]
    pub fn next_key(&mut self) -> Result<Option<&'a [u8]>, Stop> {
        self.skip(b", ");
        loop {
            match self.peek()? {
                b'"' => break,
                b',' => self.at += 1,
                b'}' => {
                    self.at += 1;
                    return Ok(None);
                }
                _ => return Err(Stop::Syntax),
            }
        }
        let key = self.strict_text()?;
        if !self.skip(b": ") {
            self.expect(b':')?;
        }
        Ok(Some(key))
    }

    /// Steps to the next value of an object if its key, with quotes, colon and space, is this one.
    #[inline(always)]
    pub fn skip_key<const N: usize>(&mut self, key: &[u8; N]) -> bool {
        self.skip(b", ");
        self.skip(key) || {
            while matches!(self.bytes.get(self.at), Some(..=b' ' | b',')) {
                self.at += 1;
            }
            self.skip(key)
        }
    }

    /// Steps to the next value of an array, or past the array's end.
    #[inline]
    pub fn has_item(&mut self) -> Result<bool, Stop> {
        while self.peek()? == b',' {
            self.at += 1;
        }
        let is_end = self.peek()? == b']';
        self.at += usize::from(is_end);
        Ok(!is_end)
    }

    #[inline(always)]
    pub fn value(&mut self, place: Position) -> Result<Value<'a>, Stop> {
        let first = self.peek()?;
        if first.is_ascii_digit() {
            // Most values are such numbers, and need none of the care of a word.
            let rest = &self.bytes[self.at..];
            let (number, after) = rest.split_at(number_length(rest));
            let is_ended = matches!((after, place), ([b',', ..=b' ', ..], _) | ([b'}', ..], Position::Member));
            if is_ended && number.last().is_some_and(u8::is_ascii_digit) {
                self.at += number.len();
                return Ok(Value::Bare(number));
            }
        }
        let value = match first {
            b'"' if self.is_loose => Value::Text(self.loose_text(|after| can_follow(after, place))?),
            b'"' => Value::Text(self.strict_text()?),
            b'{' | b'[' => {
                let start = self.at;
                *self = self.past_nested()?;
                Value::Nested(&self.bytes[start..self.at], self.is_loose)
            }
            _ => Value::Bare(self.word(place)?),
        };
        match (self.peek()?, place) {
            (b',', _) | (b'}', Position::Member) | (b']', Position::Item) => Ok(value),
            _ => Err(Stop::Syntax),
        }
    }

    /// By value: a scanner whose address is never taken stays in registers.
    fn past_nested(mut self) -> Result<Self, Stop> {
        let start = self.at;
        self.at += 1;
        self.depth += 1;
        if self.depth > limits::NESTING_LEVELS {
            return Err(Stop::TooDeep);
        }
        if self.bytes[start] == b'{' {
            while self.next_key()?.is_some() {
                self.value(Position::Member)?;
            }
        } else {
            while self.has_item()? {
                self.value(Position::Item)?;
            }
        }
        self.depth -= 1;
        Ok(self)
    }

    #[inline(always)]
    fn word(&mut self, place: Position) -> Result<&'a [u8], Stop> {
        let start = self.at;
        loop {
            self.at += number_length(&self.bytes[self.at..]);
            let length = self.bytes[self.at..].iter().position(|&byte| ENDS_WORD[usize::from(byte)]);
            self.at += length.ok_or(Stop::End)?;
            // In an object a key must follow a comma, so one that a digit follows is part of the number.
            if place == Position::Item || !matches!(self.bytes[self.at..], [b',', b'0'..=b'9', ..]) {
                break;
            }
            self.saw_local_number = true;
            self.at += 1;
        }
        let word = &self.bytes[start..self.at];
        self.saw_bare_word |= !matches!(word, [.., b'0'..=b'9'] | b"null" | b"true" | b"false");
        Ok(word)
    }

    #[inline(always)]
    fn strict_text(&mut self) -> Result<&'a [u8], Stop> {
        let start = self.at + 1;
        let mut at = start;
        loop {
            at += quote_or_backslash(self.bytes.get(at..).ok_or(Stop::End)?).ok_or(Stop::End)?;
            if self.bytes[at] == b'"' {
                self.at = at + 1;
                return Ok(&self.bytes[start..at]);
            }
            at += 2;
        }
    }

    /// A string that ends at the first quote after which `is_end` holds for the rest of the input.
    #[inline(always)]
    pub fn loose_text(&mut self, is_end: impl Fn(&[u8]) -> bool) -> Result<&'a [u8], Stop> {
        let rest = &self.bytes[self.at + 1..];
        let length = memchr::memchr_iter(b'"', rest).find(|&at| is_end(&rest[at + 1..])).ok_or(Stop::End)?;
        self.at += length + 2;
        Ok(&rest[..length])
    }
}

const ONES: u64 = u64::from_le_bytes([1; 8]);

/// Counts leading bytes from `.` to `9`, eight at a time. It may stop early.
#[inline(always)]
fn number_length(bytes: &[u8]) -> usize {
    let mut at = 0;
    while let Some(word) = bytes[at..].first_chunk() {
        let word = u64::from_le_bytes(*word);
        let (below, above) =
            (word.wrapping_sub(ONES * u64::from(b'.')), word.wrapping_add(ONES * u64::from(0x7f - b'9')));
        let others = (below | above | word) & (ONES << 7);
        if others != 0 {
            return at + others.trailing_zeros() as usize / 8;
        }
        at += 8;
    }
    at
}

/// Eight bytes at a time: most strings end sooner than a call of `memchr` pays off.
#[inline(always)]
fn quote_or_backslash(bytes: &[u8]) -> Option<usize> {
    let matches = |word: u64, byte: u8| {
        let difference = word ^ (ONES * u64::from(byte));
        difference.wrapping_sub(ONES) & !difference & (ONES << 7)
    };
    let mut at = 0;
    while let Some(word) = bytes[at..].first_chunk() {
        let word = u64::from_le_bytes(*word);
        let found = matches(word, b'"') | matches(word, b'\\');
        if found != 0 {
            return Some(at + found.trailing_zeros() as usize / 8);
        }
        at += 8;
    }
    bytes[at..].iter().position(|byte| matches!(byte, b'"' | b'\\')).map(|more| at + more)
}

/// The key in `"key":`, if the bytes begin so.
pub fn key_at(bytes: &[u8]) -> Option<&[u8]> {
    const LONGEST_KEY: usize = 200;
    let rest = bytes.trim_ascii_start().strip_prefix(b"\"")?;
    let (key, after) = rest.split_at(rest.iter().take(LONGEST_KEY).position(|&byte| byte == b'"')?);
    after[1..].trim_ascii_start().starts_with(b":").then_some(key)
}

fn can_follow(after: &[u8], place: Position) -> bool {
    match (after.trim_ascii_start(), place) {
        ([b',', rest @ ..], Position::Member) => key_at(rest).is_some(),
        ([b',', rest @ ..], Position::Item) => {
            matches!(rest.trim_ascii_start(), [b'"' | b'[' | b'{' | b'-' | b'0'..=b'9', ..])
        }
        ([b'}', rest @ ..], Position::Member) | ([b']', rest @ ..], Position::Item) => {
            matches!(rest.trim_ascii_start(), [] | [b',' | b'}' | b']', ..])
        }
        _ => false,
    }
}
