//! Sizes, times and counts, as people read and type them.

pub fn bytes(bytes: u64) -> String {
    const UNITS: [&str; 6] = ["KiB", "MiB", "GiB", "TiB", "PiB", "EiB"];
    if bytes < 1024 {
        return format!("{bytes} B");
    }
    let power = bytes.ilog2() / 10;
    let value = bytes as f64 / (1u64 << (10 * power)) as f64;
    let decimals = if value < 99.995 { 2 } else { 1 };
    format!("{value:.decimals$} {}", UNITS[power as usize - 1])
}

pub fn signed_bytes(change: i64) -> String {
    let sign = ["-", "", "+"][(change.signum() + 1) as usize];
    format!("{sign}{}", bytes(change.unsigned_abs()))
}

pub fn time(ns: u64) -> String {
    let seconds = ns / 1_000_000_000;
    match seconds {
        0 => format!("{:.2} ms", ns as f64 / 1e6),
        1..120 => format!("{:.2} s", ns as f64 / 1e9),
        120..3600 => format!("{}m{:02}s", seconds / 60, seconds % 60),
        _ => format!("{}h{:02}m{:02}s", seconds / 3600, seconds / 60 % 60, seconds % 60),
    }
}

/// To the nanosecond, in a form that `parse_time` reads back.
pub fn exact_time(ns: u64) -> String {
    let digits = format!("{}.{:09}", ns / 1_000_000_000, ns % 1_000_000_000);
    format!("{}s", digits.trim_end_matches('0').trim_end_matches('.'))
}

pub fn count(count: u64) -> String {
    let digits = count.to_string();
    let groups = digits.as_bytes().rchunks(3).rev().map(String::from_utf8_lossy);
    groups.collect::<Vec<_>>().join(",")
}

/// For an estimate, which may be beyond any machine.
pub fn wide_bytes(wide: u128) -> String {
    u64::try_from(wide).map_or("over 16 EiB".into(), bytes)
}

pub fn wide_count(wide: u128) -> String {
    u64::try_from(wide).map_or(wide.to_string(), count)
}

/// "1 process", "2 processes".
pub fn counted(number: usize, one: &str, many: &str) -> String {
    format!("{} {}", count(number as u64), if number == 1 { one } else { many })
}

pub fn parse_size(text: &str) -> Result<u64, String> {
    memhook_format::settings::parse_size(text)
        .ok_or_else(|| "expected a size such as 4096, 512MiB, 20G or 8GB".into())
}

/// Reads `1.5` (seconds), `250ms` and `1h30m` as nanoseconds.
pub fn parse_time(text: &str) -> Result<u64, String> {
    let parse = || {
        let text = text.to_lowercase().replace(' ', "");
        let (mut rest, mut total_ns) = (text.trim(), 0u128);
        loop {
            let is_numeric = |c: char| c.is_ascii_digit() || c == '.';
            let (number, tail) = rest.split_at(rest.find(|c| !is_numeric(c)).unwrap_or(rest.len()));
            let (unit, tail) = tail.split_at(tail.find(is_numeric).unwrap_or(tail.len()));
            let unit_ns: u128 = match unit {
                "ns" => 1,
                "us" | "µs" => 1_000,
                "ms" => 1_000_000,
                "" | "s" | "sec" => 1_000_000_000,
                "m" | "min" => 60_000_000_000,
                "h" => 3_600_000_000_000,
                _ => return None,
            };
            let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
            let digits: u64 = format!("{whole}{fraction}").parse().ok()?;
            total_ns += u128::from(digits) * unit_ns / 10u128.checked_pow(fraction.len() as u32)?;
            rest = tail;
            if rest.is_empty() {
                return u64::try_from(total_ns).ok();
            }
        }
    };
    parse().ok_or_else(|| {
        "expected a time from the start of the run, such as 1.5s, 250ms or 2m30s".into()
    })
}

pub fn shortened(text: &str, max_characters: usize) -> String {
    match text.char_indices().nth(max_characters) {
        Some(_) => text.chars().take(max_characters - 1).chain(['…']).collect(),
        None => text.into(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn figures_read_well() {
        assert_eq!(
            [1023, 1024, 3 << 29, 1000 << 20].map(bytes),
            ["1023 B", "1.00 KiB", "1.50 GiB", "1000.0 MiB"]
        );
        assert_eq!(
            [1_500_000, 2_500_000_000, 3_723_000_000_000].map(time),
            ["1.50 ms", "2.50 s", "1h02m03s"]
        );
        assert_eq!([0, 999, 1_234_567].map(count), ["0", "999", "1,234,567"]);
    }

    #[test]
    fn times_parse_to_the_nanosecond() {
        assert_eq!(parse_time("1.000000001"), Ok(1_000_000_001));
        assert_eq!(parse_time("2m30s"), Ok(150_000_000_000));
        assert_eq!(parse_time("250 MS"), Ok(250_000_000));
        assert!(["", "-1", "soon", "1x", "1..2"].iter().all(|text| parse_time(text).is_err()));
    }
}
