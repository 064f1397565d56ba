//! One trace event, split into its fields.

use crate::import::json::scan::{Position, Scanner, Stop, Value, key_at};
use crate::import::number;
use crate::import::repairs::{Repair, Repairs};

#[derive(Default)]
pub struct Event<'a> {
    pub phase: Option<Value<'a>>,
    pub category: Option<Value<'a>>,
    pub name: Option<Value<'a>>,
    pub pid: Option<Value<'a>>,
    pub tid: Option<Value<'a>>,
    pub ts: Option<Value<'a>>,
    pub dur: Option<Value<'a>>,
    pub id: Option<Value<'a>>,
    pub args: Vec<(&'a [u8], Value<'a>)>,
    /// The whole event.
    pub bytes: &'a [u8],
}

/// Which strings may hold unescaped quotes. Each is tried only after the one before it has failed.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Quotes {
    None,
    InName,
    InArgs,
    InBoth,
}

impl<'a> Event<'a> {
    /// Reads the event at `bytes[start]`, reusing this one's memory, and returns where it ends.
    pub fn parse(&mut self, bytes: &'a [u8], start: usize, repairs: &mut Repairs) -> Result<usize, Stop> {
        let mut stop = Stop::Syntax;
        for quotes in [Quotes::None, Quotes::InName, Quotes::InArgs, Quotes::InBoth] {
            match self.scan(Scanner::new(bytes, start + 1, false), quotes) {
                Ok(scanner) => {
                    repairs.add(Repair::RawQuotes, (quotes != Quotes::None).into());
                    repairs.add(Repair::BareWord, scanner.saw_bare_word.into());
                    repairs
                        .add(Repair::LocalNumber, (scanner.saw_local_number || self.grouping_mark().is_some()).into());
                    self.bytes = &bytes[start..scanner.at];
                    return Ok(scanner.at);
                }
                Err(Stop::TooDeep) => return Err(Stop::TooDeep),
                Err(Stop::End) => stop = Stop::End,
                Err(Stop::Syntax) => {}
            }
        }
        Err(stop)
    }

    /// Whether the event at `bytes[start]` is valid JSON as far as the bytes go.
    pub fn is_sound_so_far(&mut self, bytes: &'a [u8], start: usize) -> bool {
        self.scan(Scanner::new(bytes, start + 1, false), Quotes::None).err() == Some(Stop::End)
    }

    /// Reads what comes before the arguments of an event that cannot be read whole. True if that places it in time.
    pub fn salvage(&mut self, bytes: &'a [u8]) -> bool {
        let Some(args) = memchr::memmem::find(bytes, b"\"args\"") else { return false };
        let stop = self.scan(Scanner::new(&bytes[..args], 1, false), Quotes::None).err();
        self.bytes = bytes;
        stop == Some(Stop::End) && [self.name, self.pid, self.tid, self.ts, self.dur].iter().all(Option::is_some)
    }

    /// Alone, `1,234` is a thousand in one locale and one in another. An event's time is long enough to tell which.
    fn grouping_mark(&self) -> Option<u8> {
        number::grouping_mark(self.ts?.raw())
    }

    /// The event's bytes with no thousands grouped, if they were.
    pub fn ungrouped(&self) -> Option<Vec<u8>> {
        let mark = self.grouping_mark()?;
        let fields = [self.pid, self.tid, self.ts, self.dur].into_iter().flatten();
        let numbers = self.args.iter().map(|(_, value)| *value).filter(|value| matches!(value, Value::Bare(_)));
        let mut is_kept = vec![true; self.bytes.len()];
        for byte in fields.chain(numbers).flat_map(Value::raw).filter(|&&byte| byte == mark) {
            is_kept[std::ptr::from_ref(byte).addr() - self.bytes.as_ptr().addr()] = false;
        }
        Some(self.bytes.iter().zip(is_kept).filter_map(|(&byte, is_kept)| is_kept.then_some(byte)).collect())
    }

    pub fn arg(&self, key: &str) -> Option<Value<'a>> {
        self.args.iter().find(|(name, _)| *name == key.as_bytes()).map(|(_, value)| *value)
    }

    pub fn whole_arg<T: TryFrom<i128>>(&self, key: &str) -> Option<T> {
        self.arg(key)?.whole()
    }

    #[inline(always)]
    fn field(&mut self, key: &[u8]) -> Option<&mut Option<Value<'a>>> {
        Some(match key {
            b"ph" => &mut self.phase,
            b"cat" => &mut self.category,
            b"name" => &mut self.name,
            b"pid" => &mut self.pid,
            b"tid" => &mut self.tid,
            b"ts" => &mut self.ts,
            b"dur" => &mut self.dur,
            b"id" => &mut self.id,
            _ => return None,
        })
    }

    /// Reads the leading fields that are in Kineto's order. With code of its own for each, no key has to be looked up,
    /// and the processor predicts every branch.
    #[inline(always)]
    fn scan_usual_fields(&mut self, scanner: &mut Scanner<'a>) -> Result<(), Stop> {
        macro_rules! read {
            ($($key:literal $field:ident)*) => {$(
                if scanner.skip_key($key) {
                    self.$field = Some(scanner.value(Position::Member)?);
                }
            )*};
        }
        read! {
            br#""ph": "# phase br#""id": "# id br#""cat": "# category br#""name": "# name
            br#""pid": "# pid br#""tid": "# tid br#""ts": "# ts br#""dur": "# dur
        }
        Ok(())
    }

    fn scan(&mut self, mut scanner: Scanner<'a>, quotes: Quotes) -> Result<Scanner<'a>, Stop> {
        self.args.clear();
        *self = Event { args: std::mem::take(&mut self.args), ..Event::default() };
        if quotes == Quotes::None {
            self.scan_usual_fields(&mut scanner)?;
        }
        while let Some(key) = scanner.next_key()? {
            if key == b"args" && scanner.peek()? == b'{' {
                scanner.at += 1;
                scanner.is_loose = matches!(quotes, Quotes::InArgs | Quotes::InBoth);
                while let Some(key) = scanner.next_key()? {
                    self.args.push((key, scanner.value(Position::Member)?));
                }
                scanner.is_loose = false;
                continue;
            }
            let value = match quotes {
                Quotes::InName | Quotes::InBoth if key == b"name" && scanner.peek()? == b'"' => {
                    Value::Text(scanner.loose_text(|after| self.can_follow_name(after))?)
                }
                _ => scanner.value(Position::Member)?,
            };
            // A field that comes twice shows that a damaged event has run into the next one.
            if self.field(key).is_some_and(|field| field.replace(value).is_some()) {
                return Err(Stop::Syntax);
            }
        }
        // An interval with no place and no time was ended by a brace inside its name.
        if self.ts.is_none() && self.pid.is_none() && self.phase.map(Value::raw) == Some(b"X") {
            return Err(Stop::Syntax);
        }
        match { scanner }.peek() {
            Ok(b',' | b']' | b'{') | Err(_) => Ok(scanner),
            Ok(_) => Err(Stop::Syntax),
        }
    }

    /// People put whole JSON objects in names, so only the keys that events have count as the name's end.
    fn can_follow_name(&self, after: &[u8]) -> bool {
        match after.trim_ascii_start() {
            [b',', rest @ ..] => {
                matches!(key_at(rest), Some(b"ph" | b"cat" | b"pid" | b"tid" | b"ts" | b"dur" | b"args"))
            }
            [b'}', rest @ ..] => self.phase.is_some() && self.pid.is_some() && is_between_events(rest),
            _ => false,
        }
    }
}

/// Its repairs were counted the first time.
pub fn parse_again(bytes: &[u8]) -> Event<'_> {
    let mut event = Event::default();
    if event.parse(bytes, 0, &mut Repairs::default()).is_err() {
        event.salvage(bytes);
    }
    event
}

fn is_between_events(bytes: &[u8]) -> bool {
    match bytes.trim_ascii_start() {
        [b',', rest @ ..] => matches!(rest.trim_ascii_start(), [] | [b'{', ..]),
        rest => matches!(rest, [] | [b']', ..]),
    }
}

/// Whether an event seems to begin at this brace. An object of arguments may have the same keys, but follows a colon.
pub fn begins_at(bytes: &[u8], brace: usize) -> bool {
    let key = key_at(&bytes[brace + 1..]);
    matches!(key, Some(b"ph" | b"cat" | b"name" | b"pid" | b"tid" | b"ts" | b"dur" | b"id" | b"args" | b"bp"))
        && !bytes[..brace].trim_ascii_end().ends_with(b":")
}
