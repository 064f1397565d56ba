//! Numbers as exact decimals, however a locale or a spreadsheet wrote them.
//!
//! A time in microseconds since 1970 has 19 digits to the nanosecond and a float holds 16, so none passes through one.

/// Reads a time or a measure, times 10^`scale`. A lone comma is a decimal mark here.
#[inline]
pub fn scaled(text: &[u8], scale: u32) -> Option<i64> {
    plain(text, scale).or_else(|| i64::try_from(Decimal::parse(text, false)?.scaled(scale)?).ok())
}

/// Reads a count or an id. A lone comma or point before three digits groups thousands here.
#[inline]
pub fn whole(text: &[u8]) -> Option<i128> {
    if text.len() <= 18 && !text.is_empty() && text.iter().all(u8::is_ascii_digit) {
        return Some(text.iter().fold(0i64, |sum, digit| sum * 10 + i64::from(digit - b'0')).into());
    }
    Decimal::parse(text, true)?.scaled(0)
}

pub fn real(text: &[u8]) -> Option<f64> {
    let Decimal { digits, exponent } = Decimal::parse(text, false)?;
    format!("{digits}e{exponent}").parse().ok().filter(|value: &f64| value.is_finite())
}

/// How many trailing digits of a whole number its text leaves out, as in `1.9E+15`.
pub fn omitted_digits(text: &[u8]) -> u32 {
    Decimal::parse(text, true).map_or(0, |decimal| decimal.exponent.max(0) as u32)
}

/// The mark that groups a number's thousands, where the number itself shows that it is no decimal mark.
#[inline]
pub fn grouping_mark(text: &[u8]) -> Option<u8> {
    let is_mark = |byte: &u8| matches!(byte, b',' | b'.');
    let first = text.iter().take(4).position(is_mark)?;
    text.get(first + 4).is_some_and(is_mark).then_some(text[first])
}

/// The common case: digits, and at most `scale` more after a point.
#[inline]
fn plain(text: &[u8], scale: u32) -> Option<i64> {
    let point = text.iter().rev().take(scale as usize + 1).position(|&byte| byte == b'.');
    let (integer, fraction) =
        point.map_or((text, &[][..]), |back| (&text[..text.len() - back - 1], &text[text.len() - back..]));
    if integer.is_empty() || integer.len() + scale as usize > 19 {
        return None;
    }
    let (mut value, mut is_digits) = (0u64, true);
    let (eights, integer) = integer.as_chunks();
    for eight in eights {
        value = value * 100_000_000 + eight_digits(*eight)?;
    }
    for part in [integer, fraction] {
        for digit in part.iter().map(|byte| byte.wrapping_sub(b'0')) {
            is_digits &= digit < 10;
            value = value.wrapping_mul(10).wrapping_add(digit.into());
        }
    }
    is_digits.then(|| i64::try_from(value * 10u64.pow(scale - fraction.len() as u32)).ok())?
}

/// Joins neighbouring digits in pairs, then fours, then all, with one multiplication each.
#[inline]
fn eight_digits(bytes: [u8; 8]) -> Option<u64> {
    let each = |byte: u8| u64::from_le_bytes([byte; 8]);
    let digits = u64::from_le_bytes(bytes) ^ each(b'0');
    ((digits | digits.wrapping_add(each(6))) & each(0xf0) == 0).then_some(())?;
    let pairs = (digits * 10 + (digits >> 8)) & 0x00ff_00ff_00ff_00ff;
    let fours = (pairs * 100 + (pairs >> 16)) & 0x0000_ffff_0000_ffff;
    Some(fours.wrapping_mul(10_000).wrapping_add(fours >> 32) & 0xffff_ffff)
}

struct Decimal {
    digits: i128,
    exponent: i32,
}

impl Decimal {
    fn parse(text: &[u8], is_whole: bool) -> Option<Decimal> {
        let text = std::str::from_utf8(text).ok()?.trim();
        let (mantissa, exponent) = match text.split_once(['e', 'E']) {
            Some((mantissa, exponent)) => (mantissa, Some(i32::from(exponent.parse::<i16>().ok()?))),
            None => (text, None),
        };
        let (sign, mantissa) = match mantissa.strip_prefix(['-', '\u{2212}']) {
            Some(rest) => (-1, rest),
            None => (1, mantissa.strip_prefix('+').unwrap_or(mantissa)),
        };
        let (integer, fraction) = split_at_decimal_mark(mantissa, is_whole && exponent.is_none());
        let mut groups = integer.split([',', '.', '\'', '\u{2019}', '_', ' ', '\u{a0}', '\u{202f}']);
        // Indian grouping has pairs before the last three digits.
        let is_grouped = groups.clone().skip(1).all(|group| matches!(group.len(), 2 | 3))
            && groups.clone().skip(1).last().is_none_or(|group| group.len() == 3);
        if !is_grouped || integer.len() + fraction.len() == 0 {
            return None;
        }
        let push = |sum: i128, digit: char| sum.checked_mul(10)?.checked_add(digit.to_digit(10)?.into());
        let digits = groups.try_fold(0, |sum, group| group.chars().try_fold(sum, push))?;
        let fraction = fraction.get(..fraction.len().min(18))?;
        let digits = fraction.chars().try_fold(digits, push)?;
        Some(Decimal { digits: sign * digits, exponent: exponent.unwrap_or(0) - fraction.len() as i32 })
    }

    fn scaled(self, scale: u32) -> Option<i128> {
        let exponent = self.exponent + scale as i32;
        let power = 10i128.checked_pow(exponent.unsigned_abs());
        match (exponent >= 0, power) {
            (true, _) => self.digits.checked_mul(power?),
            (false, Some(power)) => Some(self.digits.checked_add(self.digits.signum() * (power / 2))? / power),
            (false, None) => Some(0),
        }
    }
}

fn split_at_decimal_mark(number: &str, is_whole: bool) -> (&str, &str) {
    let Some(at) = number.rfind([',', '.']) else { return (number, "") };
    let (before, mark, after) = (&number[..at], &number[at..=at], &number[at + 1..]);
    let is_first_group = before.len() <= 3 && !before.starts_with('0') && after.len() == 3;
    // `7.000` is a whole number written with three decimals more often than it is seven thousand.
    let groups_thousands = is_whole && is_first_group && (mark, after) != (".", "000");
    if before.contains(mark) || groups_thousands { (number, "") } else { (before, after) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn times_keep_every_digit_in_any_locale() {
        for (text, ns) in [
            ("1700000000000110.003", Some(1_700_000_000_000_110_003)),
            ("1700000000000110,003", Some(1_700_000_000_000_110_003)),
            ("1,700,000.5", Some(1_700_000_500)),
            ("1.700.000,5", Some(1_700_000_500)),
            ("1.7e+15", Some(1_700_000_000_000_000_000)),
            ("0.7499999999999999", Some(750)),
            ("-2.5", Some(-2500)),
            ("1e-400", Some(0)),
            ("18446744073709551", None),
            ("inf", None),
            ("1,2,3", None),
            ("", None),
        ] {
            assert_eq!(scaled(text.as_bytes(), 3), ns, "{text}");
        }
    }

    #[test]
    fn whole_numbers_may_be_grouped_or_padded() {
        for text in ["4096", "4,096", "4.096", "4 096", "4'096", "4096.0", "4096,00", " 4096 ", "4.096E3", "4,096.00"] {
            assert_eq!(whole(text.as_bytes()), Some(4096), "{text}");
        }
        assert_eq!(whole(b"7.000"), Some(7));
        assert_eq!((omitted_digits(b"1.91591E+15"), omitted_digits(b"1.915E+3")), (10, 0));
    }
}
