//! The filters whose Python behaviour a chat template's output depends on.

use std::io::{self, Write};

use minijinja::value::Kwargs;
use minijinja::{Error, ErrorKind, Value};
use serde::Serialize;
use serde_json::ser::{Formatter, PrettyFormatter, Serializer};

/// `json.dumps(value, ensure_ascii=False)`.
pub fn dumps(value: &impl Serialize) -> serde_json::Result<String> {
    write_json(value, PythonFormatter)
}

pub fn tojson(value: &Value, options: Kwargs) -> Result<String, Error> {
    let json = match options.get::<Option<u8>>("indent")? {
        Some(width) => write_json(value, PrettyFormatter::with_indent(&vec![b' '; width.into()])),
        None => dumps(value),
    };
    json.map_err(|error| Error::new(ErrorKind::BadSerialization, error.to_string()))
}

pub fn trim(value: &Value, letters: Option<&str>) -> String {
    let is_space = |letter: char| letter.is_whitespace() || ('\x1c'..='\x1f').contains(&letter);
    let is_trimmed = |letter| letters.map_or_else(|| is_space(letter), |letters| letters.contains(letter));
    value.to_string().trim_matches(is_trimmed).to_owned()
}

fn write_json(value: &impl Serialize, formatter: impl Formatter) -> serde_json::Result<String> {
    let mut json = Vec::new();
    value.serialize(&mut Serializer::with_formatter(&mut json, formatter))?;
    Ok(String::from_utf8_lossy(&json).into_owned())
}

struct PythonFormatter;

impl Formatter for PythonFormatter {
    fn begin_array_value<W: Write + ?Sized>(&mut self, out: &mut W, first: bool) -> io::Result<()> {
        if first { Ok(()) } else { out.write_all(b", ") }
    }

    fn begin_object_key<W: Write + ?Sized>(&mut self, out: &mut W, first: bool) -> io::Result<()> {
        self.begin_array_value(out, first)
    }

    fn begin_object_value<W: Write + ?Sized>(&mut self, out: &mut W) -> io::Result<()> {
        out.write_all(b": ")
    }

    /// Rust's debug form turns to an exponent where Python's `repr` does, but spells it more briefly.
    fn write_f64<W: Write + ?Sized>(&mut self, out: &mut W, number: f64) -> io::Result<()> {
        let text = format!("{number:?}");
        match text.split_once('e').and_then(|(digits, power)| Some((digits, power.parse::<i32>().ok()?))) {
            Some((digits, power)) => write!(out, "{digits}e{power:+03}"),
            None => out.write_all(text.as_bytes()),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    #[test]
    fn json_is_written_as_python_writes_it() {
        let value = json!({"z": [3.0, 1e-7, 0.0001, 1e15, 1e16, -2.5e100], "a": "<é>\n\u{1}", "m": {}});
        let expected = r#"{"z": [3.0, 1e-07, 0.0001, 1000000000000000.0, 1e+16, -2.5e+100], "a": "<é>\n\u0001", "m": {}}"#;
        assert_eq!(super::dumps(&value).unwrap(), expected);
    }
}
